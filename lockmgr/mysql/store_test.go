package mysql_test

import (
	"database/sql"
	"errors"
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	"stockgate/internal/common/config"
	"stockgate/internal/common/database"
	"stockgate/internal/testbed"
	"stockgate/lockmgr"
	"stockgate/lockmgr/internal/locktest"
	"stockgate/lockmgr/mysql"
	"stockgate/rules"
)

func TestMain(m *testing.M) { locktest.Main(m) }

var key = lockmgr.KeyOf("abc")

func exec(t *testing.T, conn *sql.DB, statement string) {
	t.Helper()
	if _, err := conn.Exec(statement); err != nil {
		t.Fatal(err)
	}
}

func open(t *testing.T, backend config.Backend, table rules.TableName) *mysql.Store {
	return mysql.New(locktest.Pool(t, backend), table)
}

func TestProxiesCreateTheTableAtOnce(t *testing.T) {
	testbed.Each(t, func(t *testing.T, db *testbed.Database) {
		schema, admin := db.Schema(t)
		table := rules.TableName{Schema: schema, Name: "it's `$key` \\ löcks"}
		for _, drop := range []string{"DROP TABLE " + database.Ident(schema, table.Name), "DROP DATABASE " + schema, "DO 0"} {
			if err := open(t, locktest.Backend(db), table).Check(t.Context()); err != nil {
				t.Fatal(err)
			}
			winners := make(chan struct{}, 6)
			var proxies sync.WaitGroup
			for range cap(winners) {
				store := open(t, locktest.Backend(db), table)
				proxies.Go(func() {
					state, err := store.Do(t.Context(), lockmgr.Acquire, key, lockmgr.NewOwner("web", time.Hour))
					if err != nil {
						t.Error(err)
					} else if state.Holder == lockmgr.Me {
						winners <- struct{}{}
					}
				})
			}
			proxies.Wait()
			if len(winners) != 1 {
				t.Fatalf("%d proxies got the lease", len(winners))
			}
			exec(t, admin, drop)
		}
	})
}

func TestRowsAreAStoredFormat(t *testing.T) {
	testbed.Each(t, func(t *testing.T, db *testbed.Database) {
		table := locktest.Table(t, db)
		store, admin := open(t, locktest.Backend(db), table), testbed.Open(t, db.DSN(db.Addr, "", ""))
		expect := func(want string) {
			t.Helper()
			var got string
			err := admin.QueryRow("SELECT CONCAT_WS('|', lock_key, owner, host, waiting, asks, " +
				"TIMESTAMPDIFF(HOUR, UTC_TIMESTAMP(), expires_at)) FROM " + table.String()).Scan(&got)
			if err != nil || got != want {
				t.Fatalf("got %q and error %v, want %q", got, err, want)
			}
		}
		const lease = 150 * time.Minute
		for _, id := range []string{"A@web-1", "B@web-2", "C@web-3"} {
			if _, err := store.Do(t.Context(), lockmgr.Acquire, key, lockmgr.Owner{ID: id, Lease: lease}); err != nil {
				t.Fatal(err)
			}
		}
		expect("ba7816bf8f01cfea414140de5dae2223|A@web-1|web-1|B@web-2 C@web-3 |2|2")
		if _, err := store.Do(t.Context(), lockmgr.Release, key, lockmgr.Owner{ID: "A@web-1", Lease: lease}); err != nil {
			t.Fatal(err)
		}
		expect("ba7816bf8f01cfea414140de5dae2223|B@web-2|web-2|C@web-3 |0|0")
	})
}

func TestCheckAgreesWithUseOnGrants(t *testing.T) {
	const rows, all = "SELECT, INSERT, UPDATE, DELETE", "SELECT, INSERT, UPDATE, DELETE, CREATE"
	cases := []struct{ exists, grants, on, want string }{
		{"nothing", all, "*", ""},
		{"nothing", all, "locks", "cannot be created"},
		{"nothing", rows, "*", "cannot be created"},
		{"database", all, "locks", ""},
		{"database", rows, "*", "cannot be created"},
		{"table", rows, "locks", ""},
		{"table", "INSERT, UPDATE, DELETE", "locks", "SELECT command denied"},
		{"table", "SELECT, UPDATE, DELETE", "locks", "INSERT"},
		{"table", "SELECT, INSERT, DELETE", "locks", "UPDATE command denied"},
		{"table", "SELECT, INSERT, UPDATE", "locks", "DELETE command denied"},
		{"another table", all, "*", "Unknown column"},
	}
	testbed.Each(t, func(t *testing.T, db *testbed.Database) {
		t.Parallel()
		for _, c := range cases {
			t.Run(fmt.Sprintf("%s exists, %s on %s", c.exists, c.grants, c.on), func(t *testing.T) {
				table, admin := prepare(t, db, c.exists)
				backend := locktest.Backend(db)
				backend.User, backend.Password = testbed.Name("locks"), "secret"
				exec(t, admin, "CREATE USER "+backend.User+" IDENTIFIED BY 'secret'")
				defer exec(t, admin, "DROP USER "+backend.User)
				exec(t, admin, fmt.Sprintf("GRANT %s ON %s.%s TO %s", c.grants, table.Schema, c.on, backend.User))

				store, before := open(t, backend, table), objects(t, admin, table.Schema)
				checkErr := store.Check(t.Context())
				if objects(t, admin, table.Schema) != before {
					t.Error("Check created something")
				}
				for name, err := range map[string]error{"Check": checkErr, "use": use(t, store)} {
					if (err == nil) != (c.want == "") || err != nil && !strings.Contains(err.Error(), c.want) {
						t.Errorf("%s: got %v, want %q", name, err, c.want)
					}
				}
			})
		}
	})
}

func prepare(t *testing.T, db *testbed.Database, exists string) (rules.TableName, *sql.DB) {
	table, admin := locktest.Table(t, db), testbed.Open(t, db.DSN(db.Addr, "", ""))
	switch exists {
	case "nothing":
		exec(t, admin, "DROP DATABASE "+table.Schema)
		t.Cleanup(func() { exec(t, admin, "CREATE DATABASE IF NOT EXISTS "+table.Schema) })
	case "table":
		if err := use(t, open(t, locktest.Backend(db), table)); err != nil {
			t.Fatal(err)
		}
	case "another table":
		exec(t, admin, "CREATE TABLE "+table.String()+" (id INT PRIMARY KEY)")
	}
	return table, admin
}

func use(t *testing.T, store *mysql.Store) error {
	owner := lockmgr.NewOwner("web", time.Hour)
	_, acquireErr := store.Do(t.Context(), lockmgr.Acquire, key, owner)
	_, renewErr := store.Do(t.Context(), lockmgr.Renew, key, owner)
	_, releaseErr := store.Do(t.Context(), lockmgr.Release, key, owner)
	return errors.Join(acquireErr, renewErr, releaseErr)
}

// objects counts the schema and its tables.
func objects(t *testing.T, admin *sql.DB, schema string) (n int) {
	t.Helper()
	err := admin.QueryRow(`SELECT (SELECT COUNT(*) FROM information_schema.SCHEMATA WHERE SCHEMA_NAME = ?) +
		(SELECT COUNT(*) FROM information_schema.TABLES WHERE TABLE_SCHEMA = ?)`, schema, schema).Scan(&n)
	if err != nil {
		t.Fatal(err)
	}
	return n
}

// Each write takes a quarter of StoreTimeout, so the last of the calls waits far longer than that for the one connection.
func TestWaitBehindOtherCallsIsNoOutage(t *testing.T) {
	t.Parallel()
	db := testbed.Databases(t)[1]
	table, admin := prepare(t, db, "table")
	exec(t, admin, "CREATE TRIGGER "+table.Schema+".slow BEFORE INSERT ON "+table.String()+" FOR EACH ROW SET @slept = SLEEP(0.25)")
	pool := database.Open(locktest.Backend(db), 1)
	t.Cleanup(pool.Close)
	m := locktest.Manager(t, mysql.New(pool, table), lockmgr.Options{Lease: time.Hour})
	var readers sync.WaitGroup
	for i := range lockmgr.StoreCalls - 1 {
		readers.Go(func() {
			if _, err := m.Acquire(t.Context(), fmt.Sprint("row ", i), time.Hour); err != nil {
				t.Error(err)
			}
		})
	}
	readers.Wait()
}

func TestLockedTableIsAnOutage(t *testing.T) {
	testbed.Each(t, func(t *testing.T, db *testbed.Database) {
		t.Parallel()
		table, backup := prepare(t, db, "table")
		m := locktest.Manager(t, open(t, locktest.Backend(db), table), lockmgr.Options{Lease: time.Hour})
		backup.SetMaxOpenConns(1)
		exec(t, backup, "LOCK TABLES "+table.String()+" READ")
		if _, err := m.Acquire(t.Context(), "row", time.Hour); !errors.Is(err, lockmgr.ErrStoreDown) {
			t.Errorf("got %v", err)
		}
		exec(t, backup, "UNLOCK TABLES")
		locktest.Acquire(t, m, "row")
	})
}
