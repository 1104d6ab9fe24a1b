package redisproxy_test

import (
	"bytes"
	"errors"
	"os"
	"strings"
	"testing"
	"time"

	"stockgate/internal/testbed"
	"stockgate/redisproxy/internal/resp"
)

// lockedSites need a login, each for another reason. The account shop has the password pw.
func lockedSites(t *testing.T, test func(*testing.T, site)) {
	for name, lock := range map[string]struct{ password, keys string }{
		"by Redis":          {"secret", "password: secret"},
		"by redis.accounts": {"", "accounts: [shop]"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			server := testbed.RedisFor(t, "--requirepass", lock.password, "--user", "shop", "on", ">pw", "~*", "+@all")
			test(t, site{server, testbed.ProxyFor(t, testbed.ProxyConfig{Redis: server.Addr, RedisKeys: lock.keys, Protect: "- key: 's:*'"})})
		})
	}
}

func TestAGuestIsCutAtTheHeaderOfALargeCommand(t *testing.T) {
	lockedSites(t, func(t *testing.T, s site) {
		for _, before := range []string{"PING", "WATCH a; MULTI", "SUBSCRIBE x; MULTI", "CLIENT REPLY OFF", "AUTH shop wrong", "AUTH shop pw; MULTI; RESET"} {
			for header, want := range map[string]string{
				"*11\r\n":                            "multibulk length",
				"*1\r\n$16385\r\n":                   "bulk length",
				"*2\r\n$4\r\nECHO\r\n$157286400\r\n": "bulk length",
			} {
				c := dial(t, s.proxy.RedisAddr)
				c.do(before)
				_, _ = c.Write([]byte(header))
				if got := c.reply() + "; " + c.reply(); got != "-ERR Protocol error: unauthenticated "+want+"; closed" {
					t.Errorf("%s, then %q: %s", before, header, got)
				}
			}
		}
	})
}

func TestAGuestQueuesNothingAndALoginLiftsItsLimits(t *testing.T) {
	longest := strings.Repeat("x", 16<<10)
	lockedSites(t, func(t *testing.T, s site) {
		s.play(t, `
			a: WATCH s:1 -> -NOAUTH...
			a: MULTI -> -NOAUTH...
			a: SET s:1 5 -> -NOAUTH...
			a: MGET 1 2 3 4 5 6 7 8 `+longest+` -> -NOAUTH...
			a: AUTH shop pw; EXISTS 1 2 3 4 5 6 7 8 9 x`+longest+` -> +OK; :0`)
	})
}

func TestARedisWithNoPasswordTakesALargeFirstCommand(t *testing.T) {
	t.Parallel()
	newSite(t, "- key: 's:*'").play(t, `
		a: EXISTS 1 2 3 4 5 6 7 8 9 10 -> :0
		b: APPEND other `+strings.Repeat("x", 100_000)+` -> :100000
		a: RESET; EXISTS 1 2 3 4 5 6 7 8 9 other -> +RESET; :1`)
}

// The proxy must stop reading once the sockets are full. They hold a few MiB.
func TestAGuestThatReadsNoRepliesIsNotBufferedFor(t *testing.T) {
	const mebibytes = 64
	request := resp.Encode("ECHO", strings.Repeat("x", 64))
	mebibyte := bytes.Repeat(request, 1<<20/len(request))
	lockedSites(t, func(t *testing.T, s site) {
		c := dial(t, s.proxy.RedisAddr)
		for range mebibytes {
			_ = c.SetWriteDeadline(time.Now().Add(2 * time.Second))
			if _, err := c.Write(mebibyte); errors.Is(err, os.ErrDeadlineExceeded) {
				return
			} else if err != nil {
				t.Fatal(err)
			}
		}
		t.Errorf("the proxy took %d MiB", mebibytes)
	})
}
