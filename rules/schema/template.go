package schema

import (
	"cmp"
	"encoding/hex"
	"slices"
	"strings"

	"stockgate/internal/sqlsyntax"
)

// Template is an expression from a rule, respelled to mean the same on any connection, with the table's columns set apart.
type Template []Piece

// Piece is a Column, or else SQL in ASCII, or with IsName an identifier to quote.
type Piece struct {
	Column *Column
	Text   string
	IsName bool
	// OfParent marks a column of the table that a total joins.
	OfParent bool
}

// Uses reports whether the expression reads a column.
func (t Template) Uses(column *Column) bool {
	return column != nil && slices.ContainsFunc(t, func(p Piece) bool { return p.Column == column })
}

// ruleScope is what the names in a rule's expressions mean.
type ruleScope struct {
	*Rule
	join Join
	// lost is set once an expression has named a column that is not there.
	lost bool
}

func (r *Rule) scope() *ruleScope {
	join, _ := JoinOf(r.Rule) // a rule with a bad one does not load
	return &ruleScope{Rule: r, join: join}
}

// column resolves a name outside any subquery.
func (s *ruleScope) column(path []string) Piece {
	name, qualifier := path[len(path)-1], ""
	if len(path) > 1 {
		qualifier = path[len(path)-2]
	}
	if column := s.Lines.Column(name); column != nil && (qualifier == "" || strings.EqualFold(qualifier, s.Lines.Name.Name)) {
		return Piece{Column: column}
	}
	if s.Parent != nil && s.Parent.Column(name) != nil && (qualifier == "" || strings.EqualFold(qualifier, s.join.Alias)) {
		return Piece{Column: s.Parent.Column(name), OfParent: true}
	}
	s.lost = true
	return Piece{Text: strings.Join(path, "."), IsName: true}
}

// respelling replaces the tokens up to another.
type respelling struct {
	with Template
	to   int
}

// findNames notes how to respell the names in e. Aliases has those of the subqueries around it; it is nil outside any.
// A subquery's aliases get a prefix, so that none hides the app's own name for the rule's table.
func (s *ruleScope) findNames(e *sqlsyntax.Expr, aliases []string, found map[int]respelling) {
	const prefix = "_sg_"
	e.Walk(func(e *sqlsyntax.Expr) bool {
		switch last := len(e.Path) - 1; {
		case e.Query != nil:
			inner := append([]string{""}, aliases...)
			for _, table := range e.Query.Tables {
				alias := Template{{Text: " "}, {Text: prefix + cmp.Or(table.Alias, table.Name), IsName: true}}
				if inner = append(inner, cmp.Or(table.Alias, table.Name)); table.Alias != "" {
					found[table.Qualifier.From], alias = respelling{alias, table.Qualifier.To}, nil
				}
				if table.Rows == nil {
					name := Template{{Text: cmp.Or(table.Schema, s.Table.Schema), IsName: true}, {Text: "."}, {Text: table.Name, IsName: true}}
					found[table.Reference.From] = respelling{append(name, alias...), table.Reference.To}
				}
			}
			for _, clause := range e.Query.Exprs() {
				s.findNames(clause, inner, found)
			}
		case e.Op != sqlsyntax.Column:
		case last > 0 && slices.Contains(aliases, e.Path[last-1]):
			found[e.From] = respelling{Template{{Text: prefix + e.Path[last-1], IsName: true}, {Text: "."}, {Text: e.Path[last], IsName: true}}, e.To}
		case aliases == nil || last > 0:
			found[e.From] = respelling{Template{s.column(e.Path)}, e.To}
		}
		return true
	})
}

func (s *ruleScope) template(sql string) (pieces Template) {
	st, e := parse(sql)
	names := map[int]respelling{}
	s.findNames(e, nil, names)
	for i := 0; i < st.All().To; i++ {
		if len(st.Gap(i)) > 0 {
			pieces = append(pieces, Piece{Text: " "})
		}
		piece := Piece{Text: string(st.Text(i))}
		switch name, found := names[i]; {
		case found:
			pieces, i = append(pieces, name.with...), name.to-1
			continue
		case st.Kind(i) == sqlsyntax.Name:
			piece = Piece{Text: st.Name(i), IsName: true}
		case st.Kind(i) == sqlsyntax.String && (piece.Text[0] != '\'' || strings.Contains(piece.Text, `\`) || !sqlsyntax.IsASCII(piece.Text)):
			piece.Text = " " + HexLiteral("utf8mb4", st.Content(i))
		case st.Is(i, "||"):
			piece.Text = " OR "
		}
		pieces = append(pieces, piece)
	}
	return pieces
}

// HexLiteral reads the same in every sql_mode, and holds nothing to escape.
func HexLiteral(charset, value string) string {
	return "_" + charset + " x'" + hex.EncodeToString([]byte(value)) + "'"
}

// requiredWords finds the text columns that a where holds to one string.
func (t *Table) requiredWords(where string) map[*Column]string {
	words := map[*Column]string{}
	st, e := parse(where)
	for _, term := range e.Conjuncts() {
		if !term.Is(sqlsyntax.Operator, "=") || term.Args[0].Op != sqlsyntax.Column || term.Args[1].Len() != 1 || st.Kind(term.Args[1].From) != sqlsyntax.String {
			continue
		}
		column := t.Column(term.Args[0].Path[0])
		if len(term.Args[0].Path) > 1 {
			continue
		}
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
