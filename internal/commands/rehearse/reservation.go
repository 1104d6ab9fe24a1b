package rehearse

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"stockgate/internal/common/collect"
	"stockgate/internal/sqlsyntax"
	"stockgate/rules/schema"
)

// A reservation is a row that holds its units from before the order counts until the take. The hold must end by a
// write that comes with the take or after it, and by itself if that never comes. Each function here returns one rule
// for each reading of the columns, so more than one means doubt.

const unpaidFor, checkoutTakes = 15 * time.Minute, 30 * time.Second

// ownReservations is for a line that the app deletes once it has taken the units.
func (c *checkout) ownReservations(line *change) []rule {
	return c.reserving(line, "", c.release(line, line, ""), "A row holds its units until they are taken, for at most 15 minutes.")
}

// unfinishedOrders is for a line whose order changes its state once the units are taken.
func (c *checkout) unfinishedOrders(line *change) (found []rule) {
	if parent := c.parentOf(line); parent != nil {
		for _, l := range c.references(line, parent) {
			found = append(found, c.reserving(line, l.join(line, parent), c.release(parent, line, "o."),
				"An unfinished order holds its units for at most 15 minutes, even if its buyer has left.")...)
		}
	}
	return found
}

// orderedCarts is for a cart's row that is deleted after the take. The order has no lines yet, so it holds what is in its customer's cart.
func (c *checkout) orderedCarts(removal *change) (found []rule) {
	recent := recent(c.order, "o.", checkoutTakes)
	// If the newest order told the time, its customer's next cart would count too.
	if removal.after != nil || !c.comesWithTake(removal) || strings.Contains(recent, "(SELECT") {
		return nil
	}
	cart := &change{table: removal.table, after: removal.before}
	for _, column := range cart.Columns {
		value, known := cart.after[column.Name]
		for _, to := range c.order.holding(value) {
			if known && !column.AutoIncrement && cart.isIndexed(column.Name) && c.order.isIndexed(to) {
				found = append(found, c.reserving(cart, link{column.Name, to}.join(cart, c.order), recent,
					"A new order holds what is in its customer's cart, until that is emptied.")...)
			}
		}
	}
	return found
}

func (l link) join(line, parent *change) string {
	return fmt.Sprintf("%s o ON o.%s = %s", parent.sql(), sqlName(l.to), line.qualified(l.from))
}

// reserving returns the rules under which the rows like a line that meet a condition hold no more than is left. There are none without a condition.
func (c *checkout) reserving(line *change, join, where, why string) (found []rule) {
	if where == "" || c.rule.OncePer != nil {
		return nil
	}
	totals := []string{"COUNT(*)"}
	if c.used == c.units {
		totals = nil
		for _, amount := range c.amounts(line) {
			totals = append(totals, "SUM("+sqlName(amount)+")")
		}
	}
	for _, total := range totals {
		for _, links := range c.keysIn(line) {
			held, key := rule{Table: line.spelled(), Total: total, Join: join, Where: where, Wait: "10s", why: why}, row{}
			if c.marker == "" { // a part of the key that the line lacks stays as it was in the purchase
				key = c.key.literals()
			}
			for _, l := range links {
				held.Per, key[l.to] = append(held.Per, l.from), line.qualified(l.from)
			}
			if held.Max = c.room(key); len(key) > len(links) {
				held.why += "\nIts max names one part of the key, so rows with another there have no limit."
			}
			found = append(found, held)
		}
	}
	return found
}

// keysIn returns each way in which a line may name the limit's row, with one link for each column of that row.
func (c *checkout) keysIn(line *change) [][]link {
	all := c.naming(line)
	ways := [][]link{nil}
	for _, column := range c.take.Columns {
		var longer [][]link
		for _, l := range collect.Where(all, func(l link) bool { return l.to == column.Name }) {
			for _, way := range ways {
				longer = append(longer, append(slices.Clone(way), l))
			}
		}
		if longer != nil {
			ways = longer
		}
	}
	return collect.Where(ways, func(way []link) bool { return way != nil })
}

// comesWithTake reports whether a change is in the take's transaction, or later in its request as far as the connections show.
func (c *checkout) comesWithTake(other *change) bool {
	take := c.take.by
	return other.by.txn == take.txn || other.by.index > take.index && !c.hasLeft(take.client, other.by)
}

// release returns the condition under which a row still holds a line's units, or "" if the purchase shows none.
func (c *checkout) release(holder, line *change, alias string) string {
	recent := recent(holder, alias, unpaidFor)
	history := c.later(holder, line)
	for i, update := range history {
		if recent == "" || !c.comesWithTake(update) {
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
	if states = slices.Compact(states); len(states) == 1 {
		return " = " + states[0]
	}
	return " IN (" + strings.Join(states, ", ") + ")"
}

// recent returns the condition for rows that are younger than age, or "" if the row has no time of its INSERT.
// If the app has written that by its own clock, the newest row tells the time, whatever the zone.
func recent(added *change, alias string, age time.Duration) (condition string) {
	var latest time.Time
	for _, column := range added.Columns {
		value, name := added.after[column.Name], sqlName(column.Name)
		at, _ := time.Parse(time.DateTime, value) // which leaves the zero time for anything else
		now, interval := "NOW()", fmt.Sprintf("INTERVAL %v SECOND", age.Seconds())
		if seconds, err := strconv.ParseInt(value, 10, 64); err == nil && column.Kind == schema.Integer {
			at, now, interval = time.Unix(seconds, 0), "UNIX_TIMESTAMP()", fmt.Sprint(age.Seconds())
		} else if !added.isServerTime(column.Name) {
			now = fmt.Sprintf("(SELECT MAX(%s) FROM %s)", name, added.sql())
		}
		// It differs from our clock by a time zone, or by a round time for which the app holds the units.
		offset := at.Sub(added.by.began)
		if offset.Abs() < 15*time.Hour && (offset-offset.Round(5*time.Minute)).Abs() < time.Minute && !at.Before(latest) {
			latest, condition = at, fmt.Sprintf("%s%s > %s - %s", alias, name, now, interval)
		}
	}
	return condition
}

// isServerTime reports whether the INSERT has left a column to NOW(), or to its default.
func (c *change) isServerTime(column string) bool {
	for _, values := range newRows(c.by.statement, c.table) {
		if e := values[column]; e != nil {
			return e.Is(sqlsyntax.Function, "now", "current_timestamp") || e.Is(sqlsyntax.Keyword, "current_timestamp", "default")
		}
	}
	return true
}
