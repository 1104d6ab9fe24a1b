package rewrite

import (
	"slices"

	"stockgate/internal/common/number"
	"stockgate/rules"
	"stockgate/rules/schema"
)

// Under on_oversell: allow, an UPDATE of one row first runs with its bounds, since only a failed guard tells for certain that it crosses one.

// Waive reports whether the statement, which a guard has refused, is to be sent again. Guarded then leaves out the bound that takes cross.
func (s *Execution) Waive(refusal *rules.Refusal) bool {
	if refusal == nil || !refusal.Rule.AllowOversell || refusal.Reason != rules.Bounds || !slices.Contains(s.guards, refusal) || slices.Contains(s.waived, refusal.Rule) {
		return false
	}
	s.waived, s.guards = append(s.waived, refusal.Rule), nil
	return true
}

// passes reports whether the statement runs without a rule's bound. It does so from the start if a failed one could
// have left something behind: in a variable, with the app, or in a table with no undo. Then only its probes tell what crosses.
func (f *finding) passes(rule *rules.Rule) bool {
	if u := f.Update; !rule.AllowOversell || u == nil || u.Joined || u.Effect != "" || f.Returns || !f.certain && !f.alone() {
		return rule.AllowOversell
	}
	return slices.Contains(f.waived, rule) || slices.ContainsFunc(f.sets, func(a assignment) bool { return a.node.SideEffect(nil) != "" })
}

// bounded returns a rule with the bounds that the statement is held to.
func (f *finding) bounded(rule *schema.Rule) *schema.Rule {
	if !f.passes(rule.Rule) {
		return rule
	}
	open := *rule
	if rule.Oversells(-1) {
		open.Low, open.Limits.Min = nil, number.Null
	}
	if rule.Oversells(1) {
		open.High, open.Limits.Max = nil, number.Null
	}
	return &open
}

// noteCrossings marks the changes that cross a bound which the statement runs without.
func (s *Execution) noteCrossings() {
	for _, f := range s.findings {
		for _, rule := range slices.Backward(f.Rules) {
			if !rule.Enforced() || !f.passes(rule.Rule) || f.unsupported != "" || f.holdsStates() {
				continue
			}
			for _, c := range f.changes {
				if slices.Contains(s.waived, rule.Rule) && len(f.changes) == 1 {
					c.Crosses = true
				} else if c.Probed && c.Rule == rule.Rule {
					c.Crosses = c.Limits.Crossed(c.Current, c.Current.Add(c.Verdict.Delta))
				}
			}
		}
	}
}
