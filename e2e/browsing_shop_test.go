package e2e

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"stockgate/examples/sale"
	"stockgate/internal/testbed"
)

// browsingDeadline ends a crowd that hangs. Tests that set wait set it far longer.
const browsingDeadline = 2 * time.Minute

// browsingShop has two products in stock, and the same in plain, which no rule protects.
type browsingShop struct {
	t       testing.TB
	db      *testbed.Database
	schema  string
	direct  *sql.DB
	proxies []*testbed.Proxy
}

func openBrowsingShop(t testing.TB, db *testbed.Database, qty int) *browsingShop {
	schema, direct := db.Schema(t,
		"CREATE TABLE stock (id INT PRIMARY KEY, qty INT NOT NULL)",
		"CREATE TABLE plain LIKE stock",
		"CREATE TABLE orders (id INT AUTO_INCREMENT PRIMARY KEY)",
		fmt.Sprintf("INSERT INTO stock VALUES (1, %d), (2, %[1]d)", qty),
		"INSERT INTO plain SELECT * FROM stock")
	return &browsingShop{t: t, db: db, schema: schema, direct: direct}
}

// protect starts proxies. settings has more keys for the rule, and locks for the locks section.
func (s *browsingShop) protect(proxies int, settings, locks string) *browsingShop {
	for range proxies {
		s.proxies = append(s.proxies, testbed.ProxyFor(s.t, testbed.ProxyConfig{
			Database: s.db, Locks: locks, Protect: fmt.Sprintf("- {table: %s.stock, column: qty, %s}", s.schema, settings),
		}))
	}
	return s
}

func (s *browsingShop) number(query string) (n int) {
	s.t.Helper()
	must(s.t, s.direct.QueryRow(query).Scan(&n))
	return n
}

func (s *browsingShop) left(id int) int {
	return s.number(fmt.Sprint("SELECT qty FROM stock WHERE id = ", id))
}

// crowd connects n visitors, spread over the proxies or else directly, and then
// runs them all at once. Each disconnects as soon as it is done.
func (s *browsingShop) crowd(n int, visit func(i int, v browsingVisitor) error) {
	s.t.Helper()
	ctx, cancel := context.WithTimeout(s.t.Context(), browsingDeadline)
	defer cancel()
	connected := barrier(n)
	errs := make([]error, n)
	var visits sync.WaitGroup
	for i := range n {
		addr := s.db.Addr
		if len(s.proxies) > 0 {
			addr = s.proxies[i%len(s.proxies)].Addr
		}
		pool := testbed.Open(s.t, s.db.DSN(addr, s.schema, ""))
		pool.SetMaxIdleConns(0)
		visits.Go(func() {
			conn, err := pool.Conn(ctx)
			if err == nil {
				defer func() { _ = conn.Close() }()
				err = connected(ctx)
			}
			if err == nil {
				err = visit(i, browsingVisitor{ctx, conn})
			}
			if err != nil && !errors.Is(ctx.Err(), context.Canceled) {
				errs[i] = err
				cancel()
			}
		})
	}
	visits.Wait()
	must(s.t, errors.Join(errs...))
}

// browsingVisitor is a looker or a buyer, with a connection of its own.
type browsingVisitor struct {
	ctx  context.Context
	conn *sql.Conn
}

func (v browsingVisitor) look(table string, id int) (qty int, err error) {
	err = v.conn.QueryRowContext(v.ctx, fmt.Sprintf("SELECT qty FROM %s WHERE id = %d", table, id)).Scan(&qty)
	return qty, err
}

func (v browsingVisitor) say(statements ...string) error {
	for _, statement := range statements {
		if _, err := v.conn.ExecContext(v.ctx, statement); err != nil {
			return err
		}
	}
	return nil
}

func (v browsingVisitor) set(id, qty int) error {
	return v.say(fmt.Sprintf("UPDATE stock SET qty = %d WHERE id = %d", qty, id))
}

// buy takes one of the first product, and reports false if it is sold out.
func (v browsingVisitor) buy() (bool, error) {
	qty, err := v.look("stock", 1)
	if err != nil || qty <= 0 {
		return false, err
	}
	return true, v.set(1, qty-1)
}

func browsingRefused(err error) bool {
	return errorCode(err) == sale.CodeConflict || errorCode(err) == sale.CodeRejected
}

// browsingTally is what the visitors of a rush were told.
type browsingTally struct {
	sold, refused atomic.Int64
	looks         [][]time.Duration // of each visitor
}

// rush has nine lookers to each buyer read the same row with the same SQL, until
// the buyers have made their attempts or found it sold out.
func (s *browsingShop) rush(buyers, attempts int) *browsingTally {
	tally := &browsingTally{looks: make([][]time.Duration, 10*buyers)}
	var tried, finished atomic.Int64
	s.crowd(10*buyers, func(i int, v browsingVisitor) error {
		if i < buyers {
			defer finished.Add(1)
			return tally.buy(v, func() bool { return tried.Add(1) <= int64(attempts) })
		}
		for finished.Load() < int64(buyers) {
			start := time.Now()
			if _, err := v.look("stock", 1); err != nil {
				return err
			}
			tally.looks[i] = append(tally.looks[i], time.Since(start))
		}
		return nil
	})
	return tally
}

func (tally *browsingTally) buy(v browsingVisitor, again func() bool) error {
	for again() {
		switch found, err := v.buy(); {
		case browsingRefused(err):
			tally.refused.Add(1)
		case err != nil || !found:
			return err
		default:
			tally.sold.Add(1)
		}
	}
	return nil
}
