package schema

import (
	"slices"
	"strings"

	"stockgate/internal/sqlsyntax"
)

// Terms has the conditions that a where joins with AND, sorted by what it takes to evaluate them. Each is nil if there are none.
type Terms struct {
	// Own has those that read only the row of the rule's own table, and Beyond all the others.
	Own, Beyond Template
	// Parent has those of Beyond that read only the joined row.
	Parent Template
}

func (s *ruleScope) terms(where string) (terms Terms) {
	if where == "" {
		return terms
	}
	st, e := parse(where)
	for _, conjunct := range e.Conjuncts() {
		term := s.template(string(st.Source(conjunct.Span)))
		readsParent := slices.ContainsFunc(term, func(p Piece) bool { return p.OfParent })
		readsOwn := slices.ContainsFunc(term, func(p Piece) bool { return p.Column != nil && !p.OfParent })
		switch {
		case conjunct.Queries() != nil, readsParent && readsOwn:
			terms.Beyond = terms.Beyond.and(term)
		case readsParent:
			terms.Beyond, terms.Parent = terms.Beyond.and(term), terms.Parent.and(term)
		default:
			terms.Own = terms.Own.and(term)
		}
	}
	if terms.Beyond == nil { // as it was written
		terms.Own = s.template(where)
	}
	return terms
}

func (t Template) and(term Template) Template {
	if t != nil {
		t = append(t, Piece{Text: " AND "})
	}
	return slices.Concat(t, Template{{Text: "("}}, term, Template{{Text: ")"}})
}

var clockWords = sqlsyntax.WordSet("now sysdate curdate current_date current_timestamp localtime localtimestamp utc_date utc_timestamp unix_timestamp")

// Expires reports whether the where reads a clock, so that rows can leave the rule with no write.
func (r *Rule) Expires() bool {
	return slices.ContainsFunc(r.Filter, func(p Piece) bool { return p.Newest != nil || !p.IsName && clockWords[strings.ToLower(p.Text)] })
}

// Clocks lists the columns whose greatest value the where asks for, as in (SELECT MAX(updated_at) FROM orders).
// That is the time by the app's own clock, in whatever zone it keeps.
func (r *Rule) Clocks() (columns []*Column) {
	for _, piece := range r.Filter {
		if piece.Newest != nil && !slices.Contains(columns, piece.Newest) {
			columns = append(columns, piece.Newest)
		}
	}
	return columns
}

// At returns the rule with a value, given as SQL, in the place of one of its Clocks.
func (r *Rule) At(clock *Column, value string) *Rule {
	set := func(t Template) (out Template) {
		for i, piece := range t {
			if piece.Newest != clock {
				out = append(out, piece)
			} else if i == 0 || t[i-1].Newest != clock {
				out = append(out, Piece{Text: value})
			}
		}
		return out
	}
	at := *r
	at.Filter, at.Terms.Beyond = set(r.Filter), set(r.Terms.Beyond)
	return &at
}

// requiredWords finds the text columns that a where holds to one string.
func (t *Table) requiredWords(where string) map[*Column]string {
	words := map[*Column]string{}
	st, e := parse(where)
	for _, term := range e.Conjuncts() {
		if !term.Applies("=") || term.Args[0].Op != sqlsyntax.Column || len(term.Args[0].Path) > 1 || term.Args[1].Len() != 1 || st.Kind(term.Args[1].From) != sqlsyntax.String {
			continue
		}
		column := t.Column(term.Args[0].Path[0])
		if word, ok := Word(st.Content(term.Args[1].From)); ok && column != nil && column.Kind == Text {
			words[column] = word
		}
	}
	return words
}

// Word returns a string in a form in which two that differ are different under every usual collation.
// It reports false if there is none.
func Word(text string) (string, bool) {
	return strings.ToLower(strings.TrimRight(text, " ")), !strings.ContainsFunc(text, func(r rune) bool { return r < ' ' || r > '~' })
}
