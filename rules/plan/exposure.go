package plan

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"stockgate/internal/sqlsyntax"
	"stockgate/rules/schema"
)

// exposure has the protected columns whose values an expression passes on. An entry
// is true if it may show a row's own value, and false if it shows only a sum or the like.
type exposure map[origin]bool

// origin is a protected column, in a table of the query at hand or, with no source, somewhere below it.
type origin struct {
	source  *Source
	counter *schema.Counter
}

func (x exposure) add(from origin, shown bool) { x[from] = x[from] || shown }

func (x exposure) addAll(other exposure, shown bool) {
	for from, was := range other {
		x.add(from, was && shown)
	}
}

// packing has the aggregates whose result holds each row's value.
var packing = sqlsyntax.WordSet("group_concat json_arrayagg json_objectagg")

// expose adds what e passes on to x. Shown is false within an aggregate over many rows.
func (sc *scope) expose(e *sqlsyntax.Expr, shown bool, x exposure) {
	e.Walk(func(e *sqlsyntax.Expr) bool {
		switch {
		case e.Op == sqlsyntax.Column:
			sc.exposeColumn(e.Path, shown, x)
		case e.Op == sqlsyntax.Star:
			for _, s := range sc.candidates(e.Path) {
				s.exposeAll(shown, x)
			}
		case e.Op == sqlsyntax.Subquery:
			x.addAll(sc.relation(e.Query, nil).all, shown)
		case e.Applies("exists"), e.Calls("count"):
			return false
		case e.Applies("in", "not in") && e.Args[1].Op == sqlsyntax.Subquery:
			sc.expose(e.Args[0], shown, x)
			return false
		case e.Applies("over"): // a window leaves each row apart
			for _, arg := range e.Args[0].Args {
				sc.expose(arg, shown, x)
			}
			return false
		case e.Op == sqlsyntax.Function && sqlsyntax.Aggregates[e.Name] && shown && !packing[e.Name] && !sc.perRow:
			sc.expose(e, false, x)
			return false
		case sc.routine(e) != nil:
			x.addAll(sc.routine(e).hidden, shown)
		}
		return true
	})
}

// exposeColumn looks outward through the scopes. A bare name may be of a table whose columns are not known, but a read
// too many is harmless, and one too few makes a write blind. Only an aggregate is taken to be of its own query's rows.
func (sc *scope) exposeColumn(path []string, shown bool, x exposure) {
	last := len(path) - 1
	for ; sc != nil; sc = sc.parent {
		candidates := sc.candidates(path[:last])
		found := last > 0 && candidates != nil || !shown && last == 0
		for _, s := range candidates {
			switch column := s.ColumnNamed(path[last]); {
			case column != nil:
				if found = true; s.Table.Counter(column) != nil {
					x.add(origin{s, s.Table.Counter(column)}, shown)
				}
			case s.relation != nil && s.relation.anyName:
				x.addAll(s.relation.all, shown)
			case s.relation != nil:
				out, named := s.relation.outputs[strings.ToLower(path[last])]
				x.addAll(out.exposure, shown)
				found = found || named
			}
		}
		if found {
			return
		}
	}
}

func (s *Source) exposeAll(shown bool, x exposure) {
	if s.relation != nil && s.Table == nil {
		x.addAll(s.relation.all, shown)
		return
	}
	for _, out := range s.outputs() {
		x.addAll(out.exposure, shown)
	}
}

// outputs lists the source's columns, as far as they are known.
func (s *Source) outputs() (outputs []output) {
	if s.relation != nil {
		outputs = slices.Collect(maps.Values(s.relation.outputs))
	} else if s.Table != nil {
		for _, column := range s.Table.Visible() {
			outputs = append(outputs, output{name: column.Name, table: s.Table, column: column})
		}
	}
	for i, out := range outputs {
		if s.Table != nil && s.Table.Counter(out.column) != nil {
			outputs[i].exposure = exposure{{s, s.Table.Counter(out.column)}: true}
		}
	}
	return outputs
}

// relation is what a subquery, a derived table or a view passes on.
type relation struct {
	// outputs has its columns by their lower-case names, unless anyName says that those are not known. All is their sum.
	outputs map[string]output
	anyName bool
	all     exposure
	// tables has the protected tables that its rows come from.
	tables []*schema.Protected

	// through is set if it stands for a protected table: it passes on that table's rows one by one, each protected value
	// with its key and all that its rules use. Names then has what it calls the table's columns.
	through *schema.Protected
	names   map[*schema.Column]string
	// joined is set if it has other tables too.
	isView, joined, locking, impatient bool
}

// output is one column of a relation. If it is a protected table's column as it is, it has that.
type output struct {
	name     string
	table    *schema.Protected
	column   *schema.Column
	exposure exposure
}

func (r *relation) add(out output) {
	if len(r.outputs) < sqlsyntax.MostColumns {
		r.outputs[strings.ToLower(out.name)] = out
	}
	r.all.addAll(out.exposure, true)
}

// relation reads a query within this scope. Renamed has other names for its columns, if it is given any.
func (sc *scope) relation(q *sqlsyntax.Query, renamed []string) *relation {
	inner := &scope{planner: sc.planner, parent: sc}
	inner.open(q)
	r := &relation{outputs: map[string]output{}, all: exposure{}, anyName: q.Parts != nil, joined: len(q.Tables) > 1, locking: q.Locking, impatient: q.Impatient}
	for _, part := range q.Parts {
		r.all.addAll(inner.relation(part, nil).all, true)
	}
	for _, e := range q.Others {
		if q.Items == nil { // VALUES ROW (…)
			inner.expose(e, true, r.all)
			r.anyName = true
		}
	}
	sources := 0
	for _, s := range inner.sources {
		if s.Table != nil && s.relation == nil {
			r.tables, sources = append(r.tables, s.Table), sources+1
		} else if s.relation != nil {
			r.tables, sources = append(r.tables, s.relation.tables...), sources+len(s.relation.tables)
			r.anyName, r.joined = r.anyName || s.relation.anyName && len(s.relation.all) > 0, r.joined || s.relation.joined
		}
	}
	r.tables = slices.Compact(r.tables)
	for i, item := range q.Items {
		for _, out := range inner.outputs(item) {
			if r.anyName = r.anyName || renamed != nil && item.Op == sqlsyntax.Star; i < len(renamed) {
				out.name = renamed[i]
			}
			out.exposure = inner.leave(out.exposure)
			r.add(out)
		}
	}
	if sources == 1 && !q.Grouped && !r.anyName && !slices.ContainsFunc(inner.sources, (*Source).hidesRows) {
		r.seeThrough(r.tables[0])
	}
	return r
}

func (s *Source) hidesRows() bool {
	return s.Table == nil && s.relation != nil && len(s.relation.tables) > 0
}

// outputs returns the columns that an item of a select list gives.
func (sc *scope) outputs(item sqlsyntax.Item) (outputs []output) {
	if item.Op == sqlsyntax.Star {
		for _, s := range sc.candidates(item.Path) {
			if outputs = append(outputs, s.outputs()...); s.relation != nil && s.relation.anyName {
				outputs = append(outputs, output{exposure: s.relation.all})
			}
		}
		return outputs
	}
	out := output{name: item.Alias, exposure: exposure{}}
	if sc.expose(item.Expr, true, out.exposure); item.Op != sqlsyntax.Column {
		out.name = cmp.Or(out.name, string(sc.Source(item.Span)))
		return []output{out}
	}
	last := len(item.Path) - 1
	out.name = cmp.Or(out.name, item.Path[last])
	if at, plain := sc.resolve(item.Path); plain {
		out.table, out.column = at.Of.Table, at.Column
	}
	for _, s := range sc.candidates(item.Path[:last]) {
		if s.relation != nil && out.column == nil {
			below := s.relation.outputs[strings.ToLower(item.Path[last])]
			out.table, out.column = below.table, below.column
		}
	}
	return []output{out}
}

// leave forgets which of this scope's tables the values come from.
func (sc *scope) leave(x exposure) exposure {
	if len(x) == 0 {
		return nil
	}
	left := exposure{}
	for from, shown := range x {
		if slices.Contains(sc.sources, from.source) {
			from.source = nil
		}
		left.add(from, shown)
	}
	return left
}

func (r *relation) seeThrough(table *schema.Protected) {
	names := map[*schema.Column]string{}
	for _, out := range r.outputs {
		if was := names[out.column]; out.column != nil && (was == "" || out.name < was) {
			names[out.column] = out.name
		}
	}
	for i := range table.Columns {
		column := &table.Columns[i]
		needed := func(c *schema.Counter) bool { return names[c.Column] != "" && c.Needs(column) }
		if names[column] == "" && (slices.Contains(table.Primary, column) || slices.ContainsFunc(table.Counters, needed)) {
			return
		}
	}
	r.through, r.names = table, names
}
