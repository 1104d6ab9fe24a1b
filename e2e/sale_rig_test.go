package e2e

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/go-mysql-org/go-mysql/client"
	"github.com/go-mysql-org/go-mysql/mysql"

	"stockgate/internal/audit"
	"stockgate/internal/testbed"
)

// saleSetting is one way to run a sale.
type saleSetting struct {
	db       *testbed.Database
	prepared bool
	// proxies is 0 for a direct run.
	proxies int
}

// eachSaleSetting runs the nth of some sales on both servers, both protocols, and one proxy and three.
// It takes the four of the eight settings that have every pair of those, and the next sale the other four.
func eachSaleSetting(t *testing.T, n int, name string, test func(*testing.T, saleSetting)) {
	for i, db := range testbed.Databases(t) {
		for j, proxies := range []int{1, 3} {
			prepared := (n+i+j)%2 == 1
			t.Run(fmt.Sprintf("%s/%s,proxies=%d,prepared=%t", name, db.Flavor, proxies, prepared), func(t *testing.T) {
				t.Parallel()
				test(t, saleSetting{db, prepared, proxies})
			})
		}
	}
}

// saleShop sells from stock, saves orders in sales and counts page views in hits.
type saleShop struct {
	saleSetting
	t       testing.TB
	schema  string
	direct  *sql.DB
	running []*testbed.Proxy
	driver  string
}

// open starts the proxies with a rule on stock.qty that has these keys too. Shop in them stands for the schema.
func (s saleSetting) open(t testing.TB, keys, locks string, setup ...string) *saleShop {
	shop := &saleShop{saleSetting: s, t: t, driver: "mysqlnd"}
	shop.schema, shop.direct = s.db.Schema(t, append([]string{
		"CREATE TABLE stock (id INT PRIMARY KEY, sku VARCHAR(20) UNIQUE, qty INT)",
		"CREATE TABLE sales (id INT AUTO_INCREMENT PRIMARY KEY, units INT)",
		"CREATE TABLE hits (id INT AUTO_INCREMENT PRIMARY KEY)"}, setup...)...)
	rule := fmt.Sprintf("- {table: %s.stock, column: qty, %s}", shop.schema, strings.ReplaceAll(keys, "shop.", shop.schema+"."))
	for range s.proxies {
		shop.running = append(shop.running, testbed.ProxyFor(t, testbed.ProxyConfig{Database: s.db, Locks: locks, Protect: rule, Admin: true}))
	}
	return shop
}

func (s *saleShop) number(query string) (n float64) {
	s.t.Helper()
	must(s.t, s.direct.QueryRow(query).Scan(&n))
	return n
}

func (s *saleShop) left() float64 { return s.number("SELECT SUM(qty) FROM stock") }

func (s *saleShop) ordered() float64 { return s.number("SELECT COALESCE(SUM(units), 0) FROM sales") }

// shopper is one connection of the app.
type shopper struct {
	*client.Conn
	prepared bool
}

func (s *saleShop) connect(i int) (shopper, error) {
	addr := s.db.Addr
	if len(s.running) > 0 {
		addr = s.running[i%len(s.running)].Addr
	}
	conn, err := client.Connect(addr, s.db.User, s.db.Password, s.schema, func(c *client.Conn) error {
		c.SetAttributes(map[string]string{"_client_name": s.driver})
		c.ReadTimeout = patience
		return nil
	})
	return shopper{conn, s.prepared}, err
}

func (c shopper) leave() { _ = c.Quit() }

// run sends a statement with a number for its one ?, if it has one.
func (c shopper) run(statement string, n float64) (*mysql.Result, error) {
	text := strconv.FormatFloat(n, 'f', -1, 64)
	switch {
	case !strings.Contains(statement, "?"):
		return c.Execute(statement)
	case c.prepared:
		return c.Execute(statement, text)
	}
	return c.Execute(strings.Replace(statement, "?", text, 1))
}

func (c shopper) say(statement string) error {
	_, err := c.run(statement, 0)
	return err
}

// read returns the number in the result's last column. NULL is 0.
func (c shopper) read(statement string) (float64, error) {
	result, err := c.run(statement, 1)
	if err != nil {
		return 0, err
	}
	text, err := result.GetString(0, result.ColumnNumber()-1)
	if err != nil || text == "" {
		return 0, err
	}
	return strconv.ParseFloat(text, 64)
}

const (
	saleRead  = "SELECT qty FROM stock WHERE id = ?"
	saleWrite = "UPDATE stock SET qty = ? WHERE id = 1"
	saleOrder = "INSERT INTO sales (units) VALUES (?)"
)

// saleApp reads the stock, checks it and writes it back.
type saleApp struct {
	read          string
	inTransaction bool
	// orderFirst saves the order before the take, and otherwise it follows.
	orderFirst bool
	// countsUp adds to the column, and leaves the check to the rule.
	countsUp bool
	// between runs after the check.
	between func() error
}

// buy reports false if too little is left.
func (app saleApp) buy(c shopper, units float64) (bought bool, err error) {
	do := func(when bool, statement string, n float64) {
		if when && err == nil {
			_, err = c.run(statement, n)
		}
	}
	do(app.inTransaction, "BEGIN", 0)
	var qty float64
	if err == nil {
		qty, err = c.read(app.query())
	}
	if bought = qty >= units || app.countsUp; bought && err == nil && app.between != nil {
		err = app.between()
	}
	do(bought && app.orderFirst, saleOrder, units)
	do(bought && app.countsUp, saleWrite, qty+units)
	do(bought && !app.countsUp, saleWrite, qty-units)
	do(bought && !app.orderFirst, saleOrder, units)
	if do(app.inTransaction, "COMMIT", 0); err != nil && app.inTransaction {
		return false, errors.Join(err, c.say("ROLLBACK"))
	}
	return bought && err == nil, err
}

func (app saleApp) query() string {
	if app.read == "" {
		return saleRead
	}
	return app.read
}

func pause(d time.Duration) func() error {
	return func() error {
		time.Sleep(d)
		return nil
	}
}

// together makes the first n buyers all read before any of them writes.
func together(t testing.TB, n int) func() error {
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	t.Cleanup(cancel)
	allRead := barrier(n)
	return func() error { return allRead(ctx) }
}

// rush connects n buyers and runs them at once. It returns the proxy's refusals, and fails on any other error.
func (s *saleShop) rush(n int, visit func(i int, c shopper) error) (refusals []error) {
	s.t.Helper()
	connected, errs := together(s.t, n), make([]error, n)
	var buyers sync.WaitGroup
	for i := range n {
		buyers.Go(func() {
			c, err := s.connect(i)
			if errs[i] = errors.Join(err, connected()); errs[i] == nil {
				defer c.leave()
				errs[i] = visit(i, c)
			}
		})
	}
	buyers.Wait()
	for _, err := range errs {
		if refusedByProxy(err) {
			refusals = append(refusals, err)
		} else {
			must(s.t, err)
		}
	}
	return refusals
}

func refusedByProxy(err error) bool { return err != nil && strings.Contains(err.Error(), "stockgate:") }

// lookers is a crowd that sends the buyers' read and never writes the stock.
type lookers struct {
	count int
	// perRequest opens a connection for each page, and logs inserts a row into hits after the read.
	perRequest, logs bool
}

// browse returns once each looker has seen a few pages. They go on until stop is called.
func (s *saleShop) browse(crowd lookers, app saleApp) (stop func()) {
	var stopped atomic.Bool
	var warm, done sync.WaitGroup
	errs := make([]error, crowd.count)
	for i := range crowd.count {
		warm.Add(1)
		warmed := sync.OnceFunc(warm.Done)
		done.Go(func() {
			defer warmed()
			var c shopper
			for pages := 0; !stopped.Load() && errs[i] == nil; pages++ {
				if c.Conn == nil {
					if c, errs[i] = s.connect(i); errs[i] != nil {
						return
					}
				}
				if _, errs[i] = c.read(app.query()); errs[i] == nil && crowd.logs {
					errs[i] = c.say("INSERT INTO hits VALUES ()")
				}
				if crowd.perRequest {
					c.leave()
					c.Conn = nil
				}
				if pages == 3 {
					warmed()
				}
				time.Sleep(time.Duration(crowd.count) * time.Millisecond) // about 1,000 pages a second in all
			}
			if c.Conn != nil {
				c.leave()
			}
		})
	}
	warm.Wait()
	return func() {
		stopped.Store(true)
		done.Wait()
		must(s.t, errors.Join(errs...))
	}
}

// records stops the proxies and returns their records of one kind.
func (s *saleShop) records(kind audit.Kind) (records []audit.Record) {
	for _, r := range finalAudit(s.t, s.running...) {
		if r.Kind == kind {
			records = append(records, r)
		}
	}
	return records
}
