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

// switchedStore is a local store that counts the calls for leases, and can be turned off.
type switchedStore struct {
	lockmgr.Store
	calls atomic.Int64
	off   atomic.Bool
}

func (s *switchedStore) Do(ctx context.Context, op lockmgr.Op, key lockmgr.Key, owner lockmgr.Owner) (lockmgr.State, error) {
	if op == lockmgr.Inspect {
		s.calls.Add(1)
		if s.off.Load() {
			return lockmgr.State{}, errors.New("turned off")
		}
	}
	return s.Store.Do(ctx, op, key, owner)
}

// withWriters runs a test under a virtual clock, with the writers of two proxies.
func withWriters(t *testing.T, test func(t *testing.T, store *switchedStore, first, second *lockmgr.Writer)) {
	synctest.Test(t, func(t *testing.T) {
		store := &switchedStore{Store: local.New()}
		writer := func() *lockmgr.Writer {
			m := locktest.Manager(t, store, lockmgr.Options{Lease: time.Hour})
			return lockmgr.NewWriter(func() *lockmgr.Manager { return m })
		}
		test(t, store, writer(), writer())
	})
}

func wantClaim(t *testing.T, w *lockmgr.Writer, server string, want error, within time.Duration) {
	t.Helper()
	began := time.Now()
	if err := w.Claim(t.Context(), "cluster", server); !errors.Is(err, want) || time.Since(began) > within {
		t.Errorf("%s: got %v after %v, want %v within %v", server, err, time.Since(began), want, within)
	}
}

func TestWriterAsksTheStoreSeldom(t *testing.T) {
	withWriters(t, func(t *testing.T, store *switchedStore, first, second *lockmgr.Writer) {
		for range 1000 {
			wantClaim(t, first, "a", nil, 0)
			wantClaim(t, second, "a", nil, 0)
			time.Sleep(time.Millisecond)
		}
		if calls := store.calls.Load(); calls > 6 {
			t.Errorf("a second of writes took %d calls", calls)
		}
	})
}

func TestWriterRefusesASecondNodeUntilTheFirstStops(t *testing.T) {
	withWriters(t, func(t *testing.T, _ *switchedStore, first, second *lockmgr.Writer) {
		wantClaim(t, first, "a", nil, 0)
		stopped := make(chan struct{})
		go func() {
			defer close(stopped)
			for range 100 {
				time.Sleep(100 * time.Millisecond)
				wantClaim(t, first, "a", nil, 0)
			}
		}()
		for range 5 {
			wantClaim(t, second, "b", lockmgr.ErrOtherWriter, time.Second)
		}
		<-stopped
		synctest.Wait()
		lastWrite := time.Now()
		wantClaim(t, second, "b", nil, 5*time.Second)
		if waited := time.Since(lastWrite); waited < 2*time.Second {
			t.Errorf("the old node had only %v to commit", waited)
		}
	})
}

func TestWriterCoversOnlySumsOfAnUnbrokenLease(t *testing.T) {
	withWriters(t, func(t *testing.T, _ *switchedStore, first, second *lockmgr.Writer) {
		wantClaim(t, first, "a", nil, 0)
		summed := time.Now()
		time.Sleep(3 * time.Second)
		wantClaim(t, first, "a", nil, 0)
		if !first.Covers("cluster", "a", summed) {
			t.Error("a renewal broke the lease")
		}
		wantClaim(t, second, "b", nil, 5*time.Second)
		wantClaim(t, first, "a", nil, 5*time.Second)
		if first.Covers("cluster", "a", summed) {
			t.Error("a sum outlasted another node's writes")
		}
	})
}

func TestWriterGoesByTheLastAnswerWhileTheStoreIsDown(t *testing.T) {
	withWriters(t, func(t *testing.T, store *switchedStore, first, second *lockmgr.Writer) {
		wantClaim(t, first, "a", nil, 0)
		store.off.Store(true)
		time.Sleep(time.Minute)
		wantClaim(t, first, "a", nil, 0)
		wantClaim(t, first, "b", lockmgr.ErrStoreDown, 2*time.Second)
		wantClaim(t, second, "a", lockmgr.ErrStoreDown, 2*time.Second)
		store.off.Store(false)
		wantClaim(t, second, "a", nil, time.Second)
	})
}
