package rewrite

import (
	"cmp"
	"slices"

	"stockgate/internal/common/collect"
	"stockgate/internal/common/number"
	"stockgate/rules"
	"stockgate/rules/schema"
)

// Changes returns what the statement does to the protected columns of existing rows.
func (s *Execution) Changes() (changes []*rules.Change) {
	for _, f := range s.findings {
		f.noteRepeats()
		for _, c := range f.changes {
			c.Bare = len(s.sets) == 1
			c.Bulk, c.Restock = c.Bulk || len(f.changes) > rules.FewRows, c.Restock || f.Value.Imported
			changes = append(changes, &c.Change)
		}
	}
	return changes
}

// Foresaw reports whether the probes found as many rows as an UPDATE went on to
// match. If not, the Changes are not what it did.
func (s *Execution) Foresaw(matched uint64) bool {
	u := s.Update
	if slices.ContainsFunc(s.totals, func(c *TotalCheck) bool { return c.bulk }) {
		return false
	}
	return u == nil || u.Joined || !slices.ContainsFunc(s.findings, func(f *finding) bool { return f.asks && uint64(f.matched) != matched })
}

// Rows identifies the rows of an UPDATE by the text that chooses them; "" for other statements.
func (s *Execution) Rows() string {
	if s.Update == nil || s.Deletes {
		return ""
	}
	q := s.call.render(selectRows(s.Update, nil, nil))
	for _, arg := range q.Args {
		q.Text = append(append(q.Text, 0), s.call.Args[arg.Param].Text...)
	}
	return string(q.Text)
}

// Unchecked returns a refusal for each column that the statement may write in
// a way that cannot be checked. Guarded takes care of those that are enforced.
func (s *Execution) Unchecked() (refusals []*rules.Refusal) {
	for _, f := range s.findings {
		if f.unsupported != "" {
			refusals = append(refusals, f.Strictest.Unsupported(f.unsupported))
		}
	}
	return refusals
}

// NewRows returns an entry for each protected column that the statement may give new rows, and for each total that a restore passes by.
func (s *Execution) NewRows() (added []rules.NewRows) {
	n := s.Insert
	for _, f := range s.findings {
		if n == nil || n.Listed() && len(f.existing) == len(n.Tuples) {
			continue
		}
		rule := cmp.Or(schema.Covering(f.Rules, s.call.tupleWord(n, 0)), f.Rules[0])
		rows := rules.NewRows{Rule: rule.Rule, Row: rules.Row{Counter: f.Name}, Restored: s.call.Restoring}
		if n.Listed() && len(n.Tuples) == 1 {
			rows.Value = f.firstValue()
			rows.Row.Key = f.firstKey()
			rows.Crosses = !rows.Restored && rule.Limits.Crossed(number.Null, rows.Value)
		}
		added = append(added, rows)
	}
	for _, t := range s.Totals {
		if s.call.Restoring && !s.excludes(s.call, t.Source, []*schema.Rule{t.Rule}) {
			added = append(added, rules.NewRows{Rule: t.Rule.Rule, Row: rules.Row{Counter: t.Counter()}, Restored: true})
		}
	}
	return added
}

// firstValue is what the first tuple spells for the column, or NULL.
func (f *finding) firstValue() number.Number {
	value := f.Insert.Value(0, f.Column)
	if _, isConstant := value.Constant(); !isConstant || !f.IsState() {
		n, _ := f.tupleNumber(0, f.Column)
		return n
	}
	spelled, ok := f.call.otherValue(assignment{Cell: f.At(), node: value})
	if !ok || spelled.Null || spelled.Hashed {
		return number.Null
	}
	return valueIn(f.Counter, []byte(spelled.Text))
}

// firstKey is the primary key that it spells, or "".
func (f *finding) firstKey() rules.Key {
	var values []string
	for _, column := range f.Source.Table.Primary {
		n, ok := f.tupleNumber(0, column)
		if !ok || column.Kind != schema.Integer || column.AutoIncrement && n.Sign() == 0 {
			return ""
		}
		values = append(values, n.String())
	}
	return rules.NewKey(values...)
}

// NoMatch returns the refusal, if a rule asks for one, for a guarded take that matched no row.
func (s *Execution) NoMatch() *rules.Refusal {
	u := s.Update
	for _, f := range s.findings {
		rule, asks := collect.First(f.Rules, func(r *schema.Rule) bool { return r.RefuseZeroRows && r.Enforced() })
		if u == nil || !asks || f.Own < 0 || !f.mayTake(rule) {
			continue
		}
		if u.OwnCheck(f.Target, rule) {
			return f.refusal(rule.Rule, rules.Conflict, "the app's own compare-and-set matched no row; read it again and retry")
		}
		if u.Guard.Mentions(f.At()) {
			return f.refusal(rule.Rule, rules.Bounds, "the app's own condition matched no row, and zero_rows is refuse")
		}
	}
	return nil
}

// mayTake is false for a write that plainly gives stock back.
func (f *finding) mayTake(rule *schema.Rule) bool {
	if !f.Value.Plain || !f.Value.Relative {
		return true
	}
	delta, ok := f.call.number(f.Value.Amount)
	return !ok || delta.Sign()*rule.Direction() >= 0
}

// refusal is about the finding's change if it has just one.
func (f *finding) refusal(rule *rules.Rule, reason rules.Reason, cause string) *rules.Refusal {
	refusal := rule.Refusal(reason, cause)
	if len(f.changes) == 1 {
		refusal.Change = &f.changes[0].Change
	}
	return refusal
}

func (f *finding) crossing(rule *schema.Rule) *rules.Refusal {
	return f.refusal(rule.Rule, rules.Bounds, rule.BoundsCause())
}
