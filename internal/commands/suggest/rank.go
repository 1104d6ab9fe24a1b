package suggest

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"stockgate/internal/common/plain"
)

const (
	// enough is how many writes it takes to offer step or connections.
	enough = 20
	// minScore keeps out the columns that nothing but a whole-row save speaks for.
	minScore = 3
)

// weigh adds a signal's points and its sentence, if it holds.
func (r *Rule) weigh(holds bool, points int, sentence string) {
	if holds {
		r.Score += points
		r.Evidence = append(r.Evidence, sentence)
	}
}

func (a *analysis) rank() {
	var found []Rule
	for _, id := range a.counters.Keys() {
		n, _ := a.counters.Peek(id)
		if !n.plausible(id, a.facts(id.table)) {
			continue
		}
		r := n.rule(id, a.defined(id.table))
		if held, ok := a.reservationRule(n, &r); ok {
			found = append(found, held)
		} else if f := a.facts(id.table); !f.madeByApp(id) {
			n.offerOrders(&r, f)
		}
		found = append(found, r)
	}
	for _, id := range a.checks.Keys() {
		k, _ := a.checks.Peek(id)
		found = append(found, a.checkRule(k, id.table))
	}
	found = slices.DeleteFunc(found, func(r Rule) bool { return r.Score < minScore })
	a.fillDatabases(found)
	slices.SortFunc(found, func(x, y Rule) int {
		return cmp.Or(y.Score-x.Score, y.Writes-x.Writes, x.Example.Line-y.Example.Line, strings.Compare(x.Join, y.Join), strings.Compare(x.subject(), y.subject()))
	})
	a.report.Rules = []Rule{}
	seen := map[string]bool{}
	for _, r := range found {
		if seen[r.subject()] {
			continue
		}
		seen[r.subject()] = true
		a.report.Found++
		if r.Rank, r.Mode = a.report.Found, "observe"; a.options.Top == 0 || r.Rank <= a.options.Top {
			a.report.Rules = append(a.report.Rules, r)
		}
	}
}

// subject is equal for rules that a configuration may not have twice.
func (r *Rule) subject() string {
	total := r.Total
	if len(r.OncePer) > 0 {
		total = "COUNT(*)"
	}
	key := strings.Split(strings.ToLower(strings.Join(slices.Concat(r.OncePer, r.Per), "\x00")), "\x00")
	slices.Sort(key)
	return fmt.Sprintf("%q", append(key, r.Database, r.Table, strings.ToLower(r.Column+total+strings.Join(r.During, ",")), r.Where))
}

// fillDatabases serves connections that are older than the log: a table is in
// the only database in which the log shows its name.
func (a *analysis) fillDatabases(found []Rule) {
	homes := map[string][]string{}
	for _, t := range a.tables.Keys() {
		if t.database != "" {
			homes[t.name] = append(homes[t.name], t.database)
		}
	}
	for i := range found {
		r := &found[i]
		switch {
		case r.Database != "":
		case len(homes[r.Table]) == 1:
			r.Database = homes[r.Table][0]
		default:
			r.Advice = append(r.Advice, "The log does not show this table's database. Replace "+unknownDatabase+", or pass --database.")
		}
		if r.orders.name != "" {
			r.Orders = configTable(cmp.Or(r.orders.database, r.Database), r.orders.name)
		}
	}
}

func (n *counter) writes() int { return n.absolute + n.relative }

func (n *counter) plausible(id counterID, f *facts) bool {
	_, compared := f.compared[id.column]
	switch {
	case n.textual > n.writes(), isID(n.spelled):
		return false
	case f.keys[id.column] && id.keyColumn == "" && n.relative == 0 && n.down.count < enough:
		return false
	}
	// An increment that nobody reads or checks cannot go wrong.
	return n.ownRead+n.otherRead > 0 || n.relative > 0 && (n.down.count > 0 || compared)
}

func (f *facts) madeByApp(id counterID) bool { return id.keyColumn == "" && f.inserts*10 >= f.updates }

func (n *counter) rule(id counterID, f *facts) Rule {
	r := Rule{Database: id.table.database, Table: id.table.name, Column: n.spelled, Writes: n.writes(), Example: n.example}
	often := func(count int) bool { return count > 0 && count*4 >= r.Writes }
	mostly := func(count int) bool { return count*4 > r.Writes*3 }
	limit, compared := f.compared[id.column]
	falls := n.down.count > n.up.count
	rises := n.up.count > 0 && !falls
	flag := n.flags == r.Writes
	counts := !flag && (n.relative > 0 || n.down.count+n.up.count > 1 && n.steady())

	r.weigh(true, 0, fmt.Sprintf("%s: %d absolute, %d relative.", plain.Count(r.Writes, "write"), n.absolute, n.relative))
	r.weigh(often(n.ownRead), 2, fmt.Sprintf("%d followed a read on the same connection.", n.ownRead))
	r.weigh(n.otherRead > 0, oneIf(!often(n.ownRead)), fmt.Sprintf("%d followed a read on another connection only.", n.otherRead))
	r.weigh(falls, 1+4*oneIf(counts), fmt.Sprintf("It falls: %d down, %d up.", n.down.count, n.up.count))
	r.weigh(rises, 1+oneIf(counts), fmt.Sprintf("It rises: %d up, %d down.", n.up.count, n.down.count))
	r.weigh(often(n.singledOut), 2, "The app reads it by itself, or sums it.")
	r.weigh(often(n.locked), 2, "The app locks the row to read it.")
	r.weigh(compared && id.keyColumn == "", 1+2*oneIf(limit != ""), "A condition compares it with a bound.")
	r.weigh(often(n.alone), 1, "It is the only number that the write assigns.")
	r.weigh(often(n.sold), 2, "An INSERT, such as an order, goes with the write.")
	r.weigh(n.shared > 0, 1, "Several connections write the same row.")
	r.weigh(flag, -3, "Against: it is only ever set to 0 or 1.")
	r.weigh(often(n.fractions), -2, "Against: it has fractions, as a price has.")
	r.weigh(n.unchanged > 0 && n.down.count+n.up.count == 0, -3, "Against: saves repeat its value, and none changes it.")
	r.weigh(f.madeByApp(id), -3, "Against: the app inserts these rows too, as it does carts and orders.")
	if !falls {
		n.offerMax(&r, limit, f)
	}
	r.weigh(rises && mostly(n.relative) && !compared && !often(n.singledOut) && r.Max == "", -2, "Against: it rises unchecked, as a statistic does.")

	if id.keyColumn != "" && id.where == "" {
		r.Advice = append(r.Advice, "This is a key-value table whose keys may be private. Add a where on "+id.keyColumn+".")
	}
	n.offerConnections(&r)
	n.offerStep(&r)
	n.offerWhere(&r, id)
	return r
}

// lead returns the changes in the usual direction, and the others.
func (n *counter) lead() (usual, others steps) {
	if n.down.count > n.up.count {
		return n.down, n.up
	}
	return n.up, n.down
}

// steady reports whether the column moves one way, as a counter does between restocks.
func (n *counter) steady() bool {
	usual, others := n.lead()
	return others.count*2 <= usual.count
}

// offerConnections takes a long-lived connection that keeps to its own reads
// as proof of nothing, since a pool does that too until it is busy.
func (n *counter) offerConnections(r *Rule) {
	switch h := n.autocommit; {
	case h.writes < enough:
	case h.moved >= 3 && h.moved*20 >= h.writes:
		r.Connections = "pooled"
		r.weigh(true, 0, fmt.Sprintf("connections: of %d writes outside transactions, %d came on another connection than their read.", h.writes, h.moved))
	case h.own == h.writes && h.fresh*10 >= h.writes*9:
		r.Connections = "dedicated"
		r.weigh(true, 0, fmt.Sprintf("connections: all %d writes outside transactions followed their own read, %d on a new connection.", h.writes, h.fresh))
	}
}

func (n *counter) offerStep(r *Rule) {
	usual, others := n.lead()
	switch {
	case n.autocommit.writes == 0 || r.Connections == "dedicated":
	case usual.count >= enough && !usual.varied && others.count*10 <= usual.count:
		r.Step = usual.size
		r.weigh(true, 0, fmt.Sprintf("step: all %d changes in that direction were the same.", usual.count))
		r.Advice = append(r.Advice, "Keep step only if no order can take another amount.")
	case r.Connections == "pooled" && usual.varied:
		r.Advice = append(r.Advice, "A pool writes varying amounts outside transactions, so racing writes would be refused as ambiguous.")
	}
}

// offerWhere takes the conditions that most writes have. One with two values in the log names rows, as a key does.
func (n *counter) offerWhere(r *Rule, id counterID) {
	perColumn := map[string]int{}
	for t := range n.conditions {
		perColumn[t.column]++
	}
	for t, writes := range n.conditions {
		if writes*2 > n.writes() && perColumn[t.column] == 1 && t.column != id.keyColumn {
			r.terms = append(r.terms, t)
		}
	}
	slices.SortFunc(r.terms, func(x, y term) int { return strings.Compare(x.sql, y.sql) })
	if len(r.terms) > 0 {
		r.Advice = append(r.Advice, "The app writes only rows with "+conjunction("", r.terms)+". Take that out of where if other rows need protection too.")
	}
	if id.where != "" {
		r.terms = slices.Insert(r.terms, 0, term{id.keyColumn, id.where})
	}
	r.Where = conjunction("", r.terms)
}
