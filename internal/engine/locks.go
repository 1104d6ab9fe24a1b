package engine

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"stockgate/lockmgr"
	"stockgate/rules"
)

// cycleWait is how long a transaction queues for a row out of key order.
// It may be in a cycle, which only the database's deadlock detector can see whole.
const cycleWait = 50 * time.Millisecond

// lazyLocks leaves the store untouched until a rule needs it.
type lazyLocks struct {
	opts    Options
	once    sync.Once
	started atomic.Pointer[lockmgr.Manager]
}

func (l *lazyLocks) get() *lockmgr.Manager {
	l.once.Do(func() {
		l.started.Store(lockmgr.New(l.opts.Store, lockmgr.Options{Lease: l.opts.Lease, Log: l.opts.Log, OnStoreError: l.opts.Monitor.StoreError}))
	})
	return l.started.Load()
}

func (l *lazyLocks) close(ctx context.Context) {
	if locks := l.started.Load(); locks != nil {
		locks.Close(ctx)
	} else {
		l.opts.Store.Close()
	}
}

func lockName(row rules.Row) string { return row.Counter + "\x00" + string(row.Key) }

func rowOfLock(name string) rules.Row {
	counter, key, _ := strings.Cut(name, "\x00")
	return rules.Row{Counter: counter, Key: rules.Key(key)}
}

// lockOrder is the order in which every connection takes its turns.
func lockOrder(a, b rules.Row) int {
	return cmp.Or(strings.Compare(a.Counter, b.Counter), strings.Compare(string(a.Key), string(b.Key)))
}

// lockTimeout is how long the session may queue for a row. InnoDB cannot see the proxy's queues,
// so only a connection that can be in no cycle waits to the full. It needs mu held.
func (s *Session) lockTimeout(read rules.RowRead, wait time.Duration) (_ time.Duration, full bool) {
	txn := s.conn.Txn()
	inOrder := !slices.ContainsFunc(s.own(), func(held *section) bool { return held.isTurn && lockOrder(held.row.Row, read.Row) > 0 })
	switch {
	case inOrder && !txn.HoldsLocks:
		return wait, true
	case inOrder || !txn.Open:
		return min(read.Rule.Hold, wait/4), false
	}
	return min(cycleWait, wait/4), false
}

// lockRow queues for a row whose readers all take turns, one at a time.
func (r *Read) lockRow(read rules.RowRead) error {
	s, e := r.session, r.session.engine
	e.mu.Lock()
	timeout, full := s.lockTimeout(read, time.Until(r.deadline))
	e.unlock()
	txn := s.conn.Txn()
	// The server orders the app's own locking reads, and the holder of the turn may be waiting for this one's row lock.
	ordered := r.OwnLock && txn.Open
	if ordered {
		timeout = 0
	}
	asked := time.Now()
	var lock *lockmgr.Lock
	var err error
	cause := s.conn.Wait(func(ctx context.Context) { lock, err = e.locks.get().Acquire(ctx, lockName(read.Row), timeout) })
	// Those ahead in the queue may have shown that this is browsing.
	if lock != nil && (cause != nil || r.browsing(read)) {
		lock.Release()
		lock = nil
	}
	switch why := unlockedByBrowsing; {
	case cause != nil:
		return cause
	case lock == nil:
		switch {
		case errors.Is(err, lockmgr.ErrTimeout) && ordered:
			why = unlockedByCycle
		case errors.Is(err, lockmgr.ErrTimeout) && !full:
			if why, r.skipped, r.again = unlockedByCycle, read.Rule, r.again || r.skipped != read.Rule; txn.Open {
				s.rowLocks.skipped = append(s.rowLocks.skipped, read)
			}
		case errors.Is(err, lockmgr.ErrTimeout):
			why = unlockedByWait
		case errors.Is(err, lockmgr.ErrQueueFull):
			why = unlockedByFullQueue
		case err != nil:
			why = unlockedByOutage
		}
		e.opts.Monitor.UnlockedRead(read.Row.Counter, why)
		return nil
	}
	e.mu.Lock()
	defer e.unlock()
	held := r.newSection(read)
	held.lock, held.isTurn, held.waited = lock, true, held.start.Sub(asked)
	r.keep(e.rows.get(read).add(held))
	r.again = true
	return nil
}

// Why a read went on without its turn, as the metrics name it.
const (
	unlockedByBrowsing  = "browsing"
	unlockedByWait      = "wait"
	unlockedByCycle     = "cycle"
	unlockedByFullQueue = "queue_full"
	unlockedByOutage    = "store_down"
)

// rowLocks is what is known of a transaction's row locks in the server.
type rowLocks struct {
	// added is a rule for which the proxy has added FOR UPDATE, and stray is set if it did so without the row's turn.
	added *rules.Rule
	stray bool
	// skipped has the rows whose turns it did not wait out, and own those that the app's own reads have locked.
	skipped []rules.RowRead
	own     map[rules.Row]bool
}

// NeedsRowLocks reports whether the read must be a locking one to see its rows as they are now.
func (r *Read) NeedsRowLocks(rows []rules.RowRead) bool {
	s := r.session
	if r.skipped != nil || !s.conn.Txn().Repeatable {
		return r.skipped != nil
	}
	s.engine.mu.Lock()
	defer s.engine.unlock()
	return slices.ContainsFunc(s.own(), func(held *section) bool { return held.lock != nil && !held.fresh && lists(rows, held.row.Row) })
}

// AddedRowLocks ties the read's sections to the transaction, which now holds their rows.
func (r *Read) AddedRowLocks() {
	s := r.session
	s.engine.mu.Lock()
	defer s.engine.unlock()
	for _, held := range s.own() {
		if held.lock != nil && slices.Contains(r.tried, held.row.Row) {
			held.pinned, s.rowLocks.added = true, held.rule
		}
	}
	if r.skipped != nil {
		s.rowLocks.added, s.rowLocks.stray = r.skipped, true
	}
}

// HasAddedRowLocks reports whether the transaction holds row locks that the app did not ask for.
func (s *Session) HasAddedRowLocks() bool { return s.rowLocks.added != nil }

// Evict returns the refusal for a transaction that has idled on added row locks which others need, or nil.
// The caller must then roll it back.
func (s *Session) Evict() *rules.Refusal {
	wanted := s.rowLocks.stray && slices.ContainsFunc(s.rowLocks.skipped, func(read rules.RowRead) bool { return !s.locksItself(read) })
	s.engine.mu.Lock()
	for _, held := range s.own() {
		needed := held.lock != nil && held.pinned && (held.lock.Wanted() || held.lock.Lost())
		wanted = wanted || needed && !s.locksItself(rules.RowRead{Rule: held.rule, Row: held.row.Row, Total: held.total})
	}
	s.engine.unlock()
	if !wanted {
		return nil
	}
	refusal := &rules.Refusal{Rule: s.rowLocks.added, Reason: rules.Conflict,
		Cause: "the transaction idled on the row's lock for longer than locks.wait and was rolled back; retry it"}
	s.Refuse(refusal, "")
	s.abortedBy = endedByWait
	return refusal
}

// locksItself reports whether the app would hold the row's lock without a proxy too.
// It may then be taking a payment, and how long that lasts is its own affair.
func (s *Session) locksItself(read rules.RowRead) bool {
	return s.rowLocks.own[read.Row] || slices.ContainsFunc(s.writes, func(w *pendingWrite) bool {
		return w.rule.Table == read.Rule.Table && (read.Total || w.row.Key == read.Row.Key)
	})
}

// NudgeIfBlocked tells the holders of the write's rows that they are in the way, if the write takes long.
// It may be blocked by row locks that a proxy added for them.
func (w *Write) NudgeIfBlocked() (stop func()) {
	var names []string
	for _, entry := range w.entries() {
		if entry.rule.Policy().Turns == rules.AllRows && entry.section == nil && entry.ticket != nil && len(names) < rules.FewRows {
			names = append(names, lockName(entry.row))
		}
	}
	if names == nil {
		return func() {}
	}
	locks := w.session.engine.locks.get()
	timer := time.AfterFunc(w.session.conn.LockWait()/2, func() {
		for _, name := range names {
			locks.Nudge(name)
		}
	})
	return func() { timer.Stop() }
}
