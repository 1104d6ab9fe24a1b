package engine

import (
	"context"
	"errors"
	"slices"
	"time"

	"stockgate/internal/common/audit"
	"stockgate/lockmgr"
	"stockgate/rules"
)

// leaseTurn is how long a proxy goes on letting buyers in under a lease that another proxy wants.
const leaseTurn = 100 * time.Millisecond

// waiter is a read or a claim in a row's queue.
type waiter struct {
	section *section
	// granted is closed once the section is among the row's.
	granted chan struct{}
}

// The functions up to await need Engine.mu held.

// needsLease reports whether other proxies' buyers could be after the same units.
func (e *Engine) needsLease(r *row) bool { return !e.locks.get().Alone() && !e.ample(r) }

func (r *row) leaseIsOpen() bool {
	return r.lease != nil && !r.lease.Lost() && (time.Since(r.leasedAt) < leaseTurn || !r.lease.Wanted())
}

// isQuiet reports whether few buyers want a row that has room for many. An order then need not wait out another proxy's.
func (r *row) isQuiet() bool {
	const buyers, takes = 3, 16
	return len(r.queue)+len(r.sections) <= buyers && r.known && r.room >= takes*r.take()
}

// ahead counts the sections that a new one must share the room with. A claim
// is a buyer for certain, so it does not wait for readers, who may be lookers.
func (r *row) ahead(s *section) (count int) {
	for _, other := range r.sections {
		if other != s && (!s.claimed || other.claimed || other.pinned) {
			count++
		}
	}
	return count
}

// admits reports whether a section may begin now.
func (e *Engine) admits(r *row, s *section) bool {
	// While a pool's unused reads all have one value, that is the base of its next write.
	differs := func(other *section) bool {
		return other.byValue && other.client == s.client && !other.pinned && (!s.hasValue || !other.hasValue || other.value != s.value)
	}
	switch {
	case s.byValue && slices.ContainsFunc(r.sections, differs):
		return false
	case e.ample(r), !s.claimed && e.quiet(r, 0):
		return true
	case e.needsLease(r) && !r.leaseIsOpen():
		return false
	}
	ahead := r.ahead(s)
	if ahead > 0 && r.lease != nil {
		ahead += quietReserve
	}
	return ahead == 0 || r.covers(ahead)
}

// mayEnter is admits for a newcomer, who does not overtake those of its kind that wait.
func (e *Engine) mayEnter(r *row, s *section) bool {
	sameKind := func(w *waiter) bool { return w.section.claimed == s.claimed && w.section.byValue == s.byValue }
	return e.admits(r, s) && !slices.ContainsFunc(r.queue, sameKind)
}

func (e *Engine) admit(r *row, s *section) {
	if s.room = e.label(r); !s.claimed && e.quiet(r, 0) {
		s.room = audit.Ample
	}
	s.isTurn, s.leased = s.isTurn || s.room == audit.Scarce, r.lease != nil
	r.add(s)
}

// advance follows every change to a row: it lets in whoever fits, and takes or gives up the lease.
func (e *Engine) advance(r *row) {
	if len(r.queue) > 0 {
		blocked := map[[2]bool]bool{}
		r.queue = slices.DeleteFunc(r.queue, func(w *waiter) bool {
			kind := [2]bool{w.section.claimed, w.section.byValue}
			if blocked[kind] = blocked[kind] || !e.admits(r, w.section); blocked[kind] {
				return false
			}
			e.admit(r, w.section)
			close(w.granted)
			return true
		})
	}
	if r.lease != nil && !slices.ContainsFunc(r.sections, func(s *section) bool { return s.isTurn }) {
		e.later(r.lease.Release)
		r.lease = nil
	}
	if len(r.queue) > 0 && r.lease == nil && !r.leasing && e.needsLease(r) {
		r.leasing = true
		e.later(func() { go e.takeLease(r) })
	}
}

// takeLease asks the store once for all who wait on the row.
func (e *Engine) takeLease(r *row) {
	const retry = 10 * time.Second
	lease, err := e.locks.get().Acquire(context.Background(), lockName(r.Row), retry)
	if err != nil && !errors.Is(err, lockmgr.ErrTimeout) && !e.locks.get().Alone() {
		time.Sleep(leaseTurn) // the queues are full, or the proxy is closing
	}
	e.mu.Lock()
	defer e.unlock()
	if r.lease, r.leasedAt, r.leasing = lease, time.Now(), false; lease != nil {
		r.forgetRoom() // other proxies have sold since
	}
	e.advance(r)
}

// await queues a section on its row. It is called, and returns, with mu held. It gives up at deadline,
// and once the row has gone without a sale for most of the rule's hold, unless it is a claim that only
// waits for a live proxy's lease. Why is the reason for that, and "" if the section was let in.
func (s *Session) await(read rules.RowRead, wanted *section, deadline time.Time) (why string, cause error) {
	e := s.engine
	r := e.rows.get(read)
	if len(r.queue) >= lockmgr.MaxRowWaiters {
		return unlockedByFullQueue, nil
	}
	w := &waiter{wanted, make(chan struct{})}
	wanted.isTurn, r.queue = true, append(r.queue, w)
	e.advance(r)
	asked, checked := time.Now(), time.Time{}
	s.client.waiting++
	defer func() { s.client.waiting-- }()
	for cause == nil && wanted.row == nil {
		due, leaseless := later(asked, r.progressAt).Add(longestStall(read.Rule)), r.lease == nil && e.needsLease(r)
		switch now := time.Now(); {
		case now.Before(due) && now.Before(deadline):
		case now.Before(deadline) && leaseless && checked.Before(due): // only the server knows if another proxy is selling
			checked = now
			s.refreshRoom(read)
			continue
		case now.Before(deadline) && leaseless && wanted.orders != "" && !r.isQuiet():
			due = now.Add(leaseTurn)
		default:
			why = unlockedByWait
		}
		if why != "" {
			break
		}
		e.unlock()
		cause = s.conn.Wait(func(ctx context.Context) {
			timer := time.NewTimer(min(time.Until(due), time.Until(deadline)))
			defer timer.Stop()
			select {
			case <-w.granted:
			case <-timer.C:
			case <-ctx.Done():
			}
		})
		e.mu.Lock()
	}
	if wanted.start = time.Now(); wanted.row != nil {
		wanted.waited = wanted.start.Sub(asked)
		return "", cause
	}
	r.queue = slices.DeleteFunc(r.queue, func(other *waiter) bool { return other == w })
	wanted.isTurn = false
	e.advance(r)
	return why, cause
}

// refreshRoom asks the server about a row. It is called, and returns, with mu held.
func (s *Session) refreshRoom(read rules.RowRead) {
	if read.Total || read.Rule.OncePer {
		return
	}
	e, asOf := s.engine, time.Now()
	e.unlock()
	room, ok := s.conn.Room(read)
	e.mu.Lock()
	if r := e.rows.get(read); ok {
		r.learn(room, asOf)
		e.advance(r)
	}
}

func later(a, b time.Time) time.Time {
	if b.After(a) {
		return b
	}
	return a
}
