package stores_test

import (
	"context"
	"testing"
	"time"

	goredis "github.com/redis/go-redis/v9"

	"stockgate/internal/common/config"
	"stockgate/internal/common/database"
	"stockgate/internal/testbed"
	"stockgate/lockmgr"
	"stockgate/lockmgr/internal/locktest"
	"stockgate/lockmgr/local"
	"stockgate/lockmgr/stores"
)

func TestMain(m *testing.M) { locktest.Main(m) }

// site is a place for locks that one test has to itself.
type site struct {
	// addr is the server's. It is empty for the local store, which has only open.
	addr string
	open func(addr string) lockmgr.Store
	// count says how many leases the server has, and wipe destroys them.
	count func() int64
	wipe  func()
}

func (s site) manager(t testing.TB, lease time.Duration) *lockmgr.Manager {
	m := locktest.Manager(t, s.open(s.addr), lockmgr.Options{Lease: lease})
	locktest.Acquire(t, m, "warm up").Release()
	return m
}

func must[T any](t testing.TB) func(T, error) T {
	return func(value T, err error) T {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
		return value
	}
}

func tableSite(t testing.TB, db *testbed.Database) site {
	table := locktest.Table(t, db)
	admin := locktest.Pool(t, locktest.Backend(db))
	return site{
		addr: db.Addr,
		open: func(addr string) lockmgr.Store {
			backend := locktest.Backend(db)
			backend.Address.Address = addr
			return must[lockmgr.Store](t)(stores.Open(config.Locks{Store: "mysql", Table: table}, locktest.Pool(t, backend)))
		},
		count: func() int64 {
			rows, err := database.Query(t.Context(), admin, "SELECT 1 FROM "+table.String())
			if err != nil {
				t.Fatal(err)
			}
			return int64(len(rows))
		},
		wipe: func() {
			if _, err := database.Exec(t.Context(), admin, "DROP TABLE "+table.String()); err != nil {
				t.Fatal(err)
			}
		},
	}
}

func redisSite(t testing.TB) site {
	server := testbed.RedisFor(t)
	admin := goredis.NewClient(&goredis.Options{Addr: server.Addr})
	t.Cleanup(func() { _ = admin.Close() })
	return site{
		addr: server.Addr,
		open: func(addr string) lockmgr.Store {
			return must[lockmgr.Store](t)(stores.Open(config.Locks{Store: "redis", URL: "redis://" + addr}, nil))
		},
		count: func() int64 { return must[int64](t)(admin.DBSize(t.Context()).Result()) },
		wipe: func() {
			must[string](t)(admin.FlushAll(t.Context()).Result())
			must[string](t)(admin.ScriptFlush(context.Background()).Result())
		},
	}
}

// onServers runs test on the stores that have a server, side by side.
func onServers(t *testing.T, test func(*testing.T, site)) {
	testbed.Each(t, func(t *testing.T, db *testbed.Database) {
		t.Parallel()
		test(t, tableSite(t, db))
	})
	t.Run("redis", func(t *testing.T) {
		t.Parallel()
		test(t, redisSite(t))
	})
	t.Run("zookeeper", func(t *testing.T) {
		t.Parallel()
		test(t, zooKeeperSite(t))
	})
}

func onAllStores(t *testing.T, test func(*testing.T, site)) {
	onServers(t, test)
	t.Run("local", func(t *testing.T) {
		t.Parallel()
		shared := local.New()
		test(t, site{open: func(string) lockmgr.Store { return shared }})
	})
}
