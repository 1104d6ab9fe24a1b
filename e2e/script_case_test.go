package e2e

import (
	"testing"

	"stockgate/examples/sale"
	"stockgate/internal/testbed"
)

// The shared servers keep the case of table names, which races/spell_names.race relies on.
func TestFoldedTableNames(t *testing.T) {
	db, err := testbed.StartDatabase(t.Context(), testbed.MariaDB, "--lower-case-table-names=1")
	must(t, err)
	t.Cleanup(func() {
		if err := db.Stop(); err != nil {
			t.Error(err)
		}
	})
	direct := testbed.Open(t, db.DSN(db.Addr, "", "multiStatements=true"))
	if _, err := direct.Exec("CREATE DATABASE shop; CREATE TABLE shop.stock (id INT PRIMARY KEY, qty INT); INSERT INTO shop.stock VALUES (1, 2)"); err != nil {
		t.Fatal(err)
	}
	proxy := testbed.ProxyFor(t, testbed.ProxyConfig{Database: db, Store: "local", Protect: "- {table: Shop.Stock, column: qty, mode: lock}"})
	app := testbed.Open(t, db.DSN(proxy.Addr, "SHOP", ""))
	for _, step := range []struct {
		sql  string
		code uint16
	}{
		{"SELECT Stock.qty FROM STOCK WHERE id = 1", 0},
		{"SELECT qty FROM stock WHERE id = 1", 0},
		{"UPDATE stock SET qty = qty - 1 WHERE id = 1", 0},
		{"UPDATE sHOP.sTOCK SET qty = 0 WHERE id = 1", sale.CodeRejected},
		{"UPDATE STOCK S SET s.qty = S.QTY - 2", sale.CodeRejected},
		{"UPDATE shop.STOCK SET SHOP.stock.qty = qty - 2", sale.CodeRejected},
	} {
		if _, err := app.Exec(step.sql); errorCode(err) != step.code || step.code == 0 && err != nil {
			t.Errorf("%s: got %v, want the code %d", step.sql, err, step.code)
		}
	}
}
