package e2e

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"sync/atomic"
	"testing"

	"stockgate/examples/sale"
	"stockgate/internal/audit"
	"stockgate/internal/testbed"
)

const (
	browsingDedicated = "connections: dedicated"
	// With these no timer fires, so a section ends only by what its holder does.
	browsingNoTimers = "hold: 10m\nwait: 10m"
)

func TestBrowsingNineLookersToEachBuyer(t *testing.T) {
	const stock, ample = 90, 60
	testbed.Each(t, func(t *testing.T, db *testbed.Database) {
		for _, mode := range []string{"auto", "lock", "optimistic", "rewrite"} {
			t.Run(mode, func(t *testing.T) {
				shop := openBrowsingShop(t, db, stock).protect(1, browsingDedicated+", mode: "+mode, "")
				first := shop.rush(3, ample)
				sold := int(first.sold.Load())
				if left := shop.left(1); sold == 0 || left != stock-sold {
					t.Errorf("sold %d of %d and left %d", sold, stock, left)
				}
				if refused := first.refused.Load(); (mode == "auto" || mode == "rewrite") && refused > 0 {
					t.Errorf("%d buyers were refused while the stock was ample", refused)
				}
				sold += int(shop.rush(3, math.MaxInt).sold.Load())
				if left := shop.left(1); sold != stock || left != 0 {
					t.Errorf("when sold out, had sold %d of %d and left %d", sold, stock, left)
				}
			})
		}
	})
}

func TestBrowsingThenBuyersQueueAgain(t *testing.T) {
	const lookers, looks, firstBuys, buyers, buys = 100, 10, 5, 10, 5
	testbed.Each(t, func(t *testing.T, db *testbed.Database) {
		shop := openBrowsingShop(t, db, 1000).protect(1, browsingDedicated+", mode: lock", browsingNoTimers)
		shop.crowd(lookers, func(_ int, v browsingVisitor) (err error) {
			for i := 0; i < looks && err == nil; i++ {
				_, err = v.look("stock", 1)
			}
			return err
		})
		// If lookers still queued, the first would hold the second up for good.
		bothLooked := barrier(2)
		shop.crowd(2, func(_ int, v browsingVisitor) error {
			_, err := v.look("stock", 1)
			return errors.Join(err, bothLooked(v.ctx))
		})
		buy := func(times int) func(int, browsingVisitor) error {
			return func(_ int, v browsingVisitor) (err error) {
				for i := 0; i < times && err == nil; i++ {
					_, err = v.buy()
				}
				return err
			}
		}
		shop.crowd(1, buy(firstBuys))
		shop.crowd(buyers, buy(buys)) // a buyer who did not queue would meet a conflict
		if left, want := shop.left(1), 1000-firstBuys-buyers*buys; left != want {
			t.Errorf("left %d, want %d", left, want)
		}
		queued := slices.DeleteFunc(finalAudit(t, shop.proxies...), func(r audit.Record) bool {
			return r.Kind != audit.Section || r.Outcome != audit.Committed
		})
		if len(queued) < buyers*buys {
			t.Errorf("%d purchases had a section, want at least the last %d", len(queued), buyers*buys)
		}
	})
}

// orderFirst commits its order and only then takes the stock. pay runs after the check.
func (v browsingVisitor) orderFirst(inTransaction bool, pay func(context.Context) error) (found bool, err error) {
	var begin, commit []string
	if inTransaction {
		begin, commit = []string{"BEGIN"}, []string{"COMMIT"}
	}
	if err := v.say(begin...); err != nil {
		return false, err
	}
	qty, err := v.look("stock", 1)
	if err != nil || qty <= 0 {
		return false, errors.Join(err, v.say(commit...))
	}
	return true, errors.Join(pay(v.ctx), v.say(slices.Concat(
		[]string{"INSERT INTO orders VALUES ()"}, commit, []string{"UPDATE stock SET qty = qty - 1 WHERE id = 1"})...))
}

func TestBrowsingOrderBeforeDecrement(t *testing.T) {
	const buyers, stock = 12, 40
	testbed.Each(t, func(t *testing.T, db *testbed.Database) {
		for _, inTransaction := range []bool{false, true} {
			t.Run(fmt.Sprintf("transaction=%t/direct", inTransaction), func(t *testing.T) {
				shop, allChecked := openBrowsingShop(t, db, 1), barrier(buyers)
				shop.crowd(buyers, func(_ int, v browsingVisitor) error {
					_, err := v.orderFirst(inTransaction, allChecked)
					return err
				})
				if orders := shop.number("SELECT COUNT(*) FROM orders"); orders != buyers {
					t.Errorf("%d orders for the last unit, want %d", orders, buyers)
				}
			})
			t.Run(fmt.Sprintf("transaction=%t/protected", inTransaction), func(t *testing.T) {
				shop := openBrowsingShop(t, db, stock).protect(2, browsingDedicated, browsingNoTimers)
				shop.crowd(buyers, func(_ int, v browsingVisitor) (err error) {
					for found := true; found && err == nil; {
						found, err = v.orderFirst(inTransaction, context.Context.Err)
					}
					return err
				})
				if orders, left := shop.number("SELECT COUNT(*) FROM orders"), shop.left(1); orders != stock || left != 0 {
					t.Errorf("%d orders for %d units, with %d left", orders, stock, left)
				}
			})
		}
	})
}

// browsingCart takes one of each product.
type browsingCart struct {
	name          string
	inTransaction bool
	// readsFirst reads both products before it writes either.
	readsFirst bool
}

// checkOut returns the products that it took for good. between runs before it turns to the second.
func (c browsingCart) checkOut(v browsingVisitor, ids []int, between func(context.Context) error) (taken []int, err error) {
	qty := map[int]int{}
	var reads, writes []func() error
	for _, id := range ids {
		reads = append(reads, func() (err error) {
			qty[id], err = v.look("stock", id)
			return err
		})
		writes = append(writes, func() error {
			err := v.set(id, qty[id]-1)
			if err == nil {
				taken = append(taken, id)
			}
			return err
		})
	}
	pause := func() error { return between(v.ctx) }
	steps := []func() error{reads[0], writes[0], pause, reads[1], writes[1]}
	if c.readsFirst {
		steps = []func() error{reads[0], pause, reads[1], writes[0], writes[1]}
	}
	if c.inTransaction {
		steps = append(slices.Insert(steps, 0, func() error { return v.say("BEGIN") }), func() error { return v.say("COMMIT") })
	}
	for i := 0; i < len(steps) && err == nil; i++ {
		err = steps[i]()
	}
	switch {
	case errorCode(err) != sale.CodeConflict:
		return taken, err
	case c.inTransaction:
		return nil, v.say("ROLLBACK")
	}
	return taken, nil
}

// wait is far past the crowd's deadline, so a cart that sat it out would fail the test.
func TestBrowsingCartsInOppositeOrders(t *testing.T) {
	carts := []browsingCart{{"item by item", true, false}, {"reads first", true, true}, {"no transaction", false, true}}
	testbed.Each(t, func(t *testing.T, db *testbed.Database) {
		for _, proxies := range []int{1, 3} {
			for _, cart := range carts {
				t.Run(fmt.Sprintf("%d proxies/%s", proxies, cart.name), func(t *testing.T) {
					t.Parallel()
					for mode, stock := range map[string]int{"lock": 1000, "auto": 14} {
						shop := openBrowsingShop(t, db, stock).protect(proxies, browsingDedicated+", lock_reads: always, mode: "+mode, "hold: 200ms\nwait: 10m")
						crossBrowsingCarts(shop, cart, 2, 1, barrier(2)) // a certain cycle
						crossBrowsingCarts(shop, cart, 6, 2, context.Context.Err)
					}
				})
			}
		}
	})
}

func crossBrowsingCarts(shop *browsingShop, cart browsingCart, buyers, rounds int, between func(context.Context) error) {
	before := [...]int{1: shop.left(1), 2: shop.left(2)}
	var sold [len(before)]atomic.Int64
	shop.crowd(buyers, func(i int, v browsingVisitor) error {
		for range rounds {
			taken, err := cart.checkOut(v, []int{1 + i%2, 2 - i%2}, between)
			if err != nil {
				return err
			}
			for _, id := range taken {
				sold[id].Add(1)
			}
		}
		return nil
	})
	for id := 1; id <= 2; id++ {
		if n, left := int(sold[id].Load()), shop.left(id); n == 0 || left != before[id]-n {
			shop.t.Errorf("product %d: sold %d of %d and left %d", id, n, before[id], left)
		}
	}
}
