package rules

import (
	"slices"
	"strings"

	"stockgate/internal/sqlsyntax"
)

// derivation is a derived table that passes on rows of one protected table.
// ORMs wrap an entity in one to load it with its children under a LIMIT.
type derivation struct {
	clauses selecting
	// columns has the protected table's columns by the lower-case names that the derived table gives them.
	columns map[string]*Column
	names   map[*Column]string
}

// seeThrough lets a derived table stand for the protected table inside it, if
// each protected value comes out as it is, with its key and all that its rules use.
func (p *planner) seeThrough(s *source) {
	if !p.Is(s.query.From, "select") || s.qualifier.Len() == 0 || p.Is(s.qualifier.To, "(") {
		return
	}
	d := &derivation{clauses: parseSelect(p.Statement, s.query), columns: map[string]*Column{}, names: map[*Column]string{}}
	inner := &planner{Statement: p.Statement, set: p.set, schema: p.schema, plan: p.plan, common: p.common}
	inner.readSources(d.clauses.from)
	tables := slices.DeleteFunc(slices.Clone(inner.sources), func(s *source) bool { return s.table == nil })
	if len(tables) != 1 || d.clauses.combined || d.clauses.grouped {
		return
	}
	of := tables[0]
	for _, item := range p.List(d.clauses.list) {
		if at, plain := inner.isColumn(p.withoutAlias(item)); plain && p.IsName(item.To-1) {
			d.add(p.Name(item.To-1), at.column)
		} else if inner.isStar(item, of) {
			for _, column := range of.table.visibleColumns() {
				d.add(column.Name, column)
			}
		} else if slices.ContainsFunc(of.table.counters, func(c *counter) bool { return inner.returns(item, cell{of, c.column}) }) {
			return
		}
	}
	if d.suffices(of.table) {
		s.table, s.derived = of.table, d
	}
}

func (d *derivation) add(name string, column *Column) {
	d.columns[strings.ToLower(name)], d.names[column] = column, name
}

func (d *derivation) suffices(t *protected) bool {
	for i := range t.Columns {
		column := &t.Columns[i]
		needed := func(c *counter) bool { return d.names[c.column] != "" && c.needs(column) }
		if d.names[column] == "" && (slices.Contains(t.primary, column) || slices.ContainsFunc(t.counters, needed)) {
			return false
		}
	}
	return true
}

// columnNamed finds the protected table's column that a name means in this source.
func (s *source) columnNamed(name string) *Column {
	if s.derived != nil {
		return s.derived.columns[strings.ToLower(name)]
	}
	return s.table.Column(name)
}

// nameOf is the reverse of columnNamed. It is "" for a column that a derived table leaves out.
func (s *source) nameOf(column *Column) string {
	if s.derived != nil {
		return s.derived.names[column]
	}
	return column.Name
}

// returnsLaterally reports whether a LATERAL table passes on a column of another source.
func (p *planner) returnsLaterally(at cell) bool {
	return slices.ContainsFunc(p.sources, func(s *source) bool {
		return s != at.of && p.Is(s.query.From-2, "lateral") && p.correlates(parseSelect(p.Statement, s.query).list, at)
	})
}

// seenThrough reports whether a query is that of a source which stands for its protected table.
func (p *planner) seenThrough(query sqlsyntax.Span) bool {
	return slices.ContainsFunc(p.sources, func(s *source) bool { return s.derived != nil && s.query.From == query.From })
}
