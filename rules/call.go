package rules

import (
	"strings"

	"stockgate/internal/number"
	"stockgate/internal/sqlsyntax"
)

// Call is one execution of a statement.
type Call struct {
	*sqlsyntax.Statement
	// Prepared statements take their values from Args.
	Prepared bool
	Args     []Arg
	// ResultCharset is character_set_results; empty for NULL.
	ResultCharset string
	// LockedTables is set under LOCK TABLES, where a statement may name each table once.
	LockedTables bool
}

// Arg is a parameter's value in text form.
type Arg struct {
	Text   []byte // nil for NULL
	String bool
}

// Query is SQL to send in the protocol of the Call that it was made from.
type Query struct {
	Text []byte
	Args []QueryArg
}

// QueryArg fills a ? of a Query: with Number, or if that is NULL with the call's Param.
type QueryArg struct {
	Param  int
	Number number.Number
}

// constant is a literal or a parameter with its sign, if it has one.
type constant struct {
	token   int
	negated bool
}

// constantAt recognises a span that is one constant.
func constantAt(st *sqlsyntax.Statement, span sqlsyntax.Span) (constant, bool) {
	span = st.Bare(span)
	if span.Len() == 2 && st.Is(span.From, "-", "+") {
		return constant{span.From + 1, st.Is(span.From, "-")}, st.IsValue(span.From + 1)
	}
	return constant{token: span.From}, span.Len() == 1 && st.IsValue(span.From)
}

// spelled returns a value token's content, and whether it is a string. It is nil for NULL.
func (c *Call) spelled(token int) (content []byte, isString bool) {
	switch c.Kind(token) {
	case sqlsyntax.String:
		return []byte(c.Content(token)), true
	case sqlsyntax.Param:
		if i := c.ParamIndex(token); i < len(c.Args) {
			return c.Args[i].Text, c.Args[i].String
		}
		return nil, false
	}
	return c.Text(token), false
}

// number reports false unless the constant is a number, quoted or not.
func (c *Call) number(k constant) (number.Number, bool) {
	content, _ := c.spelled(k.token)
	n, ok := number.Parse(string(content))
	if !ok || n.IsNull() {
		return number.Number{}, false
	}
	if k.negated {
		n = n.Neg()
	}
	return n, true
}

// word returns a string constant in a form in which two that differ are
// different under every usual collation. It reports false if there is none.
func (c *Call) word(k constant) (string, bool) {
	content, isString := c.spelled(k.token)
	word := strings.ToLower(strings.TrimRight(string(content), " "))
	plain := !strings.ContainsFunc(word, func(r rune) bool { return r < ' ' || r > '~' })
	return word, isString && plain && !k.negated && content != nil && sqlsyntax.IsASCII(string(content))
}
