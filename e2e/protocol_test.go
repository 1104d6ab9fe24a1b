package e2e

import (
	"bytes"
	"fmt"
	"math"
	"strings"
	"testing"

	"github.com/go-mysql-org/go-mysql/mysql"

	"stockgate/internal/serving/wire"
	"stockgate/internal/testbed"
)

// rawFeature is one part of the protocol. Reads that leave out the key make the
// proxy add hidden columns. Row 3 has nothing left to take.
type rawFeature struct {
	name string
	// same must get the same packets through the proxy as directly.
	same func(c *rawClient)
	// guarded shows that the rules hold.
	guarded func(c *rawClient)
}

var rawProcedures = []string{
	"CREATE PROCEDURE report(IN n INT, OUT twice INT) BEGIN SELECT n; SELECT sku FROM plain ORDER BY id; SET twice = 2 * n; END",
	"CREATE PROCEDURE fails() BEGIN SELECT 1; SIGNAL SQLSTATE '45000'; END",
	"CREATE PROCEDURE commits() COMMIT",
	`CREATE PROCEDURE walks() BEGIN DECLARE n INT; DECLARE c CURSOR FOR SELECT id FROM plain ORDER BY id;
		OPEN c; SELECT 'open'; FETCH c INTO n; SELECT n; CLOSE c; SELECT 'closed'; END`,
}

func TestProtocolFeatures(t *testing.T) {
	eachRawMode(t, func(t *testing.T, shop *rawShop) {
		shop.serve(t, testbed.ProxyConfig{}).try(t, rawOptions, rawFeatures)
	})
}

// The other modes take no locks at a read, so they send other statements of their own.
func TestProtocolInOtherModes(t *testing.T) {
	testbed.Each(t, func(t *testing.T, db *testbed.Database) {
		t.Parallel()
		shop := newRawShop(t, db, rawProcedures...)
		for _, shop.mode = range []string{"rewrite", "observe"} {
			served := shop.serve(t, testbed.ProxyConfig{})
			for _, feature := range rawFeatures {
				if feature.same != nil {
					t.Run(shop.mode+"/"+feature.name, func(t *testing.T) { served.compareOn(t, "stock", rawOptions[1], feature.same) })
				}
			}
		}
	})
}

func (s *rawShop) try(t *testing.T, options []uint32, features []rawFeature) {
	for _, feature := range features {
		if feature.same != nil {
			t.Run(feature.name+"/same", func(t *testing.T) { s.compare(t, options, feature.same) })
		}
		if feature.guarded != nil {
			t.Run(feature.name+"/guarded", func(t *testing.T) { s.guard(t, feature.guarded) })
		}
	}
}

const (
	rawTake     = "UPDATE $t SET qty = qty - 1 WHERE id = 1"
	rawOversell = "UPDATE $t SET qty = qty - 1 WHERE id = 3"
	rawReadJSON = "SELECT JSON_ARRAY(sku), qty FROM $t WHERE sku = 'tea'"
)

var rawFeatures = []rawFeature{
	{name: "results", same: func(c *rawClient) {
		c.query("SELECT * FROM $t WHERE id = 1").want("1 | tea | 10 | NULL")
		c.query("SELECT note, qty FROM $t WHERE sku = 'tea'").want("NULL | 10")
		c.query("SELECT qty + 1, s.qty AS q FROM $t s ORDER BY id").want("11 | 10; 6 | 5; 1 | 0")
		c.query("SELECT qty FROM $t WHERE sku = 'none'").want("no rows")
		c.query("SELECT qty, nothing FROM $t").want("error 1054")
		c.query("UPDATE $t SET qty = 9 WHERE id = 1").want("ok 1")
		c.query("UPDATE $t SET qty = qty - 1 WHERE id = 9").want("ok 0")
		c.query("INSERT INTO $t VALUES (4, 'tea', 1, NULL)").want("error 1062")
		c.run("BEGIN", "SELECT 1 FROM plain", "SELECT qty FROM $t WHERE sku = 'jam'", "UPDATE $t SET qty = 4 WHERE id = 2", "COMMIT")
		c.query("").want("error 1065")
	}},
	{name: "extended metadata", same: func(c *rawClient) {
		rawWantJSON(c, c.query(rawReadJSON).want(`["tea"] | 10`))
		rawWantJSON(c, c.prepare(rawReadJSON).execute().want(`["tea"] | 10`))
	}, guarded: func(c *rawClient) {
		s := c.prepare(rawReadJSON)
		rawWantJSON(c, s.open())
		s.fetch(2).want(`["tea"] | 10`)
		rawWantBaseOfTen(c)
	}},
	{name: "multi-statements", same: func(c *rawClient) {
		c.query("BEGIN; SELECT qty FROM $t WHERE sku = 'tea'; UPDATE $t SET qty = 9 WHERE id = 1; SELECT ';'; COMMIT;").
			want("ok then 10 then ok 1 then ; then ok")
		c.query(rawTake + "; SELECT nothing; " + rawTake).want("ok 1 then error 1054")
		c.query("SET sql_mode = 'NO_BACKSLASH_ESCAPES'; SELECT '\\'; " + rawTake + "; SET sql_mode = DEFAULT").want("ok then \\ then ok 1 then ok")
		c.query("USE $other; UPDATE stock SET qty = -1 WHERE id = 3; USE $shop").want("ok then ok 1 then ok")
		c.query("CALL report(1, @x); " + rawTake).want("1 then tea; jam; oil then ok then ok 1")
		c.query(rawTake + " ; ; ").want("ok 1")
	}, guarded: func(c *rawClient) {
		c.query("DO 1; " + rawOversell + "; " + rawTake).want("ok then " + rawRefused)
		c.query("SET sql_mode = 'NO_BACKSLASH_ESCAPES'; DO '\\'; " + rawOversell + "; -- '").want("ok then ok then " + rawRefused)
		c.query("USE $other; USE $shop; " + rawOversell).want("ok then ok then " + rawRefused)
		c.run("BEGIN", "UPDATE plain SET qty = 0")
		c.query(rawOversell).want(rawRefused)
		c.query("DO 1; COMMIT; DO 2").want("ok then " + rawRefused)
		c.query("SELECT SUM(qty) FROM plain").want("15")
	}},
	{name: "comment after the last statement", same: func(c *rawClient) {
		c.query("SELECT qty FROM $t WHERE sku = 'tea'; -- why").want("10 then ok")
		c.query("UPDATE $t SET qty = 9 WHERE id = 1; /* why */").want("ok 1 then ok")
		c.query("UPDATE $t SET qty = 8 WHERE id = 1").want("ok 1")
	}, guarded: func(c *rawClient) {
		for _, tail := range []string{"; -- why", "; # why\n", "; /* why */ ;", " -- ;\n"} {
			c.query(rawOversell + tail).want(rawRefused)
		}
		c.query("DO 1; -- why\n" + rawOversell).want("ok then " + rawRefused)
	}},
	{name: "stored program in a multi-statement", guarded: func(c *rawClient) {
		const create = "DROP PROCEDURE IF EXISTS p; CREATE PROCEDURE p() BEGIN IF 1 THEN DO 1; END IF; DO CASE WHEN 1 THEN 2 END; END; "
		c.query(create + rawTake + "; " + rawOversell).want("ok then ok then ok 1 then " + rawRefused)
		// A column named begin hides where the program ends.
		c.query("DROP PROCEDURE p; CREATE PROCEDURE p() SELECT 1 AS begin; " + rawOversell)
		c.query("DO 1; DO 2").want("ok then ok")
	}},
	{name: "COM_SET_OPTION", same: func(c *rawClient) {
		c.do(mysql.COM_SET_OPTION, mysql.MYSQL_OPTION_MULTI_STATEMENTS_OFF, 0).want("")
		c.query("DO 1; " + rawTake).want("error 1064")
		c.query(rawTake + "; -- alone").want("ok 1")
		c.do(mysql.COM_RESET_CONNECTION)
		c.query("DO 1; " + rawTake)
		c.changeUser(c.shop.name)
		c.query("DO 1; " + rawTake)
		c.do(mysql.COM_SET_OPTION, 7, 0).want("error 1047")
		c.do(mysql.COM_SET_OPTION, mysql.MYSQL_OPTION_MULTI_STATEMENTS_ON, 0).want("")
		c.query("DO 1; " + rawTake).want("ok then ok 1")
	}, guarded: func(c *rawClient) {
		c.do(mysql.COM_SET_OPTION, mysql.MYSQL_OPTION_MULTI_STATEMENTS_OFF, 0)
		c.query(rawTake + "; " + rawOversell)
		c.query("SELECT SUM(qty) FROM stock").want("15")
		c.do(mysql.COM_SET_OPTION, mysql.MYSQL_OPTION_MULTI_STATEMENTS_ON, 0)
		c.query("DO 1; " + rawOversell).want("ok then " + rawRefused)
	}},
	{name: "CALL", same: func(c *rawClient) {
		c.query("CALL report((SELECT qty FROM $t WHERE id = 2), @x)").want("5 then tea; jam; oil then ok")
		c.prepare("CALL report(?, ?)").execute(rawInt(2), rawInt(0)).want("2 then tea; jam; oil then 4 then ok")
		c.query("CALL fails()").want("1 then error 1644")
		// These results carry the flag of the procedure's own cursor.
		c.query("CALL walks()").want("open then 1 then closed then ok")
		walks := c.prepare("CALL walks()")
		walks.execute().want("open then 1 then closed then ok")
		walks.open().want("open then 1 then closed then ok")
	}, guarded: func(c *rawClient) {
		c.run("BEGIN", "UPDATE plain SET qty = 0")
		c.query(rawOversell).want(rawRefused)
		c.query("CALL commits()").want(rawRefused)
		c.prepare("COMMIT").execute().want(rawRefused)
		c.query("SELECT SUM(qty) FROM plain").want("15")
	}},
	{name: "cursors", same: func(c *rawClient) {
		for _, sql := range []string{"SELECT id, qty FROM $t WHERE id >= ? ORDER BY id", "SELECT note, qty FROM $t WHERE id >= ? ORDER BY id"} {
			s := c.prepare(sql)
			s.open(rawInt(1))
			s.fetch(2).want("")
			c.run("DO 1")
			s.fetch(1).want("")
			s.fetch(1).want("no rows")
			s.fetch(1).want("error 1421")
			s.open(rawInt(9))
			s.fetch(5).want("no rows")
			s.open(rawInt(2))
			c.do(mysql.COM_STMT_RESET, s.handle()...).want("ok")
			s.fetch(1).want("error 1421")
		}
		c.prepare("UPDATE $t SET qty = qty - ? WHERE id = 1").open(rawInt(1)).want("ok 1")
	}, guarded: func(c *rawClient) {
		s := c.prepare("SELECT qty FROM stock WHERE sku = ?")
		s.open(rawText("tea"))
		s.fetch(9).want("10")
		rawWantBaseOfTen(c)
		c.prepare(rawOversell).open().want(rawRefused)
	}},
	{name: "cursor too large to hold", guarded: func(c *rawClient) {
		s := c.prepare("SELECT qty, REPEAT(REPEAT(_binary'0', 3000), 1000) FROM stock ORDER BY id")
		s.open()
		s.fetch(1).want("10 | 3000000 bytes")
		s.fetch(9).want("5 | 3000000 bytes; 0 | 3000000 bytes")
		// The read hides its rows, so a take passes only while its row has not moved.
		c.query("UPDATE stock SET qty = 9 WHERE id = 1").want("ok 1")
		c.query("UPDATE stock SET qty = qty - 1 WHERE id = 2").want("ok 1")
		c.query("UPDATE stock SET qty = 4 WHERE id = 2").want(rawRefused + " ... ambiguous")
	}},
	{name: "more statements than substitutes", same: func(c *rawClient) {
		var takes []rawStatement
		for i := range 10 {
			takes = append(takes, c.prepare(fmt.Sprintf("UPDATE $t SET qty = qty + ?, note = 'n%d' WHERE id = 1", i)))
			takes[i].execute(rawInt(1)).want("ok 1")
		}
		for _, take := range takes {
			take.again(rawInt(-2)).want("ok 1")
		}
	}},
	{name: "long data", same: func(c *rawClient) {
		read, write := c.prepare("SELECT qty FROM $t WHERE sku = ?"), c.prepare("UPDATE $t SET note = ?, qty = ? WHERE sku = ?")
		read.longData(0, "t")
		read.longData(0, "ea")
		read.execute(rawLong).want("10")
		write.longData(0, strings.Repeat("n", 70_000))
		write.longData(2, "tea")
		write.longData(1, "9")
		write.execute(rawLong, rawLong, rawLong).want("ok 1")
		read.longData(0, "dropped")
		c.do(mysql.COM_STMT_RESET, read.handle()...).want("ok")
		read.execute(rawText("jam")).want("5")
		write.longData(0, "")
		write.execute(rawLong, rawInt(4), rawText("jam")).want("ok 1")
	}, guarded: func(c *rawClient) {
		s := c.prepare("UPDATE stock SET qty = qty - ? WHERE sku = ?")
		s.longData(0, "1")
		s.longData(0, "1")
		s.execute(rawLong, rawText("tea")).want(rawRefused)
		s.execute(rawText("1"), rawText("tea")).want("ok 1")
	}},
	{name: "execution without types", same: func(c *rawClient) {
		read, write := c.prepare("SELECT qty FROM $t WHERE sku = ?"), c.prepare("UPDATE $t SET qty = ?, note = ? WHERE id = ?")
		read.execute(rawText("tea")).want("10")
		write.execute(rawInt(9), rawText("a"), rawInt(1)).want("ok 1")
		read.again(rawText("jam")).want("5")
		write.again(rawInt(4), wire.Param{Null: true}, rawInt(2)).want("ok 1")
		c.post(mysql.COM_STMT_CLOSE, read.handle())
		read.again(rawText("jam")).want("error 1243")
	}, guarded: func(c *rawClient) {
		s := c.prepare("UPDATE stock SET qty = qty - ? WHERE id = ?")
		s.execute(rawInt(1), rawInt(1)).want("ok 1")
		s.again(rawInt(1), rawInt(3)).want(rawRefused)
		// Neither the proxy's own statements nor those of PREPARE can be reached by id.
		c.run("PREPARE take FROM '" + rawOversell + "'")
		for id := s.id + 1; id < s.id+6; id++ {
			rawStatement{c, id}.execute().want("error 1243")
		}
	}},
	{name: "the last prepared statement", same: func(c *rawClient) {
		last := rawStatement{c, math.MaxUint32}
		for _, sql := range []string{"SELECT qty FROM $t WHERE sku = ?", "UPDATE $t SET qty = qty - 1 WHERE sku = ?", "SELECT nothing FROM $t"} {
			c.post(mysql.COM_STMT_PREPARE, []byte(c.expand(sql)))
			c.post(mysql.COM_STMT_EXECUTE, last.execution(0, rawText("tea")))
			c.reply()
			c.reply()
			last.execute(rawText("jam"))
		}
	}, guarded: func(c *rawClient) {
		c.prepare(rawOversell)
		rawStatement{c, math.MaxUint32}.execute().want(map[bool]string{true: rawRefused, false: "error 1243"}[c.onMariaDB()])
	}},
	{name: "PREPARE and EXECUTE", same: func(c *rawClient) {
		c.run("SET @sku = 'tea', @n = 9, @sql = 'UPDATE $t SET qty = ? WHERE sku = ?'", "PREPARE w FROM @sql",
			"PREPARE r FROM 'SELECT qty FROM $t WHERE sku = ?'")
		c.query("EXECUTE r USING @sku").want("10")
		c.query("EXECUTE W USING @n, @sku").want("ok 1")
		c.query("EXECUTE w USING @n").want("error 1210")
		c.query("DEALLOCATE PREPARE w; EXECUTE w USING @n, @sku").want("ok then error 1243")
	}, guarded: func(c *rawClient) {
		c.run("SET @sql = CONCAT('UPDATE sto', 'ck SET qty = qty - 1 WHERE id = 3')")
		c.query("PREPARE décompte FROM @sql; EXECUTE décompte").want("ok then " + rawRefused)
		c.query("EXECUTE decompte")
		if c.onMariaDB() {
			c.query("EXECUTE IMMEDIATE @sql").want(rawRefused)
		}
	}},
	{name: "COM_INIT_DB", same: func(c *rawClient) {
		read, write := c.prepare("SELECT qty FROM $t WHERE sku = ?"), c.prepare("UPDATE $t SET qty = ? WHERE sku = ?")
		c.run("PREPARE take FROM '" + rawTake + "'")
		c.do(mysql.COM_INIT_DB, []byte("no_such_schema")...).want("error 1049")
		c.do(mysql.COM_INIT_DB, []byte(c.shop.other)...).want("ok")
		c.query("UPDATE stock SET qty = -7 WHERE id = 1").want("ok 1")
		read.execute(rawText("tea")).want("10")
		write.execute(rawInt(9), rawText("tea")).want("ok 1")
		c.run("SET session_track_schema = OFF") // only the server's own EXECUTE restates the schema
		c.query("EXECUTE take").want("ok 1")
		c.query("SELECT ROW_COUNT(), DATABASE(), qty FROM stock WHERE id = 1").want("1 | " + c.shop.other + " | -7")
	}, guarded: func(c *rawClient) {
		inShop := c.prepare(rawOversell)
		c.do(mysql.COM_INIT_DB, []byte(c.shop.other)...)
		inOther := c.prepare(rawOversell)
		inShop.execute().want(rawRefused)
		c.do(mysql.COM_INIT_DB, []byte(c.shop.name)...)
		inOther.execute().want("ok 1")
		c.query(rawOversell).want(rawRefused)
	}},
	{name: "COM_RESET_CONNECTION", same: rawStartsAfresh(rawReset), guarded: rawStaysGuarded(rawReset)},
	{name: "COM_CHANGE_USER", same: rawStartsAfresh(rawChangeUser), guarded: rawStaysGuarded(rawChangeUser)},
	{name: "other commands", same: func(c *rawClient) {
		c.run("BEGIN", "SELECT qty FROM $t WHERE id = 1")
		c.do(mysql.COM_PING).want("ok")
		c.do(mysql.COM_FIELD_LIST, []byte(c.table+"\x00")...)
		c.do(mysql.COM_FIELD_LIST, []byte("missing\x00")...).want("error 1146")
		c.do(0x60).want("error 1047")
		if r := c.do(mysql.COM_STATISTICS); !strings.HasPrefix(r.text, "Uptime: ") {
			c.t.Errorf("COM_STATISTICS: %q", r.text)
		}
		c.replies = c.replies[:len(c.replies)-1] // its figures move
		c.run("UPDATE $t SET qty = 9 WHERE id = 1", "COMMIT")
	}},
	{name: "pipelining", same: func(c *rawClient) {
		s := c.prepare("UPDATE $t SET qty = qty - 1, note = ? WHERE id = 2")
		for _, sql := range []string{"BEGIN", "SELECT qty FROM $t WHERE sku = 'tea'", "UPDATE $t SET qty = 9 WHERE id = 1", "SELECT nothing"} {
			c.postQuery(sql)
		}
		s.longData(0, "note")
		c.post(mysql.COM_STMT_EXECUTE, s.execution(0, rawLong))
		c.post(mysql.COM_STMT_CLOSE, s.handle())
		c.postQuery("COMMIT")
		for _, result := range []string{"ok", "10", "ok 1", "error 1054", "ok 1", "ok"} {
			c.reply().want(result)
		}
	}, guarded: func(c *rawClient) {
		for _, sql := range []string{"BEGIN", "UPDATE plain SET qty = 0", rawOversell, "COMMIT", "SELECT SUM(qty) FROM plain"} {
			c.postQuery(sql)
		}
		for _, result := range []string{"ok", "ok 2", rawRefused, rawRefused, "15"} {
			c.reply().want(result)
		}
	}},
}

// rawWantBaseOfTen shows that the proxy saw the client read 10, by a stale write of two less.
func rawWantBaseOfTen(c *rawClient) {
	c.behindItsBack(rawTake)
	write, left := "ok 1", "7"
	if c.shop.mode == "lock" {
		write, left = "error 1213 stockgate:", "9"
	}
	c.query("UPDATE stock SET qty = 8 WHERE id = 1").want(write)
	c.query("SELECT qty FROM stock WHERE id = 1").want(left)
}

// rawWantJSON wants the first column marked as JSON if, and only if, the client has asked MariaDB for that.
func rawWantJSON(c *rawClient, r *rawReply) {
	asked := c.onMariaDB() && c.capabilities&mysql.CLIENT_SESSION_TRACK != 0
	if len(r.packets) < 2 || bytes.Contains(r.packets[1], []byte("\x01\x04json")) != asked {
		c.t.Errorf("%s: got %q", r.label, r.packets)
	}
}

func rawReset(c *rawClient)      { c.do(mysql.COM_RESET_CONNECTION).want("ok") }
func rawChangeUser(c *rawClient) { c.changeUser(c.shop.name) }

func rawStartsAfresh(reset func(*rawClient)) func(*rawClient) {
	return func(c *rawClient) {
		s := c.prepare("UPDATE $t SET qty = qty - ? WHERE id = 1")
		c.run("SET autocommit = 0, sql_mode = 'ANSI_QUOTES'", "PREPARE take FROM '"+rawTake+"'", "SELECT qty FROM $t WHERE sku = 'tea'")
		s.execute(rawInt(1)).want("ok 1")
		reset(c)
		s.execute(rawInt(1)).want("error 1243")
		c.query("EXECUTE take").want("error 1243")
		c.query(`SELECT qty FROM $t WHERE sku = "tea"`).want("10")
		c.prepare("UPDATE $t SET qty = qty - ? WHERE id = 1").execute(rawInt(2)).want("ok 1")
	}
}

func rawStaysGuarded(reset func(*rawClient)) func(*rawClient) {
	return func(c *rawClient) {
		c.run("BEGIN", "UPDATE plain SET qty = 0", "SELECT qty FROM stock WHERE id = 1")
		c.query(rawOversell).want(rawRefused)
		reset(c)
		next := c.shop.client(c.t)
		next.query("SELECT qty FROM stock WHERE id = 1").want("10")
		next.leave()
		c.query("COMMIT; SELECT SUM(qty) FROM plain").want("ok then 15")
		c.query(rawOversell).want(rawRefused)
		c.run("USE $other", "UPDATE stock SET qty = -1 WHERE id = 3")
		reset(c)
		c.query("UPDATE stock SET qty = qty - 20 WHERE id = 1") // the schema is the server's choice
	}
}
