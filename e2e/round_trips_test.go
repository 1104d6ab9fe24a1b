package e2e

import (
	"fmt"
	"strings"
	"testing"

	"github.com/go-mysql-org/go-mysql/mysql"

	"stockgate/internal/serving/wire"
	"stockgate/internal/testbed"
	"stockgate/internal/testbed/relay"
)

// farShop has a relay between its proxy and the server, which counts the round trips of the app's connections.
type farShop struct {
	*rawShop
	network *relay.Relay
}

func newFarShop(t *testing.T, db *testbed.Database) farShop {
	shop, network := newRawShop(t, db), relay.For(t, db.Addr)
	shop.mode = "auto"
	network.CountOnly(shop.account)
	_, err := shop.direct.Exec("UPDATE stock SET qty = 1000")
	must(t, err)
	return farShop{shop.serve(t, testbed.ProxyConfig{Backend: network.Addr}), network}
}

func (s farShop) wantTrips(t *testing.T, what string, want int, do func()) {
	t.Helper()
	before := s.network.Trips()
	do()
	if got := s.network.Trips() - before; got != want {
		t.Errorf("%s took %d round trips, want %d", what, got, want)
	}
}

// once prepares a statement, runs it and closes it, as many drivers do.
func (c *rawClient) once(sql string, params ...wire.Param) *rawReply {
	c.t.Helper()
	statement := c.prepare(sql)
	defer c.post(mysql.COM_STMT_CLOSE, statement.handle())
	return statement.execute(params...)
}

// The manual lists these figures.
func TestRoundTripsOfText(t *testing.T) {
	testbed.Each(t, func(t *testing.T, db *testbed.Database) {
		shop := newFarShop(t, db)
		first := shop.client(t)
		shop.wantTrips(t, "the first read through a proxy", 2, func() { first.query("SELECT qty FROM stock WHERE id = 2").want("1000") })

		before := shop.network.Trips()
		shop.connect(t, shop.network.Addr, rawCapabilities)
		var c *rawClient
		shop.wantTrips(t, "a login", shop.network.Trips()-before, func() { c = shop.client(t) })
		for _, step := range []struct {
			sql, result string
			trips       int
		}{
			{"SET NAMES utf8mb4", "ok", 1},
			{"SELECT qty FROM stock WHERE id = 1", "1000", 1},
			{"UPDATE stock SET qty = 999 WHERE id = 1", "ok 1", 1},
			{"UPDATE stock SET qty = qty - 1 WHERE id = 1", "ok 1", 1},
			{"SET time_zone = '+01:00'", "ok", 1},
			{"BEGIN", "ok", 1},
			{"SELECT qty FROM stock WHERE sku = 'tea'", "998", 1},
			{"UPDATE stock SET qty = 997 WHERE id = 1", "ok 1", 1},
			{"COMMIT", "ok", 1},
			{"SET time_zone = '+02:00'", "ok", 1},
			{"UPDATE stock SET qty = qty - 1 WHERE id = 1", "ok 1", 2},
			{"UPDATE stock SET qty = qty - 1 WHERE sku = 'tea'", "ok 1", 2},
			{"INSERT INTO stock (id, qty) VALUES (5, 7)", "ok 1", 1},
			{"UPDATE stock SET qty = qty - 1000 WHERE id = 1", rawRefused, 2},
			{"SELECT qty FROM stock WHERE id = 1", "995", 1},
		} {
			shop.wantTrips(t, step.sql, step.trips, func() { c.query(step.sql).want(step.result) })
		}
	})
}

func TestRoundTripsOfPreparedStatements(t *testing.T) {
	testbed.Each(t, func(t *testing.T, db *testbed.Database) {
		shop, left := newFarShop(t, db), int64(1000)
		buy := func(c *rawClient) func() {
			return func() {
				c.once("SELECT qty FROM stock WHERE id = ?", rawInt(1)).want(fmt.Sprint(left))
				left--
				c.once("UPDATE stock SET qty = ? WHERE id = ?", rawInt(left), rawInt(1)).want("ok 1")
			}
		}
		shop.wantTrips(t, "the first purchase through a proxy", 5, buy(shop.client(t)))
		c := shop.client(t)
		shop.wantTrips(t, "a connection's first purchase", 4, buy(c))
		shop.wantTrips(t, "its next", 2, buy(c))
		c.query("SELECT qty FROM stock WHERE id = 1").want("997")
	})
}

// Each connection's first read is planned under the settings of the one before it.
func TestReadsUnderAWrongGuessOfTheSettings(t *testing.T) {
	testbed.Each(t, func(t *testing.T, db *testbed.Database) {
		shop := newRawShop(t, db)
		shop.mode = "auto"
		shop = shop.serve(t, testbed.ProxyConfig{})
		for _, setting := range []string{"DO 1", "USE $other", "DO 1", "SET sql_mode = 'ANSI_QUOTES'", "SET character_set_results = latin1",
			"SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED", "SET autocommit = 0", "DO 1"} {
			shop.compareOn(t, "stock", 0, func(c *rawClient) {
				c.run(setting)
				c.query("SELECT qty FROM stock WHERE sku = 'tea'").want("10")
				c.query("SELECT FOUND_ROWS(), ROW_COUNT()")
				c.run("UPDATE stock SET qty = 9 WHERE sku = 'tea'", "COMMIT")
			})
		}

		// The read of the unprotected table must be no base for a write to the protected one, and the other way round.
		for _, test := range []struct{ schema, id, want string }{{"$other", "2", "4"}, {"$shop", "3", "2"}} {
			_, err := shop.direct.Exec("UPDATE stock SET qty = 5")
			must(t, err)
			c := shop.client(t)
			c.run("USE "+test.schema, "SELECT qty FROM stock WHERE id = "+test.id)
			_, err = shop.direct.Exec("UPDATE stock SET qty = 3")
			must(t, err)
			c.run("UPDATE $shop.stock SET qty = 4 WHERE id = " + test.id)
			c.query("SELECT qty FROM $shop.stock WHERE id = " + test.id).want(test.want)
			c.leave()
		}
	})
}

func TestAClosedStatementIsPreparedAgainAsDirectly(t *testing.T) {
	testbed.Each(t, func(t *testing.T, db *testbed.Database) {
		shop := newRawShop(t, db)
		shop.mode = "auto"
		shop.serve(t, testbed.ProxyConfig{}).compare(t, rawOptions[:2], func(c *rawClient) {
			const read = "SELECT sku, qty FROM $t WHERE id = ?"
			for _, between := range []string{"DO 1", "BEGIN", "COMMIT", "SET NAMES latin1", "USE $other", "USE $shop"} {
				c.run(between)
				if between == "USE $other" && c.table == "plain" {
					continue
				}
				c.once(read, rawInt(1)).want("tea | 10")
				c.once(read, rawText("2")).want("jam | 5")
			}
			first, second := c.prepare(read), c.prepare(read)
			c.post(mysql.COM_STMT_CLOSE, first.handle())
			second.execute(rawInt(2)).want("jam | 5")

			c.run("ALTER TABLE $t MODIFY sku VARCHAR(30)")
			c.once(read, rawInt(1)).want("tea | 10")
			c.run("ALTER TABLE $t MODIFY sku VARCHAR(20)")
		})
	})
}

func TestAConnectionKeepsFewClosedStatements(t *testing.T) {
	testbed.Each(t, func(t *testing.T, db *testbed.Database) {
		shop := newFarShop(t, db)
		c := shop.client(t)
		for i := range 20 {
			c.once(fmt.Sprintf("SELECT qty, %d FROM stock WHERE id = ?", i), rawInt(1)).want(fmt.Sprint("1000 | ", i))
			c.once(fmt.Sprintf("SELECT qty, %d FROM stock WHERE sku = ?", i), rawText("tea")).want(fmt.Sprint("1000 | ", i))
		}
		var closed, prepared int
		status := c.query("SHOW SESSION STATUS WHERE Variable_name IN ('Com_stmt_close', 'Com_stmt_prepare')").text
		_, err := fmt.Sscanf(status, "Com_stmt_close | %d; Com_stmt_prepare | %d", &closed, &prepared)
		if err != nil || prepared-closed != 8 {
			t.Errorf("the server says %q, want 8 statements open; %v", status, err)
		}
	})
}

func TestALargeUpsertIsLookedAtOnlyIfItMustBe(t *testing.T) {
	upsert := func(last int) string {
		var tuples []string
		for id := 1; id < 200; id++ {
			tuples = append(tuples, fmt.Sprintf("(%d, 999)", id))
		}
		return fmt.Sprintf("INSERT INTO stock (id, qty) VALUES %s, (200, %d) ON DUPLICATE KEY UPDATE qty = VALUES(qty)", strings.Join(tuples, ", "), last)
	}
	testbed.Each(t, func(t *testing.T, db *testbed.Database) {
		shop := newFarShop(t, db)
		app, feed := shop.client(t), shop.client(t)
		app.query("SELECT qty FROM stock WHERE id = 1").want("1000")
		feed.run("UPDATE stock SET qty = qty - 10 WHERE id = 1")

		// The app's own read is the base of its upsert.
		app.run(upsert(5))
		app.query("SELECT qty FROM stock WHERE id IN (1, 2, 200) ORDER BY id").want("989; 999; 5")
		feed.query(upsert(-1)).want(rawRefused)
		shop.wantTrips(t, "a feed's upsert", 1, func() { feed.run(upsert(6)) })
		app.query("SELECT qty FROM stock WHERE id IN (1, 2, 200) ORDER BY id").want("999; 999; 6")
	})
}
