package turns

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"stockgate/internal/common/audit"
	"stockgate/lockmgr"
)

const (
	// leaseTurn is how long a proxy goes on letting buyers in under a lease that another proxy wants.
	leaseTurn = 100 * time.Millisecond
	// cycleWait is how long a transaction queues for a row out of key order.
	// It may be in a cycle, which only the database's deadlock detector can see whole.
	cycleWait = 50 * time.Millisecond
)

// All in this file needs the row's mutex held.

// needsLease reports whether other proxies' buyers could be after the same units.
func (r *row) needsLease() bool { return !r.rule.ByRoom() || r.hasPeers() && !r.isAmple() }

func (r *row) leaseIsOpen() bool {
	return r.lease != nil && !r.lease.Lost() && (time.Since(r.leasedAt) < leaseTurn || !r.lease.Wanted())
}

func (r *row) lacksLease() bool { return r.lease == nil && r.needsLease() }

// count returns how many turns have come at least as far as a stage. One whose lease was lost holds nobody up.
func (r *row) count(least stage) (n int) {
	for _, t := range r.turns {
		if t.stage >= least && (t.Lease == nil || t.Lease == r.lease) {
			n++
		}
	}
	return n
}

// disagrees is for a pool whose writes only their values can tie to reads. While its unused reads agree, that is the base.
func (t *turn) disagrees(other *turn) bool {
	return other.pool == t.pool && other.stage == reading && (t.reads == 0 || other.reads == 0 || other.Value != t.Value)
}

// mayChangeUnseen is for a pool that has yet to show how it writes. Its reads may come to differ before it does.
func (r *row) mayChangeUnseen() bool { return r.hasPeers() || !r.isAmple() }

// admits reports whether a turn may begin now.
func (r *row) admits(t *turn) bool {
	byValue := t.pool != nil && !t.Rule.HasStep() && t.Orders == "" && (t.pool.byValue.Load() || !t.pool.wrote.Load() && r.mayChangeUnseen())
	switch {
	case byValue && slices.ContainsFunc(r.turns, t.disagrees):
		return false
	case r.isAmple(), t.Orders == "" && (r.isSoldOut() || r.isQuiet()):
		return true
	case r.needsLease() && t.Lease == nil && !r.leaseIsOpen():
		return false
	}
	ahead := r.count(reading)
	if t.Orders != "" { // that is a buyer for certain, who does not wait for those who may be lookers
		ahead = r.count(claimed)
	}
	return ahead == 0 || r.covers(ahead) && r.sparesUnseen(ahead, t.patience())
}

// sparesUnseen reports whether one more buyer leaves enough for those who may have gone in on other proxies while the row was quiet.
func (r *row) sparesUnseen(buyers int, patience time.Duration) bool {
	return time.Since(r.unleasedAt) > patience || r.exceeds(float64(buyers+1+unseenBuyers)*r.take())
}

func (r *row) admit(t *turn) {
	if r.rule.ByRoom() {
		t.Label = cmp.Or(r.label(), audit.Scarce)
	}
	switch {
	case t.Label == audit.Ample:
	case t.Orders == "" && r.isQuiet() && r.lease == nil:
		r.unleasedAt = time.Now()
	default:
		t.Queued, t.Lease = true, cmp.Or(t.Lease, r.lease)
	}
	r.join(t)
	t.nudge()
}

// join counts a turn among the row's, whether or not it fits.
func (r *row) join(t *turn) {
	if t.Orders != "" {
		t.stage = claimed
	}
	if t.Start.IsZero() {
		r.turns, t.Start = append(r.turns, t), time.Now()
	}
}

// advance follows every change to a row: it lets in whoever fits, in order, and gives up the lease once no turn needs it.
func (r *row) advance() {
	r.queue = slices.DeleteFunc(r.queue, func(t *turn) bool {
		admitted := r.admits(t)
		if r.queues.override != nil {
			admitted = r.queues.override(admitted)
		}
		if admitted {
			r.admit(t)
		}
		return admitted
	})
	if r.lease != nil && !r.usesLease() {
		r.lease.Release()
		r.lease = nil
	}
	if len(r.queue) > 0 && !r.leasing && r.lacksLease() {
		r.queue[0].nudge()
	}
}

func (r *row) usesLease() bool {
	if len(r.queue) > 0 && r.leaseIsOpen() {
		return true
	}
	return !r.lease.Lost() && slices.ContainsFunc(r.turns, func(t *turn) bool { return t.Lease == r.lease })
}

func (t *turn) nudge() {
	select {
	case t.wake <- struct{}{}:
	default:
	}
}

// enqueue reports whether the turn has to wait.
func (t *turn) enqueue() (waits bool) {
	t.row.queue = append(t.row.queue, t)
	t.row.advance()
	return slices.Contains(t.row.queue, t)
}

// await waits, for at most some time, until a turn in the queue begins. If it gives up, it says why, and the caller
// must take the turn out of the queue. Like a sync.Cond, it lets go of the row's mutex while it blocks.
func (t *turn) await(conn Conn, longest time.Duration) (why Reason, cause error) {
	r, asked := t.row, time.Now()
	defer r.queues.waiting.Add(-1)
	if r.queues.waiting.Add(1) > lockmgr.MaxWaiters || len(r.queue) > lockmgr.MaxRowWaiters {
		return queueFull, nil
	}
	t.Queued, t.wake = true, make(chan struct{}, 1)
	for first := true; slices.Contains(r.queue, t); first = false {
		left := t.timeLeft(asked, longest)
		switch {
		case why != "" || cause != nil:
			return why, cause
		case r.lacksLease() && !r.leasing && (left > 0 || first): // however short its time, it hears the store's answer
			why, cause = r.takeLease(conn, left)
		case left > 0:
			cause = r.block(conn, func(ctx context.Context) { t.sleep(ctx, left) })
		default:
			why = Waited
		}
	}
	t.Waited += time.Since(asked)
	return "", cause
}

// timeLeft also runs out in auto mode once the row has gone without a sale for most of the rule's hold.
// That is not so for an order for one of the last units, which an order through another proxy may have claimed.
func (t *turn) timeLeft(asked time.Time, longest time.Duration) time.Duration {
	r, waited := t.row, time.Since(asked)
	if !r.rule.ByRoom() || t.Orders != "" && r.lacksLease() && !r.has(narrow) {
		return longest - waited
	}
	return min(longest-waited, t.patience()-min(waited, time.Since(r.soldAt)))
}

func (r *row) block(conn Conn, call func(context.Context)) error {
	r.Unlock()
	defer r.Lock()
	return conn.Wait(call)
}

func (t *turn) sleep(ctx context.Context, d time.Duration) {
	select {
	case <-t.wake:
	case <-time.After(d):
	case <-ctx.Done():
	}
}

// takeLease asks the store once for all who wait on the row.
func (r *row) takeLease(conn Conn, wait time.Duration) (why Reason, cause error) {
	var lease *lockmgr.Lock
	var err error
	r.leasing = true
	cause = r.block(conn, func(ctx context.Context) { lease, err = r.queues.locks().Acquire(ctx, r.key.String(), wait) })
	r.lease, r.leasedAt, r.leasing = lease, time.Now(), false
	if lease != nil { // other proxies have sold since
		r.known, r.changedAt = false, r.leasedAt
		r.watch(lease)
	} else if !errors.Is(err, lockmgr.ErrTimeout) && r.needsLease() {
		why = storeDown
	}
	r.advance()
	return why, cause
}

// watch notices if a lease is lost while nothing else happens to the row.
func (r *row) watch(lease *lockmgr.Lock) {
	time.AfterFunc(leaseTurn, func() {
		r.Lock()
		defer r.Unlock()
		if r.lease == lease {
			r.advance()
			r.watch(lease)
		}
	})
}
