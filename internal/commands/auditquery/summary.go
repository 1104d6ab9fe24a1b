package auditquery

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"stockgate/internal/common/audit"
	"stockgate/internal/common/number"
	"stockgate/rules"
)

// maxRows bounds a summary's memory. Rows that first appear after so many are counted only in their rule's total.
const maxRows = 100_000

// maxFindings bounds what a summary keeps of one rule's learnt records.
const maxFindings = 100

// Summary is what happened to each row.
type Summary struct {
	Rules   []*RuleSummary `json:"rules"`
	Caveats Caveats        `json:"caveats"`
}

// RuleSummary has one rule's rows, the busiest first.
type RuleSummary struct {
	Rule string `json:"rule"`
	// Sales says which way a sale moves the column: down or up. It is empty if that is not known.
	Sales string   `json:"sales,omitempty"`
	Total *Tally   `json:"total"`
	Rows  []*Tally `json:"rows"`
	// Unlisted counts the records that are in Total alone, for want of room.
	Unlisted int `json:"unlisted_records"`
	// Learnt has what the proxies found out about the app, the latest last. No tally counts those records.
	Learnt []audit.Finding `json:"learnt,omitempty"`

	byKey map[string]*Tally
}

// Tally adds up the records of a row or a rule. Amounts count committed writes alone.
type Tally struct {
	// Key is empty for a total, and for the statements that were recorded with no key.
	Key     []string `json:"key,omitempty"`
	Records int      `json:"records"`
	// Writes counts those that committed. Set counts the blind writes and new rows among them.
	Writes int `json:"writes"`
	Set    int `json:"set"`
	// States counts those of a state, which has no size.
	States int `json:"state_writes"`
	// Down and Up are the sizes of the falls and rises that the app meant, without those of Set.
	// Sold and Returned are the same two, when the direction of a sale is known.
	Down     number.Number `json:"down"`
	Up       number.Number `json:"up"`
	Sold     number.Number `json:"sold,omitzero"`
	Returned number.Number `json:"returned,omitzero"`
	// Net is the sum of all known changes. Unmeasured counts the committed writes that it lacks.
	Net        number.Number  `json:"net"`
	Unmeasured int            `json:"unmeasured"`
	RolledBack int            `json:"rolled_back"`
	Unknown    int            `json:"unknown"`
	SoldOut    int            `json:"sold_out"`
	Refused    map[string]int `json:"refused,omitempty"`
	Sections   int            `json:"sections"`
	WaitedMS   float64        `json:"waited_ms"`
	LongestMS  float64        `json:"longest_wait_ms"`
	// Ample and Scarce count the committed writes in auto mode by their row's room.
	Ample  int `json:"ample"`
	Scarce int `json:"scarce"`
	// ClaimsRefused are among Refused too.
	ClaimsGranted int `json:"claims_granted"`
	ClaimsRefused int `json:"claims_refused"`
	// Late counts the refusals that came too late, and Oversold the committed writes that were let past a bound.
	Late     int `json:"late_refusals,omitempty"`
	Oversold int `json:"oversold,omitempty"`
}

func newTally(key []string) *Tally {
	return &Tally{Key: key, Down: number.Zero, Up: number.Zero, Net: number.Zero}
}

// Summarize adds up the wanted records. The rules, which may be none, tell sales from returns.
func (q Query) Summarize(known []rules.Rule) (*Summary, error) {
	byRule, rows := map[string]*RuleSummary{}, 0
	caveats, err := q.each(func(e *Entry) error {
		if e.Kind == audit.Gap {
			return nil
		}
		rule := byRule[e.Rule]
		if rule == nil {
			rule = &RuleSummary{Rule: e.Rule, Total: newTally(nil), Rows: []*Tally{}, byKey: map[string]*Tally{}}
			byRule[e.Rule] = rule
		}
		if e.Kind == audit.Learnt {
			rule.Learnt = e.Learn(rule.Learnt, maxFindings)
			return nil
		}
		rule.Total.add(&e.Record)
		key := keyText(e.Key)
		if rule.byKey[key] == nil && rows < maxRows {
			rule.byKey[key] = newTally(e.Key)
			rule.Rows = append(rule.Rows, rule.byKey[key])
			rows++
		}
		if row := rule.byKey[key]; row != nil {
			row.add(&e.Record)
		} else {
			rule.Unlisted++
		}
		return nil
	})
	summary := &Summary{Rules: inNameOrder(byRule), Caveats: caveats}
	for _, rule := range summary.Rules {
		rule.finish(direction(known, rule.Rule))
	}
	return summary, err
}

func inNameOrder[T any](byName map[string]T) []T {
	values := make([]T, 0, len(byName))
	for _, name := range slices.Sorted(maps.Keys(byName)) {
		values = append(values, byName[name])
	}
	return values
}

// direction is 0 unless all the rules that the name may stand for agree on the sign of a sale.
func direction(known []rules.Rule, name string) int {
	var signs []int
	for _, rule := range known {
		if !rule.OncePer && (strings.EqualFold(rule.Name(), name) || strings.EqualFold(rule.Counter(), name)) {
			signs = append(signs, rule.Direction())
		}
	}
	if len(slices.Compact(signs)) != 1 {
		return 0
	}
	return signs[0]
}

func (r *RuleSummary) finish(sale int) {
	slices.SortFunc(r.Rows, func(a, b *Tally) int { return cmp.Or(cmp.Compare(b.Records, a.Records), slices.Compare(a.Key, b.Key)) })
	states := r.holdsStates()
	for _, t := range append([]*Tally{r.Total}, r.Rows...) {
		if states { // a record that has only NULLs, or is of many rows, does not show it
			t.States, t.Unmeasured = t.Writes, 0
			continue
		}
		switch sale {
		case -1:
			r.Sales, t.Sold, t.Returned = "down", t.Down, t.Up
		case 1:
			r.Sales, t.Sold, t.Returned = "up", t.Up, t.Down
		}
	}
}

func (t *Tally) add(r *audit.Record) {
	t.Records++
	if r.Kind == audit.Section {
		t.Sections++
	}
	if r.ClaimGranted() {
		t.ClaimsGranted++
	} else if r.ClaimRefused() {
		t.ClaimsRefused++
	}
	t.WaitedMS, t.LongestMS = t.WaitedMS+r.WaitedMS, max(t.LongestMS, r.WaitedMS)
	switch {
	case r.Outcome == audit.Committed:
		t.commit(r)
	case r.Kind == audit.Late:
		t.Late++
	case r.Outcome == audit.RolledBack:
		t.RolledBack++
	case r.Outcome == audit.Unknown:
		t.Unknown++
	case r.Outcome == audit.NoWrite && r.Reason == "sold_out", r.SoldOutButWrote():
		t.SoldOut++
	case r.Outcome == audit.Refused:
		if t.Refused == nil {
			t.Refused = map[string]int{}
		}
		t.Refused[r.Reason]++
	}
}

func (t *Tally) commit(r *audit.Record) {
	t.Writes++
	if r.IsState() {
		t.States++
	}
	if r.Reason == audit.Oversold {
		t.Oversold++
	}
	t.Net = t.Net.Add(r.Change)
	switch r.Room {
	case audit.Ample:
		t.Ample++
	case audit.Scarce:
		t.Scarce++
	}
	if unmeasured(r) {
		t.Unmeasured++
	}
	switch meant := r.Meant(); {
	case r.Reason == string(rules.Blind) || r.Reason == "insert" || r.Reason == audit.Restore:
		t.Set++
	case meant.Sign() < 0:
		t.Down = t.Down.Sub(meant)
	default:
		t.Up = t.Up.Add(meant)
	}
}

// unmeasured reports whether r moved a column by an amount that it does not give.
func unmeasured(r *audit.Record) bool {
	return r.Outcome == audit.Committed && r.Change.IsNull() && r.Reason != string(rules.Unchanged) && !isOncePer(r.Rule) && !r.IsState()
}

// isTotal and isOncePer tell the kind of a rule from its name, since a log may be read without its configuration.
func isTotal(rule string) bool { return strings.Contains(rules.CounterIn(rule), ") per ") }

func isOncePer(rule string) bool {
	return strings.HasSuffix(rules.CounterIn(rule), ")") && !isTotal(rule)
}
