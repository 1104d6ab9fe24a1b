package proxy

import (
	"stockgate/internal/audit"
	"stockgate/internal/number"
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
func (w *writing) observe(change *rules.Change, base rules.Base, record *audit.Record) {
	observed := &audit.Observed{CrossedBound: change.Crosses}
	for _, mode := range rules.EnforcingModes {
		if reason := w.survey.Foresee(change, base, mode); reason != "" {
			if observed.WouldRefuse == nil {
				observed.WouldRefuse = map[string]string{}
			}
			observed.WouldRefuse[string(mode)] = string(reason)
		}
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

// observeRefusal enters a write that only its rule's mode keeps from being refused.
func (c *conn) observeRefusal(st *statement, refusal *rules.Refusal) {
	if rule := refusal.Rule; rule.Mode == rules.Observe {
		entry := c.enterRecord(st, rule, rules.Row{Counter: rule.Name()}, string(refusal.Reason))
		entry.record.Observed = &audit.Observed{WouldRefuse: inEveryMode(refusal.Reason)}
	}
}

// refuseOrObserve handles a statement that cannot be checked at all.
func (c *conn) refuseOrObserve(st *statement, refusal *rules.Refusal) (ending, error) {
	if refusal.Rule.Mode != rules.Observe {
		return c.refuse(st, refusal)
	}
	end, err := c.forward(st)
	if err == nil && end.err == nil {
		c.observeRefusal(st, refusal)
	}
	return end, err
}
