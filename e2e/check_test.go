package e2e

import (
	"database/sql"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"stockgate/internal/commands/check"
	"stockgate/internal/testbed"
)

// checkSite is a schema, called shop in the tests' text, and an account with the manual's grants.
type checkSite struct {
	t                   *testing.T
	db                  *testbed.Database
	admin               *sql.DB
	shop, locks, user   string
	folder, path, store string
}

func eachCheckSite(t *testing.T, ddl []string, test func(*testing.T, *checkSite)) {
	t.Parallel()
	testbed.Each(t, func(t *testing.T, db *testbed.Database) {
		s := &checkSite{t: t, db: db, locks: testbed.Name("locks"), user: testbed.Name("own"), folder: t.TempDir()}
		s.shop, s.admin = db.Schema(t, append([]string{"CREATE TABLE stock (id INT PRIMARY KEY, qty INT, backorders INT DEFAULT 0)"}, ddl...)...)
		s.path, s.store = filepath.Join(s.folder, "config.yaml"), "table: "+s.locks+".locks"
		s.account(s.user, "SELECT ON shop.*", "SELECT, INSERT, UPDATE, DELETE, CREATE ON "+s.locks+".*")
		test(t, s)
	})
}

func (s *checkSite) do(statement string) {
	s.t.Helper()
	_, err := s.admin.Exec(strings.ReplaceAll(statement, "shop.", s.shop+"."))
	must(s.t, err)
}

func (s *checkSite) account(name string, grants ...string) {
	s.t.Helper()
	s.do("CREATE USER " + name + " IDENTIFIED BY 'not-for-the-report'")
	s.t.Cleanup(func() { s.do("DROP USER " + name) })
	for _, grant := range grants {
		s.do("GRANT " + grant + " TO " + name)
	}
}

// write makes a file with the backend on line 1, the store on line 2, and the rules from line 5.
func (s *checkSite) write(rules ...string) {
	text := fmt.Sprintf("backend: {address: %q, user: %s, password: not-for-the-report}\nlocks: {%s}\naudit: {path: %q}\nprotect:\n",
		s.db.Addr, s.user, s.store, filepath.Join(s.folder, "audit.jsonl"))
	for _, rule := range rules {
		text += "- {" + strings.ReplaceAll(rule, "shop.", s.shop+".") + "}\n"
	}
	// Other tests' accounts come and go on the same server.
	text += "accounts: [" + s.user + "_app]\n"
	must(s.t, os.WriteFile(s.path, []byte(text), 0o600))
}

func (s *checkSite) run(status int, flags ...string) string {
	s.t.Helper()
	output := runStockgateWith(s.t, []string{"STOCKGATE_INSPECT_PASSWORD=" + s.db.Password}, status,
		append([]string{"check", "--config", s.path}, flags...)...)
	if strings.Contains(output, "not-for-the-report") || strings.Contains(output, s.db.Password) {
		s.t.Errorf("a password is in:\n%s", output)
	}
	return strings.ReplaceAll(output, s.shop, "shop")
}

// want takes every finding, as "line level code: part of its cause", and checks the exit status against them.
func (s *checkSite) want(flags []string, findings ...string) {
	s.t.Helper()
	status := 0
	if slices.ContainsFunc(findings, func(f string) bool { return strings.Fields(f)[1] == "error" }) {
		status = 1
	}
	left := decodeJSON[check.Report](s.t, s.run(status, append(flags, "--json")...)).Findings
	for _, want := range findings {
		head, cause, _ := strings.Cut(want, ": ")
		i := slices.IndexFunc(left, func(f check.Finding) bool {
			return fmt.Sprint(f.Line, " ", f.Level, " ", f.Code) == head && strings.Contains(f.Cause, cause)
		})
		if i < 0 {
			s.t.Errorf("not found: %s", want)
			continue
		}
		left = slices.Delete(left, i, i+1)
	}
	for _, f := range left {
		s.t.Errorf("not wanted: %d %s %s: %s", f.Line, f.Level, f.Code, f.Cause)
	}
}

func (s *checkSite) seeingAll() []string { return []string{"--inspect-as", s.db.User} }

func TestCheckPassesASoundFileAndChangesNothing(t *testing.T) {
	eachCheckSite(t, []string{"INSERT INTO stock VALUES (1, 0, 0), (2, NULL, 0)"}, func(t *testing.T, s *checkSite) {
		s.write("table: shop.stock, column: qty, mode: Lock")
		if got, want := s.run(0, s.seeingAll()...), s.path+": 1 rule checked, 0 errors, 0 warnings\n"; got != want {
			t.Errorf("got %q, want %q", got, want)
		}
		s.want(nil, "1 warning unseen: cannot see all routines, triggers, events, views")

		// The lock table's database is absent at first, and then only empty.
		count := func(view, column string) (n int) {
			must(t, s.admin.QueryRow("SELECT COUNT(*) FROM information_schema."+view+" WHERE "+column+" = ?", s.locks).Scan(&n))
			return n
		}
		if count("schemata", "schema_name") != 0 {
			t.Fatal("the lock table's database was made")
		}
		s.do("CREATE DATABASE " + s.locks)
		defer s.do("DROP DATABASE " + s.locks)
		if s.want(s.seeingAll()); count("tables", "table_schema") != 0 {
			t.Error("the lock table was made")
		}
		if files, err := os.ReadDir(s.folder); err != nil || len(files) != 1 {
			t.Errorf("the folder has %v (%v), want the configuration alone", files, err)
		}

		s.folder = filepath.Join(s.folder, "absent")
		s.write("table: shop.stock, column: qty")
		s.want(s.seeingAll(), "3 warning audit_path: no such file")
	})
}

func TestCheckNamesEachMistakeAndTheNearestName(t *testing.T) {
	eachCheckSite(t, []string{"CREATE TABLE heap (qty INT)", "CREATE VIEW shelf AS SELECT * FROM stock"}, func(t *testing.T, s *checkSite) {
		s.write("table: shop.stock, colum: qty", "table: shop.stock, column: qty, mode: rewrit")
		s.want(nil, `5 error config: did you mean "column"?`, `6 error config: did you mean "rewrite"?`)

		s.write("table: shop.stok, column: qty", "table: shop.stock, column: qyt", "table: shop.stock, column: qty, where: backorder = 0",
			"table: shop.shelf, column: qty", "table: shop.heap, column: qty")
		s.want(nil, `5 error schema: did you mean "stock"?`, `6 error schema: did you mean "qty"?`,
			`7 error schema: did you mean "backorders"?`, "8 error schema: is a view", "9 error schema: no primary key")
		wantText(t, s.run(1), s.path+`:6: error: column: "shop.stock" has no column "qyt"; did you mean "qty"? [schema]`,
			"5 errors, 0 warnings; the check stopped early")
	})
}

func TestCheckLooksForTheOrdersTable(t *testing.T) {
	eachCheckSite(t, []string{"CREATE TABLE sales (n INT)"}, func(t *testing.T, s *checkSite) {
		const stock = "table: shop.stock, column: qty, orders: "
		for _, sound := range []string{"shop.sales", "auto", "none"} {
			s.write(stock + sound)
			s.want(s.seeingAll())
		}
		s.write(stock + "shop.sale")
		s.want(nil, `5 error schema: did you mean "sales"?`)
		wantText(t, s.run(1), `:5: error: orders: the table "shop.sale" does not exist`)

		s.write(stock + "shop.sales, mode: lock")
		s.want(s.seeingAll(), "5 warning unused: only auto")
		s.write(stock + "shop.sales, mode: observe")
		s.want(s.seeingAll())

		s.do("REVOKE SELECT ON shop.* FROM " + s.user)
		s.do("GRANT SELECT ON shop.stock TO " + s.user)
		s.want(nil, "5 error schema: has no grant on it")
		s.do("GRANT REFERENCES ON shop.sales TO " + s.user)
		s.want(s.seeingAll())
	})
}

func TestCheckTestsTheGrantsAndTheStore(t *testing.T) {
	eachCheckSite(t, []string{"CREATE TABLE orders (id INT PRIMARY KEY, customer INT, KEY (customer))"}, func(t *testing.T, s *checkSite) {
		const stock = "table: shop.stock, column: qty"
		clerk := s.user + "_app"
		s.account(clerk, "INSERT ON shop.orders")
		s.do("REVOKE CREATE ON " + s.locks + ".* FROM " + s.user)
		s.write(stock)
		s.want(s.seeingAll(), "2 error store: grant the account SELECT, INSERT, UPDATE, DELETE, CREATE ON `"+s.locks+"`.*")
		s.write(stock+", mode: rewrite", "table: shop.orders, once_per: [customer], mode: observe")
		s.want(s.seeingAll(), "2 warning store: not needed until a rule is in auto or lock mode", "5 warning no_merge: lacks TRIGGER",
			"6 warning no_select: "+clerk)

		redis := "store: redis, url: 'redis://" + testbed.SharedRedis(t).Addr
		s.store = redis + "/0'"
		s.write(stock)
		s.want(s.seeingAll())
		s.store = redis + "/99999'"
		s.write(stock)
		s.want(s.seeingAll(), "2 error store: out of range")

		s.store = "store: local"
		s.write(stock)
		s.do("REVOKE SELECT ON shop.* FROM " + s.user)
		s.do("GRANT SELECT (id, qty) ON shop.stock TO " + s.user)
		s.want(nil, "5 error schema: grant it SELECT on the table")
		s.do("ALTER USER " + s.user + " IDENTIFIED BY 'another'")
		s.want(nil, "1 error backend: Access denied")
	})
}

func TestCheckWarnsOfSQLInsideTheServer(t *testing.T) {
	eachCheckSite(t, []string{
		"CREATE TABLE log (n INT)",
		"CREATE PROCEDURE take(i INT) UPDATE stock SET qty = qty - 1 WHERE id = i",
		"CREATE PROCEDURE made(t TEXT) BEGIN SET @q = t; PREPARE q FROM @q; EXECUTE q; END",
		"CREATE TRIGGER sell AFTER INSERT ON log FOR EACH ROW UPDATE `stock` s SET s.qty = s.qty - NEW.n",
		"CREATE TRIGGER own BEFORE UPDATE ON stock FOR EACH ROW SET NEW.qty = NEW.qty - 1",
		"CREATE EVENT refill ON SCHEDULE EVERY 1 YEAR DISABLE DO REPLACE INTO stock VALUES (1, 1, 0)",
		"CREATE VIEW shelf AS SELECT * FROM stock",
		"CREATE VIEW total AS SELECT SUM(qty) AS units FROM shelf",
		"CREATE PROCEDURE empty_shelf() UPDATE shelf SET qty = 0",
		// These break no rule.
		"CREATE FUNCTION clear() RETURNS INT DETERMINISTIC BEGIN DELETE FROM stock; RETURN 1; END",
		"CREATE PROCEDURE look() SELECT qty FROM stock FOR UPDATE",
		"CREATE PROCEDURE note() INSERT INTO log SELECT qty FROM stock",
		"CREATE PROCEDURE other() UPDATE elsewhere.stock SET qty = 0",
		"CREATE TRIGGER tidy BEFORE INSERT ON stock FOR EACH ROW IF NEW.qty = 0 THEN SET NEW.backorders = 1; END IF",
		"CREATE VIEW notes AS SELECT * FROM log",
	}, func(t *testing.T, s *checkSite) {
		s.write("table: shop.stock, column: qty")
		always := []string{"5 warning routine: shop.made builds SQL", "5 warning event: shop.refill may write shop.stock.qty, and that write bypasses",
			"5 warning trigger: shop.sell may write", "5 warning trigger: shop.own may set shop.stock.qty"}
		s.want(s.seeingAll(), append(always,
			"5 warning routine: procedure shop.take may write shop.stock.qty, and calls of it pass unchecked",
			"5 warning routine: shop.empty_shelf may write shop.stock.qty, and calls of it pass unchecked",
			"5 warning view: shop.shelf reaches shop.stock.qty and is not seen through", "5 warning view: shop.total reaches shop.stock.qty and is hidden")...)

		routines := "SHOW_ROUTINE ON *.*"
		if s.db.Flavor == testbed.MariaDB {
			routines = "SELECT ON mysql.proc"
		}
		s.do("GRANT " + routines + " TO " + s.user)
		s.do("GRANT SHOW VIEW ON shop.* TO " + s.user)
		s.want(s.seeingAll(), append(always,
			"5 warning routine: shop.take may write shop.stock.qty, so a call of it is refused through the proxy unless the account is listed under exempt",
			"5 warning routine: shop.empty_shelf may write shop.stock.qty, so a call of it is refused",
			"5 warning view: shop.shelf reaches shop.stock.qty and is seen through", "5 warning view: shop.total reaches shop.stock.qty and is not seen through")...)
	})
}

func TestCheckWarnsOfTablesAndRows(t *testing.T) {
	eachCheckSite(t, []string{
		"INSERT INTO stock VALUES (1, 0, 0), (2, -3, 0), (3, -1, 1)",
		"CREATE TABLE coupons (code VARCHAR(50) PRIMARY KEY, used VARCHAR(9), most INT) ENGINE = MyISAM",
		"INSERT INTO coupons VALUES ('%s\x1b[2J\n', '10', 9), ('unlimited', '5', 0), ('blank', '', 1), ('fine', '9', 10)",
		"CREATE TABLE users (id INT PRIMARY KEY)",
		"INSERT INTO users VALUES (1)",
		"CREATE TABLE orders (id INT PRIMARY KEY, user INT, voucher INT, FOREIGN KEY (user) REFERENCES users (id) ON UPDATE CASCADE)",
		"INSERT INTO orders VALUES (1, 1, 1), (2, 1, 1), (3, 1, NULL), (4, 1, NULL)",
	}, func(t *testing.T, s *checkSite) {
		s.write("table: shop.stock, column: qty, where: backorders = 0", "table: shop.coupons, column: used, max: 'NULLIF(most, 0)'",
			"table: shop.orders, once_per: [user, voucher]")
		tables := []string{"6 warning engine: MyISAM", "7 warning cascade: shop.orders.user"}
		s.want(s.seeingAll(), append(tables, "7 warning no_index: (user, voucher)",
			`5 warning out_of_bounds: 1 row out of bounds already, such as id="2" qty="-3"`,
			`6 warning out_of_bounds: 1 row out of bounds already, such as code="%s\x1b[2J\n" used="10"`,
			`7 warning duplicates: 1 key used more than once already, such as user="1" voucher="1" rows="2"`)...)

		s.do("CREATE INDEX once ON orders (voucher, user)")
		s.want(append(s.seeingAll(), "--no-scan"), append(tables,
			"5 warning not_scanned: --no-scan", "6 warning not_scanned: --no-scan", "7 warning not_scanned: --no-scan")...)
	})
}
