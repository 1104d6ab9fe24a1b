package e2e

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"stockgate/internal/common/audit"
	"stockgate/internal/testbed"
)

// saleHold keeps a busy test machine from turning a buyer into a looker.
const saleHold = "hold: 20s\nwait: 1m\nlease: 10s"

func stockOf(qty string) string { return "INSERT INTO stock VALUES (1, 's1', " + qty + ")" }

func repeatedly(times int, app saleApp, units func(buyer int) float64) func(int, shopper) error {
	return func(i int, c shopper) (err error) {
		for n := 0; n < times && err == nil; n++ {
			_, err = app.buy(c, units(i))
		}
		return err
	}
}

func oneEach(int) float64 { return 1 }

// untilSoldOut tries again after a refusal.
func untilSoldOut(app saleApp) func(int, shopper) error {
	return func(_ int, c shopper) error {
		for {
			if bought, err := app.buy(c, 1); !bought && !refusedByProxy(err) {
				return err
			}
		}
	}
}

func TestSaleRacesDirectly(t *testing.T) {
	testbed.Each(t, func(t *testing.T, db *testbed.Database) {
		shop := saleSetting{db: db}.open(t, "", "", stockOf("5"))
		shop.rush(12, repeatedly(1, saleApp{orderFirst: true, between: together(t, 12)}, oneEach))
		if orders, left := shop.ordered(), shop.left(); orders != 12 || left != 4 {
			t.Errorf("%v orders left %v of 5, want the race's 12 and 4", orders, left)
		}
	})
}

// The buyers all read before any writes, so one who waited for another would hang the test.
func TestSaleOfAmpleStockAmongLookers(t *testing.T) {
	const buyers, times = 12, 3
	sales := []struct {
		name, keys string
		setup      []string
		app        saleApp
		crowd      lookers
		units      func(int) float64
		left       float64
	}{
		{name: "kept connections", crowd: lookers{count: 100}, left: 464},
		{name: "a connection for each page", crowd: lookers{count: 20, perRequest: true}, left: 464},
		{name: "baskets of several sizes", crowd: lookers{count: 40}, units: func(i int) float64 { return float64(1 + i%2) },
			setup: []string{"UPDATE stock SET qty = 1000"}, left: 946},
		{name: "in a transaction", app: saleApp{inTransaction: true}, left: 464},
		{name: "decimal", setup: []string{"ALTER TABLE stock MODIFY qty DECIMAL(10,2)"}, left: 464},
		{name: "text", setup: []string{"ALTER TABLE stock MODIFY qty VARCHAR(20)"}, left: 464},
		{name: "a join with no index", setup: []string{"CREATE TABLE names (n INT, code VARCHAR(20))", "INSERT INTO names VALUES (1, 's1')"}, left: 464,
			app: saleApp{inTransaction: true, read: "SELECT s.qty FROM names JOIN stock s ON CONCAT(s.sku) = code WHERE n = ?"}},
		{name: "from NULL", keys: "max: 1000", setup: []string{"UPDATE stock SET qty = NULL"}, app: saleApp{countsUp: true}, left: 36},
		{name: "upward with no max", keys: "mode: rewrite", setup: []string{"UPDATE stock SET qty = 1000"}, app: saleApp{countsUp: true}, left: 1036},
	}
	for n, sale := range sales {
		eachSaleSetting(t, n, sale.name, func(t *testing.T, setting saleSetting) {
			sale := sale
			shop := setting.open(t, sale.keys, saleHold, append([]string{stockOf("500")}, sale.setup...)...)
			sale.crowd.count = max(sale.crowd.count, 9)
			if sale.units == nil {
				sale.units = oneEach
			}
			stop := shop.browse(sale.crowd, sale.app)
			sale.app.between = together(t, buyers)
			refusals := shop.rush(buyers, repeatedly(times, sale.app, sale.units))
			if stop(); len(refusals) > 0 || shop.left() != sale.left {
				t.Errorf("left %v, want %v; refusals: %v", shop.left(), sale.left, refusals)
			}
			if sections := shop.records(audit.Section); len(sections) > 0 {
				t.Errorf("%d reads took a turn, such as %+v", len(sections), sections[0])
			}
			if writes := shop.records(audit.Write); len(writes) != buyers*times || writes[0].Mode == "auto" && writes[0].Room != audit.Ample {
				t.Errorf("the audit log has %d writes, such as %+v", len(writes), writes[0])
			}
		})
	}
}

func TestSaleOfScarceStockMeetsNoError(t *testing.T) {
	const buyers = 100
	sales := []struct {
		name, keys, driver string
		app                saleApp
	}{
		{name: "plain"},
		{name: "by sku in a transaction", app: saleApp{inTransaction: true, read: "SELECT qty FROM stock WHERE sku = CONCAT('s', ?)"}},
		{name: "order first", app: saleApp{orderFirst: true}},
		{name: "a pooled driver", driver: "Go-MySQL-Driver"},
	}
	for n, sale := range sales {
		eachSaleSetting(t, n, sale.name, func(t *testing.T, setting saleSetting) {
			sale := sale
			shop := setting.open(t, sale.keys, saleHold, stockOf("40"))
			if sale.driver != "" {
				shop.driver = sale.driver
			}
			sale.app.between = pause(2 * time.Millisecond)
			refusals := shop.rush(buyers, repeatedly(1, sale.app, oneEach))
			if len(refusals) > 0 || shop.ordered() != 40 || shop.left() != 0 {
				t.Errorf("%v orders left %v of 40; refusals: %v", shop.ordered(), shop.left(), refusals)
			}
			readAsLast := func(r audit.Record) bool {
				return r.Outcome == audit.Committed && r.Read.Float() == 1 && r.Room == audit.Scarce
			}
			if !slices.ContainsFunc(shop.records(audit.Section), readAsLast) {
				t.Error("nobody bought the last unit having read it as the last")
			}
		})
	}
}

func TestSaleOfScarceStockAmongLookers(t *testing.T) {
	sales := []struct {
		name, keys string
		app        saleApp
		crowd      lookers
	}{
		{"take first", "", saleApp{}, lookers{count: 20}},
		{"orders declared", "orders: shop.sales", saleApp{orderFirst: true}, lookers{count: 20, logs: true}},
		{"orders declared, with a connection for each page", "orders: shop.sales", saleApp{orderFirst: true}, lookers{count: 20, logs: true, perRequest: true}},
	}
	for n, sale := range sales {
		eachSaleSetting(t, n, sale.name, func(t *testing.T, setting saleSetting) {
			sale := sale
			shop := setting.open(t, sale.keys, "lease: 10s", stockOf("30"))
			stop := shop.browse(sale.crowd, sale.app)
			sale.app.between = pause(2 * time.Millisecond)
			shop.rush(60, untilSoldOut(sale.app))
			if stop(); shop.ordered() != 30 || shop.left() != 0 {
				t.Errorf("%v orders left %v of 30", shop.ordered(), shop.left())
			}
		})
	}
}

// lender is a pool that lends a connection for each statement, on a driver that passes for dedicated.
type lender chan shopper

func (pool lender) lend(f func(shopper) error) error {
	c := <-pool
	defer func() { pool <- c }()
	return f(c)
}

// buy reports whether anything was left. It saves the order on a connection of its own.
func (pool lender) buy(own shopper, think time.Duration) (more bool, err error) {
	var qty float64
	if err = pool.lend(func(c shopper) (err error) { qty, err = c.read(saleRead); return err }); err != nil || qty <= 0 {
		return false, err
	}
	time.Sleep(think)
	if err = pool.lend(func(c shopper) error { _, err := c.run(saleWrite, qty-1); return err }); err == nil {
		_, err = own.run(saleOrder, 1)
	}
	return true, err
}

// A write on a connection that has read the row itself looks like a dedicated app's. So the promise is this: two
// writes on connections that have not read it show the pool, and from then on the books balance.
func TestSaleOnAHiddenPool(t *testing.T) {
	const threads, stock = 8, 22
	testbed.Each(t, func(t *testing.T, db *testbed.Database) {
		for i, keys := range []string{"", "step: -1", "mode: rewrite", "mode: lock"} {
			t.Run(keys, func(t *testing.T) {
				shop := saleSetting{db, i%2 == 1, 1}.open(t, keys, "hold: 300ms", stockOf(fmt.Sprint(stock)))
				shop.driver = "pymysql"
				pool := make(lender, threads)
				for range threads {
					c, err := shop.connect(0)
					must(t, err)
					defer c.leave()
					pool <- c
				}
				for range 2 {
					must(t, errors.Join(shop.rush(1, func(_ int, own shopper) error { _, err := pool.buy(own, 0); return err })...))
				}
				shop.rush(threads, func(i int, own shopper) (err error) {
					random := rand.New(rand.NewPCG(1, uint64(i)))
					for tries, more := 0, true; tries < stock && more && (err == nil || refusedByProxy(err)); tries++ {
						more, err = pool.buy(own, time.Duration(random.IntN(20))*time.Millisecond)
					}
					return err
				})
				if orders, left := shop.ordered(), shop.left(); orders <= 2 || left < 0 || orders+left != stock {
					t.Errorf("%v orders left %v of %d", orders, left, stock)
				}
				if log := shop.running[0].Log(); !strings.Contains(log, "counts as pooled") {
					t.Errorf("the log does not tell of the pool:\n%s", log)
				}
			})
		}
	})
}

func TestSaleThroughALoneProxyLeavesTheStoreAlone(t *testing.T) {
	testbed.Each(t, func(t *testing.T, db *testbed.Database) {
		for proxies, wantStore := range map[int]bool{1: false, 2: true} {
			shop := saleSetting{db: db, proxies: proxies}.open(t, "", saleHold, stockOf("5"))
			shop.rush(10, repeatedly(1, saleApp{}, oneEach))
			sections := shop.records(audit.Section)
			if used := slices.ContainsFunc(sections, func(r audit.Record) bool { return r.Store != "" }); len(sections) < 5 || used != wantStore {
				t.Errorf("with %d proxies, %d sections used the store: %t", proxies, len(sections), used)
			}
		}
	})
}

// The holder's proxy dies, and its buyer's turn with it. Wait is far past the test's patience.
func TestSaleGoesOnAfterAProxyDies(t *testing.T) {
	testbed.Each(t, func(t *testing.T, db *testbed.Database) {
		for _, mode := range []string{"auto", "lock"} {
			shop := saleSetting{db: db, proxies: 2}.open(t, "mode: "+mode, "hold: 10m\nwait: 10m", stockOf("1"))
			holder, err := shop.connect(0)
			must(t, err)
			_, err = holder.read(saleRead)
			must(t, err)
			shop.running[0].Kill()
			shop.running = shop.running[1:]
			if refusals := shop.rush(1, repeatedly(1, saleApp{}, oneEach)); len(refusals) > 0 || shop.left() != 0 {
				t.Errorf("%s: left %v; refusals: %v", mode, shop.left(), refusals)
			}
			t.Logf("%s: waited %v ms", mode, shop.records(audit.Section)[0].WaitedMS)
		}
	})
}
