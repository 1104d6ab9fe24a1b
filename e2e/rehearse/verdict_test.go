package rehearse_test

import (
	"errors"
	"testing"
	"time"

	"stockgate/internal/commands/rehearse"
	"stockgate/internal/testbed"
)

func TestSaysWhyItIsNotSafe(t *testing.T) {
	t.Parallel()
	for i, test := range []struct {
		name string
		app
		protect string
		shown   []string
	}{
		{name: "the app ignores errors",
			app:   stockApp(checkStock + lowerStock + saveOrder + saveLine).with(func(a *app) { a.ignoresErrors = true }),
			shown: []string{"the app ignored the refusal at UPDATE t1, and the second buyer went on as the first did.", "on_oversell: allow"}},
		{name: "the order is saved, and never changes",
			app:   stockApp(checkStock + saveOrder + saveLine + "next\n" + lowerStock),
			shown: []string{"The other was stopped at UPDATE t1, after saving something with INSERT INTO t2, INSERT INTO t3.", "Not safe."}},
		{name: "the order is paid before the take",
			app:   stockApp(checkStock + saveOrder + saveLine + "next\nUPDATE t2 SET s = 'paid' WHERE id = {order}\n" + lowerStock),
			shown: []string{"With rules", "Not safe."}},
		{name: "the cart becomes the order",
			app:   stockApp(checkStock + "UPDATE t2 SET s = 'placed' WHERE id = {order}\n" + lowerStock).with(func(a *app) { a.look = saveOrder + saveLine }),
			shown: []string{"stopped at UPDATE t1, after saving something with UPDATE t2."}},
		{name: "a procedure saves the order",
			app:   stockApp(checkStock+"CALL place({buyer})\n"+lowerStock, "CREATE PROCEDURE place(w INT) INSERT INTO t2 (who) VALUES (w)"),
			shown: []string{"stopped at UPDATE t1, after saving something with CALL."}},
		{name: "a booking includes its last day",
			app:   seatApp("b DATE, e DATE", "b <= '2030-05-03' AND e >= '2030-05-01'", "'2030-05-01', '2030-05-03'"),
			shown: []string{"Cannot tell."}},
		{name: "the check leaves out rows by another table",
			app:   seatApp("o INT", "NOT EXISTS (SELECT 1 FROM stock_left x WHERE x.id = t4.o)", "5"),
			shown: []string{"Cannot tell."}},
		{name: "the app is correct",
			app:   stockApp("BEGIN\ncheck: SELECT a FROM t1 WHERE id = 77 FOR UPDATE\n" + saveOrder + saveLine + setStock + "COMMIT"),
			shown: []string{"Without rules   one buyer ordered. The app stopped the other by itself.", "no rule fired", "shows no need for a rule"}},
		{name: "the buyers cannot meet",
			app:   stockApp("BEGIN\n" + checkStock + saveOrder + setStock + "COMMIT").with(func(a *app) { a.serial = true }),
			shown: []string{"One buyer is held at INSERT INTO t2", "The other did not come", "the buyers did not race", "Not proven."}},
		{name: "nothing is used up",
			app:   stockApp(checkStock + saveOrder + saveLine),
			shown: []string{"Cannot tell. Nothing that the purchase saved"}},
		{name: "two columns may be the limit",
			app: stockApp("check: SELECT m - n FROM t4\nUPDATE t4 SET n = n + {units}", "CREATE TABLE t4 (id INT PRIMARY KEY, n INT, m INT, o INT)", "INSERT INTO t4 VALUES (1, 0, 0, 0)").
				with(func(a *app) { a.restock = "UPDATE t4 SET m = n + {units}, o = m" }),
			shown: []string{"Cannot tell. Several rules fit", "max: NULLIF(m, 0)", "max: NULLIF(o, 0)"}},
		{name: "the file's rule is in another time zone",
			app: stockApp(checkStock + saveOrder + saveLine + "next\n" + lowerStock),
			protect: `
  - {table: shop.t3, total: SUM(z), per: [y], join: shop.t2 o ON o.id = t3.x, where: o.at > NOW() - INTERVAL 1 MINUTE, max: 1}`,
			shown: []string{"no rule fired, and both buyers ordered", "another time zone"}},
	} {
		db := testbed.Databases(t)[i%2]
		t.Run(test.name, func(t *testing.T) {
			t.Parallel()
			if test.protect == "" {
				test.protect = " []"
			}
			st := newStage(t, db, test.app, style{newEach, i%3 == 0}, test.protect)
			if test.serial {
				st.options.Patience = 300 * time.Millisecond
			}
			if err := st.rehearse(); !errors.Is(err, rehearse.ErrNotSafe) {
				t.Fatalf("it ended with %v:\n%s", err, st.shown())
			}
			st.wantShown(test.shown...)
			st.wantFiles()
		})
	}
}

func TestCompletesTheFilesRule(t *testing.T) {
	t.Parallel()
	db := testbed.Databases(t)[0]
	st := newStage(t, db, stockApp(checkStock+saveOrder+saveLine+setStock), style{newEach, false}, `
  - &stock
    table: shop.t1
    column: a
    message: Sold out.
    mode: observe
  - <<: *stock
    table: shop.stock_left
    column: stock`)
	// The driver keeps its own name, and so passes for a pool.
	st.dsn = db.DSN(st.listen, st.schema, "")
	if err := st.rehearse(); err != nil {
		t.Fatalf("%v:\n%s", err, st.shown())
	}
	const want = `
  - &stock
    table: shop.t1
    column: a
    message: Sold out.
    mode: auto
    connections: dedicated
    orders: shop.t2
  - table: shop.stock_left
    column: stock
    message: Sold out.
    mode: observe`
	if got := st.written(); got != want {
		t.Errorf("the rules are%s\nwant%s", got, want)
	}
}
