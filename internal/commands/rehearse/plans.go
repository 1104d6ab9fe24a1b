package rehearse

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"stockgate/rules"
	"stockgate/rules/schema"
)

// makePlans returns the rules to try, the gentlest first. If the order is committed before the take, a refusal of the take
// comes too late, so the buyer is stopped at a reservation or at the order itself.
func (c *checkout) makePlans() (plans []plan) {
	if c.room == nil {
		return nil
	}
	plain := c.rule
	plain.Connections = string(c.connections())
	var late []plan
	for _, line := range c.lines {
		if !c.isCommittedFirst(line) {
			continue
		}
		for _, held := range c.reservations(line) {
			books := plain
			books.Mode, books.OnOversell = string(rules.Rewrite), "allow"
			books.why = "The take comes too late to refuse, so this only keeps the count true."
			if held.Join == "" { // the app's own
				plans = append(plans, plan{held, books})
			} else {
				late = append(late, plan{held, books})
			}
		}
	}
	if c.isCommittedFirst(c.order) && plain.Column != "" && (c.readsFirst(c.order) || c.mayBePooled()) {
		claim := plain
		claim.Orders, claim.ZeroRows = c.order.spelled(), "refuse"
		claim.why = "The order is committed before the take, so it is refused if the stock has gone."
		plans = append(plans, plan{claim})
	}
	return append(append(plans, late...), plan{plain})
}

func (c *checkout) mayBePooled() bool {
	take := c.take.by
	return slices.ContainsFunc(c.events[:take.index], func(e *event) bool {
		return c.reads(e) && e.client != take.client && !e.client.isClosedBy(take.began)
	})
}

// connections returns how the app uses them, if the purchase shows that and its driver would pass for the opposite.
func (c *checkout) connections() rules.Connections {
	own := c.take.by.client
	passesForPooled := rules.PassesForPooled(own.driver)
	switch {
	case c.rule.Column == "":
	case passesForPooled && c.readsFirst(c.take) && own.opened.After(c.began) && own.isClosedBy(time.Now()) && !c.mayBePooled():
		return rules.Dedicated
	case !passesForPooled && !c.readsFirst(c.take) && c.mayBePooled():
		return rules.Pooled
	}
	return ""
}

// reservations returns a rule under which a line holds its units from its INSERT until the take. There is one for each
// reading of the line's columns. The hold must end by a write that comes with the take or after it, and by itself if that never comes.
func (c *checkout) reservations(line *change) (found []rule) {
	held := rule{Table: line.spelled(), Wait: "5s", InTime: true,
		why: "A row here holds its units until they are taken, for at most 15 minutes. A buyer who does not fit is stopped at it."}
	wheres := []string{c.release(line, line, "")}
	joins := []string{""}
	if parent := c.parentOf(line); wheres[0] == "" && parent != nil {
		wheres, joins = nil, nil
		for _, l := range c.references(line, parent) {
			wheres = append(wheres, c.release(parent, line, "o."))
			joins = append(joins, fmt.Sprintf("%s o ON o.%s = %s.%s", parent.sql(), sqlName(l.to), sqlName(line.Name.Name), sqlName(l.from)))
		}
	}
	totals := []string{"COUNT(*)"}
	if c.used == c.units {
		totals = nil
		for _, amount := range c.amounts(line) {
			totals = append(totals, "SUM("+sqlName(amount)+")")
		}
	}
	for i := range wheres {
		for _, total := range totals {
			for _, l := range c.naming(line) {
				held.Join, held.Where, held.Total, held.Per = joins[i], wheres[i], total, []string{l.from}
				held.Max = c.room(row{l.to: sqlName(line.Name.Name) + "." + sqlName(l.from)})
				if held.Where != "" && (c.rule.Column != "" || len(c.key) == 1 && c.rule.OncePer == nil) {
					found = append(found, held)
				}
			}
		}
	}
	return found
}

// release returns the condition under which a row still holds a line's units, or "" if the purchase shows none.
func (c *checkout) release(holder, line *change, alias string) string {
	recent := recent(holder, alias)
	history := c.later(holder, line)
	for i, update := range history {
		if recent == "" || update.by.index < c.take.by.index && update.by.txn != c.take.by.txn {
			continue
		}
		if update.after == nil {
			return recent
		}
		for _, column := range holder.Columns {
			if state := unfinished(&column, history[:i+1]); state != "" {
				return and(alias+sqlName(column.Name)+state, recent)
			}
		}
	}
	return ""
}

// unfinished returns the test for the states that a column has before the last of some updates, which gives it a new one.
func unfinished(column *schema.Column, updates []*change) string {
	last := updates[len(updates)-1]
	final, isSet := last.after[column.Name]
	if _, wasSet := last.before[column.Name]; isSet && !wasSet {
		return " IS NULL"
	}
	var states []string
	for _, update := range updates {
		state := update.before[column.Name]
		if state == final || !isState(column, state) {
			return ""
		}
		states = append(states, literal(state))
	}
	return " IN (" + strings.Join(slices.Compact(states), ", ") + ")"
}

// recent returns the condition for rows of the last 15 minutes. The newest row tells the time, so it holds in any time zone.
func recent(added *change, alias string) (condition string) {
	var latest time.Time
	for _, column := range added.Columns {
		value := added.after[column.Name]
		at, _ := time.Parse(time.DateTime, value) // which leaves the zero time for anything else
		interval := "INTERVAL 15 MINUTE"
		if seconds, err := strconv.ParseInt(value, 10, 64); err == nil && len(value) == 10 {
			at, interval = time.Unix(seconds, 0), "900"
		}
		// A clock differs from ours by a time zone, or by a round time for which the app holds the units.
		offset := at.Sub(added.by.began)
		if offset.Abs() < 15*time.Hour && (offset-offset.Round(5*time.Minute)).Abs() < time.Minute && !at.Before(latest) {
			name := sqlName(column.Name)
			latest, condition = at, fmt.Sprintf("%s%s > (SELECT MAX(%s) FROM %s) - %s", alias, name, name, added.sql(), interval)
		}
	}
	return condition
}
