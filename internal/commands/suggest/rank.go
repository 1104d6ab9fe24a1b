package suggest

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"stockgate/internal/common/collect"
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

func (r *Rule) advise(holds bool, sentence string) {
	if holds {
		r.Advice = append(r.Advice, sentence)
	}
}

func (a *analysis) rank() {
	var found []Rule
	for _, id := range a.counters.cache().Keys() {
		if n, use := a.counters.at(id), a.use(id.table, id.column); n.plausible(id, use) {
			found = append(found, n.rule(id, a.tables.at(id.table), use))
		}
	}
	for _, id := range a.checks.cache().Keys() {
		found = append(found, a.checks.at(id).rule(id))
	}
	slices.SortStableFunc(found, func(x, y Rule) int { return cmp.Or(y.Score-x.Score, y.Writes-x.Writes, x.Example.Line-y.Example.Line) })
	// Connections that are older than the log have no database. Their table is in the only one in which the log shows its name.
	homes := map[string][]string{}
	for _, t := range a.tables.cache().Keys() {
		if t.database != "" {
			homes[t.name] = append(homes[t.name], t.database)
		}
	}
	a.report.Rules = []Rule{}
	seen := map[string]bool{}
	for _, r := range found {
		if r.Database == "" && len(homes[r.Table]) == 1 {
			r.Database = homes[r.Table][0]
		}
		if r.Score < minScore || seen[r.subject()] {
			continue
		}
		seen[r.subject()] = true
		r.advise(r.Database == "", "The log does not show this table's database. Replace "+unknownDatabase+", or pass --database.")
		a.report.Found++
		if r.Rank, r.Mode = a.report.Found, "observe"; a.Top == 0 || r.Rank <= a.Top {
			a.report.Rules = append(a.report.Rules, r)
		}
	}
}

// subject is equal for rules that a configuration may not have twice.
func (r *Rule) subject() string {
	key := slices.Sorted(slices.Values(slices.Concat(r.OncePer, r.Per)))
	return strings.ToLower(fmt.Sprintf("%q %q %q", key, r.During, []string{r.Database, r.Table, cmp.Or(r.Column, r.Total, "COUNT(*)"), r.Where}))
}

func (n *counter) plausible(id counterID, use *columnUse) bool {
	if isID(n.spelled) || use.key && id.key.column == "" && n.relative+n.down.count == 0 {
		return false
	}
	// An increment that nobody reads or checks cannot go wrong.
	return n.ownRead+n.otherRead > 0 || n.relative > 0 && (n.down.count > 0 || use.compared)
}

func (n *counter) rule(id counterID, rows *tableUse, use *columnUse) Rule {
	r := Rule{Database: id.table.database, Table: id.table.name, Column: n.spelled, Writes: n.writes, Example: n.example}
	often := func(count int) bool { return count*4 >= n.writes }
	usual, others := n.lead()
	falls, ownColumn, flag := n.down.count > n.up.count, id.key.column == "", n.flags == n.writes
	rises := n.up.count > 0 && !falls
	// A counter moves one way between restocks.
	counts := !flag && (n.relative > 0 || usual.count > 1 && others.count*2 <= usual.count)

	r.weigh(true, 0, fmt.Sprintf("%s: %d absolute, %d relative.", plain.Count(n.writes, "write"), n.writes-n.relative, n.relative))
	r.weigh(often(n.ownRead), 2, fmt.Sprintf("%d followed a read on the same connection.", n.ownRead))
	r.weigh(n.otherRead > 0, oneIf(!often(n.ownRead)), fmt.Sprintf("%d followed a read on another connection only.", n.otherRead))
	r.weigh(falls, 1+4*oneIf(counts), fmt.Sprintf("It falls: %d down, %d up.", n.down.count, n.up.count))
	r.weigh(rises, 1+oneIf(counts), fmt.Sprintf("It rises: %d up, %d down.", n.up.count, n.down.count))
	r.weigh(often(n.singledOut), 2, "The app reads it by itself, or sums it.")
	r.weigh(often(n.locked), 2, "The app locks the row to read it.")
	r.weigh(use.compared && ownColumn, 1+2*oneIf(use.limit != ""), "A condition compares it with a bound.")
	r.weigh(often(n.alone), 1, "It is the only number that the write assigns.")
	r.weigh(often(n.sold), 2, "An INSERT, such as an order, goes with the write.")
	r.weigh(n.shared > 0, 1, "Several connections write the same row.")
	r.weigh(flag, -3, "Against: it is only ever set to 0 or 1.")
	r.weigh(often(n.fractions), -2, "Against: it has fractions, as a price has.")
	r.weigh(n.unchanged > 0 && usual.count == 0, -3, "Against: saves repeat its value, and none changes it.")
	r.weigh(ownColumn && rows.inserts*10 >= rows.updates, -3, "Against: the app inserts these rows too, as it does carts and orders.")
	r.weigh(rises && n.relative*4 > n.writes*3 && !use.compared && !often(n.singledOut) && !often(n.locked), -2, "Against: it rises unchecked, as a statistic does.")

	if use.limit != "" && !falls {
		r.Max = SQLName(use.limit)
	}
	r.advise(r.Max != "", fmt.Sprintf("A condition keeps it below %s. If 0 there means no limit, write max: NULLIF(%[1]s, 0).", r.Max))
	r.advise(r.Max == "" && rises, "If it counts up to a limit, set max.")

	terms := collect.Where(n.terms, func(t pin) bool { return t.column != id.key.column })
	r.advise(terms != nil, "The app writes only rows with "+conjunction(terms)+". Take that out of where if other rows need protection too.")
	r.advise(!ownColumn && id.key.value == "", "This is a key-value table whose keys may be private. Add a where on "+id.key.column+".")
	if id.key.value != "" {
		terms = append([]pin{{id.key.column, "= " + id.key.value}}, terms...)
	}
	r.Where = conjunction(terms)
	n.offerConnections(&r)
	if n.unguarded > 0 && r.Connections != "dedicated" && usual.count >= enough && others.count*10 <= usual.count {
		r.Step = usual.size
	}
	r.advise(!r.Step.IsNull(), fmt.Sprintf("All %d changes in that direction were the same. Keep step only if no order can take another amount.", usual.count))
	return r
}

// offerConnections takes a long-lived connection that keeps to its own reads
// as proof of nothing, since a pool does that too until it is busy.
func (n *counter) offerConnections(r *Rule) {
	switch {
	case n.unguarded < enough:
	case n.moved >= 3 && n.moved*20 >= n.unguarded:
		r.Connections = "pooled"
	case n.own == n.unguarded && n.fresh*10 >= n.unguarded*9:
		r.Connections = "dedicated"
	}
	r.weigh(r.Connections != "", 0, fmt.Sprintf("connections: of %d writes outside transactions, %d came on another connection than their read, and %d on a new one.",
		n.unguarded, n.moved, n.fresh))
}
