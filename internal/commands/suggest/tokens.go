package suggest

import (
	"strings"
	"unicode"
	"unicode/utf8"

	"stockgate/internal/sqlsyntax"
)

type span = sqlsyntax.Span

func between(from, to int) span { return span{From: from, To: to} }

// statement is one statement's tokens. They give its literals and print it, while its meaning comes from the parser.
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

// printableName reports whether the server could have such a name, and a terminal show it.
func printableName(name string) bool {
	return name != "" && name == strings.TrimSpace(name) && utf8.RuneCountInString(name) <= 64 &&
		!strings.ContainsFunc(name, func(r rune) bool { return !unicode.IsPrint(r) || r == utf8.RuneError })
}

// text returns the content that a literal has in this statement.
func (s statement) text(l literal) string {
	text := string(s.Text(l.token))
	switch {
	case l.token == 0:
		return ""
	case s.Kind(l.token) == sqlsyntax.String:
		text = s.Content(l.token)
	}
	if l.negated {
		return "-" + text
	}
	return text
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
