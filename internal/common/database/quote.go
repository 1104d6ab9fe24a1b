package database

import (
	"encoding/hex"
	"strings"
)

// Ident quotes a name. Several parts make a qualified one: `shop`.`stock`.
func Ident(parts ...string) string {
	quoted := make([]string, len(parts))
	for i, part := range parts {
		quoted[i] = "`" + strings.ReplaceAll(part, "`", "``") + "`"
	}
	return strings.Join(quoted, ".")
}

// Text writes s as a utf8mb4 literal that means the same in every sql_mode.
// Like any literal, it takes the collation of the column that it is compared
// with. Bytes that are not UTF-8 become U+FFFD.
func Text(s string) string {
	return "_utf8mb4 " + Bytes(strings.ToValidUTF8(s, "\uFFFD"))
}

// Bytes writes s as a binary literal.
func Bytes(s string) string {
	return "X'" + hex.EncodeToString([]byte(s)) + "'"
}
