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

	stateWords     = strings.Fields("state status stage phase")
	referenceWords = strings.Fields("sku code number no")
	amountWords    = strings.Fields("quantity qty units amount count n seats tickets")
	limitWords     = strings.Fields("limit max maximum cap capacity quota total allowed stock hand seats places slots")
	// otherWords rule out a limit, as with a total that is money. So do usedWords, which name a count that rises to one.
	otherWords = strings.Fields("price cost spent paid tax discount weight at date time age length size min low threshold")
	usedWords  = strings.Fields("used sold taken reserved allocated")

	wordPattern = regexp.MustCompile(`\p{Lu}?\p{Ll}+|\p{Lu}+`)
	// settingName fits what a programmer calls a setting, and not an address, a token or a hash.
	settingName = regexp.MustCompile(`^[A-Za-z_][A-Za-z_.-]{0,38}[0-9]{0,2}$`)
	attributeID = regexp.MustCompile(`^[0-9]{1,5}$`)
	identifier  = regexp.MustCompile(`^[A-Za-z][A-Za-z0-9_]*$`)
)

// words splits snake_case and camelCase.
func words(name string) []string {
	return strings.Fields(strings.ToLower(strings.Join(wordPattern.FindAllString(name, -1), " ")))
}

func isID(name string) bool {
	parts := words(name)
	return len(parts) > 0 && (parts[0] == "id" || parts[len(parts)-1] == "id")
}

func hasWord(name string, among []string) bool {
	return slices.ContainsFunc(words(name), func(word string) bool { return slices.Contains(among, word) })
}

func endsIn(name string, among []string) bool {
	parts := words(name)
	return len(parts) > 0 && slices.Contains(among, parts[len(parts)-1])
}

// isState fits status and order_status_id. An address has a state too, so shipping_state is none.
func isState(name string) bool {
	return hasWord(name, stateWords) && !hasWord(name, []string{"address", "billing", "shipping", "ship", "bill", "home"})
}

func isReference(name string) bool { return isID(name) || endsIn(name, referenceWords) }

func isAmount(name string) bool { return hasWord(name, amountWords) && !isID(name) }

func isLimit(name string) bool {
	return hasWord(name, limitWords) && !hasWord(name, otherWords) && !hasWord(name, usedWords) && !isID(name) && !isState(name)
}

// stampRank is 2 for a name like that of a row's last change, 1 for that of its creation, and else 0.
func stampRank(name string) int {
	if hasWord(name, []string{"updated", "update", "upd", "modified", "changed"}) {
		return 2
	}
	return oneIf(hasWord(name, []string{"created", "create", "added", "add", "placed"}))
}

// refersTo reports whether a column is named like a reference to a table's key:
// product_id for any table's product_id, and for the id of products or shop_product.
func refersTo(column, tableName, key string) bool {
	if !strings.EqualFold(key, "id") {
		return strings.EqualFold(column, key)
	}
	stem := strings.Join(slices.DeleteFunc(words(column), func(word string) bool { return word == "id" }), "")
	name := strings.Join(words(tableName), "")
	return stem != "" && isID(column) && slices.ContainsFunc([]string{stem, stem + "s", stem + "es", strings.TrimSuffix(stem, "y") + "ies"},
		func(form string) bool { return strings.HasSuffix(name, form) })
}

// publicValue spells a literal that is a flag or a state, and is empty for any that may be data.
func publicValue(column, text string) string {
	switch {
	case isState(column) && attributeID.MatchString(text), !isID(column) && (text == "0" || text == "1"):
		return text
	case isState(column) && settingName.MatchString(text):
		return "'" + text + "'"
	}
	return ""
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

// keyCondition returns the where of a key-value table's rule. It is empty for a key that may be data.
func keyCondition(name, key string) string {
	spelled := SQLName(name)
	switch {
	case isID(name) && attributeID.MatchString(key):
		return spelled + " = " + key
	case settingName.MatchString(key):
		return spelled + " = '" + key + "'"
	}
	return ""
}

// SQLName spells a name for an SQL expression.
func SQLName(name string) string {
	if identifier.MatchString(name) && !reserved[strings.ToLower(name)] {
		return name
	}
	return backticked(name)
}

func backticked(name string) string { return "`" + strings.ReplaceAll(name, "`", "``") + "`" }
