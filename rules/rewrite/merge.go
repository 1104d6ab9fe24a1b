package rewrite

import (
	"bytes"
	"encoding/binary"
	"slices"
	"strconv"

	"stockgate/internal/common/number"
	"stockgate/internal/sqlsyntax"
	"stockgate/rules"
	"stockgate/rules/plan"
	"stockgate/rules/schema"
)

// Mergeable is a write that can share a statement with others of its Group.
type Mergeable struct {
	// Group is equal for writes to one row that differ only in amounts of one sign.
	Group string

	delta, threshold number.Number
	// kept has the assignments that write back what was read.
	kept      []int
	execution *Execution
}

// Mergeable reports whether the write, with its verdict filled in, can be merged.
func (s *Execution) Mergeable() (Mergeable, bool) {
	u := s.Update
	if s.Merge == nil || len(s.findings) != 1 {
		return Mergeable{}, false
	}
	f := s.findings[0]
	if len(f.changes) != 1 {
		return Mergeable{}, false
	}
	c := f.changes[0]
	if c.Row.Key == "" || f.unsupported != "" || !c.Rule.Policy().Merges || !f.certain && !s.call.unique(u.Conditions, f.Source) {
		return Mergeable{}, false
	}
	m := Mergeable{delta: c.Verdict.Delta, execution: s}
	// Each write alone would round on its own.
	exact := f.Column.Kind == schema.Text && m.delta.Scale() == 0 || (f.Column.Kind == schema.Integer || f.Column.Kind == schema.Decimal) && m.delta.Scale() <= f.Column.Scale
	if c.Verdict.Action != rules.Relative && c.Verdict.Action != rules.Rebased || c.Verdict.Returns || m.delta.Sign() == 0 || !exact || !s.keepsMatching() {
		return Mergeable{}, false
	}
	var ok bool
	if m.kept, ok = f.mergeOthers(c); !ok {
		return Mergeable{}, false
	}
	skip := -1
	if threshold := s.Merge.Threshold; threshold != nil {
		if m.threshold, ok = s.call.number(threshold.Constant); !ok || f.Column.Kind == schema.Text {
			return Mergeable{}, false
		}
		skip = threshold.Constant.Token
	}
	group := append([]byte(c.Row.Key), byte(m.delta.Sign()))
	for i := range s.call.Count() {
		if s.call.IsValue(i) && i != f.Value.Amount.Token && i != skip {
			content, isString := s.call.spelled(i)
			if s.call.Kind(i) != sqlsyntax.Param {
				content = s.call.Text(i)
			}
			group = append(binary.AppendUvarint(group, uint64(len(content))), content...)
			group = strconv.AppendBool(strconv.AppendBool(group, isString), content == nil)
		}
	}
	for _, i := range m.kept {
		group = binary.AppendUvarint(group, uint64(i))
	}
	m.Group = string(group)
	return m, true
}

// keepsMatching reports whether the row still meets the WHERE after the
// statement's other assignments, as it does after a whole-row save of its own key.
func (s *Execution) keepsMatching() bool {
	for _, a := range s.sets {
		for _, c := range s.Update.Conditions.List {
			if c.Cell != a.Cell || c.Cell == s.findings[0].At() {
				continue
			}
			k, isConstant := a.node.Constant()
			if !isConstant || c.Operator != "=" || k.Negated != c.Constant.Negated {
				return false
			}
			written, _ := s.call.spelled(k.Token)
			if wanted, _ := s.call.spelled(c.Constant.Token); !bytes.Equal(written, wanted) {
				return false
			}
		}
	}
	return true
}

// CanWait reports whether the write, with its verdict filled in, may be sent later than the app has sent it:
// it moves one row, which it finds by its key, and asks nothing of that but its room.
func (s *Execution) CanWait() bool {
	if s.Merge == nil || len(s.findings) != 1 || !s.findings[0].certain {
		return false
	}
	f := s.findings[0]
	action := f.changes[0].Verdict.Action
	if threshold := s.Merge.Threshold; threshold != nil {
		need, _ := s.call.number(threshold.Constant)
		// Below 0, a row may have room under the rule and none under the app's own condition.
		backorders := slices.ContainsFunc(f.Rules, func(r *schema.Rule) bool { return r.Low == nil || r.Limits.Min.Sign() < 0 })
		if threshold.Operator[0] != '>' || need.Cmp(f.changes[0].Verdict.Delta.Neg()) > 0 || backorders {
			return false
		}
	}
	return (action == rules.Relative || action == rules.Rebased) && !slices.ContainsFunc(s.Update.Conditions.List, func(c plan.Condition) bool {
		return c.Column != f.Column && (c.Operator != "=" || !slices.Contains(f.Source.Table.Primary, c.Column))
	}) && len(s.Update.Conditions.List) <= len(f.Source.Table.Primary)+1 && !s.Update.Limited
}

// Merged returns one statement for a batch of the write's group, to run on the
// write's own connection. It changes the row only if every write of the batch,
// run in order, would have; else it fails or matches nothing.
func (m Mergeable) Merged(batch []Mergeable) Query {
	s := m.execution
	f, u := s.findings[0], s.Update
	threshold := s.Merge.Threshold
	total, need := number.Zero, batch[0].threshold
	for _, write := range batch {
		// The write's condition, in terms of the value before the batch.
		own := write.threshold.Sub(total)
		if threshold != nil && (own.Cmp(need) > 0) == (threshold.Operator[0] == '>') {
			need = own
		}
		total = total.Add(write.delta)
	}
	value := f.moved(total, false)
	for _, rule := range f.Rules {
		bad := f.crossesBy(rule, total)
		if !rule.Fixed || rule.Filter != nil {
			bad = f.outOfBounds(rule, asItIs, asItIs, []expr{decimal(value)})
		}
		value = s.guard(value, bad, rule.Refusal(rules.Bounds, rule.BoundsCause()))
	}
	same := sqlf("% IS NOT NULL", f.exactly)
	if !f.certain {
		same = sqlf("% AND % AND %", same, isKey(f.Source, f.changes[0].Row.Key, s.call), f.enforced())
	}
	edits := []edit{{s.sets[f.Own].node.Span, value}, insertAt(u.Filter.To, sqlf("AND %", same))}
	for _, i := range m.kept {
		edits = append(edits, edit{s.sets[i].node.Span, col(f.Source, s.sets[i].Column)})
	}
	if threshold != nil {
		edits = append(edits, edit{threshold.Value, sqlf("(%)", amount(need))})
	}
	return s.call.splice(edits)
}
