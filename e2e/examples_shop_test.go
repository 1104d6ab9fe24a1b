package e2e

import (
	"context"
	"database/sql"
	"slices"
	"testing"
	"time"

	"stockgate/examples/sale"
	"stockgate/internal/common/audit"
	"stockgate/internal/common/number"
	"stockgate/internal/testbed"
)

const (
	exampleInstances = 3
	// examplePatience ends a sale that has stalled. One that waited out a hold of a
	// second for each unit would need longer, even with the smallest stock that sells out here.
	examplePatience = 2 * time.Minute
)

// exampleSetup is one cell of the matrix that the examples run on.
type exampleSetup struct {
	db       *testbed.Database
	store    string
	prepared bool
}

// eachExampleSetup runs test on each server in each protocol. Either of those meets each shared lock store.
func eachExampleSetup(t *testing.T, test func(*testing.T, exampleSetup)) {
	testbed.Each(t, func(t *testing.T, db *testbed.Database) {
		eachExampleProtocol(t, func(t *testing.T, prepared bool) {
			store := "mysql"
			if prepared == (db.Flavor == testbed.MySQL) {
				store = "redis"
			}
			t.Run(store+" store", func(t *testing.T) { test(t, exampleSetup{db, store, prepared}) })
		})
	})
}

func eachExampleProtocol(t *testing.T, test func(t *testing.T, prepared bool)) {
	t.Run("text", func(t *testing.T) { test(t, false) })
	t.Run("prepared", func(t *testing.T) { test(t, true) })
}

// exampleShop is an example app installed in a schema of its own. Its instances talk
// straight to the database until protect gives each a proxy.
type exampleShop struct {
	exampleSetup
	t       *testing.T
	app     sale.App
	stock   int
	schema  string
	direct  *sql.DB
	proxies []*testbed.Proxy
}

func (setup exampleSetup) open(t *testing.T, app sale.App, stock int) *exampleShop {
	t.Helper()
	shop := &exampleShop{exampleSetup: setup, t: t, app: app, stock: stock}
	shop.schema, shop.direct = setup.db.Schema(t)
	must(t, app.Install(t.Context(), shop.direct, stock))
	return shop
}

// protect starts the proxies with the rules of the app's own stockgate.yaml, changed as given.
func (s *exampleShop) protect(changes ...sale.Settings) *exampleShop {
	s.t.Helper()
	return s.protectWith(testbed.ProxyConfig{}, changes...)
}

func (s *exampleShop) protectWith(config testbed.ProxyConfig, changes ...sale.Settings) *exampleShop {
	s.t.Helper()
	rules, err := s.app.Rules(s.schema, changes...)
	must(s.t, err)
	config.Database, config.Store, config.Protect = s.db, s.store, rules
	s.proxies = testbed.ProxiesFor(s.t, config, exampleInstances)
	return s
}

func (s *exampleShop) dsns() []string {
	addrs := slices.Repeat([]string{s.db.Addr}, exampleInstances)
	for i, proxy := range s.proxies {
		addrs[i] = proxy.Addr
	}
	var dsns []string
	for _, addr := range addrs {
		dsns = append(dsns, s.db.DSN(addr, s.schema, ""))
	}
	return dsns
}

// sell holds the sale in this shop. Unless the sale says otherwise, it has every instance
// and many more attempts than it takes to sell out.
func (s *exampleShop) sell(flash sale.Sale) sale.Result {
	s.t.Helper()
	flash.App, flash.Prepared = s.app, s.prepared
	if flash.DSNs == nil {
		flash.DSNs = s.dsns()
	}
	if flash.Attempts == 0 {
		flash.Attempts = (s.stock + flash.Buyers) * flash.Buyers
	}
	ctx, cancel := context.WithTimeout(s.t.Context(), examplePatience)
	defer cancel()
	result, err := flash.Run(ctx)
	if err != nil {
		s.t.Fatalf("the sale stopped after %d of %d units, with refusals %v: %v", result.Sold, s.stock, result.Refused, err)
	}
	s.t.Logf("sold %d of %d at %.0f orders a second; refusals %v", result.Sold, s.stock, result.Rate(), result.Refused)
	return result
}

// race lets each buyer order once, and none of them write before all have passed the
// app's checks. It needs reads that do not wait for each other.
func (s *exampleShop) race(flash sale.Sale) sale.Result {
	s.t.Helper()
	flash.Attempts, flash.Pay = flash.Buyers, barrier(flash.Buyers)
	return s.sell(flash)
}

func (s *exampleShop) books() sale.Books {
	s.t.Helper()
	books, err := s.app.Books(s.t.Context(), s.direct)
	must(s.t, err)
	return books
}

// wantBalanced requires the buyers, the stock, the orders and the audit logs to agree
// on how many units were sold. It stops the proxies and returns their records.
func (s *exampleShop) wantBalanced(sold int) []audit.Record {
	s.t.Helper()
	records := finalAudit(s.t, s.proxies...)
	books := s.books()
	if books.Left < 0 || sold != s.stock-books.Left {
		s.t.Errorf("buyers got %d units, but the stock went from %d to %d", sold, s.stock, books.Left)
	}
	if s.app.OrderedSQL != "" && books.Ordered != sold {
		s.t.Errorf("buyers got %d units, but the orders hold %d", sold, books.Ordered)
	}
	change := number.Zero
	for _, record := range records {
		if record.Outcome == audit.Committed {
			change = change.Add(record.Change)
		}
	}
	if want := number.Int(int64(books.Left - s.stock)); change != want {
		s.t.Errorf("the committed changes in the audit logs add up to %s, want %s", change, want)
	}
	return records
}

// wantSoldOut is wantBalanced for a sale that must have taken the whole stock.
func (s *exampleShop) wantSoldOut(result sale.Result) []audit.Record {
	s.t.Helper()
	if result.Sold != s.stock {
		s.t.Errorf("sold %d units, want the whole stock of %d", result.Sold, s.stock)
	}
	return s.wantBalanced(result.Sold)
}

// exampleRefusals counts the audited refusals by reason.
func exampleRefusals(records []audit.Record) map[string]int {
	reasons := map[string]int{}
	for _, record := range records {
		if record.Kind == audit.Refusal {
			reasons[record.Reason]++
		}
	}
	return reasons
}
