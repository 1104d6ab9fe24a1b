package redisproxy

import (
	"cmp"
	"slices"

	"stockgate/internal/common/audit"
	"stockgate/internal/common/number"
	"stockgate/internal/engine"
	"stockgate/redisproxy/internal/resp"
	"stockgate/rules"
)

// target is a protected value that a command writes.
type target struct {
	*slot
	rules.Change
	// selfChecked marks an amount whose sender looks at the result, and so may cross a bound.
	selfChecked bool
	// inDoubt marks a value whose read is not known. It stands only if the key is missing, as a cache's is before its refill.
	inDoubt bool
}

// writing is one command that writes protected values. It is what the engine calls an execution.
type writing struct {
	command
	targets []*target
	// texts are the values that it sets to something that is no number.
	texts     []*slot
	unchecked []*rules.Refusal
	decisions *engine.Write
	// ifAbsent is the NX of a write.
	ifAbsent bool
	// expected is NoMatch once apply has found that the command's own condition fails.
	expected audit.Outcome
	// needsCurrent says that the verdicts depend on what the keys hold, and unforeseen that their changes turned out wrong.
	needsCurrent, unforeseen bool
}

// plan says what a command asks of each value, and finds the reads that it comes from.
func (c *conn) plan(cmd command, alone bool) *writing {
	w := &writing{command: cmd, ifAbsent: cmd.ifAbsent || cmd.hasOption("NX")}
	ownCheck := slices.ContainsFunc([]string{"IFEQ", "IFDEQ"}, cmd.hasOption)
	later := map[rules.Row]bool{} // of a value that is named twice, the last counts
	for _, s := range slices.Backward(cmd.slots) {
		if later[s.row] {
			continue
		}
		later[s.row] = true
		t := &target{slot: s, Change: rules.Change{Rule: s.rule.Rule, Row: s.row, Limits: s.rule.limits, Bare: true, Bulk: len(cmd.slots) > rules.FewRows}}
		value := number.Int(1)
		if cmd.value > 0 {
			value = valueOf(string(cmd.Args[s.at+cmd.value]))
		}
		switch {
		case cmd.effect == alters || cmd.effect == adds && value.IsWord() && cmd.isFloat():
			w.unchecked = append(w.unchecked, t.Refusal(rules.Unsupported, cmd.name+" changes it in a way that cannot be checked; use SET or INCRBY"))
			continue
		case value.IsWord():
			if cmd.effect == sets && !w.ifAbsent { // Redis rejects such an amount by itself
				w.texts, w.needsCurrent = append(w.texts, s), true
			}
			continue
		case cmd.effect == sets:
			t.Absolute, t.Value, t.Restock, t.OwnCheck = true, value, w.ifAbsent, !w.ifAbsent && (ownCheck || c.txn.queuing && c.txn.watched[s.key])
		case cmd.sign < 0:
			t.Delta = value.Neg()
		default:
			t.Delta = value
		}
		w.targets, w.needsCurrent = append(w.targets, t), w.needsCurrent || t.OwnCheck || !t.Rule.Enforced()
	}
	w.decisions = c.session.Write(w, c.shape(cmd))
	w.needsCurrent = w.decisions.FindBases() || w.needsCurrent
	for i, t := range w.targets {
		certainty := w.decisions.Base(i).Certainty
		t.selfChecked, t.inDoubt = c.reliesOnResult(w, i, alone), certainty == rules.InDoubt || certainty == rules.Disagreeing
		w.needsCurrent = w.needsCurrent || t.inDoubt
	}
	return w
}

func (cmd command) isFloat() bool { return cmd.name == "INCRBYFLOAT" || cmd.name == "HINCRBYFLOAT" }

func (w *writing) Changes() (changes []*rules.Change) {
	for _, t := range w.targets {
		changes = append(changes, &t.Change)
	}
	return changes
}

func (w *writing) NewRows() []rules.NewRows    { return nil }
func (w *writing) Unchecked() []*rules.Refusal { return w.unchecked }
func (w *writing) Foresaw(uint64) bool         { return !w.unforeseen }

// values has what protected keys hold. It is nil where they have not been looked at.
type values map[rules.Row]stored

// decide gives each target its verdict. It returns the first refusal of a rule that is enforced.
func (w *writing) decide(held values) (refusal *rules.Refusal) {
	for _, s := range w.texts {
		if current := held[s.row].number; !current.IsNull() && !current.IsWord() {
			t := &target{Change: rules.Change{Rule: s.rule.Rule, Row: s.row}}
			w.unchecked = append(w.unchecked, t.Refusal(rules.Unsupported, "the key holds a number, and the new value is none"))
		}
	}
	for _, t := range w.targets {
		// A value that is missing, as after its time to live, is set anew and not bought from.
		if value, found := held[t.Row]; found {
			current := value.number
			if current.IsWord() {
				current = number.Number{}
			}
			t.Current, t.Probed = current, !current.IsNull() || !t.Rule.Enforced()
			t.Restock = t.Restock || t.inDoubt && current.IsNull()
			t.Crosses = !t.Rule.Enforced() && !t.selfChecked && t.Limits.Crossed(current, cmp.Or(t.Value, current.Add(t.Delta)))
		}
	}
	refusal = w.decisions.Decide()
	for _, t := range w.targets {
		if t.Rule.Enforced() {
			refusal = cmp.Or(refusal, t.Verdict.Refusal)
		}
	}
	if i := slices.IndexFunc(w.unchecked, func(r *rules.Refusal) bool { return r.Rule.Enforced() }); i >= 0 {
		return w.unchecked[i]
	}
	return refusal
}

// refills reports whether the app found the value missing, and sets stock there. Two such writes must not add up.
func (t *target) refills() bool {
	return t.Verdict.UsesBase() && t.Verdict.Base.IsNull() && t.Rule.Takes(t.Verdict.Delta) <= 0
}

// after returns what the verdict makes of a current value.
func (t *target) after(current number.Number) (next number.Number, _ *rules.Refusal) {
	if current.IsWord() && !t.Absolute { // Redis rejects it
		return current, nil
	} else if current.IsWord() {
		current = number.Number{}
	}
	switch v := t.Verdict; {
	case !t.Absolute:
		next = current.Add(t.Delta)
	case t.inDoubt && t.Rule.Enforced() && !current.IsNull() && (current != t.Value || t.Rule.Direction() >= 0):
		return current, t.Refusal(rules.Conflict, rules.StaleCause)
	case !t.Rule.Enforced() || !v.UsesBase() || current == v.Base,
		current.IsNull() && t.Rule.Takes(v.Delta) <= 0, t.refills() && current == t.Value:
		next = t.Value
	case v.Conflicts(current) || t.refills() || current.IsNull():
		return current, t.Refusal(rules.Conflict, rules.StaleCause)
	default:
		next = current.Add(v.Delta)
	}
	if !t.Rule.Enforced() || t.selfChecked {
		return next, nil
	}
	if t.Crosses = t.Limits.Crossed(current, next); t.Crosses && !t.Rule.Oversells(next.Cmp(current)) {
		return current, t.Refusal(rules.Bounds, t.Rule.BoundsCause())
	}
	return next, nil
}

// apply returns the request that carries out the verdicts while the keys hold these values, and moves the values on.
func (w *writing) apply(held values) (request []byte, _ *rules.Refusal) {
	w.expected = ""
	if slices.ContainsFunc(w.targets, func(t *target) bool { return !w.runsOn(held[t.Row]) }) {
		w.expected = audit.NoMatch
		return w.Raw, nil
	}
	args, changed := slices.Clone(w.Args), false
	for _, t := range w.targets {
		current := held[t.Row].number
		next, refusal := t.after(current)
		if refusal != nil {
			return nil, refusal
		}
		w.unforeseen = w.unforeseen || t.Verdict.UsesBase() && t.Rule.Enforced() && next.Sub(current) != t.Verdict.Delta
		text := next.String()
		if t.Absolute && next == t.Value {
			text = string(args[t.at+w.value])
		} else if t.Absolute {
			args[t.at+w.value], changed = []byte(text), true
		}
		held[t.Row] = stored{next, text}
	}
	if changed {
		return resp.Encode(args...), nil
	}
	return w.Raw, nil
}

// result tells the engine what the command did.
func (w *writing) result(outcome audit.Outcome) engine.Result {
	return engine.Result{Outcome: outcome, Matched: 1, Changed: 1, Rule: w.slots[0].rule.Rule}
}
