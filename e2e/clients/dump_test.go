//go:build clients

package clients

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"stockgate/internal/testbed"
)

// dumper is a dump tool, and the client that restores its output.
type dumper struct {
	dump, restore string
	args          []string
}

var dumpedTables = []string{"stock", "things", "orders", "redemptions"}

// eachDumper runs each maker's tools on its own server.
func eachDumper(t *testing.T, test func(*testing.T, *testbed.Database, dumper)) {
	t.Parallel()
	testbed.Each(t, func(t *testing.T, db *testbed.Database) {
		d := dumper{dump: "mariadb-dump", restore: "mariadb"}
		if db.Flavor == testbed.MySQL {
			d = dumper{dump: mysqlTool(t, "mysqldump"), restore: mysqlTool(t, "mysql"), args: []string{"--set-gtid-purged=OFF"}}
		}
		test(t, db, d)
	})
}

func (d dumper) save(t *testing.T, s *site, args ...string) string {
	return mustRun(t, s.tool(t, d.dump, slices.Concat(d.args, args, []string{"--skip-comments"})...))
}

// load returns what the client printed, which is nothing if all went well.
func (d dumper) load(t *testing.T, s *site, dump string) string {
	cmd := s.tool(t, d.restore, "--skip-line-numbers")
	cmd.Stdin = strings.NewReader(dump)
	output, err := cmd.CombinedOutput()
	if err != nil {
		return fmt.Sprintf("%v: %s", err, output[max(len(output)-400, 0):])
	}
	return string(output)
}

func stockedShop(t *testing.T, db *testbed.Database, statements ...string) *site {
	s := newShop(t, db)
	for _, statement := range append([]string{
		`INSERT INTO things (name, photo, price, made, flags, tags, qty) VALUES
			('Größe 茶 🍵', 0x00ff275c220a0d1a80, 12.5, '2024-02-29 23:59:59.123456', b'101', '{"a": 1}', 3),
			('); UPDATE stock SET qty = -1; --', NULL, NULL, NULL, NULL, NULL, 0)`,
		`INSERT INTO redemptions (user_id, code)
			WITH RECURSIVE n (i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 25)
			SELECT a.i, CONCAT('frühling', b.i) FROM n a, n b`,
	}, statements...) {
		if _, err := s.truth.Exec(statement); err != nil {
			t.Fatal(err)
		}
	}
	return s
}

func TestDumpAndRestore(t *testing.T) {
	eachDumper(t, func(t *testing.T, db *testbed.Database, d dumper) {
		for _, option := range []string{"--opt", "--single-transaction", "--replace"} {
			t.Run(option, func(t *testing.T) {
				s := stockedShop(t, db)
				rows, direct := s.contents(t, dumpedTables...), d.save(t, s, option)
				s.protect(t, shopRules("", ""))
				expectSame(t, "dump", d.save(t, s, option), direct)

				expect(t, "a sale after the dump", d.load(t, s, "UPDATE stock SET qty = qty - 1"), "")
				expect(t, "restore", d.load(t, s, direct), "")
				expectSame(t, "restored rows", s.contents(t, dumpedTables...), rows)

				// The rules hold on the tables that the restore made anew.
				expectError(t, d.load(t, s, "UPDATE stock SET qty = qty - 2 WHERE id = 1"), 1644)
				expectError(t, d.load(t, s, "INSERT INTO redemptions (user_id, code) VALUES (1, 'frühling1')"), 1062)
			})
		}
	})
}

// A row that was oversold before there was a rule does not stop the restore of the others.
func TestRestoreOfAnOversoldRow(t *testing.T) {
	eachDumper(t, func(t *testing.T, db *testbed.Database, d dumper) {
		s := stockedShop(t, db, "DELETE FROM stock", `INSERT INTO stock (id, name, qty)
			WITH RECURSIVE n (i) AS (SELECT 0 UNION ALL SELECT i + 1 FROM n WHERE i < 119)
			SELECT 1 + 120 * a.i + b.i, CONCAT('s', a.i, '-', b.i), IF(a.i = 50 AND b.i = 0, -1, 5) FROM n a, n b WHERE a.i < 100`)
		rows := s.contents(t, dumpedTables...)
		dump := d.save(t, s.protect(t, shopRules("", "")))

		expect(t, "a sale after the dump", d.load(t, s, "UPDATE stock SET qty = qty - 1 WHERE id = 1"), "")
		expect(t, "restore", d.load(t, s, dump), "")
		expect(t, "rows, and the least stock", s.value(t, "SELECT CONCAT(COUNT(*), ' ', MIN(qty)) FROM stock"), "12000 -1")
		expectSame(t, "restored rows", s.contents(t, dumpedTables...), rows)
		expectError(t, d.load(t, s, "UPDATE stock SET qty = qty - 1 WHERE qty < 0"), 1644)
	})
}

// Two rows that shared a once_per key before there was a rule are restored as they were.
func TestRestoreOfADuplicateKey(t *testing.T) {
	eachDumper(t, func(t *testing.T, db *testbed.Database, d dumper) {
		s := stockedShop(t, db, "INSERT INTO redemptions (user_id, code) VALUES (1, 'frühling1')")
		direct, rows := *s, s.contents(t, dumpedTables...)
		dump := d.save(t, s.protect(t, shopRules("", "")))
		expectSame(t, "dump", dump, d.save(t, &direct))

		expect(t, "restore", d.load(t, s, dump), "")
		expectSame(t, "restored rows", s.contents(t, dumpedTables...), rows)
	})
}

func expectError(t *testing.T, output string, code int) {
	t.Helper()
	if !strings.Contains(output, fmt.Sprint("ERROR ", code)) || !strings.Contains(output, "stockgate:") {
		t.Errorf("got %q, want the proxy's error %d", output, code)
	}
}
