package turns

import (
	"slices"
	"time"

	"stockgate/internal/common/audit"
	"stockgate/internal/common/number"
	"stockgate/rules"
)

// nextLine is how long the other rows of a read stay held after a take, in case they are the lines of a basket.
const nextLine = 25 * time.Millisecond

// find returns the turn that a claim or a write on a row belongs to, or nil. In a pool the request may have
// changed connections, so it takes over the oldest that fits best. The row's mutex must be held.
func (h *Holder) find(r *row, pool *Pool, wanted stage) (found *turn) {
	best := 0
	for _, t := range r.turns {
		own, lent := t.Holder == h, pool != nil && t.pool == pool && (t.reads > 0 || t.Rule.IsTotal()) && t.stage <= wanted
		fit := 0
		switch {
		case own && (t.stage == wanted || t.pool == nil):
			fit = 4
		case lent && t.stage == wanted:
			fit = 3
		case lent && own:
			fit = 2
		case lent:
			fit = 1
		}
		if fit > best {
			best, found = fit, t
		}
	}
	if found != nil && found.Holder != h && !found.isAmong(h.shown) {
		pool.lends.Store(true)
	}
	return found
}

// take makes a turn the holder's alone, and stops its clock.
func (h *Holder) take(t *turn) {
	t.Holder, t.pool, h.turns = h, nil, append(without(h.turns, t), t)
	t.stopTimer()
}

// Claim waits until an order for a row may go ahead, and keeps the row's turn for its take. The error is the cause if the wait was cut short.
func (h *Holder) Claim(read rules.RowRead, began time.Time) (cause error) {
	fresh, r := h.newTurn(read), h.Queues.lock(read)
	defer r.Unlock()
	t := h.find(r, fresh.pool, reading)
	if t == nil {
		t, fresh.row, fresh.reads = fresh, r, 1
	} else if t.Wrote {
		return nil
	}
	pool := fresh.pool
	h.take(t)
	t.Orders, t.inTransaction, t.stage = read.Rule.Orders.String(), fresh.inTransaction, reading
	if t.enqueue() {
		_, cause = h.await(t, began, false)
		r.join(t) // it goes ahead all the same
		t.leaveQueue()
	}
	t.pool = pool
	return cause
}

// Refused ends the turn of an order that was not saved, or lets that of a refused write end as no sign of browsing.
func (h *Holder) Refused(rows ...rules.Row) {
	h.edit(func(t *turn) Reason {
		if !slices.Contains(rows, t.Row) {
			return ""
		}
		t.Orders = ""
		return t.excuse(Refused)
	})
}

// Take is a write's part in its turn.
type Take struct {
	Label audit.Room
	// Orders is the table of the turn's claim. Queued is set if the turn has an audit record, of which the write is a part.
	Orders string
	Queued bool
	// IsSmall is set if the row has room for many writes of this size.
	IsSmall bool
	// sums has those in which the row was read.
	sums []rules.RowRead
}

// Write ties a change that moves a row to its turn, which then lasts until the transaction ends.
func (h *Holder) Write(c *rules.Change) (take Take) {
	if !c.Rule.TakesTurns() {
		return take
	}
	pool := h.Pool(c.Target())
	if pool != nil && c.Verdict.Action != rules.Blind {
		pool.byValue.CompareAndSwap(false, c.NeedsBase() && !h.Txn().Open)
		pool.wrote.Store(true)
	}
	r := h.Queues.lock(c.Target())
	r.credit(true)
	size := c.Rule.Takes(c.Verdict.Delta)
	take.Label, take.IsSmall = r.label(), r.isAmple() && size > 0 && r.exceeds(size*float64(narrow.floor))
	t := h.find(r, pool, claimed)
	if t == nil && take.Label == audit.Scarce { // a buyer who had no turn uses up room all the same
		t = h.newTurn(c.Target())
		t.row = r
		r.join(t)
	}
	var from *Read
	if t != nil {
		h.take(t)
		t.stage, t.inTransaction, t.Wrote = pinned, true, true
		from, take.Orders, take.Queued = t.from, t.Orders, t.Queued
	}
	r.Unlock()
	h.each(func(t *turn) { t.follow(c, from) })
	h.lock(c.Row, byWrite)
	h.wrote, take.sums = true, h.creditOthers(c.Row)
	return take
}

// creditOthers is for the other rows of a column that were read before a write: lots, depots, lines and sums. It returns the sums.
func (h *Holder) creditOthers(id rules.Row) (sums []rules.RowRead) {
	done := []key{{Row: id}}
	for _, read := range h.shown {
		if read.Row.Counter != id.Counter || slices.Contains(done, keyOf(read)) {
			continue
		}
		r := h.Queues.lock(read)
		r.credit(false)
		r.Unlock()
		if done = append(done, r.key); r.key.sum {
			sums = append(sums, read)
		}
	}
	h.shown = h.shown[:0]
	return sums
}

// follow tells a turn of its holder's write, which has come from a read that may be nil.
func (t *turn) follow(c *rules.Change, from *Read) {
	switch sameTable := t.Rule.Table == c.Rule.Table; {
	case t.Wrote, t.row.key == keyOf(c.Target()) && t.pool != nil: // that is left for another request of the pool
	case sameTable && (t.Total || t.Row.Key == c.Row.Key): // a sum of the row, or another of its columns
		t.inTransaction, t.Reason = true, moved
	case t.stage == claimed: // another line of the basket, or a row that was only viewed
		t.expireIn(t.patience(), moved)
	case t.from == from && t.Rule.ByRoom():
		t.Reason = moved
	}
}

// Committed moves the room of a written row by a change, which is NULL if its size is not known.
func (q *Queues) Committed(written rules.RowRead, take Take, change number.Number) {
	if !written.Rule.TakesTurns() && written.Rule.Mode != rules.Exempt {
		return
	}
	move := func(read rules.RowRead) {
		r := q.lock(read)
		r.moved(change)
		r.Unlock()
	}
	for _, sum := range take.sums {
		move(sum)
	}
	move(written)
}
