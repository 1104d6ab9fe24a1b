package rehearse

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"stockgate/internal/common/collect"
	"stockgate/internal/common/number"
	"stockgate/rules"
)

// race is how two purchases of the last unit have ended. It compares them with the purchase that ran alone,
// so it need not know whose each statement is.
type race struct {
	*barrier
	run *recording
	// takes counts those that last. Orders counts the finished ones, and drafts has the rest.
	takes, orders int
	drafts        []row
	// counted has the rows of both kinds. One may have been inserted more than once.
	counted []row
	// marked is set if the app has changed a draft's state, as to failed.
	marked bool
	// finished has the states that a finished order has. If there are none, any order counts.
	finished row
	// refusal is the first statement that a rule has stopped, if any.
	refusal *event
	left    number.Number
}

func judge(b *barrier, run *recording) *race {
	r := &race{barrier: b, run: run, left: b.measure(b.shop)}
	if b.order != nil && len(b.lines) > 0 {
		r.finished = b.finishing(b.order, b.lines[0])
	}
	for _, e := range run.events {
		if r.refusal == nil && e.isRefused() && b.isBuyers(e) {
			r.refusal = e
		}
		if b.isTake(e) && b.hasTaken(e) {
			r.takes++
		}
		for _, c := range e.changes {
			if b.order != nil && c.table == b.order.table && c.before == nil && c.lasts() {
				r.countOrder(c)
			}
		}
	}
	if e := b.blocked; r.refusal == nil && e != nil && e.waited && e.outcome != nil && e.outcome.Rows == 0 {
		r.refusal = e // the rule has kept it back until the app's own condition failed
	}
	perBuyer := max(b.countTakes(b.recording), 1)
	if r.takes = (r.takes + perBuyer - 1) / perBuyer; b.order == nil || b.order == b.take {
		r.orders, r.drafts = r.takes, nil
	}
	return r
}

// hasTaken reports whether a take has gone through for good. One that loses another's update changes nothing, and still counts.
func (c *checkout) hasTaken(e *event) bool {
	if e.outcome == nil || !e.committed && c.take.Transactional {
		return false
	}
	isUpsert := e.tree.Sets != nil && e.tree.New != nil // which then reports no rows
	return e.outcome.Rows > 0 || isUpsert && e.outcome.Failure == ""
}

// countTakes counts the statements that look like the take, whatever became of them. One buyer may send several.
func (c *checkout) countTakes(rec *recording) int {
	return len(collect.Where(rec.events, c.isTake))
}

// countOrder looks at an order as it is now.
func (r *race) countOrder(added *change) {
	found := r.shop.find(added.table, added.identity(added.after))
	if found == nil || slices.ContainsFunc(r.counted, func(other row) bool { return maps.Equal(other, found[0]) }) {
		return
	}
	r.counted = append(r.counted, found[0])
	now, marks := found[0], added.newStates(added.after, found[0])
	isFinished := len(r.finished)+len(marks) == 0
	for column, state := range r.finished {
		isFinished = isFinished || now[column] == state
	}
	if isFinished {
		r.orders++
		return
	}
	r.marked = r.marked || len(marks) > 0
	maps.Copy(marks, now.only(slices.Collect(maps.Keys(r.finished))...))
	r.drafts = append(r.drafts, marks)
}

func (r *race) bothOrdered() bool { return r.orders > 1 || r.left.Sign() < 0 }

func (r *race) lastUnit() string {
	switch {
	case r.left.IsNull():
		return fmt.Sprintf("the last unit of %v", r.limit)
	case r.rule.Column != "" && r.rule.Max == "":
		return fmt.Sprintf("the last unit of %v; %s is %v", r.limit, r.rule.Column, r.left)
	case r.rule.OncePer != nil:
		return r.String()
	}
	return fmt.Sprintf("the last unit of %v; that leaves %v", r.limit, r.left)
}

// unraced says why the run proves nothing, and is empty if the buyers did race.
func (r *race) unraced() (outcome, advice string) {
	switch {
	case r.raced():
		return "", ""
	case r.blockedAt != "":
		return "the buyers did not race. The second waited for the first at " + r.blockedAt + ", and came no further.",
			"The app takes a lock of its own there, so this race can show neither a need for a rule nor that one works."
	case r.atGate == 0:
		return "the buyers did not race. Neither reached " + r.gate.label + ".", "Check that one unit is for sale, and that no unpaid order holds it."
	}
	return "the buyers did not race. Only one reached " + r.gate.label + " in time.",
		"They must be two customers, with separate cookies, and the app must serve two requests at once."
}

// withoutRules describes the race with no rule in force.
func (r *race) withoutRules() string {
	switch outcome, _ := r.unraced(); {
	case outcome != "":
		return outcome
	case r.bothOrdered():
		return "both buyers ordered " + r.lastUnit()
	case r.takes == 0:
		return "neither buyer ordered."
	}
	return "one buyer ordered. The app stopped the other by itself."
}

// withRules describes the race under some rules. Advice is empty only if it was safe.
func (r *race) withRules(inForce string) (outcome, advice string) {
	if outcome, advice = r.unraced(); outcome != "" {
		return outcome, advice
	}
	if r.refusal == nil {
		return "no rule fired, and " + r.withoutRules(), r.whyNoRule(inForce)
	}
	stop := r.refusal.label
	const stopEarlier = "Stop the buyer at an earlier statement, with orders or a reservation, and let the take through with on_oversell: allow."
	switch saved := r.saved(); {
	case r.wentOn():
		return "the app ignored the refusal at " + stop + ", and the second buyer went on as the first did.", stopEarlier
	case r.takes == 0 || r.orders == 0:
		return "neither buyer ordered. One was refused at " + stop + ": " + r.refusal.outcome.Failure, "An unfinished order from an earlier try may hold the unit. If none does, look that message up in docs/errors.md."
	case r.orders == 1 && len(r.drafts) > 0 && (r.marked || !r.isTake(r.refusal)):
		outcome = fmt.Sprintf("left only a draft in %s, with %s", r.order.Name.Name, r.drafts[0].join("%s %s", " and ", strings.TrimSpace))
	case saved != nil:
		return fmt.Sprintf("one buyer ordered. The other was stopped at %s, after saving something with %s.", stop, strings.Join(saved, ", ")), stopEarlier
	default:
		outcome = "saved nothing"
	}
	if r.room != nil && r.left != number.Zero {
		return "one buyer ordered " + r.lastUnit() + ", and not 0.", "Something else has changed it meanwhile. Rehearse again."
	}
	return fmt.Sprintf("one buyer ordered. The other was stopped at %s, and %s.", stop, outcome), ""
}

func (r *race) whyNoRule(inForce string) string {
	switch {
	case !r.bothOrdered():
		return "This race shows no need for a rule, and so cannot show that one works."
	case strings.Contains(strings.ToUpper(inForce), "NOW()"):
		return "The app may write times in another time zone than NOW() has. Compare with (SELECT MAX(column) FROM table) instead."
	}
	return "Check that the rule's where covers this product, that its bound is not NULL, and that the app's account is not exempt."
}

// repeated reports whether the race has saved twice what a statement saves for one buyer.
func (r *race) repeated(label string) bool { return r.run.count(label) > r.count(label) }

// saved lists the writes of the refused buyer that have lasted: new rows from the gate on, and whatever else
// its connection does only in a purchase, between its last look at the limit and the refusal.
func (r *race) saved() (labels []string) {
	for _, added := range r.inserts() {
		if r.isOwn(added) && added.by.index >= r.gate.index && r.repeated(added.by.label) {
			labels = append(labels, added.by.label)
		}
	}
	stop := r.events[r.stopAlone()]
	for _, e := range slices.Backward(r.events[:stop.index]) {
		if e.client != stop.client {
			continue
		} else if r.reads(e) {
			break
		}
		if e.tree.New == nil && !r.browsing.hasShape(e) && r.run.savedByShape[e.shape] > r.savedByShape[e.shape] {
			labels = append(labels, e.label)
		}
	}
	if labels == nil && r.orders+len(r.drafts) > 1 && r.order != nil {
		return []string{r.order.by.label}
	}
	return slices.Compact(labels)
}

// stopAlone returns the place of the refused statement in the purchase that ran alone.
func (r *race) stopAlone() int {
	stop := slices.IndexFunc(r.events, func(e *event) bool { return e.label == r.refusal.label && e.changes != nil })
	if stop < 0 || r.isTake(r.refusal) {
		return r.take.by.index
	}
	return stop
}

// wentOn reports whether the refused buyer has done what follows the refusal in a purchase.
func (r *race) wentOn() bool {
	stop := r.stopAlone()
	following := slices.DeleteFunc(r.inserts(), func(c *change) bool { return c.by.index <= stop || c.by.label == r.refusal.label || !r.isOwn(c) })
	reachedTake := stop < r.take.by.index && r.countTakes(r.run) >= 2*r.countTakes(r.recording)
	if r.takes > 1 || r.orders > 1 && len(r.finished) > 0 || reachedTake {
		return true
	}
	return len(following) > 0 && !slices.ContainsFunc(following, func(c *change) bool { return !r.repeated(c.by.label) })
}

// seemsLate reports whether the proxy would warn of the refusal, since its request has saved something else. It cannot tell that in a pool.
func (r *race) seemsLate() bool {
	own := r.refusal.client
	return !rules.PassesForPooled(own.driver) && slices.ContainsFunc(r.run.events, func(e *event) bool {
		return e.client == own && e.hasSaved() && (e.tree.New != nil || e.index > r.refusal.index)
	})
}
