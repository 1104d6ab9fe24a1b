package redisproxy_test

import (
	"bytes"
	"net"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"stockgate/internal/testbed"
	"stockgate/redisproxy/internal/resp"
)

func TestMain(m *testing.M) { testbed.Main(m) }

// patience is how long a test waits for a reply before it fails.
const patience = 30 * time.Second

// site is a Redis of the test's own, behind a proxy.
type site struct {
	server *testbed.Redis
	proxy  *testbed.Proxy
}

func newSite(t *testing.T, protect string) site {
	t.Helper()
	return siteOn(t, testbed.RedisFor(t), protect)
}

func siteOn(t *testing.T, server *testbed.Redis, protect string) site {
	t.Helper()
	return site{server, testbed.ProxyFor(t, testbed.ProxyConfig{Redis: server.Addr, Protect: protect, Admin: true})}
}

// drain returns once the proxy has begun one.
func (s site) drain(t *testing.T) {
	t.Helper()
	if err := s.proxy.Signal(syscall.SIGTERM); err != nil {
		t.Fatal(err)
	}
	for !strings.Contains(s.proxy.Log(), "draining") {
		time.Sleep(10 * time.Millisecond)
	}
}

func pool(t *testing.T, addr string, size int) *redis.Client {
	client := redis.NewClient(&redis.Options{Addr: addr, PoolSize: size, MaxRetries: -1, ReadTimeout: patience, PoolTimeout: patience})
	t.Cleanup(func() { _ = client.Close() })
	return client
}

// client is one plain connection, which shows replies as they are on the wire.
type client struct {
	t *testing.T
	net.Conn
	unread []byte
}

func dial(t *testing.T, addr string) *client {
	t.Helper()
	conn, err := net.Dial("tcp", addr)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = conn.Close() })
	_ = conn.SetDeadline(time.Now().Add(patience))
	return &client{t: t, Conn: conn}
}

// send writes commands that are set apart by semicolons, in one go.
func (c *client) send(commands string) {
	var requests []byte
	for command := range strings.SplitSeq(commands, ";") {
		requests = append(requests, resp.Encode(strings.Fields(command)...)...)
	}
	if _, err := c.Write(requests); err != nil {
		c.t.Fatal(err)
	}
}

// reply returns the next one with spaces for its line ends, or "closed".
func (c *client) reply() string {
	for {
		if size, done := new(resp.Scanner).Advance(c.unread); done {
			reply := c.unread[:size]
			c.unread = c.unread[size:]
			return string(bytes.TrimSpace(bytes.ReplaceAll(reply, []byte("\r\n"), []byte(" "))))
		}
		piece := make([]byte, 64<<10)
		n, err := c.Read(piece)
		if c.unread = append(c.unread, piece[:n]...); err != nil && n == 0 {
			if timeout, ok := err.(net.Error); ok && timeout.Timeout() { //nolint:errorlint // Read does not wrap it.
				c.t.Fatal("no reply")
			}
			return "closed"
		}
	}
}

func (c *client) do(commands string) string {
	c.send(commands)
	replies := make([]string, strings.Count(commands, ";")+1)
	for i := range replies {
		replies[i] = c.reply()
	}
	return strings.Join(replies, "; ")
}

// play runs steps such as "a: GET k -> $1 5". The client db is direct. A reply that ends in ... need only start so,
// and a step without one must get no error. With no command it reads one more reply, and "-> nothing" reads none.
func (s site) play(t *testing.T, script string) {
	t.Helper()
	clients := map[string]*client{"db": dial(t, s.server.Addr)}
	for step := range strings.Lines(strings.TrimSpace(script)) {
		name, rest, _ := strings.Cut(strings.TrimSpace(step), ":")
		commands, want, checked := strings.Cut(rest, " -> ")
		if clients[name] == nil {
			clients[name] = dial(t, s.proxy.RedisAddr)
		}
		var got string
		switch c := clients[name]; {
		case want == "nothing":
			c.send(commands)
			continue
		case commands == "":
			got = c.reply()
		default:
			got = c.do(commands)
		}
		start, open := strings.CutSuffix(want, "...")
		if checked && got != want && (!open || !strings.HasPrefix(got, start)) || !checked && (got[0] == '-' || got == "closed") {
			t.Fatalf("%s\n got %s", strings.TrimSpace(step), got)
		}
	}
}
