package suggest

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"stockgate/internal/common/plain"
)

// This file finds shops that save an unpaid order in one request and take its stock in a later one.
// The later request writes a counter and changes the state of a row, the order. An earlier one has
// stored the ids of both in a third table, which therefore has the order's lines.

const (
	// paymentTime is the guess at how long an unpaid order should hold its stock.
	paymentTime = "15 MINUTE"
	// maxHolders bounds the columns that are remembered for one id, and maxSteps the takes and the changes of one unit.
	maxHolders, maxSteps = 64, 16
)

// unit is a transaction, or the statements of one connection between two transactions or pauses.
type unit struct {
	number  int
	takes   []take
	changes []stateChange
}

// reference is a column with the hash of a value.
type reference struct {
	column string
	value  uint64
}

type take struct {
	counter *counter
	sign    int
	table   table
	// keys has what the write, and the reads before it, found the row by.
	keys []reference
}

type stateChange struct {
	table table
	key   reference
	from  state
}

// state is what a unit wrote to a state column.
type state struct {
	column, sql string
	// stamp is the column that got the time along with it. Guessed is set for a default that the log does not show.
	stamp   stamp
	guessed bool
}

type stamp struct {
	column string
	// byApp is set if the time came from the app's clock, and not the server's.
	byApp bool
}

type stateID struct {
	table  table
	column string
	row    uint64
}

// stateHistory has a row's latest state, and the one that it had before the unit that wrote that.
type stateHistory struct {
	unit           int
	latest, before state
}

// holder is a column that a unit first stored some id in.
type holder struct {
	table  table
	column string
	unit   int
}

// reservation ties a counter to the lines and the orders that wait for it.
type reservation struct {
	sign        int
	lines       table
	item, order link
	unpaid      state
}

func (a *analysis) unitOf(c *connection) *unit {
	if c.request.unit == nil {
		c.request.unit = &unit{number: a.report.Statements}
	}
	return c.request.unit
}

// follow notes the ids, the states and the amounts that a write stores.
func (a *analysis) follow(c *connection, s statement, w *write, t table) {
	u, f, when := a.unitOf(c), a.facts(t), s.stampOf(w)
	if len(w.assignments) == 0 {
		f.insertStamp = when
	}
	for _, field := range w.stored() {
		name, text := field.column.spelled, s.text(field.values[0])
		switch {
		case isState(name) && publicValue(name, text) != "":
			a.followState(u, s, w, t, state{column: name, sql: publicValue(name, text), stamp: when})
		case isReference(name):
			a.hold(hashText(text), holder{t, name, u.number})
		case len(w.assignments) == 0 && isAmount(name) && (f.amount == "" || len(name) < len(f.amount)):
			f.amount = name
		}
	}
}

// stored lists the columns that a write gives a literal.
func (w *write) stored() []pinned {
	fields := slices.Clone(w.inserted)
	for _, as := range w.assignments {
		if as.form == absolute && len(as.terms) == 1 {
			fields = append(fields, pinned{as.column, as.terms})
		}
	}
	return fields
}

// stampOf prefers the time of the last change to that of creation, and the server's clock to the app's.
func (s statement) stampOf(w *write) (best stamp) {
	most := 0
	consider := func(name string, byApp bool) {
		if score := 2*stampRank(name) + oneIf(!byApp); score > most {
			best, most = stamp{name, byApp}, score
		}
	}
	for _, c := range w.clocked {
		consider(c.spelled, false)
	}
	for _, field := range w.stored() {
		if stampRank(field.column.spelled) > 0 && isDate(s.text(field.values[0])) {
			consider(field.column.spelled, true)
		}
	}
	return best
}

func (a *analysis) hold(id uint64, h holder) {
	holders := fetch(a.holders, id)
	if !slices.ContainsFunc(*holders, func(old holder) bool { return old.table == h.table && old.column == h.column }) {
		*holders = append((*holders)[max(len(*holders)-maxHolders+1, 0):], h)
	}
}

func (a *analysis) followState(u *unit, s statement, w *write, t table, now state) {
	f, name := a.facts(t), strings.ToLower(now.column)
	if len(w.assignments) == 0 {
		if f.initial == nil {
			f.initial = map[string]state{}
		}
		if len(f.initial) < maxPins {
			f.initial[name] = now
		}
		return
	}
	at := slices.IndexFunc(w.pins, func(p pinned) bool { return isReference(p.column.spelled) && !w.assigns(p.column.name) })
	if at < 0 {
		return
	}
	key := reference{w.pins[at].column.spelled, hashText(s.text(w.pins[at].values[0]))}
	row := fetch(a.states, stateID{t, name, key.value})
	if row.unit != u.number {
		row.unit, row.before = u.number, cmp.Or(row.latest, f.initial[name], a.defaultState(t, now))
	}
	if row.latest = now; row.before.sql == "" || row.before.sql == now.sql {
		return
	}
	change := stateChange{t, key, row.before}
	for _, earlier := range u.takes {
		a.pair(u, earlier, change)
	}
	u.changes = append(u.changes[max(len(u.changes)-maxSteps+1, 0):], change)
}

// defaultState is that of a row whose INSERT names none. With no definition to ask, a number is taken to start at 0.
func (a *analysis) defaultState(t table, like state) state {
	f := a.facts(t)
	if f.inserts == 0 {
		return state{}
	}
	switch column := a.defined(t).column(like.column); {
	case column != nil && column.Default != "" && column.Default != "NULL":
		return state{column: like.column, sql: column.Default, stamp: f.insertStamp}
	case attributeID.MatchString(like.sql):
		return state{column: like.column, sql: "0", stamp: f.insertStamp, guessed: true}
	}
	return state{}
}

func (a *analysis) followTake(n *counter, s statement, e event, as assignment, t table) {
	u, taken := a.unitOf(e.connection), take{counter: n, sign: as.sign, table: t}
	add := func(src *source, pins []pin) {
		for _, p := range pins {
			i := slices.IndexFunc(src.pins, func(named pinned) bool { return named.column.name == p.column })
			if key := (reference{src.pins[i].column.spelled, p.value}); !slices.Contains(taken.keys, key) {
				taken.keys = appendUpTo(taken.keys, maxPins, key)
			}
		}
	}
	add(e.source, s.pins(e.pins))
	for _, r := range e.own {
		add(r.source, r.pins)
	}
	for _, change := range u.changes {
		a.pair(u, taken, change)
	}
	u.takes = append(u.takes[max(len(u.takes)-maxSteps+1, 0):], taken)
}

// pair looks for the lines that lead from an order to the row of a take.
func (a *analysis) pair(u *unit, taken take, change stateChange) {
	holding := func(key reference, parent table) []holder {
		holders, ok := a.holders.Get(key.value)
		if !ok {
			return nil
		}
		return slices.DeleteFunc(slices.Clone(*holders), func(h holder) bool {
			return h.table == taken.table || h.table == change.table || !refersTo(h.column, parent.name, key.column)
		})
	}
	if taken.table == change.table {
		return
	}
	for _, order := range holding(change.key, change.table) {
		for i := 0; i < len(taken.keys) && order.unit != u.number; i++ {
			for _, item := range holding(taken.keys[i], taken.table) {
				if n := taken.counter; item.table == order.table && item.column != order.column {
					r := reservation{taken.sign, item.table, link{item.column, taken.table, taken.keys[i].column}, link{order.column, change.table, change.key.column}, change.from}
					n.reservations = setUpTo(n.reservations, maxSteps, r, n.reservations[r]+1)
				}
			}
		}
	}
}

// reservationRule holds the unpaid orders to what is left of a counter, whose rule is stock.
func (a *analysis) reservationRule(n *counter, stock *Rule) (r Rule, ok bool) {
	sale, room := -1, []string{SQLName(n.spelled)}
	if stock.Max != "" {
		sale, room = 1, []string{stock.Max, SQLName(n.spelled)}
	} else if n.up.count > n.down.count {
		return r, false
	}
	// A cancelled order changes its state too, and moves the counter the other way.
	var best reservation
	rank := func(res reservation) int { return 2*n.reservations[res] + oneIf(a.facts(res.lines).amount != "") }
	for res := range n.reservations {
		if res.sign != -sale && (!ok || cmp.Or(rank(res)-rank(best), strings.Compare(fmt.Sprint(best), fmt.Sprint(res))) > 0) {
			best, ok = res, true
		}
	}
	if !ok {
		return r, false
	}
	lines, order, alias := best.lines, best.order, aliasBeside(best.lines, "o")
	r = Rule{Database: lines.database, Table: lines.name, Total: "COUNT(*)", Per: []string{best.item.column}, Writes: n.reservations[best], Example: stock.Example,
		Join:  fmt.Sprintf("%s %s ON %[2]s.%s = %s.%s", order.parent.from(lines), alias, SQLName(order.key), SQLName(lines.name), SQLName(order.column)),
		Where: fmt.Sprintf("%s.%s = %s", alias, SQLName(best.unpaid.column), best.unpaid.sql),
		Max:   best.item.subquery(lines, "SUM", stock.terms, room...)}
	r.weigh(true, stock.Score, fmt.Sprintf("%s of %s.%s came with a change of %s.%s, in a later request than the one that saved the order's lines.",
		plain.Count(r.Writes, "write"), stock.Table, stock.Column, order.parent.name, best.unpaid.column))
	r.weigh(true, 0, "A refusal there may come after the payment, so this rule keeps unpaid orders from adding up to more than the stock.")
	if amount := a.facts(lines).amount; amount != "" {
		r.Total = "SUM(" + SQLName(amount) + ")"
	} else {
		r.Advice = append(r.Advice, "If a line can have several units, write total: SUM of that column.")
	}
	r.offerExpiry(order.parent.from(lines), alias, best.unpaid)
	return r, true
}

func (r *Rule) offerExpiry(orders, alias string, unpaid state) {
	if unpaid.guessed {
		r.Advice = append(r.Advice, fmt.Sprintf("The INSERT of an order leaves %s at its default, which is taken to be 0.", unpaid.column))
	}
	if unpaid.stamp.column == "" {
		r.Advice = append(r.Advice, "An order that is never paid holds its stock for ever. Add its age to where.")
		return
	}
	now, stamp := "NOW()", SQLName(unpaid.stamp.column)
	if unpaid.stamp.byApp { // whose time zone is not known
		now = fmt.Sprintf("(SELECT MAX(%s) FROM %s)", stamp, orders)
	}
	r.Where += fmt.Sprintf(" AND %s.%s > %s - INTERVAL %s", alias, stamp, now, paymentTime)
	r.Advice = append(r.Advice, "Set the INTERVAL to the longest that a payment may take.")
}

func isDate(text string) bool { return timeText.MatchString(text) && strings.Contains(text, "-") }
