package database_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"stockgate/internal/common/config"
	"stockgate/internal/common/database"
	"stockgate/internal/testbed"
)

const connectionID = "SELECT CONNECTION_ID()"

func eventually(t *testing.T, what string, done func() bool) {
	t.Helper()
	for deadline := time.Now().Add(20 * time.Second); !done(); time.Sleep(2 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting until %s", what)
		}
	}
}

// gate holds statements in the server until it is opened.
type gate struct {
	t       *testing.T
	admin   *database.Pool
	name    string
	callers sync.WaitGroup
}

func closedGate(t *testing.T, db *testbed.Database) *gate {
	g := &gate{t: t, admin: open(t, backend(db), 1), name: testbed.Name("gate")}
	value(t, g.admin, "SELECT GET_LOCK('"+g.name+"', 0)")
	return g
}

// send starts n statements that wait at the gate.
func (g *gate) send(pool *database.Pool, n int) {
	for range n {
		g.callers.Go(func() { value(g.t, pool, fmt.Sprintf("SELECT GET_LOCK('%s', 60) + RELEASE_LOCK('%[1]s')", g.name)) })
	}
}

// await returns once so many statements are at the gate, and so many more wait for a connection.
func (g *gate) await(pool *database.Pool, atGate, waiting int) {
	g.t.Helper()
	count := "SELECT COUNT(*) FROM information_schema.PROCESSLIST WHERE INFO LIKE 'SELECT GET_LOCK(''" + g.name + "%'"
	eventually(g.t, fmt.Sprintf("%d statements run and %d wait", atGate, waiting), func() bool {
		return value(g.t, g.admin, count) == fmt.Sprint(atGate) && pool.Waiting() == waiting
	})
}

// open returns once all the statements have ended.
func (g *gate) open() {
	value(g.t, g.admin, "SELECT RELEASE_LOCK('"+g.name+"')")
	g.callers.Wait()
}

// forwarder passes new connections to a target that can change, and leaves the open ones where they are.
type forwarder struct {
	addr   string
	target atomic.Pointer[string]
	dials  atomic.Int64
}

func forwardTo(t *testing.T, target string) *forwarder {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = listener.Close() })
	f := &forwarder{addr: listener.Addr().String()}
	f.target.Store(&target)
	go func() {
		for client, err := listener.Accept(); err == nil; client, err = listener.Accept() {
			go f.pass(client)
		}
	}()
	return f
}

func (f *forwarder) pass(client net.Conn) {
	defer client.Close()
	f.dials.Add(1)
	server, err := net.Dial("tcp", *f.target.Load())
	if err != nil {
		return
	}
	go func() {
		_, _ = io.Copy(server, client)
		_ = server.Close()
	}()
	_, _ = io.Copy(client, server)
}

// limitedAccount may have only so many connections.
func limitedAccount(t *testing.T, db *testbed.Database, connections int) config.Backend {
	b := backend(db)
	b.User = testbed.Name("few")
	createAccount(t, db, b, connections)
	return b
}

func createAccount(t *testing.T, db *testbed.Database, b config.Backend, connections int) {
	admin := testbed.Open(t, db.DSN(db.Addr, "", ""))
	if _, err := admin.Exec(fmt.Sprintf("CREATE USER %s IDENTIFIED BY '%s' WITH MAX_USER_CONNECTIONS %d", b.User, b.Password, connections)); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _, _ = admin.Exec("DROP USER " + b.User) })
}

func TestSessionsShareAConnection(t *testing.T) {
	testbed.Each(t, func(t *testing.T, db *testbed.Database) {
		pool := open(t, backend(db), 1)
		prefix := "@@transaction_"
		if db.Flavor == testbed.MariaDB {
			prefix = "@@tx_"
		}
		settings := "SELECT CONCAT_WS(' ', " + prefix + "isolation, " + prefix + "read_only + 0, @@time_zone, @@innodb_lock_wait_timeout)"
		for _, c := range []struct {
			session database.Session
			want    string
		}{
			{database.Session{}, "READ-COMMITTED 0 SYSTEM 50"},
			{database.Session{Uncommitted: true, TimeZone: "+02:00"}, "READ-UNCOMMITTED 0 +02:00 50"},
			{database.Session{Writes: true, LockWait: 1500 * time.Millisecond}, "REPEATABLE-READ 0 SYSTEM 2"},
			{database.Session{ReadOnly: true}, "READ-COMMITTED 1 SYSTEM 50"},
			{database.Session{}, "READ-COMMITTED 0 SYSTEM 50"},
		} {
			if got := value(t, pool.With(c.session), settings); got != c.want {
				t.Errorf("%+v: got %q, want %q", c.session, got, c.want)
			}
			bad := pool.With(database.Session{TimeZone: "nowhere", LockWait: time.Hour})
			if _, err := database.Exec(t.Context(), bad, "DO 0"); database.Code(err) != 1298 {
				t.Errorf("an unknown time zone gave %v", err)
			}
		}
	})
}

func TestMatchingConnectionNeedsNoSET(t *testing.T) {
	testbed.Each(t, func(t *testing.T, db *testbed.Database) {
		plain, g := open(t, backend(db), 2), closedGate(t, db)
		dirty := plain.With(database.Session{Uncommitted: true})
		g.send(plain, 1)
		g.send(dirty, 1)
		g.await(plain, 2, 0)
		g.open()
		sets := func() (counts []string) {
			for _, pool := range []*database.Pool{plain, dirty} {
				rows, err := database.Query(t.Context(), pool, "SHOW SESSION STATUS LIKE 'Com_set_option'")
				if err != nil {
					t.Fatal(err)
				}
				counts = append(counts, rows[0][1].Text)
			}
			return counts
		}
		if before, after := sets(), sets(); !slices.Equal(before, after) {
			t.Errorf("the counts of SETs went from %v to %v", before, after)
		}
	})
}

func TestBulkLeavesRoomAndCallersWaitInOrder(t *testing.T) {
	testbed.Each(t, func(t *testing.T, db *testbed.Database) {
		pool, g := open(t, backend(db), 4), closedGate(t, db)
		g.send(pool.With(database.Session{Bulk: true}), 10)
		g.await(pool, 2, 8)
		g.send(pool, 10)
		g.await(pool, 4, 16)
		ctx, cancel := context.WithTimeout(t.Context(), 20*time.Millisecond)
		defer cancel()
		if _, err := database.Exec(ctx, pool, "DO 0"); !errors.Is(err, database.ErrBusy) || !errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("with every connection busy: %v", err)
		}
		if _, err := database.Exec(t.Context(), pool.With(database.Session{Timeout: 20 * time.Millisecond}), "DO 0"); !errors.Is(err, database.ErrBusy) {
			t.Errorf("in a line that does not move: %v", err)
		}
		g.open()

		single, g := open(t, backend(db), 1), closedGate(t, db)
		g.send(single, 1)
		g.await(single, 1, 0)
		for i := range 5 {
			g.callers.Go(func() { value(t, single, fmt.Sprintf("SELECT @served := CONCAT_WS('', @served, %d)", i)) })
			g.await(single, 1, i+1)
		}
		g.open()
		if order := value(t, single, "SELECT @served"); order != "01234" {
			t.Errorf("the callers were served in the order %s", order)
		}
	})
}

func TestIdleGoesDownToTwoWhilePollsGoOn(t *testing.T) {
	testbed.Each(t, func(t *testing.T, db *testbed.Database) {
		pool, g := open(t, limitedAccount(t, db, 100), 6), closedGate(t, db)
		pool.TrimEvery(20 * time.Millisecond)
		polls := []*database.Pool{pool, pool.With(database.Session{Writes: true}), pool.With(database.Session{Uncommitted: true})}
		for _, poll := range polls {
			g.send(poll, 2)
		}
		g.await(pool, 6, 0)
		g.open()
		eventually(t, "the server has 2 of the pool's connections", func() bool {
			var count string
			for _, poll := range polls {
				count = value(t, poll, "SELECT COUNT(*) FROM information_schema.PROCESSLIST") // shows only the account's own
			}
			return count == "2" && pool.Connections() == 2
		})
	})
}

func TestSinceNeedsANewLogin(t *testing.T) {
	testbed.Each(t, func(t *testing.T, db *testbed.Database) {
		for size, want := range map[int]int{1: 1, 2: 2, 8: 2} {
			pool, seen := open(t, backend(db), size), map[string]bool{}
			for range 4 {
				fresh := pool.With(database.Session{Since: time.Now()})
				seen[value(t, fresh, connectionID)] = true
				seen[value(t, fresh, connectionID)] = true
			}
			if len(seen) != 4 {
				t.Errorf("a pool of %d used the connections %v, want 4", size, seen)
			}
			eventually(t, "the older connections are closed", func() bool { return pool.Connections() == want })
		}
	})
}

func TestFullAccountMeansAWait(t *testing.T) {
	testbed.Each(t, func(t *testing.T, db *testbed.Database) {
		for _, allowed := range []int{1, 2} {
			account, f := limitedAccount(t, db, allowed), forwardTo(t, db.Addr)
			account.Address.Address = f.addr
			pool, g, began := open(t, account, 8), closedGate(t, db), time.Now()
			g.send(pool, 30)
			g.await(pool, allowed, 30-allowed)
			eventually(t, "a login is refused twice", func() bool { return f.dials.Load() >= int64(allowed+2) })
			g.open()
			value(t, pool.With(database.Session{Since: time.Now()}), connectionID)
			if most := int64(allowed) + 2 + int64(time.Since(began)/(50*time.Millisecond)); f.dials.Load() > most {
				t.Errorf("%d logins were tried in %v", f.dials.Load(), time.Since(began))
			}

			late := open(t, account, 8)
			eventually(t, "a caller that gives up is told of the refusal", func() bool {
				ctx, cancel := context.WithTimeout(t.Context(), 20*time.Millisecond)
				defer cancel()
				_, err := database.Exec(ctx, late, "DO 0")
				if !errors.Is(err, database.ErrBusy) {
					t.Fatalf("with no connection to be had: %v", err)
				}
				return strings.Contains(err.Error(), "max_user_connections")
			})
			g.callers.Go(func() { value(t, late, connectionID) })
			eventually(t, "a caller waits", func() bool { return late.Waiting() == 1 })
			pool.Close()
			g.callers.Wait()
		}
	})
}

func TestNewLoginLeavesTheOldServer(t *testing.T) {
	old, promoted := testbed.Databases(t)[0], testbed.Databases(t)[1]
	f, b := forwardTo(t, old.Addr), limitedAccount(t, old, 100)
	b.Address.Address = f.addr
	pool, first, second := open(t, b, 8), closedGate(t, old), closedGate(t, old)
	first.send(pool, 2)
	second.send(pool, 2)
	first.await(pool, 2, 0)
	second.await(pool, 2, 0)
	first.open()

	f.target.Store(&promoted.Addr)
	fresh := pool.With(database.Session{Since: time.Now()})
	if _, err := database.Exec(t.Context(), fresh, "DO 0"); err == nil {
		t.Error("an old connection stood in for a login that was denied")
	}
	createAccount(t, promoted, b, 100)
	got := value(t, fresh, "SELECT "+database.IdentitySQL(true))
	if want := value(t, open(t, backend(promoted), 1), "SELECT "+database.IdentitySQL(true)); got != want {
		t.Errorf("a new login reached %q, want %q", got, want)
	}
	eventually(t, "the idle connections are closed", func() bool { return pool.Connections() == 3 })
	second.open()
	eventually(t, "those that were busy are closed", func() bool { return pool.Connections() == 1 })
}

func TestWriteFollowsASwitchover(t *testing.T) {
	promoted := testbed.Databases(t)[1]
	old, err := testbed.StartDatabase(t.Context(), testbed.MariaDB, append(testbed.FastArgs(testbed.MariaDB), "--read-only")...)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = old.Stop() })
	schema, direct := promoted.Schema(t, "CREATE TABLE t (id INT)")
	account, f := limitedAccount(t, promoted, 100), forwardTo(t, old.Addr)
	grant := fmt.Sprintf("GRANT INSERT ON %s.* TO %s IDENTIFIED BY '%s'", schema, account.User, account.Password)
	if _, err := direct.Exec(grant); err != nil {
		t.Fatal(err)
	}
	for _, statement := range []string{"CREATE DATABASE " + schema, "CREATE TABLE " + schema + ".t (id INT)", grant} {
		if _, err := database.Exec(t.Context(), open(t, backend(old), 1), statement); err != nil {
			t.Fatal(err)
		}
	}
	account.Address.Address = f.addr
	pool, g := open(t, account, 8), closedGate(t, old)
	g.send(pool, 4)
	g.await(pool, 4, 0)
	g.open()

	insert := "INSERT INTO " + schema + ".t VALUES (1)"
	if _, err := database.Exec(t.Context(), pool, insert); database.Code(err) != 1290 {
		t.Errorf("before the switch: %v", err)
	}
	f.target.Store(&promoted.Addr)
	if changed, err := database.Exec(t.Context(), pool, insert); err != nil || changed != 1 {
		t.Errorf("after the switch: %d rows, %v", changed, err)
	}
	eventually(t, "the old server's connections are closed", func() bool { return pool.Connections() == 1 })
}
