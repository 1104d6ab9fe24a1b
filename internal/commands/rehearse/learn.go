package rehearse

import (
	"fmt"
	"maps"
	"slices"

	"stockgate/internal/common/collect"
	"stockgate/internal/common/database"
	"stockgate/internal/common/number"
)

const mostTries = 3

// The stock and the amount of each purchase by command. No two are alike, so that little equals one by chance twice.
var stocks, amounts = [mostTries]int64{9, 17, 23}, [mostTries]int64{2, 3, 4}

// learn watches purchases until only one reading of them is left. It ends with one unit for sale.
func (r *rehearsal) learn(browsing *recording) (*checkout, error) {
	var earlier []*checkout
	for try := 0; ; try++ {
		p, err := r.buy(browsing, try)
		if err != nil {
			return nil, err
		}
		limits := p.limits(r.cfg.Rules)
		if limits != nil {
			if err := r.leaveOne(); err != nil {
				return nil, err
			}
		}
		readings, doubt := p.readings(limits, earlier)
		isLast := try == mostTries-1
		if doubt == "" {
			doubt = readings[0].dropUncertainPlans(isLast)
		}
		switch earlier = readings; {
		case doubt == "" && (try > 0 || r.Buy == ""): // it costs a command nothing to confirm it
			return readings[0], nil
		case doubt == "":
		case isLast:
			if r.say("Cannot tell. " + doubt); p.changes != nil {
				r.say("Write the rule from docs/recipes.md, and rehearse with it.")
			}
			return nil, ErrNotSafe
		default:
			r.say("  " + doubt)
		}
	}
}

// restock returns NULL if there is no command for that.
func (r *rehearsal) restock(try int) (stock number.Number, err error) {
	if r.Restock == "" {
		return stock, nil
	}
	stock = number.Int(stocks[try])
	return stock, r.do("--restock", r.Restock, stock, "")
}

// buy has one buyer check out.
func (r *rehearsal) buy(browsing *recording, try int) (p *purchase, err error) {
	p = &purchase{shop: r.recorder.shop, browsing: browsing, units: number.Int(amounts[try])}
	request := "Check out once. If you can, buy 2 or more, and leave 2 or more for sale."
	if try > 0 {
		request = "Restock, and buy again from the start: another number, and with another number left."
	}
	if p.stock, err = r.restock(try); err != nil {
		return nil, err
	}
	if p.recording, err = r.record(nil, func() error { return r.do("--buy", r.Buy, p.units, request) }); err != nil {
		return nil, err
	}
	if p.gatherChanges(); p.unseen != nil {
		r.say(fmt.Sprintf("  The proxy's account cannot see %v. Unless that is a view, run GRANT SELECT ON %s.* TO %s.",
			p.unseen[0], database.Ident(p.unseen[0].Schema), sqlName(r.cfg.Backend.User)))
	}
	if r.Buy == "" && p.changes != nil {
		p.units, err = r.askNumber("  How many did you buy? For a booking, say 1.", 1)
	}
	if r.Restock == "" && p.changes != nil && err == nil {
		p.left, err = r.askNumber("  How many are left for sale? For a booking, say 0.", 0)
	}
	return p, err
}

// readings keeps the limits that have one unit left now. If an earlier purchase has shown some of them, only those remain.
// Doubt says why it is not clear which is the one.
func (p *purchase) readings(limits []*limit, earlier []*checkout) (readings []*checkout, doubt string) {
	switch {
	case len(p.events) == 0:
		return nil, "No SQL came through the proxy. Give the app its address and port; localhost means the server's own socket."
	case len(limits) == 0:
		return nil, fmt.Sprintf("Nothing that the purchase saved moved by %v or by 1 and had as much left as it should, or is a booking that a rule can describe.", p.units)
	}
	var confirmed []*checkout
	for _, l := range limits {
		if room := l.measure(p.shop); room != one && l.room != nil {
			doubt = fmt.Sprintf("The purchase took from %v, but that has %v left now, and not 1.", l, room)
			continue
		}
		if like, found := collect.First(earlier, func(e *checkout) bool { return l.isLike(e.limit) }); found {
			confirmed = append(confirmed, understand(p, l, like))
		} else {
			readings = append(readings, understand(p, l, nil))
		}
	}
	if confirmed != nil {
		readings = confirmed
	}
	switch {
	case readings == nil:
		return nil, doubt
	case len(readings) == 1:
		return readings, ""
	case readings[0].rule.Column != "" && readings[0].rule.Max == "":
		return []*checkout{source(readings)}, ""
	}
	doubt = "Several rules fit so far:"
	for _, c := range readings {
		doubt += "\n" + indent(encode(c.rule.node()))
	}
	return readings, doubt
}

// source picks, of counters that fall together, the one that the others are copies or sums of. That is the
// first to be written, unless a later one's row belongs to that row, as a size belongs to its product.
func source(counters []*checkout) *checkout {
	best := counters[0]
	for _, c := range counters[1:] {
		for _, id := range best.key {
			isCopy := slices.Equal(slices.Collect(maps.Values(c.key)), []string{id})
			if len(best.key) == 1 && c.take.holding(id) != nil && !isCopy {
				best = c
			}
		}
	}
	return best
}

// dropUncertainPlans says which table's columns can still be read in two ways. No race would show which is right,
// so if there are no more purchases to come, neither is tried.
func (c *checkout) dropUncertainPlans(isLast bool) (doubt string) {
	all := slices.Clone(c.plans)
	for _, p := range all {
		isTwin := func(other plan) bool { return other.isReservation() && other[0].Table == p[0].Table }
		if len(collect.Where(all, isTwin)) < 2 {
			continue
		}
		if !isLast {
			return "Two columns of " + p[0].Table + " are equal by chance. Another amount or another product tells them apart."
		}
		c.plans = slices.DeleteFunc(c.plans, isTwin)
	}
	return ""
}
