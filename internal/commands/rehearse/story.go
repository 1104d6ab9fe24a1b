package rehearse

import (
	"fmt"
	"slices"
	"strings"
	"text/tabwriter"
)

// story tells a checkout in about a dozen lines: the reads of the limit, the order's own writes, and their commits.
func (c *checkout) story() string {
	var text strings.Builder
	columns := tabwriter.NewWriter(&text, 0, 0, 2, ' ', 0)
	var told []*event
	// Of the reads, only the last on each connection up to the take is told, and only for the last two of those.
	for _, e := range slices.Backward(c.events[:c.take.by.index]) {
		if c.reads(e) && len(told) < 2 && !slices.ContainsFunc(told, func(later *event) bool { return later.client == e.client }) {
			told = append(told, e)
		}
	}
	parts := c.parts()
	for _, e := range told {
		parts[e] = "reads"
	}
	var last *event
	for _, e := range c.events {
		part, label := parts[e], e.label
		if c.reads(e) {
			label = "SELECT FROM " + c.take.Name.Name
		}
		if e.label == "COMMIT" && last != nil && last.txn == e.txn {
			part = "commits"
		} else if part != "" && e.changes != nil && (e.txn == e || !e.changes[0].Transactional) {
			part += ", committed at once"
		}
		if part != "" {
			_, _ = fmt.Fprintf(columns, "  connection %d\t%s\t%s\n", e.client.number, label, part)
			last = e
		}
	}
	_ = columns.Flush() // into memory
	return strings.TrimRight(text.String(), "\n")
}

// parts says what each of the order's writes does.
func (c *checkout) parts() map[*event]string {
	const mostLines, mostParts = 2, 6
	parts := map[*event]string{}
	for _, added := range slices.Concat(c.lines[:min(len(c.lines), mostLines)], []*change{c.order}) {
		if added == nil {
			continue
		}
		parts[added.by] = "saves a row for the product"
		for _, update := range c.later(added, added) {
			if update.after == nil {
				parts[update.by] = "deletes that row"
			}
			if states := added.newStates(update.before, update.after); len(states) > 0 && len(parts) < mostParts {
				parts[update.by] = "sets " + states.join("%s to %s", " and ", strings.TrimSpace)
			}
		}
	}
	if c.order != nil {
		parts[c.order.by] = "saves the order"
	}
	parts[c.take.by] = fmt.Sprintf("takes %v of %v", c.used, c.limit)
	if column := c.rule.Column; column != "" {
		parts[c.take.by] = fmt.Sprintf("takes %v: %s goes from %v to %v", c.used, column, c.take.before.number(column), c.take.after.number(column))
	} else if c.room == nil {
		parts[c.take.by] = "is the write that your rule covers"
	}
	return parts
}
