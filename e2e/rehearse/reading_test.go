package rehearse_test

import (
	"database/sql"
	"strings"
	"sync"
	"testing"
	"time"

	"stockgate/internal/testbed"
)

// seatApp books seat 6 of something, if its check finds no such row.
func seatApp(columns, check, values string) app {
	return app{takesOne: true, look: "SELECT 1", restock: "DELETE FROM t4",
		tables: []string{"CREATE TABLE t4 (id INT AUTO_INCREMENT PRIMARY KEY, p INT, " + columns + ", KEY (p))"},
		buy:    "check: SELECT 1 - COUNT(*) FROM t4 WHERE p = 6 AND " + check + "\nINSERT INTO t4 VALUES (NULL, 6, " + values + ")"}
}

// counterApp keeps its stock in t4.q, in the row that a condition picks.
func counterApp(row string, tables ...string) app {
	return stockApp("BEGIN\ncheck: SELECT q FROM t4 WHERE "+row+"\n"+saveOrder+saveLine+"UPDATE t4 SET q = {left} WHERE "+row+"\nCOMMIT", tables...).
		with(func(a *app) { a.restock = "UPDATE t4 SET q = {units} WHERE " + row })
}

// spelled replaces text in all of an app's SQL.
func (a app) spelled(pairs ...string) app {
	r := strings.NewReplacer(pairs...)
	a.look, a.buy, a.restock = r.Replace(a.look), r.Replace(a.buy), r.Replace(a.restock)
	a.tables = strings.Split(r.Replace(strings.Join(a.tables, ";")), ";")
	return a
}

// whenever has a job send a statement through the proxy each time that the screen shows some text once more.
func (st *stage) whenever(text, statement string) {
	db := testbed.Open(st.T, st.db.DSN(st.listen, st.schema, ""))
	var job sync.WaitGroup
	st.Cleanup(job.Wait)
	job.Go(func() {
		for done := 0; st.Context().Err() == nil; time.Sleep(5 * time.Millisecond) {
			if times := strings.Count(st.shown(), text); times > done {
				_, _ = db.Exec(statement) // the proxy may have stopped
				done = times
			}
		}
	})
}

const unpaid = checkStock + saveOrder + saveLine + "next\n" + lowerStock + "UPDATE t2 SET s = 'paid' WHERE id = {order}"

// Each of these could be read in another way, which would cover too little or refuse too much.
func TestReadsAnAppAsItIsMeant(t *testing.T) {
	t.Parallel()
	const onT4 = "\n  - table: shop.t4\n    column: q\x00"
	for i, test := range []struct {
		name string
		app
		// want is in the rules. A zero byte stands for their end.
		want string
	}{
		{"a seat's row, a slot and a login are no states",
			seatApp("r CHAR(1), k TINYINT, login VARCHAR(20)", "r = 'B' AND k = 12 AND login = 'private_ann'", "'B', 12, 'private_ann'").
				with(func(a *app) { a.look = "SELECT 1 FROM stock_left WHERE 'private_ann' = ''" }),
			"once_per: [p, r, k, login]\x00"},
		{"every condition on a booking's state stays",
			seatApp("a INT, b INT, c BOOL, d VARCHAR(9), e DATETIME", "a = 1 AND t4.b < 3 AND NOT c AND (d = 'held' OR d = 'sold') AND e > NOW() AND id <> 0",
				"1, 1, 0, 'sold', NOW() + INTERVAL 10 MINUTE"),
			"once_per: [p]\n    where: a = '1' AND b < 3 AND NOT c AND (d = 'held' OR d = 'sold') AND e > NOW()\x00"},
		{"a limit for each day",
			stockApp("check: SELECT m - (SELECT COUNT(*) FROM t5 WHERE c = 41 AND at > NOW() - INTERVAL 1 DAY) FROM t4 WHERE id = 41\nINSERT INTO t5 VALUES (41, NOW())",
				"CREATE TABLE t4 (id INT PRIMARY KEY, m INT)", "INSERT INTO t4 VALUES (41, 0)", "CREATE TABLE t5 (c INT, at DATETIME)").
				with(func(a *app) { a.takesOne, a.restock = true, "UPDATE t4 SET m = (SELECT COUNT(*) FROM t5) + {units}" }),
			"where: at > NOW() - INTERVAL 1 DAY\n"},
		{"a size is part of the key",
			counterApp("p = 77 AND size = 'M'", "CREATE TABLE t4 (p INT, size VARCHAR(3), q INT, PRIMARY KEY (p, size))", "INSERT INTO t4 VALUES (77, 'M', 0)"), onT4},
		{"stock as text is no key-value table",
			counterApp("id = 77", "CREATE TABLE t4 (id INT PRIMARY KEY, title VARCHAR(30), q VARCHAR(9))", "INSERT INTO t4 VALUES (77, 'Pot', '0'), (78, 'Cup', '0'), (79, 'Card', 'n/a')"), onT4},
		{"a size's stock, and not its product's sum",
			counterApp("id = 31", "CREATE TABLE t4 (id INT PRIMARY KEY, p INT, q INT)", "INSERT INTO t4 VALUES (31, 77, 0)").spelled("UPDATE t4 SET q = {left}", lowerStock+"UPDATE t4 SET q = {left}").
				with(func(a *app) { a.restock += "; UPDATE t1 SET a = {units} WHERE id = 77" }), onT4},
		{"a reservation names the whole key",
			stockApp(unpaid).spelled("id INT PRIMARY KEY, a INT, b INT, qty INT, tracked BOOL", "id INT, a INT, b INT, v INT, w INT, qty INT DEFAULT 0, PRIMARY KEY (id, v, w)",
				"(77, 0, 0, 0, 1), (78, 5, 0, 0, 1)", "(77, 0, 0, 55, 66, 0)", "z INT, KEY", "z INT, u INT DEFAULT 55, KEY"),
			"s.id = t3.y AND s.v = t3.u AND s.w = '66')"},
		{"reserved words, in a shop whose ids begin at 1",
			stockApp(unpaid).spelled("t2", "`order`", "t3", "`lines`", "t1", "`group`", " z", " `values`", "77", "3", " AUTO_INCREMENT = 1000", ""),
			"table: shop.lines\n    total: SUM(`values`)\n    per: [\"y\"]\n    join: shop.`order` o ON o.id = `lines`.x\n"},
		{"an ORM's savepoints, quotes and whole rows",
			stockApp("SET autocommit = 0, sql_mode = 'ANSI_QUOTES'\n" + checkStock + saveOrder + "SAVEPOINT s\n" + saveLine + "ROLLBACK TO SAVEPOINT s\n" + saveLine +
				`UPDATE "t1" SET "ID" = 77, "A" = {left}, "QTY" = 0 WHERE "t1"."ID" = 77 LIMIT 1` + "\nCOMMIT").
				with(func(a *app) { a.look = "UPDATE t1 SET a = a, qty = qty + 1 WHERE id = 77" }), plainRule + "\x00"},
		{"several statements in one, and an upsert",
			stockApp(checkStock + "BEGIN; INSERT INTO t3 (y, z) VALUES (77, {units}); INSERT INTO t1 (id, a) VALUES (77, {left}) ON DUPLICATE KEY UPDATE a = VALUES(a); COMMIT"),
			plainRule + "\x00"},
		{"a key in latin1",
			counterApp("k = 'th\xe9'", "CREATE TABLE t4 (k VARCHAR(9) PRIMARY KEY, q INT) CHARSET latin1", "INSERT INTO t4 VALUES ('thé', 0)").
				with(func(a *app) { a.buy, a.restock = "SET NAMES latin1\n"+a.buy, "UPDATE t4 SET q = {units}" }), onT4},
	} {
		db := testbed.Databases(t)[i%2]
		t.Run(test.name, func(t *testing.T) {
			t.Parallel()
			st := newStage(t, db, test.app, style{newEach, false}, " []")
			if err := st.rehearse(); err != nil {
				t.Fatalf("%v:\n%s", err, st.shown())
			}
			if !strings.Contains(st.written()+"\x00", test.want) {
				t.Errorf("the rules are%s\nwant in them\n%s", st.written(), test.want)
			}
			st.wantFiles("rehearsed.yaml")
		})
	}
}

func TestAJobIsNoBuyer(t *testing.T) {
	t.Parallel()
	db := testbed.Databases(t)[1]
	t.Run("it writes another product while one buyer is held", func(t *testing.T) {
		t.Parallel()
		st := newStage(t, db, stockApp(lowerStock+saveOrder).with(func(a *app) { a.serial = true }), style{newEach, false}, " []")
		st.options.Patience = time.Second
		st.whenever("is held", "UPDATE t1 SET a = a - 1 WHERE id = 78")
		if st.rehearse() == nil {
			t.Error("two buyers who never overlapped were called safe")
		}
		st.wantShown("the buyers did not race")
	})
	t.Run("it adds a row that has the seat's number", func(t *testing.T) {
		t.Parallel()
		a := seatApp("k INT", "k = 12", "12")
		a.tables = append(a.tables, "CREATE TABLE mail (id INT AUTO_INCREMENT, k INT, PRIMARY KEY (id))")
		st := newStage(t, db, a, style{newEach, false}, " []")
		jobs := testbed.Open(t, db.DSN(st.listen, st.schema, ""))
		st.beforeBuying = func() { _, _ = jobs.Exec("INSERT INTO mail (k) VALUES (12)") }
		if err := st.rehearse(); err != nil || strings.Contains(st.shown(), "mail") {
			t.Errorf("%v:\n%s", err, st.shown())
		}
	})
}

func TestWatchingUnderLockTablesChangesNoCount(t *testing.T) {
	t.Parallel()
	a := stockApp(checkStock + "LOCK TABLES t1 WRITE, t2 WRITE\n" + lowerStock + "SET @r = ROW_COUNT()\n" + saveOrder +
		"UPDATE t2 SET who = @r * 100 + (LAST_INSERT_ID() = id) WHERE id = {order}\nUNLOCK TABLES")
	st := newStage(t, testbed.Databases(t)[0], a.with(func(a *app) { a.look = "SELECT 1" }), style{newEach, false}, " []")
	must(t, st.rehearse())
	var saw sql.NullString
	must(t, st.direct.QueryRow("SELECT GROUP_CONCAT(DISTINCT who) FROM t2").Scan(&saw))
	if saw.String != "101" {
		t.Errorf("the app saw %q, and not 101", saw.String)
	}
}
