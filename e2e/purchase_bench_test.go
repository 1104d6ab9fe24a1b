package e2e

import (
	"database/sql"
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"testing"

	"go.uber.org/zap"

	"stockgate/internal/common/config"
	"stockgate/internal/serving/server"
	"stockgate/internal/testbed"
)

// BenchmarkOrdinaryDay has 100 buyers on 10,000 rows. The proxy is in this process, so that
// -cpuprofile, -memprofile and -mutexprofile show it. An iteration is one purchase.
func BenchmarkOrdinaryDay(b *testing.B) {
	const buyers, rows = 100, 10_000
	db := testbed.Databases(b)[0]
	name, _ := db.Schema(b, "CREATE TABLE stock (id INT PRIMARY KEY, qty INT NOT NULL)", `INSERT INTO stock
		WITH RECURSIVE n (i) AS (SELECT 0 UNION ALL SELECT i + 1 FROM n WHERE i < 99) SELECT a.i * 100 + b.i, 1000000 FROM n a, n b`)
	path := filepath.Join(b.TempDir(), "config.yaml")
	spec := testbed.ProxyConfig{Database: db, LockTable: name + ".locks", Protect: "- {table: " + name + ".stock, column: qty, connections: dedicated}"}
	must(b, os.WriteFile(path, []byte(spec.YAML(path+".audit")), 0o600))
	cfg, err := config.Load(path)
	must(b, err)
	proxy, err := server.Start(b.Context(), cfg, zap.NewNop())
	must(b, err)
	b.Cleanup(func() { _ = proxy.Shutdown(b.Context()) }) // which has ended, so connections are cut

	var all sync.WaitGroup
	var sold atomic.Int64
	b.ResetTimer()
	for range buyers {
		app := testbed.Open(b, db.DSN(proxy.Addr(), name, ""))
		all.Go(func() {
			for n := sold.Add(1); n <= int64(b.N); n = sold.Add(1) {
				if err := buyOne(app, n%rows); err != nil {
					b.Error(err)
					return
				}
			}
		})
	}
	all.Wait()
}

func buyOne(app *sql.DB, id int64) error {
	var qty int
	err := app.QueryRow(fmt.Sprintf("SELECT qty FROM stock WHERE id = %d", id)).Scan(&qty)
	if err == nil {
		_, err = app.Exec(fmt.Sprintf("UPDATE stock SET qty = %d WHERE id = %d", qty-1, id))
	}
	return err
}
