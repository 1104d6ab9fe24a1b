package auditquery

import (
	"bufio"
	"cmp"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"text/tabwriter"

	"stockgate/internal/common/audit"
	"stockgate/internal/common/plain"
)

// Print writes a table for each rule, with its total and its top rows. A top of 0 prints all.
func (s *Summary) Print(w io.Writer, top int) error {
	out := bufio.NewWriter(w)
	if len(s.Rules) == 0 {
		fmt.Fprintln(out, "No record matches.")
	}
	var notes []string
	for i, rule := range s.Rules {
		if i > 0 {
			fmt.Fprintln(out)
		}
		rule.print(out, cmp.Or(top, len(rule.Rows)))
		for _, finding := range rule.Learnt {
			fmt.Fprintf(out, "learnt: %s (%s, last at %s)\n", plain.Text(findingText(finding)), plain.Count(finding.Times, "time"), finding.Last.UTC().Format(timeLayout))
		}
		note := func(count int, noun, rest string) {
			if count > 0 {
				notes = append(notes, rule.Rule+" has "+plain.Count(count, noun)+rest)
			}
		}
		note(rule.Total.Unmeasured, "committed write", " of unknown size, which a NET with ? leaves out")
		note(rule.Total.Late, "late refusal", ", which may have left orders with no stock; see audit refusals")
		note(rule.Total.Oversold, "write", " past its bound, under on_oversell: allow")
		note(rule.Unlisted, "record", fmt.Sprintf(" in its total alone, as a summary keeps %d rows; narrow the query", maxRows))
	}
	printNotes(out, append(notes, s.Caveats.Notes()...))
	return out.Flush()
}

func findingText(f audit.Finding) string {
	switch {
	case f.Reason == audit.LearntPool:
		return f.Account + "@" + f.Host + " has a pool"
	case f.Reason != audit.LearntOrders:
		return f.Reason
	case f.Orders == "":
		return "the table learnt before does not hold the orders"
	}
	return "orders are saved in " + f.Orders
}

func (r *RuleSummary) print(out io.Writer, top int) {
	title, header := " (which way a sale moves it is not known; --config may tell)", "DOWN\tUP\tSET\tNET\tSOLD OUT"
	switch {
	case isOncePer(r.Rule):
		title, header = "", "INSERTED"
	case r.holdsStates():
		title, header = " (a state)", "WRITES"
	case r.Sales != "":
		title, header = " (a sale moves it "+r.Sales+")", "SOLD\tRETURNED\tSET\tNET\tSOLD OUT"
	}
	if r.hasRoom() {
		header += "\tAMPLE\tSCARCE"
	}
	if r.hasClaims() {
		header += "\tCLAIMS GRANTED\tCLAIMS REFUSED"
	}
	fmt.Fprintln(out, plain.Text(r.Rule)+title)
	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	fmt.Fprintf(table, "KEY\t%s\tROLLED BACK\tUNKNOWN\tSECTIONS\tMEAN WAIT\tMAX WAIT\tREFUSED\n", header)
	shown := r.Rows[:min(top, len(r.Rows))]
	for _, row := range shown {
		r.printRow(table, keyText(row.Key), row)
	}
	if len(r.Rows) != 1 || r.Unlisted > 0 {
		r.printRow(table, "(all "+r.noun()+"s)", r.Total)
	}
	_ = table.Flush() // out keeps the error
	if hidden := len(r.Rows) - len(shown); hidden > 0 {
		fmt.Fprintf(out, "%s not shown; see --top\n", plain.Count(hidden, "quieter "+r.noun()))
	}
}

// noun is what a key of the rule names.
func (r *RuleSummary) noun() string {
	if isTotal(r.Rule) {
		return "group"
	}
	return "row"
}

// holdsStates is set if there is no amount to show.
func (r *RuleSummary) holdsStates() bool {
	return r.Total.States > 0 && r.Total.Down.Sign() == 0 && r.Total.Up.Sign() == 0
}

// hasRoom and hasClaims keep columns that only auto mode fills out of other rules' tables.
func (r *RuleSummary) hasRoom() bool { return r.Total.Ample+r.Total.Scarce > 0 }

func (r *RuleSummary) hasClaims() bool { return r.Total.ClaimsGranted+r.Total.ClaimsRefused > 0 }

func (r *RuleSummary) printRow(table io.Writer, label string, t *Tally) {
	amounts := fmt.Sprint(t.Writes)
	if !isOncePer(r.Rule) && !r.holdsStates() {
		net := t.Net.String()
		if t.Unmeasured+t.Unknown > 0 {
			net += "?"
		}
		amounts = fmt.Sprintf("%s\t%s\t%d\t%s\t%d", cmp.Or(t.Sold, t.Down), cmp.Or(t.Returned, t.Up), t.Set, net, t.SoldOut)
	}
	if r.hasRoom() {
		amounts += fmt.Sprintf("\t%d\t%d", t.Ample, t.Scarce)
	}
	if r.hasClaims() {
		amounts += fmt.Sprintf("\t%d\t%d", t.ClaimsGranted, t.ClaimsRefused)
	}
	fmt.Fprintf(table, "%s\t%s\t%d\t%d\t%d\t%.1fms\t%.1fms\t%s\n", label, amounts, t.RolledBack, t.Unknown,
		t.Sections, t.WaitedMS/float64(max(t.Sections, 1)), t.LongestMS, byReason(t.Refused))
}

func byReason(counts map[string]int) string {
	var parts []string
	for _, reason := range slices.Sorted(maps.Keys(counts)) {
		parts = append(parts, fmt.Sprintf("%d %s", counts[reason], plain.Text(reason)))
	}
	return cmp.Or(strings.Join(parts, ", "), "0")
}

// Print writes a few lines for each rule.
func (o *Observations) Print(w io.Writer) error {
	out := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	if len(o.Rules) == 0 {
		fmt.Fprintln(out, "No record of a rule in observe mode matches.")
	}
	for i, r := range o.Rules {
		if i > 0 {
			fmt.Fprintln(out)
		}
		fmt.Fprintf(out, "%s: %s, %d committed\n", plain.Text(r.Rule), plain.Count(r.Writes, "write"), r.Committed)
		if isOncePer(r.Rule) {
			fmt.Fprintf(out, "  duplicates\t%d\n", r.Duplicates)
		} else if isTotal(r.Rule) {
			fmt.Fprintf(out, "  crossed bounds\t%d\n", r.CrossedBounds)
		} else {
			fmt.Fprintf(out, "  lost updates\t%d\n  drift from them\t%s\n  crossed bounds\t%d\n  blind writes\t%d\n",
				r.LostUpdates, r.Drift, r.CrossedBounds, r.Blind)
		}
		for _, mode := range slices.Sorted(maps.Keys(r.WouldRefuse)) {
			fmt.Fprintf(out, "  %s would refuse\t%s\n", plain.Text(mode), byReason(r.WouldRefuse[mode]))
		}
		if r.SoldOutButWrote > 0 {
			fmt.Fprintf(out, "  The app may have oversold: %s read that nothing was left, wrote other tables and took nothing.\n"+
				"  No mode refuses those. If they saved orders, add a rule that holds unpaid orders to the stock.\n", plain.Count(r.SoldOutButWrote, "transaction"))
		}
	}
	printNotes(out, o.Caveats.Notes())
	return out.Flush()
}
