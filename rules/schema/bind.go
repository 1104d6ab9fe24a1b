package schema

import (
	"slices"

	"stockgate/internal/common/collect"
	"stockgate/internal/common/number"
	"stockgate/internal/sqlsyntax"
	"stockgate/rules"
)

// Protected is a table with its rules.
type Protected struct {
	*Table
	// Primary is empty only for a table of totals. Identity tells its rows apart as far as anything does: it is Primary, or else every column.
	Primary, Identity []*Column
	Counters          []*Counter
	// Totals has those over its own rows, and those that join it as their parent.
	Totals []*Rule
	// Unfit is a rule that cannot be applied, since a column that it names is gone or the table has been renamed.
	// The table's writes are refused until it fits again.
	Unfit *rules.Rule
}

// Counter is a protected column. Where several of its rules cover a row, all
// their bounds hold and the first decides the rest.
type Counter struct {
	Name   string
	Column *Column
	Rules  []*Rule
	// Strictest is one of them, an enforced one if there is any.
	Strictest *rules.Rule
	// Remote is set if a bound has a subquery, and Reaches if a where has. A probe then evaluates it, since
	// in the write it would lock the rows that it reads, and on MySQL could not read the written table.
	Remote, Reaches bool
}

// Rule is a rule bound to its table's definition.
type Rule struct {
	*rules.Rule
	// Filter, Low and High are its where, min and max, or nil.
	Filter, Low, High Template
	Terms             Terms
	// FilterHasSubquery does not count those of Clocks.
	FilterHasSubquery, AmountHasSubquery bool
	// Limits has the bounds that are plain numbers, and Fixed says that all are. Remote is set if one has a subquery.
	Limits        rules.Limits
	Fixed, Remote bool
	// words has the text that where requires of columns.
	words         map[*Column]string
	VersionColumn *Column

	// A total adds up Amount over the rows of Lines, for each Key. It may join a Parent On a condition.
	Lines, Parent *Protected
	Amount, On    Template
	Key, Interval []*Column
	// Summed is set if Amount is just that column.
	Summed *Column
}

// Protect starts a table with no rules.
func Protect(table *Table) *Protected {
	t := &Protected{Table: table, Primary: table.Named(table.Key)}
	t.Identity = t.Primary
	for i := 0; t.Primary == nil && i < len(table.Columns); i++ {
		t.Identity = append(t.Identity, &table.Columns[i])
	}
	return t
}

// Bind applies a rule to its table. Parent is the table that it joins, or nil if it joins none or that is gone.
func (t *Protected) Bind(rule *rules.Rule, parent *Protected) *Rule {
	r := &Rule{Rule: rule, VersionColumn: t.Column(rule.Version), words: t.requiredWords(rule.Where), Lines: t, Parent: parent}
	names, column := r.scope(), t.Column(rule.Column)
	r.Key, r.Interval = t.Named(rule.Per), t.Named(rule.During)
	r.Filter, r.Amount, r.On = names.template(rule.Where), names.template(amountOf(rule.Total)), names.template(names.join.On)
	if column == nil || column.Kind != Other { // a state has no bounds
		r.Low, r.High = names.template(rule.Min.SQL), names.template(rule.Max.SQL)
	}
	r.Terms, r.Summed = names.terms(rule.Where), r.summed()
	r.FilterHasSubquery = slices.ContainsFunc(r.Filter, func(p Piece) bool { return p.Table != "" && p.Newest == nil })
	r.AmountHasSubquery = hasSubquery(rule.Total)
	low, lowFixed := number.Parse(rule.Min.SQL)
	high, highFixed := number.Parse(rule.Max.SQL)
	r.Limits, r.Fixed, r.Remote = rules.Limits{Min: low, Max: high}, lowFixed && highFixed, hasSubquery(rule.Min.SQL) || hasSubquery(rule.Max.SQL)
	switch {
	case slices.Contains(slices.Concat(r.Key, r.Interval), nil) || names.lost || rule.Join != "" && parent == nil || !rule.IsTotal() && column == nil:
		if t.Unfit = rules.Stricter(t.Unfit, rule); parent != nil {
			parent.Unfit = rules.Stricter(parent.Unfit, rule)
		}
	case rule.IsTotal():
		if t.Totals = append(t.Totals, r); parent != nil {
			parent.Totals = append(parent.Totals, r)
		}
	case t.Counter(column) == nil:
		t.Counters = append(t.Counters, &Counter{Name: rule.Counter(), Column: column})
		fallthrough
	default:
		c := t.Counter(column)
		c.Rules, c.Strictest = append(c.Rules, r), rules.Stricter(c.Strictest, rule)
		c.Remote, c.Reaches = c.Remote || r.Remote, c.Reaches || r.Reaches()
	}
	return r
}

// Counter returns the rules on a column, or nil if it has none.
func (t *Protected) Counter(column *Column) *Counter {
	c, _ := collect.First(t.Counters, func(c *Counter) bool { return c.Column == column })
	return c
}

// RuleOn returns a rule that assigning the column can break, an enforced one if there is any. Nil stands for every column.
func (t *Protected) RuleOn(column *Column) *rules.Rule {
	rule := t.Unfit
	for _, c := range t.Counters {
		if column == nil || c.Involves(column) {
			rule = rules.Stricter(rule, c.Strictest)
		}
	}
	for _, total := range t.Totals {
		if column == nil || total.Uses(column) {
			rule = rules.Stricter(rule, total.Rule)
		}
	}
	return rule
}

// IsOther reports whether a column is neither in the primary key nor protected by an enforced rule of its own.
func (t *Protected) IsOther(column *Column) bool {
	c := t.Counter(column)
	return column != nil && !slices.Contains(t.Primary, column) && (c == nil || !c.Strictest.Enforced())
}

// IsState reports whether the column's rules are state rules. The configuration lets them all be, or none.
func (c *Counter) IsState() bool { return c.Rules[0].State }

// Involves reports whether assigning a column can put the counter out of bounds.
func (c *Counter) Involves(column *Column) bool {
	return column == c.Column || slices.ContainsFunc(c.Rules, func(r *Rule) bool { return r.Low.Uses(column) || r.High.Uses(column) })
}

// FiltersOn reports whether the where of one of the counter's rules reads a column.
func (c *Counter) FiltersOn(column *Column) bool {
	return slices.ContainsFunc(c.Rules, func(r *Rule) bool { return r.Filter.Uses(column) })
}

// Needs reports whether the counter's checks read a column.
func (c *Counter) Needs(column *Column) bool { return c.Involves(column) || c.FiltersOn(column) }

// Filtered reports whether some rows of the table may be outside the counter's first rule.
func (c *Counter) Filtered() bool { return c.Rules[0].Filter != nil }

// Uses reports whether a column, of a total's table or of its parent, has a say in a row's part in it.
func (r *Rule) Uses(column *Column) bool {
	return column != nil && (slices.Contains(r.Key, column) || slices.Contains(r.Interval, column) || r.Filter.Uses(column) || r.Amount.Uses(column) || r.On.Uses(column))
}

// Reaches reports whether it takes more than a row itself to tell how the rule counts it: a join, or a subquery in where or total.
func (r *Rule) Reaches() bool { return r.Parent != nil || r.Terms.Beyond != nil || r.AmountHasSubquery }

// Outward lists the columns, of the total's table or of its parent, that it takes to look beyond one of that table's rows.
func (r *Rule) Outward(table *Protected) (columns []*Column) {
	for i := range table.Columns {
		if column := &table.Columns[i]; r.On.Uses(column) || r.Terms.Beyond.Uses(column) || r.AmountHasSubquery && r.Amount.Uses(column) {
			columns = append(columns, column)
		}
	}
	return columns
}

// Transactional reports whether writes to each of the total's tables can be undone.
func (r *Rule) Transactional() bool {
	return r.Lines.Transactional && (r.Parent == nil || r.Parent.Transactional)
}

func (r *Rule) summed() *Column {
	if _, e := parse(r.Total); e.Name == "sum" && len(e.Args) == 1 && e.Args[0].Op == sqlsyntax.Column {
		return r.Lines.Column(e.Args[0].Last())
	}
	return nil
}

// Excludes reports whether the rule's where asks for other text in a column than word gives, in the form of Word.
func (r *Rule) Excludes(word func(*Column) (string, bool)) bool {
	for column, want := range r.words {
		if got, ok := word(column); ok && got != want {
			return true
		}
	}
	return false
}

// Covering returns the first of the rules that does not exclude a row with these words, or nil.
func Covering(all []*Rule, word func(*Column) (string, bool)) *Rule {
	r, _ := collect.First(all, func(r *Rule) bool { return !r.Excludes(word) })
	return r
}
