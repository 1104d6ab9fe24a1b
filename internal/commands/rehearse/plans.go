package rehearse

import (
	"slices"
	"time"

	"stockgate/internal/common/collect"
	"stockgate/internal/sqlsyntax"
	"stockgate/rules"
)

// makePlans returns the rules to try, the gentlest first. If the order is committed before the take, a refusal of the take
// comes too late, so the buyer is stopped at a reservation or at the order itself.
func (c *checkout) makePlans() (plans []plan) {
	if c.room == nil {
		return nil
	}
	plain := c.rule
	plain.why = c.coverage()
	if c.isAbsolute() {
		plain.Connections = string(c.connections())
	}
	books := plain
	books.Mode, books.OnOversell = string(rules.Rewrite), "allow"
	books.why = "The take comes too late to refuse, so this only keeps the count true.\n" + plain.why
	add := func(reservations []rule) {
		for _, held := range reservations {
			if p := (plan{held, books}); !slices.ContainsFunc(plans, p.startsLike) {
				plans = append(plans, p)
			}
		}
	}
	lines := collect.Where(c.lines, c.isCommittedFirst)
	for _, line := range lines {
		add(c.ownReservations(line))
	}
	if c.isCommittedFirst(c.order) {
		isOneRequest := c.order.by.client == c.take.by.client
		if plain.Column != "" && (isOneRequest && c.readsFirst(c.order) || c.mayBePooled()) {
			plans = append(plans, plan{c.claim(plain)})
		}
		if isOneRequest {
			for _, removal := range c.changes {
				add(c.orderedCarts(removal))
			}
		}
	}
	for _, line := range lines {
		add(c.unfinishedOrders(line))
	}
	return append(plans, plan{plain})
}

// claim adds the table of orders to the rule on a column.
func (c *checkout) claim(r rule) rule {
	r.Orders, r.Connections = c.order.spelled(), string(c.connections())
	r.why = "The order is committed before the take, so it is refused if the stock has gone.\n" + r.why
	own := c.order.by.client
	if own.opened.Before(c.began) || slices.ContainsFunc(c.events[:c.order.by.index], func(e *event) bool { return e.client != own && c.reads(e) }) {
		r.ZeroRows = "refuse" // the app's check may have been in an earlier request
		r.why += "\nWith zero_rows, it is also refused if its request reads any sold-out row by its key."
	}
	return r
}

// isAbsolute reports whether the take writes a value that the app has worked out. Only then does it matter which read that came from.
func (c *checkout) isAbsolute() bool {
	return slices.ContainsFunc(c.take.by.tree.Sets, func(set sqlsyntax.Assignment) bool {
		return c.isCounter(set) && set.Value.Op == sqlsyntax.Literal
	})
}

func (c *checkout) mayBePooled() bool {
	take := c.take.by
	return slices.ContainsFunc(c.events[:take.index], func(e *event) bool {
		return c.reads(e) && e.client != take.client && !c.hasLeft(e.client, take)
	})
}

// connections returns how the app uses them, if the purchase shows that and its driver would pass for the opposite.
func (c *checkout) connections() rules.Connections {
	own := c.take.by.client
	passesForPooled := rules.PassesForPooled(own.driver)
	switch {
	case passesForPooled && c.readsFirst(c.take) && own.opened.After(c.began) && own.isClosedBy(time.Now()) && !c.mayBePooled():
		return rules.Dedicated
	case !passesForPooled && !c.readsFirst(c.take) && c.mayBePooled():
		return rules.Pooled
	}
	return ""
}

// coverage says what one purchase cannot show.
func (c *checkout) coverage() string {
	switch {
	case c.rule.Column == "" && c.rule.Where != "":
		return "The where is from the app's own check. If it names one thing and not a state, group by that column instead."
	case c.rule.Column == "":
		return ""
	case c.rule.Where != "":
		return "It covers only the rows that match where. Leave out any that may be sold with nothing left."
	}
	return "It covers every row. Add a where if some may be sold with nothing left."
}
