package catalog_test

import (
	"slices"
	"strings"
	"testing"

	"stockgate/internal/common/catalog"
	"stockgate/internal/common/database"
	"stockgate/internal/testbed"
	"stockgate/rules"
	"stockgate/rules/schema"
)

const stockDDL = "CREATE TABLE stock (id INT PRIMARY KEY, qty INT)"

func loadStored(t *testing.T, pool *database.Pool, dbName string) *schema.Catalog {
	t.Helper()
	rule := rules.Rule{Table: rules.TableName{Schema: dbName, Name: "stock"}, Column: "qty"}
	cat, err := catalog.LoadStored(t.Context(), pool, load(t, pool, dbName, "stock"), []rules.Rule{rule})
	if err != nil {
		t.Fatal(err)
	}
	return cat
}

// within leaves out what other tests have stored on the same server.
func within(all []schema.Stored, dbNames ...string) (names []string, byName map[string]schema.Stored) {
	byName = map[string]schema.Stored{}
	for _, stored := range all {
		if slices.Contains(dbNames, stored.Name.Schema) {
			names, byName[stored.Name.Name] = append(names, stored.Name.Name), stored
		}
	}
	slices.Sort(names)
	return names, byName
}

func TestViewsAndRoutinesThatReachATable(t *testing.T) {
	testbed.Each(t, func(t *testing.T, db *testbed.Database) {
		const body = `UPDATE shelf SET qty = 0 WHERE 'it''s \\' <> ''`
		shop, _ := db.Schema(t, stockDDL, "CREATE TABLE notes (n INT)", "CREATE VIEW shelf AS SELECT * FROM stock",
			"CREATE VIEW unrelated AS SELECT * FROM notes", "CREATE PROCEDURE clear() "+body, "CREATE PROCEDURE idle() DO 0",
			"CREATE FUNCTION units() RETURNS INT READS SQL DATA RETURN (SELECT SUM(qty) FROM shelf)")
		far, _ := db.Schema(t, stockDDL, "CREATE VIEW namesake AS SELECT * FROM stock",
			"CREATE VIEW report AS SELECT "+shop+".units() AS n", "CREATE PROCEDURE nightly() CALL "+shop+".clear()")
		pool := testbed.Open(t, db.DSN(db.Addr, "", ""))
		pool.SetMaxOpenConns(1)
		exec(t, pool, "SET sql_mode = 'ANSI_QUOTES'")
		exec(t, pool, `CREATE PROCEDURE `+shop+`.quoted() DELETE FROM "stock"`)

		cat := loadStored(t, adminPool(t, db), shop)
		views, _ := within(cat.Views, shop, far)
		wantEqual(t, views, []string{"report", "shelf"})
		names, routines := within(cat.Routines, shop, far)
		wantEqual(t, names, []string{"clear", "nightly", "quoted", "units"})
		if !strings.HasSuffix(routines["clear"].SQL, body) || routines["quoted"].Mode != "ANSI_QUOTES" {
			t.Errorf("got %+v", routines)
		}
		_, again := within(loadStored(t, adminPool(t, db), shop).Routines, shop, far)
		wantEqual(t, again, routines)
	})
}

func TestAViewHasItsOwnColumnNames(t *testing.T) {
	testbed.Each(t, func(t *testing.T, db *testbed.Database) {
		shop, conn := db.Schema(t, stockDDL,
			"CREATE VIEW plain (qty, `a``b`) AS SELECT DISTINCT id, qty FROM stock WHERE 'it''s, \\\\' <> ''",
			"CREATE VIEW joined (qty, `a``b`) AS SELECT id, qty + 1 FROM stock UNION SELECT 1, 2",
			"CREATE VIEW nested (qty, `a``b`) AS (SELECT id, qty FROM stock LIMIT 1) UNION (SELECT 1, 2)",
			"CREATE VIEW common (qty, `a``b`) AS WITH c (x, y) AS (SELECT * FROM stock) SELECT x, y FROM c",
			"CREATE VIEW both_forms (qty, `a``b`) AS WITH c AS (SELECT * FROM stock) (SELECT id, qty FROM c LIMIT 1) UNION SELECT 1, 2",
			"CREATE VIEW ordered (qty, `a``b`) AS SELECT id, qty AS n FROM stock ORDER BY id",
			"CREATE VIEW scalar (qty, `a``b`) AS SELECT 1, (SELECT MAX(qty) FROM stock)")
		names, views := within(loadStored(t, adminPool(t, db), shop).Views, shop)
		wantEqual(t, len(names), 7)
		for _, view := range views {
			rows, err := conn.Query(view.SQL)
			if err != nil {
				t.Fatalf("%s: %v", view.SQL, err)
			}
			if columns, _ := rows.Columns(); !slices.Equal(columns, []string{"qty", "a`b"}) || view.Columns != nil {
				t.Errorf("%+v returns %q", view, columns)
			}
			_ = rows.Close()
		}
	})
}

func TestAHiddenViewIsKnownByItsColumns(t *testing.T) {
	testbed.Each(t, func(t *testing.T, db *testbed.Database) {
		shop, conn := db.Schema(t, stockDDL, "CREATE VIEW shelf AS SELECT id, qty AS QTY FROM stock",
			"CREATE VIEW ids AS SELECT id FROM stock", "CREATE PROCEDURE clear() DELETE FROM stock")
		_, pool := accountWith(t, db, conn, "SELECT, EXECUTE ON "+shop+".*")
		cat := loadStored(t, pool, shop)
		wantEqual(t, cat.Views, []schema.Stored{{Name: rules.TableName{Schema: shop, Name: "shelf"}, Columns: []string{"id", "QTY"}}})
		wantEqual(t, cat.Routines, nil)

		routines := "SHOW_ROUTINE ON *.*"
		if db.Flavor == testbed.MariaDB {
			routines = "SELECT ON mysql.proc"
		}
		_, pool = accountWith(t, db, conn, "SELECT, SHOW VIEW ON "+shop+".*", routines)
		cat = loadStored(t, pool, shop)
		views, _ := within(cat.Views, shop)
		wantEqual(t, views, []string{"ids", "shelf"})
		if _, found := within(cat.Routines, shop); !strings.HasPrefix(found["clear"].SQL, "CREATE") {
			t.Errorf("with the manual's grants, got %+v", found)
		}
	})
}

func TestARenamedTableIsFollowed(t *testing.T) {
	testbed.Each(t, func(t *testing.T, db *testbed.Database) {
		shop, conn := db.Schema(t, stockDDL, "CREATE TABLE wider (id INT, qty INT, n INT)", "CREATE TABLE narrower (id INT)",
			"CREATE VIEW lookalike AS SELECT 1 AS id, 2 AS qty")
		pool := adminPool(t, db)
		cat := load(t, pool, shop, "stock")
		for _, step := range []struct {
			ddl    string
			search bool
			want   []string
		}{
			{"DO 0", true, nil},
			{"RENAME TABLE stock TO old", false, []string{"old"}},
			{"CREATE TABLE copy (qty INT, ID INT)", false, []string{"old"}},
			{"DO 0", true, []string{"copy", "old"}},
			{"ALTER TABLE old ADD extra INT", true, []string{"copy", "old"}},
			{"RENAME TABLE old TO older", false, []string{"copy", "older"}},
			{"RENAME TABLE older TO stock", false, nil},
			{"DROP TABLE stock", false, nil},
		} {
			exec(t, conn, step.ddl)
			earlier := cat
			cat = load(t, pool, shop, "stock")
			if err := catalog.AddRenamed(t.Context(), pool, cat, earlier, step.search); err != nil {
				t.Fatal(err)
			}
			var got []string
			for _, table := range cat.Renamed[rules.TableName{Schema: shop, Name: "stock"}] {
				got = append(got, table.Name.Name)
			}
			if !slices.Equal(got, step.want) || step.want == nil && cat.Renamed != nil {
				t.Errorf("after %s: got %q, want %q", step.ddl, got, step.want)
			}
		}
	})
}
