package stores_test

import (
	"errors"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"stockgate/internal/common/config"
	"stockgate/internal/testbed"
	"stockgate/internal/testbed/relay"
	"stockgate/lockmgr"
	"stockgate/lockmgr/internal/locktest"
	"stockgate/lockmgr/stores"
)

// sell has ten buyers on each manager share sales sections on one row, and
// returns each manager's count. It fails if two sections overlap.
func sell(t testing.TB, managers []*lockmgr.Manager, sales int64, section time.Duration) []atomic.Int64 {
	name := "row\x00\xff" + strings.Repeat("long", 1000)
	grants := make([]atomic.Int64, len(managers))
	var sold, inside atomic.Int64
	var buyers sync.WaitGroup
	for i := range 10 * len(managers) {
		buyers.Go(func() {
			for sold.Load() < sales {
				lock, err := managers[i%len(managers)].Acquire(t.Context(), name, locktest.WaitTimeout)
				if err != nil {
					t.Error(err)
					return
				}
				if inside.Add(1) != 1 {
					t.Error("two sections overlap")
				}
				time.Sleep(section)
				sold.Add(1)
				grants[i%len(managers)].Add(1)
				inside.Add(-1)
				lock.Release()
			}
		})
	}
	buyers.Wait()
	return grants
}

func TestThreeProxiesExcludeEachOtherAndShare(t *testing.T) {
	onAllStores(t, func(t *testing.T, s site) {
		const sales = 400
		managers := []*lockmgr.Manager{s.manager(t, time.Minute), s.manager(t, time.Minute), s.manager(t, time.Minute)}
		grants := sell(t, managers, sales, 5*time.Millisecond)
		for i := range grants {
			if got := grants[i].Load(); got < sales/5 {
				t.Errorf("proxy %d had %d of %d grants", i, got, sales)
			}
		}
	})
}

// visit takes and releases rows distinct locks, with 50 buyers.
func visit(t testing.TB, m *lockmgr.Manager, rows int64) {
	var next atomic.Int64
	var buyers sync.WaitGroup
	for range 50 {
		buyers.Go(func() {
			for row := next.Add(1); row <= rows; row = next.Add(1) {
				lock, err := m.Acquire(t.Context(), strconv.FormatInt(row, 10), locktest.WaitTimeout)
				if err != nil {
					t.Error(err)
					return
				}
				lock.Release()
			}
		})
	}
	buyers.Wait()
}

func TestNothingIsLeftBehind(t *testing.T) {
	onServers(t, func(t *testing.T, s site) {
		m := s.manager(t, time.Hour)
		visit(t, m, 1000)
		locktest.Eventually(t, "the store is empty", func() bool { return s.count() == 0 })
		locktest.Acquire(t, m, "held at the end")
		m.Close(t.Context())
		if left := s.count(); left != 0 {
			t.Errorf("Close left %d leases", left)
		}
	})
}

func TestHolderHearsFromAnotherProxy(t *testing.T) {
	onAllStores(t, func(t *testing.T, s site) {
		a, b := s.manager(t, 6*time.Second), s.manager(t, 6*time.Second)
		asked, nudged, quiet := locktest.Acquire(t, a, "asked"), locktest.Acquire(t, a, "nudged"), locktest.Acquire(t, a, "quiet")
		if _, err := b.Acquire(t.Context(), "asked", time.Nanosecond); !errors.Is(err, lockmgr.ErrTimeout) {
			t.Fatalf("got %v, want a time-out", err)
		}
		b.Nudge("nudged")
		locktest.Eventually(t, "both locks are wanted", func() bool { return asked.Wanted() && nudged.Wanted() })
		if quiet.Wanted() {
			t.Error("a lock that nobody asked for is wanted")
		}
	})
}

func TestWipedStoreLosesTheLockAndTheQueueMovesOn(t *testing.T) {
	onServers(t, func(t *testing.T, s site) {
		m := s.manager(t, 6*time.Second)
		lock := locktest.Acquire(t, m, "row")
		s.wipe()
		next := locktest.Acquire(t, m, "row")
		if !lock.Lost() {
			t.Error("the first lock is not lost")
		}
		lock.Release()
		if _, err := m.Acquire(t.Context(), "row", 0); !errors.Is(err, lockmgr.ErrTimeout) || next.Lost() {
			t.Errorf("releasing the lost lock freed the next: %v", err)
		}
	})
}

func TestDeadProxyLeavesNothingBehind(t *testing.T) {
	onServers(t, func(t *testing.T, s site) {
		const lease = 500 * time.Millisecond
		store := s.open(s.addr)
		defer store.Close()
		for _, name := range []string{"wanted", "forgotten"} {
			must[lockmgr.State](t)(store.Do(t.Context(), lockmgr.Acquire, lockmgr.KeyOf(name), lockmgr.NewOwner("dead", lease)))
		}
		locktest.Acquire(t, s.manager(t, lease), "wanted").Release()
		locktest.Eventually(t, "the store is empty", func() bool { return s.count() == 0 })
	})
}

func TestHungStore(t *testing.T) {
	onServers(t, func(t *testing.T, s site) {
		link := relay.For(t, s.addr)
		resume := link.Hang()
		defer resume()
		m := locktest.Manager(t, s.open(link.Addr), lockmgr.Options{Lease: time.Hour})
		for _, when := range []string{"at the start", "later"} {
			if _, err := m.Acquire(t.Context(), "row "+when, time.Hour); !errors.Is(err, lockmgr.ErrStoreDown) || m.Healthy() {
				t.Fatalf("hung %s: got %v, healthy: %v", when, err, m.Healthy())
			}
			resume()
			locktest.Acquire(t, m, "row").Release()
			locktest.Eventually(t, "what arrived late is released", func() bool { return s.count() == 0 })
			resume = link.Hang()
			defer resume()
		}
		m.Close(t.Context())
	})
}

func TestStoreThatIsDownAtTheStart(t *testing.T) {
	onServers(t, func(t *testing.T, s site) {
		store := s.open(must[string](t)(testbed.FreeAddr()))
		if err := store.Check(t.Context()); err == nil || !strings.Contains(err.Error(), "connection refused") {
			t.Errorf("Check says %v", err)
		}
		m := locktest.Manager(t, store, lockmgr.Options{Lease: time.Hour})
		locktest.Eventually(t, "the outage is noticed", func() bool { return !m.Healthy() })
		if _, err := m.Acquire(t.Context(), "row", time.Hour); !errors.Is(err, lockmgr.ErrStoreDown) {
			t.Errorf("got %v", err)
		}
	})
}

func TestOpenNamesTheBadKey(t *testing.T) {
	for want, locks := range map[string]config.Locks{
		"locks.store": {Store: "etcd"},
		"locks.url":   {Store: "redis", URL: "127.0.0.1:6379"},
	} {
		if err := stores.Check(t.Context(), locks, config.Backend{}); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want it to name %s", err, want)
		}
	}
}
