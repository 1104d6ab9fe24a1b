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
// A rule that left out one of its conditions would refuse what the app allows.
type filter struct {
	// per has the columns that it holds to the row's values, and times those that it compares with a given time.
	per, times []string
	// states has, as SQL, the equalities that name no thing in particular. Others has the remaining conditions.
	states, others []string
	// partial is set if it has a condition that no rule can be given.
	partial bool
}

func (f filter) where() string { return and(slices.Concat(f.states, f.others)...) }

func and(conditions ...string) string {
	return strings.Join(collect.Where(conditions, func(c string) bool { return c != "" }), " AND ")
}

var (
	word     = regexp.MustCompile(`^[A-Za-z_-]{3,}$`)
	flag     = regexp.MustCompile(`^[01YN]$`)
	timeLike = regexp.MustCompile(`^\d+[-:]\d|^\d{10}`)
	// harmless values may go into a rule. Others may be a customer's.
	harmless = regexp.MustCompile(`^([A-Za-z_-]*|\d{1,4})$`)
)

// isTime is also true of Unix times from 2001 on, in seconds or milliseconds.
func isTime(column *schema.Column, value string) bool {
	return column.HoldsTimes() || column.Kind == schema.Integer && (len(value) == 10 || len(value) == 13)
}

// namesState reports whether a value is a flag or a word such as 'paid'. The name of a thing or a customer also comes up apart from the table.
func (p *purchase) namesState(t table, column *schema.Column, value string) bool {
	if flag.MatchString(value) {
		return !t.isIndexed(column.Name)
	}
	return word.MatchString(value) && !slices.ContainsFunc(slices.Concat(p.browsing.events, p.events), func(e *event) bool {
		return e.mentions(e.All(), value) && !slices.ContainsFunc(slices.Concat(e.sources(), e.targets()), func(named *sqlsyntax.Table) bool { return e.is(named, t) })
	})
}

// filters returns one for each query of a statement that reads the table.
func (p *purchase) filters(s *statement, t table, r row) (found []filter) {
	for _, query := range s.queries {
		for _, source := range query.Tables {
			if s.is(source, t) {
				found = append(found, (&sorter{purchase: p, statement: s, source: source, table: t, row: r}).sort(query.Where))
			}
		}
	}
	return found
}

// sorter sorts the conditions of a WHERE into a filter.
type sorter struct {
	purchase *purchase
	*statement
	source *sqlsyntax.Table
	table  table
	row    row
	filter
	// words has the columns that are equal to what may be a state.
	words []string
}

func (s *sorter) sort(where *sqlsyntax.Expr) filter {
	where.Walk(func(test *sqlsyntax.Expr) bool {
		if !test.Applies("and") {
			s.add(test)
		}
		return test.Applies("and")
	})
	if s.per == nil { // then the word is the thing's own name
		s.per, s.words = s.words, nil
	}
	for _, column := range s.words {
		s.states = append(s.states, sqlName(column)+" = "+literal(s.row[column]))
	}
	return s.filter
}

// columnsIn returns the table's own columns in a test, and whether it uses anything else but constants.
func (s *sorter) columnsIn(test *sqlsyntax.Expr) (own []*schema.Column, foreign bool) {
	test.Walk(func(e *sqlsyntax.Expr) bool {
		last := len(e.Path) - 1
		isOurs := e.Op == sqlsyntax.Column && (last == 0 || e.Path[last-1] == s.source.Alias || e.Path[last-1] == s.source.Name)
		if isOurs && s.table.Column(e.Last()) != nil {
			own = append(own, s.table.Column(e.Last()))
		} else if e.Op == sqlsyntax.Column || e.Op == sqlsyntax.UserValue || e.Query != nil {
			foreign = true
		}
		return true
	})
	return own, foreign
}

func (s *sorter) add(test *sqlsyntax.Expr) {
	own, foreign := s.columnsIn(test)
	values := s.values(test.Span)
	if foreign || own == nil { // it may only join the tables, or name the row's parent
		isRows := func(value string) bool { return (&change{table: s.table, after: s.row}).holding(value) != nil }
		s.partial = s.partial || foreign && (!test.Applies("=") || len(collect.Where(values, isRows)) < len(values))
		return
	}
	column, value := own[0], s.row[own[0].Name]
	hasOwnValue := len(own) == 1 && s.mentions(test.Span, value)
	switch {
	case hasOwnValue && test.Applies("=", "in") && len(values) == 1:
		if s.purchase.namesState(s.table, column, value) {
			s.words = append(s.words, column.Name)
		} else if !slices.Contains(s.per, column.Name) {
			s.per = append(s.per, column.Name)
		}
	case test.Applies("<>", "not in") && (hasOwnValue || column.AutoIncrement): // it leaves out the row that is being edited
	case isTime(column, value) && slices.ContainsFunc(values, timeLike.MatchString):
		s.addTimes(test, own)
	case len(collect.Where(values, harmless.MatchString)) < len(values):
		s.partial = true
	case test.Applies("or", "xor"):
		s.others = append(s.others, "("+s.unqualified(test.Span)+")")
	default:
		s.others = append(s.others, s.unqualified(test.Span))
	}
}

func (s *sorter) addTimes(test *sqlsyntax.Expr, columns []*schema.Column) {
	includesEnd := !test.Applies("not") && test.Find(func(e *sqlsyntax.Expr) bool { return e.Applies("<=", ">=", "between") }) != nil
	for _, column := range columns {
		if !slices.Contains(s.times, column.Name) {
			s.times = append(s.times, column.Name)
		}
		// The end of during is exclusive, so it would miss a whole day.
		s.partial = s.partial || includesEnd && column.Type == "date"
	}
}

// during returns the start and the end of a row's time, if the filter compares just two.
func (f filter) during(r row) []string {
	if len(f.times) != 2 || r[f.times[0]] == r[f.times[1]] {
		return nil
	}
	return slices.SortedFunc(slices.Values(f.times), func(a, b string) int { return number.ParseOrWord(r[a]).Cmp(number.ParseOrWord(r[b])) })
}
