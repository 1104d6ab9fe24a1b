package testbed

import (
	"errors"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"stockgate/internal/common/config"
)

func TestMain(m *testing.M) { Main(m) }

func TestDatabaseRecoversFromACrashAndLeavesNothing(t *testing.T) {
	for _, flavor := range Flavors {
		t.Run(string(flavor), func(t *testing.T) {
			t.Parallel()
			db, err := StartDatabase(t.Context(), flavor)
			if err != nil {
				t.Fatal(err)
			}
			t.Cleanup(func() {
				if err := db.Stop(); err != nil {
					t.Error(err)
				}
				if _, err := os.Stat(db.dir); !errors.Is(err, os.ErrNotExist) {
					t.Errorf("its folder is left: %v", err)
				}
			})
			schema, conn := db.Schema(t, "CREATE TABLE stock (qty INT)", "INSERT INTO stock VALUES (7)")
			if err := errors.Join(conn.Close(), db.Crash()); err != nil {
				t.Fatal(err)
			}
			if listens(db.Addr) {
				t.Error("it listens after a crash")
			}
			if err := db.Restart(); err != nil {
				t.Fatal(err)
			}
			var qty int
			err = Open(t, db.DSN(db.Addr, schema, "")).QueryRow("SELECT qty FROM stock").Scan(&qty)
			if err != nil || qty != 7 {
				t.Errorf("got %d, %v; want 7", qty, err)
			}
		})
	}
}

func listens(addr string) bool {
	conn, err := net.Dial("tcp", addr)
	return err == nil && conn.Close() == nil
}

func TestRedisRestartsOnItsAddress(t *testing.T) {
	redis, err := StartRedis(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	if err := redis.Restart(); err != nil || !listens(redis.Addr) {
		t.Errorf("not back after a restart: %v", err)
	}
	if err := redis.Stop(); err != nil || listens(redis.Addr) {
		t.Errorf("not stopped: %v", err)
	}
}

func TestFailedStartQuotesTheServer(t *testing.T) {
	if _, err := StartRedis(t.Context(), "--no-such-setting", "1"); err == nil || !strings.Contains(err.Error(), "no-such-setting") {
		t.Errorf("got %v", err)
	}
}

func TestNoAccountIsOpenWithoutAPassword(t *testing.T) {
	Each(t, func(t *testing.T, db *Database) {
		for _, user := range []string{"root", "anyone", db.User} {
			if Open(t, user+"@tcp("+db.Addr+")/").Ping() == nil {
				t.Errorf("%s logged in", user)
			}
		}
	})
}

func TestProxyConfigLoadsWhateverItsIndentation(t *testing.T) {
	spec := ProxyConfig{
		Database: &Database{Addr: "127.0.0.1:3306", User: "testbed", Password: "secret"},
		Locks:    "hold: 5s\nwait: 7s",
		Protect:  "\n\t\t- table: shop.stock\n\t\t  column: qty\n\t",
		Extra:    "    accounts: [app]",
	}
	path := filepath.Join(t.TempDir(), "config.yaml")
	if err := os.WriteFile(path, []byte(spec.YAML("audit.jsonl")), 0o600); err != nil {
		t.Fatal(err)
	}
	cfg, err := config.Load(path)
	if err != nil {
		t.Fatal(err)
	}
	if cfg.Locks.Wait.String() != "7s" || len(cfg.Accounts) != 1 || cfg.Rules[0].Name() != "shop.stock.qty" {
		t.Errorf("got %+v", cfg)
	}
}
