package e2e

import (
	"encoding/binary"
	"fmt"
	"math"
	"strings"
	"testing"

	"github.com/go-mysql-org/go-mysql/mysql"

	"stockgate/internal/serving/wire"
	"stockgate/internal/testbed"
)

// The proxy saves round trips by guessing settings and by keeping statements. None of that may show.

func eachAutoShop(t *testing.T, test func(t *testing.T, shop *rawShop)) {
	testbed.Each(t, func(t *testing.T, db *testbed.Database) {
		shop := newRawShop(t, db)
		shop.mode = "auto"
		test(t, shop.serve(t, testbed.ProxyConfig{}))
	})
}

// teach leaves the proxy with the default settings as its guess.
func (s *rawShop) teach(t *testing.T) {
	c := s.client(t)
	c.run("UPDATE stock SET qty = qty WHERE id = 3")
	c.leave()
}

// awaitRowLock sends what is posted, and returns once that is running in the server, where it will block.
func (c *rawClient) awaitRowLock() {
	must(c.t, c.Flush())
	eventually(c.t, patience, "the statement to reach the server", func() bool {
		var running bool
		must(c.t, c.shop.direct.QueryRow("SELECT COUNT(*) > 0 FROM information_schema.processlist WHERE id = ? AND info LIKE '%FOR UPDATE' AND state LIKE 'statistics'", c.id).Scan(&running))
		return running
	})
}

func TestAWrongGuessKeepsADeadlock(t *testing.T) {
	eachAutoShop(t, func(t *testing.T, shop *rawShop) {
		for _, addr := range []string{shop.db.Addr, shop.addr} {
			shop.restock(t)
			shop.teach(t)
			app, rival := shop.connect(t, addr, rawCapabilities), shop.connect(t, shop.db.Addr, rawCapabilities)
			rival.run("BEGIN", "UPDATE stock SET note = 'rival'", "UPDATE plain SET note = 'rival' WHERE id = 2")
			app.run("SET NAMES latin1", "BEGIN", "UPDATE plain SET note = 'order' WHERE id = 1")
			rival.postQuery("SELECT id FROM plain WHERE id = 1 FOR UPDATE")
			rival.postQuery("ROLLBACK")
			rival.awaitRowLock()
			read := app.query("SELECT qty FROM stock WHERE id = 1 FOR UPDATE")
			if !strings.HasPrefix(read.text, "error 1213") {
				app.run("UPDATE stock SET qty = qty - 1 WHERE id = 1", "COMMIT")
				t.Errorf("proxied %t: the read gave %q, COMMIT succeeded, and the order and the stock are %q", addr == shop.addr, read.text,
					app.query("SELECT plain.note, stock.qty FROM plain JOIN stock USING (id) WHERE id = 1").text)
			}
			app.leave()
		}
	})
}

func TestAWrongGuessKeepsAKill(t *testing.T) {
	eachAutoShop(t, func(t *testing.T, shop *rawShop) {
		for _, addr := range []string{shop.db.Addr, shop.addr} {
			shop.teach(t)
			app, rival := shop.connect(t, addr, rawCapabilities), shop.connect(t, shop.db.Addr, rawCapabilities)
			rival.run("BEGIN", "UPDATE stock SET note = 'rival'")
			app.run("SET NAMES latin1")
			app.postQuery("SELECT qty FROM stock WHERE id = 1 FOR UPDATE")
			app.awaitRowLock()
			shop.connect(t, addr, rawCapabilities).run(fmt.Sprint("KILL QUERY ", app.id))
			if got := app.reply().text; !strings.HasPrefix(got, "error 1317") {
				t.Errorf("proxied %t: the killed read gave %q", addr == shop.addr, got)
			}
			rival.leave()
		}
	})
}

func TestAWrongGuessRunsAnUnprotectedReadOnce(t *testing.T) {
	eachAutoShop(t, func(t *testing.T, shop *rawShop) {
		shop.connect(t, shop.db.Addr, rawCapabilities).run("USE $other", "RENAME TABLE stock TO base", "CREATE TABLE hits (n INT)",
			"CREATE FUNCTION hit() RETURNS INT DETERMINISTIC BEGIN INSERT INTO hits VALUES (1); RETURN 1; END",
			"CREATE VIEW stock AS SELECT id, qty + hit() AS qty FROM base")
		var hits []string
		for _, addr := range []string{shop.db.Addr, shop.addr} {
			shop.teach(t)
			app := shop.connect(t, addr, rawCapabilities)
			app.run("USE $other", "DELETE FROM hits", "SELECT qty FROM stock WHERE id = 1")
			hits = append(hits, app.query("SELECT COUNT(*) FROM hits").text)
		}
		if hits[0] != hits[1] {
			t.Errorf("direct %s, proxied %s", hits[0], hits[1])
		}
	})
}

func TestAWrongGuessKeepsTheNextTransactionsLevel(t *testing.T) {
	eachAutoShop(t, func(t *testing.T, shop *rawShop) {
		rival := shop.connect(t, shop.db.Addr, rawCapabilities)
		rival.run("BEGIN", "UPDATE stock SET qty = 7 WHERE id = 1")
		defer rival.leave()
		for _, addr := range []string{shop.db.Addr, shop.addr} {
			shop.teach(t)
			app := shop.connect(t, addr, rawCapabilities)
			app.run("SET NAMES latin1", "SET TRANSACTION ISOLATION LEVEL READ UNCOMMITTED")
			if got := app.query("SELECT qty FROM stock WHERE id = 1").text; got != "7" {
				t.Errorf("proxied %t: %s", addr == shop.addr, got)
			}
		}
	})
}

func TestSettingsInWideCharacterSets(t *testing.T) {
	eachAutoShop(t, func(t *testing.T, shop *rawShop) {
		for _, set := range []string{"character_set_connection = utf16", "character_set_results = NULL", "character_set_connection = utf32", "NAMES binary", "sql_mode = ''", "sql_mode = 'ANSI'"} {
			t.Run(set, func(t *testing.T) {
				shop.teach(t)
				shop.compareOn(t, "stock", 0, func(c *rawClient) {
					c.run("SET " + set)
					c.query("SELECT qty FROM $t WHERE id = 1")
					c.query("UPDATE $t SET qty = 9 WHERE id = 1")
					c.run("SET NAMES utf8mb4")
				})
			})
		}
	})
}

func TestAKeptStatementForgetsItsParametersTypes(t *testing.T) {
	double := wire.Param{Type: wire.Type{Code: mysql.MYSQL_TYPE_DOUBLE}, Value: binary.LittleEndian.AppendUint64(nil, math.Float64bits(1.5))}
	eachAutoShop(t, func(t *testing.T, shop *rawShop) {
		for name, play := range map[string]func(c *rawClient){
			"select": func(c *rawClient) {
				c.once("SELECT id, qty FROM $t WHERE sku = ?", rawInt(123))
				c.once("SELECT id, qty FROM $t WHERE sku = ?", rawText("tea"))
				c.once("SELECT id, qty FROM $t WHERE sku = ?", wire.Param{Type: wire.Type{Code: mysql.MYSQL_TYPE_NULL}, Null: true})
				c.once("SELECT id, qty FROM $t WHERE sku = ?", rawInt(123))
			},
			"update": func(c *rawClient) {
				c.once("UPDATE $t SET note = ? WHERE id = 1", rawInt(5))
				c.once("UPDATE $t SET note = ? WHERE id = 1", rawText("007"))
				c.query("SELECT note FROM $t WHERE id = 1")
				c.once("UPDATE $t SET note = ? WHERE id = 2", double)
				c.once("UPDATE $t SET note = ? WHERE id = 2", rawInt(9007199254740993))
				c.query("SELECT note FROM $t WHERE id = 2")
			},
			"digits": func(c *rawClient) {
				c.run("UPDATE $t SET sku = '0123' WHERE id = 1", "UPDATE $t SET sku = '123' WHERE id = 2", "UPDATE $t SET sku = '9' WHERE id = 3")
				c.once("UPDATE $t SET note = 'x' WHERE sku = ?", rawInt(9))
				c.once("UPDATE $t SET note = 'x' WHERE sku = ?", rawText("123"))
			},
			"substitute": func(c *rawClient) {
				c.run("UPDATE $t SET sku = '0123' WHERE id = 1", "UPDATE $t SET sku = '123' WHERE id = 2", "UPDATE $t SET sku = '9' WHERE id = 3")
				c.once("UPDATE $t SET qty = qty - 1 WHERE sku = ?", rawInt(8))
				c.once("UPDATE $t SET qty = qty - 1 WHERE sku = ?", rawText("123"))
			},
			"variable": func(c *rawClient) {
				c.query("SELECT @v := 1")
				c.once("SELECT @v, qty FROM $t WHERE id = 1")
				c.query("SELECT @v := 'abc'")
				c.once("SELECT @v, qty FROM $t WHERE id = 1")
			},
		} {
			t.Run(name, func(t *testing.T) { shop.compareOn(t, "stock", 0, play) })
		}
	})
}

func TestAKeptStatementFollowsOtherTables(t *testing.T) {
	eachAutoShop(t, func(t *testing.T, shop *rawShop) {
		const sql = "SELECT s.qty, x.n FROM $t s JOIN extra x USING (id)"
		t.Run("dropped", func(t *testing.T) {
			shop.compareOn(t, "stock", 0, func(c *rawClient) {
				c.behindItsBack("CREATE TABLE extra (id INT, n INT)")
				c.once(sql)
				c.behindItsBack("DROP TABLE extra")
				c.do(mysql.COM_STMT_PREPARE, []byte(c.expand(sql))...)
			})
		})
		t.Run("temporary", func(t *testing.T) {
			shop.compareOn(t, "stock", 0, func(c *rawClient) {
				c.once("SELECT id, note FROM $t WHERE id = 2")
				c.run("CREATE TEMPORARY TABLE $t (id INT, note INT)", "INSERT INTO $t (id, note) VALUES (2, 77)")
				c.once("SELECT id, note FROM $t WHERE id = 2")
				c.run("DROP TEMPORARY TABLE $t")
			})
		})
	})
}

func TestKeptStatementsGiveWayAtTheServersLimit(t *testing.T) {
	db, err := testbed.StartDatabase(t.Context(), testbed.MariaDB)
	must(t, err)
	t.Cleanup(func() { _ = db.Stop() })
	shop := newRawShop(t, db)
	shop.mode = "auto"
	shop = shop.serve(t, testbed.ProxyConfig{})
	_, err = shop.direct.Exec("SET GLOBAL max_prepared_stmt_count = 4")
	must(t, err)
	shop.compareOn(t, "stock", 0, func(c *rawClient) {
		for i := range 4 {
			c.once(fmt.Sprint("SELECT sku FROM $t WHERE id = ", i))
		}
		c.do(mysql.COM_STMT_PREPARE, []byte("SELECT id FROM plain")...)
	})
}

func TestAGuessedReadEndsARestore(t *testing.T) {
	eachAutoShop(t, func(t *testing.T, shop *rawShop) {
		shop.teach(t)
		app := shop.client(t)
		app.run("TRUNCATE TABLE stock")
		app.query("SELECT qty FROM stock WHERE id = 1").want("no rows")
		app.query("INSERT INTO stock (id, qty) VALUES (1, -5)").want(rawRefused)
	})
}
