package turns

import (
	"slices"
	"time"

	"stockgate/rules"
)

// Query describes a SELECT of protected values.
type Query struct {
	// Shape is the statement without its literals.
	Shape string
	// OwnLock marks the app's own locking read.
	OwnLock bool
	// MayWait is false where the app has asked not to wait, or cannot go on to write.
	MayWait bool
	// MayRepeat is set if the read can run again, and would then see the rows as they are.
	MayRepeat bool
}

// Read is one execution of a Query.
//
// A reader must have its turn before it reads, and often only the result says which rows it reads and how
// much is left of them. So the caller queues with the rows that it expects, holds the result back, queues
// with the rows in it, and runs the read again if told to.
type Read struct {
	Query
	holder   *Holder
	shape    shape
	deadline time.Time
	// stale is set when the transaction's snapshot is older than the read, so that a turn would show it nothing new.
	stale bool
	// sentAt is when the latest run began, and zero before the first.
	sentAt time.Time
	// tried has the rows that were dealt with, and opened the turns that began.
	tried  []key
	opened []*turn
	again  bool
	// skipped is a rule whose turn it did not wait out, for fear of a cycle.
	skipped *rules.Rule
}

// Read starts a read. The caller ends it with End.
func (h *Holder) Read(q Query) *Read {
	txn := h.conn.Txn()
	h.reads++
	return &Read{Query: q, holder: h, shape: shapeOf(q.Shape), deadline: time.Now().Add(h.conn.LockWait()),
		stale: txn.Open && txn.Repeatable && txn.HasRead && !q.OwnLock}
}

// Sending is called just before each run of the read.
func (r *Read) Sending() { r.sentAt = time.Now() }

func (r *Read) hasRun() bool { return !r.sentAt.IsZero() }

// Queue waits for the rows' turns. Rows are those that the read is expected to return or, once it has run,
// those that it did. Again says that it must run again. The error is the cause if the wait was cut short.
func (r *Read) Queue(rows []rules.RowRead) (again bool, cause error) {
	if len(rows) > 1 {
		rows = slices.SortedFunc(slices.Values(rows), Order)
	}
	r.again = false
	r.takeResult(rows)
	for _, read := range rows {
		if cause := r.enter(read); cause != nil {
			r.drop(nil)
			return false, cause
		}
	}
	return r.again, nil
}

// QueueForGroups waits for the turns on the groups of totals that the read looks at. It comes before Queue.
func (r *Read) QueueForGroups(groups []rules.RowRead) error {
	if _, cause := r.Queue(groups); cause != nil {
		return cause
	}
	r.show(groups)
	r.opened, r.skipped = nil, nil // no result shows a group, and these turns outlast that
	return nil
}

// End settles the read's turns. Rows are those that the app gets: none if the read failed or was a listing.
func (r *Read) End(rows []rules.RowRead) {
	r.takeResult(rows)
	r.MayRepeat = false
	for _, read := range rows {
		if r.MayWait && byRoom(read.Rule) {
			_ = r.enter(read) // which no longer waits
		}
		if r.OwnLock && r.holder.conn.Txn().Open {
			r.holder.lock(read.Row, byRead)
		}
	}
	r.show(rows)
}

// takeResult ends the turns on rows that the read turned out not to return, and learns the room of those that it did.
func (r *Read) takeResult(rows []rules.RowRead) {
	if !r.hasRun() {
		return
	}
	r.drop(rows)
	asOf := r.sentAt
	if r.stale {
		asOf = time.Time{}
	}
	for _, read := range rows {
		if r.holder.locked[read.Row] != byWrite { // which reads its own value
			r.holder.queues.Learn(read, asOf)
		}
	}
}

func (r *Read) drop(kept []rules.RowRead) {
	why := Moved
	if len(kept) == 0 {
		why = SoldOut
	}
	for _, t := range r.opened {
		if !lists(kept, t.row.key.Row) {
			r.holder.edit(t, func(t *turn) Reason { return t.excuse(why) })
		}
	}
}

func lists(rows []rules.RowRead, id rules.Row) bool {
	return slices.ContainsFunc(rows, func(read rules.RowRead) bool { return read.Row == id })
}

// show notes the values that the app gets.
func (r *Read) show(rows []rules.RowRead) {
	for _, read := range rows {
		if !read.Rule.TakesTurns() {
			continue
		}
		held := false
		r.holder.editOn(read, func(t *turn) Reason {
			if held = true; t.lane == valueReaders && !slices.Contains(r.opened, t) {
				return ""
			}
			if t.setValue(read.Value); read.Spent && t.stage != claimed {
				return t.excuse(SoldOut)
			}
			return ""
		})
		if read.Spent {
			continue
		}
		// A read with a turn is counted when that ends.
		if reads := r.holder.visit(read, r.shape); reads > rereads || reads == 1 && !held {
			row := r.holder.queues.lock(read)
			row.addPoints(r.shape, 1)
			row.mu.Unlock()
		}
	}
}
