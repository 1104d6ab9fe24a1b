package e2e

import (
	"strings"
	"testing"

	"stockgate/examples/sale"
	"stockgate/internal/testbed"
)

// Only MySQL 5.7 runs without its errmsg.sys, so this shows the most under `make test-servers`.
func TestServerWithoutErrorMessages(t *testing.T) {
	t.Parallel()
	db := testbed.Databases(t)[0]
	silent := testbed.MySQLVersion() == "5.7"
	if silent {
		var err error
		db, err = testbed.StartDatabase(t.Context(), testbed.MySQL, "--lc-messages-dir="+t.TempDir())
		must(t, err)
		t.Cleanup(func() { must(t, db.Stop()) })
	}
	shop, _ := db.Schema(t, "CREATE TABLE stock (id INT PRIMARY KEY, qty INT)", "INSERT INTO stock VALUES (1, 1)")
	proxy := testbed.ProxyFor(t, testbed.ProxyConfig{Database: db, Store: "local", Extra: "accounts: [" + db.User + "]",
		Protect: "- {table: " + shop + ".stock, column: qty}"})
	if _, err := testbed.Open(t, db.DSN(proxy.Addr, shop, "")).Exec("UPDATE stock SET qty = qty - 2 WHERE id = 1"); errorCode(err) != sale.CodeRejected {
		t.Errorf("got %v, want a refusal", err)
	}
	report := runStockgateWith(t, nil, 0, "check", "--config", proxy.ConfigPath)
	if strings.Contains(report, "errmsg.sys") != silent {
		t.Errorf("want a warning of errmsg.sys = %t in:\n%s", silent, report)
	}
}
