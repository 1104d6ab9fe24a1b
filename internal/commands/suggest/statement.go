package suggest

import (
	"regexp"
	"strings"

	"stockgate/internal/sqlsyntax"
)

type expr = sqlsyntax.Expr

// statement is one statement's tokens, and the connection that sent it.
type statement struct {
	*sqlsyntax.Statement
	*connection
}

// sound reports whether the tokens can be trusted, and are shallow enough to parse. Where quotes were
// paired wrongly, as in a statement that was cut short or sent under an sql_mode that
// the log does not show, the content of strings would pass for names.
func (s statement) sound() bool {
	for i := range s.Count() {
		text := s.Text(i)
		unclosed := strings.IndexByte("'\"`", text[0]) >= 0 && (len(text) < 2 || text[len(text)-1] != text[0])
		if unclosed || s.Is(i, `\`) || s.Kind(i) == sqlsyntax.String && (s.abuts(i-1, i) || s.abuts(i+1, i+1)) {
			return false
		}
	}
	return s.Depth <= 64
}

// mayAbut fits what SQL has right next to a string: an introducer such as _utf8mb4, or a keyword.
var mayAbut = regexp.MustCompile(`^(_\w+|binary|and|or|where|like|then|else|when|end|as|from|order|limit)$`)

// abuts reports whether token i is a name or a number, with no space before token gap.
func (s statement) abuts(i, gap int) bool {
	return s.Kind(i) != sqlsyntax.End && s.Kind(i) != sqlsyntax.Symbol && len(s.Gap(gap)) == 0 && !mayAbut.MatchString(s.Lower(i))
}

// literal returns the start of the value that e has, if it is a constant.
func (s statement) literal(e *expr) (text string, ok bool) {
	if e.Is(sqlsyntax.Keyword, "true", "false") {
		return []string{"0", "1"}[oneIf(e.Name == "true")], true
	}
	k, ok := e.Constant()
	if text = string(s.Text(k.Token)); s.Kind(k.Token) == sqlsyntax.String {
		text = s.Content(k.Token)
	}
	if k.Negated {
		text = "-" + text
	}
	return strings.Clone(text[:min(len(text), 64)]), ok
}

// shape prints tokens with ? for each literal and variable, no comments, and … for what exceeds limit bytes.
func (s statement) shape(part sqlsyntax.Span, limit int) string {
	var out []byte
	for i := part.From; i < part.To; i++ {
		if i > part.From && len(s.Gap(i)) > 0 {
			out = append(out, ' ')
		}
		switch {
		case s.IsValue(i) || s.Kind(i) == sqlsyntax.Variable:
			out = append(out, '?')
		case len(out)+len(s.Text(i)) > limit:
			return string(out) + "…"
		default:
			out = append(out, s.Text(i)...)
		}
	}
	return string(out)
}
