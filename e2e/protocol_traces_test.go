package e2e

import (
	"testing"

	"github.com/go-mysql-org/go-mysql/mysql"

	"stockgate/internal/testbed"
)

// rawSideEffects are steps for which the proxy sends queries of its own.
var rawSideEffects = map[string]func(c *rawClient){
	"read":            rawSends("SELECT qty FROM $t WHERE sku = 'tea'"),
	"counted read":    rawSends("SELECT SQL_CALC_FOUND_ROWS qty FROM $t ORDER BY id LIMIT 1"),
	"read that warns": rawSends("SELECT qty, CAST('1x' AS SIGNED) FROM $t WHERE sku = 'tea'"),
	"read into":       rawSends("SELECT qty INTO @qty FROM $t WHERE id = 1"),
	"read into none":  rawSends("SELECT qty INTO @qty FROM $t WHERE id = 9"),
	"late read":       rawSends("BEGIN", "SELECT 1 FROM plain", "SELECT qty FROM $t WHERE note = 'b'"),
	"take":            rawSends(rawTake),
	"take from two":   rawSends("UPDATE $t SET qty = qty - 1 WHERE qty > 0"),
	"save":            rawSends("SELECT qty FROM $t ORDER BY id", "UPDATE $t SET qty = 9 WHERE sku = 'tea'"),
	"save that warns": rawSends("UPDATE IGNORE $t SET qty = 9, note = CAST('1x' AS SIGNED) WHERE sku = 'tea'"),
	"upsert":          rawSends("INSERT INTO $t VALUES (1, 'tea', 3, NULL) ON DUPLICATE KEY UPDATE qty = 3"),
	"replace":         rawSends("REPLACE INTO $t VALUES (1, 'tea', 3, NULL)"),
	"failed write":    rawSends("BEGIN", "UPDATE $t SET qty = 9, sku = 'jam' WHERE id = 1"),
	"once":            rawSends("INSERT IGNORE INTO orders VALUES (7, 1, 999)"),
	"once that fails": rawSends("INSERT INTO orders VALUES (7, 1, 999)"),
	"delete":          rawSends(rawTake, "DELETE FROM plain WHERE id = 3"),
	"plain update":    rawSends(rawTake, "UPDATE plain SET qty = 1"),
	"show":            rawSends(rawTake, "SHOW TABLES"),
	"subquery":        rawSends(rawTake, "SET @n = (SELECT COUNT(*) FROM plain)"),
	"call":            rawSends(rawTake, "CALL commits()"),
	"several":         rawSends("DO 1; " + rawTake),
	"by name":         rawSends("PREPARE take FROM '"+rawTake+"'", "EXECUTE take"),
	"by name elsewhere": rawSends("PREPARE take FROM 'UPDATE IGNORE $t SET qty = 9, note = CAST(''1x'' AS SIGNED) WHERE id = 1'",
		"SET session_track_schema = OFF", "USE $other", "EXECUTE take"),
	"prepare": func(c *rawClient) { c.prepare("SELECT qty FROM $t WHERE id = ?") },
	"prepare after a write": func(c *rawClient) {
		c.run("UPDATE IGNORE plain SET note = CAST('1x' AS SIGNED)")
		c.prepare("SELECT qty FROM $t WHERE id = ?")
	},
	"prepared save": func(c *rawClient) { c.prepare("UPDATE $t SET qty = ? WHERE sku = 'tea'").execute(rawInt(9)) },
	"ping": func(c *rawClient) {
		c.query("INSERT INTO orders VALUES (7, 1, 1)")
		c.do(mysql.COM_PING)
	},
}

func rawSends(statements ...string) func(c *rawClient) {
	return func(c *rawClient) {
		for _, sql := range statements {
			c.query(sql)
		}
	}
}

const rawAskTraces = "SELECT FOUND_ROWS(), ROW_COUNT(), LAST_INSERT_ID()"

// rawQuestions are the ways in which an app asks what its last statement did.
var rawQuestions = []func(c *rawClient){
	rawSends(rawAskTraces, rawAskTraces),
	rawSends("SHOW WARNINGS", "SHOW COUNT(*) WARNINGS", "SHOW ERRORS", "SHOW WARNINGS LIMIT 1", "SHOW WARNINGS LIMIT 1, 5", "SHOW COUNT(*) ERRORS", "SELECT @@warning_count"),
	rawSends("SHOW WARNINGS", rawAskTraces),
	rawSends("SET @found = FOUND_ROWS(), @count = ROW_COUNT(); SELECT @found, @count"),
	func(c *rawClient) { c.prepare(rawAskTraces).execute() },
}

func TestProtocolLeavesNoTrace(t *testing.T) {
	eachRawMode(t, func(t *testing.T, shop *rawShop) {
		for name, step := range rawSideEffects {
			t.Run(name, func(t *testing.T) {
				// On a shared proxy, a step that only writes would look like a purchase from another step's read.
				shop.serve(t, testbed.ProxyConfig{}).compareOn(t, "stock", rawOptions[1], func(c *rawClient) {
					for _, ask := range rawQuestions {
						rawChangeUser(c)
						c.run("DELETE FROM orders", "DO LAST_INSERT_ID(77)", "SELECT SQL_CALC_FOUND_ROWS 1 FROM plain a, plain b LIMIT 1")
						step(c)
						ask(c)
					}
				})
			})
		}
	})
}
