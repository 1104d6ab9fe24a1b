// Package locktest holds what the tests of the lock manager and its stores share.
package locktest

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"go.uber.org/goleak"

	"stockgate/internal/common/config"
	"stockgate/internal/common/database"
	"stockgate/internal/testbed"
	"stockgate/lockmgr"
	"stockgate/rules"
)

// WaitTimeout bounds every wait for something that should happen. Only a failing test sits it out.
const WaitTimeout = 30 * time.Second

// Main runs a package's tests, and fails them if a goroutine is left behind.
func Main(m *testing.M) {
	code := testbed.Run(m)
	if code != 0 {
		os.Exit(code)
	}
	// go-redis notices that it is closed only between its once-a-second redials.
	err := goleak.Find()
	for deadline := time.Now().Add(5 * time.Second); err != nil && time.Now().Before(deadline); {
		err = goleak.Find()
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

// Eventually waits until done reports true.
func Eventually(t testing.TB, what string, done func() bool) {
	t.Helper()
	for deadline := time.Now().Add(WaitTimeout); !done(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting until %s", what)
		}
	}
}

// Manager starts a manager that is closed when the test ends.
func Manager(t testing.TB, store lockmgr.Store, opts lockmgr.Options) *lockmgr.Manager {
	m := lockmgr.New(store, opts)
	t.Cleanup(func() { m.Close(context.Background()) })
	return m
}

// Acquire takes a lock, and sits out an outage to do so.
func Acquire(t testing.TB, m *lockmgr.Manager, name string) (lock *lockmgr.Lock) {
	t.Helper()
	var err error
	Eventually(t, "the store is up", func() bool {
		lock, err = m.Acquire(t.Context(), name, WaitTimeout)
		return !errors.Is(err, lockmgr.ErrStoreDown)
	})
	if err != nil {
		t.Fatalf("acquire %q: %v", name, err)
	}
	return lock
}

// Backend is db's all-powerful account.
func Backend(db *testbed.Database) config.Backend {
	return config.Backend{Address: config.Address{Network: "tcp", Address: db.Addr}, User: db.User, Password: db.Password}
}

// Pool returns a proxy's connections to a backend, which are closed when the test ends.
func Pool(t testing.TB, backend config.Backend) *database.Pool {
	pool := database.Open(backend, lockmgr.StoreCalls)
	t.Cleanup(pool.Close)
	return pool
}

// Table names t's own lock table, which does not exist yet.
func Table(t testing.TB, db *testbed.Database) rules.TableName {
	schema, name, _ := strings.Cut(db.LockTable(t), ".")
	return rules.TableName{Schema: schema, Name: name}
}
