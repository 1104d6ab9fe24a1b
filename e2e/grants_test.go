package e2e

import (
	"os"
	"regexp"
	"strings"
	"testing"

	"stockgate/internal/testbed"
)

func TestTheManualsGrantsAreEnough(t *testing.T) {
	manual, err := os.ReadFile("../docs/access.md")
	must(t, err)
	grants := regexp.MustCompile(`(?m)^GRANT [^;]*`).FindAllString(string(manual), -1)
	forTheOtherServer := map[testbed.Flavor]string{testbed.MySQL: "mysql.proc", testbed.MariaDB: "SHOW_ROUTINE"}
	testbed.Each(t, func(t *testing.T, db *testbed.Database) {
		user, locks := testbed.Name("own"), testbed.Name("locks")
		shop, admin := db.Schema(t, "CREATE TABLE stock (id INT PRIMARY KEY, qty INT)",
			"INSERT INTO stock VALUES (1, 1)", "CREATE USER "+user+" IDENTIFIED BY 'secret'")
		t.Cleanup(func() {
			_, _ = admin.Exec("DROP USER " + user)
			_, _ = admin.Exec("DROP DATABASE IF EXISTS " + locks)
		})
		names := strings.NewReplacer("shop.", shop+".", "stockgate.", locks+".", "TO stockgate", "TO "+user)
		for _, grant := range grants {
			if strings.Contains(grant, forTheOtherServer[db.Flavor]) {
				continue
			}
			if _, err := admin.Exec(names.Replace(grant)); err != nil {
				t.Fatal(err)
			}
		}
		proxy := testbed.ProxyFor(t, testbed.ProxyConfig{
			Database: db, User: user, Password: "secret", LockTable: locks + ".locks", Locks: "hold: 1m\nwait: 1m",
			Protect: "- table: " + shop + ".stock\n  column: qty\n  mode: lock", // a lone proxy in auto takes no lease for a row
		})
		tx, err := testbed.Open(t, db.DSN(proxy.Addr, shop, "")).Begin()
		must(t, err)
		defer func() { _ = tx.Rollback() }()
		var qty, held int
		must(t, tx.QueryRow("SELECT qty FROM stock WHERE id = 1").Scan(&qty))
		eventually(t, patience, "the lock table has the section's row, and no longer the start's probe", func() bool {
			must(t, admin.QueryRow("SELECT COUNT(*) FROM "+locks+".locks WHERE host <> ''").Scan(&held)) // a mark has no host
			return held == 1
		})
		const take = "UPDATE stock SET qty = qty - 1 WHERE id = 1"
		if _, err := tx.Exec(take); err != nil {
			t.Fatal(err)
		}
		if _, err := tx.Exec(take); err == nil || !strings.Contains(err.Error(), "stockgate:") {
			t.Fatalf("taking from an empty shelf: %v", err)
		}
	})
}
