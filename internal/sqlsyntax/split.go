package sqlsyntax

import "bytes"

// Cut returns the first statement of text and what follows its semicolon;
// rest is nil when no statement follows. To the server a comment alone is one.
//
// Compound is set for a statement with semicolons of its own, such as CREATE
// PROCEDURE. Its end is found by counting blocks, which an identifier named
// begin can fool, so the caller must make sure that the server runs no more
// than one statement of it.
func Cut(text []byte, dialect Dialect) (first, rest []byte, compound bool) {
	if bytes.IndexByte(text, ';') < 0 {
		return text, nil, false
	}
	c := newCursor(text, dialect)
	var b blocks
	nests := hasBody(c)
	for ; c.token.Kind != End && (b.depth > 0 || !c.is(";")); c.advance() {
		if nests {
			compound = compound || c.is(";")
			b.count(&c)
		}
	}
	if rest = text[c.token.End:]; len(bytes.TrimLeft(rest, "; \t\r\n\v\f")) == 0 {
		return text, nil, compound
	}
	return text[:c.token.Start], rest, compound
}

// hasBody reports whether the statement at c is compound or defines a stored program.
func hasBody(c cursor) bool {
	if !c.is("create", "alter") {
		return !c.is("call", "{") && c.verb() == Call
	}
	c.seek("procedure", "function", "trigger", "event", "package", "table", "view", "index", "user", "database")
	return c.is("procedure", "function", "trigger", "event", "package")
}

// blocks counts the open blocks of a stored program.
type blocks struct {
	depth, parentheses int
	previous           Token
}

func (b *blocks) count(c *cursor) {
	afterEnd := b.previous.is(c.text, "end")
	atStart := b.previous.Kind == End || b.previous.is(c.text, ";") || b.previous.is(c.text, ":")
	b.previous = c.token
	switch {
	case c.is("("):
		b.parentheses++
	case c.is(")"):
		b.parentheses--
	case afterEnd, b.parentheses > 0:
	case c.is("end"):
		b.depth--
	case c.is("begin", "case", "loop", "while"):
		b.depth++
	case c.is("if", "repeat"):
		if opensBlock(*c) {
			b.depth++
		}
	case c.is("for") && atStart:
		b.depth++
	}
}

// opensBlock tells the IF and REPEAT statements from the functions of those
// names and from IF EXISTS in DDL.
func opensBlock(c cursor) bool {
	c.advance()
	if c.take("not"); c.take("exists") {
		return c.is("(")
	}
	if !c.take("(") {
		return true
	}
	c.seek(",", ")")
	return c.is(")")
}
