package suggest

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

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
	summed  string
	// during has the start and the end of a booking, if the look compares both.
	during  []string
	example Example
	inserts int
	// counted followed a COUNT or an EXISTS, and not just a read of the row. Tallied followed a COUNT.
	counted, tallied int
	// repeated had a key that was inserted before, and reused had a look that was used before.
	repeated, reused int
	// knowing repeated a key although the look came after the earlier insert.
	knowing int
	// negative had an amount below 0.
	negative int
	// conditions has the look's further conditions, and filtered is set if it has others that cannot be printed.
	conditions commonTerms
	filtered   bool
	parents    []link
}

func (a *analysis) insert(c *connection, s statement, w *write, t table) {
	c.noteInsert()
	if !w.plainInsert {
		return
	}
	row := s.pins(w.inserted)
	look := bestLook(a.recent(reader{c, t}, row), row)
	if look == nil && !c.inTransaction() { // A pool may have sent it on another connection.
		look = bestLook(slices.DeleteFunc(a.recent(reader{nil, t}, row), func(r *read) bool { return !r.aggregates() }), row)
	}
	if look == nil {
		return
	}
	var columns []string
	var key []pin
	var amount pinned
	for i, field := range row {
		if slices.Contains(look.pins, field) && !slices.Contains(key, field) {
			columns, key = append(columns, w.inserted[i].column.spelled), append(key, field)
		} else if look.aggregates() && slices.Contains(look.summed, field.column) {
			amount = w.inserted[i]
		}
	}
	// Reading a parent's rows and then adding one is no check, and an id is unique already.
	during := s.interval(look, w)
	if len(columns) == 0 || len(columns) == 1 && (!look.counts && amount.values == nil && during == nil || strings.EqualFold(columns[0], "id")) {
		return
	}
	names := strings.Fields(strings.ToLower(strings.Join(columns, " ")))
	slices.Sort(names)
	k := fetch(a.checks, checkID{t, strings.Join(names, " "), amount.column.name})
	if k.inserts == 0 || look.counts && k.counted == 0 {
		k.columns, k.summed, k.example = columns, amount.column.spelled, Example{Read: look.shape, Write: s.shape(w.head, 160), Line: a.line}
		k.during, k.conditions = during, commonTerms{}
		further := slices.DeleteFunc(slices.Clone(look.terms), func(t term) bool { return slices.Contains(names, t.column) })
		k.filtered = look.conditions > len(columns)+len(further)+len(k.during)
	}
	if look.aggregates() {
		k.conditions.add(look.terms)
	}
	for i := 0; i < len(key) && k.inserts < enough && look.aggregates(); i++ {
		for _, parent := range a.parentsOf(c, t, columns[i], key[i]) {
			if !slices.Contains(k.parents, parent) {
				k.parents = appendUpTo(k.parents, maxSources, parent)
			}
		}
	}
	history := fetch(a.rows, rowID{check: k, hash: hashPins(key)})
	k.inserts++
	k.counted += oneIf(look.counts)
	k.tallied += oneIf(look.tallies)
	k.repeated += oneIf(history.writer != nil)
	k.knowing += oneIf(history.writer != nil && look.number > history.writtenBy)
	k.reused += oneIf(look.usedBy != 0)
	k.negative += oneIf(amount.values != nil && quantity(s.text(amount.values[0])).Sign() < 0)
	history.writer, history.writtenBy, look.usedBy = c, a.report.Statements, a.report.Statements
}

// bestLook picks the read that is most like a check for the row: a count, a sum or a look at a span of time before
// any other, and then the one with the longest key.
func bestLook(reads []*read, row []pin) (best *read) {
	most := 0
	for _, r := range reads {
		agreed := r.agreement(row)
		// A list of states is a condition, where a list of keys is a look at many groups.
		lists := slices.ContainsFunc(r.source.pins, func(p pinned) bool { return len(p.values) > 1 && !isState(p.column.spelled) })
		if agreed == 0 || lists || !r.alone && !r.counts && len(r.compared) < 2 {
			continue
		}
		if score := agreed + maxPins*oneIf(r.aggregates() || len(r.compared) > 1); score > most {
			best, most = r, score
		}
	}
	return best
}

// interval returns the two times of a new row that its look compares, the earlier first.
func (s statement) interval(look *read, w *write) []string {
	dates := slices.DeleteFunc(slices.Clone(w.inserted), func(field pinned) bool {
		return !timeText.MatchString(s.text(field.values[0])) || !slices.ContainsFunc(look.compared, func(c comparison) bool { return c.column == field.column.name })
	})
	if len(dates) != 2 {
		return nil
	}
	slices.SortFunc(dates, func(x, y pinned) int { return strings.Compare(s.text(x.values[0]), s.text(y.values[0])) })
	return []string{dates[0].column.spelled, dates[1].column.spelled}
}

// timeText is a date, a time of day, or a Unix time in seconds or milliseconds.
var timeText = regexp.MustCompile(`^(\d{4}-\d\d-\d\d|\d\d:\d\d|\d{10}(\d{3})?$)`)

// checkRule proposes a total if the app lets a key have several rows, and else once_per.
func (a *analysis) checkRule(k *check, t table) Rule {
	r := Rule{Database: t.database, Table: t.name, Writes: k.inserts, Example: k.example}
	terms := k.conditions.terms
	// A flag or a state that the new row has too says which rows count, unless nothing else is left of the key.
	key := slices.DeleteFunc(slices.Clone(k.columns), func(name string) bool {
		return slices.ContainsFunc(terms, func(t term) bool { return strings.EqualFold(t.column, name) })
	})
	if len(key) == 0 || k.summed == "" && !slices.ContainsFunc(key, isID) {
		key, terms = k.columns, slices.DeleteFunc(slices.Clone(terms), func(t term) bool { return containsFold(k.columns, t.column) })
	}
	r.Where = conjunction("", terms)
	parents := slices.DeleteFunc(slices.Clone(k.parents), func(l link) bool { return !slices.Contains(key, l.column) })
	limit, limits := a.limitIn(parents, t)
	many := k.knowing*2 >= k.inserts && k.knowing > 1 || len(key) == 1 && len(limits) > 0

	r.weigh(true, 2, plain.Count(k.inserts, "insert")+" followed a look for the same key.")
	r.weigh(k.counted > 0, 2, "The look only counts rows, or asks whether one exists.")
	r.weigh(k.summed != "", 2, "The look adds up the column that the insert adds to.")
	r.weigh(len(k.columns) > 1, 1, "The key has several columns.")
	r.weigh(k.inserts >= enough, 1, "The pattern is frequent.")
	r.weigh(k.reused*4 >= k.inserts, -3, "Against: one look leads to several inserts.")
	switch {
	case k.summed != "" && k.negative > 0:
		r.Total, r.Per = "SUM("+SQLName(k.summed)+")", key
		r.weigh(true, 2, "The app inserts negative amounts, as in a ledger.")
		r.Advice = append(r.Advice, "The sum may not go below 0. If the ledger does not start from the stock, set min to a subquery for minus that stock.")
	case k.summed != "":
		r.Total, r.Per = "SUM("+SQLName(k.summed)+")", key
		r.offerLimit(limit, limits)
	case many && k.tallied > 0 && k.during == nil:
		r.Total, r.Per = "COUNT(*)", key
		r.offerLimit(limit, limits)
	case k.during != nil:
		r.OncePer, r.During = key, k.during
		r.weigh(true, 2, "The look compares the start and the end of the new row, as for a booking.")
	default:
		r.OncePer = key
		r.weigh(k.repeated*2 > k.inserts, -1, "Against: most keys are inserted more than once.")
		if k.repeated > 0 {
			r.Advice = append(r.Advice, plain.Count(k.repeated, "insert")+" repeated a key: a race, a retry, or a limit above one, which takes total, per and max.")
		}
	}
	if k.filtered {
		r.Advice = append(r.Advice, "The look has further conditions. Add them to where if some rows do not count.")
	}
	return r
}

func (r *Rule) offerLimit(subquery string, candidates []string) {
	switch r.Max = subquery; {
	case subquery != "":
		r.weigh(true, 2, fmt.Sprintf("The app reads %s for the same key, which is named like its limit.", candidates[0]))
		r.Advice = append(r.Advice, "If 0 there means no limit, wrap max in NULLIF(…, 0).")
	case len(candidates) > 0:
		r.Advice = append(r.Advice, "Set max, or the rule limits nothing. The limit may be "+strings.Join(candidates, " or ")+".")
	default:
		r.Advice = append(r.Advice, "Set max, or the rule limits nothing. The log does not show the limit.")
	}
}

func containsFold(names []string, name string) bool {
	return slices.ContainsFunc(names, func(n string) bool { return strings.EqualFold(n, name) })
}
