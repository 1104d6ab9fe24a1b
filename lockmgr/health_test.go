package lockmgr_test

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"

	"stockgate/lockmgr"
	"stockgate/lockmgr/local"
)

func TestOutageIsPaidForOnceAndLoggedOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		core, logs := observer.New(zap.InfoLevel)
		var failures atomic.Int64
		store := local.New()
		a := start(t, &link{Store: store}, lockmgr.Options{Log: zap.New(core), OnStoreError: func() { failures.Add(1) }})
		b := start(t, &link{Store: store}, lockmgr.Options{})

		a.link.hung.Store(true)
		a.fails("row", time.Minute, lockmgr.ErrStoreDown, lockmgr.StoreTimeout+commit)
		for range 4 {
			a.fails("another", time.Minute, lockmgr.ErrStoreDown, 0)
			time.Sleep(time.Second)
		}
		if a.Healthy() || logs.Len() != 1 || failures.Load() < 2 {
			t.Fatalf("healthy: %v, %d log lines, %d failures counted", a.Healthy(), logs.Len(), failures.Load())
		}

		a.link.hung.Store(false)
		time.Sleep(lockmgr.StoreTimeout + 300*time.Millisecond)
		if !a.Healthy() || logs.Len() != 2 {
			t.Fatalf("healthy: %v, %d log lines", a.Healthy(), logs.Len())
		}
		a.hold("another")
		// The call that timed out took the lease all the same.
		granted(t, b.queue(t.Context(), "row"), commit)
	})
}

func TestIdleProxyNoticesAnOutage(t *testing.T) {
	withProxies(t, func(t *testing.T, a, _, _ proxy) {
		a.link.hung.Store(true)
		time.Sleep(7 * time.Second)
		if a.Healthy() {
			t.Error("the store counts as healthy")
		}
	})
}

func TestLockOutlivesAShortOutage(t *testing.T) {
	withProxies(t, func(t *testing.T, a, _, _ proxy) {
		lock := a.hold("row")
		behind := a.queue(t.Context(), "row")
		a.link.hung.Store(true)
		time.Sleep(lease / 2)
		if got := <-behind; !errors.Is(got.err, lockmgr.ErrStoreDown) {
			t.Errorf("the waiter got %v", got.err)
		}
		a.link.hung.Store(false)
		time.Sleep(2 * lease)
		if lock.Lost() {
			t.Error("the lock is lost")
		}
	})
}

func TestCutOffHolderKnowsOfItsLossBeforeTheNextIsGranted(t *testing.T) {
	withProxies(t, func(t *testing.T, a, b, _ proxy) {
		lock := a.hold("row")
		a.link.hung.Store(true)
		next := granted(t, b.queue(t.Context(), "row"), lease+110*time.Millisecond)
		if !lock.Lost() {
			t.Fatal("two proxies believe that they hold the lock")
		}
		a.link.hung.Store(false)
		lock.Release()
		time.Sleep(lease)
		if next.Lost() || !lock.Lost() || a.Rows() != 0 {
			t.Errorf("new holder lost: %v, old holder lost: %v, %d rows left", next.Lost(), lock.Lost(), a.Rows())
		}
	})
}

func TestCloseReleasesLeases(t *testing.T) {
	withProxies(t, func(t *testing.T, a, b, c proxy) {
		lock, other := a.hold("row"), b.hold("other")
		behind := a.queue(t.Context(), "row")
		inLine := a.queue(t.Context(), "other")
		time.Sleep(time.Second)
		a.Close(t.Context())
		for _, waiter := range []<-chan outcome{behind, inLine} {
			if got := <-waiter; !errors.Is(got.err, lockmgr.ErrStoreDown) {
				t.Errorf("a waiter got %v", got.err)
			}
		}
		if !lock.Lost() {
			t.Error("the lock is not lost")
		}
		lock.Release()
		a.fails("row", time.Second, lockmgr.ErrStoreDown, 0)
		other.Release()
		time.Sleep(50 * time.Millisecond)
		granted(t, c.queue(t.Context(), "row"), commit)
		granted(t, c.queue(t.Context(), "other"), commit)
	})
}

func TestCloseKeepsItsDeadline(t *testing.T) {
	withProxies(t, func(t *testing.T, a, _, _ proxy) {
		a.hold("row")
		a.link.hung.Store(true)
		const limit = 100 * time.Millisecond
		ctx, cancel := context.WithTimeout(t.Context(), limit)
		defer cancel()
		began := time.Now()
		a.Close(ctx)
		if took := time.Since(began); took > limit+commit {
			t.Errorf("took %v", took)
		}
	})
}

func TestKeysAreAStoredFormat(t *testing.T) {
	if got := lockmgr.KeyOf("abc"); got != "ba7816bf8f01cfea414140de5dae2223" {
		t.Errorf("got %s, want the first half of the SHA-256", got)
	}
}
