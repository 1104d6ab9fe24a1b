package rules

import (
	"encoding/binary"
	"encoding/hex"
	"slices"
	"strings"
	"unicode/utf8"

	"stockgate/internal/number"
)

// Key holds the values of a primary key, or of a once_per key, as the database spells them.
type Key string

// NewKey joins a key's values.
func NewKey(values ...string) Key {
	key := make([]byte, 0, 32)
	for _, value := range values {
		key = append(binary.AppendUvarint(key, uint64(len(value))), value...)
	}
	return Key(key)
}

func (k Key) values() []string {
	var values []string
	for rest := []byte(k); len(rest) > 0; {
		length, size := binary.Uvarint(rest)
		values = append(values, string(rest[size:size+int(length)]))
		rest = rest[size+int(length):]
	}
	return values
}

// Texts returns the values for people to read, in hex where they are not UTF-8.
func (k Key) Texts() []string {
	values := k.values()
	for i, value := range values {
		if !utf8.ValidString(value) {
			values[i] = "0x" + hex.EncodeToString([]byte(value))
		}
	}
	return values
}

// KeyOfTexts undoes Texts.
func KeyOfTexts(texts []string) Key {
	values := slices.Clone(texts)
	for i, text := range texts {
		digits, prefixed := strings.CutPrefix(text, "0x")
		if value, err := hex.DecodeString(digits); prefixed && err == nil && !utf8.Valid(value) {
			values[i] = string(value)
		}
	}
	return NewKey(values...)
}

// Row is one protected value: what a base is remembered for and a lock is taken on.
type Row struct {
	// Counter is the Name of the rules on the column.
	Counter string
	// Key is empty when a statement's rows are not known one by one.
	Key Key
}

// Cells is a row of a result in text form. NULL is nil.
type Cells [][]byte

// key reads a primary key from cells. It reports false for the NULLs of an outer join.
func (t *protected) key(cells Cells) (Key, bool) {
	values := make([]string, len(t.primary))
	for i, column := range t.primary {
		if cells[i] == nil {
			return "", false
		}
		values[i] = string(cells[i])
		if column.Kind == Integer || column.Kind == Decimal {
			n, _ := number.Parse(values[i]) // drops ZEROFILL's zeros
			values[i] = n.String()
		}
	}
	return NewKey(values...), true
}

// isKey is the condition that the source's row is the one with this key.
func (s *source) isKey(key Key, call *Call) expr {
	var terms []expr
	for i, value := range key.values() {
		column := s.table.primary[i]
		terms = append(terms, sqlf("% = %", s.column(column), literal(column, value, call.ResultCharset)))
	}
	return join(" AND ", terms)
}

// literal spells a value that the server sent in charset, or in the column's own if that is empty.
func literal(column *Column, value, charset string) expr {
	if column.holdsNumbers() {
		n, _ := number.Parse(value)
		return text(n.String())
	}
	switch {
	case column.Type == "bit": // compares as a number, which only this spelling is on both servers
		return text("0x" + hex.EncodeToString([]byte(value)))
	case column.Kind == Binary:
		charset = "binary"
	case column.Charset == "":
		charset = "ascii"
	case charset == "" || charset == "binary":
		charset = column.Charset
	}
	return text(hexLiteral(charset, value))
}

// hexLiteral reads the same in every sql_mode, and holds nothing to escape.
func hexLiteral(charset, value string) string {
	return "_" + charset + " x'" + hex.EncodeToString([]byte(value)) + "'"
}
