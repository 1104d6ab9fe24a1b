package monitor

import (
	"slices"
	"strings"

	"stockgate/internal/common/audit"
	"stockgate/rules"
)

// counter describes a family of series that has the label rule, and at most one more.
type counter struct {
	help  string
	label string
	// starts lists the label's values whose series start at zero. Any other is counted from its first use.
	starts string
}

const (
	writeOutcomes  = "committed rolled_back unknown no_match failed"
	refusalReasons = "conflict bounds ambiguous unsupported duplicate"
)

var counters = map[string]counter{
	"stockgate_sections_total":       {"Sections that have ended.", "outcome", writeOutcomes + " no_write"},
	"stockgate_writes_total":         {"Protected writes, counting those of one section as one.", "outcome", writeOutcomes},
	"stockgate_refusals_total":       {"Statements that were refused.", "reason", refusalReasons},
	"stockgate_unlocked_reads_total": {"Reads that went on without the turn that their row called for.", "reason", "browsing wait cycle queue_full store_down"},
	"stockgate_writes_by_room_total": {"Committed writes in auto mode, by whether their row was ample or scarce.", "room", "ample scarce"},
	"stockgate_claims_total":         {"Claims that orders made on rows.", "result", "granted refused"},

	"stockgate_units_taken_total":    {help: "Units that committed writes took, or once_per keys that they used."},
	"stockgate_units_returned_total": {help: "Units that committed writes gave back."},
	"stockgate_blind_writes_total":   {help: "Committed absolute writes with no read before them."},
	"stockgate_merged_writes_total":  {help: "Writes that shared their commit with others."},
	"stockgate_leases_lost_total":    {help: "Sections during which the lock store lost the lock."},
	"stockgate_late_refusals_total":  {help: "Refusals whose request had saved rows, or went on writing."},
	"stockgate_oversold_total":       {help: "Committed writes that on_oversell: allow has let past a bound."},
	"stockgate_pools_found_total":    {help: "Times that a client was found to have a connection pool."},

	"stockgate_observed_lost_updates_total":       {help: "Committed writes that overwrote another's change."},
	"stockgate_observed_crossed_bounds_total":     {help: "Committed writes that went outside a bound."},
	"stockgate_observed_duplicates_total":         {help: "Committed inserts of a once_per key that was taken."},
	"stockgate_observed_sold_out_but_wrote_total": {help: "Transactions that read that nothing was left, wrote other tables and took nothing."},
}

// series is a counter's name, and the value of its label if it has one.
type series struct{ name, value string }

// Counts has one rule's counters, for both the metrics and the live page.
type Counts map[series]float64

func newCounts() Counts {
	counts := Counts{}
	for name, family := range counters {
		for value := range strings.SplitSeq(family.starts, " ") {
			counts[series{name, value}] = 0
		}
	}
	return counts
}

// Of adds up a counter's series: all of them, or those with the given values of its label.
func (c Counts) Of(name string, values ...string) (sum uint64) {
	for s, count := range c {
		if s.name == name && (len(values) == 0 || slices.Contains(values, s.value)) {
			sum += uint64(count)
		}
	}
	return sum
}

// add counts a section, a write or a refusal.
func (c Counts) add(r *audit.Record, taken float64) {
	countIf := func(applies bool, name, value string) {
		if applies {
			c[series{name, value}]++
		}
	}
	refusal, committed, harm := r.Kind == audit.Refusal, r.Outcome == audit.Committed, r.Harm()
	countIf(r.Kind == audit.Section, "stockgate_sections_total", string(r.Outcome))
	countIf(r.Kind == audit.Section && r.LeaseLost, "stockgate_leases_lost_total", "")
	countIf(!refusal && r.Outcome != audit.NoWrite, "stockgate_writes_total", string(r.Outcome))
	countIf(refusal, "stockgate_refusals_total", r.Reason)
	countIf(r.ClaimGranted(), "stockgate_claims_total", "granted")
	countIf(r.ClaimRefused(), "stockgate_claims_total", "refused")
	countIf(committed && r.Room != "", "stockgate_writes_by_room_total", string(r.Room))
	countIf(committed && r.Reason == string(rules.Blind), "stockgate_blind_writes_total", "")
	countIf(committed && r.Reason == audit.Oversold, "stockgate_oversold_total", "")
	countIf(committed && r.Merged > 1, "stockgate_merged_writes_total", "")
	countIf(r.SoldOutButWrote(), "stockgate_observed_sold_out_but_wrote_total", "")
	countIf(harm.LostUpdate, "stockgate_observed_lost_updates_total", "")
	countIf(harm.CrossedBound, "stockgate_observed_crossed_bounds_total", "")
	countIf(harm.Duplicate, "stockgate_observed_duplicates_total", "")
	if taken > 0 {
		c[series{name: "stockgate_units_taken_total"}] += taken
	} else if taken < 0 {
		c[series{name: "stockgate_units_returned_total"}] -= taken
	}
}
