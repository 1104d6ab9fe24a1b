package engine

import (
	"stockgate/internal/common/audit"
	"stockgate/internal/common/number"
	"stockgate/rules"
)

func inEveryMode(reason rules.Reason) map[string]string {
	reasons := map[string]string{}
	for _, mode := range rules.EnforcingModes {
		reasons[string(mode)] = string(reason)
	}
	return reasons
}

// observe makes a record say what an unchecked write does, and what each mode would have done.
func (w *Write) observe(change *rules.Change, base rules.Base, record *audit.Record) {
	observed := &audit.Observed{CrossedBound: change.Crosses && !change.Rule.OncePer, Duplicate: change.Crosses && change.Rule.OncePer}
	for _, mode := range rules.EnforcingModes {
		if reason := rules.Foresee(change, base, mode); reason != "" {
			if observed.WouldRefuse == nil {
				observed.WouldRefuse = map[string]string{}
			}
			observed.WouldRefuse[string(mode)] = string(reason)
		}
	}
	if change.Rule.OncePer && !change.Crosses {
		return
	}
	if record.Observed = observed; !change.Absolute {
		return
	}
	if refusal := change.Verdict.Refusal; refusal != nil {
		record.Reason = string(refusal.Reason)
	}
	hasBase := base.Certainty == rules.Known || base.Certainty == rules.Likely || base.Guessed
	if record.Change = (number.Number{}); change.Probed {
		record.Change = change.Value.Sub(change.Current)
		observed.LostUpdate = hasBase && base.Value != change.Current
	}
	if hasBase {
		record.Read = base.Value
	}
}

// Observe enters a write that only its rule's mode keeps from being refused.
func (s *Session) Observe(refusal *rules.Refusal, shape string) {
	if rule := refusal.Rule; !rule.Enforced() {
		entry := s.BeforeWrite(nil, shape).enter(rule, rules.Row{Counter: rule.Name()}, string(refusal.Reason))
		if rule.Mode == rules.Observe {
			entry.record.Observed = &audit.Observed{WouldRefuse: inEveryMode(refusal.Reason)}
		}
	}
}
