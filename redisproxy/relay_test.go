package redisproxy_test

import (
	"bytes"
	"crypto/tls"
	"fmt"
	"math/rand/v2"
	"net"
	"strconv"
	"strings"
	"testing"

	"stockgate/internal/testbed"
	"stockgate/redisproxy/internal/resp"
)

// A lone client whose writes follow its reads is a correct app, whatever else it sends.
func TestALoneClientGetsRedisOwnReplies(t *testing.T) {
	t.Parallel()
	commands := strings.Split("GET s:1|MGET s:1 x s:2|SET s:1 N|SET s:1 N GET|SET s:2 N XX|SET s:2 N NX GET|SET s:1 N EX 0|SET s:1 N bad|SET s:1|"+
		"SETNX s:1 N|MSETNX s:1 N s:2 N|MSET s:1 N s:1 N|MSET s:1|GETSET s:2 N|PSETEX s:2 900000 N|PERSIST s:2|INCR s:1|DECR s:2|INCRBY s:1 x|"+
		"INCRBYFLOAT s:2 0.5|DEL s:1|DEL s:2|HSET s:1 a b|HSET h:1 qty N a b|HSETNX h:1 qty N|HINCRBY h:1 qty -1|HGETALL h:1|HGETALL s:1|"+
		"HMGET h:1 a qty|HDEL h:1 qty|HSET h:1 qty|LPUSH x 1|NOSUCH 1|PING|EXEC|DISCARD|UNWATCH|WATCH x|"+
		"HVALS h:1|HVALS s:1|HVALS|HSCAN h:1 0|HSCAN h:1|GETRANGE s:1 0 -1|GETRANGE s:1|GETDEL s:2", "|")
	s := newSite(t, "- {key: 's:*', min: none, connections: dedicated}\n- {key: 'h:*', field: qty, min: none, connections: dedicated}")
	alone := testbed.RedisFor(t)
	for seed := range uint64(4) {
		random := rand.New(rand.NewPCG(seed, 1))
		pick := func() string {
			return strings.ReplaceAll(commands[random.IntN(len(commands))]+" ", " N ", " "+strconv.Itoa(random.IntN(50))+" ")
		}
		proxied, direct := dial(t, s.proxy.RedisAddr), dial(t, alone.Addr)
		for _, c := range []*client{proxied, direct} {
			c.do(fmt.Sprintf("HELLO %d; FLUSHALL", 2+seed%2))
		}
		for range 300 {
			step := pick()
			if random.IntN(4) == 0 {
				step = "UNWATCH; MULTI;" + step + "; PING; EXEC"
			} else if random.IntN(4) > 0 {
				step = "UNWATCH;" + step
			}
			step = "MGET s:1 s:2; HGET h:1 qty;" + step + "; UNWATCH"
			if got, want := proxied.do(step), direct.do(step); got != want {
				t.Fatalf("seed %d: %s\n got %s\nwant %s", seed, step, got, want)
			}
		}
	}
}

func TestAClientThatReadsOnlyAfterItsLongPipeline(t *testing.T) {
	t.Parallel()
	const pairs = 400
	s, large := newSite(t, "- key: 's:*'"), strings.Repeat("x", 50_000)
	c := dial(t, s.proxy.RedisAddr)
	c.do("SET s:1 0")
	if _, err := c.Write(bytes.Repeat(append(resp.Encode("ECHO", large), resp.Encode("INCR", "s:1")...), pairs)); err != nil {
		t.Fatal(err)
	}
	for i := range pairs {
		if echo, count := c.reply(), c.reply(); echo != "$50000 "+large || count != ":"+strconv.Itoa(i+1) {
			t.Fatalf("pair %d: %d bytes and %s", i, len(echo), count)
		}
	}
}

func TestAnImportOfManyKeys(t *testing.T) {
	t.Parallel()
	s, names, pairs := newSite(t, "- key: 's:*'"), "", ""
	for i := range 5000 {
		names, pairs = names+fmt.Sprintf(" s:%d", i), pairs+fmt.Sprintf(" s:%d N", i)
	}
	s.play(t, "a: MSET"+strings.ReplaceAll(pairs, "N", "10")+"\na: MGET"+names+"\ndb: DECR s:7\na: MSET"+strings.ReplaceAll(pairs, "N", "20")+
		"\ndb: MGET s:6 s:7 -> *2 $2 20 $2 19")
}

func TestBadInputEndsOnlyItsConnection(t *testing.T) {
	t.Parallel()
	s := newSite(t, "- key: 's:*'")
	bystander := dial(t, s.proxy.RedisAddr)
	for input, want := range map[string]string{
		"*99999999999\r\n":            "invalid multibulk length",
		"*x\r\n":                      "invalid multibulk length",
		"*1\r\n$600000000\r\n":        "invalid bulk length",
		"*1\r\n$-1\r\n":               "invalid bulk length",
		"*1\r\n+PING\r\n":             "expected '$', got '+'",
		"*1\r\n$2\r\nPING\r\n":        "an argument is longer than its length",
		"SET s:1 \"5\r\n":             "unbalanced quotes in request",
		strings.Repeat("a", 64<<10+1): "too big inline request",
	} {
		c := dial(t, s.proxy.RedisAddr)
		_, _ = c.Write([]byte("*0\r\n\r\nPING\r\n" + input))
		if got := c.reply() + "; " + c.reply() + "; " + c.reply(); got != "+PONG; -ERR Protocol error: "+want+"; closed" {
			t.Errorf("%.30q: %s", input, got)
		}
	}
	_, _ = bystander.Write([]byte("SET \"s\\x3a1\" '-1'\r\nECHO \"a\\n\\\"b\"\n"))
	if got := bystander.reply() + "; " + bystander.reply(); got != bounds+"; $4 a\n\"b" {
		t.Errorf("inline commands: %s", got)
	}
}

func TestLogins(t *testing.T) {
	t.Parallel()
	server := testbed.RedisFor(t, "--requirepass", "secret", "--user", "shop", "on", ">pw", "~s:*", "+@all")
	cfg := testbed.ProxyConfig{Redis: server.Addr, Protect: "- key: 's:*'\n- key: 't:*'"}
	if _, err := testbed.StartProxy(t.Context(), testbed.ProxyBinary(t), cfg); err == nil || !strings.Contains(err.Error(), "set redis.user and redis.password") {
		t.Errorf("with no password: %v", err)
	}
	cfg.RedisKeys = "password: secret"
	open := site{server, testbed.ProxyFor(t, cfg)}
	open.play(t, `
		a: GET s:1 -> -NOAUTH...
		a: SET s:1 5 -> -NOAUTH...
		a: AUTH wrong -> -WRONGPASS...
		a: HELLO 2 AUTH shop pw
		a: SET s:1 5; SET t:1 5 -> +OK; -NOPERM...
		a: RESET; DECR s:1 -> +RESET; -NOAUTH...`)
	cfg.RedisKeys += "\naccounts: [shop]"
	listed := site{server, testbed.ProxyFor(t, cfg)}
	listed.play(t, `
		a: AUTH secret -> -WRONGPASS stockgate: the account is not listed under redis.accounts
		a: HELLO 2 AUTH default secret -> -WRONGPASS stockgate...
		a: AUTH shop wrong; PING -> -WRONGPASS invalid username-password pair or user is disabled.; -NOAUTH stockgate...
		a: AUTH shop pw; GET s:1 -> +OK; $1 5
		a: HELLO 2 AUTH`+"\x00"+` default secret -> -WRONGPASS stockgate...
		a: AUTH`+"\x00"+`x default secret -> -STOCKGATE stockgate: unknown command...`)
	if log := open.proxy.Log() + listed.proxy.Log(); strings.Contains(log, "secret") {
		t.Errorf("the log has a password:\n%s", log)
	}
}

func TestTLS(t *testing.T) {
	t.Parallel()
	certs, err := testbed.NewCerts(t.TempDir())
	if err != nil {
		t.Fatal(err)
	}
	for _, needsCertificate := range []string{"no", "yes"} {
		port := freePort(t)
		testbed.RedisFor(t, "--tls-port", port, "--tls-cert-file", certs.Cert, "--tls-key-file", certs.Key, "--tls-ca-cert-file", certs.CA, "--tls-auth-clients", needsCertificate)
		pair := fmt.Sprintf("cert: %q, key: %q", certs.Cert, certs.Key)
		proxy := testbed.ProxyFor(t, testbed.ProxyConfig{Redis: "127.0.0.1:" + port, Protect: "- key: 's:*'",
			RedisKeys: fmt.Sprintf("tls: {ca: %q, %s}", certs.CA, pair), Extra: "tls: {require: true, " + pair + "}"})
		if got := dial(t, proxy.RedisAddr).do("PING"); !strings.Contains(got, "tls.require") {
			t.Errorf("a plain client: %s", got)
		}
		secure := dial(t, proxy.RedisAddr)
		secure.Conn = tls.Client(secure.Conn, certs.ClientTLS())
		// The proxy's certificate must not stand in for the client's.
		if got := secure.do("SET s:1 -1; PING"); (got == bounds+"; +PONG") != (needsCertificate == "no") {
			t.Errorf("tls-auth-clients %s: %s", needsCertificate, got)
		}
	}
}

func TestAClusterIsRefusedAtTheStart(t *testing.T) {
	t.Parallel()
	server := testbed.RedisFor(t, "--cluster-enabled", "yes", "--cluster-port", freePort(t))
	_, err := testbed.StartProxy(t.Context(), testbed.ProxyBinary(t), testbed.ProxyConfig{Redis: server.Addr, Protect: "- key: 's:*'"})
	if err == nil || !strings.Contains(err.Error(), "Redis Cluster, which is not supported") {
		t.Error(err)
	}
}

func freePort(t *testing.T) string {
	addr, err := testbed.FreeAddr()
	if err != nil {
		t.Fatal(err)
	}
	_, port, _ := net.SplitHostPort(addr)
	return port
}

func TestADrainDoesNotWaitForAClientThatHasLeft(t *testing.T) {
	t.Parallel()
	s := newSite(t, "- key: 's:*'")
	c := dial(t, s.proxy.RedisAddr)
	c.send("PING; BLPOP jobs 0; SET s:1 5")
	c.reply()
	s.drain(t)
	_ = c.Close()
	if err := s.proxy.Wait(); err != nil || strings.Contains(s.proxy.Log(), "cut short") {
		t.Errorf("%v\n%s", err, s.proxy.Log())
	}
}
