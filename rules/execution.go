package rules

import (
	"slices"

	"stockgate/internal/number"
)

// Execution is one execution of a Write. The caller runs its Probes, fills in a
// Verdict for each of its Changes, and then sends the Guarded statement.
type Execution struct {
	w         *Write
	call      *Call
	findings  []*finding
	keyChecks []*KeyCheck
	ranges    map[*Change]limits
	// guards maps the number in a guard's error to the refusal that it stands for.
	guards []*Refusal
}

// finding is what is known of the rows that one target changes.
type finding struct {
	*target
	changes []*Change
	seen    map[Key]bool
	// repeated has the rows that more than one tuple writes: true if a later one sets a value.
	repeated map[Key]bool
	// existing has the tuples that collide with a row.
	existing map[int]bool
	// asks is set when the rows must be probed, and certain when the statement
	// itself pins the one row in changes.
	asks, certain bool
	matched       int
	// unsupported says why no covered row may be written.
	unsupported string
}

// Execute starts an execution. It returns nil if the call's values put it outside every rule.
func (w *Write) Execute(call *Call) *Execution {
	s := &Execution{w: w, call: call}
	for _, t := range w.targets {
		if !w.excludes(call, t.src, t.rules) {
			s.findings = append(s.findings, s.begin(t))
		}
	}
	if len(s.findings)+len(w.once) == 0 {
		return nil
	}
	return s
}

func (w *Write) excludes(call *Call, src *source, rules []*compiled) bool {
	if w.update != nil {
		// An assignment could bring the row under a rule.
		enters := slices.ContainsFunc(w.sets, func(a assignment) bool {
			return a.of == src && slices.ContainsFunc(rules, func(r *compiled) bool { return r.where.uses(a.column) })
		})
		return !enters && w.update.conditions.exclude(src, rules, call)
	}
	for tuple := range w.insert.tuples {
		word := w.insert.word(call, tuple)
		if slices.ContainsFunc(rules, func(r *compiled) bool { return !r.excludes(word) }) {
			return false
		}
	}
	return len(w.insert.tuples) > 0 && !w.insert.upsert && !w.insert.replace
}

func (s *Execution) begin(t *target) *finding {
	f := &finding{target: t, unsupported: t.unsupported}
	u, n := s.w.update, s.w.insert
	switch {
	case f.unsupported != "":
	case n != nil && !n.upsert && !n.replace:
	case n != nil && n.listed() && len(n.tuples) <= probedRows && s.w.probesFit(t.needs):
		f.unsupported = s.incomingEffect(t)
		f.asks = f.unsupported == ""
	case u != nil && s.known(f):
	case u != nil && u.effect == "" && len(t.src.table.primary) > 0:
		f.asks = true
	case u != nil && t.value.absolute != nil && !u.ownCheck(t, t.rules[0]):
		if f.unsupported = u.effect; u.effect == "" {
			f.unsupported = "the table has lost its primary key"
		}
	default:
		s.unknownRows(f)
	}
	return f
}

// probesFit reports whether an upsert's assignments to the needed columns may be repeated for each tuple.
func (w *Write) probesFit(needed func(*Column) bool) bool {
	tokens := 0
	for _, a := range w.sets {
		if needed(a.column) {
			tokens += a.span.Len() * len(w.insert.tuples)
		}
	}
	return tokens <= probedTokens+tokensPerTuple*len(w.insert.tuples)
}

// incomingEffect says why a probe must not evaluate what the tuples write over existing rows, or is "".
func (s *Execution) incomingEffect(t *target) string {
	n := s.w.insert
	used := map[*Column]bool{}
	for _, a := range s.w.sets {
		for _, p := range a.value {
			used[p.column] = used[p.column] || p.kind == incomingPart && t.needs(a.column)
		}
	}
	for tuple := range n.tuples {
		effect := n.effect(s.call, tuple, func(column *Column) bool { return used[column] || n.replace && t.needs(column) })
		if effect != "" && slices.ContainsFunc(t.rules, func(r *compiled) bool { return !r.excludes(n.word(s.call, tuple)) }) {
			return effect
		}
	}
	return ""
}

// known fills in the one change of an UPDATE that needs no probe.
func (s *Execution) known(f *finding) bool {
	u, rule := s.w.update, f.rules[0]
	key, pinned := u.conditions.key(f.src, s.call)
	if !pinned || f.filtered() || !rule.Enforced() {
		return false
	}
	c := &Change{Rule: rule.Rule, Row: Row{f.name, key}, Delta: number.Zero}
	if f.own >= 0 {
		if !f.value.plain {
			return false
		}
		n, ok := s.call.number(f.value.amount)
		if f.value.relative {
			c.Delta = n
		} else {
			c.Absolute, c.Value, c.OwnCheck = true, n, u.ownCheck(f.target, rule)
		}
		if ok && c.OwnCheck {
			pin, _ := u.conditions.pin(f.at())
			if ok = pin.isConstant; ok {
				c.Current, ok = s.call.number(pin.constant)
			}
		}
		if !ok {
			return false
		}
	}
	f.changes, f.certain = []*Change{c}, true
	return true
}

// unknownRows stands one change, with no key, for rows that cannot be listed.
func (s *Execution) unknownRows(f *finding) {
	f.changes, f.existing = nil, nil
	n := s.w.insert
	if f.carrier < 0 && !n.replace {
		return
	}
	absolute := f.value.absolute != nil || n != nil && n.replace
	if u := s.w.update; u != nil && u.ownCheck(f.target, f.rules[0]) {
		absolute = false
	}
	f.changes = []*Change{{Rule: f.strictest(), Row: Row{Counter: f.name}, Absolute: absolute, Restock: n == nil && f.value.uniform}}
}
