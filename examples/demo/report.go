package main

import (
	"fmt"
	"slices"
	"strings"
	"text/tabwriter"

	"stockgate/internal/common/audit"
	"stockgate/internal/common/number"
)

func booksTable(direct, gated books) string {
	var text strings.Builder
	fmt.Fprintf(&text, "%-16s %10s %20s\n", "", "direct", "through stockgate")
	row := func(label string, figure func(books) int) {
		fmt.Fprintf(&text, "%-16s %10d %20d\n", label, figure(direct), figure(gated))
	}
	row("stock", func(books) int { return stock })
	row("sold", func(b books) int { return b.Sold })
	row("left", func(b books) int { return b.left })
	row("OVERSOLD", func(b books) int { return max(b.Sold-stock, 0) })
	row("refused", books.Refusals)
	row("sales a second", func(b books) int { return int(b.Rate()) })
	return text.String()
}

// auditTable shows the first two sales, the last one and the first refusal.
func auditTable(records []audit.Record) string {
	sample := withOutcome(records, audit.Committed)
	if len(sample) > 3 {
		sample = slices.Delete(sample, 2, len(sample)-1)
	}
	if refusals := withOutcome(records, audit.Refused); len(refusals) > 0 {
		sample = append(sample, refusals[0])
	}

	var text strings.Builder
	table := tabwriter.NewWriter(&text, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "time\trow\troom\tread\tchange\twaited\toutcome\treason")
	for _, r := range sample {
		fmt.Fprintf(table, "%s\t%s\t%s\t%s\t%s\t%.1f ms\t%s\t%s\n", r.Time.Local().Format("15:04:05.000"),
			strings.Join(r.Key, ","), r.Room, cell(r.Read), cell(r.Change), r.WaitedMS, r.Outcome, r.Reason)
	}
	table.Flush()
	return text.String()
}

func cell(n number.Number) string {
	if n.IsNull() {
		return ""
	}
	return n.String()
}

func withOutcome(records []audit.Record, outcome audit.Outcome) []audit.Record {
	return slices.DeleteFunc(slices.Clone(records), func(r audit.Record) bool { return r.Outcome != outcome })
}

func committedChange(records []audit.Record) number.Number {
	total := number.Zero
	for _, record := range withOutcome(records, audit.Committed) {
		total = total.Add(record.Change)
	}
	return total
}

func indent(block string) string {
	var text strings.Builder
	for line := range strings.Lines(block) {
		text.WriteString("    " + line)
	}
	return text.String()
}
