package e2e

import (
	"flag"
	"fmt"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/go-mysql-org/go-mysql/mysql"

	"stockgate/internal/serving/wire"
	"stockgate/internal/testbed"
)

var rawResultSize = flag.Int("protocol.result", 128, "the size in MiB of the result of TestProtocolStreamsAResult")

// TestProtocolOnOwnServers has what needs other settings than the shared servers', or a crash.
func TestProtocolOnOwnServers(t *testing.T) {
	t.Parallel()
	certs, err := testbed.NewCerts(t.TempDir())
	must(t, err)
	for _, flavor := range []testbed.Flavor{testbed.MySQL, testbed.MariaDB} {
		t.Run(string(flavor), func(t *testing.T) {
			t.Parallel()
			db, err := testbed.StartDatabase(t.Context(), flavor, append(certs.DatabaseArgs(),
				"--max-allowed-packet=18M", "--local-infile=1", "--skip-log-bin", "--innodb-doublewrite=0")...)
			must(t, err)
			t.Cleanup(func() { _ = db.Stop() })
			shop := newRawShop(t, db)
			served := shop.serve(t, testbed.ProxyConfig{})
			served.try(t, rawOptions[:2], []rawFeature{rawLoadData})
			t.Run("large packets", func(t *testing.T) {
				served.compareOn(t, "plain", rawOptions[1], rawLargeAreRelayed)
				served.compareOn(t, "stock", rawOptions[0], rawLargeAreRewritten)
				rawLargeIsGuarded(served.client(t))
			})
			t.Run("transports", func(t *testing.T) { rawTransports(t, shop, certs) })
			t.Run("backend down", func(t *testing.T) { rawBackendDown(t, served) })
		})
	}
}

var rawLoadData = rawFeature{name: "LOAD DATA LOCAL", same: func(c *rawClient) {
	const load = "LOAD DATA LOCAL INFILE 'rows' INTO TABLE plain (id, sku, qty) SET note = 'stock'"
	c.file = []byte("4\tsalt\t1\n5\trice\t2\n")
	c.query("SELECT qty FROM $t WHERE id = 1; " + load + "; UPDATE $t SET qty = 9 WHERE id = 1").want("10 then ok 2 then ok 1")
	c.query(load).want("ok 0")
	c.file = nil
	c.query(load).want("ok 0")
}, guarded: func(c *rawClient) {
	c.file = []byte("1\ttea\t-5\n7\tsalt\t-1\n")
	for _, how := range []string{"", "REPLACE", "IGNORE"} {
		c.query("LOAD DATA LOCAL INFILE 'rows' " + how + " INTO TABLE stock (id, sku, qty)").want(rawRefused)
		c.query("SELECT COUNT(*), SUM(qty) FROM stock").want("3 | 15")
	}
}}

// rawPadded returns a command of size bytes, padded in place of the ~ in sql.
func rawPadded(c *rawClient, sql string, size int) []byte {
	sql = c.expand(sql)
	return []byte(strings.Replace(sql, "~", strings.Repeat("0", size-len(sql)), 1))
}

// rawLargeRows has a row that fills a frame without its hidden column, and one that starts like an EOF.
func rawLargeRows(c *rawClient) {
	for _, size := range []int{wire.MaxFrame - 7, wire.MaxFrame + 1} {
		c.query(fmt.Sprintf("SELECT RPAD(_binary'', %d, REPEAT(_binary'0', 4096)), qty FROM $t WHERE id = 1", size)).want(fmt.Sprint(size, " bytes | 10"))
	}
}

func rawLargeAreRelayed(c *rawClient) {
	rawLargeRows(c)
	// A packet that fills its frames is followed by an empty one.
	c.do(mysql.COM_QUERY, rawPadded(c, "SELECT qty, LENGTH('~') FROM $t WHERE sku = 'tea'", wire.MaxFrame)...).want("")
	c.file = []byte("9\tbig\t1\t" + strings.Repeat("0", wire.MaxFrame-8))
	c.query("LOAD DATA LOCAL INFILE 'rows' INTO TABLE plain (id, sku, qty, @big) SET note = LENGTH(@big)").want("ok 1")
}

func rawLargeAreRewritten(c *rawClient) {
	rawLargeRows(c)
	// The proxy's check adds a frame to this one.
	c.do(mysql.COM_QUERY, rawPadded(c, "UPDATE $t SET qty = 9, note = MD5('~') WHERE id = 1", wire.MaxFrame-1)...).want("ok 1")
	value := rawText(strings.Repeat("0", wire.MaxFrame+1))
	c.prepare("SELECT ?, qty FROM $t WHERE id = 2").execute(value).want("16777216 bytes | 5")
	c.prepare("UPDATE $t SET qty = qty - 1, note = LENGTH(?) WHERE id = 2").execute(value).want("ok 1")
}

func rawLargeIsGuarded(c *rawClient) {
	c.do(mysql.COM_QUERY, rawPadded(c, "/* ~ */ "+rawOversell, wire.MaxFrame+100)...).want(rawRefused)
	// Past max_allowed_packet the server says so, if it can, and hangs up.
	c.run("BEGIN", rawRead)
	if r := c.do(mysql.COM_QUERY, rawPadded(c, "DO '~'", 19<<20)...); !scriptResultMatches(resultLost, r.text) {
		r.want("error 1153")
	}
	c.wantClosed()
	next := c.shop.client(c.t)
	next.run(rawRead)
	next.leave()
}

func rawBackendDown(t *testing.T, shop *rawShop) {
	shop.restock(t)
	holder := shop.client(t)
	holder.run("BEGIN", rawRead, "UPDATE stock SET qty = 9 WHERE id = 1")
	must(t, shop.db.Crash())
	holder.wantClosed()
	rawWantError(t, dialRaw(t, shop.addr).next(), 1429, "stockgate: the database server is unavailable")
	must(t, shop.db.Restart())
	c := shop.client(t)
	c.query("BEGIN; " + rawRead + "; COMMIT").want("ok then 10 then ok")
	c.query(rawOversell).want(rawRefused)
	c.query("INSERT INTO orders (buyer) VALUES (1); INSERT INTO orders (buyer) VALUES (1)").want("ok 1 then error 1062")
}

// rawAllocated returns the bytes that the whole process allocates during f, so its callers are not parallel.
func rawAllocated(f func()) uint64 {
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	f()
	runtime.ReadMemStats(&after)
	return after.TotalAlloc - before.TotalAlloc
}

func TestProtocolStreamsAResult(t *testing.T) {
	const rowSize = 64 << 10
	rows := *rawResultSize << 20 / rowSize
	shop := newRawShop(t, testbed.Databases(t)[1]).serve(t, testbed.ProxyConfig{})
	for _, table := range []string{"plain", "stock"} {
		c, start := shop.client(t), time.Now()
		c.postQuery(fmt.Sprintf("SELECT qty, REPEAT(REPEAT(_binary'0', 4096), %d) FROM %s, seq_1_to_%d WHERE id = 1", rowSize/4096, table, rows))
		_ = c.Flush()
		total := 0
		allocated := rawAllocated(func() {
			buffer := make([]byte, 0, 2*rowSize)
			for reply := wire.NewReply(mysql.COM_QUERY, c.capabilities); !reply.Done; total += len(buffer) {
				_ = c.SetDeadline(time.Now().Add(*scriptPatience))
				var err error
				if buffer, err = c.ReadPacket(buffer[:0], wire.MaxPacket); err == nil {
					_, err = reply.Step(len(buffer), buffer)
				}
				must(t, err)
			}
		})
		t.Logf("%s: %d MiB in %s, with %d KiB allocated", table, total>>20, time.Since(start), allocated>>10)
		if total < rows*rowSize || allocated > 16<<20 {
			t.Errorf("%s: %d bytes passed, and %d were allocated", table, total, allocated)
		}
		_ = c.Close()
	}
}

func TestProtocolPassesABulkInsertThatMentionsAProtectedTable(t *testing.T) {
	const row, rows = "(1,'out of stock; UPDATE stock SET qty = -1'),", 360_000
	sql := []byte("INSERT INTO notes VALUES " + strings.Repeat(row, rows-1) + row[:len(row)-1])
	shop := newRawShop(t, testbed.Databases(t)[1], "CREATE TABLE notes (id INT, note VARCHAR(50)) ENGINE = MyISAM")
	c, start := shop.serve(t, testbed.ProxyConfig{}).client(t), time.Now()
	allocated := rawAllocated(func() { c.do(mysql.COM_QUERY, sql...).want(fmt.Sprint("ok ", rows)) })
	t.Logf("%d bytes in %s, with %d MiB allocated by client and proxy", len(sql), time.Since(start), allocated>>20)
	if allocated > 5*uint64(len(sql)) {
		t.Errorf("%d bytes were allocated", allocated)
	}
}
