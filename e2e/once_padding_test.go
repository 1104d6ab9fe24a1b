package e2e

import (
	"testing"

	"github.com/go-mysql-org/go-mysql/mysql"

	"stockgate/internal/testbed"
)

// A trailing space makes another once_per key exactly where it makes another key in a unique index.
func TestOncePerFollowsTheCollationsPadding(t *testing.T) {
	t.Parallel()
	testbed.Each(t, func(t *testing.T, db *testbed.Database) {
		noPad := map[testbed.Flavor]string{testbed.MySQL: "utf8mb4_0900_ai_ci", testbed.MariaDB: "utf8mb4_general_nopad_ci"}[db.Flavor]
		schema, _ := db.Schema(t,
			"CREATE TABLE exact (id INT PRIMARY KEY, email VARCHAR(20) COLLATE "+noPad+")",
			"CREATE TABLE padded (id INT PRIMARY KEY, email VARCHAR(20) COLLATE utf8mb4_general_ci)",
			"CREATE TABLE fixed (id INT PRIMARY KEY, email CHAR(20) COLLATE "+noPad+")",
			"INSERT INTO exact VALUES (1, 'ann'), (2, 'ann ')")
		var protect string
		for _, table := range []string{"exact", "padded", "fixed"} {
			protect += "- {table: " + schema + "." + table + ", once_per: [email]}\n"
		}
		proxy := testbed.ProxyFor(t, testbed.ProxyConfig{Database: db, Store: "local", Protect: protect})
		app := testbed.Open(t, db.DSN(proxy.Addr, schema, ""))
		for _, step := range []struct {
			statement string
			code      uint16
		}{
			{"UPDATE exact SET email = TRIM(email) WHERE id = 2", mysql.ER_DUP_ENTRY},
			{"INSERT INTO exact VALUES (3, 'bob'), (4, 'bob ')", 0},
			{"INSERT INTO padded VALUES (1, 'bob'), (2, 'bob ')", mysql.ER_DUP_ENTRY},
			{"INSERT INTO padded VALUES (1, 'ann ')", 0},
			{"UPDATE padded SET email = TRIM(email) WHERE id = 1", 0},
			{"INSERT INTO fixed VALUES (1, 'bob'), (2, 'bob ')", mysql.ER_DUP_ENTRY},
		} {
			if _, err := app.Exec(step.statement); step.code == 0 && err != nil || step.code != 0 && !isRefusal(err, step.code) {
				t.Errorf("%s: got %v, want the code %d", step.statement, err, step.code)
			}
		}
	})
}
