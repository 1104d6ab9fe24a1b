package lockmgr

import (
	"context"
	"time"
)

const (
	// linger keeps an idle lease for the next buyer, who then needs no store call.
	linger = 10 * time.Millisecond
	// contendedLinger is about what handing the lease over would cost.
	contendedLinger = 2 * time.Millisecond

	// A proxy in line polls ever more slowly between these two intervals.
	minPoll = 4 * time.Millisecond
	maxPoll = 100 * time.Millisecond
	// fallbackPoll covers a wake-up message that was lost, and a holder that died.
	fallbackPoll = 250 * time.Millisecond
)

// The keeper's steps that call no store.
const (
	rest   Op = "rest"   // look again when it is due
	retire Op = "retire" // forget the row
)

// nextStep says what the keeper should do, and when. It changes nothing.
func (r *row) nextStep(now time.Time) (Op, time.Time) {
	switch {
	case r.queue.Len() == 0 && !r.claimed:
		return retire, now
	case r.m.outage != nil:
		return r.stepInOutage(now)
	case r.leased:
		return r.stepWithLease(now)
	case r.queue.Len() == 0:
		return Release, now
	case r.state.Holder != Other:
		return Acquire, now
	case r.state.InLine:
		return Inspect, r.pollAt(now)
	default:
		return Acquire, r.pollAt(now)
	}
}

// stepInOutage keeps the row until the store is back, because a call that
// timed out may still take effect, and what it claims must then be released.
func (r *row) stepInOutage(now time.Time) (Op, time.Time) {
	if r.m.closed {
		return retire, now
	}
	return rest, now.Add(time.Hour)
}

func (r *row) stepWithLease(now time.Time) (Op, time.Time) {
	next, due := Renew, r.renewAt
	if at := r.watchAt(now); at.Before(due) {
		next, due = Inspect, at
	}
	if r.holder != nil {
		return next, due
	}
	if r.turnOver(now) {
		return Release, now
	}
	idleUntil := r.idleSince.Add(linger)
	if r.state.Contended {
		idleUntil = r.idleSince.Add(contendedLinger)
	}
	if idleUntil.Before(due) || !idleUntil.After(now) {
		return Release, idleUntil
	}
	return next, due
}

// watchAt is when to see whether another proxy wants the lease: twice a turn
// while the lock changes hands, and ever more rarely while one holder keeps it.
func (r *row) watchAt(now time.Time) time.Time {
	if r.stale {
		return now
	}
	least := turn / 2
	if r.state.Wakes {
		least = fallbackPoll
	}
	return r.answeredAt.Add(max(least, r.answeredAt.Sub(r.grantedAt)))
}

// pollAt is when to see whether the lease has come down the line, or has expired with its holder.
func (r *row) pollAt(now time.Time) time.Time {
	if r.stale {
		return now
	}
	interval := fallbackPoll
	if !r.state.Wakes {
		interval = min(r.answeredAt.Sub(r.waitingSince)/25, maxPoll)
	}
	return r.answeredAt.Add(max(min(interval, r.state.TTL), minPoll))
}

// keep is the row's keeper: the one goroutine that speaks to the store about it.
func (r *row) keep() {
	timer := time.NewTimer(time.Hour)
	defer timer.Stop()
	for {
		delay, alive := r.untilDue()
		if !alive {
			return
		}
		if delay <= 0 {
			r.callStore()
			continue
		}
		timer.Reset(delay)
		select {
		case <-timer.C:
		case <-r.wakeup:
		}
	}
}

// untilDue returns the time until the next step, or retires the row.
func (r *row) untilDue() (delay time.Duration, alive bool) {
	r.m.mu.Lock()
	defer r.m.mu.Unlock()
	now := time.Now()
	r.grant(now)
	next, due := r.nextStep(now)
	if next == retire {
		delete(r.m.rows, r.name)
		delete(r.m.byKey, r.key)
		return 0, false
	}
	r.wakeAt = due
	return due.Sub(now), true
}

// callStore chooses its step only once it has a slot, since the queue may have
// emptied, or the store failed, while it waited for one.
func (r *row) callStore() {
	m := r.m
	m.slots <- struct{}{}
	defer func() { <-m.slots }()
	asked := time.Now()
	next, ok := r.begin(asked)
	if !ok {
		return
	}
	var state State
	err := m.call(r.key, func(ctx context.Context) (err error) {
		state, err = m.store.Do(ctx, next, r.key, m.owner)
		return err
	})
	if next == Release {
		state = State{}
	}
	if err == nil {
		m.mu.Lock()
		defer m.mu.Unlock()
		r.learn(next, state, asked, time.Now())
	}
}

// begin commits the row to the store call that is due, if one is.
func (r *row) begin(now time.Time) (Op, bool) {
	r.m.mu.Lock()
	defer r.m.mu.Unlock()
	r.grant(now)
	next, due := r.nextStep(now)
	if due.After(now) || next == rest || next == retire {
		return next, false
	}
	r.stale = false
	if next == Acquire && !r.refused {
		r.waitingSince = now
	}
	if next == Acquire || next == Release {
		r.claimed, r.leased = true, false
	}
	return next, true
}
