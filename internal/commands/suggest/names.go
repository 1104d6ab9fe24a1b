package suggest

import (
	"regexp"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"stockgate/internal/sqlsyntax"
)

// This file has all that the analysis assumes about names.

var (
	systemDatabases = sqlsyntax.WordSet("mysql sys information_schema performance_schema")
	identifier      = regexp.MustCompile(`^[A-Za-z][A-Za-z0-9_]*$`)
	isID            = regexp.MustCompile(`(?i:^id$|^id_|_id$)|[a-z]I[dD]$|^id[A-Z]`).MatchString
	stateName       = regexp.MustCompile(`status|^(\w*(order|booking|payment)_?|current_?)?(state|stage|phase)(_?id)?$`)

	// valueColumn and keyColumn fit the two columns of a key-value table. What the first has as a prefix, the second may have too.
	valueColumn = regexp.MustCompile(`^(.*)value$|^(.*_)?(?:val|v|data|content)$`)
	keyColumn   = regexp.MustCompile(`^(key|k|name|prop|setting|option|(attribute|attr|field|property)(_?(id|code|key|name))?)$`)
	// settingName fits what a programmer calls a setting, and not an address, a token or a hash.
	settingName = regexp.MustCompile(`^[A-Za-z_][A-Za-z_.-]{0,38}[0-9]{0,2}$`)
	smallNumber = regexp.MustCompile(`^[0-9]{1,5}$`)
)

// isState fits status and order_status_id. An address has a state too, so shipping_state is none.
func isState(name string) bool {
	name = strings.ToLower(name)
	return (strings.Contains(name, "sta") || strings.Contains(name, "phase")) && stateName.MatchString(name) // which is slow
}

// printableName reports whether the server could have such a name, and a terminal show it.
func printableName(name string) bool {
	return name != "" && name == strings.TrimSpace(name) && utf8.RuneCountInString(name) <= 64 &&
		!strings.ContainsFunc(name, func(r rune) bool { return !unicode.IsPrint(r) || r == utf8.RuneError })
}

func containsFold(names []string, name string) bool {
	return slices.ContainsFunc(names, func(n string) bool { return strings.EqualFold(n, name) })
}

// isKeyOf reports whether two columns are named like the key and the value of a key-value table.
func isKeyOf(key, value string) bool {
	match := valueColumn.FindStringSubmatch(strings.ToLower(value))
	return match != nil && keyColumn.MatchString(strings.TrimPrefix(strings.ToLower(key), match[1]+match[2]))
}

// publicValue spells a literal that is a flag or a state, and is empty for any that may be data.
func publicValue(column, text string) string {
	if isState(column) || (text == "0" || text == "1") && !isID(column) {
		return publicCode(text, true)
	}
	return ""
}

// publicCode spells a programmer's word, or a small number if that may be one. It is empty for anything else.
func publicCode(text string, numbered bool) string {
	switch {
	case numbered && smallNumber.MatchString(text):
		return text
	case settingName.MatchString(text):
		return "'" + text + "'"
	}
	return ""
}

// SQLName spells a name for an SQL expression.
func SQLName(name string) string {
	if identifier.MatchString(name) && !reserved[strings.ToLower(name)] {
		return name
	}
	return anyServer.Quote(name)
}
