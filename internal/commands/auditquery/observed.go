package auditquery

import (
	"stockgate/internal/common/audit"
	"stockgate/internal/common/number"
	"stockgate/rules"
)

// Observations is what the rules in observe mode saw.
type Observations struct {
	Rules   []*Observation `json:"rules"`
	Caveats Caveats        `json:"caveats"`
}

// Observation is what one rule saw. The harm that it counts is that of committed writes.
type Observation struct {
	Rule      string `json:"rule"`
	Writes    int    `json:"writes"`
	Committed int    `json:"committed"`
	// Blind counts committed absolute writes with no read, which may have lost an update unseen.
	Blind       int `json:"blind"`
	LostUpdates int `json:"lost_updates"`
	// Drift is how much higher lost updates left the column than the app meant it to be.
	Drift         number.Number `json:"drift"`
	CrossedBounds int           `json:"crossed_bounds"`
	Duplicates    int           `json:"duplicates"`
	// SoldOutButWrote counts the transactions that may have sold what they did not take.
	SoldOutButWrote int `json:"sold_out_but_wrote"`
	// WouldRefuse counts writes by mode and reason, whether or not they went on to commit.
	// Like the metrics, it leaves out those that the server itself turned down.
	WouldRefuse map[string]map[string]int `json:"would_refuse"`
}

// Observe adds up the wanted records of rules in observe mode.
func (q Query) Observe() (*Observations, error) {
	byRule := map[string]*Observation{}
	caveats, err := q.each(func(e *Entry) error {
		if e.Mode != string(rules.Observe) || e.Kind == audit.Learnt {
			return nil
		}
		if byRule[e.Rule] == nil {
			byRule[e.Rule] = &Observation{Rule: e.Rule, Drift: number.Zero, WouldRefuse: map[string]map[string]int{}}
			for _, mode := range rules.EnforcingModes {
				byRule[e.Rule].WouldRefuse[string(mode)] = map[string]int{}
			}
		}
		byRule[e.Rule].add(&e.Record)
		return nil
	})
	return &Observations{inNameOrder(byRule), caveats}, err
}

func (o *Observation) add(r *audit.Record) {
	if r.SoldOutButWrote() {
		o.SoldOutButWrote++
	}
	if r.Outcome == audit.NoWrite {
		return
	}
	o.Writes++
	for mode, reason := range r.WouldRefuse() {
		if o.WouldRefuse[mode] == nil {
			o.WouldRefuse[mode] = map[string]int{}
		}
		o.WouldRefuse[mode][reason]++
	}
	// A log from before auto mode does not name it. It refuses the same writes as rewrite.
	if reason := r.WouldRefuse()[string(rules.Rewrite)]; reason != "" && r.WouldRefuse()[string(rules.Auto)] == "" {
		o.WouldRefuse[string(rules.Auto)][reason]++
	}
	if r.Outcome != audit.Committed {
		return
	}
	o.Committed++
	if r.Reason == string(rules.Blind) {
		o.Blind++
	}
	seen := r.Harm()
	if seen.LostUpdate {
		o.LostUpdates++
		if !r.Change.IsNull() {
			o.Drift = o.Drift.Add(r.Change.Sub(r.Meant()))
		}
	}
	if seen.CrossedBound {
		o.CrossedBounds++
	}
	if seen.Duplicate {
		o.Duplicates++
	}
}
