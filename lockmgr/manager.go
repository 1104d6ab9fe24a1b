// Package lockmgr makes the readers of a row take turns, on one proxy or many.
//
// Waiters queue in the process. For each row that is in use, one goroutine
// speaks to the store, where whole proxies hold a lease or stand in line:
//
//	proxy A   holder <- waiter <- waiter      has the lease
//	proxy B             waiter <- waiter      first in line
//	proxy C             waiter                second in line
//
// A proxy passes the lock between its own waiters with no call to the store.
// Once another proxy is in line, it does so only until its turn is over, and
// then goes to the end of the line.
//
// A lock is a courtesy and not a fence: a lease can expire or vanish under its
// holder. What the lock guards must be safe without it.
package lockmgr

import (
	"context"
	"errors"
	"fmt"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"go.uber.org/zap"
)

// The bounds of the queues in one proxy.
const (
	MaxRowWaiters = 2_000
	MaxWaiters    = 10_000
)

// Why Acquire gave no lock. Test for them with errors.Is.
var (
	ErrTimeout   = errors.New("the wait for the lock is over")
	ErrQueueFull = errors.New("the lock queue is full")
	ErrStoreDown = errors.New("the lock store is down")
)

// Options configures a Manager.
type Options struct {
	// Lease is how long a dead proxy keeps its locks. It must be positive.
	Lease time.Duration
	// Log gets one line when the store fails and one when it is back. It may be nil.
	Log *zap.Logger
	// OnStoreError is called, from any goroutine, for each store call that fails. It may be nil.
	OnStoreError func()
}

// Manager grants locks by name. It is safe for concurrent use.
type Manager struct {
	store Store
	owner Owner
	opts  Options

	calls      context.Context // ends when Close stops waiting for the store
	abortCalls context.CancelFunc
	slots      chan struct{} // one token for each store call in flight
	closing    chan struct{}
	failed     chan struct{} // tells the monitor that an outage began
	nudged     chan struct{} // tells the nudger that it has work
	// marked tells the sender of marks that it has work, and awaited that somebody waits for it.
	marked, awaited chan struct{}
	workers         sync.WaitGroup // the goroutines that end by themselves once closing
	background      sync.WaitGroup // those that end with calls

	joined   sync.Once
	hasPeers atomic.Bool

	mu      sync.Mutex // guards what follows, and every row, waiter and Lock
	rows    map[string]*row
	byKey   map[Key]*row
	waiting int
	nudges  map[string]struct{}
	batch   *markBatch
	outage  *outage // nil while the store works
	closed  bool
}

// New starts a manager, which owns store from now on. It does not wait for the store.
func New(store Store, opts Options) *Manager {
	if opts.Log == nil {
		opts.Log = zap.NewNop()
	}
	host, _ := os.Hostname() // only a label for operators
	m := &Manager{
		store:   store,
		owner:   NewOwner(host, opts.Lease),
		opts:    opts,
		slots:   make(chan struct{}, StoreCalls),
		closing: make(chan struct{}),
		failed:  make(chan struct{}, 1),
		nudged:  make(chan struct{}, 1),
		marked:  make(chan struct{}, 1),
		awaited: make(chan struct{}, 1),
		batch:   &markBatch{sent: make(chan struct{})},
		rows:    map[string]*row{},
		byKey:   map[Key]*row{},
		nudges:  map[string]struct{}{},
	}
	m.calls, m.abortCalls = context.WithCancel(context.Background())
	m.background.Go(func() { store.Run(m.calls, m.owner, m.wake) })
	m.background.Go(func() {
		<-m.calls.Done()
		store.Close() // which also interrupts calls that watch only their deadline
	})
	m.workers.Go(m.monitor)
	m.workers.Go(m.sendNudges)
	m.workers.Go(m.sendMarks)
	return m
}

// Acquire waits for the lock on name, which may be any bytes. Callers in one
// proxy are served in the order that they came. It is not re-entrant.
//
// wait bounds the time behind other holders: however short it is, the first
// in the queue hears the store's answer. The error is ErrTimeout, ErrQueueFull,
// ErrStoreDown (at once during an outage, and after Close) or ctx's cause.
func (m *Manager) Acquire(ctx context.Context, name string, wait time.Duration) (*Lock, error) {
	if ctx.Err() != nil {
		return nil, context.Cause(ctx)
	}
	w, err := m.enqueue(name)
	if err != nil {
		return nil, err
	}
	return w.await(ctx, wait)
}

func (m *Manager) enqueue(name string) (*waiter, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	r := m.rows[name]
	if r != nil && r.holder != nil {
		r.holder.wanted = true
	}
	switch {
	case m.outage != nil || m.closed:
		return nil, ErrStoreDown
	case m.waiting >= MaxWaiters:
		return nil, fmt.Errorf("%w: %d wait in this proxy, which is the limit", ErrQueueFull, m.waiting)
	case r == nil:
		r = &row{m: m, name: name, key: KeyOf(name), wakeup: make(chan struct{}, 1)}
		m.rows[name], m.byKey[r.key] = r, r
		m.workers.Go(r.keep)
	case r.queue.Len() >= MaxRowWaiters:
		return nil, fmt.Errorf("%w: %d wait for this row, which is the limit", ErrQueueFull, r.queue.Len())
	}
	return r.join(time.Now()), nil
}

// Close turns the waiters away, marks held locks as lost, releases the leases
// and closes the store. Leases that it cannot release before ctx ends are left
// to expire. Calls after the first do nothing.
func (m *Manager) Close(ctx context.Context) {
	m.mu.Lock()
	if m.closed {
		m.mu.Unlock()
		return
	}
	m.closed = true
	close(m.closing)
	for _, r := range m.rows {
		r.dismissWaiters()
		r.loseLease()
		signal(r.wakeup)
	}
	if m.outage != nil {
		m.abortCalls()
	}
	m.mu.Unlock()

	defer context.AfterFunc(ctx, m.abortCalls)()
	m.workers.Wait()
	m.abortCalls()
	m.background.Wait()
}

// wake is how the store says that it has news of key.
func (m *Manager) wake(key Key) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if r := m.byKey[key]; r != nil {
		r.stale = true
		signal(r.wakeup)
	}
}

// pause sleeps for d, and reports false if the manager closes first.
func (m *Manager) pause(d time.Duration) bool {
	select {
	case <-time.After(d):
		return true
	case <-m.closing:
		return false
	}
}

// signal leaves a token in a channel of capacity one.
func signal(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}
