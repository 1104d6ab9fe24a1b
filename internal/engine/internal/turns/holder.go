package turns

import (
	"slices"
	"time"

	"stockgate/internal/common/collect"
	"stockgate/rules"
)

// Holder is one connection's turns. It belongs to that connection's goroutine.
type Holder struct {
	Conn
	Queues *Queues
	// Pool returns nil unless the connection is a pool's under a row's rule.
	Pool func(rules.RowRead) *Pool
	// Unlocked counts a read that went on without its turn.
	Unlocked func(rule, reason string)
	// Ended gets each turn that a queue has let in. One that has had a write ends on the holder's goroutine, and others on any.
	Ended func(Summary)
	// Account, Client and Connection are for the caller, to tell holders apart.
	Account, Client string
	Connection      uint32

	// turns may list some that have ended, or passed to another holder.
	turns []*turn
	// shown has the rows that it has read last, since its latest write.
	shown []rules.RowRead
	// locked has the rows that the transaction has locked in the server, and wrote is set once it has moved one.
	locked map[rules.Row]lockedBy
	wrote  bool
}

type lockedBy uint8

const (
	byRead lockedBy = iota + 1
	byWrite
)

func (h *Holder) newTurn(read rules.RowRead) *turn {
	txn := h.Txn()
	t := &turn{Summary: Summary{RowRead: read, Holder: h}, inTransaction: txn.Open, fresh: !txn.HasSnapshot}
	t.Others = nil
	if !txn.Open {
		t.pool = h.Pool(read)
	}
	return t
}

func (h *Holder) lock(id rules.Row, by lockedBy) {
	collect.Put(&h.locked, id, max(h.locked[id], by))
}

// hasLocked reports whether the transaction holds a row's lock in the server.
func (h *Holder) hasLocked(id rules.Row) bool { return h.locked[id] != 0 }

// edit is turn.edit for each turn that the holder still has.
func (h *Holder) edit(f func(*turn) Reason) {
	h.turns = slices.DeleteFunc(h.turns, func(t *turn) (gone bool) {
		t.edit(func(*turn) (why Reason) {
			if t.Holder == h {
				why = f(t)
			}
			gone = t.Holder != h || why != ""
			return why
		})
		return gone
	})
}

func (h *Holder) each(f func(*turn)) {
	h.edit(func(t *turn) Reason {
		f(t)
		return ""
	})
}

func (h *Holder) has(fits func(*turn) bool) (found bool) {
	h.each(func(t *turn) { found = fits(t) || found })
	return found
}

// HasTurn reports whether a queue has let the connection in.
func (h *Holder) HasTurn() bool { return h.has(func(t *turn) bool { return t.Queued }) }

// BeginCommand stops the clocks of a holder that is no longer idle, but for that of locks.wait.
func (h *Holder) BeginCommand() {
	h.each(func(t *turn) {
		if t.renews() && t.inTransaction {
			t.stopTimer()
		} else if t.renews() {
			t.expireIn(h.LockWait()-time.Since(t.Start), Waited)
		}
	})
}

// EndCommand starts the clocks of the turns that wait for their write.
func (h *Holder) EndCommand() { h.each(func(t *turn) { t.startTimer(h.LockWait()) }) }

// Room asks the server about a row, and learns from the answer.
func (h *Holder) Room(read rules.RowRead) (room float64, ok bool) {
	asOf := time.Now()
	if !read.Total {
		read.Room, ok = h.Conn.Room(read)
	}
	if ok {
		h.Queues.Learn(read, asOf)
	}
	return read.Room, ok
}

// await is turn.await, for as long as the connection may queue. InnoDB cannot see
// the proxy's queues, so only a connection that can be in no cycle waits to the full.
func (h *Holder) await(t *turn, began time.Time, onlyIfFree bool) (why Reason, cause error) {
	txn, full := h.Txn(), h.LockWait()-time.Since(began)
	longest := full
	switch outOfOrder := slices.ContainsFunc(h.turns, func(held *turn) bool { return held.row.key.String() > t.Row.String() }); {
	case onlyIfFree:
		longest = 0
	case outOfOrder && txn.Open:
		longest = min(cycleWait, full/4)
	case outOfOrder || txn.HoldsLocks:
		longest = min(t.Rule.Hold, full/4)
	}
	if pool := h.Pool(t.RowRead); pool != nil {
		pool.Free.Add(-1)
		defer pool.Free.Add(1)
	}
	if why, cause = t.await(h.Conn, longest); why == Waited && longest < full {
		why = cycle
	}
	return why, cause
}

// EndTxn ends the turns that end with the transaction, while Conn.Txn still describes it.
func (h *Holder) EndTxn(committed bool, why Reason) {
	// An app may commit its order first and take the stock afterwards.
	orderFirst := committed && h.Txn().Wrote && !h.wrote
	h.edit(func(t *turn) Reason {
		switch {
		case t.inTransaction && orderFirst && t.Reason == "":
			t.inTransaction, t.pool = false, h.Pool(t.RowRead)
			if t.stage == pinned { // by row locks, which are gone
				t.stage = reading
			}
		case t.inTransaction:
			return why
		case t.Reason == moved && h.wrote:
			t.expireIn(nextLine, moved)
		}
		t.fresh = true
		return ""
	})
	h.locked, h.wrote = nil, false
}

// Release ends all the turns.
func (h *Holder) Release() { h.edit(func(*turn) Reason { return Disconnected }) }

// InTheWay returns a rule for which the transaction holds a row lock that the proxy has added, and that others need. If the
// app has locked the row itself too, it may be taking a payment, and how long that lasts is its own affair.
func (h *Holder) InTheWay() (rule *rules.Rule) {
	h.each(func(t *turn) {
		wanted := t.Lease == nil || t.Lease.Wanted() || t.Lease.Lost() || len(t.row.queue) > 0
		if t.stage == pinned && !t.Wrote && t.Reason != moved && !h.hasLocked(t.Row) && wanted {
			rule = t.Rule
		}
	})
	return rule
}
