package sqlsyntax

import (
	"bytes"
	"iter"
	"slices"
	"strings"
)

// Statement is one statement's tokens. It aliases the text that it was made
// from. An index out of range stands for an End token, so callers can look
// ahead and behind without checking.
type Statement struct {
	Dialect Dialect
	// Raw is the text as the app sent it.
	Raw []byte
	// Depth is the deepest nesting of parentheses and CASE.
	Depth int

	// text is Raw with the marks of executable comments blanked, so that any
	// span of it can be copied elsewhere.
	text   []byte
	tokens []Token
	// prefixes counts the prefix operators that Tree is within.
	prefixes int
}

// Span is the tokens from From up to, and not including, To.
type Span struct{ From, To int }

// Len counts the tokens.
func (s Span) Len() int { return s.To - s.From }

// Parse splits text into tokens, less any semicolons at its end.
func Parse(text []byte, dialect Dialect) *Statement {
	s := &Statement{Dialect: dialect, Raw: text, text: text, tokens: make([]Token, 0, min(len(text)/3+1, 256))}
	sc := scanner{text: text, dialect: dialect}
	blanked := false
	for t := sc.scan(); t.Kind != End; t = sc.scan() {
		if t.Kind != marker {
			s.tokens = append(s.tokens, t)
			continue
		}
		if !blanked {
			s.text, blanked = bytes.Clone(text), true
		}
		for i := t.Start; i < t.End; i++ {
			s.text[i] = ' '
		}
	}
	for s.Is(len(s.tokens)-1, ";") {
		s.tokens = s.tokens[:len(s.tokens)-1]
	}
	s.link()
	return s
}

func (s *Statement) link() {
	var open []int
	var params int32
	top := func(want string) bool { return len(open) > 0 && s.Is(open[len(open)-1], want) }
	for i := range s.tokens {
		switch {
		case s.tokens[i].Kind == Param:
			s.tokens[i].link = params
			params++
		case s.IsValue(i), s.text[s.tokens[i].Start] == ',': // which is most of a large statement
		case s.Is(i, "("), s.Is(i, "case") && !s.Is(i-1, "end"):
			open = append(open, i)
			s.Depth = max(s.Depth, len(open))
		case s.Is(i, ")"), s.IsEnd(i) && top("case"):
			for s.Is(i, ")") && top("case") {
				open = open[:len(open)-1]
			}
			if len(open) > 0 {
				s.tokens[open[len(open)-1]].link = int32(i)
				open = open[:len(open)-1]
			}
		}
	}
}

// IsEnd reports whether token i is the keyword END. The word is not reserved,
// and where an operand is due it names a column.
func (s *Statement) IsEnd(i int) bool {
	if !s.Is(i, "end") {
		return false
	}
	if s.Kind(i-1) == Symbol {
		return s.Is(i-1, ")", ";", "}", `\n`)
	}
	return !s.Is(i-1, "case", "when", "then", "else", "and", "or", "xor", "not", "between", "like", "div", "mod", "interval")
}

func (s *Statement) token(i int) Token {
	if i < 0 || i >= len(s.tokens) {
		return Token{}
	}
	return s.tokens[i]
}

// All spans the whole statement.
func (s *Statement) All() Span { return Span{0, len(s.tokens)} }

// Count is the number of tokens.
func (s *Statement) Count() int { return len(s.tokens) }

// Kind returns the class of token i.
func (s *Statement) Kind(i int) Kind { return s.token(i).Kind }

// Is reports whether token i is one of the keywords or symbols, given in lower case.
func (s *Statement) Is(i int, words ...string) bool {
	t := s.token(i)
	return (t.Kind == Word || t.Kind == Symbol) && slices.ContainsFunc(words, func(word string) bool { return t.is(s.text, word) })
}

// IsName reports whether token i can be an identifier.
func (s *Statement) IsName(i int) bool { return s.Kind(i) == Word || s.Kind(i) == Name }

// IsValue reports whether token i is a literal or a parameter.
func (s *Statement) IsValue(i int) bool {
	kind := s.Kind(i)
	return kind == String || kind == Number || kind == Bits || kind == Param
}

// Text returns token i as it is spelled.
func (s *Statement) Text(i int) []byte {
	t := s.token(i)
	return s.text[t.Start:t.End]
}

// ParamIndex returns the position of the Param at i among the parameters.
func (s *Statement) ParamIndex(i int) int { return int(s.token(i).link) }

// Name returns the identifier at i, unquoted and in UTF-8.
func (s *Statement) Name(i int) string { return identifier(s.Text(i), &s.Dialect) }

func identifier(text []byte, dialect *Dialect) string {
	name := dialect.Decode(string(text))
	if len(name) < 2 || !strings.Contains("`\"[", name[:1]) {
		return name
	}
	closer := name[len(name)-1:]
	return strings.ReplaceAll(name[1:len(name)-1], closer+closer, closer)
}

var escapes = strings.NewReplacer(`\0`, "\x00", `\b`, "\b", `\n`, "\n", `\r`, "\r", `\t`, "\t", `\Z`, "\x1a",
	`\%`, `\%`, `\_`, `\_`, `\\`, `\`, `\`, "")

// Content returns what the String at i holds, in UTF-8.
func (s *Statement) Content(i int) string {
	text := strings.TrimLeft(s.Dialect.Decode(string(s.Text(i))), "nN")
	if len(text) < 2 {
		return ""
	}
	quote := text[:1]
	text = strings.ReplaceAll(text[1:len(text)-1], quote+quote, quote)
	if s.Dialect.NoBackslashEscapes || !strings.Contains(text, `\`) {
		return text
	}
	return escapes.Replace(text)
}

// Next returns the index after token i, or after the parentheses or CASE that it opens.
func (s *Statement) Next(i int) int {
	if t := s.token(i); t.Kind != Param && t.link > 0 {
		return int(t.link) + 1
	}
	return i + 1
}

// Inside spans what the parentheses or CASE at i enclose.
func (s *Statement) Inside(i int) Span { return Span{i + 1, max(s.Next(i)-1, i+1)} }

// Outer yields the tokens of span that no parentheses or CASE within it enclose.
func (s *Statement) Outer(span Span) iter.Seq[int] {
	return func(yield func(int) bool) {
		for i := span.From; i < span.To && yield(i); {
			i = s.Next(i)
		}
	}
}

// Find returns the first outer token of span that is one of words, or span.To.
func (s *Statement) Find(span Span, words ...string) int {
	for i := range s.Outer(span) {
		if s.Is(i, words...) {
			return i
		}
	}
	return span.To
}

// Has reports whether one of words is among the outer tokens of span.
func (s *Statement) Has(span Span, words ...string) bool { return s.Find(span, words...) < span.To }

// List splits span at its outer commas.
func (s *Statement) List(span Span) []Span { return s.Split(span, ",") }

// Split cuts span at the outer tokens that are one of words, and drops those.
func (s *Statement) Split(span Span, words ...string) []Span {
	var items []Span
	for span.From < span.To {
		at := s.Find(span, words...)
		items = append(items, Span{span.From, at})
		span.From = at + 1
	}
	return items
}

// IsSubquery reports whether token i is the parenthesis that opens a query.
func (s *Statement) IsSubquery(i int) bool {
	return s.Is(i, "(") && s.Is(i+1, "select", "with", "table")
}

// Source returns the text of span, with the comments inside it.
func (s *Statement) Source(span Span) []byte {
	if span.Len() <= 0 || span.From >= len(s.tokens) {
		return nil
	}
	return s.text[s.tokens[span.From].Start:s.tokens[min(span.To, len(s.tokens))-1].End]
}

// Gap returns the space and comments before token i, or those that end the text.
func (s *Statement) Gap(i int) []byte {
	if i >= len(s.tokens) {
		return s.text[s.token(len(s.tokens)-1).End:]
	}
	return s.text[s.token(i-1).End:s.tokens[i].Start]
}

// Shape returns the statement without comments and with ? for each literal.
// Statements of one shape have the same tokens at the same indexes.
// It stops once it is longer than limit.
func (s *Statement) Shape(limit int) string {
	var shape strings.Builder
	shape.Grow(min(len(s.text), limit))
	for i := 0; i < len(s.tokens) && shape.Len() <= limit; i++ {
		if i > 0 && len(s.Gap(i)) > 0 {
			shape.WriteByte(' ')
		}
		switch {
		case s.Kind(i) == Bits:
			shape.WriteString("0x?")
		case s.IsValue(i):
			shape.WriteByte('?')
		default:
			shape.Write(s.Text(i))
		}
	}
	return shape.String()
}

// Names yields the identifiers and keywords of text without keeping its tokens.
func Names(text []byte, dialect Dialect) iter.Seq[string] {
	return func(yield func(string) bool) {
		sc := scanner{text: text, dialect: dialect}
		for t := sc.next(); t.Kind != End; t = sc.next() {
			if (t.Kind == Word || t.Kind == Name) && !yield(identifier(text[t.Start:t.End], &dialect)) {
				return
			}
		}
	}
}
