package e2e

import (
	"context"
	"maps"
	"strings"
	"testing"
	"time"

	"stockgate/examples/sale"
	"stockgate/examples/warehouse"
	"stockgate/internal/testbed"
)

func TestExampleWarehouseSellsOutOnItsPools(t *testing.T) {
	for _, mode := range []string{"auto", "lock", "rewrite"} {
		t.Run(mode, func(t *testing.T) {
			eachExampleSetup(t, func(t *testing.T, setup exampleSetup) {
				shop := setup.open(t, warehouse.App, exampleStock).protect(sale.Settings{"mode": mode})
				sellOutRefusingOnlyTheLast(t, shop, sale.Sale{Buyers: exampleBuyers, Pool: examplePool})
			})
		})
	}
}

const warehouseStock = 3000

// The two servers share the stores and protocols between them, to keep this test short.
func TestExampleWarehouseWithAHundredBuyers(t *testing.T) {
	testbed.Each(t, func(t *testing.T, db *testbed.Database) {
		setup := exampleSetup{db: db, store: "mysql"}
		if db.Flavor == testbed.MariaDB {
			setup.store, setup.prepared = "redis", true
		}
		sellOutRefusingOnlyTheLast(t, setup.open(t, warehouse.App, warehouseStock).protect(), sale.Sale{Buyers: 100, Pool: 10})
	})
}

// sellOutRefusingOnlyTheLast requires the whole stock to sell, and only buyers who raced for the
// last units to be refused: the shelf is empty by the first refusal, so no order that
// starts after it succeeds, and the refused buyer's next read finds 0.
func sellOutRefusingOnlyTheLast(t *testing.T, shop *exampleShop, flash sale.Sale) {
	t.Helper()
	var firstRefusal, lastSaleStart time.Time
	refusals := map[int]int{}
	flash.Watch = func(attempt sale.Attempt) {
		if attempt.Outcome() == sale.Sold && attempt.Start.After(lastSaleStart) {
			lastSaleStart = attempt.Start
		}
		if attempt.Outcome() == sale.Refused {
			refusals[attempt.Buyer]++
			if firstRefusal.IsZero() {
				firstRefusal = attempt.End
			}
		}
	}
	result := shop.sell(flash)
	reasons := exampleRefusals(shop.wantSoldOut(result))

	if result.SoldOut != flash.Buyers {
		t.Errorf("the app said sold out to %d buyers, want all %d", result.SoldOut, flash.Buyers)
	}
	if n := result.Refusals(); result.Refused[sale.CodeRejected] != n || reasons["bounds"] != n {
		t.Errorf("buyers met the errors %v, audited as %v; want only 1644 for bounds", result.Refused, reasons)
	}
	if !firstRefusal.IsZero() && lastSaleStart.After(firstRefusal) {
		t.Error("a buyer was refused while there was stock: an order that started later succeeded")
	}
	maps.DeleteFunc(refusals, func(_, count int) bool { return count == 1 })
	if len(refusals) > 0 {
		t.Errorf("these buyers were refused more than once: %v", refusals)
	}
}

// In auto mode the waiting reads fill the pool, and keep out the writes that they wait for until hold ends. So hold is short.
func TestExampleWarehouseWithoutStepNeverOversells(t *testing.T) {
	for _, mode := range []string{"auto", "lock", "rewrite"} {
		t.Run(mode, func(t *testing.T) {
			eachExampleSetup(t, func(t *testing.T, setup exampleSetup) {
				shop := setup.open(t, warehouse.App, 40).protect(sale.Settings{"mode": mode, "step": "", "hold": "100ms"})
				namedStep := 0
				result := shop.sell(sale.Sale{Buyers: exampleBuyers, Pool: examplePool, Attempts: 120, Watch: func(a sale.Attempt) {
					if exampleErrorNamesStep(a.Err) {
						namedStep++
					}
				}})
				reasons := exampleRefusals(shop.wantBalanced(result.Sold))
				if namedStep != reasons["ambiguous"] {
					t.Errorf("%d errors named step, but the audited refusals are %v", namedStep, reasons)
				}
			})
		})
	}
}

// One buyer reads 10 and stalls. A second buys, and a third reads 9. The pool now has
// two reads that differ, and the third buyer's write of 8 could come from either.
func TestExampleWarehouseWithoutStepNamesIt(t *testing.T) {
	for _, mode := range []string{"auto", "lock", "rewrite"} {
		t.Run(mode, func(t *testing.T) {
			eachExampleSetup(t, func(t *testing.T, setup exampleSetup) {
				shop := setup.open(t, warehouse.App, 10).protect(sale.Settings{"mode": mode, "step": "", "hold": "50ms"})
				var errs []error
				shop.app.Buy = func(ctx context.Context, db sale.Conn, others sale.Order) error {
					stalled := others
					stalled.Pay = func(ctx context.Context) error {
						errs = append(errs, warehouse.App.Buy(ctx, db, others), warehouse.App.Buy(ctx, db, others))
						return nil
					}
					return warehouse.App.Buy(ctx, db, stalled)
				}
				result := shop.sell(sale.Sale{DSNs: shop.dsns()[:1], Buyers: 1, Pool: examplePool, Attempts: 1})
				if len(errs) != 2 || errs[0] != nil || !exampleErrorNamesStep(errs[1]) {
					t.Fatalf("the second and third buyers met %v, want no error and then a 1644 that names step", errs)
				}
				shop.wantBalanced(1 + result.Sold)
			})
		})
	}
}

func exampleErrorNamesStep(err error) bool {
	return isRefusal(err, sale.CodeRejected) && strings.Contains(serverError(err).Message, "step")
}
