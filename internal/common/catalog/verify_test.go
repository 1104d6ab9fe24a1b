package catalog_test

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"stockgate/internal/common/catalog"
	"stockgate/internal/common/config"
	"stockgate/internal/common/database"
	"stockgate/internal/testbed"
	"stockgate/rules"
)

// verify checks rules that stand on lines 2 and on. In them and in the problems, DB stands for the schema.
func verify(t *testing.T, pool *database.Pool, schema string, protect ...string) []string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "c.yaml")
	text := strings.ReplaceAll("protect:\n- "+strings.Join(protect, "\n- "), "DB", schema)
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	cfg, err := config.Load(path)
	if err != nil {
		t.Fatal(err)
	}
	var names []rules.TableName
	for _, rule := range cfg.Rules {
		names = append(names, rule.Table)
	}
	cat, err := catalog.Load(t.Context(), pool, names)
	if err != nil {
		t.Fatal(err)
	}
	err = catalog.Verify(t.Context(), pool, cfg, cat)
	problems, ok := errors.AsType[config.Problems](err)
	if err != nil && !ok {
		t.Fatal(err)
	}
	var got []string
	for _, p := range problems {
		got = append(got, fmt.Sprintf("%d: %s", p.Line, strings.ReplaceAll(p.Cause, schema, "DB")))
	}
	return got
}

func wantProblems(t *testing.T, got []string, prefixes ...string) {
	t.Helper()
	same := len(got) == len(prefixes)
	for i := 0; same && i < len(got); i++ {
		same = strings.HasPrefix(got[i], prefixes[i])
	}
	if !same {
		t.Errorf("\n got %s\nwant %s", strings.Join(got, "\n     "), strings.Join(prefixes, "\n     "))
	}
}

var shop = []string{
	`CREATE TABLE stock (id INT PRIMARY KEY, qty INT, cap INT, price DECIMAL(8,2), weight DOUBLE, meta LONGTEXT,
		seen DATE, flags BIT(2), stamp TIMESTAMP NULL ON UPDATE CURRENT_TIMESTAMP, twice INT AS (qty * 2))`,
	"CREATE TABLE heap (qty INT)",
	"CREATE VIEW shelf AS SELECT * FROM stock",
}

func TestVerify(t *testing.T) {
	testbed.Each(t, func(t *testing.T, db *testbed.Database) {
		schema, _ := db.Schema(t, shop...)
		pool := adminPool(t, db)
		wantProblems(t, verify(t, pool, schema,
			"{table: DB.stock, column: QTY, max: 'NULLIF(cap, 0)', version: Cap, step: -1}",
			"{table: DB.stock, column: price, step: -0.25, min: -cap}",
			"{table: DB.stock, column: weight, step: 0.001}",
			`{table: DB.stock, column: meta, where: "seen > '2020-01-01' OR id = 1"}`,
			"{table: DB.stock, state: seen}",
			"{table: DB.stock, once_per: [id, seen]}"))

		const missing = ` does not exist, or the account "stockgate" has no grant on it; did you mean `
		for _, c := range []struct{ rule, want string }{
			{"table: DBx.stock, column: qty", `table: the database "DBx"` + missing + `"DB"?`},
			{"table: DB.stok, column: qty", `table: the table "DB.stok"` + missing + `"stock"?`},
			{"table: DB.STOCK, column: qty", `table: the table "DB.STOCK"` + missing + `"stock"?`},
			{"table: DB.shelf, column: qty", `table: "DB.shelf" is a view`},
			{"table: DB.heap, column: qty", `table: "DB.heap" has no primary key`},
			{"table: DB.stock, column: qyt", `column: "DB.stock" has no column "qyt"; did you mean "qty"?`},
			{"table: DB.stock, column: seen", `column: "seen" is of type DATE`},
			{"table: DB.stock, state: flags", `state: "flags" is of type BIT`},
			{"table: DB.stock, state: stamp", `state: "stamp" is ON UPDATE CURRENT_TIMESTAMP`},
			{"table: DB.stock, state: sen", `state: "DB.stock" has no column "sen"; did you mean "seen"?`},
			{"table: DB.stock, state: ID", `state: "id" is part of the primary key`},
			{"table: DB.stock, column: twice", `column: "twice" is a generated column`},
			{"table: DB.stock, column: ID", `column: "id" is part of the primary key`},
			{"table: DB.stock, column: qty, version: revision", `version: "DB.stock" has no column "revision"; the choices are`},
			{"table: DB.stock, column: qty, step: -0.5", `step: "qty" cannot change by -0.5`},
			{"table: DB.stock, column: qty, max: non", `max: "DB.stock" has no column "non"; did you mean "none"?`},
			{"table: DB.stock, column: qty, where: cep = 1", `where: "DB.stock" has no column "cep"; did you mean "cap"?`},
			{"table: DB.stock, column: qty, max: '1,000'", "max: "},
			{"table: DB.stock, column: qty, max: SUM(cap)", "max: "},
			{"table: DB.stock, column: qty, max: (SELECT x FROM absent)", "max: "},
			{"table: DB.stock, column: qty, max: '@cap'", "max: "},
			{"table: DB.stock, column: qty, where: RAND() > 0", "where: "},
			{"table: DB.stock, column: qty, where: '1) OR (1'", "where: "},
			{"table: DB.stock, column: qty, min: 'cap +'", "min: "},
			{"table: DB.stock, column: qty, min: 'ABS(1, 2)'", "min: "},
			{"table: DB.stock, once_per: [id, sen]", `once_per: "DB.stock" has no column "sen"; did you mean "seen"?`},
			{"table: DB.stock, column: cap, max: twice + 1", `max: "twice" is a generated column`},
			{"table: DB.stock, once_per: [cap], where: twice > 0", `where: "twice" is a generated column`},
			{"table: DB.stock, once_per: [twice]", `once_per: "twice" is a generated column`},
		} {
			wantProblems(t, verify(t, pool, schema, "{"+c.rule+"}"), "2: "+c.want)
		}
		wantProblems(t, verify(t, pool, schema, "table: DB.heap\n  column: n\n  max: m", "table: DB.x\n  column: n"),
			"2: table:", "3: column:", "4: max:", "5: table:")
	})
}

func TestVerifyNamesMissingGrants(t *testing.T) {
	testbed.Each(t, func(t *testing.T, db *testbed.Database) {
		schema, conn := db.Schema(t, shop...)
		const partly = `2: table: the account "stockgate" may not read all of "DB.stock"`
		for grant, want := range map[string][]string{
			"SELECT ON stock":           nil,
			"USAGE ON *.*":              {`2: table: the database "DB" does not exist, or the account`},
			"SELECT ON heap":            {`2: table: the table "DB.stock" does not exist, or the account`},
			"INSERT ON stock":           {partly},
			"SELECT (id, qty) ON stock": {partly},
		} {
			_, pool := accountWith(t, db, conn, grant)
			wantProblems(t, verify(t, pool, schema, "{table: DB.stock, column: qty}"), want...)
		}
	})
}
