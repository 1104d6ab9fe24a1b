package e2e

import (
	"maps"
	"os"
	"path/filepath"
	"testing"

	"stockgate/examples/checkout"
	"stockgate/examples/sale"
	"stockgate/examples/voucher"
	"stockgate/examples/warehouse"
	"stockgate/internal/common/config"
	"stockgate/internal/testbed"
)

var exampleApps = []sale.App{warehouse.App, voucher.App, checkout.App}

// The size of the sales that run on the whole matrix. Pools are smaller than their
// share of the buyers, so buyers queue for connections too.
const (
	exampleStock  = 100
	exampleBuyers = 24
	examplePool   = 4
)

func TestExampleConfigsLoad(t *testing.T) {
	t.Setenv("STOCKGATE_DB_USER", "stockgate")
	t.Setenv("STOCKGATE_DB_PASSWORD", "secret")
	for _, app := range exampleApps {
		t.Run(app.Name, func(t *testing.T) {
			shipped, err := config.Load(filepath.Join("..", "examples", app.Name, "stockgate.yaml"))
			must(t, err)
			if stock := shipped.Rules[0]; stock.Table.Schema != sale.Database || stock.Column == "" {
				t.Errorf("the first rule is %s, want a stock column in %s", stock.Name(), sale.Database)
			}
		})
	}
}

// The tests below prove something only if their settings reach the proxies.
func TestExampleRulesTakeSettings(t *testing.T) {
	rules, err := warehouse.App.Rules("other", sale.Settings{"mode": "rewrite", "min": "5", "step": ""})
	must(t, err)
	file := testbed.ProxyConfig{Database: &testbed.Database{Addr: "127.0.0.1:3306", User: "stockgate"}, Protect: rules}
	path := filepath.Join(t.TempDir(), "stockgate.yaml")
	must(t, os.WriteFile(path, []byte(file.YAML("audit.jsonl")), 0o600))
	loaded, err := config.Load(path)
	must(t, err)
	if rule := loaded.Rules[0]; rule.Name() != "other.db_stock.count" || rule.Mode != "rewrite" || rule.Min.SQL != "5" || !rule.Step.IsNull() {
		t.Errorf("got %+v from:\n%s", rule, rules)
	}
}

// Ten buyers all see five units before any of them writes.
func TestExamplesOversellWithoutProxy(t *testing.T) {
	want := map[string]sale.Books{
		"warehouse": {Left: 4},
		"voucher":   {Left: -5, Ordered: 10},
		"checkout":  {Left: 4, Ordered: 10},
	}
	for _, app := range exampleApps {
		t.Run(app.Name, func(t *testing.T) {
			testbed.Each(t, func(t *testing.T, db *testbed.Database) {
				eachExampleProtocol(t, func(t *testing.T, prepared bool) {
					shop := exampleSetup{db: db, prepared: prepared}.open(t, app, 5)
					result := shop.race(sale.Sale{Buyers: 10, Pool: 10})
					if books := shop.books(); result.Sold != 10 || books != want[app.Name] {
						t.Errorf("sold %d with books %+v, want 10 with %+v", result.Sold, books, want[app.Name])
					}
				})
			})
		})
	}
}

// The apps' only fault is the race: a lone buyer empties the shelf exactly.
func TestExamplesBalanceWithOneBuyer(t *testing.T) {
	for _, app := range exampleApps {
		t.Run(app.Name, func(t *testing.T) {
			testbed.Each(t, func(t *testing.T, db *testbed.Database) {
				shop := exampleSetup{db: db}.open(t, app, 10)
				result := shop.sell(sale.Sale{Buyers: 1, Varying: true, Attempts: 20})
				if books := shop.books(); result.Sold != 10 || books.Left != 0 || result.SoldOut == 0 {
					t.Errorf("sold %d of 10, left %d and said sold out %d times", result.Sold, books.Left, result.SoldOut)
				}
			})
		})
	}
}

// The race of TestExamplesOversellWithoutProxy, in a mode whose reads do not wait.
// The voucher app swallows its refused decrement and goes on to insert and commit,
// so its case also shows that such an order cannot be committed.
func TestExamplesRaceForTheLastUnits(t *testing.T) {
	for _, app := range exampleApps {
		t.Run(app.Name, func(t *testing.T) {
			eachExampleSetup(t, func(t *testing.T, setup exampleSetup) {
				shop := setup.open(t, app, 5).protect(sale.Settings{"mode": "rewrite"})
				result := shop.race(sale.Sale{Buyers: 10, Pool: 10})
				records := shop.wantSoldOut(result)
				if want := map[uint16]int{sale.CodeRejected: 5}; !maps.Equal(result.Refused, want) {
					t.Errorf("buyers met the errors %v, want %v", result.Refused, want)
				}
				if reasons := exampleRefusals(records); reasons["bounds"] < 5 || len(reasons) != 1 {
					t.Errorf("audited the refusals %v, want bounds for each of the 5", reasons)
				}
			})
		})
	}
}

// Checkout's snapshot is older than its turn, and only lock mode reads past that.
func TestExamplesLateBuyersReadZero(t *testing.T) {
	for _, test := range []struct {
		app      sale.App
		pool     int
		settings sale.Settings
	}{
		{warehouse.App, 0, sale.Settings{"mode": "auto", "connections": "dedicated", "step": ""}},
		{warehouse.App, 0, sale.Settings{"mode": "lock", "connections": "dedicated", "step": ""}},
		{voucher.App, examplePool, sale.Settings{"mode": "auto"}},
		{voucher.App, examplePool, sale.Settings{"mode": "lock"}},
		{checkout.App, examplePool, sale.Settings{"mode": "lock"}},
	} {
		t.Run(test.app.Name+" in "+test.settings["mode"], func(t *testing.T) {
			eachExampleSetup(t, func(t *testing.T, setup exampleSetup) {
				shop := setup.open(t, test.app, exampleStock).protect(test.settings)
				result := shop.sell(sale.Sale{Buyers: exampleBuyers, Pool: test.pool})
				reasons := exampleRefusals(shop.wantSoldOut(result))
				if result.Refusals() > 0 || len(reasons) > 0 {
					t.Errorf("buyers met the errors %v, audited as %v; want none", result.Refused, reasons)
				}
				if result.SoldOut != exampleBuyers {
					t.Errorf("the app said sold out to %d buyers, want all %d", result.SoldOut, exampleBuyers)
				}
			})
		})
	}
}

// By default the buyers whose old snapshots show the last units are refused instead, and leave no order.
func TestExampleCheckoutRefusesOnlyForBounds(t *testing.T) {
	eachExampleSetup(t, func(t *testing.T, setup exampleSetup) {
		shop := setup.open(t, checkout.App, exampleStock).protect()
		sellOutRefusingOnlyTheLast(t, shop, sale.Sale{Buyers: exampleBuyers, Pool: examplePool})
	})
}

func TestExampleCheckoutSellsVaryingAmounts(t *testing.T) {
	eachExampleSetup(t, func(t *testing.T, setup exampleSetup) {
		shop := setup.open(t, checkout.App, exampleStock).protect()
		result := shop.sell(sale.Sale{Buyers: exampleBuyers, Pool: examplePool, Varying: true})
		shop.wantSoldOut(result)
		if result.Orders >= result.Sold {
			t.Errorf("%d orders took %d units, so the amounts did not vary", result.Orders, result.Sold)
		}
	})
}

// Six buyers read the same stock in their transactions; only one may write it back.
func TestExampleCheckoutConflictsWhenOptimistic(t *testing.T) {
	eachExampleSetup(t, func(t *testing.T, setup exampleSetup) {
		shop := setup.open(t, checkout.App, exampleStock).protect(sale.Settings{"mode": "optimistic"})
		result := shop.race(sale.Sale{Buyers: 6, Pool: examplePool, Varying: true})
		shop.wantBalanced(result.Sold)
		if want := map[uint16]int{sale.CodeConflict: 5}; result.Orders != 1 || !maps.Equal(result.Refused, want) {
			t.Errorf("got %d orders and the errors %v, want 1 and %v", result.Orders, result.Refused, want)
		}
	})
}
