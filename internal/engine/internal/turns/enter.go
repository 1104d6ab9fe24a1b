package turns

import (
	"cmp"
	"slices"

	"stockgate/internal/common/collect"
	"stockgate/rules"
)

// enter gets the read its turn on a row, if it needs one.
func (r *Read) enter(read rules.RowRead) (cause error) {
	h, rule := r.holder, read.Rule
	if !rule.TakesTurns() || slices.Contains(r.tried, keyOf(read)) {
		return nil
	}
	mayWait := r.mayWait(read)
	if rule.ByRoom() && showsRoom(rule) && !r.hasRun() && (!mayWait || r.MayRepeat && !h.Queues.isContested(read)) { // it looks first
		return nil
	}
	t := h.newTurn(read)
	t.Shape, t.from = r.Shape, r
	r.tried = append(r.tried, keyOf(read))
	h.shown = collect.Latest(h.shown, t.RowRead, rules.FewRows+1)
	if r.hasRun() && read.Spent && (rule.ByRoom() || !mayWait) || h.reenter(t) || h.locked[read.Row] == byWrite {
		return nil
	}
	r.learnGroup(read)
	t.row = h.Queues.lock(read)
	why, cause := r.ask(t, mayWait)
	t.row.Unlock()
	if why != "" {
		h.Unlocked(read.Rule.Name(), string(why))
	}
	r.learnGroup(read)
	return cause
}

// mayWait reports whether waiting for a turn can do the reader any good.
func (r *Read) mayWait(read rules.RowRead) bool {
	switch h := r.holder; {
	case !r.MayWait, r.ended, r.hasRun() && !r.MayRepeat && read.Rule.ByRoom():
		return false
	case h.hasLocked(read.Row), !h.Txn().Open && h.Pool(read).isExhausted(): // whoever has the turn can only be waiting for that row lock, or for a connection
		return false
	}
	return !read.Rule.ByRoom() || !r.isStale() && !r.OwnLock
}

// learnGroup asks the server for the room of a total's group, which no result shows, if anybody may have to wait for it.
func (r *Read) learnGroup(read rules.RowRead) {
	if read.Rule.Kind().Room() != rules.RoomOnServer || !read.Rule.ByRoom() {
		return
	}
	row := r.holder.Queues.lock(read)
	needed := !row.known && (row.hasPeers() || slices.ContainsFunc(slices.Concat(row.turns, row.queue), func(t *turn) bool { return t.from != r }))
	row.Unlock()
	if needed {
		r.holder.Room(read)
	}
}

// reenter reports whether the connection is in flight on the row already. Wanted is the turn that it would have had.
func (h *Holder) reenter(wanted *turn) bool {
	if wanted.pool != nil && wanted.pool.lends.Load() { // its earlier read was another request's
		return false
	}
	return h.has(func(t *turn) bool {
		if t.row.key != keyOf(wanted.RowRead) {
			return false
		}
		if wanted.inTransaction && t.stage != claimed { // a claim outlasts any transaction after its order's
			t.inTransaction, t.pool = true, nil
		}
		return true
	})
}

// ask starts the turn, or says why the read goes on without. It needs the row's mutex held.
func (r *Read) ask(t *turn, mayWait bool) (why Reason, cause error) {
	row, byRoom := t.row, t.Rule.ByRoom()
	if r.hasRun() {
		t.reads = 1
	}
	switch {
	case !r.hasRun() && row.isSoldOut():
		return "", nil
	case !byRoom && t.pool.isExhausted():
		return cycle, nil
	case t.isBrowsing() || !r.MayWait || !mayWait && !byRoom:
		return t.pass(), nil
	// With nothing known of a row, its first reader looks without the lease.
	case !mayWait, byRoom && !row.known && row.isIdle() && !t.Rule.OncePer:
		t.Label = row.label()
		row.join(t)
	case t.enqueue():
		t.reads, r.again = 0, true
		return r.await(t)
	// A value that a sale has overtaken will do only while the room covers this buyer too.
	case r.hasRun() && (!byRoom || !r.sentAt.After(row.changedAt) && !row.covers(len(row.turns)-1)):
		r.again = true
	}
	r.holder.turns = append(r.holder.turns, t)
	return "", nil
}

// pass counts a read that does not ask for a turn.
func (t *turn) pass() (why Reason) {
	if t.isBrowsing() && !t.row.isAmple() && !t.row.isQuiet() {
		why = Browsing
	}
	t.row.score(t.Shape).add(1)
	return why
}

// await needs the row's mutex held, and the turn in its queue.
func (r *Read) await(t *turn) (why Reason, cause error) {
	h := r.holder
	// The server orders the app's own locking reads, and the holder of the turn may be waiting for this one's row lock.
	ordered := r.OwnLock && r.txn.Open
	why, cause = h.await(t, r.began, ordered)
	switch {
	case why == cycle && r.txn.Open && !ordered && !t.Rule.ByRoom(): // it locks the row in the server instead
		t.Queued = false
		t.row.join(t)
		t.leaveQueue()
	case why != "" || cause != nil || t.isBrowsing(): // those ahead in the queue may have shown that
		r.MayWait = why == "" || !t.Rule.ByRoom()
		t.row.score(t.Shape).add(1)
		t.drop()
		return cmp.Or(why, Browsing), cause
	}
	h.turns = append(h.turns, t)
	return why, nil
}
