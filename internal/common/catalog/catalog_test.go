package catalog_test

import (
	"database/sql"
	"fmt"
	"reflect"
	"strings"
	"testing"
	"time"

	"stockgate/internal/common/catalog"
	"stockgate/internal/common/config"
	"stockgate/internal/common/database"
	"stockgate/internal/testbed"
	"stockgate/rules"
	"stockgate/rules/schema"
)

func TestMain(m *testing.M) { testbed.Main(m) }

func poolAs(t testing.TB, db *testbed.Database, user, password string) *database.Pool {
	pool := database.Open(config.Backend{Address: config.Address{Network: "tcp", Address: db.Addr}, User: user, Password: password}, 1)
	t.Cleanup(pool.Close)
	return pool
}

func adminPool(t testing.TB, db *testbed.Database) *database.Pool {
	return poolAs(t, db, db.User, db.Password)
}

// accountWith returns a pool for a new account with grants such as "SELECT ON a.b".
func accountWith(t *testing.T, db *testbed.Database, admin *sql.DB, grants ...string) (string, *database.Pool) {
	user := testbed.Name("u")
	exec(t, admin, "CREATE USER "+user+" IDENTIFIED BY 'pw'")
	t.Cleanup(func() { exec(t, admin, "DROP USER "+user) })
	for _, grant := range grants {
		exec(t, admin, "GRANT "+grant+" TO "+user)
	}
	return user, poolAs(t, db, user, "pw")
}

func exec(t testing.TB, conn *sql.DB, statement string) {
	t.Helper()
	if _, err := conn.Exec(statement); err != nil {
		t.Fatalf("%s: %v", statement, err)
	}
}

func load(t testing.TB, pool *database.Pool, dbName string, tables ...string) *schema.Catalog {
	t.Helper()
	var names []rules.TableName
	for _, table := range tables {
		names = append(names, rules.TableName{Schema: dbName, Name: table})
	}
	cat, err := catalog.Load(t.Context(), pool, names)
	if err != nil {
		t.Fatal(err)
	}
	return cat
}

func loadOne(t *testing.T, pool *database.Pool, dbName, table string) *schema.Table {
	t.Helper()
	found := load(t, pool, dbName, table).Tables[rules.TableName{Schema: dbName, Name: table}]
	if found == nil {
		t.Fatalf("the catalog lacks %s.%s", dbName, table)
	}
	return found
}

func wantEqual[T any](t *testing.T, got, want T) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Errorf("\n got %+v\nwant %+v", got, want)
	}
}

func TestDefinition(t *testing.T) {
	testbed.Each(t, func(t *testing.T, db *testbed.Database) {
		dbName, conn := db.Schema(t, `CREATE TABLE stock (
			id BIGINT UNSIGNED AUTO_INCREMENT, Code VARCHAR(20) COLLATE latin1_bin NOT NULL,
			qty DECIMAL(12,4) NOT NULL DEFAULT 0, weight DOUBLE, tag VARBINARY(8) INVISIBLE, seen DATETIME(3),
			twice INT AS (qty * 2),
			PRIMARY KEY (id, Code), UNIQUE a (tag, qty), UNIQUE b (qty, Code(3), weight), KEY c (Code(3), seen),
			KEY d (seen), FULLTEXT e (Code))`,
			"CREATE TABLE old (n INT) ENGINE=MyISAM")
		pool := adminPool(t, db)
		wantEqual(t, loadOne(t, pool, dbName, "stock"), &schema.Table{
			Name: rules.TableName{Schema: dbName, Name: "stock"},
			Columns: []schema.Column{
				{Name: "id", Kind: schema.Integer, Type: "bigint", Unsigned: true, AutoIncrement: true},
				{Name: "Code", Kind: schema.Text, Type: "varchar", Length: 20, Charset: "latin1", Collation: "latin1_bin"},
				{Name: "qty", Kind: schema.Decimal, Type: "decimal", Scale: 4, Default: "0.0000"},
				{Name: "weight", Kind: schema.Float, Type: "double", Default: "NULL", Nullable: true},
				{Name: "tag", Kind: schema.Binary, Type: "varbinary", Length: 8, Default: "NULL", Nullable: true, Invisible: true},
				{Name: "seen", Type: "datetime", Scale: 3, Default: "NULL", Nullable: true},
				{Name: "twice", Kind: schema.Integer, Type: "int", Nullable: true, Generated: true},
			},
			Key: []string{"id", "Code"},
			Indexes: []schema.Index{
				{Columns: []string{"id", "Code"}, Unique: true}, {Columns: []string{"tag", "qty"}, Unique: true},
				{Columns: []string{"qty"}}, {Columns: []string{"seen"}},
			},
			LooseKeys:     []schema.LooseKey{{Columns: []string{"qty", "Code", "weight"}}},
			Transactional: true, NoTriggers: true,
		})
		wantEqual(t, loadOne(t, pool, dbName, "old").Transactional, false)

		before := load(t, pool, dbName, "stock", "old")
		if s := before.Server; s.MariaDB != (db.Flavor == testbed.MariaDB) || s.Version < 80000 || s.FoldNames {
			t.Errorf("the server is %+v", s)
		}
		exec(t, conn, "INSERT INTO stock (Code) VALUES ('a')")
		wantEqual(t, load(t, pool, dbName, "old", "stock", "old"), before)
		exec(t, conn, "ALTER TABLE old ALTER n SET DEFAULT 1")
		wantEqual(t, loadOne(t, pool, dbName, "old").Columns[0].Default, "1")
	})
}

func TestIndexesOfOneServer(t *testing.T) {
	testbed.Each(t, func(t *testing.T, db *testbed.Database) {
		ddl := "CREATE TABLE t (id INT PRIMARY KEY, n INT, UNIQUE u (n, (id + 1)), KEY v ((n * 2)), KEY w (n, id) INVISIBLE)"
		if db.Flavor == testbed.MariaDB {
			ddl = `CREATE TABLE t (id INT PRIMARY KEY, n INT, KEY u (n), KEY w (n, id) IGNORED,
				s TIMESTAMP(6) AS ROW START, e TIMESTAMP(6) AS ROW END, PERIOD FOR SYSTEM_TIME (s, e)) WITH SYSTEM VERSIONING`
		}
		dbName, _ := db.Schema(t, ddl)
		table := loadOne(t, adminPool(t, db), dbName, "t")
		wantEqual(t, table.Key, []string{"id"})
		wantEqual(t, table.Indexes, []schema.Index{{Columns: []string{"id"}, Unique: true}, {Columns: []string{"n"}}})
	})
}

func TestDefaultsMeanTheSameInEverySession(t *testing.T) {
	definitions := []string{
		"INT DEFAULT -5", "INT(5) ZEROFILL DEFAULT 12", "DECIMAL(8,2) DEFAULT 1.5", "DOUBLE DEFAULT 1e-30", "YEAR DEFAULT 2020",
		"BIT(4) DEFAULT b'101'", "DATE DEFAULT '2020-01-02'", "TIME(2) DEFAULT '1:02:03'", "ENUM('2','1') DEFAULT '1'",
		"VARCHAR(9)", "VARCHAR(9) DEFAULT 'NULL'", "VARCHAR(9) DEFAULT ''", "VARCHAR(9) DEFAULT '007'", "VARCHAR(9) DEFAULT '0x41'",
		`VARCHAR(30) DEFAULT 'it''s \\ "é"\n\r\t\0\Z\\n'`, "VARCHAR(9) CHARSET latin1 DEFAULT 'é'", "VARCHAR(9) DEFAULT 'uuid()'",
		"VARBINARY(9) DEFAULT 'a''b'", "VARBINARY(9) DEFAULT ''", "BINARY(3) DEFAULT 'a'", "INT DEFAULT (1 + 2)",
		`VARCHAR(30) DEFAULT (CONCAT('a''é€\\', '', '\n'))`, `TEXT DEFAULT ('x''y')`,
		"DATETIME(3) DEFAULT CURRENT_TIMESTAMP(3) ON UPDATE CURRENT_TIMESTAMP(3)", "DATE DEFAULT (CURDATE() + INTERVAL 1 DAY)",
	}
	columns := make([]string, len(definitions))
	for i, definition := range definitions {
		columns[i] = fmt.Sprintf("c%d %s", i, definition)
	}
	testbed.Each(t, func(t *testing.T, db *testbed.Database) {
		dbName, conn := db.Schema(t, "CREATE TABLE t ("+strings.Join(columns, ",")+") CHARSET utf8mb4")
		table := loadOne(t, adminPool(t, db), dbName, "t")
		var values []string
		for _, column := range table.Columns {
			values = append(values, column.Default)
		}
		conn.SetMaxOpenConns(1)
		exec(t, conn, "SET timestamp = 1700000000")
		exec(t, conn, "INSERT INTO t () VALUES ()")
		for _, session := range []string{"sql_mode = ''", "NAMES sjis, sql_mode = 'ANSI,NO_BACKSLASH_ESCAPES'"} {
			exec(t, conn, "SET "+session)
			exec(t, conn, "INSERT INTO t SELECT "+strings.Join(values, ","))
		}
		for i, column := range table.Columns {
			var distinct int
			err := conn.QueryRow("SELECT COUNT(DISTINCT IFNULL(HEX(CONCAT(" + column.Name + ")), 'null')) FROM t").Scan(&distinct)
			if err != nil || distinct != 1 {
				t.Errorf("%s: %s gives another value (%v)", definitions[i], column.Default, err)
			}
		}
	})
}

func TestNamesAreExact(t *testing.T) {
	testbed.Each(t, func(t *testing.T, db *testbed.Database) {
		dbName, _ := db.Schema(t, "CREATE TABLE cafe (a INT)", "CREATE TABLE Cafe (b INT PRIMARY KEY)", "CREATE TABLE `café` (c INT)",
			"CREATE TABLE `a'.\\``%` (d INT)", "CREATE VIEW v AS SELECT * FROM cafe",
			"CREATE TRIGGER g BEFORE INSERT ON Cafe FOR EACH ROW SET NEW.b = 1")
		pool := adminPool(t, db)
		got := map[string]string{}
		for name, table := range load(t, pool, dbName, "cafe", "Cafe", "café", "a'.\\`%", "CAFE", "cafe ", "v", "absent", "😀").Tables {
			got[name.Name] = fmt.Sprint(len(table.Columns), table.Columns[0].Name, table.Key, table.NoTriggers)
		}
		wantEqual(t, got, map[string]string{"cafe": "1a[] true", "Cafe": "1b[b] false", "café": "1c[] true", "a'.\\`%": "1d[] true"})
		wantEqual(t, len(load(t, pool, dbName, "CAFE").Tables), 0)
		wantEqual(t, len(load(t, pool, strings.ToUpper(dbName), "cafe").Tables), 0)
	})
}

func TestServerThatFoldsNames(t *testing.T) {
	db, err := testbed.StartDatabase(t.Context(), testbed.MariaDB, "--lower-case-table-names=1")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = db.Stop() })
	dbName, _ := db.Schema(t, "CREATE TABLE Stock (id INT PRIMARY KEY, qty INT)")
	pool := adminPool(t, db)
	wantEqual(t, loadOne(t, pool, strings.ToUpper(dbName), "STOCK").Name, rules.TableName{Schema: dbName, Name: "stock"})
	wantProblems(t, verify(t, pool, dbName, "{table: DB.Stock, column: qty}", "{table: DB.STOCK, column: qty}"),
		"3: the rule on line 2 already covers")
}

func TestNoTriggersNeedsProof(t *testing.T) {
	testbed.Each(t, func(t *testing.T, db *testbed.Database) {
		dbName, conn := db.Schema(t, "CREATE TABLE plain (n INT)", "CREATE TABLE wired (n INT)",
			"CREATE TRIGGER g BEFORE UPDATE ON wired FOR EACH ROW SET NEW.n = 1")
		exact, pattern := "`"+strings.ReplaceAll(dbName, "_", `\_`)+"`.*", "`"+dbName[:len(dbName)-1]+"%`.*"
		for _, c := range []struct {
			grants []string
			proven bool
		}{
			{[]string{"SELECT ON " + exact}, false},
			{[]string{"SELECT ON " + exact, "TRIGGER ON wired"}, false},
			{[]string{"SELECT ON " + exact, "TRIGGER ON " + pattern}, false},
			{[]string{"SELECT ON " + exact, "TRIGGER ON plain", "TRIGGER ON wired"}, true},
			{[]string{"SELECT, TRIGGER ON " + exact}, true},
			{[]string{"SELECT, TRIGGER ON " + pattern}, true},
			{[]string{"SELECT, TRIGGER ON *.*"}, true},
		} {
			_, pool := accountWith(t, db, conn, c.grants...)
			plain, wired := loadOne(t, pool, dbName, "plain"), loadOne(t, pool, dbName, "wired")
			if plain.NoTriggers != c.proven || wired.NoTriggers {
				t.Errorf("%q: NoTriggers is %v without a trigger and %v with one", c.grants, plain.NoTriggers, wired.NoTriggers)
			}
		}
		for _, scope := range []string{exact, "wired"} {
			user, pool := accountWith(t, db, conn, "SELECT ON "+exact)
			loadOne(t, pool, dbName, "wired")
			exec(t, conn, "GRANT TRIGGER ON "+scope+" TO "+user)
			if loadOne(t, pool, dbName, "wired").NoTriggers {
				t.Errorf("after a grant on %s, an open connection missed the trigger", scope)
			}
		}
	})
}

func TestLoadDoesNotWaitForTableLocks(t *testing.T) {
	testbed.Each(t, func(t *testing.T, db *testbed.Database) {
		dbName, conn := db.Schema(t, "CREATE TABLE t (id INT PRIMARY KEY)")
		conn.SetMaxOpenConns(1)
		exec(t, conn, "LOCK TABLES t WRITE")
		defer exec(t, conn, "UNLOCK TABLES")
		pool := adminPool(t, db).With(database.Session{LockWait: time.Second})
		wantEqual(t, loadOne(t, pool, dbName, "t").Key, []string{"id"})
	})
}

func BenchmarkLoad100Tables(b *testing.B) {
	var names, ddl []string
	for i := range 100 {
		names = append(names, fmt.Sprint("t", i))
		ddl = append(ddl, "CREATE TABLE "+names[i]+` (id INT PRIMARY KEY, sku VARCHAR(20) UNIQUE, qty INT DEFAULT 0,
			a INT, b INT, c TEXT, d DATE, e DECIMAL(8,2), f VARCHAR(9) DEFAULT 'x', g INT, KEY (a, b))`)
	}
	for _, db := range testbed.Databases(b) {
		dbName, _ := db.Schema(b, ddl...)
		pool := adminPool(b, db)
		b.Run(string(db.Flavor), func(b *testing.B) {
			for b.Loop() {
				load(b, pool, dbName, names...)
			}
		})
	}
}
