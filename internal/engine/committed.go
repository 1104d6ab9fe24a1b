package engine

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

// committedWork is what a request has done before a refusal, which a rollback may not undo: the ids that it
// has inserted, by which an operator finds its order, and the stock that it has taken for other lines.
type committedWork struct {
	ids   []audit.Inserted
	takes []audit.Taken
	// first is the table of the first of ids, and at the time of the latest entry.
	first string
	at    time.Time
}

// next starts afresh if the last request seems to be over.
func (w *committedWork) next(repeats bool) {
	if now := time.Now(); repeats || now.Sub(w.at) > workLife {
		w.ids, w.takes, w.first = w.ids[:0], w.takes[:0], ""
	}
	w.at = time.Now()
}

// inserted takes a row in the table that the last purchase began with for the next one's.
func (w *committedWork) inserted(table string, id uint64) {
	if id != 0 {
		w.next(len(w.takes) > 0 && table == w.first)
		w.ids, w.first = append(w.ids[max(len(w.ids)-keptWork+1, 0):], audit.Inserted{Table: table, ID: id}), cmp.Or(w.first, table)
	}
}

// took takes a second write to a row for the next request's.
func (w *committedWork) took(r audit.Record) {
	w.next(slices.ContainsFunc(w.takes, func(t audit.Taken) bool { return t.Rule == r.Rule && slices.Equal(t.Key, r.Key) }))
	w.takes = append(w.takes[max(len(w.takes)-keptWork+1, 0):], audit.Taken{Rule: r.Rule, Key: r.Key, Change: r.Change})
}

// recent returns both, oldest first.
func (w *committedWork) recent() ([]audit.Inserted, []audit.Taken) {
	w.next(false)
	return append([]audit.Inserted(nil), w.ids...), append([]audit.Taken(nil), w.takes...)
}
