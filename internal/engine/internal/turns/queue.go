package turns

import (
	"context"
	"errors"
	"slices"
	"time"

	"stockgate/internal/common/audit"
	"stockgate/lockmgr"
	"stockgate/rules"
)

const (
	// leaseTurn is how long a proxy goes on letting buyers in under a lease that another proxy wants.
	leaseTurn = 100 * time.Millisecond
	// cycleWait is how long a transaction queues for a row out of key order.
	// It may be in a cycle, which only the database's deadlock detector can see whole.
	cycleWait = 50 * time.Millisecond
)

// The methods of row in this file need its mutex held.

// needsLease reports whether other proxies' buyers could be after the same units.
func (r *row) needsLease() bool { return !byRoom(r.rule) || r.hasPeers() && !r.isAmple() }

func (r *row) leaseIsOpen() bool {
	return r.lease != nil && !r.lease.Lost() && (time.Since(r.leasedAt) < leaseTurn || !r.lease.Wanted())
}

func (r *row) lacksLease() bool { return r.lease == nil && r.needsLease() }

// ahead counts the turns that a new one must share the room with. An order
// is a buyer for certain, so it does not wait for readers, who may be lookers.
func (r *row) ahead(t *turn) (count int) {
	for _, other := range r.turns {
		if other != t && (t.lane != orders || other.stage != reading) {
			count++
		}
	}
	return count
}

// disagrees reports whether another unused read of the turn's pool may have another value.
func (t *turn) disagrees(other *turn) bool {
	return other.lane == valueReaders && other.pool == t.pool && (!t.hasValue || !other.hasValue || other.Read.Value != t.Read.Value)
}

// admits reports whether a turn may begin now.
func (r *row) admits(t *turn) bool {
	switch {
	case t.lane == valueReaders && slices.ContainsFunc(r.turns, t.disagrees):
		return false
	case r.isAmple():
		return true
	case r.needsLease() && t.lease == nil && !r.leaseIsOpen():
		return false
	}
	ahead := r.ahead(t)
	return ahead == 0 || r.covers(ahead)
}

func (r *row) admit(t *turn) {
	if byRoom(r.rule) && t.Room != audit.Scarce {
		t.Room = audit.Scarce
		if r.isAmple() {
			t.Room = audit.Ample
		}
	}
	if t.queued = t.queued || t.Room != audit.Ample; t.queued && t.lease == nil {
		t.lease = r.lease
	}
	r.join(t)
}

// join counts a turn among the row's, whether or not it fits.
func (r *row) join(t *turn) {
	if t.lane == orders {
		t.stage = claimed
	}
	if !slices.Contains(r.turns, t) {
		r.turns, t.Start = append(r.turns, t), time.Now()
	}
}

// advance follows every change to a row: it lets in whoever fits, and gives up the lease once no turn needs it.
func (r *row) advance() {
	var blocked [orders + 1]bool
	r.queue = slices.DeleteFunc(r.queue, func(t *turn) bool {
		if blocked[t.lane] {
			return false
		}
		admitted := r.admits(t)
		if override := r.queues.opts.Override; override != nil {
			admitted = override(admitted)
		}
		if blocked[t.lane] = !admitted; admitted {
			r.admit(t)
			t.nudge()
		}
		return admitted
	})
	if r.lease != nil && !slices.ContainsFunc(r.turns, func(t *turn) bool { return t.lease == r.lease }) {
		r.lease.Release()
		r.lease = nil
	}
	if len(r.queue) > 0 && !r.leasing && r.lacksLease() {
		r.queue[0].nudge()
	}
}

func (t *turn) nudge() {
	select {
	case t.wake <- struct{}{}:
	default:
	}
}

// enqueue reports whether the turn has to wait.
func (r *row) enqueue(t *turn) (waits bool) {
	r.queue = append(r.queue, t)
	r.advance()
	if !t.isWaiting() {
		return false
	}
	t.queued, t.wake = true, make(chan struct{}, 1)
	for _, other := range r.turns {
		other.wanted = true
	}
	return true
}

func (t *turn) isWaiting() bool { return slices.Contains(t.row.queue, t) }

// waiter is one wait for a turn.
type waiter struct {
	*turn
	holder *Holder
	read   rules.RowRead
	// asked is when it began, and lookedAt when it last asked the server whether the row is selling.
	asked, deadline, lookedAt time.Time
	askedStore                bool
}

// move is what a waiter does next. Only a move by the waiter itself blocks, and none holds the row's mutex.
type move struct {
	do    func(ctx context.Context, until time.Time) Reason
	until time.Time
	// look asks the server for the row's room. With neither do nor look the wait is over, and has failed if why is set.
	look bool
	why  Reason
}

// await waits until a turn that is in its row's queue begins. If it gives up, it says why, and the caller must take the turn out.
func (h *Holder) await(t *turn, read rules.RowRead, deadline time.Time) (why Reason, cause error) {
	defer h.queues.waiting.Add(-1)
	if h.queues.waiting.Add(1) > lockmgr.MaxWaiters {
		return queueFull, nil
	}
	if pool := h.poolOf(read); pool != nil {
		pool.waiting.Add(1)
		defer pool.waiting.Add(-1)
	}
	w := &waiter{turn: t, holder: h, read: read, asked: time.Now(), deadline: deadline}
	for why == "" && cause == nil {
		switch next := w.next(); {
		case next.look:
			h.Room(read)
		case next.do != nil:
			cause = h.conn.Wait(func(ctx context.Context) { why = next.do(ctx, next.until) })
		default:
			return next.why, nil
		}
	}
	return why, cause
}

func (w *waiter) next() move {
	r, now := w.row, time.Now()
	r.mu.Lock()
	defer r.mu.Unlock()
	place := slices.Index(r.queue, w.turn)
	if place < 0 {
		w.Waited += now.Sub(w.asked)
		return move{}
	}
	until := w.until()
	overdue := !now.Before(until)
	switch {
	case place >= lockmgr.MaxRowWaiters:
		return move{why: queueFull}
	case r.lacksLease() && !r.leasing && (!overdue || !w.askedStore):
		r.leasing, w.askedStore = true, true
		return move{do: w.takeLease, until: until}
	case !overdue:
		return move{do: w.sleep, until: until}
	case now.Before(w.deadline) && r.lacksLease() && w.lookedAt.Before(until): // only the server knows if another proxy is selling
		w.lookedAt = now
		return move{look: true}
	}
	return move{why: Waited}
}

// until is when the waiter gives up. In auto mode that is once the row has gone without a sale for most
// of the rule's hold, unless it is an order for one of the last units, which another proxy's order may have claimed.
func (w *waiter) until() time.Time {
	r := w.row
	if !byRoom(r.rule) || w.lane == orders && r.lacksLease() && !r.exceeds(alone) {
		return w.deadline
	}
	stalled := slices.MaxFunc([]time.Time{w.asked, r.room.soldAt}, time.Time.Compare).Add(patience(r.rule))
	return slices.MinFunc([]time.Time{stalled, w.deadline}, time.Time.Compare)
}

func (w *waiter) sleep(ctx context.Context, until time.Time) Reason {
	select {
	case <-w.wake:
	case <-time.After(time.Until(until)):
	case <-ctx.Done():
	}
	return ""
}

// takeLease asks the store once for all who wait on the row.
func (w *waiter) takeLease(ctx context.Context, until time.Time) (why Reason) {
	r := w.row
	lease, err := r.queues.opts.Locks().Acquire(ctx, lockName(r.key.Row), time.Until(until))
	r.mu.Lock()
	defer r.mu.Unlock()
	r.lease, r.leasedAt, r.leasing = lease, time.Now(), false
	switch {
	case lease != nil:
		r.room.forget() // other proxies have sold since
	case errors.Is(err, lockmgr.ErrQueueFull):
		why = queueFull
	case errors.Is(err, lockmgr.ErrStoreDown) && r.needsLease():
		why = storeDown
	}
	r.advance()
	return why
}

// deadline is how long the connection may queue for a row. InnoDB cannot see the proxy's
// queues, so only a connection that can be in no cycle waits to the full.
func (h *Holder) deadline(read rules.RowRead, full time.Time) (_ time.Time, why Reason) {
	txn, inOrder := h.conn.Txn(), true
	h.each(func(t *turn) { inOrder = inOrder && (!t.queued || Order(t.Read, read) <= 0) })
	switch quarter := time.Until(full) / 4; {
	case inOrder && !txn.HoldsLocks:
		return full, Waited
	case inOrder || !txn.Open:
		return time.Now().Add(min(read.Rule.Hold, quarter)), cycle
	default:
		return time.Now().Add(min(cycleWait, quarter)), cycle
	}
}
