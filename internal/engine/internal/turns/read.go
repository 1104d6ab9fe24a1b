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
	// ByKey is set if it asks for each row by a unique key.
	ByKey bool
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
	holder *Holder
	txn    Txn
	// sentAt is when the latest run began, and zero before the first.
	began, sentAt time.Time
	// learnt is set once the rooms in the latest run's result have been taken.
	learnt bool
	// tried has the rows that were dealt with.
	tried        []key
	again, ended bool
}

// Read starts a read. The caller must End it.
func (h *Holder) Read(q Query) *Read {
	return &Read{Query: q, holder: h, txn: h.Txn(), began: time.Now()}
}

// Sending is called just before each run of the read.
func (r *Read) Sending() { r.sentAt, r.learnt = time.Now(), false }

func (r *Read) hasRun() bool { return !r.sentAt.IsZero() }

// isStale reports whether the transaction's snapshot is older than the read, so that a turn would show it nothing new.
func (r *Read) isStale() bool { return r.txn.Open && r.txn.Repeatable && r.txn.HasRead && !r.OwnLock }

// Queue waits for the rows' turns. Rows are the groups of totals that the read looks at, the rows that it is expected
// to return or, once it has run, those that it did. Again says that it must run again. The error is the cause if the wait was cut short.
func (r *Read) Queue(rows []rules.RowRead) (again bool, cause error) {
	r.again = false
	if r.hasRun() {
		r.takeResult(rows)
	}
	if len(rows) > 1 {
		rows = slices.SortedFunc(slices.Values(rows), rules.RowRead.Compare)
	}
	for _, read := range rows {
		if cause := r.enter(read); cause != nil {
			r.takeResult(nil)
			return false, cause
		}
	}
	return r.again, nil
}

// takeResult ends the turns on rows that the read turned out not to return, and learns the room of those that it did.
func (r *Read) takeResult(rows []rules.RowRead) {
	h, asOf, why := r.holder, r.sentAt, moved
	if len(rows) == 0 {
		why = soldOut
	}
	h.edit(func(t *turn) Reason {
		if t.from != r || !showsRoom(t.Rule) || t.isAmong(rows) {
			return ""
		}
		return t.excuse(why)
	})
	if r.learnt {
		return
	}
	r.learnt = true
	if r.isStale() {
		asOf = time.Time{}
	}
	for _, read := range rows {
		if h.locked[read.Row] != byWrite { // which reads its own value
			h.Queues.Learn(read, asOf)
		}
	}
}

func showsRoom(rule *rules.Rule) bool { return rule.Kind().Room() == rules.RoomInResult }

func (t *turn) isAmong(rows []rules.RowRead) bool {
	return slices.ContainsFunc(rows, func(read rules.RowRead) bool { return read.Row == t.Row })
}

// End settles the read's turns. Rows are those that the app gets: none if the read failed or was a listing.
func (r *Read) End(rows []rules.RowRead) {
	h := r.holder
	r.ended = true
	_, _ = r.Queue(rows) // which no longer waits
	for _, read := range rows {
		if r.OwnLock && r.txn.Open {
			h.lock(read.Row, byRead)
		}
		h.edit(func(t *turn) Reason { return t.show(read) })
	}
	r.dropOldViews()
}

// dropOldViews is for a connection that is in flight on more rows than one request buys. The earliest were page views.
func (r *Read) dropOldViews() {
	excess := len(r.holder.turns) - rules.FewRows
	if excess <= 0 {
		return
	}
	r.holder.edit(func(t *turn) Reason {
		if excess == 0 || t.Queued || t.stage != reading || t.from == r || !t.Rule.ByRoom() {
			return ""
		}
		excess--
		return Browsing
	})
}

// show notes a value that the app gets.
func (t *turn) show(read rules.RowRead) Reason {
	if t.row.key != keyOf(read) {
		return ""
	}
	t.Value, t.reads = read.Value, t.reads+1
	switch {
	case t.stage == claimed: // the order may have been declined, and this be the next request
		t.expireIn(t.patience(), Idle)
	case read.Spent:
		return t.excuse(soldOut)
	case t.reads > rereads && t.stage == reading && !t.Rule.AlwaysLock: // a page that keeps reading the row would renew its turn for ever
		return Browsing
	}
	return ""
}

// NeedsRowLocks reports whether the read must be a locking one to see its rows as they are now.
// That is so in lock mode if its snapshot is older than its turn, or if it has gone ahead for fear of a cycle.
func (r *Read) NeedsRowLocks(rows []rules.RowRead) bool {
	return r.holder.has(func(t *turn) bool {
		return !t.Rule.ByRoom() && t.isAmong(rows) && (!t.Queued || !t.fresh && r.txn.Repeatable)
	})
}

// AddedRowLocks ties the read's turns to the transaction, which now holds their rows.
func (r *Read) AddedRowLocks() {
	r.holder.each(func(t *turn) {
		if !t.Rule.ByRoom() && slices.Contains(r.tried, t.row.key) {
			t.stage = pinned
			t.stopTimer()
		}
	})
}
