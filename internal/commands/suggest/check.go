package suggest

import (
	"slices"
	"strings"
)

type checkID struct {
	table table
	// columns has the names of the key, sorted.
	columns string
}

// check is the evidence that the app looks for a key before it inserts it.
// Each int counts inserts that followed such a look.
type check struct {
	columns []string
	example Example
	inserts int
	// counted followed a COUNT or an EXISTS, and not just a read of the row.
	counted int
	// repeated had a key that was inserted before, and reused had a look that was used before.
	repeated, reused int
	filtered         bool
}

func (a *analysis) insert(c *connection, s statement, w *write, t table) {
	c.noteInsert()
	if !w.plainInsert {
		return
	}
	row := s.pins(w.inserted)
	look := bestLook(a.recent(reader{c, t}, row), row)
	if look == nil && !c.inTransaction() { // A pool may have sent it on another connection.
		look = bestLook(slices.DeleteFunc(a.recent(reader{nil, t}, row), func(r *read) bool { return !r.counts }), row)
	}
	if look == nil {
		return
	}
	var columns []string
	var key []pin
	for i, field := range row {
		if slices.Contains(look.pins, field) && !slices.Contains(key, field) {
			columns, key = append(columns, w.inserted[i].column.spelled), append(key, field)
		}
	}
	// Reading a parent's rows and then adding one is no check, and an id is unique already.
	if len(columns) == 0 || len(columns) == 1 && (!look.counts || strings.EqualFold(columns[0], "id")) {
		return
	}
	names := strings.Fields(strings.ToLower(strings.Join(columns, " ")))
	slices.Sort(names)
	k := fetch(a.checks, checkID{t, strings.Join(names, " ")})
	if k.inserts == 0 || look.counts && k.counted == 0 {
		k.columns, k.example = columns, Example{Read: look.shape, Write: s.shape(w.head, 160), Line: a.line}
		k.filtered = look.filtered || len(look.source.pins) > len(columns)
	}
	history := fetch(a.rows, rowID{check: k, hash: hashPins(key)})
	k.inserts++
	k.counted += oneIf(look.counts)
	k.repeated += oneIf(history.writer != nil)
	k.reused += oneIf(look.usedBy != 0)
	history.writer, look.usedBy = c, a.report.Statements
}

// bestLook picks the read that is most like a check for the row: a count before
// any other, and then the one with the longest key.
func bestLook(reads []*read, row []pin) (best *read) {
	most := 0
	for _, r := range reads {
		agreed := r.agreement(row)
		if agreed == 0 || len(r.pins) > len(r.source.pins) || !r.alone && !r.counts {
			continue
		}
		if score := agreed + maxPins*oneIf(r.counts); score > most {
			best, most = r, score
		}
	}
	return best
}
