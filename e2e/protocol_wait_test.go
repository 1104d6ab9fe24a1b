package e2e

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"runtime/pprof"
	"strings"
	"testing"
	"time"

	"github.com/go-mysql-org/go-mysql/mysql"

	"stockgate/internal/testbed"
)

const rawRead = "SELECT qty FROM stock WHERE sku = 'tea'"

// rawWaiting counts the statements that wait in this process's proxies.
func rawWaiting() int {
	var stacks bytes.Buffer
	_ = pprof.Lookup("goroutine").WriteTo(&stacks, 2)
	return strings.Count(stacks.String(), "turns.(*Holder).await(")
}

// queue sends a read that must wait for the holder of its row.
func (c *rawClient) queue(prepared bool) {
	c.t.Helper()
	if prepared {
		c.post(mysql.COM_STMT_EXECUTE, c.prepare(rawRead).execution(0))
	} else {
		c.postQuery(rawRead)
	}
	before := rawWaiting()
	_ = c.Flush()
	eventually(c.t, *scriptPatience, "the read waits", func() bool { return rawWaiting() > before })
}

// wantClosed reads until the other end closes, and returns what it sent.
func (c *rawClient) wantClosed() (packets [][]byte) {
	c.t.Helper()
	for packet := c.next(); packet != nil; packet = c.next() {
		packets = append(packets, append([]byte{c.Seq - 1}, packet...))
	}
	return packets
}

func TestProtocolEndsAWait(t *testing.T) {
	const interrupted = "error 1317 (70100)"
	kills := map[string]struct {
		kill   func(killer, victim *rawClient)
		result string
	}{
		"KILL QUERY":       {func(k, v *rawClient) { k.run(fmt.Sprint("KILL QUERY ", v.id)) }, interrupted},
		"among others":     {func(k, v *rawClient) { k.run(fmt.Sprint("DO 1; KILL QUERY ", v.id, "; DO 2")) }, interrupted},
		"prepared":         {func(k, v *rawClient) { k.prepare("KILL QUERY ?").execute(rawInt(int64(v.id))).want("ok") }, interrupted},
		"by variable":      {func(k, v *rawClient) { k.run(fmt.Sprint("SET @id = ", v.id), "KILL QUERY @id") }, interrupted},
		"KILL":             {func(k, v *rawClient) { k.run(fmt.Sprint("KILL ", v.id)) }, resultLost},
		"KILL directly":    {func(k, v *rawClient) { k.behindItsBack(fmt.Sprint("KILL CONNECTION ", v.id)) }, resultLost},
		"vanishing client": {func(_, v *rawClient) { _ = v.Close() }, resultLost},
	}
	eachRawMode(t, func(t *testing.T, shop *rawShop) {
		shop.min = 9 // which leaves room for one buyer
		shop = shop.serve(t, testbed.ProxyConfig{})
		prepared := false
		for name, k := range kills {
			prepared = !prepared
			t.Run(name, func(t *testing.T) {
				shop.restock(t)
				holder, victim, killer := shop.client(t), shop.client(t), shop.client(t)
				holder.query(rawRead).want("10")
				victim.run("BEGIN")
				victim.queue(prepared)
				k.kill(killer, victim)
				victim.reply().want(k.result)
				eventually(t, *scriptPatience, "the wait ends", func() bool { return rawWaiting() == 0 })
				holder.query("UPDATE stock SET qty = 9 WHERE id = 1").want("ok 1")
				if k.result == interrupted {
					victim.query(rawRead + "; COMMIT").want("9 then ok")
				}
				killer.query(rawRead).want("9")
				killer.leave()
			})
		}
	})
}

func TestProtocolKeepsAWait(t *testing.T) {
	testbed.Each(t, func(t *testing.T, db *testbed.Database) {
		shop := newRawShop(t, db).serve(t, testbed.ProxyConfig{})
		stranger := *shop
		stranger.account = testbed.Name("raw")
		stranger.createAccount(t, "SELECT ON "+shop.name+".*")
		holder, waiter := shop.client(t), shop.client(t)
		holder.query(rawRead).want("10")
		waiter.queue(false)
		// Neither commands behind the waiting one nor a KILL that the server denies disturb it.
		waiter.postQuery("UPDATE stock SET qty = 8, note = '" + strings.Repeat("n", 20_000) + "' WHERE id = 1")
		_ = waiter.Flush()
		stranger.client(t).query(fmt.Sprint("KILL QUERY ", waiter.id)).want("error 1095")
		// The server takes it for idle, so a KILL QUERY that bypasses the proxy finds nothing to end.
		direct := shop.connect(t, db.Addr, rawCapabilities)
		eventually(t, *scriptPatience, "the server lists it as idle", func() bool {
			return direct.query(fmt.Sprint("SELECT command FROM information_schema.processlist WHERE id = ", waiter.id)).text == "Sleep"
		})
		waiter.behindItsBack(fmt.Sprint("KILL QUERY ", waiter.id))
		_ = waiter.SetReadDeadline(time.Now().Add(250 * time.Millisecond))
		if err := waiter.Await(1); !errors.Is(err, os.ErrDeadlineExceeded) {
			t.Fatalf("the read did not wait: %v", err)
		}
		holder.query("UPDATE stock SET qty = 9 WHERE id = 1").want("ok 1")
		waiter.reply().want("9")
		waiter.reply().want("ok 1")
	})
}

func TestProtocolIdleTimeOut(t *testing.T) {
	testbed.Each(t, func(t *testing.T, db *testbed.Database) {
		t.Parallel()
		shop := newRawShop(t, db).serve(t, testbed.ProxyConfig{})
		direct, proxied := shop.connect(t, db.Addr, rawCapabilities), shop.client(t)
		for _, c := range []*rawClient{direct, proxied} {
			c.run("BEGIN", rawRead, "SET wait_timeout = 1")
		}
		want, got := fmt.Sprintf("%q", direct.wantClosed()), fmt.Sprintf("%q", proxied.wantClosed())
		if got != want || db.Flavor == testbed.MySQL && !strings.Contains(got, "inactivity") {
			t.Errorf("got %s, want %s", got, want)
		}
		shop.client(t).query(rawRead).want("10")
	})
}
