package lockmgr_test

import (
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"stockgate/lockmgr"
	"stockgate/lockmgr/local"
)

func TestBusyProxiesTakeTurns(t *testing.T) {
	for name, wakes := range map[string]bool{"polling": false, "woken": true} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				const sale, section = 5 * time.Second, time.Millisecond
				store, end := local.New(), time.Now().Add(sale)
				var grants [3]atomic.Int64
				var buyers sync.WaitGroup
				for i, crowd := range []int{1, 10, 50} {
					p := start(t, &link{Store: store, wakes: wakes}, lockmgr.Options{})
					for range crowd {
						buyers.Go(func() { grants[i].Add(buyUntil(p, end, section)) })
					}
				}
				buyers.Wait()
				total := grants[0].Load() + grants[1].Load() + grants[2].Load()
				for i := range grants {
					if got := grants[i].Load(); got < total*3/10 {
						t.Errorf("proxy %d had %d of %d grants", i, got, total)
					}
				}
				if most := int64(sale / section); total < most*85/100 || total > most+61 {
					t.Errorf("%d sections ran in the time of %d", total, most)
				}
			})
		})
	}
}

func buyUntil(p proxy, end time.Time, section time.Duration) (grants int64) {
	for ; time.Now().Before(end); grants++ {
		lock, err := p.Acquire(p.t.Context(), "row", time.Second)
		if err != nil {
			p.t.Error(err)
			break
		}
		time.Sleep(section)
		lock.Release()
	}
	return grants
}

func TestMessageWakesTheNextProxy(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := local.New()
		a := start(t, &link{Store: store, wakes: true}, lockmgr.Options{})
		b := start(t, &link{Store: store, wakes: true}, lockmgr.Options{})
		lock := a.hold("row")
		next := b.queue(t.Context(), "row")
		time.Sleep(1100 * time.Millisecond)
		lock.Release()
		granted(t, next, commit+commit/10)
		if calls := b.link.calls.Load(); calls > 7 {
			t.Errorf("a second in line made %d store calls", calls)
		}
	})
}

func TestPollingBacksOffWithinABound(t *testing.T) {
	withProxies(t, func(t *testing.T, a, b, _ proxy) {
		lock := a.hold("row")
		next := b.queue(t.Context(), "row")
		time.Sleep(20 * time.Second)
		lock.Release()
		lock = granted(t, next, 110*time.Millisecond)
		if calls := b.link.calls.Load(); calls > 300 {
			t.Errorf("20 seconds in line made %d store calls", calls)
		}
		time.Sleep(2 * lease)
		if lock.Lost() {
			t.Error("the lease that was passed on was not renewed")
		}
	})
}

func TestDeadProxyInLineCostsOneOffer(t *testing.T) {
	withProxies(t, func(t *testing.T, a, b, _ proxy) {
		lock := a.hold("row")
		dead := lockmgr.NewOwner("dead", lease)
		_, _ = a.link.Store.Do(t.Context(), lockmgr.Acquire, lockmgr.KeyOf("row"), dead)
		next := b.queue(t.Context(), "row")
		time.Sleep(time.Second)
		lock.Release()
		granted(t, next, dead.Offer()+110*time.Millisecond)
	})
}
