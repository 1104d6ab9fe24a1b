package rehearse_test

import (
	"cmp"
	"testing"

	"stockgate/internal/testbed"
)

// The names of the apps' tables and columns say nothing, or mislead.
var (
	// Column a is the stock, b counts what has been sold, and qty counts page views.
	goods = []string{"CREATE TABLE t1 (id INT PRIMARY KEY, a INT, b INT, qty INT, tracked BOOL)", "INSERT INTO t1 VALUES (77, 0, 0, 0, 1), (78, 5, 0, 0, 1)"}
	// Table t2 has the orders, and t3 their lines.
	sales = []string{
		"CREATE TABLE t2 (id INT AUTO_INCREMENT PRIMARY KEY, who INT, mail VARCHAR(50), s VARCHAR(9) DEFAULT 'new', at DATETIME, KEY (who)) AUTO_INCREMENT = 1000",
		"CREATE TABLE t3 (id INT AUTO_INCREMENT PRIMARY KEY, x INT, y INT, z INT, KEY (x), KEY (y))",
	}
)

const (
	view       = "UPDATE t1 SET qty = qty + 1 WHERE id = 77"
	checkStock = "check: SELECT a FROM t1 WHERE id = 77\n"
	saveOrder  = "order: INSERT INTO t2 (who, mail, at) VALUES ({buyer}, {email}, {now})\n"
	saveLine   = "INSERT INTO t3 (x, y, z) VALUES ({order}, 77, {units})\n"
	setStock   = "UPDATE t1 SET a = {left}, b = b + {units} WHERE id = 77\n"
	lowerStock = "UPDATE t1 SET a = a - {units} WHERE id = 77\n"
	plainRule  = "\n  - table: shop.t1\n    column: a"
	books      = "\n  - table: shop.t1\n    column: a\n    mode: rewrite\n    on_oversell: allow"
)

func stockApp(buy string, tables ...string) app {
	return app{tables: append(append(tables, goods...), sales...), look: view, buy: buy,
		restock: "UPDATE t1 SET a = {units} WHERE id = 77", orders: "SELECT COUNT(*) FROM t2"}
}

func (a app) with(edit func(*app)) app {
	edit(&a)
	return a
}

var kinds = []struct {
	name string
	app
	// styles has one for MySQL and one for MariaDB.
	styles [2]style
	rules  string
	// stop is where the second buyer is stopped, and room how many a sale serves if that is not 5.
	stop string
	room int
}{
	{name: "counter in a transaction", styles: [2]style{{newEach, false}, {pooled, true}},
		app:   stockApp("BEGIN\n" + checkStock + saveOrder + saveLine + setStock + "COMMIT"),
		rules: plainRule, stop: "UPDATE t1, and saved nothing"},
	{name: "counter taken first", styles: [2]style{{pooled, true}, {kept, false}},
		app:   stockApp(checkStock + "UPDATE t1 p SET p.a = p.a - {units} WHERE p.id = 77 AND p.tracked = 1\n" + saveOrder + saveLine),
		rules: plainRule + "\n    where: tracked = '1'", stop: "UPDATE t1, and saved nothing"},
	{name: "counter under LOCK TABLES", styles: [2]style{{kept, true}, {newEach, false}},
		app:   stockApp(checkStock + "LOCK TABLES t1 WRITE, t2 WRITE\n" + lowerStock + saveOrder + "UNLOCK TABLES").with(func(a *app) { a.look = "SELECT 1" }),
		rules: plainRule, stop: "UPDATE t1, and saved nothing"},
	{name: "order committed first", styles: [2]style{{kept, true}, {newEach, false}},
		app:   stockApp(checkStock + "next\n" + checkStock + saveOrder + saveLine + setStock),
		rules: plainRule + "\n    orders: shop.t2\n    zero_rows: refuse", stop: "INSERT INTO t2, and saved nothing"},
	{name: "no rows and no matter", styles: [2]style{{newEach, true}, {kept, false}},
		app:   stockApp("BEGIN\n" + checkStock + "UPDATE t1 SET a = a - {units} WHERE id = 77 AND a >= {units}\n" + saveOrder + saveLine + "COMMIT"),
		rules: plainRule + "\n    zero_rows: refuse", stop: "UPDATE t1, and saved nothing"},
	{name: "counter that goes up", styles: [2]style{{kept, false}, {newEach, true}},
		app: stockApp("BEGIN\ncheck: SELECT a - b FROM t1 WHERE id = 77\n" + saveOrder + saveLine + "UPDATE t1 SET b = b + {units} WHERE id = 77\nCOMMIT").
			with(func(a *app) { a.restock = "UPDATE t1 SET a = b + {units} WHERE id = 77" }),
		rules: "\n  - table: shop.t1\n    column: b\n    max: NULLIF(a, 0)", stop: "UPDATE t1, and saved nothing"},
	{name: "key-value table", styles: [2]style{{newEach, true}, {kept, false}},
		app: stockApp("BEGIN\ncheck: SELECT v FROM t4 WHERE id = 32\n"+saveOrder+saveLine+"UPDATE t4 SET v = {left} WHERE id = 32\nCOMMIT",
			"CREATE TABLE t4 (id INT PRIMARY KEY, o INT, k VARCHAR(20), v TEXT, KEY (o))", "INSERT INTO t4 VALUES (31, 77, 'k1', 'Blue teapot'), (32, 77, 'k2', '0')").
			with(func(a *app) { a.restock = "UPDATE t4 SET v = {units} WHERE id = 32" }),
		rules: "\n  - table: shop.t4\n    column: v\n    where: k = 'k2'", stop: "UPDATE t4, and saved nothing"},
	{name: "ledger", styles: [2]style{{pooled, false}, {kept, true}},
		app: stockApp("check: SELECT SUM(n) FROM t4 WHERE g = 77\nINSERT INTO t4 (g, w, n) VALUES (77, 1, -{units})\n"+saveOrder,
			"CREATE TABLE t4 (id INT AUTO_INCREMENT PRIMARY KEY, g INT, w INT, n INT, KEY (g))").
			with(func(a *app) {
				a.restock = "INSERT INTO t4 (g, w, n) SELECT 77, 1, {units} - COALESCE(SUM(n), 0) FROM t4 WHERE g = 77"
			}),
		rules: "\n  - table: shop.t4\n    total: SUM(n)\n    per: [g]", stop: "INSERT INTO t4, and saved nothing"},
	{name: "coupon with a counter", styles: [2]style{{pooled, true}, {newEach, false}},
		app: stockApp("BEGIN\ncheck: SELECT m - n FROM t4 WHERE id = 41\n"+saveOrder+saveLine+lowerStock+"UPDATE t4 SET n = n + 1 WHERE id = 41\nCOMMIT",
			"CREATE TABLE t4 (id INT PRIMARY KEY, n INT, m INT)", "INSERT INTO t4 VALUES (41, 0, 0)").
			with(func(a *app) { a.takesOne, a.restock = true, "UPDATE t4 SET m = n + {units}; UPDATE t1 SET a = 900" }),
		rules: "\n  - table: shop.t4\n    column: \"n\"\n    max: NULLIF(m, 0)\n    step: 1", stop: "UPDATE t4, and saved nothing"},
	{name: "coupon with a row for each use", styles: [2]style{{newEach, false}, {pooled, true}},
		app: stockApp("BEGIN\ncheck: SELECT m - (SELECT COUNT(*) FROM t5 WHERE c = 41 AND s <> 'void') FROM t4 WHERE id = 41\n"+saveOrder+"INSERT INTO t5 VALUES ({order}, 41, 'used')\nCOMMIT",
			"CREATE TABLE t4 (id INT PRIMARY KEY, m INT, p INT)", "INSERT INTO t4 VALUES (41, 0, 10)", "CREATE TABLE t5 (o INT, c INT, s VARCHAR(9), KEY (c))").
			with(func(a *app) { a.takesOne, a.restock = true, "UPDATE t4 SET m = (SELECT COUNT(*) FROM t5) + {units}" }),
		rules: "\n  - table: shop.t5\n    total: COUNT(*)\n    per: [c]\n    where: s <> 'void'\n    max: (SELECT NULLIF(s.m, 0) FROM shop.t4 s WHERE s.id = t5.c)",
		stop:  "INSERT INTO t5, and saved nothing"},
	{name: "booking", styles: [2]style{{pooled, true}, {newEach, false}}, room: 1,
		app: app{takesOne: true, look: "SELECT * FROM t4 WHERE r = 1", restock: "DELETE FROM t4", orders: "SELECT COUNT(*) FROM t4",
			tables: []string{"CREATE TABLE t4 (id INT AUTO_INCREMENT PRIMARY KEY, e DATETIME, b DATETIME, r INT, mail VARCHAR(50), gone DATETIME, KEY (r))"},
			buy: "check: SELECT 1 - COUNT(*) FROM t4 x WHERE x.r = 1 AND x.gone IS NULL AND NOT (x.e <= '2030-05-01 10:00' OR x.b >= '2030-05-01 11:00')\n" +
				"INSERT INTO t4 SET b = '2030-05-01 10:00', e = '2030-05-01 11:00', r = 1, mail = {email}"},
		rules: "\n  - table: shop.t4\n    once_per: [r]\n    during: [b, e]\n    where: gone IS NULL", stop: "INSERT INTO t4, and saved nothing"},
	{name: "seat", styles: [2]style{{kept, false}, {kept, true}}, room: 1,
		app: app{takesOne: true, look: "SELECT 1", restock: "UPDATE t4 SET s = 'void'", orders: "SELECT COUNT(*) FROM t4",
			tables: []string{"CREATE TABLE t4 (id CHAR(36) PRIMARY KEY, p INT, q VARCHAR(5), s VARCHAR(9), mail VARCHAR(50), KEY (p))"},
			buy:    "BEGIN\ncheck: SELECT 1 - COUNT(*) FROM t4 WHERE p = 6 AND q = 'A12' AND s = 'sold'\nINSERT INTO t4 VALUES (UUID(), 6, 'A12', 'sold', {email})\nCOMMIT"},
		rules: "\n  - table: shop.t4\n    once_per: [p, q]\n    where: s = 'sold'\n    check_at: commit", stop: "COMMIT, and saved nothing"},
	{name: "unpaid order", styles: [2]style{{newEach, false}, {newEach, true}},
		app: stockApp(checkStock + saveOrder + saveLine + "next\n" + lowerStock + "UPDATE t2 SET s = 'paid' WHERE id = {order}").
			with(func(a *app) { a.orders, a.closesLate = a.orders+" WHERE s = 'paid'", true }),
		rules: `
  - table: shop.t3
    total: SUM(z)
    per: ["y"]
    join: shop.t2 o ON o.id = t3.x
    where: o.s = 'new' AND o.at > (SELECT MAX(at) FROM shop.t2) - INTERVAL 900 SECOND
    max: (SELECT SUM(s.a) FROM shop.t1 s WHERE s.id = t3.y)
    wait: 10s
    in_time: true` + books, stop: "INSERT INTO t3, and left only a draft in t2, with s new"},
	{name: "the app's own reservation", styles: [2]style{{kept, true}, {pooled, false}},
		app: stockApp("check: SELECT a - (SELECT COALESCE(SUM(q), 0) FROM t4 WHERE t4.p = t1.id) FROM t1 WHERE id = 77\nREPLACE INTO t4 VALUES ({buyer}, 77, {units}, NOW())\nnext\n"+lowerStock+"DELETE FROM t4 WHERE w = {buyer}\n"+saveOrder,
			"CREATE TABLE t4 (w INT, p INT, q DOUBLE, at DATETIME, PRIMARY KEY (w, p), KEY (p))"),
		rules: `
  - table: shop.t4
    total: SUM(q)
    per: [p]
    where: at > NOW() - INTERVAL 900 SECOND
    max: (SELECT SUM(s.a) FROM shop.t1 s WHERE s.id = t4.p)
    wait: 10s` + books, stop: "REPLACE INTO t4, and saved nothing"},
	{name: "cart that only customers save", styles: [2]style{{newEach, false}, {newEach, true}},
		app: stockApp("SELECT q FROM t4 WHERE w = {buyer} AND p = 77\nINSERT INTO t4 VALUES ({buyer}, 77, {units}, NOW())\nnext\n"+
			"BEGIN\n"+checkStock+lowerStock+saveOrder+saveLine+"DELETE FROM t4 WHERE w = {buyer}\nCOMMIT",
			"CREATE TABLE t4 (w INT, p INT, q INT, at DATETIME, PRIMARY KEY (w, p))").with(func(a *app) { a.look = "" }),
		rules: plainRule, stop: "UPDATE t1, and saved nothing"},
	{name: "order that holds its cart", styles: [2]style{{newEach, true}, {newEach, false}},
		app: stockApp(checkStock+"next\norder: INSERT INTO t2 (who, at) VALUES ({buyer}, NOW())\n"+lowerStock+saveLine+"DELETE FROM t4 WHERE w = {buyer}",
			"CREATE TABLE t4 (id INT AUTO_INCREMENT PRIMARY KEY, w INT, p INT, q INT, KEY (w), KEY (p))").
			with(func(a *app) { a.look = "INSERT INTO t4 (w, p, q) VALUES ({buyer}, 77, {units})" }),
		rules: `
  - table: shop.t4
    total: SUM(q)
    per: [p]
    join: shop.t2 o ON o.who = t4.w
    where: o.at > NOW() - INTERVAL 30 SECOND
    max: (SELECT SUM(s.a) FROM shop.t1 s WHERE s.id = t4.p)
    wait: 10s` + books, stop: "INSERT INTO t2, and saved nothing"},
}

func TestFindsTheRule(t *testing.T) {
	t.Parallel()
	for _, kind := range kinds {
		for i, db := range testbed.Databases(t) {
			t.Run(kind.name+"/"+string(db.Flavor)+"-"+kind.styles[i].String(), func(t *testing.T) {
				t.Parallel()
				st := newStage(t, db, kind.app, kind.styles[i], " []")
				if err := st.rehearse(); err != nil {
					t.Fatalf("%v:\n%s", err, st.shown())
				}
				st.wantShown("Without rules   both buyers ordered", "With rules      one buyer ordered. The other was stopped at "+kind.stop+".", "Safe.")
				if got := st.written(); got != kind.rules {
					t.Fatalf("the rules are%s\nwant%s\n%s", got, kind.rules, st.shown())
				}
				st.wantFiles("rehearsed.yaml")
				want := cmp.Or(kind.room, 5)
				if thanked, saved := st.sale(5); thanked != want || saved != want {
					t.Errorf("of 20 buyers, %d were thanked and %d have orders; want %d", thanked, saved, want)
				}
			})
		}
	}
}
