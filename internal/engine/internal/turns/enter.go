package turns

import (
	"slices"
	"time"

	"stockgate/rules"
)

// enter gets the read its turn on a row, if it needs one.
func (r *Read) enter(read rules.RowRead) (cause error) {
	if !read.Rule.TakesTurns() || slices.Contains(r.tried, keyOf(read)) {
		return nil
	}
	t := r.holder.newTurn(read)
	t.Shape, t.shape, t.hasValue = r.Shape, r.shape, r.hasRun()
	if r.looksFirst(t) {
		return nil
	}
	r.tried = append(r.tried, keyOf(read))
	if r.hasRun() && read.Spent || r.reenter(t) || r.holder.locked[read.Row] == byWrite {
		return nil
	}
	if r.ask(t) {
		return r.await(t)
	}
	return nil
}

func (h *Holder) newTurn(read rules.RowRead) *turn {
	txn := h.conn.Txn()
	t := &turn{Summary: Summary{Read: read, Holder: h}, inTransaction: txn.Open, fresh: !txn.HasSnapshot}
	t.Read.Others = nil
	if !txn.Open {
		t.pool = h.poolOf(read)
	}
	byValue := t.pool != nil && byRoom(read.Rule) && read.Rule.Step.IsNull() && showsRoom(read.Rule) && !read.Total
	if byValue && (t.pool.wroteValue.Load() || !t.pool.wrote.Load()) {
		t.lane = valueReaders
	}
	return t
}

func showsRoom(rule *rules.Rule) bool { return rule.Kind().Room() == rules.RoomInResult }

// mayWait reports whether waiting for a turn can do the reader any good.
func (r *Read) mayWait(t *turn) bool {
	switch {
	case !r.MayWait, r.holder.locked[t.Read.Row] != 0: // whoever has the turn can only be waiting for that row lock
		return false
	case !byRoom(t.Read.Rule):
		return true
	}
	return !r.stale && !r.OwnLock && (!r.hasRun() || r.MayRepeat) && !t.pool.isExhausted()
}

// looksFirst reports whether a read that has not run should find out the room before it asks for a turn. Most rows are ample.
// No result shows the room of a total, so for that the server is asked if anybody may have to wait.
func (r *Read) looksFirst(t *turn) bool {
	if r.hasRun() || !byRoom(t.Read.Rule) {
		return false
	}
	row := r.holder.queues.lock(t.Read)
	spent := row.room.isSpent()
	contested := len(row.queue) > 0 || t.lane == readers && row.room.known && !row.isAmple()
	mustAsk := !row.room.known && (row.inUse() || row.hasPeers()) && !row.isBrowsed(r.shape)
	row.mu.Unlock()
	switch {
	case spent:
		return true
	case showsRoom(t.Read.Rule):
		return !r.mayWait(t) || r.MayRepeat && !contested
	}
	return mustAsk && r.holder.isSpent(t.Read)
}

// reenter reports whether the connection is in flight on the row already. The turn that it would have had is wanted.
func (r *Read) reenter(wanted *turn) (found bool) {
	if wanted.lane == valueReaders && wanted.pool.wroteValue.Load() { // its earlier read was another request's
		return false
	}
	reread := slices.ContainsFunc(r.holder.visits, func(v visit) bool { return v.read.Row == wanted.Read.Row && v.reads > rereads })
	r.holder.editOn(wanted.Read, func(t *turn) Reason {
		found = true
		switch {
		case t.stage != reading:
			t.lapse()
		case reread && t.row.isBrowsed(r.shape): // a page that keeps reading the row would renew its turn for ever
			return Browsing
		case wanted.inTransaction:
			t.inTransaction, t.pool = true, nil
		}
		if t.Reason == Moved { // it was left over from a take, and is wanted after all
			t.Reason = ""
			t.stopTimer()
		}
		return ""
	})
	return found
}

// ask starts the turn, or does without one. It reports whether the turn is in the queue instead.
func (r *Read) ask(t *turn) (waits bool) {
	mayWait, rule := r.mayWait(t), t.Read.Rule
	row := r.holder.queues.lock(t.Read)
	defer row.mu.Unlock()
	t.row = row
	switch {
	case row.isBrowsed(r.shape):
		if !row.isAmple() {
			r.unlocked(t.Read, Browsing)
		}
		return false
	case !mayWait && !byRoom(rule):
		return false
	// With nothing known of a row, its first reader looks without the lease.
	case !mayWait, byRoom(rule) && !row.room.known && !row.inUse() && rule.Kind().Room() != rules.RoomForOne:
		t.Room = row.label()
		row.join(t)
	case row.enqueue(t):
		t.hasValue, r.again = false, true
		return true
	// A value that a sale has overtaken will do only while the room covers this buyer too.
	case r.hasRun() && (!byRoom(rule) || !r.sentAt.After(row.room.changedAt) && !row.covers(len(row.turns)-1)):
		r.again = true
	}
	r.keep(t)
	return false
}

func (r *Read) keep(t *turn) {
	r.holder.turns, r.opened = append(r.holder.turns, t), append(r.opened, t)
}

func (r *Read) unlocked(read rules.RowRead, why Reason) {
	r.holder.queues.opts.Unlocked(read.Row.Counter, string(why))
}

// await waits for a turn that is in the queue.
func (r *Read) await(t *turn) (cause error) {
	h, read := r.holder, t.Read
	deadline, late := h.deadline(read, r.deadline)
	// The server orders the app's own locking reads, and the holder of the turn may be waiting for this one's row lock.
	ordered := r.OwnLock && t.inTransaction
	if ordered {
		deadline, late = time.Now(), cycle
	}
	why, cause := h.await(t, read, deadline)
	if why == Waited {
		why = late
	}
	t.row.mu.Lock()
	unknown := !t.row.room.known
	if why == "" && t.row.isBrowsed(r.shape) { // those ahead in the queue have shown that
		why = Browsing
	}
	if why != "" || cause != nil {
		t.drop()
	}
	t.row.mu.Unlock()
	switch {
	case cause != nil:
	case why != "":
		r.giveUp(read, why, why == cycle && !ordered)
	case unknown && byRoom(read.Rule) && h.isSpent(read):
		h.edit(t, func(*turn) Reason { return SoldOut })
	default:
		h.each((*turn).pauseTimer)
		r.keep(t)
	}
	return cause
}

// pauseTimer makes a reader's time start again, since the time that it has spent waiting for another row is not the app's.
func (t *turn) pauseTimer() {
	if byRoom(t.Read.Rule) {
		t.stopTimer()
	}
}

// giveUp lets the read go on without its turn. In lock mode, one that may be in a cycle locks the row in the server instead.
func (r *Read) giveUp(read rules.RowRead, why Reason, inCycle bool) {
	r.unlocked(read, why)
	switch {
	case byRoom(read.Rule):
		r.MayWait = r.MayWait && why == Browsing
	case inCycle:
		r.skipped = read.Rule
		if r.holder.conn.Txn().Open {
			r.holder.added.skipped = append(r.holder.added.skipped, read)
		}
	}
}
