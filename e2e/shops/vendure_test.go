//go:build shops

// Package shops runs a sale in unmodified shops, directly and through
// stockgate. `make test-shops` runs it.
package shops

import (
	"strings"
	"testing"
	"time"

	"stockgate/internal/testbed"
)

func TestMain(m *testing.M) { testbed.Main(m) }

const (
	ampleStock  = 1000
	scarceStock = 5

	// maxProxyWait is the second that a read may queue in the proxy, and time for a late timer.
	maxProxyWait = 1250 * time.Millisecond
)

// Vendure 3.7.3 reads stockAllocated without a lock, and writes back that value plus one.
func TestVendureLostUpdates(t *testing.T) {
	t.Parallel()
	testbed.Each(t, func(t *testing.T, db *testbed.Database) {
		store := newStore(t, db, "3.7.3")

		t.Run("direct", func(t *testing.T) {
			got := store.serve(t, db.Addr).sell(t, ampleStock)
			got.expectNoErrors(t)
			expect(t, "orders", got.orders, buyers)
			if got.allocated >= got.orders {
				t.Errorf("%d units allocated for %d orders: no update was lost, so the sale is no race", got.allocated, got.orders)
			}
		})

		t.Run("proxy", func(t *testing.T) {
			shop := store.serve(t, store.proxy(t).Addr)
			sellToAll := func(t *testing.T) {
				got := shop.sell(t, ampleStock)
				got.expectNoErrors(t)
				expect(t, "orders", got.orders, buyers)
				expect(t, "units allocated", got.allocated, buyers)
				shop.expectIdlePool(t)
			}
			t.Run("ample", sellToAll)

			// Late payments may be refused, and nothing before them, since no unit has gone by then.
			// Vendure must be able to roll back to its savepoints.
			t.Run("scarce", func(t *testing.T) {
				got := shop.sell(t, scarceStock)
				for message, times := range got.errors {
					if t.Logf("%d times: %s", times, message); !strings.HasPrefix(message, "addPaymentToOrder: stockgate:") {
						t.Errorf("%q is not the refusal of a payment", message)
					}
				}
				expect(t, "units allocated", got.allocated, scarceStock)
				shop.expectIdlePool(t)
			})

			// Those who found nothing left sent a payment's reads and no write, as a looker would.
			// That must not cost the next buyers their orders.
			t.Run("restocked", sellToAll)
		})
	})
}

// Vendure 3.8.2 locks the row itself and never allocates too much, but it takes payment for more orders than
// it has stock. The shipped rules must stop the late buyers before they pay, and must not slow the pages.
func TestVendureSellsOut(t *testing.T) {
	t.Parallel()
	testbed.Each(t, func(t *testing.T, db *testbed.Database) {
		store := newStore(t, db, "3.8.2")
		sellOut := func(t *testing.T, shop *shop, orders int) sale {
			got := shop.sell(t, scarceStock)
			expect(t, "paid orders", got.orders, orders)
			expect(t, "payments", got.payments, orders)
			expect(t, "units allocated", got.allocated, scarceStock)
			shop.expectIdlePool(t)
			return got
		}

		var direct sale
		t.Run("direct", func(t *testing.T) {
			direct = sellOut(t, store.serve(t, db.Addr), buyers)
			direct.expectNoErrors(t)
		})

		t.Run("proxy", func(t *testing.T) {
			proxy := store.shippedProxy(t)
			shop := store.serve(t, proxy.Addr)
			got := sellOut(t, shop, scarceStock)
			shop.stop()

			stopped := 0
			for message, times := range got.errors {
				t.Logf("%d times: %s", times, message)
				if strings.HasPrefix(message, "transitionOrderToState:") && strings.Contains(message, "stockgate: This item has just sold out.") {
					stopped += times
				} else {
					t.Errorf("%q is not the refusal of a reservation", message)
				}
			}
			expect(t, "buyers stopped before payment", stopped, buyers-scarceStock)

			// Buyers' waits count too: a buyer who waits keeps one of the pool's connections from the pages.
			waited := longestWait(t, proxy)
			t.Logf("longest wait in the proxy: %v", waited)
			if waited > maxProxyWait {
				t.Errorf("a read waited %v in the proxy, want at most %v", waited, maxProxyWait)
			}
			// This catches a stall that the audit log does not show. A page's time is mostly
			// its wait for the pool and the CPU, which may double between two runs.
			if limit := 2*direct.slowestPage + maxProxyWait; direct.pages > 0 && got.slowestPage > limit {
				t.Errorf("the slowest page took %v, and %v directly; want at most %v", got.slowestPage, direct.slowestPage, limit)
			}
		})
	})
}

// longestWait stops the proxy, and returns the longest wait in its audit log.
func longestWait(t *testing.T, proxy *testbed.Proxy) (longest time.Duration) {
	t.Helper()
	records, err := testbed.FinalAudit(proxy)
	if err != nil {
		t.Fatal(err)
	}
	if len(records) == 0 {
		t.Error("the audit log is empty, so the rule covered nothing")
	}
	for _, record := range records {
		longest = max(longest, time.Duration(record.WaitedMS*float64(time.Millisecond)))
	}
	return longest.Round(time.Millisecond)
}

func expect[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s: got %v, want %v", what, got, want)
	}
}
