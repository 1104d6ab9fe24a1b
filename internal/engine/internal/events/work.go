package events

import (
	"cmp"
	"slices"
	"time"

	"stockgate/internal/common/audit"
)

const (
	// A checkout inserts its order and then lines, addresses and payments.
	keptWork = 32
	workLife = time.Minute
)

// Work is what a purchase has done before a refusal, which a rollback may not undo: the ids that it has inserted, by
// which an operator finds its order, and the stock that it has taken for other lines. It outlasts pings and
// payments, so it goes by repetition: nothing is decided by it.
type Work struct {
	ids   []audit.Inserted
	takes []audit.Taken
	// first is the table of the first of ids, and at the time of the latest entry.
	first string
	at    time.Time
}

// next starts afresh if a new purchase has begun, or the last is old.
func (w *Work) next(begun bool) {
	if begun || time.Since(w.at) > workLife {
		w.ids, w.takes, w.first = w.ids[:0], w.takes[:0], ""
	}
	w.at = time.Now()
}

// Inserted notes a new row. After a take, one in the table that the purchase began with starts the next purchase.
func (w *Work) Inserted(table string, id uint64) {
	w.next(len(w.takes) > 0 && table == w.first)
	w.ids, w.first = append(w.ids[max(len(w.ids)-keptWork+1, 0):], audit.Inserted{Table: table, ID: id}), cmp.Or(w.first, table)
}

// Took notes a committed write. A second one to the same row starts the next purchase.
func (w *Work) Took(r *audit.Record) {
	w.next(slices.ContainsFunc(w.takes, func(t audit.Taken) bool { return t.Rule == r.Rule && slices.Equal(t.Key, r.Key) }))
	w.takes = append(w.takes[max(len(w.takes)-keptWork+1, 0):], audit.Taken{Rule: r.Rule, Key: r.Key, Change: r.Change})
}

// List puts the work into a refusal's record.
func (w *Work) List(r *audit.Record) {
	w.next(false)
	r.Inserted, r.Taken = append(r.Inserted, w.ids...), append(r.Taken, w.takes...)
}
