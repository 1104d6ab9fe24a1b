package suggest

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	"stockgate/internal/common/collect"
	"stockgate/internal/common/plain"
)

type checkID struct {
	table table
	// columns has the names of the key, sorted, and summed the column that the look adds up, if any.
	columns, summed string
}

// check is the evidence that the app looks at the rows of a key before it inserts one more.
// Each int counts inserts that followed such a look.
type check struct {
	columns []string
	// during has the start and the end of a booking, if the look compares both.
	during  []string
	example Example
	// terms has the look's further conditions, and filtered is set if it has others that cannot be printed.
	terms    []pin
	filtered bool
	inserts  int
	// counted followed a COUNT or an EXISTS, and not just a read of the row. Tallied followed a COUNT.
	counted, tallied int
	// repeated had a key that was inserted before, and knowing had it although the look came after that insert.
	repeated, knowing int
	// reused had a look that was used before, and negative an amount below 0.
	reused, negative int
}

func (a *analysis) checkInsert(w write) {
	look := a.lookBefore(w)
	if look == nil {
		return
	}
	key, during, id := look.key(w.inserted), interval(look, w.inserted), checkID{table: w.table}
	if len(look.summed) == 1 && pinsColumn(w.inserted, look.summed[0]) {
		id.summed = look.summed[0]
	}
	// Reading a parent's rows and then adding one is no check, and an id is unique already.
	if len(key) == 1 && (!look.counts && id.summed == "" && during == nil || strings.EqualFold(key[0].column, "id")) {
		return
	}
	columns := columnsOf(key)
	id.columns = strings.ToLower(fmt.Sprint(slices.Sorted(slices.Values(columns))))
	k := a.checks.at(id)
	if k.inserts == 0 || look.counts && k.counted == 0 {
		k.columns, k.during, k.terms = columns, during, look.terms
		k.example = Example{look.shape, w.shape(w.All(), 160), a.line}
		further := collect.Where(look.terms, func(t pin) bool { return !pinsColumn(key, t.column) })
		k.filtered = look.conditions > len(key)+len(further)+len(during)
	}
	history := a.rows.at(rowID{check: k, key: fmt.Sprint(key)})
	k.terms = narrowed(k.terms, look.terms, k.inserts)
	k.inserts++
	k.counted += oneIf(look.counts)
	k.tallied += oneIf(look.tallies)
	k.repeated += oneIf(history.writtenBy != 0)
	k.knowing += oneIf(history.writtenBy != 0 && look.number > history.writtenBy)
	k.reused += oneIf(look.usedBy != 0)
	k.negative += oneIf(quantity(valueOf(w.inserted, id.summed)).Sign() < 0)
	history.writtenBy, look.usedBy = a.report.Statements, a.report.Statements
}

// lookBefore picks the read that is most like a check for a new row: a count, a sum or a look at a span of time before
// any other, and then the one with the longest key.
func (a *analysis) lookBefore(w write) (best *read) {
	reads := a.recent(reader{w.connection, w.table}, w.inserted, func(r *read) bool { return r.alone || r.counts || len(r.compared) > 1 })
	if reads == nil && !w.inTransaction() { // A pool may have sent it on another connection.
		reads = a.recent(reader{nil, w.table}, w.inserted, (*read).aggregates)
	}
	most := 0
	for _, r := range reads {
		// A list of states is a condition, where a list of keys is a look at many groups.
		lists := slices.ContainsFunc(r.pins, func(p pin) bool { return valueOf(r.pins, p.column) != p.value && !isState(p.column) })
		agreed := len(r.key(w.inserted))
		if score := agreed + maxColumns*oneIf(r.aggregates() || len(r.compared) > 1); agreed > 0 && !lists && score > most {
			best, most = r, score
		}
	}
	return best
}

// timeText is a date, a time of day, or a Unix time in seconds or milliseconds.
var timeText = regexp.MustCompile(`^(\d{4}-\d\d-\d\d|\d\d:\d\d|\d{10}(\d{3})?$)`)

// interval returns the two times of a new row that its look compares, the earlier first.
func interval(look *read, row []pin) []string {
	times := collect.Where(row, func(field pin) bool {
		return containsFold(look.compared, field.column) && timeText.MatchString(field.value)
	})
	if len(times) != 2 {
		return nil
	}
	slices.SortFunc(times, func(x, y pin) int { return strings.Compare(x.value, y.value) })
	return columnsOf(times)
}

func columnsOf(pins []pin) []string { return collect.Map(pins, func(p pin) string { return p.column }) }

// rule proposes a total if the app lets a key have several rows, and else once_per.
func (k *check) rule(id checkID) Rule {
	// A flag or a state that the new row has too says which rows count, unless nothing else is left of the key.
	key, terms := collect.Where(k.columns, func(name string) bool { return !pinsColumn(k.terms, name) }), k.terms
	if key == nil || id.summed == "" && (k.counted == 0 || !slices.ContainsFunc(key, isID)) {
		key, terms = k.columns, collect.Where(terms, func(t pin) bool { return !containsFold(k.columns, t.column) })
	}
	r := Rule{Database: id.table.database, Table: id.table.name, Where: conjunction(terms), Writes: k.inserts, Example: k.example}
	r.weigh(true, 2, plain.Count(k.inserts, "insert")+" followed a look for the same key.")
	r.weigh(k.counted > 0, 2, "The look only counts rows, or asks whether one exists.")
	r.weigh(id.summed != "", 2, "The look adds up the column that the insert adds to.")
	r.weigh(k.negative > 0, 2, "The app inserts negative amounts, as in a ledger.")
	r.weigh(k.during != nil, 2, "The look compares the start and the end of the new row, as for a booking.")
	r.weigh(len(k.columns) > 1, 1, "The key has several columns.")
	r.weigh(k.inserts >= enough, 1, "The pattern is frequent.")
	r.weigh(k.reused*4 >= k.inserts, -3, "Against: one look leads to several inserts.")
	switch {
	case id.summed != "":
		r.Total, r.Per = "SUM("+SQLName(id.summed)+")", key
	case k.knowing*2 >= k.inserts && k.knowing > 1 && k.tallied > 0 && k.during == nil:
		r.Total, r.Per = "COUNT(*)", key
	default:
		r.OncePer, r.During = key, k.during
		r.weigh(k.during == nil && k.repeated*2 > k.inserts, -1, "Against: most keys are inserted more than once.")
		r.advise(k.during == nil && k.tallied+k.repeated > 0, "If a key may have several rows, up to a limit, write total, per and max in place of once_per.")
	}
	r.advise(k.negative > 0, "The sum may not go below 0. If the ledger does not start from the stock, set min to a subquery for minus that stock.")
	r.advise(r.Total != "" && k.negative == 0, "Set max, or the rule limits nothing. The log does not show the limit.")
	r.advise(k.filtered, "The look has further conditions. Add them to where if some rows do not count.")
	return r
}
