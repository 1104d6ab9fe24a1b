package e2e

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"testing"

	"stockgate/internal/testbed"
)

func TestSharedReadsAreNeverOlderThanTheirArrival(t *testing.T) {
	testbed.Each(t, func(t *testing.T, db *testbed.Database) {
		schema, direct := db.Schema(t, "CREATE TABLE stock (id INT PRIMARY KEY, qty INT NOT NULL)", "INSERT INTO stock VALUES (1, 100000), (2, 50000)")
		proxy := testbed.ProxyFor(t, testbed.ProxyConfig{Database: db, Protect: fmt.Sprintf("- {table: %s.stock, column: qty}", schema)})
		var committed, reads, selects atomic.Int64
		committed.Store(100000)
		restocking, done := context.WithCancel(t.Context())
		var readers sync.WaitGroup
		for i := range 12 {
			// Every other reader prepares its statement, and every third wants the other row.
			pool := testbed.Open(t, db.DSN(proxy.Addr, schema, fmt.Sprintf("interpolateParams=%t", i%2 == 0)))
			pool.SetMaxOpenConns(1)
			id := 1 + i%3/2
			readers.Go(func() {
				for restocking.Err() == nil {
					least, got := committed.Load(), int64(0)
					err := pool.QueryRow("SELECT qty FROM stock WHERE id = ?", id).Scan(&got)
					if reads.Add(1); err != nil || id == 1 && got < least || id == 2 && got != 50000 {
						t.Errorf("row %d read as %d after %d was committed: %v", id, got, least, err)
						return
					}
				}
				var name string
				var own int64
				if err := pool.QueryRow("SHOW SESSION STATUS LIKE 'Com_select'").Scan(&name, &own); err != nil {
					t.Error(err)
				}
				selects.Add(own)
			})
		}
		for n := 0; (n < 100 || reads.Load() < 2000) && !t.Failed(); n++ {
			if _, err := direct.Exec("UPDATE stock SET qty = qty + 1 WHERE id = 1"); err != nil {
				t.Error(err)
			}
			committed.Add(1)
		}
		done()
		if readers.Wait(); selects.Load() >= reads.Load() {
			t.Errorf("the server ran %d SELECTs for %d reads, so none was shared", selects.Load(), reads.Load())
		}
	})
}
