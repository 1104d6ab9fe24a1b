package catalog

import (
	"regexp"
	"strings"

	"golang.org/x/text/encoding/charmap"

	"stockgate/internal/common/database"
	"stockgate/rules/schema"
)

var (
	numeric = regexp.MustCompile(`^-?\d+(\.\d+)?(e[-+]?\d+)?$`)
	// quoted matches a quoted name, or a string with the word that touches it.
	quoted = regexp.MustCompile("(?s)`[^`]*`|" + `\w*'(?:[^'\\]|\\.|'')*'`)

	unescape = strings.NewReplacer(`''`, "'", `\'`, "'", `\\`, `\`, `\0`, "\x00", `\n`, "\n", `\r`, "\r", `\Z`, "\x1a")
)

// columnDefault turns information_schema's column_default into schema.Column.Default.
// MariaDB reports SQL. MySQL reports the bare value, or escaped SQL if computed is set.
//
// Neither reports every value whole: a character outside utf8mb3 arrives as ?,
// and a binary value is damaged from its first byte that is not text.
func columnDefault(c *schema.Column, reported cell, mariaDB, computed bool) string {
	text := reported.Text
	switch {
	case c.Generated || c.AutoIncrement || reported.Null && !c.Nullable:
		return ""
	case reported.Null || mariaDB && text == "NULL":
		return "NULL"
	case isNumeric(c) && numeric.MatchString(text), c.Type == "bit" && strings.HasPrefix(text, "b'"):
		return text
	case mariaDB && strings.HasPrefix(text, "'") && quoted.FindString(text) == text:
		return literal(c, unescape.Replace(text[1:len(text)-1]))
	case mariaDB:
		return expression(text)
	case computed:
		return expression(unescape.Replace(undoLatin1(text)))
	case c.Kind == schema.Binary && strings.HasPrefix(text, "0x"):
		return "X'" + strings.ToLower(text[2:]) + "'"
	}
	return literal(c, text)
}

func isNumeric(c *schema.Column) bool {
	return c.Kind == schema.Integer || c.Kind == schema.Decimal || c.Kind == schema.Float || c.Type == "year"
}

func literal(c *schema.Column, value string) string {
	if c.Kind == schema.Binary {
		return database.Bytes(value)
	}
	return database.Text(value)
}

// expression writes the strings of an expression in hex, which no sql_mode or character set changes.
func expression(sql string) string {
	return "(" + quoted.ReplaceAllStringFunc(sql, func(token string) string {
		word, rest, _ := strings.Cut(token, "'")
		if word != "" && word[0] != '_' { // a name, or a literal such as b'1' or DATE'2000-01-01'
			return token
		}
		value := unescape.Replace(rest[:len(rest)-1])
		if word == "" {
			return database.Text(value)
		}
		return word + " " + database.Bytes(value)
	}) + ")"
}

// undoLatin1 recovers the bytes of an expression, each of which MySQL reports as a character.
func undoLatin1(text string) string {
	if raw, err := charmap.ISO8859_1.NewEncoder().String(text); err == nil {
		return raw
	}
	return text
}

// addMembers reads an ENUM's definition. With no default of its own, one that is NOT NULL gets its first member.
func addMembers(c *schema.Column, definition string) {
	for _, member := range quoted.FindAllString(definition, -1) {
		c.Members = append(c.Members, unescape.Replace(member[1:len(member)-1]))
	}
	if c.Default == "" && !c.Generated && c.Members != nil {
		c.Default = literal(c, c.Members[0])
	}
}
