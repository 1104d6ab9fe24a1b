package rehearse

import (
	"regexp"
	"slices"
	"strings"

	"stockgate/internal/common/collect"
	"stockgate/internal/common/number"
	"stockgate/internal/sqlsyntax"
	"stockgate/rules/schema"
)

// filter is how one of the app's own queries picks out the rows that are like a given one.
type filter struct {
	// per has the columns that it holds to the row's values, and times those that it compares with a time.
	per, times []string
	// where has its conditions on the kind or the state of a row, as SQL.
	where []string
}

var word = regexp.MustCompile(`^[A-Za-z_-]+$`)

// isKind reports whether a value is one of a few, such as 'paid' or a flag, and so names nothing in particular.
func (t table) isKind(column *schema.Column, value string) bool {
	return column.Type == "enum" || column.Type == "tinyint" && !t.isIndexed(column.Name) || column.HoldsText() && word.MatchString(value)
}

// isTime is also true of Unix times from 2001 on, in seconds or milliseconds.
func isTime(column *schema.Column, value string) bool {
	return column.HoldsTimes() || column.Kind == schema.Integer && (len(value) == 10 || len(value) == 13)
}

// filters returns one for each query of a statement that reads the table.
func filters(s *statement, t table, r row) (found []filter) {
	for _, query := range s.queries {
		for _, source := range query.Tables {
			if name := s.nameOf(source); strings.EqualFold(name.String(), t.Name.String()) {
				found = append(found, filterOf(s, query.Where, source, t, r))
			}
		}
	}
	return found
}

func conjuncts(e *sqlsyntax.Expr) (all []*sqlsyntax.Expr) {
	e.Walk(func(e *sqlsyntax.Expr) bool {
		if !e.Is(sqlsyntax.Operator, "and") {
			all = append(all, e)
			return false
		}
		return true
	})
	return all
}

func filterOf(s *statement, where *sqlsyntax.Expr, source *sqlsyntax.Table, t table, r row) (f filter) {
	columnOf := func(e *sqlsyntax.Expr) *schema.Column {
		last := len(e.Path) - 1
		if e.Op != sqlsyntax.Column || last > 0 && e.Path[last-1] != source.Alias && e.Path[last-1] != source.Name {
			return nil
		}
		return t.Column(e.Path[last])
	}
	var kinds []string
	for _, test := range conjuncts(where) {
		var column *schema.Column
		if test.Op == sqlsyntax.Operator {
			column = columnOf(test.Args[0])
		}
		if column == nil || isTime(column, r[column.Name]) && !slices.Contains([]string{"=", "is"}, test.Name) {
			test.Walk(func(e *sqlsyntax.Expr) bool {
				if c := columnOf(e); c != nil && isTime(c, r[c.Name]) && !slices.Contains(f.times, c.Name) {
					f.times = append(f.times, c.Name)
				}
				return true
			})
			continue
		}
		value := r[column.Name]
		rest := sqlsyntax.Span{From: test.Args[0].To, To: test.To}
		isConstant := test.Find(func(e *sqlsyntax.Expr) bool { return e != test.Args[0] && (e.Op == sqlsyntax.Column || e.Query != nil) }) == nil
		switch isKind := t.isKind(column, value); {
		case !isConstant:
		case test.Name == "is", isKind && slices.Contains([]string{"<>", "not in", "in"}, test.Name):
			f.where = append(f.where, sqlName(column.Name)+" "+strings.TrimLeft(s.render(rest), "`) "))
		case test.Name != "=" && test.Name != "in" || !s.mentions(rest, value):
		case isKind:
			kinds = append(kinds, column.Name)
		case !slices.Contains(f.per, column.Name):
			f.per = append(f.per, column.Name)
		}
	}
	if f.per == nil { // then the word is the thing's own name
		f.per, kinds = kinds, nil
	}
	for _, kind := range kinds {
		f.where = append(f.where, sqlName(kind)+" = "+literal(r[kind]))
	}
	return f
}

// during returns the start and the end of a row's time, if the filter compares just two.
func (f filter) during(r row) []string {
	if len(f.times) != 2 || r[f.times[0]] == r[f.times[1]] {
		return nil
	}
	return slices.SortedFunc(slices.Values(f.times), func(a, b string) int { return number.ParseOrWord(r[a]).Cmp(number.ParseOrWord(r[b])) })
}

func and(conditions ...string) string {
	return strings.Join(collect.Where(conditions, func(c string) bool { return c != "" }), " AND ")
}
