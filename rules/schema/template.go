package schema

import (
	"cmp"
	"encoding/hex"
	"slices"
	"strings"

	"stockgate/internal/sqlsyntax"
	"stockgate/rules"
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
	// Table is set for the alias of a subquery's table. LOCK TABLES knows the table only by this name.
	Table string
	// LockAt marks the place in a subquery where a locking clause would go.
	LockAt bool
	// Newest is set on each piece of a subquery that only asks for the greatest value in this column.
	Newest *Column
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

// spelling is how one expression differs from its text, by the index of a token.
type spelling struct {
	names  map[int]respelling
	lockAt map[int]bool
	newest map[int]*Column
}

// alias is a subquery's name for a table. It gets a prefix, so that it cannot hide the app's own name for the rule's table.
func alias(table *sqlsyntax.Table) Piece {
	return Piece{Text: "_sg_" + cmp.Or(table.Alias, table.Name), IsName: true, Table: table.Name}
}

// findNames notes how to respell the names in e. Tables has those of the subqueries around it, innermost first; it is nil outside any.
func (s *ruleScope) findNames(e *sqlsyntax.Expr, tables []*sqlsyntax.Table, found *spelling) {
	e.Walk(func(e *sqlsyntax.Expr) bool {
		last := len(e.Path) - 1
		named := slices.IndexFunc(tables, func(t *sqlsyntax.Table) bool { return last > 0 && cmp.Or(t.Alias, t.Name) == e.Path[last-1] })
		switch {
		case e.Query != nil:
			s.findInQuery(e.Query, tables, found)
		case e.Op != sqlsyntax.Column:
		case named >= 0:
			found.names[e.From] = respelling{Template{alias(tables[named]), {Text: "."}, {Text: e.Path[last], IsName: true}}, e.To}
		case tables == nil || last > 0:
			found.names[e.From] = respelling{Template{s.column(e.Path)}, e.To}
		}
		return true
	})
}

func (s *ruleScope) findInQuery(q *sqlsyntax.Query, outer []*sqlsyntax.Table, found *spelling) {
	for _, table := range q.Tables {
		as := Template{{Text: " "}, alias(table)}
		if table.Alias != "" {
			found.names[table.Qualifier.From], as = respelling{as, table.Qualifier.To}, nil
		}
		if table.Rows == nil && !table.IsDual() {
			name := Template{{Text: cmp.Or(table.Schema, s.Table.Schema), IsName: true}, {Text: "."}, {Text: table.Name, IsName: true}}
			found.names[table.Reference.From] = respelling{append(name, as...), table.Reference.To}
		}
	}
	found.lockAt[q.LockAt] = q.Tables != nil && !q.Locking
	inner := append(append([]*sqlsyntax.Table{}, q.Tables...), outer...)
	for _, clause := range q.Exprs() {
		s.findNames(clause, inner, found)
	}
	if column := s.newestIn(q); column != nil {
		for i := q.Span.From; i < q.To; i++ {
			found.newest[i] = column
		}
	}
}

// newestIn recognises SELECT MAX(column) FROM a total's own table or its parent, with no other clause.
func (s *ruleScope) newestIn(q *sqlsyntax.Query) *Column {
	if !s.IsTotal() || len(q.Tables) != 1 || len(q.Items) != 1 || q.From.To != q.To {
		return nil
	}
	item := q.Items[0]
	if !item.Calls("max") || len(item.Args) != 1 || item.Args[0].Op != sqlsyntax.Column {
		return nil
	}
	switch (rules.TableName{Schema: cmp.Or(q.Tables[0].Schema, s.Table.Schema), Name: q.Tables[0].Name}) {
	case s.Table:
		return s.Lines.Column(item.Args[0].Last())
	case s.join.Table:
		if s.Parent != nil {
			return s.Parent.Column(item.Args[0].Last())
		}
	}
	return nil
}

func (s *ruleScope) template(sql string) (pieces Template) {
	st, e := parse(sql)
	found := spelling{names: map[int]respelling{}, lockAt: map[int]bool{}, newest: map[int]*Column{}}
	s.findNames(e, nil, &found)
	for i := 0; i < st.Count(); {
		if found.lockAt[i] {
			pieces = append(pieces, Piece{LockAt: true, Newest: found.newest[i-1]})
		}
		first := len(pieces)
		if len(st.Gap(i)) > 0 {
			pieces = append(pieces, Piece{Text: " "})
		}
		name, respelled := found.names[i]
		if !respelled {
			name = respelling{Template{token(st, i)}, i + 1}
		}
		pieces = append(pieces, name.with...)
		for j := first; j < len(pieces); j++ {
			pieces[j].Newest = found.newest[i]
		}
		i = name.to
	}
	return pieces
}

func token(st *sqlsyntax.Statement, i int) Piece {
	switch text := string(st.Text(i)); {
	case st.Kind(i) == sqlsyntax.Name:
		return Piece{Text: st.Name(i), IsName: true}
	case st.Kind(i) == sqlsyntax.String && (text[0] != '\'' || strings.Contains(text, `\`) || !sqlsyntax.IsASCII(text)):
		return Piece{Text: " " + HexLiteral("utf8mb4", st.Content(i))}
	case st.Is(i, "||"):
		return Piece{Text: " OR "}
	default:
		return Piece{Text: text}
	}
}

// HexLiteral reads the same in every sql_mode, and holds nothing to escape.
func HexLiteral(charset, value string) string {
	return "_" + charset + " x'" + hex.EncodeToString([]byte(value)) + "'"
}
