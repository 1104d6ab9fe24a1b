package events

import (
	"stockgate/internal/common/audit"
	"stockgate/internal/common/number"
	"stockgate/rules"
)

// WouldRefuse is what is observed of a write that every enforcing mode would have refused.
func WouldRefuse(reason rules.Reason) *audit.Observed {
	observed := &audit.Observed{CrossedBound: reason == rules.Bounds, WouldRefuse: map[string]string{}}
	for _, mode := range rules.EnforcingModes {
		observed.WouldRefuse[string(mode)] = string(reason)
	}
	return observed
}

// Describe fills in the record of a change that has its verdict.
func Describe(record *audit.Record, change *rules.Change, base rules.Base) {
	rule, verdict := change.Rule, change.Verdict
	record.Reason, record.Read, record.Wrote, record.Change = string(verdict.Action), verdict.Base, change.Value, verdict.Delta
	switch {
	case rule.OncePer:
		record.Reason, record.Change = insert, number.Number{}
	case rule.IsTotal():
		record.Read = change.Current
	case base.Certainty == rules.Assumed:
		record.Reason, record.Read = string(rules.Blind), number.Number{}
	}
	if rule.Mode == rules.Observe && (!rule.OncePer || change.Crosses) {
		observe(record, change, base)
	}
}

// insert is the reason in the record of new rows.
const insert = "insert"

// DescribeNew fills in the record of new rows.
func DescribeNew(record *audit.Record, rows rules.NewRows) {
	record.Reason, record.Wrote = insert, rows.Value
	if rows.Restored {
		record.Reason = audit.Restore
	} else if rows.Rule.Mode == rules.Observe && rows.Crosses {
		record.Observed = WouldRefuse(rules.Bounds)
	}
}

// observe makes a record say what an unchecked write does, and what each mode would have done.
func observe(record *audit.Record, change *rules.Change, base rules.Base) {
	oncePer := change.Rule.OncePer
	record.Observed = &audit.Observed{CrossedBound: change.Crosses && !oncePer, Duplicate: change.Crosses && oncePer, WouldRefuse: foresee(change, base)}
	if !change.Absolute {
		return
	}
	if refusal := change.Verdict.Refusal; refusal != nil {
		record.Reason = string(refusal.Reason)
	}
	hasBase := base.Certainty == rules.Known || base.Certainty == rules.Likely || base.Guessed
	if hasBase {
		record.Read = base.Value
	}
	record.Change = number.Number{}
	if change.Probed && !change.Rule.State {
		record.Change = change.Value.Sub(change.Current)
	}
	record.Observed.LostUpdate = change.Probed && hasBase && base.Value != change.Current
}

func foresee(change *rules.Change, base rules.Base) (reasons map[string]string) {
	for _, mode := range rules.EnforcingModes {
		reason := rules.Foresee(change, base, mode)
		if reason == "" {
			continue
		}
		if reasons == nil {
			reasons = map[string]string{}
		}
		reasons[string(mode)] = string(reason)
	}
	return reasons
}
