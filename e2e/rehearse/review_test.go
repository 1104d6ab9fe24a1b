package rehearse_test

import (
	"context"
	"database/sql"
	"os"
	"strings"
	"sync"
	"testing"
	"time"

	"go.uber.org/zap"

	"stockgate/internal/common/config"
	proxy "stockgate/internal/serving/server"
	"stockgate/internal/testbed"
)

func reviewStage(t *testing.T, a app) *stage {
	t.Parallel()
	st := newStage(t, testbed.Databases(t)[0], a, style{newEach, false}, " []")
	st.options.Patience = 8 * time.Second
	return st
}

// safeOrSkip lets a test pass if the rehearsal owns up that it cannot do it.
func (st *stage) safeOrSkip() {
	if err := st.rehearse(); err != nil {
		st.Skipf("%v:\n%s", err, st.shown())
	}
}

// alone serves a script for one visitor under the rules that came out.
func (st *stage) alone(script string) error {
	cfg, err := config.Load(st.options.Output)
	must(st.T, err)
	cfg.Listen.Address = "127.0.0.1:0"
	running, err := proxy.Start(st.Context(), cfg, zap.NewNop())
	must(st.T, err)
	defer func() { must(st.T, running.Shutdown(context.Background())) }()
	return newServer(st.T, st.app, st.style, dsn(st.db, running.Addr(), st.schema, st.style), st.buyers, 1).serve(script, 1)
}

func (st *stage) exec(statements ...string) {
	for _, statement := range statements {
		_, err := st.direct.Exec(statement)
		must(st.T, err)
	}
}

// swap makes the app sell another thing.
func (st *stage) swap(pairs ...string) {
	r := strings.NewReplacer(pairs...)
	st.look, st.buy, st.restock = r.Replace(st.look), r.Replace(st.buy), r.Replace(st.restock)
}

func (st *stage) wantExact(want int) {
	st.Helper()
	if thanked, saved := st.sale(5); thanked != want || saved != want {
		st.Errorf("of 20 buyers, %d were thanked and %d have orders; want %d\n%s", thanked, saved, want, st.shown())
	}
}

// pause makes sure that the buyers of a sale overlap.
const pause = "DO SLEEP(0.3)\n"

// confirm ends the page with the check, so that turns do not hide a missing rule.
const confirm = "next\n" + pause

func TestReviewOrderPlacedByUpdate(t *testing.T) {
	st := reviewStage(t, stockApp(checkStock+confirm+"UPDATE t2 SET s = 'placed' WHERE id = {order}\n"+lowerStock).with(func(a *app) {
		a.look, a.orders = saveOrder+saveLine, a.orders+" WHERE s = 'placed'" // the cart is the order, as in Spree and Sylius
	}))
	st.safeOrSkip()
	st.wantExact(5)
}

func TestReviewOrderSavedByProcedure(t *testing.T) {
	st := reviewStage(t, stockApp(checkStock+confirm+"CALL place({buyer})\n"+lowerStock, "CREATE PROCEDURE place(w INT) INSERT INTO t2 (who) VALUES (w)"))
	st.safeOrSkip()
	st.wantExact(5)
}

func TestReviewVariantAfterProductTotal(t *testing.T) {
	st := reviewStage(t, stockApp("BEGIN\ncheck: SELECT q FROM t4 WHERE id = 31\n"+pause+saveOrder+saveLine+lowerStock+"UPDATE t4 SET q = q - {units} WHERE id = 31\nCOMMIT",
		"CREATE TABLE t4 (id INT PRIMARY KEY, p INT, q INT)", "INSERT INTO t4 VALUES (31, 77, 0), (32, 77, 0)").with(func(a *app) {
		a.restock = "UPDATE t4 SET q = {units} WHERE id = 31; UPDATE t1 SET a = (SELECT SUM(q) FROM t4) WHERE id = 77"
	}))
	st.safeOrSkip()
	st.exec("UPDATE t4 SET q = 100 WHERE id = 32") // another size comes in
	st.wantExact(5)
}

func TestReviewJobPassesForSecondBuyer(t *testing.T) {
	st := reviewStage(t, stockApp(lowerStock+saveOrder+saveLine).with(func(a *app) { a.serial = true }))
	// The app serves one buyer at a time. A job syncs another product, once for each buyer who is held.
	st.job(func(db *sql.DB, held int) { _, _ = db.Exec("UPDATE t1 SET a = a + 1 WHERE id = 0") })
	if st.rehearse() == nil {
		t.Errorf("two buyers who never overlapped were called safe:\n%s", st.shown())
	}
}

func (st *stage) job(work func(db *sql.DB, held int)) {
	db := testbed.Open(st.T, st.db.DSN(st.listen, st.schema, ""))
	var job sync.WaitGroup
	st.Cleanup(job.Wait)
	job.Go(func() {
		for done := 0; st.Context().Err() == nil; time.Sleep(20 * time.Millisecond) {
			if held := strings.Count(st.shown(), "is held"); held > done {
				work(db, held)
				done = held
			}
		}
	})
}

func TestReviewJobOnTheStockTable(t *testing.T) {
	st := reviewStage(t, stockApp(inTransaction))
	st.job(func(db *sql.DB, _ int) { _, _ = db.Exec("UPDATE t1 SET a = a + 1 WHERE id = 78") })
	st.buy = strings.Replace(st.buy, saveLine, saveLine+pause, 1)
	if err := st.rehearse(); err != nil {
		t.Errorf("%v:\n%s", err, st.shown())
	}
}

func seats(columns, check, values string) app {
	return app{takesOne: true, look: "SELECT 1", restock: "DELETE FROM t4", orders: "SELECT COUNT(*) FROM t4",
		tables: []string{"CREATE TABLE t4 (id INT AUTO_INCREMENT PRIMARY KEY, p INT, " + columns + ", KEY (p))"},
		buy:    "check: SELECT 1 - COUNT(*) FROM t4 WHERE p = 6 AND " + check + "\n" + confirm + "INSERT INTO t4 VALUES (NULL, 6, " + values + ")"}
}

func TestReviewCoversOnlyTheRehearsedThing(t *testing.T) {
	t.Parallel()
	for _, test := range []struct {
		name string
		app
		from, to string
		want     int
	}{
		{"seat row", seats("r CHAR(1), n INT", "r = 'B' AND n = 12", "'B', 12"), "'B'", "'C'", 1},
		{"tinyint slot", seats("n TINYINT", "n = 12", "12"), "12", "13", 1},
		{"size", stockApp("BEGIN\ncheck: SELECT q FROM t4 WHERE p = 77 AND size = 'M'\n"+pause+saveOrder+saveLine+"UPDATE t4 SET q = q - {units} WHERE p = 77 AND size = 'M'\nCOMMIT",
			"CREATE TABLE t4 (p INT, size VARCHAR(3), q INT, PRIMARY KEY (p, size))", "INSERT INTO t4 VALUES (77, 'M', 0), (77, 'L', 0)").
			with(func(a *app) { a.restock = "UPDATE t4 SET q = {units} WHERE size = 'M'" }), "'M'", "'L'", 5},
		{"stock kept as text", stockApp("BEGIN\ncheck: SELECT q FROM t4 WHERE id = 77\n"+pause+saveOrder+saveLine+"UPDATE t4 SET q = {left} WHERE id = 77\nCOMMIT",
			"CREATE TABLE t4 (id INT PRIMARY KEY, title VARCHAR(30), q VARCHAR(9))", "INSERT INTO t4 VALUES (77, 'Blue teapot', '0'), (78, 'Red cup', '0'), (79, 'Gift card', 'n/a')").
			with(func(a *app) { a.restock = "UPDATE t4 SET q = {units} WHERE id = 77" }), "77", "78", 5},
	} {
		t.Run(test.name, func(t *testing.T) {
			st := reviewStage(t, test.app)
			st.safeOrSkip()
			st.swap(test.from, test.to)
			st.wantExact(test.want)
		})
	}
}

func TestReviewHarmsCancellations(t *testing.T) {
	t.Parallel()
	for name, test := range map[string]struct{ column, check, live, cancelled string }{
		"int equals":   {"s INT", "s = 1", "1", "3"},
		"int differs":  {"s INT", "s <> 3", "1", "3"},
		"less than":    {"s TINYINT", "s < 3", "1", "3"},
		"not flag":     {"s BOOL", "NOT s", "0", "1"},
		"either state": {"s VARCHAR(9)", "(s = 'held' OR s = 'sold')", "'sold'", "'void'"},
	} {
		t.Run(name, func(t *testing.T) {
			st := reviewStage(t, seats(test.column, test.check, test.live))
			st.safeOrSkip()
			st.exec("DELETE FROM t4")
			once := st.buy + "\nnext\nUPDATE t4 SET s = " + test.cancelled + " WHERE id = (SELECT m FROM (SELECT MAX(id) m FROM t4) x)\nnext\n"
			once = strings.Replace(once, "INSERT", "order: INSERT", 1)
			once = strings.Replace(once, "(SELECT m FROM (SELECT MAX(id) m FROM t4) x)", "{order}", 1)
			if err := st.alone(once + once); err != nil {
				t.Errorf("book, cancel, book, cancel, all alone: %v\nunder%s", err, st.written())
			}
		})
	}
}

func TestReviewRefusesUntrackedProduct(t *testing.T) {
	st := reviewStage(t, stockApp("SELECT a, tracked FROM t1 WHERE id = 77\n"+checkStock+saveOrder+saveLine+setStock))
	st.safeOrSkip()
	st.exec("INSERT INTO t1 VALUES (79, 0, 0, 0, 0)")
	// The app sees that the product is not tracked, and never writes its stock.
	if err := st.alone("SELECT a, tracked FROM t1 WHERE id = 79\n" + saveOrder); err != nil {
		t.Errorf("a lone buyer: %v\nunder%s", err, st.written())
	}
}

func TestReviewCustomersNameOnDisk(t *testing.T) {
	st := reviewStage(t, seats("login VARCHAR(20)", "login = 'private_alice'", "'private_alice'")) // a coupon, once for each customer
	st.safeOrSkip()
	if text, _ := os.ReadFile(st.options.Output); strings.Contains(string(text), "private") {
		t.Errorf("the rules are%s", st.written())
	}
}

func TestReviewOrdinaryApps(t *testing.T) {
	t.Parallel()
	edit := func(a app, pairs ...string) app {
		r := strings.NewReplacer(pairs...)
		a.look, a.buy, a.restock, a.orders = r.Replace(a.look), r.Replace(a.buy), r.Replace(a.restock), r.Replace(a.orders)
		for i := range a.tables {
			a.tables[i] = r.Replace(a.tables[i])
		}
		return a
	}
	late := checkStock + saveOrder + saveLine + setStock
	unpaid := func() app {
		return stockApp(checkStock + saveOrder + saveLine + "next\n" + lowerStock + "UPDATE t2 SET s = 'paid' WHERE id = {order}").with(func(a *app) { a.orders += " WHERE s = 'paid'" })
	}
	myisam := func(a app) app {
		a.tables = append(a.tables, "ALTER TABLE t1 ENGINE MyISAM", "ALTER TABLE t2 ENGINE MyISAM", "ALTER TABLE t3 ENGINE MyISAM")
		return a
	}
	for name, a := range map[string]app{
		"autocommit off":  stockApp("SET autocommit = 0\n" + late + "COMMIT"),
		"savepoints":      stockApp("BEGIN\n" + checkStock + "SAVEPOINT a\n" + saveOrder + "RELEASE SAVEPOINT a\nSAVEPOINT b\n" + saveLine + "ROLLBACK TO SAVEPOINT b;\n" + saveLine + setStock + "COMMIT"),
		"myisam":          myisam(stockApp(late)),
		"myisam in begin": myisam(stockApp(inTransaction)),
		"multi-statement": stockApp(checkStock + "BEGIN; INSERT INTO t2 (who) VALUES ({buyer}); INSERT INTO t3 (x, y, z) VALUES (LAST_INSERT_ID(), 77, {units}); UPDATE t1 SET a = a - {units} WHERE id = 77; COMMIT"),
		"ansi quotes":     edit(stockApp("SET sql_mode = 'ANSI_QUOTES'\nBEGIN\n" + checkStock + saveOrder + saveLine + "UPDATE \"t1\" SET \"a\" = {left} WHERE \"t1\".\"id\" = 77\nCOMMIT")),
		"reserved words":  edit(unpaid(), "t2", "`order`", "t3", "`lines`", "t1", "`group`", " z", " `values`"),
		"decimals":        edit(stockApp(late), "a INT", "a DECIMAL(12,4)", "z INT", "z DECIMAL(12,4)", "SELECT a FROM", "SELECT FLOOR(a) FROM"),
		"fresh shop":      edit(unpaid(), "77", "1", " AUTO_INCREMENT = 1000", ""),
		"fresh shop 2":    edit(unpaid(), "77", "2", " AUTO_INCREMENT = 1000", ""),
		"fresh shop 3":    edit(unpaid(), "77", "3", " AUTO_INCREMENT = 1000", ""),
		"user variable":   stockApp("SET @p = 77\nBEGIN\n" + checkStock + saveOrder + saveLine + "UPDATE t1 SET a = a - {units} WHERE id = @p\nCOMMIT"),
		"joined take":     stockApp("BEGIN\n" + checkStock + saveOrder + saveLine + "UPDATE t3 JOIN t1 ON t1.id = t3.y SET t1.a = t1.a - t3.z WHERE t3.x = {order}\nCOMMIT"),
		"clamped take":    stockApp("BEGIN\n" + checkStock + saveOrder + saveLine + "UPDATE t1 SET a = GREATEST(a - {units}, 0) WHERE id = 77\nCOMMIT"),
		"unsigned":        edit(stockApp(checkStock+saveOrder+saveLine+lowerStock), "a INT", "a INT UNSIGNED"),
		"latin1 key": stockApp("SET NAMES latin1\nBEGIN\ncheck: SELECT q FROM t4 WHERE k = 'th\xe9'\n"+saveOrder+"UPDATE t4 SET q = {left} WHERE k = 'th\xe9'\nCOMMIT",
			"CREATE TABLE t4 (k VARCHAR(9) PRIMARY KEY, q INT) CHARSET latin1", "INSERT INTO t4 VALUES ('thé', 0)").with(func(a *app) { a.restock = "UPDATE t4 SET q = {units}" }),
		"functional index": stockApp("BEGIN\ncheck: SELECT m - (SELECT COUNT(*) FROM t5 WHERE c = 41) FROM t4 WHERE id = 41\n"+saveOrder+"INSERT INTO t5 VALUES ({order}, 41)\nCOMMIT",
			"CREATE TABLE t4 (id INT PRIMARY KEY, m INT, code VARCHAR(9), UNIQUE ((LOWER(code))))", "INSERT INTO t4 VALUES (41, 0, 'X')", "CREATE TABLE t5 (o INT, c INT, KEY (c))").
			with(func(a *app) { a.takesOne, a.restock = true, "UPDATE t4 SET m = (SELECT COUNT(*) FROM t5) + {units}" }),
		"ledger": stockApp("check: SELECT SUM(n) FROM t4 WHERE g = 77\nINSERT INTO t4 (g, n) VALUES (77, -{units})\n"+saveOrder,
			"CREATE TABLE t4 (id INT AUTO_INCREMENT PRIMARY KEY, g INT, n INT, KEY (g))").with(func(a *app) {
			a.restock = "INSERT INTO t4 (g, n) SELECT 77, {units} - COALESCE(SUM(n), 0) FROM t4 WHERE g = 77"
		}),
		"composite key, unpaid order": edit(unpaid(), "id INT PRIMARY KEY, a INT, b INT, qty INT, tracked BOOL", "id INT, a INT, b INT, qty INT, v INT, PRIMARY KEY (id, v)",
			"0, 0, 0, 1)", "0, 0, 0, 55)", "id = 77", "id = 77 AND v = 55", "z INT, KEY (x), KEY (y)", "z INT, v INT, KEY (x), KEY (y, v)", "(x, y, z) VALUES ({order}, 77, {units})", "(x, y, z, v) VALUES ({order}, 77, {units}, 55)"),
		"replace saves the row":         stockApp("BEGIN\n" + checkStock + saveOrder + saveLine + "REPLACE INTO t1 VALUES (77, {left}, 0, 0, 1)\nCOMMIT"),
		"upsert saves the row":          stockApp("BEGIN\n" + checkStock + saveOrder + saveLine + "INSERT INTO t1 (id, a) VALUES (77, {left}) ON DUPLICATE KEY UPDATE a = VALUES(a)\nCOMMIT"),
		"upper case":                    stockApp("BEGIN\ncheck: SELECT A FROM t1 WHERE ID = 77\n" + saveOrder + "INSERT INTO t3 (X, Y, Z) VALUES ({order}, 77, {units})\nUPDATE t1 SET A = {left} WHERE ID = 77\nCOMMIT"),
		"page view saves the whole row": stockApp(inTransaction).with(func(a *app) { a.look = "UPDATE t1 SET a = a, qty = qty + 1 WHERE id = 77" }),
		"two writes to the stock row":   stockApp(checkStock + "UPDATE t1 SET b = b + 1 WHERE id = 77\n" + saveOrder + saveLine + setStock),
		"whole-row save":                stockApp("BEGIN\n" + checkStock + saveOrder + saveLine + "UPDATE t1 SET id = 77, a = {left}, b = 0, qty = 0, tracked = 1 WHERE id = 77 LIMIT 1\nCOMMIT"),
	} {
		t.Run(name, func(t *testing.T) {
			st := reviewStage(t, a)
			if err := st.rehearse(); err != nil {
				t.Fatalf("%v:\n%s", err, st.shown())
			}
			t.Log(st.written())
			st.wantExact(5)
		})
	}
}

func TestReviewChargedAndRefused(t *testing.T) {
	st := reviewStage(t, stockApp(checkStock+confirm+"UPDATE t4 SET spent = spent + 700\n"+lowerStock+saveOrder+saveLine,
		"CREATE TABLE t4 (id INT PRIMARY KEY, spent INT)", "INSERT INTO t4 VALUES (1, 0)"))
	st.safeOrSkip()
	var charged, orders int
	must(t, st.direct.QueryRow("SELECT spent DIV 700, (SELECT COUNT(*) FROM t2) FROM t4").Scan(&charged, &orders))
	if charged != orders {
		t.Errorf("%d were charged for %d orders:\n%s", charged, orders, st.shown())
	}
}

func TestReviewReservationAddsUpWarehouses(t *testing.T) {
	st := reviewStage(t, stockApp("check: SELECT q FROM t4 WHERE p = 77 AND w = 55\n"+saveOrder+saveLine+confirm+
		"UPDATE t4 SET q = q - {units} WHERE p = 77 AND w = 55\nUPDATE t2 SET s = 'paid' WHERE id = {order}",
		"CREATE TABLE t4 (p INT, w INT, q INT, PRIMARY KEY (p, w))", "INSERT INTO t4 VALUES (77, 55, 0)").with(func(a *app) {
		a.restock, a.orders = "UPDATE t4 SET q = {units} WHERE w = 55", a.orders+" WHERE s = 'paid'"
	}))
	st.safeOrSkip()
	st.exec("INSERT INTO t4 VALUES (77, 56, 100)") // which this shop does not sell from
	st.wantExact(5)
}

func TestReviewRefusesBuyerWhoSawASoldOutProduct(t *testing.T) {
	st := reviewStage(t, stockApp(checkStock+saveOrder+saveLine+setStock))
	st.safeOrSkip()
	st.exec("UPDATE t1 SET a = 50 WHERE id = 77", "UPDATE t1 SET a = 0 WHERE id = 78")
	if err := st.alone("SELECT * FROM t1 WHERE id = 78\n" + st.buy); err != nil { // as a "recently viewed" box does
		t.Errorf("a lone buyer: %v\nunder%s", err, st.written())
	}
}

func TestReviewInclusiveDates(t *testing.T) {
	book := func(from, to string) string {
		return "check: SELECT 1 - COUNT(*) FROM t4 WHERE p = 6 AND b <= '" + to + "' AND e >= '" + from + "'\n" + confirm + "INSERT INTO t4 VALUES (NULL, 6, '" + from + "', '" + to + "')"
	}
	st := reviewStage(t, seats("b DATE, e DATE", "", "").with(func(a *app) { a.buy = book("2030-05-01", "2030-05-03") }))
	st.safeOrSkip()
	st.buy = book("2030-06-01", "2030-06-01") // a rental for one day
	st.wantExact(1)
}

func TestReviewBookingWithExpiry(t *testing.T) {
	st := reviewStage(t, seats("until DATETIME", "until > NOW()", "NOW() + INTERVAL 10 MINUTE"))
	if err := st.rehearse(); err != nil {
		t.Errorf("%v:\n%s", err, st.shown())
	}
}

func TestReviewDailyLimitBecomesForever(t *testing.T) {
	st := reviewStage(t, stockApp("BEGIN\ncheck: SELECT m - (SELECT COUNT(*) FROM t5 WHERE c = 41 AND at > NOW() - INTERVAL 1 DAY) FROM t4 WHERE id = 41\n"+saveOrder+"INSERT INTO t5 VALUES ({order}, 41, NOW())\nCOMMIT",
		"CREATE TABLE t4 (id INT PRIMARY KEY, m INT)", "INSERT INTO t4 VALUES (41, 0)", "CREATE TABLE t5 (o INT, c INT, at DATETIME, KEY (c))").
		with(func(a *app) { a.takesOne, a.restock = true, "UPDATE t4 SET m = (SELECT COUNT(*) FROM t5) + {units}" }))
	st.safeOrSkip()
	st.exec("UPDATE t5 SET at = at - INTERVAL 2 DAY") // the limit is for each day
	if err := st.alone(st.buy); err != nil {
		t.Errorf("a lone buyer: %v\nunder%s", err, st.written())
	}
}

func TestReviewProtectIsEmpty(t *testing.T) {
	t.Parallel()
	st := newStage(t, testbed.Databases(t)[0], stockApp(inTransaction), style{newEach, false}, "\n  # - table: shop.t1")
	if err := st.rehearse(); err != nil && st.shown() != "" {
		t.Errorf("%v:\n%s", err, st.shown())
	} else {
		t.Log(err)
	}
}

func TestReviewObservingUnderLockTables(t *testing.T) {
	for _, db := range testbed.Databases(t) {
		t.Run(string(db.Flavor), func(t *testing.T) {
			t.Parallel()
			st := newStage(t, db, stockApp(checkStock+"LOCK TABLES t1 WRITE, t2 WRITE\nSELECT SQL_CALC_FOUND_ROWS 1 FROM t1 LIMIT 0\n"+lowerStock+
				"SET @r = ROW_COUNT()\n"+saveOrder+"UPDATE t2 SET who = @r * 100 + (LAST_INSERT_ID() = id) WHERE id = {order}\nUNLOCK TABLES").with(func(a *app) { a.look = "SELECT 1" }), style{newEach, false}, " []")
			_ = st.rehearse()
			var saw string
			must(t, st.direct.QueryRow("SELECT GROUP_CONCAT(DISTINCT who) FROM t2").Scan(&saw))
			if saw != "101" {
				t.Errorf("the app saw %s, and not 101", saw)
			}
		})
	}
}

// A job that was idle during Look adds a row whose id is a number in the booking, as happens in a fresh shop.
func TestReviewJobsRowPassesForTheOrder(t *testing.T) {
	st := reviewStage(t, seats("n INT", "n = 12", "12"))
	st.exec("CREATE TABLE mail_queue (id INT PRIMARY KEY)")
	db := testbed.Open(t, st.db.DSN(st.listen, st.schema, ""))
	var job sync.WaitGroup
	t.Cleanup(job.Wait)
	job.Go(func() {
		for ; t.Context().Err() == nil; time.Sleep(100 * time.Millisecond) {
			if shown := st.shown(); strings.Contains(shown, "2. Buy") && !strings.Contains(shown, "3. Race") {
				_, _ = st.direct.Exec("DELETE FROM mail_queue")
				_, _ = db.Exec("INSERT INTO mail_queue VALUES (12)")
			}
		}
	})
	if err := st.rehearse(); err != nil {
		t.Errorf("%v:\n%s", err, st.shown())
	}
}
