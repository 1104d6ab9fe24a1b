package e2e

import (
	"bytes"
	"math/rand/v2"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/go-mysql-org/go-mysql/mysql"

	"stockgate/internal/serving/wire"
	"stockgate/internal/testbed"
)

func rawWantError(t *testing.T, packet []byte, code uint16, text string) {
	t.Helper()
	if got, err := wire.ParseError(packet); err != nil || got.Code != code || !strings.Contains(got.Message, text) {
		t.Errorf("got %q, want error %d with %q", packet, code, text)
	}
}

// admits reports whether a login through the proxy works.
func (s *rawShop) admits(t *testing.T) bool {
	c := dialRaw(t, s.addr)
	defer c.Close()
	c.shop = s
	return bytes.HasPrefix(c.logIn(rawCapabilities), []byte{mysql.OK_HEADER})
}

func TestProtocolLimits(t *testing.T) {
	testbed.Each(t, func(t *testing.T, db *testbed.Database) {
		t.Parallel()
		shop := newRawShop(t, db)
		t.Run("connections", func(t *testing.T) {
			s := shop.serve(t, testbed.ProxyConfig{Extra: "limits: {connections: 2}"})
			first, second := s.client(t), s.client(t)
			rawWantError(t, dialRaw(t, s.addr).next(), 1040, "limits.connections is 2")
			first.query(rawRead).want("10")
			second.leave()
			eventually(t, *scriptPatience, "the place is free", func() bool { return s.admits(t) })
		})
		t.Run("handshake", func(t *testing.T) {
			silent := dialRaw(t, shop.serve(t, testbed.ProxyConfig{Extra: "limits: {handshake: 1s}"}).addr)
			silent.next()
			rawWantError(t, silent.next(), 1159, "limits.handshake")
			silent.wantClosed()
		})
		t.Run("statements", func(t *testing.T) {
			c := shop.serve(t, testbed.ProxyConfig{Extra: "limits: {statement_size: 4KiB, nesting: 20}"}).client(t)
			for limit, value := range map[string]string{
				"limits.statement_size": "'" + strings.Repeat("stock ", 1000) + "'",
				"limits.nesting":        strings.Repeat("(", 21) + "'stock'" + strings.Repeat(")", 21),
			} {
				sql := "UPDATE $t SET qty = qty - 1, note = " + value + " WHERE id = 1"
				c.table = "stock"
				c.query(sql).want(rawRefused + " ... " + limit)
				c.prepare(sql).execute().want(rawRefused + " ... " + limit)
				c.table = "plain"
				c.query(sql).want("ok 1")
			}
			c.query(rawRead).want("10")
		})
	})
}

func TestProtocolOffersNoCompression(t *testing.T) {
	testbed.Each(t, func(t *testing.T, db *testbed.Database) {
		shop := newRawShop(t, db).serve(t, testbed.ProxyConfig{})
		if offered := shop.client(t).offered; offered&(mysql.CLIENT_COMPRESS|mysql.CLIENT_ZSTD_COMPRESSION_ALGORITHM) != 0 {
			t.Errorf("the greeting offers %#x", offered)
		}
		rawBuysOut(t, shop, db.DSN(shop.addr, shop.name, "compress=true"))

		// This client compresses whatever the greeting says, here in envelopes that store their packet.
		c := shop.connect(t, shop.addr, rawCapabilities|mysql.CLIENT_COMPRESS)
		size := byte(1 + len(c.expand(rawOversell)))
		_, _ = c.Write(append([]byte{size + 4, 0, 0, 0, 0, 0, 0, size, 0, 0, 0, mysql.COM_QUERY}, c.expand(rawOversell)...))
		must(t, c.Await(7+4+3))
		reply := make([]byte, c.Buffered())
		_, _ = c.Read(reply)
		rawWantError(t, reply[7+4:], 1644, "stockgate:")
	})
}

// rawBuysOut has 16 buyers race for 10 units, and wants exactly those sold.
func rawBuysOut(t *testing.T, shop *rawShop, dsn string) {
	t.Helper()
	shop.restock(t)
	pool := testbed.Open(t, dsn)
	defer pool.Close()
	buy := func() (sold int, err error) {
		tx, err := pool.Begin()
		if err != nil {
			return 0, err
		}
		defer func() { _ = tx.Rollback() }()
		var qty int
		if err := tx.QueryRow("SELECT qty FROM stock WHERE sku = ?", "tea").Scan(&qty); err != nil || qty == 0 {
			return 0, err
		}
		if _, err := tx.Exec("UPDATE stock SET qty = ? WHERE id = 1", qty-1); err != nil {
			return 0, err
		}
		return 1, tx.Commit()
	}
	var buyers sync.WaitGroup
	sales := make([]int, 16)
	for i := range sales {
		buyers.Go(func() {
			var err error
			if sales[i], err = buy(); err != nil {
				t.Error(err)
			}
		})
	}
	buyers.Wait()
	if sold := len(slices.DeleteFunc(sales, func(n int) bool { return n == 0 })); sold != 10 {
		t.Errorf("sold %d of 10", sold)
	}
}

func TestProtocolBadPacketsEndOneConnection(t *testing.T) {
	testbed.Each(t, func(t *testing.T, db *testbed.Database) {
		t.Parallel()
		shop := newRawShop(t, db).serve(t, testbed.ProxyConfig{})
		bystander := shop.client(t)
		// send has a holder of the lock send bytes and no more.
		send := func(garbage func(s rawStatement) []byte) {
			c := shop.client(t)
			c.run("BEGIN", rawRead)
			_, _ = c.Write(garbage(c.prepare("UPDATE stock SET qty = qty - ?, note = ? WHERE id = 3")))
			_ = c.Conn.Conn.(interface{ CloseWrite() error }).CloseWrite()
			c.wantClosed()
			bystander.query("BEGIN; " + rawRead + "; SELECT MIN(qty) >= 0 FROM stock; COMMIT").want("ok then 10 then 1 then ok")
		}
		framed := func(command byte, body []byte) []byte {
			return append([]byte{byte(len(body) + 1), 0, 0, 0, command}, body...)
		}
		for _, garbage := range []string{"\x09", "\x09\x00\x00\x00\x03SEL", "\x00\x00\x00\x00", "\xff\xff\xff\x00\x03stock",
			"GET / HTTP/1.1\r\n\r\n", "\x01\x00\x00\x00\x11", "\x01\x00\x00\x00\x1b", "\x02\x00\x00\x00\x19\x01", "\x01\x00\x00\x00\xfa"} {
			send(func(rawStatement) []byte { return []byte(garbage) })
		}
		random := rand.New(rand.NewPCG(1, 2))
		for size := range 31 {
			send(func(s rawStatement) []byte {
				whole := s.execution(0, rawInt(1), rawText("note"))
				stream := framed(mysql.COM_STMT_EXECUTE, whole[:min(size, len(whole))])
				whole[9+random.IntN(len(whole)-9)] = byte(random.Uint32())
				return slices.Concat(stream, framed(mysql.COM_STMT_EXECUTE, whole),
					framed(mysql.COM_STMT_FETCH, whole[:size%9]), framed(mysql.COM_STMT_SEND_LONG_DATA, whole[:size%8]))
			})
		}
	})
}

func TestProtocolEndsAPacketThatStalls(t *testing.T) {
	testbed.Each(t, func(t *testing.T, db *testbed.Database) {
		t.Parallel()
		shop := newRawShop(t, db).serve(t, testbed.ProxyConfig{})
		stalled, idle := shop.client(t), shop.client(t)
		// This one sends a packet that takes several reads, and then idles for longer than a packet may.
		idle.run("SET net_read_timeout = 1", rawTake, "DO '"+strings.Repeat("n", 100_000)+"'")
		stalled.run("SET net_read_timeout = 2", "BEGIN", rawRead, rawTake)
		_, _ = stalled.Write([]byte("\x09\x00\x00\x00\x03COM"))
		rawWantError(t, stalled.next(), 1159, "net_read_timeout")
		stalled.wantClosed()
		idle.query(rawRead + " FOR UPDATE").want("9")
	})
}

func rawDescriptors(t *testing.T) int {
	entries, err := os.ReadDir("/dev/fd")
	must(t, err)
	return len(entries)
}

func TestProtocolLeaksNothing(t *testing.T) {
	// A socket for the client's leg leaves the machine enough ports.
	dir, err := os.MkdirTemp("", "stockgate-")
	must(t, err)
	defer os.RemoveAll(dir)
	shop := newRawShop(t, testbed.Databases(t)[1]).serve(t, testbed.ProxyConfig{Listen: filepath.Join(dir, "sock")})
	shop.client(t).leave()
	goroutines, descriptors, start := runtime.NumGoroutine(), rawDescriptors(t), time.Now()
	var clients sync.WaitGroup
	for range 8 {
		clients.Go(func() {
			for i := range 10_000 / 8 {
				rawComeAndGo(t, shop, i)
			}
		})
	}
	clients.Wait()
	eventually(t, *scriptPatience, "goroutines and descriptors are as before", func() bool {
		return runtime.NumGoroutine() <= goroutines && rawDescriptors(t) <= descriptors
	})
	t.Logf("%d goroutines and %d descriptors after %s", goroutines, descriptors, time.Since(start))
}

// rawComeAndGo makes a connection that ends in one of several ways.
func rawComeAndGo(t *testing.T, shop *rawShop, i int) {
	if i%50 == 0 {
		_ = dialRaw(t, shop.addr).Close()
		return
	}
	c := shop.client(t)
	defer c.Close()
	switch i % 10 {
	case 1:
		c.query(rawRead).want("10")
	case 2:
		c.postQuery(rawRead)
	case 3:
		_, _ = c.Write([]byte("\x09\x00\x00"))
	default:
		c.post(mysql.COM_QUIT, nil)
	}
	_ = c.Flush()
}
