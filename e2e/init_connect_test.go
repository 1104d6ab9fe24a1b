package e2e

import (
	"testing"

	"stockgate/examples/sale"
	"stockgate/internal/testbed"
)

// The flags of a login say that autocommit is on, even if init_connect then turns it off.
func TestInitConnectTurnsAutocommitOff(t *testing.T) {
	db, err := testbed.StartDatabase(t.Context(), testbed.MariaDB)
	must(t, err)
	t.Cleanup(func() {
		if err := db.Stop(); err != nil {
			t.Error(err)
		}
	})
	direct := testbed.Open(t, db.DSN(db.Addr, "", "multiStatements=true"))
	// The app has an account of its own, since an administrator's login skips init_connect.
	_, err = direct.Exec(`CREATE DATABASE shop; CREATE TABLE shop.orders (id INT PRIMARY KEY);
		CREATE TABLE shop.stock (id INT PRIMARY KEY, qty INT); INSERT INTO shop.stock VALUES (1, 0);
		CREATE USER app@'127.0.0.1' IDENTIFIED BY 'secret'; GRANT ALL ON shop.* TO app@'127.0.0.1';
		SET GLOBAL init_connect = 'SET autocommit = 0'`)
	must(t, err)
	proxy := testbed.ProxyFor(t, testbed.ProxyConfig{Database: db, Store: "local", Protect: "- {table: shop.stock, column: qty}"})
	app, err := testbed.Open(t, "app:secret@tcp("+proxy.Addr+")/shop").Conn(t.Context())
	must(t, err)
	defer app.Close()

	_, err = app.ExecContext(t.Context(), "UPDATE stock SET qty = qty - 1 WHERE id = 1")
	wantRefusal(t, err, sale.CodeRejected)
	_, err = app.ExecContext(t.Context(), "INSERT INTO orders VALUES (1)")
	must(t, err)
	_, err = app.ExecContext(t.Context(), "COMMIT")
	wantRefusal(t, err, sale.CodeRejected)

	var orders int
	must(t, direct.QueryRow("SELECT COUNT(*) FROM shop.orders").Scan(&orders))
	if orders != 0 {
		t.Errorf("%d orders were committed after the refusal", orders)
	}
}
