package suggest

import (
	"slices"
	"strings"
)

// What is kept of one statement.
const (
	maxSources = 32
	maxColumns = 256
	maxPins    = 16
	maxInList  = 32
)

// table has an empty database where neither the statement nor the log gives one.
type table struct{ database, name string }

// source is a table in a statement, and what the statement says of its columns.
// It holds positions and no values, so it serves every statement of one shape.
type source struct {
	table table
	alias string
	pins  []pinned
	// joined has the columns that must equal another column.
	joined []string
	// compared has the columns that must be above or below something.
	compared []comparison
	// filtered is set if there are conditions besides the pins.
	filtered bool
}

// pinned is column = literal, or column IN (literals).
type pinned struct {
	column column
	values []span
}

// comparison has a limit if the column must stay below that other column.
type comparison struct{ column, limit string }

// scope is the tables of one SELECT or UPDATE.
type scope []*source

// owners returns the sources that a column may belong to.
func (sc scope) owners(c column) scope {
	if c.qualifier == "" {
		return sc
	}
	for i, src := range sc {
		if strings.EqualFold(src.alias, c.qualifier) {
			return sc[i : i+1]
		}
	}
	return nil
}

func (s statement) tableAt(i int) (t table, next int, ok bool) {
	if !s.IsName(i) {
		return t, i, false
	}
	if s.Is(i+1, ".") && s.IsName(i+2) {
		t.database, i = s.Name(i), i+2
	}
	t.name = s.Name(i)
	return t, i + 1, printableName(t.name) && (t.database == "" || printableName(t.database))
}

// scope reads a list of tables and joins, and the WHERE that goes with it.
func (s statement) scope(tables, where span) scope {
	var sc scope
	for _, condition := range append(s.addSources(&sc, tables), where) {
		s.addCondition(sc, condition, true)
	}
	return sc
}

// addSources returns the conditions of the joins.
func (s statement) addSources(sc *scope, tables span) (conditions []span) {
	for _, part := range s.Split(tables, ",", "join", "straight_join") {
		if on := s.Find(part, "on"); on < part.To {
			end := s.Find(between(on, part.To), "left", "right", "inner", "cross", "natural")
			conditions = append(conditions, between(on+1, end))
		}
		if s.Is(part.From, "(") && !s.IsSubquery(part.From) {
			conditions = append(conditions, s.addSources(sc, s.Inside(part.From))...)
		}
		t, next, ok := s.tableAt(part.From)
		if !ok || len(*sc) == maxSources {
			continue
		}
		src := &source{table: t, alias: t.name}
		if s.Is(next, "as") {
			next++
		}
		if next < part.To && s.IsName(next) &&
			!s.Is(next, "on", "using", "left", "right", "inner", "cross", "natural", "use", "force", "ignore", "partition") {
			src.alias = s.Name(next)
		}
		*sc = append(*sc, src)
	}
	return conditions
}

// addCondition takes pins only from a condition that is binding, as a branch of OR is not.
func (s statement) addCondition(sc scope, condition span, binding bool) {
	condition = s.Bare(condition)
	if condition.Len() <= 0 {
		return
	}
	for _, words := range [][]string{{"or", "||"}, {"and", "&&"}} {
		if parts := s.Split(condition, words...); len(parts) > 1 {
			for _, part := range parts {
				s.addCondition(sc, part, binding && words[0] == "and")
			}
			return
		}
	}
	operator := s.Find(condition, "=", "<=>", "in", "<", "<=", ">", ">=")
	left, right := between(condition.From, operator), between(operator+1, condition.To)
	switch {
	case operator == condition.To:
	case s.Is(operator, "<", "<="):
		s.addComparison(sc, left, right)
	case s.Is(operator, ">", ">="):
		s.addComparison(sc, right, left)
	case binding && (s.addEquality(sc, left, right) || s.addEquality(sc, right, left)):
		return
	}
	for _, src := range sc {
		src.filtered = true
	}
}

func (s statement) addEquality(sc scope, left, right span) bool {
	c, ok := s.onlyColumn(left)
	if !ok {
		return false
	}
	if other, ok := s.onlyColumn(right); ok {
		for _, side := range []column{c, other} {
			for _, src := range sc.owners(side) {
				src.joined = appendUpTo(src.joined, maxPins, side.name)
			}
		}
		return true
	}
	values := s.List(s.Bare(right))
	if len(values) == 0 || len(values) > maxInList {
		return false
	}
	if _, ok := s.literal(values[0]); !ok {
		return false
	}
	for _, src := range sc.owners(c) {
		src.pins = appendUpTo(src.pins, maxPins, pinned{c, values})
	}
	return true
}

// addComparison notes low < high. Both "used + 1 <= total" and "0 < total - used" give used a limit.
func (s statement) addComparison(sc scope, low, high span) {
	if _, constant := s.literal(low); constant {
		if terms := s.Split(s.Bare(high), "-"); len(terms) == 2 && len(s.columns(terms[1])) == 1 {
			low, high = terms[1], terms[0]
		}
	}
	limit, limited := s.onlyColumn(high)
	for _, c := range s.columns(low) {
		found := comparison{column: c.name}
		if limited && limit.qualifier == c.qualifier && limit.name != c.name && (c.qualifier != "" || len(sc) == 1) {
			found.limit = limit.spelled
		}
		sc.compare(c, found)
	}
	for _, c := range s.columns(high) {
		sc.compare(c, comparison{column: c.name})
	}
}

func (sc scope) compare(c column, found comparison) {
	for _, src := range sc.owners(c) {
		if !slices.Contains(src.compared, found) {
			src.compared = appendUpTo(src.compared, maxPins, found)
		}
	}
}

func appendUpTo[T any](list []T, limit int, item T) []T {
	if len(list) >= limit {
		return list
	}
	return append(list, item)
}
