package suggest

import (
	"regexp"
	"slices"
	"strings"
)

// This file has all that the analysis assumes about names.

var (
	valueWords = strings.Fields("value val v data content")
	keyWords   = strings.Fields("key k name attribute attr field property prop setting option")

	wordPattern = regexp.MustCompile(`\p{Lu}?\p{Ll}+|\p{Lu}+`)
	// settingName fits what a programmer calls a setting, and not an address, a token or a hash.
	settingName = regexp.MustCompile(`^[A-Za-z_][A-Za-z_.-]{0,38}[0-9]{0,2}$`)
	attributeID = regexp.MustCompile(`^[0-9]{1,5}$`)
	// A name with an underscore is hardly ever a reserved word, as key and limit are.
	unreserved = regexp.MustCompile(`^[a-z]+(_[a-z]+)+$`)
)

// words splits snake_case and camelCase.
func words(name string) []string {
	return strings.Fields(strings.ToLower(strings.Join(wordPattern.FindAllString(name, -1), " ")))
}

func isID(name string) bool {
	parts := words(name)
	return len(parts) > 0 && (parts[0] == "id" || parts[len(parts)-1] == "id")
}

// isValueColumn reports whether a column is named like the value of a key-value table.
func isValueColumn(name string) bool {
	last := strings.ToLower(name[strings.LastIndexByte(name, '_')+1:])
	return slices.Contains(valueWords, last) || strings.HasSuffix(name, "Value")
}

// isKeyColumn reports whether a column is named like the key that goes with a
// value column: name or attribute_id for any, and x_key for x_value.
func isKeyColumn(name, value string) bool {
	parts := words(name)
	if len(parts) == 2 && (parts[1] == "id" || parts[1] == "code" || slices.Contains(keyWords, parts[1])) &&
		slices.Contains([]string{"attribute", "attr", "field", "property"}, parts[0]) {
		return true
	}
	if len(parts) == 0 || !slices.Contains(keyWords, parts[len(parts)-1]) {
		return false
	}
	valueParts := words(value)
	return len(parts) == 1 || len(valueParts) > 1 && valueParts[0] == parts[0]
}

// keyCondition returns the where of a key-value table's rule. This is the only
// way for a literal to reach the output, so it is empty for a key that may be data.
func keyCondition(name, key string) string {
	spelled := sqlName(name)
	switch {
	case isID(name) && attributeID.MatchString(key):
		return spelled + " = " + key
	case settingName.MatchString(key):
		return spelled + " = '" + key + "'"
	}
	return ""
}

// sqlName spells a column for an SQL expression.
func sqlName(name string) string {
	if unreserved.MatchString(name) {
		return name
	}
	return backticked(name)
}

func backticked(name string) string { return "`" + strings.ReplaceAll(name, "`", "``") + "`" }
