package rehearse

import (
	"slices"
	"time"

	"stockgate/internal/common/collect"
	"stockgate/internal/common/number"
)

var one = number.Int(1)

// purchase is one buyer's checkout, alone.
type purchase struct {
	*recording
	shop     *shop
	browsing *recording
	units    number.Number
	// stock is what --restock had set before it. If that is NULL, left is what the operator says is left after it.
	stock, left number.Number
	// changes has those that last, less the rows that browsing inserts too.
	changes []*change
}

func (p *purchase) gatherChanges() {
	for _, e := range p.events {
		for _, c := range e.changes {
			if c.lasts() && (c.before != nil || p.browsing.count(e.label) == 0) {
				p.changes = append(p.changes, c)
			}
		}
	}
}

// inserts lists the rows that only a purchase adds.
func (p *purchase) inserts() []*change {
	return collect.Where(p.changes, func(c *change) bool { return c.before == nil })
}

// isAmount reports whether a purchase may use up so much: what was bought, or one use of something.
func (p *purchase) isAmount(n number.Number) bool { return n == p.units || n == one }

// roomAfter is how much must be left of a limit that the purchase has used so much of.
func (p *purchase) roomAfter(used number.Number) number.Number {
	if p.stock.IsNull() {
		return p.left
	}
	return p.stock.Sub(used)
}

// before lists the statements that the app has sent up to one, and that one. By hand, its check may have come while browsing.
func (p *purchase) before(e *event) []*event {
	return slices.Concat(p.browsing.events, p.events[:e.index+1])
}

// hasLeft reports whether a connection's request was over before a statement on another. The news of a close may come
// later than the next request does. So it is enough that it has closed soon after, and sent nothing since the other was opened.
func (p *purchase) hasLeft(earlier *client, next *event) bool {
	const soon = 5 * time.Second
	overlaps := func(e *event) bool { return e.client == earlier && e.began.After(next.client.opened) }
	return earlier.isClosedBy(next.began) || earlier.isClosedBy(next.began.Add(soon)) && !slices.ContainsFunc(p.events, overlaps)
}
