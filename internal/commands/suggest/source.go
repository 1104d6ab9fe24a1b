package suggest

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"stockgate/internal/common/collect"
	"stockgate/internal/sqlsyntax"
)

// maxColumns is how many columns, and how many conditions, are kept of one statement.
const maxColumns = 256

// table has an empty database where neither the statement nor the log gives one.
type table struct{ database, name string }

// tableUse and columnUse are what the whole log says of a table and of a column.
type (
	tableUse  struct{ inserts, updates int }
	columnUse struct {
		// key is set if rows are looked up or joined by it, and compared if it must be above or below something.
		key, compared bool
		// limit is a column that it must stay below.
		limit string
	}
)

func (a *analysis) use(t table, column string) *columnUse {
	return a.columns.at(counterID{table: t, column: strings.ToLower(column)})
}

// pin is column = value, or one of the values of an IN.
type pin struct{ column, value string }

func (p pin) equals(q pin) bool {
	return strings.EqualFold(p.value, q.value) && strings.EqualFold(p.column, q.column)
}

func pinsColumn(pins []pin, column string) bool {
	return slices.ContainsFunc(pins, func(p pin) bool { return strings.EqualFold(p.column, column) })
}

// source is a table in a statement, and what the statement's conditions say of its columns.
type source struct {
	table
	alias string
	pins  []pin
	// terms has the conditions that may say which rows count and hold nothing private, such as deleted = 0. Their values are SQL.
	terms []pin
	// compared has the columns that must be above or below something.
	compared []string
	// conditions counts all those of the statement's WHERE, of whatever kind.
	conditions int
}

// source returns nil for a derived table, and for the server's own.
func (a *analysis) source(s statement, t *sqlsyntax.Table, q *sqlsyntax.Query) *source {
	src := &source{table: table{cmp.Or(t.Schema, s.database), t.Name}, alias: cmp.Or(t.Alias, t.Name), conditions: len(q.Where.Conjuncts())}
	if !printableName(t.Name) || t.Schema != "" && !printableName(t.Schema) || systemDatabases[strings.ToLower(src.database)] {
		return nil
	}
	a.tables.at(src.table)
	for _, clause := range append([]*expr{q.Where}, q.Others...) {
		for _, condition := range clause.Conjuncts() {
			a.addEquality(s, src, condition)
		}
		clause.Walk(func(e *expr) bool {
			if e.Applies("<", "<=", ">", ">=") {
				high := oneIf(e.Name[0] == '<')
				a.addComparison(src, e.Args[1-high], e.Args[high], len(q.Tables) == 1)
			}
			return true
		})
	}
	return src
}

// column returns the name in a path, if that may be one of the table's columns.
func (src *source) column(path []string) string {
	last := len(path) - 1
	if last < 0 || last > 0 && !strings.EqualFold(path[last-1], src.alias) || !printableName(path[last]) {
		return ""
	}
	return path[last]
}

// only returns the table's column that e is, if it is one.
func (src *source) only(e *expr) string {
	if e.Op != sqlsyntax.Column {
		return ""
	}
	return src.column(e.Path)
}

// columns lists the table's columns that e mentions outside its subqueries. An upsert's VALUES(qty) is none.
func (src *source) columns(e *expr) (names []string) {
	e.Walk(func(e *expr) bool {
		if name := src.only(e); name != "" {
			names = collect.Latest(names, name, maxColumns)
		}
		return !e.Calls("values", "value")
	})
	return names
}

var termForms = map[string]string{"=": "= %s", "<>": "<> %s", "in": "IN (%s)", "not in": "NOT IN (%s)", "is": "IS %s", "not is": "IS NOT %s"}

// addEquality notes the pins and the term that a condition gives, if any.
func (a *analysis) addEquality(s statement, src *source, e *expr) {
	if e.Op != sqlsyntax.Operator || termForms[e.Name] == "" {
		return
	}
	subject, choices := e.Args[0], e.Args[1:]
	if src.only(subject) == "" && e.Name == "=" {
		subject, choices = e.Args[1], e.Args[:1]
	}
	name := src.only(subject)
	if name == "" {
		return
	}
	if choices[0].Op == sqlsyntax.Row {
		choices = choices[0].Args
	}
	var spelled []string
	for _, choice := range choices {
		value, constant := s.literal(choice)
		if e.Name == "=" || e.Name == "in" {
			// Stock is pinned too: to 0 by a list of what has sold out, and to its old value by a compare-and-set.
			use := a.use(src.table, name)
			use.key = use.key || value != "0" && (s.Is(0, "select") || !constant)
			if constant {
				src.pins = collect.Latest(src.pins, pin{name, value}, maxColumns)
			}
		}
		if choice.Is(sqlsyntax.Keyword, "null") {
			spelled = append(spelled, "NULL")
		} else if public := publicValue(name, value); constant && public != "" {
			spelled = append(spelled, public)
		}
	}
	if len(spelled) == len(choices) {
		src.terms = collect.Latest(src.terms, pin{name, fmt.Sprintf(termForms[e.Name], strings.Join(spelled, ", "))}, maxColumns)
	}
}

// addComparison notes low < high. Both "used + 1 <= total" and "0 < total - used" give used a limit.
// Alone says that the statement has no other table, to which a bare name could belong.
func (a *analysis) addComparison(src *source, low, high *expr, alone bool) {
	if low.Op == sqlsyntax.Literal && high.Applies("+") && len(high.Args) == 2 && high.Args[1].Name == "neg" {
		low, high = high.Args[1], high.Args[0]
	}
	for _, name := range slices.Concat(src.columns(low), src.columns(high)) {
		src.compared = collect.Latest(src.compared, name, maxColumns)
		use := a.use(src.table, name)
		use.compared = true
		if limit := src.only(high); limit != name && (alone || len(high.Path) > 1) {
			use.limit = cmp.Or(use.limit, limit)
		}
	}
}

// conjunction spells terms as a rule's where.
func conjunction(terms []pin) string {
	return strings.Join(collect.Map(terms, func(t pin) string { return SQLName(t.column) + " " + t.value }), " AND ")
}

// narrowed returns the terms that all statements so far have had. Seen counts those before this one.
func narrowed(common, terms []pin, seen int) []pin {
	return collect.Where(terms, func(t pin) bool { return seen == 0 || slices.Contains(common, t) })
}
