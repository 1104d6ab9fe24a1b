package testbed

import (
	"context"
	"crypto/rand"
	"database/sql"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"strings"
	"sync"
	"testing"
)

// suite is what the tests of one binary share. Each part is made on first use,
// so tests that need no server start none.
var suite struct {
	servers   func() (*Servers, error)
	zooKeeper func() (*ZooKeeper, error)
	binary    func() (string, error)
	mu        sync.Mutex
	cleanups  []func() error
}

// Main runs a package's tests, stops what they shared, and exits.
func Main(m *testing.M) { os.Exit(Run(m)) }

// Run is Main for a TestMain that has more to do: it returns the exit code.
func Run(m *testing.M) int {
	suite.servers = sync.OnceValues(sharedServers)
	suite.zooKeeper = sync.OnceValues(sharedZooKeeper)
	suite.binary = sync.OnceValues(sharedBinary)
	code := m.Run()
	for _, cleanup := range suite.cleanups {
		if err := cleanup(); err != nil {
			fmt.Fprintln(os.Stderr, "testbed:", err)
			code = 1
		}
	}
	return code
}

func afterSuite(cleanup func() error) {
	suite.mu.Lock()
	defer suite.mu.Unlock()
	suite.cleanups = append(suite.cleanups, cleanup)
}

func sharedServers() (*Servers, error) {
	if value := os.Getenv(serversEnv); value != "" {
		var s Servers
		if err := json.Unmarshal([]byte(value), &s); err != nil {
			return nil, fmt.Errorf("%s: %w", serversEnv, err)
		}
		return &s, nil
	}
	s, err := StartServers(context.Background())
	if err == nil {
		afterSuite(s.Stop)
	}
	return s, err
}

func sharedBinary() (string, error) {
	dir, err := os.MkdirTemp("", "stockgate-bin-")
	if err != nil {
		return "", err
	}
	afterSuite(func() error { return os.RemoveAll(dir) })
	return BuildProxy(context.Background(), dir)
}

func shared[T any](t testing.TB, get func() (T, error)) T {
	t.Helper()
	if get == nil {
		t.Fatal("this package needs: func TestMain(m *testing.M) { testbed.Main(m) }")
	}
	value, err := get()
	if err != nil {
		t.Fatal(err)
	}
	return value
}

// Databases returns the shared MySQL and MariaDB, in that order.
func Databases(t testing.TB) []*Database {
	t.Helper()
	return shared(t, suite.servers).Databases
}

// SharedRedis returns the shared Redis. Tests keep apart by their keys.
func SharedRedis(t testing.TB) *Redis {
	t.Helper()
	return shared(t, suite.servers).Redis
}

// RedisFor starts a Redis of the test's own, which is stopped when the test ends.
func RedisFor(t testing.TB, extraArgs ...string) *Redis {
	t.Helper()
	server, err := StartRedis(t.Context(), extraArgs...)
	return ownedBy(t, server, err)
}

// Redis8For is RedisFor with Redis 8, for the commands that older versions lack.
func Redis8For(t testing.TB) *Redis {
	t.Helper()
	server, err := startRedis(t.Context(), findRedis8, nil)
	return ownedBy(t, server, err)
}

// ownedBy fails the test if its server did not start, and else stops that when the test ends.
func ownedBy[S interface{ Stop() error }](t testing.TB, server S, err error) S {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if err := server.Stop(); err != nil {
			t.Error(err)
		}
	})
	return server
}

// ProxyBinary returns the path of stockgate, built once for the test binary.
func ProxyBinary(t testing.TB) string {
	t.Helper()
	return shared(t, suite.binary)
}

// Each runs test as a subtest on each shared database. It may call t.Parallel.
func Each(t *testing.T, test func(t *testing.T, db *Database)) {
	t.Helper()
	for _, db := range Databases(t) {
		t.Run(string(db.Flavor), func(t *testing.T) { test(t, db) })
	}
}

// Name returns a lower-case identifier that no other test has, for a schema or
// an account on a shared server.
func Name(prefix string) string { return prefix + "_" + strings.ToLower(rand.Text()[:12]) }

// Schema makes an empty schema that is dropped when the test ends, and runs ddl
// in it, one statement to a string. conn is a direct pool that uses the schema.
func (d *Database) Schema(t testing.TB, ddl ...string) (name string, conn *sql.DB) {
	t.Helper()
	name = Name("t")
	if err := d.exec("CREATE DATABASE " + name); err != nil {
		t.Fatalf("%s: create a schema: %v", d.Flavor, err)
	}
	t.Cleanup(func() {
		if err := d.exec("DROP DATABASE IF EXISTS " + name); err != nil {
			t.Errorf("%s: drop %s (is a transaction still open on it?): %v", d.Flavor, name, err)
		}
	})
	conn = Open(t, d.DSN(d.Addr, name, ""))
	for _, statement := range ddl {
		if _, err := conn.Exec(statement); err != nil {
			t.Fatalf("%s: %s: %v", d.Flavor, statement, err)
		}
	}
	return name, conn
}

// exec runs one statement on a connection of its own, so that it works after a
// restart, and gives up on a metadata lock instead of hanging the suite.
func (d *Database) exec(statement string) error {
	conn, err := sql.Open("mysql", d.DSN(d.Addr, "", "lock_wait_timeout=30"))
	if err != nil {
		return err
	}
	_, err = conn.Exec(statement)
	return errors.Join(err, conn.Close())
}

// Open returns a pool that is closed when the test ends.
func Open(t testing.TB, dsn string) *sql.DB {
	t.Helper()
	conn, err := sql.Open("mysql", dsn)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = conn.Close() })
	return conn
}

type lockTableOwner struct {
	t  testing.TB
	db *Database
}

var lockTables sync.Map // lockTableOwner to string

// LockTable names a lock table that belongs to t: the same one on every call,
// so that the proxies of one test exclude each other and no one else.
func (d *Database) LockTable(t testing.TB) string {
	t.Helper()
	owner := lockTableOwner{t, d}
	table, ok := lockTables.Load(owner)
	if !ok {
		schema, _ := d.Schema(t)
		table, _ = lockTables.LoadOrStore(owner, schema+".locks")
		t.Cleanup(func() { lockTables.Delete(owner) })
	}
	return table.(string)
}

// ProxyFor starts a stockgate process that is stopped when the test ends, and
// fails the test if it reports a data race or exits badly. The lock table
// defaults to the test's own, and RedisURL to the shared Redis.
func ProxyFor(t testing.TB, cfg ProxyConfig) *Proxy {
	t.Helper()
	return ProxiesFor(t, cfg, 1)[0]
}

// ProxiesFor starts n proxies side by side, since each one that finds peers pauses before it serves.
func ProxiesFor(t testing.TB, cfg ProxyConfig, n int) []*Proxy {
	t.Helper()
	binary, cfg := ProxyBinary(t), cfg.For(t)
	proxies, errs := make([]*Proxy, n), make([]error, n)
	var starting sync.WaitGroup
	for i := range n {
		starting.Go(func() { proxies[i], errs[i] = StartProxy(t.Context(), binary, cfg) })
	}
	starting.Wait()
	for _, p := range proxies {
		if p != nil {
			t.Cleanup(func() { removeProxy(t, p) })
		}
	}
	if err := errors.Join(errs...); err != nil {
		t.Fatal(err)
	}
	return proxies
}

func removeProxy(t testing.TB, p *Proxy) {
	if err := p.Stop(); err != nil {
		t.Error(err)
	} else if t.Failed() {
		t.Logf("log of the proxy at %s:\n%s", p.Addr, p.Log())
	}
	if err := p.Remove(); err != nil {
		t.Error(err)
	}
}

// For fills in the lock store that a test gets unless it names its own.
func (c ProxyConfig) For(t testing.TB) ProxyConfig {
	t.Helper()
	switch {
	case c.Store == "redis" && c.RedisURL == "":
		c.RedisURL = SharedRedis(t).URL()
	case (c.Store == "" || c.Store == "mysql") && c.LockTable == "" && c.Database != nil:
		c.LockTable = c.Database.LockTable(t)
	}
	return c
}
