package lockmgr

import (
	"container/list"
	"time"
)

// turn is how long a proxy goes on granting a lock that another is in line
// for. A hand-over costs one commit and one poll, which is small beside it.
const turn = 100 * time.Millisecond

// row is one lock's queue in this proxy, and the proxy's claim on it in the
// store. It exists only while either does. The methods in this file do no I/O,
// and need Manager.mu held.
type row struct {
	m    *Manager
	name string
	key  Key

	queue     list.List // of *waiter
	holder    *Lock
	grantedAt time.Time
	idleSince time.Time

	leased                        bool
	leasedAt, renewAt, validUntil time.Time

	state        State     // the store's last answer
	answeredAt   time.Time // when it came
	stale        bool      // there is reason to ask again at once
	refused      bool      // the store has told the present queue that another proxy has the lease
	claimed      bool      // the store may list this proxy as the holder or in line
	waitingSince time.Time // when this proxy last joined the line

	wakeup chan struct{} // wakes the keeper
	wakeAt time.Time     // when it wakes by itself; in the past while it is awake
}

func (r *row) first() *waiter {
	if front := r.queue.Front(); front != nil {
		return front.Value.(*waiter)
	}
	return nil
}

func (r *row) join(now time.Time) *waiter {
	if r.queue.Len() == 0 && !r.leased {
		r.refused, r.stale = false, true
	}
	w := &waiter{row: r, settled: make(chan struct{})}
	w.place = r.queue.PushBack(w)
	r.m.waiting++
	r.advance(now)
	return w
}

// advance follows every change to the queue: it grants the lock if it can, and
// wakes the keeper only if its next step is due before it would wake anyway.
func (r *row) advance(now time.Time) {
	r.grant(now)
	if _, due := r.nextStep(now); due.Before(r.wakeAt) {
		signal(r.wakeup)
	}
}

func (r *row) grant(now time.Time) {
	r.checkExpiry(now)
	w := r.first()
	if w == nil || r.holder != nil || !r.leased || r.turnOver(now) {
		return
	}
	r.holder = &Lock{row: r, wanted: r.queue.Len() > 1 || r.state.Contended}
	r.grantedAt = now
	w.settle(r.holder, nil)
}

func (r *row) turnOver(now time.Time) bool {
	return r.state.Contended && now.Sub(r.leasedAt) >= turn
}

// checkExpiry goes by this process's clock, so that a proxy which was frozen
// or cut off knows of its loss without the store.
func (r *row) checkExpiry(now time.Time) {
	if r.leased && !now.Before(r.validUntil) {
		r.loseLease()
		signal(r.wakeup)
	}
}

func (r *row) loseLease() {
	r.leased = false
	if r.holder != nil {
		r.holder.lost = true
		r.holder = nil
	}
}

func (r *row) dismissWaiters() {
	for w := r.first(); w != nil; w = r.first() {
		w.settle(nil, ErrStoreDown)
	}
}

// learn takes in the store's answer to a step that began at asked.
func (r *row) learn(op Op, state State, asked, now time.Time) {
	r.checkExpiry(now)
	if r.holder != nil && (state.Contended || state.Asks != r.state.Asks) {
		r.holder.wanted = true
	}
	r.state, r.answeredAt = state, now
	r.claimed = state.Holder == Me || state.InLine
	r.refused = state.Holder == Other
	if state.Holder != Me {
		r.loseLease()
	} else if !r.leased || op == Renew {
		r.takeLease(asked, min(state.TTL, r.m.owner.Lease), now)
	}
	if w := r.first(); w != nil && w.overdue && r.refused {
		w.settle(nil, ErrTimeout)
	}
	r.grant(now)
}

func (r *row) takeLease(asked time.Time, ttl time.Duration, now time.Time) {
	r.renewAt, r.validUntil = asked.Add(ttl/3), asked.Add(ttl)
	// An offer that is nearly over is acquired afresh instead.
	if !r.leased && r.validUntil.Sub(now) >= r.m.owner.Offer()/2 {
		r.leased, r.leasedAt, r.grantedAt, r.idleSince = true, now, now, now
	}
}
