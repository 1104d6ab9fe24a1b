package lockmgr_test

import (
	"context"
	"errors"
	"slices"
	"strconv"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"stockgate/lockmgr"
)

func TestWaitersAreServedInOrderWithNoStoreCall(t *testing.T) {
	withProxies(t, func(t *testing.T, a, _, _ proxy) {
		lock := a.hold("row")
		var waiters []<-chan outcome
		for range 50 {
			waiters = append(waiters, a.queue(t.Context(), "row"))
		}
		for _, next := range waiters {
			lock.Release()
			lock.Release() // must not release the next holder's
			synctest.Wait()
			lock = granted(t, next, 0)
			if slices.ContainsFunc(waiters, func(w <-chan outcome) bool { return len(w) > 0 }) {
				t.Fatal("two waiters were granted the lock")
			}
		}
		lock.Release()
		time.Sleep(5 * time.Millisecond)
		granted(t, a.queue(t.Context(), "row"), 0)
		if calls := a.link.calls.Load(); calls != 1 {
			t.Errorf("52 sections made %d store calls, want 1", calls)
		}
	})
}

func TestSectionsDoNotWaitForRenewals(t *testing.T) {
	withProxies(t, func(t *testing.T, a, _, _ proxy) {
		a.hold("row").Release()
		began := time.Now()
		const sections, each = 4000, 5 * time.Millisecond
		for range sections {
			lock := a.hold("row")
			time.Sleep(each)
			lock.Release()
		}
		if took := time.Since(began); took != sections*each {
			t.Errorf("took %v, of which %v were sections", took, sections*each)
		}
	})
}

func TestWaitBoundsOnlyTheTimeBehindOthers(t *testing.T) {
	withProxies(t, func(t *testing.T, a, b, _ proxy) {
		lock, err := a.Acquire(t.Context(), "row", 0)
		if err != nil {
			t.Fatalf("a free lock with no wait: %v", err)
		}
		a.fails("row", 0, lockmgr.ErrTimeout, 0)
		a.fails("row", time.Second, lockmgr.ErrTimeout, time.Second)
		b.fails("row", time.Second, lockmgr.ErrTimeout, time.Second)
		time.Sleep(time.Second)
		b.fails("row", 0, lockmgr.ErrTimeout, commit)

		lock.Release()
		time.Sleep(50 * time.Millisecond)
		if _, err := b.Acquire(t.Context(), "row", 0); err != nil {
			t.Fatalf("a lock that is free again, with no wait: %v", err)
		}
	})
}

func TestCancelledWaiterLeavesTheQueue(t *testing.T) {
	withProxies(t, func(t *testing.T, a, _, _ proxy) {
		lock := a.hold("row")
		ctx, cancel := context.WithCancelCause(t.Context())
		first, second := a.queue(ctx, "row"), a.queue(t.Context(), "row")
		gone := errors.New("the client left")
		cancel(gone)
		if got := <-first; !errors.Is(got.err, gone) {
			t.Fatalf("got %v, want the context's cause", got.err)
		}
		if _, err := a.Acquire(ctx, "free", time.Second); !errors.Is(err, gone) {
			t.Fatalf("got %v, want the context's cause", err)
		}
		lock.Release()
		granted(t, second, 0)
	})
}

func TestQueuesAreBounded(t *testing.T) {
	withProxies(t, func(t *testing.T, a, _, _ proxy) {
		a.hold("no waiters")
		for i := range lockmgr.MaxWaiters / lockmgr.MaxRowWaiters {
			name := strconv.Itoa(i)
			a.hold(name)
			for range lockmgr.MaxRowWaiters {
				go func() { _, _ = a.Acquire(t.Context(), name, time.Minute) }()
			}
			synctest.Wait()
			a.fails(name, time.Second, lockmgr.ErrQueueFull, 0)
		}
		a.fails("another", time.Second, lockmgr.ErrQueueFull, 0)
		time.Sleep(2 * time.Minute)
		a.hold("another")
	})
}

func TestWanted(t *testing.T) {
	giveUp := func(p proxy) { _, _ = p.Acquire(p.t.Context(), "row", 0) }
	for name, ask := range map[string]func(here, there proxy){
		"waiter here":  func(here, _ proxy) { giveUp(here) },
		"waiter there": func(_, there proxy) { giveUp(there) },
		"nudge here":   func(here, _ proxy) { here.Nudge("row") },
		"nudge there":  func(_, there proxy) { there.Nudge("row") },
	} {
		t.Run(name, func(t *testing.T) {
			withProxies(t, func(t *testing.T, a, b, _ proxy) {
				lock := a.hold("row")
				b.Nudge("another row")
				time.Sleep(3 * lease)
				if lock.Wanted() || lock.Lost() {
					t.Fatalf("left alone, the lock is wanted: %v, lost: %v", lock.Wanted(), lock.Lost())
				}
				ask(a, b)
				time.Sleep(lease/3 + 2*commit)
				if !lock.Wanted() {
					t.Fatal("the lock is not wanted")
				}
				lock.Release()
				lock = a.hold("row")
				time.Sleep(lease)
				if lock.Wanted() {
					t.Fatal("the next holder inherited the ask")
				}
			})
		})
	}
}

func TestLockWithAQueueBehindItIsWanted(t *testing.T) {
	withProxies(t, func(t *testing.T, a, _, _ proxy) {
		first := a.queue(t.Context(), "row")
		a.queue(t.Context(), "row")
		if !granted(t, first, commit).Wanted() {
			t.Error("the lock is not wanted")
		}
	})
}

func TestNudgesAreGathered(t *testing.T) {
	withProxies(t, func(t *testing.T, a, _, _ proxy) {
		for range 1000 {
			a.Nudge("row")
			time.Sleep(time.Millisecond)
		}
		if calls := a.link.calls.Load(); calls > 11 {
			t.Errorf("a second of nudges made %d store calls", calls)
		}
	})
}

func TestRowsAreForgotten(t *testing.T) {
	withProxies(t, func(t *testing.T, a, _, _ proxy) {
		var buyers sync.WaitGroup
		for buyer := range 50 {
			buyers.Go(func() {
				for i := range 200 {
					lock, err := a.Acquire(t.Context(), strconv.Itoa(buyer*200+i), time.Second)
					if err != nil || a.Rows() > 250 {
						t.Errorf("error %v, with %d rows in memory", err, a.Rows())
						return
					}
					lock.Release()
				}
			})
		}
		buyers.Wait()
		time.Sleep(time.Second)
		if rows := a.Rows(); rows != 0 {
			t.Errorf("%d rows are left in memory", rows)
		}
	})
}
