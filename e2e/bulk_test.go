package e2e

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	"stockgate/internal/testbed"
)

const bulkStock = 1_000_000

// bulkShop is a table of many rows behind a proxy with default settings.
type bulkShop struct {
	tb              testing.TB
	direct, proxied *sql.DB
}

func newBulkShop(tb testing.TB, db *testbed.Database, rows int, settings string) bulkShop {
	schema, _ := db.Schema(tb, "CREATE TABLE stock (id INT PRIMARY KEY, qty INT NOT NULL)", "INSERT INTO stock VALUES "+bulkTuples(rows, bulkStock))
	proxy := testbed.ProxyFor(tb, testbed.ProxyConfig{Database: db, Protect: "- {table: " + schema + ".stock, column: qty, " + settings + "}"})
	open := func(addr string) *sql.DB {
		pool := testbed.Open(tb, db.DSN(addr, schema, "interpolateParams=true"))
		pool.SetMaxIdleConns(8)
		return pool
	}
	return bulkShop{tb, open(db.Addr), open(proxy.Addr)}
}

func bulkTuples(rows, qty int) string {
	tuples := make([]string, rows)
	for i := range tuples {
		tuples[i] = fmt.Sprintf("(%d, %d)", i+1, qty)
	}
	return strings.Join(tuples, ", ")
}

// exportThenUpsert reads the first rows, and on the same connection sets some of them to qty.
func (s bulkShop) exportThenUpsert(exported, upserted, qty int) {
	ctx := s.tb.Context()
	conn, err := s.proxied.Conn(ctx)
	must(s.tb, err)
	defer conn.Close()
	rows, err := conn.QueryContext(ctx, "SELECT id, qty FROM stock WHERE id <= ?", exported)
	must(s.tb, err)
	defer rows.Close()
	read := 0
	for rows.Next() {
		read++
	}
	must(s.tb, rows.Err())
	_, err = conn.ExecContext(ctx, "INSERT INTO stock (id, qty) VALUES "+bulkTuples(upserted, qty)+" ON DUPLICATE KEY UPDATE qty = VALUES(qty)")
	must(s.tb, err)
	var set int
	must(s.tb, s.direct.QueryRow("SELECT COUNT(*) FROM stock WHERE qty = ?", qty).Scan(&set))
	if read != exported || set != upserted {
		s.tb.Fatalf("read %d rows and set %d, want %d and %d", read, set, exported, upserted)
	}
}

// The export has more rows than a connection remembers.
func TestBulkUpsertAfterAnExport(t *testing.T) {
	t.Parallel()
	testbed.Each(t, func(t *testing.T, db *testbed.Database) {
		for _, connections := range []string{"dedicated", "pooled"} {
			t.Run(connections, func(t *testing.T) {
				shop := newBulkShop(t, db, 12_000, "connections: "+connections)
				shop.exportThenUpsert(12_000, 1000, 40)
				shop.exportThenUpsert(12_000, 1000, 90)
			})
		}
	})
}

// benchmarkRatio runs two sides in turn on each server, and reports the time of each and their ratio.
func benchmarkRatio(b *testing.B, rows int, settings string, names [2]string, run func(shop bulkShop, side, round int)) {
	for _, db := range testbed.Databases(b) {
		b.Run(string(db.Flavor), func(b *testing.B) {
			shop, round := newBulkShop(b, db, rows, settings), 0
			var took [2]time.Duration
			for b.Loop() {
				round++
				for side := range took {
					start := time.Now()
					run(shop, side, round)
					took[side] += time.Since(start)
				}
			}
			for side, name := range names {
				b.ReportMetric(took[side].Seconds()*1000/float64(round), name+"-ms")
			}
			b.ReportMetric(float64(took[0])/float64(took[1]), names[0]+"/"+names[1])
		})
	}
}

func BenchmarkInsertWithNoColumnList(b *testing.B) {
	const inserts = 50
	benchmarkRatio(b, 1, "", [2]string{"unlisted", "listed"}, func(shop bulkShop, side, round int) {
		for i := range inserts {
			_, err := shop.proxied.Exec("INSERT INTO stock "+[]string{"", "(id, qty) "}[side]+"VALUES (?, 5)", (2*round+side)*inserts+i)
			must(shop.tb, err)
		}
	})
}

// A ratio of 9 means that the time is in step with the rows.
func BenchmarkReadThenUpsert(b *testing.B) {
	benchmarkRatio(b, 9000, "connections: dedicated", [2]string{"9000rows", "1000rows"}, func(shop bulkShop, side, round int) {
		rows := []int{9000, 1000}[side]
		shop.exportThenUpsert(rows, rows, bulkStock-2*round-side)
	})
}

func BenchmarkEightCarts(b *testing.B) {
	const carts, orders = 8, 20
	benchmarkRatio(b, 2, "", [2]string{"proxied", "direct"}, func(shop bulkShop, side, _ int) {
		var running sync.WaitGroup
		failures := make([]error, carts)
		for cart := range carts {
			running.Go(func() {
				for i := 0; i < orders && failures[cart] == nil; i++ {
					failures[cart] = checkOutCart(shop.tb.Context(), []*sql.DB{shop.proxied, shop.direct}[side], 1+(cart+i)%2)
				}
			})
		}
		running.Wait()
		must(shop.tb, errors.Join(failures...))
	})
}

// checkOutCart reads items 1 and 2, starting with first, and takes one of each in key order.
func checkOutCart(ctx context.Context, db *sql.DB, first int) error {
	tx, err := db.BeginTx(ctx, nil)
	if err != nil {
		return err
	}
	defer func() { _ = tx.Rollback() }()
	for _, id := range []int{first, 3 - first} {
		var qty int
		err = cmp.Or(err, tx.QueryRow("SELECT qty FROM stock WHERE id = ?", id).Scan(&qty))
	}
	for id := 1; id <= 2 && err == nil; id++ {
		_, err = tx.Exec("UPDATE stock SET qty = qty - 1 WHERE id = ? AND qty >= 1", id)
	}
	if err != nil {
		return err
	}
	return tx.Commit()
}
