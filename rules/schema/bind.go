package schema

import (
	"slices"

	"stockgate/internal/common/number"
	"stockgate/rules"
)

// Protected is a table with its rules.
type Protected struct {
	*Table
	Primary  []*Column
	Counters []*Counter
	Once     []*Rule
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
}

// Rule is a rule bound to its table's definition.
type Rule struct {
	*rules.Rule
	// Filter, Low and High are its where, min and max, or nil.
	Filter, Low, High Template
	// Limits has the bounds that are plain numbers, and Fixed says that all are.
	Limits rules.Limits
	Fixed  bool
	// words has the text that where requires of columns.
	words         map[*Column]string
	Key           []*Column // once_per
	VersionColumn *Column
}

// Bind applies rules to their table.
func Bind(table *Table, all []*rules.Rule) *Protected {
	t := &Protected{Table: table}
	for _, name := range table.Key {
		t.Primary = append(t.Primary, table.Column(name))
	}
	for _, rule := range all {
		bound, fits := t.bind(rule)
		switch column := table.Column(rule.Column); {
		case !fits || bound.Key == nil && column == nil:
			t.Unfit = rules.Stricter(t.Unfit, rule)
		case bound.Key != nil:
			t.Once = append(t.Once, bound)
		default:
			if t.Counter(column) == nil {
				t.Counters = append(t.Counters, &Counter{Name: rule.Name(), Column: column})
			}
			t.Counter(column).Rules = append(t.Counter(column).Rules, bound)
		}
	}
	return t
}

func (t *Protected) bind(rule *rules.Rule) (r *Rule, fits bool) {
	r = &Rule{Rule: rule, VersionColumn: t.Column(rule.Version), words: t.requiredWords(rule.Where)}
	for _, name := range rule.OncePer {
		r.Key = append(r.Key, t.Column(name))
	}
	r.Filter, r.Low, r.High = t.template(rule.Where), t.template(rule.Min.SQL), t.template(rule.Max.SQL)
	low, lowFixed := number.Parse(rule.Min.SQL)
	high, highFixed := number.Parse(rule.Max.SQL)
	r.Limits, r.Fixed = rules.Limits{Min: low, Max: high}, lowFixed && highFixed
	lost := func(p Piece) bool { return p.Lost }
	return r, !slices.Contains(r.Key, nil) && !slices.ContainsFunc(slices.Concat(r.Filter, r.Low, r.High), lost)
}

// Counter returns the rules on a column, or nil if it has none.
func (t *Protected) Counter(column *Column) *Counter {
	if i := slices.IndexFunc(t.Counters, func(c *Counter) bool { return c.Column == column }); i >= 0 {
		return t.Counters[i]
	}
	return nil
}

// RuleOn returns a rule that assigning the column can break, an enforced one if there is any. Nil stands for every column.
func (t *Protected) RuleOn(column *Column) *rules.Rule {
	rule := t.Unfit
	for _, c := range t.Counters {
		if column == nil || c.Involves(column) {
			rule = rules.Stricter(rule, c.Strictest())
		}
	}
	for _, once := range t.Once {
		if column == nil || once.Keyed(column) {
			rule = rules.Stricter(rule, once.Rule)
		}
	}
	return rule
}

// IsOther reports whether a column is neither in the primary key nor protected by an enforced rule of its own.
func (t *Protected) IsOther(column *Column) bool {
	c := t.Counter(column)
	return column != nil && !slices.Contains(t.Primary, column) && (c == nil || !c.Strictest().Enforced())
}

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

// Strictest returns one of the counter's rules, an enforced one if there is any.
func (c *Counter) Strictest() (rule *rules.Rule) {
	for _, r := range c.Rules {
		rule = rules.Stricter(rule, r.Rule)
	}
	return rule
}

// Keyed reports whether a column decides which once_per key a row has, if any.
func (r *Rule) Keyed(column *Column) bool {
	return slices.Contains(r.Key, column) || r.Filter.Uses(column)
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
