package e2e

import (
	"fmt"
	"testing"

	"stockgate/internal/testbed"
	"stockgate/internal/testbed/relay"
)

// A replica is promoted behind a forwarder, and the old primary stays up, read-only. The proxy's own
// connections still reach the old one, where the total no longer grows.
//
// The shared server plays the replica, and is sent each write that the old primary took.
func TestTotalHoldsAfterSwitchover(t *testing.T) {
	const (
		limit, usedBefore = 5, 2
		readOnly, pastMax = 1290, 1644
	)
	testbed.Each(t, func(t *testing.T, promoted *testbed.Database) {
		t.Parallel()
		old, err := testbed.StartDatabase(t.Context(), promoted.Flavor, testbed.FastArgs(promoted.Flavor)...)
		must(t, err)
		t.Cleanup(func() { must(t, old.Stop()) })

		// The schema and its account have one name. The account cannot write to a read-only server.
		shop, password := testbed.Name("shop"), promoted.Password
		onOld, onPromoted := createFailoverShop(t, old, shop, password), createFailoverShop(t, promoted, shop, password)
		forwarder := relay.For(t, old.Addr)
		proxy := testbed.ProxyFor(t, testbed.ProxyConfig{
			Database: old, Backend: forwarder.Addr, User: shop, Password: password, LockTable: shop + ".locks",
			Protect: fmt.Sprintf("- {table: %s.uses, total: COUNT(*), per: [coupon_id], max: %d}", shop, limit),
		})
		var table, createLocks string
		must(t, testbed.Open(t, old.DSN(old.Addr, shop, "")).QueryRow("SHOW CREATE TABLE locks").Scan(&table, &createLocks))
		onPromoted.mustSend(t, createLocks)

		const use = "INSERT INTO uses (coupon_id) VALUES (1)"
		buyer := dialFailoverShop(t, proxy.Addr, shop, password, shop)
		for range usedBefore {
			buyer.mustSend(t, use)
			onPromoted.mustSend(t, use)
		}

		onOld.mustSend(t, "SET GLOBAL read_only = ON")
		forwarder.PointAt(promoted.Addr)
		buyer.wantError(t, use, readOnly)

		buyer = dialFailoverShop(t, proxy.Addr, shop, password, shop)
		for range limit - usedBefore {
			buyer.mustSend(t, use)
		}
		buyer.wantError(t, use, pastMax)
		if uses := onPromoted.mustSend(t, "SELECT COUNT(*) FROM uses"); uses != fmt.Sprint(limit) {
			t.Errorf("the coupon has %s uses, want %d", uses, limit)
		}
	})
}

// createFailoverShop returns a direct connection that may do everything.
func createFailoverShop(t *testing.T, db *testbed.Database, shop, password string) *scriptConn {
	admin := dialFailoverShop(t, db.Addr, db.User, db.Password, "")
	admin.mustSend(t, "CREATE DATABASE "+shop)
	t.Cleanup(func() { admin.mustSend(t, "DROP DATABASE "+shop) })
	admin.mustSend(t, fmt.Sprintf("CREATE USER %s IDENTIFIED BY '%s'", shop, password))
	t.Cleanup(func() { admin.mustSend(t, "DROP USER "+shop) })
	admin.mustSend(t, fmt.Sprintf("GRANT ALL ON %[1]s.* TO %[1]s", shop))
	admin.mustSend(t, "USE "+shop)
	admin.mustSend(t, "CREATE TABLE uses (id INT AUTO_INCREMENT PRIMARY KEY, coupon_id INT, KEY (coupon_id))")
	return admin
}

func dialFailoverShop(t *testing.T, addr, user, password, schema string) *scriptConn {
	conn, err := dialScriptConn(addr, user, password, schema, scriptConnSpec{}, false)
	must(t, err)
	t.Cleanup(func() { _ = conn.socket.Close() })
	return conn
}

func (c *scriptConn) wantError(t *testing.T, statement string, code int) {
	t.Helper()
	if reply := c.send(statement, func() {}); !scriptResultMatches(fmt.Sprint("error ", code), reply) {
		t.Errorf("%s: got %s, want error %d", statement, reply, code)
	}
}
