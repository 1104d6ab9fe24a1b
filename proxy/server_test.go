package proxy

import (
	"context"
	"database/sql"
	"net"
	"os"
	"path/filepath"
	"sync"
	"testing"
	"time"

	"go.uber.org/zap"

	"stockgate/internal/common/audit"
	"stockgate/internal/common/config"
	"stockgate/internal/common/database"
	"stockgate/internal/engine"
	"stockgate/internal/serving/drain"
	"stockgate/internal/testbed"
	"stockgate/lockmgr"
	"stockgate/lockmgr/local"
)

func TestMain(m *testing.M) { testbed.Main(m) }

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// startShop runs the front end in this process, before one row of stock. Panics is told of each connection that ends in one.
func startShop(t *testing.T, ddl ...string) (server *Server, app *sql.DB, panics chan struct{}) {
	db := testbed.Databases(t)[1]
	shop, _ := db.Schema(t, append(ddl, "CREATE TABLE stock (id INT PRIMARY KEY, qty INT)", "INSERT INTO stock VALUES (1, 10)")...)
	spec := testbed.ProxyConfig{Database: db, Store: "local", Locks: "hold: 5m\nwait: 5m", Protect: "- {table: " + shop + ".stock, column: qty}"}
	path := filepath.Join(t.TempDir(), "config.yaml")
	must(t, os.WriteFile(path, []byte(spec.YAML(path+".audit")), 0o600))
	cfg, err := config.Load(path)
	must(t, err)
	log, shutdown := zap.NewNop(), drain.New()
	pool := database.Open(cfg.Backend, cfg.Limits.OwnConnections)
	t.Cleanup(pool.Close)
	rules, err := LoadRules(t.Context(), cfg, pool, log)
	must(t, err)
	locks := lockmgr.New(local.New(), lockmgr.Options{Lease: cfg.Locks.Lease})
	e := engine.New(engine.Options{Locks: func() *lockmgr.Manager { return locks }, Emit: func(*audit.Record) {}, Unlocked: func(_, _ string) {}})
	server, panics = New(shutdown, cfg, rules, pool, lockmgr.NewWriter(func() *lockmgr.Manager { return locks }), e, log), make(chan struct{}, 1)
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	var running sync.WaitGroup
	running.Go(server.Follow)
	running.Go(func() {
		for client, err := listener.Accept(); err == nil; client, err = listener.Accept() {
			running.Go(func() {
				defer func() {
					if recover() != nil {
						panics <- struct{}{}
					}
				}()
				server.Serve(client)
			})
		}
	})
	t.Cleanup(func() {
		shutdown.Cut()
		listener.Close()
		running.Wait()
		locks.Close(t.Context())
	})
	return server, testbed.Open(t, db.DSN(listener.Addr().String(), shop, "")), panics
}

func TestUnprotectedRowsCostNoAllocation(t *testing.T) {
	_, app, _ := startShop(t, "CREATE TABLE articles SELECT seq AS id FROM seq_1_to_10000")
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
	server, pool, panics := startShop(t)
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
	sound := server.rules.current.Load()
	broken := *sound
	broken.Set = nil
	server.rules.current.Store(&broken)
	if _, err := victim.ExecContext(ctx, take); err == nil {
		t.Fatal("the statement ran")
	}
	select {
	case <-panics:
	case <-ctx.Done():
		t.Fatal("the statement failed with no panic")
	}
	server.rules.current.Store(sound)

	must(t, bystander.QueryRowContext(ctx, read).Scan(&qty))
	_, err = bystander.ExecContext(ctx, take)
	must(t, err)
	must(t, bystander.Commit())
	if qty != 10 {
		t.Errorf("the next buyer read %d", qty)
	}
}
