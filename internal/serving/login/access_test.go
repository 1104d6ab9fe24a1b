package login

import (
	"crypto/tls"
	"net"
	"net/netip"
	"os/user"
	"strings"
	"testing"

	"github.com/go-mysql-org/go-mysql/mysql"
	driver "github.com/go-sql-driver/mysql"

	"stockgate/internal/testbed"
)

var faraway = net.ParseIP("192.0.2.7") // a label for a loopback connection; nothing dials it

func TestAllow(t *testing.T) {
	db := serverOf(t, testbed.MariaDB)
	name, cfg := db.account(t, byPassword), db.config(overTCP)
	cfg.Allow = []netip.Prefix{netip.MustParsePrefix("192.0.2.0/24")}
	serve(t, overTCP, cfg, nil).refuses(t, name, password, 1130, "127.0.0.1")
	serve(t, overTCP, cfg, faraway).admits(t, name, password)
	serve(t, overSocket, cfg, nil).admits(t, name, password)
}

func TestAccounts(t *testing.T) {
	eachServer(t, func(t *testing.T, db server) {
		listed, other, cfg := db.account(t, byPassword), db.account(t, byPassword), db.config(overTCP)
		cfg.Accounts = []string{listed}
		gate := serve(t, overTCP, cfg, nil)
		gate.admits(t, listed, password)
		for _, name := range []string{other, "'" + other + "'", strings.ToUpper(listed), listed + " ", "''" + listed + "''", ""} {
			gate.refuses(t, name, password, 1045, "accounts does not list it")
		}
		if got, err := gate.ask("'"+listed+"'", password, whoAmI); got != listed {
			t.Errorf("a quoted name became %q, %v", got, err)
		}
		for _, name := range []string{other, "'" + listed + "'"} {
			conn := gate.connect(t, listed)
			wantError(t, conn.ChangeUser(name, password, ""), 1045, "accounts does not list it")
			if got, err := userOf(conn); err == nil {
				t.Errorf("the connection goes on as %s", got)
			}
		}
	})
}

func TestAccountsComparesTheNameThatTheServerReads(t *testing.T) {
	eachServer(t, func(t *testing.T, db server) {
		in := func(collation string) func(*driver.Config) {
			return func(c *driver.Config) { c.Collation = collation }
		}
		const hexName = "SELECT HEX(CONVERT(SUBSTRING_INDEX(CURRENT_USER(), '@', 1) USING utf8mb4))"
		long := strings.Repeat("x", 200)
		db.named(t, "é", byPassword)
		db.named(t, "Ã©", byPassword)
		db.named(t, "Ä", byPassword)
		cfg := db.config(overTCP)
		cfg.Accounts = []string{"é", "[", long}
		gate := serve(t, overTCP, cfg, nil)

		gate.admits(t, "é", password)
		if got, err := gate.ask("\xe9", password, hexName, in("latin1_swedish_ci")); got != "C3A9" {
			t.Errorf("the latin1 name became %q, %v", got, err)
		}
		// These are the bytes of listed names, and to the server they are other accounts.
		for name, collation := range map[string]string{"é": "latin1_swedish_ci", "[": "swe7_swedish_ci"} {
			_, err := db.direct(overTCP).ask(name, password, hexName, in(collation))
			must(t, err)
			gate.refuses(t, name, password, 1045, "stockgate:", in(collation))
		}
		gate.refuses(t, long, password, 1045, "longer than the server allows")
	})
}

func TestFailedChangeUserEndsAsItDoesDirectly(t *testing.T) {
	eachServer(t, func(t *testing.T, db server) {
		first, second := db.account(t, byPassword), db.account(t, byPassword)
		gate := db.gate(t, overTCP, overTCP)
		conn := gate.connect(t, first)
		<-gate.outcomes
		must(t, conn.Begin())
		wantError(t, conn.ChangeUser(second, "wrong", ""), 1045, "using password")
		got, err := userOf(conn)
		if db.Flavor == testbed.MySQL {
			if err == nil {
				t.Fatalf("the connection goes on as %s", got)
			}
			return
		}
		s := (<-gate.outcomes).session
		if got != first || s.Account != first || s.Status&mysql.SERVER_STATUS_IN_TRANS != 0 {
			t.Fatalf("the server says %q (%v), the session %q with status %#x", got, err, s.Account, s.Status)
		}
	})
}

// ownAccount creates an account named after this process's user, in place of any that the installer made.
func (db server) ownAccount(t *testing.T, definition string) string {
	t.Helper()
	me, err := user.Current()
	must(t, err)
	account := "`" + me.Username + "`@localhost"
	db.exec(t, "DROP USER IF EXISTS "+account)
	db.exec(t, "CREATE USER "+account+" "+definition)
	return me.Username
}

func TestSocketIdentityIsNeverLent(t *testing.T) {
	native := "mysql_native_password USING PASSWORD('" + password + "')"
	definitions := map[testbed.Flavor][]string{
		testbed.MySQL: {"IDENTIFIED WITH auth_socket", "IDENTIFIED WITH AUTH_SOCKET"},
		testbed.MariaDB: {
			"IDENTIFIED VIA unix_socket",
			"IDENTIFIED VIA UNIX_SOCKET OR " + native,
			"IDENTIFIED VIA " + native + " OR unix_socket",
			"IDENTIFIED VIA mysql_native_password USING 'invalid' OR unix_socket",
			"IDENTIFIED VIA ed25519 USING PASSWORD('x') OR unix_socket",
		},
	}
	eachServer(t, func(t *testing.T, db server) {
		gate, ordinary := db.gate(t, overTCP, overSocket), db.account(t, byPassword)
		neverLent := func(name string) {
			t.Helper()
			db.direct(overSocket).admits(t, name, "wrong")
			gate.refuses(t, name, "wrong", 1045, lentIdentity)
			gate.refuses(t, "'"+name+"'", "wrong", 1045, lentIdentity)
			gate.refuses(t, name, "wrong", 1045, lentIdentity, func(c *driver.Config) { c.DBName = "absent" })
			conn := gate.connect(t, ordinary)
			wantError(t, conn.ChangeUser(name, "wrong", ""), 1045, lentIdentity)
			if got, err := userOf(conn); err == nil {
				t.Fatalf("the connection goes on as %s", got)
			}
		}
		for _, definition := range definitions[db.Flavor] {
			neverLent(db.ownAccount(t, definition))
		}
		me := db.ownAccount(t, byPassword)
		gate.admits(t, me, password)
		gate.refuses(t, me, password, 1044, "absent", func(c *driver.Config) { c.DBName = "absent" })
		if db.Flavor == testbed.MySQL {
			neverLent(db.account(t, "IDENTIFIED WITH auth_socket AS '"+me+"'"))
		}
	})
}

func TestSocketIdentityIsNotLentWhenTheDefinitionIsHidden(t *testing.T) {
	db := serverOf(t, testbed.MariaDB)
	name := db.ownAccount(t, "IDENTIFIED VIA unix_socket")
	db.exec(t, "SET GLOBAL init_connect = 'SET character_set_results = utf16'")
	defer db.exec(t, "SET GLOBAL init_connect = ''")
	db.gate(t, overTCP, overSocket).refuses(t, name, "", 1045, lentIdentity)
}

func TestPasswordWorksBesideSomeoneElsesSocketIdentity(t *testing.T) {
	db := serverOf(t, testbed.MariaDB)
	db.exec(t, "SET GLOBAL max_password_errors = 1")
	defer db.exec(t, "SET GLOBAL max_password_errors = DEFAULT")
	gate := db.gate(t, overTCP, overSocket)
	for _, plugin := range passwordPlugins[db.Flavor] {
		byPlugin := plugin + " USING PASSWORD('" + password + "')"
		for _, definition := range []string{"unix_socket OR " + byPlugin, byPlugin + " OR unix_socket"} {
			name := db.account(t, "IDENTIFIED VIA "+definition)
			gate.admits(t, name, password)
			gate.admits(t, name, password) // the first probe has not locked the account
			if _, err := gate.ask(name, "wrong", whoAmI); err == nil {
				t.Fatalf("%s takes a wrong password", definition)
			}
		}
	}
}

func TestBackendTLSIsNeverLent(t *testing.T) {
	eachServer(t, func(t *testing.T, db server) {
		needsTLS, needsCert := db.account(t, byPassword+" REQUIRE SSL"), db.account(t, byPassword+" REQUIRE X509")
		cfg := db.config(overTLS)
		cfg.Backend.TLS.Certificates = []tls.Certificate{certs.Pair}
		endpoint{cfg.Backend.Address, cfg.Backend.TLS}.admits(t, needsCert, password)

		secured := serve(t, overTLS, cfg, nil)
		secured.admits(t, needsTLS, password)
		secured.refuses(t, needsCert, password, 1045, "Access denied")
		for _, front := range []transport{overTCP, overSocket} {
			db.direct(front).refuses(t, needsTLS, password, 1045, "Access denied")
			gate := serve(t, front, cfg, nil)
			gate.refuses(t, needsTLS, password, 1045, "requires TLS")
			conn := gate.connect(t, db.account(t, byPassword))
			wantError(t, conn.ChangeUser(needsTLS, password, ""), 1045, "requires TLS")
		}
	})
}

func TestRequireSecureTransportHoldsForDistantClients(t *testing.T) {
	eachServer(t, func(t *testing.T, db server) {
		name, cfg := db.account(t, byPassword), db.config(overTLS)
		distant := serve(t, overTCP, cfg, faraway)
		distant.admits(t, name, password)
		db.exec(t, "SET GLOBAL require_secure_transport = ON")
		defer db.exec(t, "SET GLOBAL require_secure_transport = OFF")
		distant.refuses(t, name, password, 3159, "require_secure_transport")
		serve(t, overTLS, cfg, faraway).admits(t, name, password)
		serve(t, overTCP, cfg, nil).admits(t, name, password)
	})
}

func TestVettingLeavesNoTrace(t *testing.T) {
	const traces = "SELECT CONCAT_WS(' ', FOUND_ROWS(), ROW_COUNT(), LAST_INSERT_ID(), @@warning_count)"
	eachServer(t, func(t *testing.T, db server) {
		name := db.account(t, byPassword)
		want, err := db.direct(overTCP).ask(name, password, traces)
		must(t, err)
		for _, back := range transports {
			if got, err := db.gate(t, overTCP, back).ask(name, password, traces); got != want {
				t.Errorf("over %s got %q, %v; directly %q", back, got, err, want)
			}
		}
	})
}
