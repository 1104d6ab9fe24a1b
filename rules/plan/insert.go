package plan

import (
	"slices"
	"strings"

	"stockgate/internal/sqlsyntax"
	"stockgate/rules/schema"
)

// Insert holds the new rows of an INSERT, REPLACE or LOAD DATA.
type Insert struct {
	*sqlsyntax.NewRows
	Into *Source
	// Columns has nil for a name that the table lacks.
	Columns []*schema.Column
	// Unlisted is set if the statement lists none, so that its values go by the order of the table's.
	Unlisted bool
	// Tuples has the values of each row. For a query it is the one row of its select list, unless the query must be wrapped.
	Tuples [][]*sqlsyntax.Expr
	// Overwrites is set for an upsert and a REPLACE.
	Overwrites bool
	// End follows the statement's last token.
	End int

	// Query gives the rows, if one does. FromTable is set if it reads any table.
	Query     *sqlsyntax.Query
	FromTable bool
	// OneRow is set if the query gives its select list or nothing, as with FROM DUAL WHERE …. Filters is set if
	// it has a subquery or a join, which may be the app's own check.
	OneRow, Filters bool
	// Wrapped is set for a query whose columns are not expressions to edit: a star, a UNION.
	Wrapped bool
	// Borrows is set when an upsert's assignments may name the query's tables, which wrapping hides.
	Borrows bool
	// Stars has those of a select list that would need no wrapping if they were spelled out. It is set only with Borrows.
	Stars []sqlsyntax.Span
	// Volatile has the variables that the statement assigns as it runs.
	Volatile map[string]bool
}

// Listed reports whether the rows are spelled out in the statement.
func (n *Insert) Listed() bool { return n.Query == nil && !n.Load }

// Value returns what a tuple gives a column, or nil.
func (n *Insert) Value(tuple int, column *schema.Column) *sqlsyntax.Expr {
	position := slices.Index(n.Columns, column)
	if position < 0 || tuple >= len(n.Tuples) || position >= len(n.Tuples[tuple]) {
		return nil
	}
	return n.Tuples[tuple][position]
}

func (sc *scope) planInsert(tree *sqlsyntax.Tree) {
	into := sc.source(tree.New.Into)
	if into.written() == nil {
		return
	}
	sc.volatile = tree.Expr().Assigned()
	n := &Insert{NewRows: tree.New, Into: into, Tuples: tree.New.Tuples, Overwrites: tree.New.Upsert || tree.New.Replace, End: tree.To, Query: tree.Query, Volatile: sc.volatile}
	if sc.sources, sc.insert = []*Source{into}, n; tree.Opaque {
		sc.refuseAll(unreadableCause)
	}
	if tree.New.Columns == nil || n.Replace {
		sc.refuseUnseen(into, "")
	}
	for _, name := range tree.New.Columns {
		sc.refuseUnseen(into, name)
		n.Columns = append(n.Columns, into.ColumnNamed(name))
	}
	if into.relation != nil {
		sc.assignments(tree)
		return
	}
	if n.Columns == nil {
		n.Columns, n.Unlisted = into.Table.Visible(), !n.Load
	}
	w := &Write{Insert: n, Ignores: tree.Ignore, Sets: sc.assignments(tree), Ordered: !sc.Dialect.Simultaneous}
	if n.Query != nil {
		sc.readQuery(n, tree.Sets)
	}
	sc.finish(w)
}

func (sc *scope) readQuery(n *Insert, sets []sqlsyntax.Assignment) {
	q := n.Query
	n.Borrows = sc.borrows(sets)
	if n.Borrows && q.Expr().SideEffect(nil) == "" {
		n.Stars = stars(q)
	}
	n.FromTable = readsTable(q.Expr())
	// A check in the select list would also run on the rows that HAVING and LIMIT drop.
	n.Wrapped = q.Items == nil || q.Parts != nil || stars(q) != nil ||
		(q.Having || q.Limited) && !n.Borrows && q.Expr().SideEffect(sc.volatile) == ""
	n.OneRow = !n.Wrapped && q.With.Len() == 0 && !slices.ContainsFunc(q.Tables, func(t *sqlsyntax.Table) bool { return !t.IsDual() })
	n.Filters = len(q.Tables) > 1 || len(q.Expr().Queries()) > 1
	if !n.Wrapped {
		n.Tuples = make([][]*sqlsyntax.Expr, 1)
		for _, item := range q.Items {
			n.Tuples[0] = append(n.Tuples[0], item.Expr)
		}
	}
}

// borrows reports whether an upsert's assignments may name a column of its query.
func (sc *scope) borrows(sets []sqlsyntax.Assignment) (found bool) {
	for _, set := range sets {
		set.Value.Walk(func(e *sqlsyntax.Expr) bool {
			_, incoming := sc.incoming(e)
			_, own := sc.cell(e)
			found = found || !incoming && !own && (e.Op == sqlsyntax.Column || e.Op == sqlsyntax.Subquery || e.Op == sqlsyntax.Opaque)
			return !incoming
		})
	}
	return found
}

func stars(q *sqlsyntax.Query) (spans []sqlsyntax.Span) {
	for _, item := range q.Items {
		if item.Op == sqlsyntax.Star {
			spans = append(spans, item.Span)
		}
	}
	return spans
}

// incoming recognises an upsert's reference to the row that it tried to insert: VALUES(qty), new.qty or an alias of it.
func (sc *scope) incoming(e *sqlsyntax.Expr) (Cell, bool) {
	n := sc.insert
	if n == nil || n.Into.Table == nil {
		return Cell{}, false
	}
	var column *schema.Column
	switch path := e.Path; {
	case e.Calls("values", "value") && len(e.Args) == 1 && e.Args[0].Op == sqlsyntax.Column:
		column = n.Into.Table.Column(e.Args[0].Last())
	case e.Op == sqlsyntax.Column && (len(path) == 1 || len(path) == 2 && strings.EqualFold(path[0], n.Alias)):
		name := e.Last()
		position := slices.IndexFunc(n.Aliases, func(alias string) bool { return strings.EqualFold(alias, name) })
		if position >= 0 && position < len(n.Columns) && (len(path) == 2 || n.Into.Table.Column(name) == nil) {
			column = n.Columns[position]
		} else if len(path) == 2 {
			column = n.Into.Table.Column(name)
		}
	}
	if column == nil {
		return Cell{}, false
	}
	return Cell{n.Into, column}, true
}
