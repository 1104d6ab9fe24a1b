package e2e

import (
	"fmt"
	"testing"

	"stockgate/internal/testbed"
)

// openAs starts proxies before a counted total. They log in as a new account, whose name it returns, with a limit on its connections.
func openAs(t *testing.T, setting saleSetting, accountLimit int, limits string) (*saleShop, string) {
	db, account := setting.db, testbed.Name("own")
	admin := testbed.Open(t, db.DSN(db.Addr, "", ""))
	for _, statement := range []string{
		fmt.Sprintf("CREATE USER %s IDENTIFIED BY 'secret' WITH MAX_USER_CONNECTIONS %d", account, accountLimit),
		"GRANT SELECT, INSERT, UPDATE, DELETE, CREATE ON *.* TO " + account,
	} {
		_, err := admin.Exec(statement)
		must(t, err)
	}
	t.Cleanup(func() { _, _ = admin.Exec("DROP USER " + account) })
	config := testbed.ProxyConfig{User: account, Password: "secret", Locks: saleHold, Extra: limits}
	return totalApps[0].open(t, setting, config), account
}

// fillItems buys all of the three items at once, so any refusal is needless.
func fillItems(t *testing.T, shop *saleShop, afterTake func()) {
	const buyers = 3 * totalRoom
	allReady := together(t, buyers)
	refusals := shop.rush(buyers, func(i int, c shopper) error {
		if err := allReady(); err != nil {
			return err
		}
		defer afterTake()
		return transact(c, i%2 == 0, func() error {
			_, err := c.run(totalTake, float64(i/totalRoom+1))
			return err
		})
	})
	for item := 1; item <= 3; item++ {
		if taken := shop.taken(item); taken != totalRoom || len(refusals) > 0 {
			t.Errorf("%v of %d units of item %d were taken; refusals: %v", taken, totalRoom, item, refusals)
		}
	}
}

func TestOwnConnectionsKeepTheirLimitInABurst(t *testing.T) {
	const proxies, each = 2, 3
	testbed.Each(t, func(t *testing.T, db *testbed.Database) {
		t.Parallel()
		shop, account := openAs(t, saleSetting{db: db, proxies: proxies}, 100, fmt.Sprintf("limits: {own_connections: %d}", each))
		shop.direct.SetMaxOpenConns(1)
		fillItems(t, shop, func() {
			var open int
			err := shop.direct.QueryRow("SELECT COUNT(*) FROM information_schema.PROCESSLIST WHERE USER = ? AND COMMAND NOT IN ('Quit', 'Killed')", account).Scan(&open)
			if err != nil || open < proxies || open > proxies*each {
				t.Errorf("%d proxies have %d connections, want 1 to %d each; error %v", proxies, open, each, err)
			}
		})
	})
}

func TestWritesWaitWhenTheProxysAccountAllowsFew(t *testing.T) {
	for i, db := range testbed.Databases(t) {
		t.Run(string(db.Flavor), func(t *testing.T) {
			t.Parallel()
			shop, _ := openAs(t, saleSetting{db: db, proxies: 1}, 2-i, "")
			fillItems(t, shop, func() {})
		})
	}
}
