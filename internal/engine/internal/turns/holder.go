package turns

import (
	"context"
	"slices"
	"time"

	"stockgate/internal/common/audit"
	"stockgate/internal/common/number"
	"stockgate/rules"
)

// nextLine is how long the other rows of a read stay held after a take, in case they are the lines of a basket.
const nextLine = 25 * time.Millisecond

// Holder is one connection's turns. It belongs to that connection's goroutine.
type Holder struct {
	// Account, Client and Connection are for the caller, to tell holders apart.
	Account, Client string
	Connection      uint32

	queues *Queues
	conn   Conn
	// poolOf returns nil unless the connection is a pool's under a rule.
	poolOf func(rules.RowRead) *Pool
	// ended gets each turn that the queue has let in. One that has had a write ends on the holder's goroutine, and others on any.
	ended func(Summary)

	// turns may list some that have ended, or passed to another holder.
	turns  []*turn
	visits []visit
	reads  uint64
	// locked has the rows that the transaction has locked in the server, and wrote is set once it has moved one.
	locked map[rules.Row]lockedBy
	wrote  bool
	added  addedLocks
}

type lockedBy uint8

const (
	byRead lockedBy = iota + 1
	byWrite
)

// Holder starts a connection's turns. The caller must Release them.
func (q *Queues) Holder(conn Conn, poolOf func(rules.RowRead) *Pool, ended func(Summary)) *Holder {
	return &Holder{queues: q, conn: conn, poolOf: poolOf, ended: ended}
}

func (h *Holder) lock(id rules.Row, by lockedBy) {
	if h.locked == nil {
		h.locked = map[rules.Row]lockedBy{}
	}
	h.locked[id] = max(h.locked[id], by)
}

// HasLocked reports whether the transaction holds a row's lock in the server.
func (h *Holder) HasLocked(id rules.Row) bool { return h.locked[id] != 0 }

// edit is turn.edit, if the turn is still the holder's. It reports whether it is afterwards.
func (h *Holder) edit(t *turn, f func(*turn) Reason) (kept bool) {
	t.edit(func(t *turn) (why Reason) {
		if t.Holder == h {
			why = f(t)
			kept = why == ""
		}
		return why
	})
	return kept
}

func (h *Holder) editAll(f func(*turn) Reason) {
	h.turns = slices.DeleteFunc(h.turns, func(t *turn) bool { return !h.edit(t, f) })
}

func (h *Holder) editOn(read rules.RowRead, f func(*turn) Reason) {
	h.turns = slices.DeleteFunc(h.turns, func(t *turn) bool { return t.row.key == keyOf(read) && !h.edit(t, f) })
}

func (h *Holder) each(f func(*turn)) {
	h.editAll(func(t *turn) Reason {
		f(t)
		return ""
	})
}

// HasTurn reports whether a queue has let the connection in.
func (h *Holder) HasTurn() (has bool) {
	h.each(func(t *turn) { has = has || t.queued })
	return has
}

// BeginCommand stops the clocks of a holder that is no longer idle, but for that of locks.wait.
func (h *Holder) BeginCommand() {
	h.each(func(t *turn) {
		switch {
		case !t.renews():
		case t.inTransaction || t.due.IsZero():
			t.stopTimer()
		default:
			t.expireAt(t.Start.Add(h.conn.LockWait()), Waited)
		}
	})
}

// EndCommand starts the clocks of the turns that wait for their write.
func (h *Holder) EndCommand() { h.each(func(t *turn) { t.startTimer(h.conn.LockWait()) }) }

// Room asks the server about a row, and learns from the answer.
func (h *Holder) Room(read rules.RowRead) (room float64, ok bool) {
	if read.Total || read.Rule.Kind().Room() == rules.RoomForOne {
		return 0, false
	}
	asOf := time.Now()
	if read.Room, ok = h.conn.Room(read); ok {
		h.queues.Learn(read, asOf)
	}
	return read.Room, ok
}

// Wait is the connection's.
func (h *Holder) Wait(call func(context.Context)) error { return h.conn.Wait(call) }

// isSpent asks the server whether a row has nothing left, unless the app's own read is about to show that.
func (h *Holder) isSpent(read rules.RowRead) bool {
	if showsRoom(read.Rule) {
		return false
	}
	room, ok := h.Room(read)
	return ok && room <= 0
}

// find returns the turn that a claim or a write on a row belongs to, or nil. In a pool it takes over the oldest
// at the wanted stage, since the request may have changed connections. The row's mutex must be held.
func (h *Holder) find(r *row, pool *Pool, wanted stage, hasRead bool) *turn {
	lent := func(t *turn) bool {
		return pool != nil && t.pool == pool && t.hasValue && (!hasRead || pool.lends.Load() || t.lease != nil)
	}
	for _, fits := range []func(*turn) bool{
		func(t *turn) bool { return t.Holder == h && (t.stage == wanted || t.pool == nil) },
		func(t *turn) bool { return t.stage == wanted && lent(t) },
		func(t *turn) bool { return wanted != reading && t.Holder == h },
		func(t *turn) bool { return wanted != reading && lent(t) },
	} {
		i := slices.IndexFunc(r.turns, fits)
		if i < 0 {
			continue
		}
		t := r.turns[i]
		if t.Holder != h {
			pool.lends.Store(true)
		}
		h.take(t)
		return t
	}
	return nil
}

func (h *Holder) take(t *turn) {
	if t.Holder = h; !slices.Contains(h.turns, t) {
		h.turns = append(h.turns, t)
	}
	t.stopTimer()
}

func (h *Holder) hasVisited(id rules.Row) bool {
	return slices.ContainsFunc(h.visits, func(v visit) bool { return v.read.Row == id })
}

// Claim waits until an order for a row may go ahead, and keeps the row's turn for its take. The error is the cause if the wait was cut short.
func (h *Holder) Claim(read rules.RowRead, table string, deadline time.Time) (cause error) {
	fresh := h.newTurn(read)
	r := h.queues.lock(read)
	t := h.find(r, h.poolOf(read), reading, h.hasVisited(read.Row))
	if t == nil {
		t, fresh.row, fresh.hasValue = fresh, r, true
	}
	t.lane, t.Orders, t.pool, t.inTransaction = orders, table, nil, fresh.inTransaction // no other connection may take it while it waits
	pool, waits := h.poolOf(read), r.enqueue(t)
	r.mu.Unlock()
	if waits {
		deadline, _ = h.deadline(read, deadline)
		_, cause = h.await(t, read, deadline)
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if t.isWaiting() { // it goes ahead all the same
		r.queue = slices.DeleteFunc(r.queue, func(other *turn) bool { return other == t })
		r.join(t)
		r.advance()
	}
	if h.take(t); !t.inTransaction {
		t.pool = pool
	}
	return cause
}

// Unclaim ends the turn of an order that was not saved.
func (h *Holder) Unclaim(read rules.RowRead) {
	h.editOn(read, func(t *turn) Reason {
		t.Orders = ""
		return t.excuse(Refused)
	})
}

// Take is a write's hold on its turn.
type Take struct {
	Room audit.Room
	// Orders is the table of the turn's claim. InSection is set if the turn has an audit record, of which the write is a part.
	Orders    string
	InSection bool
	// IsSmall is set if the row has room for many writes of this size.
	IsSmall bool

	turn *turn
	// sums has those in which the row was read.
	sums []rules.RowRead
}

// Write ties a change that moves a row to its turn, which then lasts until the transaction ends.
// FromRead is set for a value that the app has computed.
func (h *Holder) Write(c *rules.Change, fromRead bool) (take Take) {
	read := rules.RowRead{Rule: c.Rule, Row: c.Row}
	if !c.Rule.TakesTurns() {
		return take
	}
	pool, hasRead := h.poolOf(read), h.hasVisited(c.Row)
	led := h.credit(c.Row)
	h.each(func(t *turn) { t.follow(c, led) })
	for _, v := range led {
		if keyOf(v.read).sum {
			take.sums = append(take.sums, v.read)
		}
	}
	h.wrote = true
	h.lock(c.Row, byWrite)
	if pool != nil {
		pool.wrote.Store(true)
		pool.wroteValue.CompareAndSwap(false, fromRead && !h.conn.Txn().Open)
	}
	r := h.queues.lock(read)
	defer r.mu.Unlock()
	if pool != nil && !hasRead { // it may follow any read of the row
		for _, s := range r.scores {
			r.addPoints(s.shape, -writeCredit)
		}
	}
	size := c.Rule.Takes(c.Verdict.Delta)
	take.Room = r.label()
	take.IsSmall = take.Room == audit.Ample && size > 0 && size*float64(alone.floor) < r.room.left
	if take.turn = h.pin(r, read, pool, hasRead); take.turn != nil {
		take.Orders, take.InSection = take.turn.Orders, take.turn.queued
	}
	return take
}

// pin needs the row's mutex held.
func (h *Holder) pin(r *row, read rules.RowRead, pool *Pool, hasRead bool) *turn {
	t := h.find(r, pool, claimed, hasRead)
	if t == nil && r.label() != audit.Scarce {
		return nil
	}
	if t == nil { // a buyer who had no turn uses up room all the same
		t = &turn{Summary: Summary{Read: read}, row: r}
		r.join(t)
		h.take(t)
	}
	t.stage, t.lane, t.pool, t.inTransaction, t.Wrote = pinned, readers, nil, true, true
	return t
}

// follow tells a turn of its holder's write. Led has the reads that led to that.
func (t *turn) follow(c *rules.Change, led []visit) {
	sameTable := t.Read.Rule.Table == c.Rule.Table
	switch {
	case t.row.key == key{Row: c.Row}:
	case sameTable && t.Read.Total:
		t.inTransaction, t.Reason = true, Moved
	case sameTable && t.Read.Row.Key == c.Row.Key: // another column of the row
		t.inTransaction = true
	case t.stage == claimed: // another line of the basket, or a row that was only viewed
		t.lapse()
	case t.stage == reading && slices.ContainsFunc(led, func(v visit) bool { return v.read.Row == t.Read.Row }):
		t.Reason = Moved
	}
}

// Refused notes that a write was refused, which is no sign of browsing.
func (h *Holder) Refused(take Take) {
	if take.turn != nil {
		h.edit(take.turn, func(t *turn) Reason { return t.excuse(Refused) })
	}
}

// Committed moves the room of a written row by a change, which is NULL if its size is not known.
func (q *Queues) Committed(written rules.RowRead, take Take, change number.Number) {
	for _, read := range append(take.sums, written) {
		r := q.lock(read)
		r.room.moved(read.Rule, change)
		r.mu.Unlock()
	}
}

// EndTxn ends the turns that end with the transaction, while Conn.Txn still describes it.
func (h *Holder) EndTxn(committed bool, why Reason) {
	// An app may commit its order first and take the stock afterwards.
	orderFirst := committed && h.conn.Txn().Wrote && !h.wrote
	h.editAll(func(t *turn) Reason {
		switch t.fresh = true; {
		case t.inTransaction && orderFirst && t.Reason != SoldOut:
			t.inTransaction, t.pool = false, h.poolOf(t.Read)
			if t.stage == pinned {
				t.stage = reading
			}
		case t.inTransaction:
			return why
		case t.Reason == Moved && h.wrote && byRoom(t.Read.Rule):
			t.expireAt(time.Now().Add(nextLine), Moved)
		}
		return ""
	})
	h.locked, h.wrote, h.added = nil, false, addedLocks{}
}

// Release ends all the turns.
func (h *Holder) Release(why Reason) { h.editAll(func(*turn) Reason { return why }) }
