package e2e

import (
	"context"
	"maps"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"stockgate/examples/sale"
	"stockgate/examples/voucher"
	"stockgate/internal/testbed"
)

// tenClicks is one customer's ten requests, each on a connection of its own.
var tenClicks = sale.Sale{Buyers: 10, Attempts: 10, Customer: 7}

// The app sees no error until it inserts its order or commits: it drops that of its decrement.
func TestExampleVoucherCannotCommitAfterSwallowingARefusal(t *testing.T) {
	eachExampleSetup(t, func(t *testing.T, setup exampleSetup) {
		shop := setup.open(t, voucher.App, 1).protect(sale.Settings{"mode": "optimistic"})
		result := shop.race(sale.Sale{Buyers: 2})
		shop.wantSoldOut(result)
		if want := map[uint16]int{sale.CodeRejected: 1}; !maps.Equal(result.Refused, want) {
			t.Errorf("buyers met the errors %v, want %v", result.Refused, want)
		}
	})
}

func TestExampleVoucherSellsTenToOneCustomerWithoutProxy(t *testing.T) {
	testbed.Each(t, func(t *testing.T, db *testbed.Database) {
		shop := exampleSetup{db: db}.open(t, voucher.App, 100)
		shop.race(tenClicks)
		if books := shop.books(); books.Ordered != 10 {
			t.Errorf("the customer has %d orders, want 10", books.Ordered)
		}
		if result := shop.sell(tenClicks); result.AlreadyBought != 10 {
			t.Errorf("the app turned away %d of 10 later requests, want all", result.AlreadyBought)
		}
	})
}

func TestExampleVoucherSellsOneToACustomer(t *testing.T) {
	// With the stock in lock mode the requests take turns from their first read. In
	// the others that read fixes their snapshots before they queue for the customer.
	for _, stockMode := range []string{"auto", "lock", "rewrite"} {
		t.Run("stock in "+stockMode, func(t *testing.T) {
			eachExampleSetup(t, func(t *testing.T, setup exampleSetup) {
				shop := setup.open(t, voucher.App, 100).protect(sale.Settings{"mode": stockMode})
				start := barrier(tenClicks.Buyers)
				shop.app.Buy = func(ctx context.Context, db sale.Conn, order sale.Order) error {
					if err := start(ctx); err != nil {
						return err
					}
					return voucher.App.Buy(ctx, db, order)
				}
				wantOneVoucher(t, shop, shop.sell(tenClicks))
			})
		})
	}
}

// No read waits, so all ten requests count no order before any of them inserts.
func TestExampleVoucherSellsOneWhenEveryCountIsStale(t *testing.T) {
	eachExampleSetup(t, func(t *testing.T, setup exampleSetup) {
		shop := setup.open(t, voucher.App, 100).protect(sale.Settings{"mode": "rewrite"}, sale.Settings{"mode": "optimistic"})
		wantOneVoucher(t, shop, shop.race(tenClicks))
	})
}

// The request that has the customer's lock stops before its writes, and the store is
// emptied until a request on another proxy has taken the same lock and counted no order.
// Hold and wait are too long to let that one in instead.
func TestExampleVoucherSellsOneWhenTheLockStoreIsEmptied(t *testing.T) {
	eachExampleSetup(t, func(t *testing.T, setup exampleSetup) {
		shop := setup.open(t, voucher.App, 100)
		config, empty := emptiableLockStore(t, setup)
		config.Locks = "hold: 5m\nwait: 5m"
		shop.protectWith(config, sale.Settings{"mode": "rewrite"})

		var inside atomic.Int64
		flash := tenClicks
		flash.Pay = func(ctx context.Context) error {
			for inside.Add(1); inside.Load() < 2; time.Sleep(10 * time.Millisecond) {
				if err := empty(ctx); err != nil {
					return err
				}
			}
			return nil
		}
		result := shop.sell(flash)
		wantOneVoucher(t, shop, result)
		if result.Refused[sale.CodeDuplicate] == 0 {
			t.Error("two requests counted no order, but neither was refused as a duplicate")
		}
	})
}

// emptiableLockStore returns a store that no other test uses, and a function that deletes its locks.
func emptiableLockStore(t *testing.T, setup exampleSetup) (testbed.ProxyConfig, func(context.Context) error) {
	t.Helper()
	if setup.store == "mysql" {
		table := setup.db.LockTable(t)
		db := testbed.Open(t, setup.db.DSN(setup.db.Addr, "", ""))
		return testbed.ProxyConfig{LockTable: table}, func(ctx context.Context) error {
			_, err := db.ExecContext(ctx, "DELETE FROM "+table)
			if errorCode(err) == sale.CodeConflict {
				return nil // it deadlocked with a proxy's attempt at the lock, and is called again
			}
			return err
		}
	}
	server := testbed.RedisFor(t)
	client := redis.NewClient(&redis.Options{Addr: server.Addr})
	t.Cleanup(func() { must(t, client.Close()) })
	return testbed.ProxyConfig{RedisURL: server.URL()}, func(ctx context.Context) error { return client.FlushAll(ctx).Err() }
}

// wantOneVoucher requires one order and one unit taken, and that the other nine requests
// were turned away by the app or refused as duplicates.
func wantOneVoucher(t *testing.T, shop *exampleShop, result sale.Result) {
	t.Helper()
	reasons := exampleRefusals(shop.wantBalanced(result.Sold))
	duplicates := result.Refused[sale.CodeDuplicate]
	if result.Orders != 1 || result.AlreadyBought+duplicates != 9 {
		t.Errorf("got %d orders, %d turned away and the errors %v; want 1 order, and 9 turned away or refused with 1062",
			result.Orders, result.AlreadyBought, result.Refused)
	}
	if reasons["duplicate"] != duplicates {
		t.Errorf("%d requests met 1062, but the audited refusals are %v", duplicates, reasons)
	}
}
