package plan

import (
	"cmp"
	"slices"
	"strings"

	"stockgate/internal/common/collect"
	"stockgate/internal/sqlsyntax"
	"stockgate/rules"
	"stockgate/rules/schema"
)

// Source is one table of a statement.
type Source struct {
	// Table is nil unless it is a protected table, or a derived table or view that stands for one.
	Table *schema.Protected
	// Qualifier and Reference are as in the tree.
	Qualifier, Reference sqlsyntax.Span
	// Name is the alias, or else the table's name. database is set only without an alias.
	Name, database string
	// relation is set for a derived table, a common table and a view.
	relation *relation
}

// Cell is a column of one of a statement's protected tables.
type Cell struct {
	Of     *Source
	Column *schema.Column
}

// Cell returns one of the source's columns.
func (s *Source) Cell(column *schema.Column) Cell { return Cell{s, column} }

// ColumnNamed finds the protected table's column that a name means in this source, or returns nil.
func (s *Source) ColumnNamed(name string) *schema.Column {
	switch {
	case s.Table == nil:
		return nil
	case s.relation != nil:
		return s.relation.outputs[strings.ToLower(name)].column
	}
	return s.Table.Column(name)
}

// NameOf is the reverse of ColumnNamed. It is "" for a column that a derived table or view leaves out.
func (s *Source) NameOf(column *schema.Column) string {
	if s.relation != nil {
		return s.relation.names[column]
	}
	return column.Name
}

// scope is the tables that the names in one query can mean.
type scope struct {
	*planner
	parent  *scope
	common  map[string]*relation
	sources []*Source
	insert  *Insert
	// perRow is set if an aggregate here may be of one row, and so be that row's value.
	perRow bool
	// spellsRows is set if one of its tables is made of values in the statement.
	spellsRows bool
}

// open adds a query's common tables and its tables to the scope.
func (sc *scope) open(q *sqlsyntax.Query) {
	for _, table := range q.Common {
		collect.Put(&sc.common, table.Alias, sc.relation(table.Rows.Query, table.Columns))
	}
	for _, table := range q.Tables {
		sc.sources = append(sc.sources, sc.source(table))
	}
	where := sc.conditions(q.Where)
	sc.perRow = q.GroupBy || slices.ContainsFunc(sc.sources, func(s *Source) bool { return s.Table != nil && where.PinsUnique(s, nil) })
}

func (sc *scope) source(t *sqlsyntax.Table) *Source {
	s := &Source{Qualifier: t.Qualifier, Reference: t.Reference, Name: cmp.Or(t.Alias, t.Name)}
	name := sc.nameOf(t)
	if t.Alias == "" {
		s.database = name.Schema
	}
	switch outer := (&scope{planner: sc.planner, parent: sc.parent, common: sc.common}); {
	case t.Rows != nil && t.Rows.Query == nil: // a table function
		s.relation = &relation{all: exposure{}, anyName: true}
		sc.expose(t.Rows, true, s.relation.all)
	case t.Rows != nil && t.Lateral:
		s.relation = sc.relation(t.Rows.Query, t.Columns)
	case t.Rows != nil:
		s.relation = outer.relation(t.Rows.Query, t.Columns)
	case t.Schema == "" && sc.commonTable(t.Name) != nil:
		s.relation = sc.commonTable(t.Name)
	default:
		table, named := sc.set.tables[name]
		if s.Table = table; sc.set.views[name] != nil {
			s.relation = sc.set.views[name]()
		}
		sc.plan.NeedsSchema = sc.plan.NeedsSchema || named && (table == nil || table.Unfit != nil)
	}
	if s.relation != nil && s.Qualifier.Len() > 0 {
		s.Table = s.relation.through
	}
	return s
}

func (p *planner) nameOf(t *sqlsyntax.Table) rules.TableName {
	return p.set.Server.Fold(rules.TableName{Schema: cmp.Or(t.Schema, p.database), Name: t.Name})
}

func (sc *scope) commonTable(name string) *relation {
	for ; sc != nil; sc = sc.parent {
		if r := sc.common[name]; r != nil {
			return r
		}
	}
	return nil
}

// candidates returns the tables that a column with these qualifiers may be of.
func (sc *scope) candidates(qualifiers []string) []*Source {
	if len(qualifiers) == 0 {
		return sc.sources
	}
	for _, same := range []func(a, b string) bool{func(a, b string) bool { return a == b }, strings.EqualFold} {
		for i, s := range sc.sources {
			if same(s.Name, qualifiers[len(qualifiers)-1]) && (len(qualifiers) == 1 || s.database == "" || strings.EqualFold(s.database, qualifiers[0])) {
				return sc.sources[i : i+1]
			}
		}
	}
	return nil
}

// resolve finds the column of a protected table that a name means in this scope. A bare
// name that another table has as well is an error to the server.
func (sc *scope) resolve(path []string) (Cell, bool) {
	last := len(path) - 1
	for _, s := range sc.candidates(path[:last]) {
		if column := s.ColumnNamed(path[last]); column != nil {
			return Cell{s, column}, true
		}
	}
	return Cell{}, false
}

// cell recognises an expression that is one column of a protected table, as it is in the row.
func (sc *scope) cell(e *sqlsyntax.Expr) (Cell, bool) {
	if _, incoming := sc.incoming(e); incoming || e.Op != sqlsyntax.Column {
		return Cell{}, false
	}
	return sc.resolve(e.Path)
}

func (sc *scope) is(e *sqlsyntax.Expr, at Cell) bool {
	found, _ := sc.cell(e)
	return found == at
}

// Text is an expression of the app's with its references to protected tables set apart, so that they can be replaced.
type Text []Piece

// Piece is the app's tokens. If they name a column, it has that Cell. SQL is used in their place, if it is set.
type Piece struct {
	Span sqlsyntax.Span
	Cell
	// Incoming marks an upsert's reference to the row that it tried to insert, and Borrowed one to a column of its query.
	Incoming, Borrowed bool
	SQL                string
}

// Mentions reports whether the text reads a column of the row, outside subqueries.
func (t Text) Mentions(at Cell) bool {
	return slices.ContainsFunc(t, func(p Piece) bool { return p.Cell == at && !p.Incoming })
}

// text spells e, with the expressions that are keys of instead replaced by their values. Subqueries stay whole.
func (sc *scope) text(e *sqlsyntax.Expr, instead map[*sqlsyntax.Expr]*sqlsyntax.Expr) (t Text) {
	from := e.From
	upTo := func(to int) {
		if from < to {
			t = append(t, Piece{Span: sqlsyntax.Span{From: from, To: to}})
		}
	}
	e.Walk(func(e *sqlsyntax.Expr) bool {
		at, incoming := sc.incoming(e)
		if !incoming {
			at, _ = sc.cell(e)
		}
		borrowed := at.Column == nil && e.Op == sqlsyntax.Column && sc.insert != nil && sc.insert.Query != nil
		if at.Column == nil && instead[e] == nil && !borrowed {
			return !e.Calls("default", "values", "value")
		}
		if upTo(e.From); instead[e] != nil {
			t = append(append(append(t, Piece{SQL: " ("}), sc.text(instead[e], instead)...), Piece{SQL: ") "})
		} else {
			t = append(t, Piece{Span: e.Span, Cell: at, Incoming: incoming, Borrowed: borrowed})
		}
		from = e.To
		return false
	})
	upTo(e.To)
	return t
}

// isConstant reports whether e has one value whatever the row.
func (sc *scope) isConstant(e *sqlsyntax.Expr) bool {
	constant := true
	e.Walk(func(e *sqlsyntax.Expr) bool {
		if _, incoming := sc.incoming(e); incoming {
			return false
		}
		constant = constant && e.Op != sqlsyntax.Column && e.Op != sqlsyntax.Subquery && e.Op != sqlsyntax.Opaque && !e.Is(sqlsyntax.Keyword, "default")
		return constant
	})
	return constant
}

// unrepeatable is the cause of a refusal for an expression that must not be evaluated twice, or "".
func (p *planner) unrepeatable(subject string, e *sqlsyntax.Expr) string {
	return Unrepeatable(subject, e.SideEffect(p.volatile))
}

// Unrepeatable is the cause of a refusal for a side effect, or "" if there is none.
func Unrepeatable(subject, effect string) string {
	if effect == "" {
		return ""
	}
	return subject + " " + effect + ", which may have side effects or change from call to call"
}
