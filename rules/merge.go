package rules

import (
	"bytes"
	"encoding/binary"
	"slices"

	"stockgate/internal/number"
	"stockgate/internal/sqlsyntax"
)

// merging marks an UPDATE of which n executions equal one that moves the column n times as far.
type merging struct {
	// threshold is the app's own condition on the column, such as qty >= ?, if it has one.
	threshold *condition
}

// sessionWords give each connection a value of its own.
var sessionWords = []string{"connection_id", "last_insert_id", "user", "current_user"}

func (p *planner) planMerge(w *Write) *merging {
	u := w.update
	if len(w.targets) != 1 || len(w.once) > 0 || u.joined || u.effect != "" || !u.conditions.complete {
		return nil
	}
	t := w.targets[0]
	if !t.value.plain || t.unsupported != "" || !t.src.table.NoTriggers || !t.src.table.Transactional ||
		slices.ContainsFunc(t.rules, func(r *compiled) bool { return r.where.uses(t.column) || r.min.uses(t.column) || r.max.uses(t.column) }) {
		return nil
	}
	for i := range p.All().To {
		if p.Kind(i) == sqlsyntax.Variable || p.Is(i, "ignore") || p.Is(i, sessionWords...) {
			return nil
		}
	}
	for i, a := range w.sets {
		if i != t.own && (!p.isConstant(a.span) || sideEffect(p.Statement, a.span) != "" || t.needs(a.column)) {
			return nil
		}
	}
	m := &merging{}
	for i, c := range u.conditions.list {
		switch {
		case !c.isConstant || c.column.Generated:
			return nil
		case c.cell != t.at():
		case c.operator == "=" || m.threshold != nil:
			return nil
		default:
			m.threshold = &u.conditions.list[i]
		}
	}
	return m
}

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
	u := s.w.update
	if u == nil || u.merge == nil || len(s.findings) != 1 {
		return Mergeable{}, false
	}
	f := s.findings[0]
	c := f.only()
	if c == nil || c.Row.Key == "" || f.unsupported != "" || !c.Rule.Policy().Merges || !f.certain && !u.conditions.unique(f.src, s.call) {
		return Mergeable{}, false
	}
	m := Mergeable{delta: c.Verdict.Delta, execution: s}
	// Each write alone would round on its own.
	exact := f.column.Kind == Text && m.delta.Scale() == 0 || (f.column.Kind == Integer || f.column.Kind == Decimal) && m.delta.Scale() <= f.column.Scale
	if c.Verdict.Action != Relative && c.Verdict.Action != Rebased || m.delta.Sign() == 0 || !exact || !s.keepsMatching() {
		return Mergeable{}, false
	}
	var ok bool
	if m.kept, ok = s.mergeOthers(f, c); !ok {
		return Mergeable{}, false
	}
	skip := -1
	if threshold := u.merge.threshold; threshold != nil {
		if m.threshold, ok = s.call.number(threshold.constant); !ok || f.column.Kind == Text {
			return Mergeable{}, false
		}
		skip = threshold.constant.token
	}
	group := append([]byte(c.Row.Key), byte(m.delta.Sign()))
	for i := range s.call.All().To {
		if s.call.IsValue(i) && i != f.value.amount.token && i != skip {
			content, isString := s.call.spelled(i)
			if s.call.Kind(i) != sqlsyntax.Param {
				content = s.call.Text(i)
			}
			group = append(binary.AppendUvarint(group, uint64(len(content))), content...)
			group = append(group, flag(isString), flag(content == nil))
		}
	}
	for _, i := range m.kept {
		group = binary.AppendUvarint(group, uint64(i))
	}
	m.Group = string(group)
	return m, true
}

func flag(set bool) byte {
	if set {
		return 1
	}
	return 0
}

// keepsMatching reports whether the row still meets the WHERE after the
// statement's other assignments, as it does after a whole-row save of its own key.
func (s *Execution) keepsMatching() bool {
	for _, a := range s.w.sets {
		for _, c := range s.w.update.conditions.list {
			if c.cell != a.cell || c.cell == s.findings[0].at() {
				continue
			}
			k, isConstant := constantAt(s.call.Statement, a.span)
			if !isConstant || c.operator != "=" || k.negated != c.constant.negated {
				return false
			}
			written, _ := s.call.spelled(k.token)
			if wanted, _ := s.call.spelled(c.constant.token); !bytes.Equal(written, wanted) {
				return false
			}
		}
	}
	return true
}

// Merged returns one statement for a batch of the write's group, to run on the
// write's own connection. It changes the row only if every write of the batch,
// run in order, would have; else it fails or matches nothing.
func (m Mergeable) Merged(batch []Mergeable) Query {
	s := m.execution
	f, u := s.findings[0], s.w.update
	threshold := u.merge.threshold
	total, need := number.Zero, batch[0].threshold
	for _, write := range batch {
		// The write's condition, in terms of the value before the batch.
		own := write.threshold.Sub(total)
		if threshold != nil && (own.Cmp(need) > 0) == (threshold.operator[0] == '>') {
			need = own
		}
		total = total.Add(write.delta)
	}
	value, current := f.moved(total, false), f.src.column(f.column)
	for _, rule := range f.rules {
		bad := f.crossesBy(rule, total)
		if !rule.fixed || rule.where != nil {
			bad = f.outOfBounds(rule, asItIs, asItIs, []expr{decimal(value)})
		}
		value = s.guard(value, bad, Refusal{Rule: rule.Rule, Reason: Bounds, Cause: boundsCause(rule.Rule)})
	}
	same := sqlf("% IS NOT NULL", decimal(current))
	if !f.certain {
		same = sqlf("% AND % AND %", same, f.src.isKey(f.changes[0].Row.Key, s.call), f.enforced())
	}
	edits := []edit{{s.w.sets[f.own].span, value}, insertAt(u.where.To, sqlf("AND %", same))}
	for _, i := range m.kept {
		edits = append(edits, edit{s.w.sets[i].span, f.src.column(s.w.sets[i].column)})
	}
	if threshold != nil {
		edits = append(edits, edit{threshold.value, sqlf("(%)", amount(need))})
	}
	return s.call.splice(edits)
}
