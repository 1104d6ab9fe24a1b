package lockmgr_test

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"stockgate/lockmgr"
	"stockgate/lockmgr/internal/locktest"
	"stockgate/lockmgr/local"
)

// The tests in this package run on synctest's clock, so their times are exact
// and cost nothing. Package stores repeats the outcomes on real servers.

const (
	lease  = 9 * time.Second
	commit = 3 * time.Millisecond
)

// link is one proxy's way to a shared local store. It behaves like the table:
// a write takes a commit's time, and nobody is woken.
type link struct {
	*local.Store
	wakes bool
	calls atomic.Int64
	hung  atomic.Bool
}

func (l *link) travel(ctx context.Context, d time.Duration) error {
	l.calls.Add(1)
	if l.hung.Load() {
		<-ctx.Done()
	}
	time.Sleep(d)
	return ctx.Err()
}

func (l *link) Do(ctx context.Context, op lockmgr.Op, key lockmgr.Key, owner lockmgr.Owner) (lockmgr.State, error) {
	takes := commit
	if op == lockmgr.Inspect {
		takes /= 10
	}
	err := l.travel(ctx, takes)
	if err != nil && op != lockmgr.Acquire { // which arrives even after a time-out, as a late packet would
		return lockmgr.State{}, err
	}
	state, _ := l.Store.Do(ctx, op, key, owner)
	return state, err
}

func (l *link) Run(ctx context.Context, owner lockmgr.Owner, wake func(lockmgr.Key)) {
	if l.wakes {
		l.Store.Run(ctx, owner, wake)
	}
}

type proxy struct {
	*lockmgr.Manager
	t    *testing.T
	link *link
}

// start returns a proxy that has finished its first probe of the store.
func start(t *testing.T, l *link, opts lockmgr.Options) proxy {
	opts.Lease = lease
	p := proxy{Manager: locktest.Manager(t, l, opts), t: t, link: l}
	time.Sleep(3 * commit)
	l.calls.Store(0)
	return p
}

// withProxies runs test on three proxies that poll one store.
func withProxies(t *testing.T, test func(t *testing.T, a, b, c proxy)) {
	synctest.Test(t, func(t *testing.T) {
		store := local.New()
		next := func() proxy { return start(t, &link{Store: store}, lockmgr.Options{}) }
		test(t, next(), next(), next())
	})
}

func (p proxy) hold(name string) *lockmgr.Lock {
	p.t.Helper()
	lock, err := p.Acquire(p.t.Context(), name, time.Minute)
	if err != nil {
		p.t.Fatal(err)
	}
	return lock
}

// fails requires that Acquire returns want after exactly took.
func (p proxy) fails(name string, wait time.Duration, want error, took time.Duration) {
	p.t.Helper()
	began := time.Now()
	if _, err := p.Acquire(p.t.Context(), name, wait); !errors.Is(err, want) || time.Since(began) != took {
		p.t.Fatalf("got %v after %v, want %v after %v", err, time.Since(began), want, took)
	}
}

type outcome struct {
	lock *lockmgr.Lock
	err  error
}

// queue returns once its caller is waiting.
func (p proxy) queue(ctx context.Context, name string) <-chan outcome {
	result := make(chan outcome, 1)
	go func() {
		lock, err := p.Acquire(ctx, name, time.Minute)
		result <- outcome{lock, err}
	}()
	synctest.Wait()
	return result
}

// granted requires that a queued caller gets its lock within limit.
func granted(t *testing.T, result <-chan outcome, limit time.Duration) *lockmgr.Lock {
	t.Helper()
	began := time.Now()
	got := <-result
	if got.err != nil || time.Since(began) > limit {
		t.Fatalf("got error %v after %v, want the lock within %v", got.err, time.Since(began), limit)
	}
	return got.lock
}
