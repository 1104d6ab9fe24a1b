package e2e

import (
	"context"
	"database/sql"
	"errors"
	"sync"
	"testing"

	"stockgate/internal/testbed"
)

// Every buyer locks item 1 before the statistics, so directly none can deadlock.
func TestHeldTakesDoNotDeadlock(t *testing.T) {
	t.Parallel()
	testbed.Each(t, func(t *testing.T, db *testbed.Database) {
		const buyers, rounds, units = 8, 10, 100_000
		schema, truth := db.Schema(t,
			"CREATE TABLE stock (id INT PRIMARY KEY, qty INT NOT NULL)",
			"INSERT INTO stock VALUES "+bulkTuples(2, units),
			"CREATE TABLE stats (id INT PRIMARY KEY, orders INT NOT NULL)",
			"INSERT INTO stats VALUES (1, 0)")
		proxy := testbed.ProxyFor(t, testbed.ProxyConfig{Database: db, Protect: "- {table: " + schema + ".stock, column: qty, write_at: commit}"})
		shop := testbed.Open(t, db.DSN(proxy.Addr, schema, "interpolateParams=true"))
		ctx, cancel := context.WithTimeout(t.Context(), patience)
		defer cancel()

		for range rounds {
			// All eight get past their first take only if the proxy holds it.
			haveTaken := barrier(buyers)
			failures := make([]error, buyers)
			var sale sync.WaitGroup
			for i := range buyers {
				sale.Go(func() { failures[i] = buyAndCount(ctx, shop, i%2 == 0, haveTaken) })
			}
			sale.Wait()
			must(t, errors.Join(failures...))
		}

		var got [3]int
		must(t, truth.QueryRow("SELECT a.qty, b.qty, orders FROM stock a, stock b, stats WHERE a.id = 1 AND b.id = 2").Scan(&got[0], &got[1], &got[2]))
		const orders = buyers * rounds
		if want := [3]int{units - orders, units - orders/2, orders}; got != want {
			t.Fatalf("item 1, item 2 and the orders are %v, want %v", got, want)
		}
	})
}

// buyAndCount takes item 1, waits for the other buyers, takes item 2 if it wants both, and counts its order.
func buyAndCount(ctx context.Context, shop *sql.DB, both bool, haveTaken func(context.Context) error) error {
	const take = "UPDATE stock SET qty = qty - 1 WHERE id = ?"
	tx, err := shop.BeginTx(ctx, nil)
	if err != nil {
		return err
	}
	defer func() { _ = tx.Rollback() }()
	var qty int
	if err := tx.QueryRowContext(ctx, "SELECT qty FROM stock WHERE id = 1").Scan(&qty); err != nil {
		return err
	}
	if _, err := tx.ExecContext(ctx, take, 1); err != nil {
		return err
	}
	if err := haveTaken(ctx); err != nil {
		return err
	}
	if both {
		if _, err := tx.ExecContext(ctx, take, 2); err != nil {
			return err
		}
	}
	if _, err := tx.ExecContext(ctx, "UPDATE stats SET orders = orders + 1 WHERE id = 1"); err != nil {
		return err
	}
	return tx.Commit()
}
