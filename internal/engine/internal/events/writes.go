package events

import (
	"stockgate/internal/common/audit"
	"stockgate/internal/common/number"
	"stockgate/rules"
)

// insert is the reason in the record of new rows.
const insert = "insert"

// Change starts the record of a change that has its verdict.
func (s *Source) Change(c *rules.Change, base rules.Base, shape string) *audit.Record {
	r := s.New(audit.Write, c.Target(), shape, string(c.Verdict.Action))
	r.Read, r.Wrote, r.Change = c.Verdict.Base, c.Value, c.Verdict.Delta
	switch {
	case c.Rule.OncePer:
		r.Reason, r.Change = insert, number.Null
	case c.Rule.IsTotal():
		r.Read = c.Current
	case base.Certainty == rules.Assumed:
		r.Reason, r.Read = string(rules.Blind), number.Null
	}
	if c.Rule.Mode == rules.Observe && (!c.Rule.OncePer || c.Crosses) {
		observe(r, c, base)
	}
	return r
}

// observe makes a record say what an unchecked write does, and what each mode would have done.
func observe(r *audit.Record, c *rules.Change, base rules.Base) {
	r.Observed = wouldRefuse(func(mode rules.Mode) rules.Reason { return rules.Foresee(c, base, mode) })
	r.Observed.CrossedBound, r.Observed.Duplicate = c.Crosses && !c.Rule.OncePer, c.Crosses && c.Rule.OncePer
	if !c.Absolute {
		return
	}
	if refusal := c.Verdict.Refusal; refusal != nil {
		r.Reason = string(refusal.Reason)
	}
	if base.Certainty == rules.Known || base.Certainty == rules.Likely || base.Guessed {
		r.Read, r.Observed.LostUpdate = base.Value, c.Probed && base.Value != c.Current
	}
	r.Change = number.Null
	if c.Probed && !c.Rule.State {
		r.Change = c.Value.Sub(c.Current)
	}
}

func wouldRefuse(reasonIn func(rules.Mode) rules.Reason) *audit.Observed {
	observed := &audit.Observed{WouldRefuse: map[string]string{}}
	for _, mode := range rules.EnforcingModes {
		if reason := reasonIn(mode); reason != "" {
			observed.WouldRefuse[string(mode)] = string(reason)
		}
	}
	return observed
}

// NewRows starts the record of what an INSERT adds.
func (s *Source) NewRows(of rules.RowRead, rows rules.NewRows, shape string) *audit.Record {
	r := s.New(audit.Write, of, shape, insert)
	r.Wrote = rows.Value
	if rows.Restored {
		r.Reason = audit.Restore
	} else if rows.Crosses && of.Rule.Mode == rules.Observe {
		r.Observed = wouldRefuse(func(rules.Mode) rules.Reason { return rules.Bounds })
		r.Observed.CrossedBound = true
	}
	return r
}

// Unchecked starts the record of a write that only its rule's mode keeps from being refused.
func (s *Source) Unchecked(refusal *rules.Refusal, shape string) *audit.Record {
	r := s.New(audit.Write, refusal.Rule.Target(), shape, string(refusal.Reason))
	if refusal.Rule.Mode == rules.Observe {
		r.Observed = wouldRefuse(func(rules.Mode) rules.Reason { return refusal.Reason })
	}
	return r
}
