package rules

import (
	"slices"

	"stockgate/internal/number"
)

// Changes returns what the statement does to existing rows.
func (s *Execution) Changes() (changes []*Change) {
	for _, f := range s.findings {
		f.noteRepeats()
		for _, c := range f.changes {
			c.Bare, c.Guarded = len(s.w.sets) == 1, c.OwnCheck || s.w.update != nil && slices.Contains(s.w.update.guarded, f.at())
		}
		changes = append(changes, f.changes...)
	}
	return changes
}

// Foresaw reports whether the probes found as many rows as an UPDATE went on to
// match. If not, the Changes are not what it did.
func (s *Execution) Foresaw(matched uint64) bool {
	u := s.w.update
	return u == nil || u.joined || !slices.ContainsFunc(s.findings, func(f *finding) bool { return f.asks && uint64(f.matched) != matched })
}

// Rows identifies the rows of an UPDATE by the text that chooses them; "" for other statements.
func (s *Execution) Rows() string {
	if s.w.update == nil {
		return ""
	}
	q := s.call.render(s.w.update.rows(nil))
	for _, arg := range q.Args {
		q.Text = append(append(q.Text, 0), s.call.Args[arg.Param].Text...)
	}
	return string(q.Text)
}

// Unchecked returns a refusal for each column that the statement may write in
// a way that cannot be checked. Guarded takes care of those that are enforced.
func (s *Execution) Unchecked() (refusals []*Refusal) {
	for _, f := range s.findings {
		if f.unsupported != "" {
			refusals = append(refusals, &Refusal{Rule: f.strictest(), Reason: Unsupported, Cause: f.unsupported})
		}
	}
	return refusals
}

// NewRows is what an INSERT adds under one rule.
type NewRows struct {
	Rule *Rule
	// Row has a key, and Value is set, where the statement spells them for its one row.
	Row   Row
	Value number.Number
	// Crosses is set when a spelled value is outside a bound that is a plain number.
	Crosses bool
}

// NewRows returns an entry for each protected column that the statement may give new rows.
func (s *Execution) NewRows() (added []NewRows) {
	n := s.w.insert
	for _, f := range s.findings {
		if n == nil || n.listed() && len(f.existing) == len(n.tuples) {
			continue
		}
		rule := f.rules[0]
		if i := slices.IndexFunc(f.rules, func(r *compiled) bool { return !r.excludes(n.word(s.call, 0)) }); i > 0 {
			rule = f.rules[i]
		}
		rows := NewRows{Rule: rule.Rule, Row: Row{Counter: f.name}}
		if n.listed() && len(n.tuples) == 1 {
			rows.Value, _ = s.tupleNumber(0, f.column)
			rows.Row.Key = s.tupleKey(0)
			rows.Crosses = rule.limits.crossed(number.Number{}, rows.Value)
		}
		added = append(added, rows)
	}
	return added
}

func (s *Execution) tupleNumber(tuple int, column *Column) (number.Number, bool) {
	span, given := s.w.insert.span(tuple, column)
	if k, ok := constantAt(s.call.Statement, span); given && ok {
		return s.call.number(k)
	}
	return number.Number{}, false
}

func (s *Execution) tupleKey(tuple int) Key {
	var values []string
	for _, column := range s.w.insert.into.table.primary {
		n, ok := s.tupleNumber(tuple, column)
		if !ok || column.Kind != Integer || column.AutoIncrement && n.Sign() == 0 {
			return ""
		}
		values = append(values, n.String())
	}
	return NewKey(values...)
}

// NoMatch returns the refusal, if a rule asks for one, for a guarded take that matched no row.
func (s *Execution) NoMatch() *Refusal {
	u := s.w.update
	for _, f := range s.findings {
		i := slices.IndexFunc(f.rules, func(r *compiled) bool { return r.RefuseZeroRows && r.Enforced() })
		if u == nil || i < 0 || f.own < 0 || !s.mayTake(f, f.rules[i]) {
			continue
		}
		if u.ownCheck(f.target, f.rules[i]) {
			return &Refusal{f.rules[i].Rule, Conflict, "the app's own compare-and-set matched no row; read it again and retry", f.only()}
		}
		if slices.Contains(u.guarded, f.at()) {
			return &Refusal{f.rules[i].Rule, Bounds, "the app's own condition matched no row, and zero_rows is refuse", f.only()}
		}
	}
	return nil
}

// mayTake is false for a write that plainly gives stock back.
func (s *Execution) mayTake(f *finding, rule *compiled) bool {
	if !f.value.plain || !f.value.relative {
		return true
	}
	delta, ok := s.call.number(f.value.amount)
	return !ok || delta.Sign()*rule.Direction() >= 0
}

// only returns the finding's change if it has just one.
func (f *finding) only() *Change {
	if len(f.changes) == 1 {
		return f.changes[0]
	}
	return nil
}
