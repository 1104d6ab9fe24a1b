package suggest

import (
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"stockgate/internal/sqlsyntax"
)

type span = sqlsyntax.Span

func between(from, to int) span { return span{From: from, To: to} }

// statement adds to tokens the few pieces of grammar that the analysis needs.
// What it does not understand it passes over.
type statement struct{ *sqlsyntax.Statement }

// maxDepth bounds the recursion over parentheses.
const maxDepth = 64

// sound reports whether the tokens can be trusted. Where quotes were paired
// wrongly, as in a statement that was cut short or sent under an sql_mode that
// the log does not show, the content of strings would pass for names.
func (s statement) sound() bool {
	for i := range s.All().To {
		text := s.Text(i)
		switch kind := s.Kind(i); {
		case kind == sqlsyntax.Symbol && string(text) == `\`:
			return false
		case strings.IndexByte("'\"`", text[0]) >= 0 && (len(text) < 2 || text[len(text)-1] != text[0]):
			return false
		case kind == sqlsyntax.String && (s.abuts(i-1, i) && !s.introducer(i-1) || s.abuts(i+1, i+1)):
			return false
		}
	}
	return s.Depth <= maxDepth
}

// abuts reports whether token i is a name or a number, with no space before token gap.
func (s statement) abuts(i, gap int) bool {
	return (s.IsName(i) || s.Kind(i) == sqlsyntax.Number || s.Kind(i) == sqlsyntax.Variable) && len(s.Gap(gap)) == 0 &&
		!s.Is(i, "and", "or", "where", "like", "then", "else", "when", "end", "as", "from", "order", "limit", "binary")
}

func (s statement) introducer(i int) bool {
	return s.Kind(i) == sqlsyntax.Word && (s.Text(i)[0] == '_' || s.Is(i, "binary"))
}

// column is a mention of a column.
type column struct {
	qualifier string
	name      string // in lower case
	spelled   string
}

// columnAt reads a dotted name at i, and returns the index after it. A star is a name too.
func (s statement) columnAt(i int) (c column, next int, ok bool) {
	if !s.IsName(i) || s.Is(i+1, "(") || s.Is(i, "null", "true", "false", "default", "case", "not", "as", "distinct") {
		return c, i + 1, false
	}
	for s.Is(i+1, ".") && (s.IsName(i+2) || s.Is(i+2, "*")) {
		c.qualifier, i = s.Name(i), i+2
	}
	c.spelled = s.Name(i)
	c.name = strings.ToLower(c.spelled)
	return c, i + 1, printableName(c.spelled)
}

// printableName reports whether the server could have such a name, and a terminal show it.
func printableName(name string) bool {
	return name != "" && name == strings.TrimSpace(name) && utf8.RuneCountInString(name) <= 64 &&
		!strings.ContainsFunc(name, func(r rune) bool { return !unicode.IsPrint(r) || r == utf8.RuneError })
}

// onlyColumn reads an expression that is a column and nothing else.
func (s statement) onlyColumn(expr span) (column, bool) {
	expr = s.Bare(expr)
	c, next, ok := s.columnAt(expr.From)
	return c, ok && next == expr.To
}

// columns lists those that an expression mentions outside its subqueries.
func (s statement) columns(expr span) []column {
	var found []column
	for i := expr.From; i < expr.To && len(found) < maxColumns; {
		c, next, ok := s.columnAt(i)
		switch {
		case s.IsSubquery(i):
			next = s.Next(i)
		case ok && !s.Is(i-1, "as"):
			found = append(found, c)
		}
		i = next
	}
	return found
}

func (s statement) mentions(expr span, name string) bool {
	return slices.ContainsFunc(s.columns(expr), func(c column) bool { return c.name == name })
}

// literal returns the content of an expression that is one string or number.
func (s statement) literal(expr span) (text string, ok bool) {
	expr = s.Bare(expr)
	if expr.Len() == 2 && s.Is(expr.From, "-") {
		text = "-"
	}
	if expr.Len() == 2 && (s.Is(expr.From, "-", "+") || s.introducer(expr.From)) {
		expr.From++
	}
	switch {
	case expr.Len() != 1 || !s.IsValue(expr.From) || s.Kind(expr.From) == sqlsyntax.Param:
		return "", false
	case s.Kind(expr.From) == sqlsyntax.String:
		return text + s.Content(expr.From), true
	}
	return text + string(s.Text(expr.From)), true
}

// shape prints tokens with ? for each literal, no comments, and … for what exceeds limit bytes.
func (s statement) shape(part span, limit int) string {
	var out strings.Builder
	for i := part.From; i < part.To; i++ {
		if i > part.From && len(s.Gap(i)) > 0 {
			out.WriteByte(' ')
		}
		switch {
		case out.Len() > limit:
			return out.String() + "…"
		case s.IsValue(i):
			out.WriteByte('?')
		case s.Kind(i) == sqlsyntax.Variable:
			out.WriteString("@?")
		case !printableName(s.Name(i)):
			out.WriteString("…")
		default:
			out.Write(s.Text(i))
		}
	}
	return out.String()
}
