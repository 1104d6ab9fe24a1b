package check

import (
	"regexp"
	"slices"
	"strings"

	"stockgate/rules"
)

var word = regexp.MustCompile("`(?:[^`\\n]|``){1,64}`|[\\pL\\pN_$]+|[.;(,=]")

// body is a stored object's words and some of its punctuation, in lower case.
//
// It is not split as the server would split it. information_schema drops the
// escapes from strings, so their ends cannot be found, and dynamic SQL lives in
// them. Strings and comments therefore count as code, which errs toward a warning.
type body struct {
	words []string
	// schema is the database of the tables that name none.
	schema string
}

func newBody(text, schema string) body {
	return body{word.FindAllString(strings.ToLower(text), -1), schema}
}

func (b body) is(i int, words ...string) bool {
	return i >= 0 && i < len(b.words) && slices.Contains(words, b.words[i])
}

func (b body) name(i int) string {
	if i < 0 || i >= len(b.words) {
		return ""
	}
	return strings.ReplaceAll(strings.TrimSuffix(strings.TrimPrefix(b.words[i], "`"), "`"), "``", "`")
}

// find returns the index of the first of words from i on, or the count of words.
func (b body) find(i int, words ...string) int {
	for i < len(b.words) && !b.is(i, words...) {
		i++
	}
	return i
}

// names reports whether the words from one index up to another name the table.
func (b body) names(table rules.TableName, from, to int) bool {
	for i := from; i < to; i++ {
		schema := b.schema
		if b.is(i-1, ".") {
			schema = b.name(i - 2)
		}
		if strings.EqualFold(b.name(i), table.Name) && strings.EqualFold(schema, table.Schema) {
			return true
		}
	}
	return false
}

func (b body) mentions(table rules.TableName) bool { return b.names(table, 0, len(b.words)) }

// writes reports whether the table is among the targets of a statement that changes rows.
func (b body) writes(table rules.TableName) bool {
	for i, verb := range b.words {
		end := i
		switch {
		case verb == "update" && !b.is(i-1, "for", "key"):
			end = b.find(i, "set", ";")
		case verb == "insert", verb == "replace", verb == "truncate":
			end = b.find(i, "(", "values", "value", "set", "select", ";")
		case verb == "delete":
			end = b.find(i, "where", ";")
		}
		if b.names(table, i+1, end) {
			return true
		}
	}
	return false
}

// assigned lists the columns that a trigger sets in its own row.
func (b body) assigned() (columns []string) {
	for i := range b.words {
		if b.name(i) == "new" && b.is(i+1, ".") && b.is(i+3, "=") && !b.is(i-1, "if", "elseif", "when", "where", "and", "or", "on") {
			columns = append(columns, b.name(i+2))
		}
	}
	return columns
}

// dynamic reports whether it runs SQL that it puts together.
func (b body) dynamic() bool {
	for i := range b.words {
		if b.is(i, "prepare") && b.is(i+2, "from") || b.is(i, "execute") && b.is(i+1, "immediate") {
			return true
		}
	}
	return false
}
