package stores_test

import (
	"database/sql"
	"testing"
	"time"

	"stockgate/internal/common/config"
	"stockgate/internal/testbed"
	"stockgate/lockmgr"
	"stockgate/lockmgr/internal/locktest"
	"stockgate/lockmgr/stores"
)

// The database's clock stands still, decades behind the proxies', until the test moves it.
func TestTableExpiresByTheDatabasesClock(t *testing.T) {
	db := must[*testbed.Database](t)(testbed.StartDatabase(t.Context(), testbed.MariaDB, testbed.FastArgs(testbed.MariaDB)...))
	t.Cleanup(func() { _ = db.Stop() })
	admin, locks := testbed.Open(t, db.DSN(db.Addr, "", "")), config.Locks{Store: "mysql", Table: locktest.Table(t, db)}
	backend := locktest.Backend(db)
	backend.User = "clocked" // init_connect passes over an administrator
	must[sql.Result](t)(admin.Exec("GRANT ALL ON " + locks.Table.Schema + ".* TO clocked IDENTIFIED BY '" + db.Password + "'"))

	takesAt := func(timestamp string) bool {
		must[sql.Result](t)(admin.Exec("SET GLOBAL init_connect = 'SET timestamp = " + timestamp + "'"))
		store := must[lockmgr.Store](t)(stores.Open(locks, locktest.Pool(t, backend)))
		defer store.Close()
		state := must[lockmgr.State](t)(store.Do(t.Context(), lockmgr.Acquire, lockmgr.KeyOf("row"), lockmgr.NewOwner("web", time.Minute)))
		return state.Holder == lockmgr.Me
	}
	if first, early, late := takesAt("1000000000"), takesAt("1000000059"), takesAt("1000000061"); !first || early || !late {
		t.Errorf("a lease of a minute was taken at 0 s: %t, at 59 s: %t, at 61 s: %t", first, early, late)
	}
}
