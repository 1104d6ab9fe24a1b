package proxy

import (
	"context"
	"os"
	"path/filepath"
	"testing"
	"time"

	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"

	"stockgate/internal/config"
	"stockgate/internal/testbed"
)

func TestMain(m *testing.M) { testbed.Main(m) }

func TestPanicEndsOneConnectionAndFreesItsLocks(t *testing.T) {
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	db := testbed.Databases(t)[1]
	shop, _ := db.Schema(t, "CREATE TABLE stock (id INT PRIMARY KEY, qty INT)", "INSERT INTO stock VALUES (1, 10)")
	spec := testbed.ProxyConfig{Database: db, Store: "local", Locks: "hold: 5m\nwait: 5m", Protect: "- {table: " + shop + ".stock, column: qty}"}
	path := filepath.Join(t.TempDir(), "config.yaml")
	must(os.WriteFile(path, []byte(spec.YAML(path+".audit")), 0o600))
	cfg, err := config.Load(path)
	must(err)
	core, logged := observer.New(zap.ErrorLevel)
	server, err := Start(t.Context(), cfg, zap.New(core))
	must(err)
	t.Cleanup(func() { _ = server.Shutdown(t.Context()) })

	ctx, cancel := context.WithTimeout(t.Context(), 30*time.Second)
	defer cancel()
	pool := testbed.Open(t, db.DSN(server.Addr(), shop, ""))
	victim, err := pool.BeginTx(ctx, nil)
	must(err)
	bystander, err := pool.BeginTx(ctx, nil)
	must(err)
	const read, take = "SELECT qty FROM stock WHERE id = 1", "UPDATE stock SET qty = qty - 1 WHERE id = 1"
	var qty int
	must(victim.QueryRowContext(ctx, read).Scan(&qty))
	_, err = victim.ExecContext(ctx, take)
	must(err)

	// No known statement makes the planner panic, but a book without rules does.
	sound := server.library.current.Load()
	broken := *sound
	broken.Set = nil
	server.library.current.Store(&broken)
	if _, err := victim.ExecContext(ctx, take); err == nil {
		t.Fatal("the statement ran")
	}
	server.library.current.Store(sound)

	must(bystander.QueryRowContext(ctx, read).Scan(&qty))
	_, err = bystander.ExecContext(ctx, take)
	must(err)
	must(bystander.Commit())
	must(server.Shutdown(ctx))
	if panics := logged.FilterMessageSnippet("panic").Len(); qty != 10 || panics != 1 {
		t.Errorf("the next buyer read %d, and %d panics were logged", qty, panics)
	}
}
