package proxy

import (
	"context"
	"database/sql"
	"os"
	"path/filepath"
	"testing"
	"time"

	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"

	"stockgate/internal/common/config"
	"stockgate/internal/testbed"
)

func TestMain(m *testing.M) { testbed.Main(m) }

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// startShop runs a proxy in this process, in front of one row of stock.
func startShop(t *testing.T, log *zap.Logger, ddl ...string) (server *Server, app *sql.DB) {
	db := testbed.Databases(t)[1]
	shop, _ := db.Schema(t, append(ddl, "CREATE TABLE stock (id INT PRIMARY KEY, qty INT)", "INSERT INTO stock VALUES (1, 10)")...)
	spec := testbed.ProxyConfig{Database: db, Store: "local", Locks: "hold: 5m\nwait: 5m", Protect: "- {table: " + shop + ".stock, column: qty}"}
	path := filepath.Join(t.TempDir(), "config.yaml")
	must(t, os.WriteFile(path, []byte(spec.YAML(path+".audit")), 0o600))
	cfg, err := config.Load(path)
	must(t, err)
	server, err = Start(t.Context(), cfg, log)
	must(t, err)
	t.Cleanup(func() { _ = server.Shutdown(t.Context()) })
	return server, testbed.Open(t, db.DSN(server.Addr(), shop, ""))
}

func TestUnprotectedRowsCostNoAllocation(t *testing.T) {
	_, app := startShop(t, zap.NewNop(), "CREATE TABLE articles SELECT seq AS id FROM seq_1_to_10000")
	allocations := func(query string) float64 {
		return testing.AllocsPerRun(10, func() {
			_, err := app.ExecContext(t.Context(), query) // which discards the rows undecoded
			must(t, err)
		})
	}
	// The margin is for the driver and the proxy's background work.
	if one, all := allocations("SELECT id FROM articles LIMIT 1"), allocations("SELECT id FROM articles"); all > one+100 {
		t.Errorf("%.0f allocations for one row, and %.0f for 10,000", one, all)
	}
}

func TestPanicEndsOneConnectionAndFreesItsLocks(t *testing.T) {
	core, logged := observer.New(zap.ErrorLevel)
	server, pool := startShop(t, zap.New(core))
	ctx, cancel := context.WithTimeout(t.Context(), 30*time.Second)
	defer cancel()
	victim, err := pool.BeginTx(ctx, nil)
	must(t, err)
	bystander, err := pool.BeginTx(ctx, nil)
	must(t, err)
	const read, take = "SELECT qty FROM stock WHERE id = 1", "UPDATE stock SET qty = qty - 1 WHERE id = 1"
	var qty int
	must(t, victim.QueryRowContext(ctx, read).Scan(&qty))
	_, err = victim.ExecContext(ctx, take)
	must(t, err)

	// No known statement makes the planner panic, but a rule set without rules does.
	sound := server.ruleSets.current.Load()
	broken := *sound
	broken.Set = nil
	server.ruleSets.current.Store(&broken)
	if _, err := victim.ExecContext(ctx, take); err == nil {
		t.Fatal("the statement ran")
	}
	server.ruleSets.current.Store(sound)

	must(t, bystander.QueryRowContext(ctx, read).Scan(&qty))
	_, err = bystander.ExecContext(ctx, take)
	must(t, err)
	must(t, bystander.Commit())
	must(t, server.Shutdown(ctx))
	if panics := logged.FilterMessageSnippet("panic").Len(); qty != 10 || panics != 1 {
		t.Errorf("the next buyer read %d, and %d panics were logged", qty, panics)
	}
}
