package suggest

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"stockgate/rules/schema"
)

// limitColumns lists the columns, as they are spelled, that the app reads from a table and that are named like a limit.
// What SELECT * returns is known only with the table's definition.
func (f *facts) limitColumns(except string) []string {
	names := slices.Collect(maps.Values(f.spelled))
	if f.definition != nil {
		names = nil
		for _, c := range f.definition.Columns {
			if c.HoldsNumbers() && (f.starred || f.spelled[strings.ToLower(c.Name)] != "") {
				names = append(names, c.Name)
			}
		}
	}
	slices.Sort(names)
	return slices.DeleteFunc(names, func(name string) bool {
		return !isLimit(name) || f.keys[strings.ToLower(name)] || strings.EqualFold(name, except)
	})
}

// defined returns a table's facts, with its definition if that can be had.
func (a *analysis) defined(t table) *facts {
	f := a.facts(t)
	if f.definition == nil && a.options.Definition != nil {
		f.definition = a.options.Definition(t.database, t.name)
	}
	return f
}

func (f *facts) column(name string) *schema.Column {
	if f.definition == nil {
		return nil
	}
	return f.definition.Column(name)
}

// offerMax takes the limit from a condition, or else from the one column of the row that is named like a limit.
func (n *counter) offerMax(r *Rule, limit string, f *facts) {
	const zero = " If 0 there means no limit, write max: NULLIF(%[1]s, 0)."
	ceilings := slices.DeleteFunc(slices.Clone(n.ceilings), func(name string) bool { return f.keys[name] || isID(name) })
	siblings := f.limitColumns(n.spelled)
	if len(siblings) > 1 {
		ceilings, siblings = siblings, slices.DeleteFunc(slices.Clone(siblings), func(name string) bool { return !slices.Contains(ceilings, strings.ToLower(name)) })
	}
	switch {
	case limit != "":
		r.Max = SQLName(limit)
		r.Advice = append(r.Advice, fmt.Sprintf("A condition keeps it below %s."+zero, r.Max))
	case len(siblings) == 1 && (n.up.count > 0 || hasWord(n.spelled, usedWords)) && n.ownRead+n.otherRead > 0:
		r.Max = SQLName(siblings[0])
		r.Advice = append(r.Advice, fmt.Sprintf("The app has %s in the same row, which is named like its limit."+zero, r.Max))
	case len(ceilings) > 0 && len(ceilings) <= narrow:
		r.Advice = append(r.Advice, "If it counts up to a limit, set max. The limit may be "+strings.Join(ceilings, " or ")+".")
	case n.up.count > 0:
		r.Advice = append(r.Advice, "If it counts up to a limit, set max.")
	}
}

// link says that a column of one table holds the key of another, the parent.
type link struct {
	column string
	parent table
	key    string
}

// parentsOf finds the rows that a connection has read by a value that it now inserts. Names must agree
// too where the value is 1, since the first rows of all tables have that id.
func (a *analysis) parentsOf(c *connection, t table, name string, value pin) (links []link) {
	for f := range c.request.readAt {
		for _, r := range a.recent(reader{c, f.table}, nil) {
			for _, p := range r.source.pins {
				key := p.column.spelled
				found := link{name, f.table, key}
				if f.table != t && slices.Contains(r.pins, pin{p.column.name, value.value}) && !slices.Contains(links, found) &&
					(refersTo(name, f.table.name, key) || strings.EqualFold(key, "id") && value.value != hashText("1")) {
					links = append(links, found)
				}
			}
		}
	}
	return links
}

// limitIn returns the subquery for a group's limit, if just one column of its parents is named like one.
// Candidates has all such columns.
func (a *analysis) limitIn(links []link, lines table) (subquery string, candidates []string) {
	for _, l := range links {
		for _, name := range a.defined(l.parent).limitColumns(l.key) {
			candidates = append(candidates, l.parent.name+"."+name)
			subquery = l.subquery(lines, "MAX", nil, SQLName(name))
		}
	}
	if slices.Sort(candidates); len(candidates) != 1 {
		return "", candidates
	}
	return subquery, candidates
}

// subquery aggregates a column, or one less another, over the parents of a row of lines.
// The aggregate makes it one value even if the key is not unique there.
func (l link) subquery(lines table, aggregate string, terms []term, columns ...string) string {
	alias := aliasBeside(lines, "s")
	key := term{sql: SQLName(l.key) + " = " + SQLName(lines.name) + "." + SQLName(l.column)}
	return fmt.Sprintf("(SELECT %s(%s) FROM %s %s WHERE %s)", aggregate, alias+"."+strings.Join(columns, " - "+alias+"."),
		l.parent.from(lines), alias, conjunction(alias+".", append([]term{key}, terms...)))
}

func aliasBeside(t table, alias string) string {
	if strings.EqualFold(t.name, alias) {
		return alias + "2"
	}
	return alias
}

// from names a table in a rule for another, whose database goes without saying.
func (t table) from(home table) string {
	if t.database == home.database || t.database == "" {
		return SQLName(t.name)
	}
	return SQLName(t.database) + "." + SQLName(t.name)
}
