package redisproxy_test

import (
	"fmt"
	"strings"
	"testing"

	"stockgate/internal/testbed"
)

// waysToSend has each way in which the proxy handles a read.
var waysToSend = []string{"%s", "HELLO 3\n%s", "PING; %s; PING", "MULTI; %s; PING; EXEC", "WATCH other; MULTI; %s; PING; EXEC"}

// afterEachRead has a client send each read in each way while s:1 and the qty of h:1 are 10, and then hands that client over.
// The replies must be those that Redis gives directly.
func afterEachRead(t *testing.T, reads []string, then func(t *testing.T, read string, app, db *client)) {
	const stock = "FLUSHALL; SET s:1 10; HSET h:1 name hat qty 10; RPUSH ids 1"
	for _, read := range reads {
		t.Run(read, func(t *testing.T) {
			t.Parallel()
			s := siteOn(t, testbed.Redis8For(t), "- {key: 's:*', connections: dedicated}\n- {key: 'h:*', field: qty, connections: dedicated}")
			db := dial(t, s.server.Addr)
			for i, way := range waysToSend {
				send := func(addr string) (c *client, replies string) {
					c = dial(t, addr)
					db.do(fmt.Sprintf("SELECT %d; %s", i, stock))
					for commands := range strings.SplitSeq(fmt.Sprintf("SELECT %d\n"+way, i, read), "\n") {
						replies = c.do(commands)
					}
					return c, replies
				}
				_, want := send(s.server.Addr)
				app, got := send(s.proxy.RedisAddr)
				if got != want {
					t.Errorf("%q:\n got %s\nwant %s", way, got, want)
				}
				t.Logf("sent as %q", way)
				then(t, read, app, db)
			}
		})
	}
}

// staleWrite has someone else set the value that a read is about to 7, and the app then write 9. It returns the reply and the value.
func staleWrite(read string, app, db *client) (reply, left string) {
	set, get := "SET s:1", "GET s:1"
	if strings.Contains(read, " h:") {
		set, get = "HSET h:1 qty", "HGET h:1 qty"
	}
	db.do(set + " 7")
	return app.do(set + " 9"), db.do(get)
}

func TestEveryReadIsTheBaseOfAWrite(t *testing.T) {
	afterEachRead(t, []string{
		"HVALS h:1", "HSCAN h:1 0", "HSCAN h:1 0 MATCH q*", "HRANDFIELD h:1 5 WITHVALUES", "HINCRBY h:1 qty 0", "DUMP h:1",
		"HGETEX h:1 FIELDS 1 qty", "HGETEX h:1 EX 100 FIELDS 2 name qty", "HGETEX h:1 FIELDS 1 qty PERSIST",
		"GETRANGE s:1 0 -1", "SUBSTR s:1 0 -1", "GETBIT s:1 7", "BITFIELD_RO s:1 GET u16 0", "LCS s:1 s:1", "DUMP s:1",
		"INCRBY s:1 0", "INCRBYFLOAT s:1 0.0", "SET s:1 50 NX GET", "SET s:1 50 IFEQ 3 GET",
	}, func(t *testing.T, read string, app, db *client) {
		if reply, left := staleWrite(read, app, db); left != "$1 6" {
			t.Fatalf("the write got %s, and left %s", reply, left)
		}
	})
}

func TestAWriteFromAValueThatIsGoneOrHiddenIsRefused(t *testing.T) {
	afterEachRead(t, []string{
		"GETDEL s:1", "HGETDEL h:1 FIELDS 2 name qty", "SORT ids GET s:*", "SORT_RO ids BY nosort GET # GET h:*->qty",
	}, func(t *testing.T, read string, app, db *client) {
		if reply, left := staleWrite(read, app, db); !strings.HasPrefix(reply, "-STOCKGATE") || left != "$1 7" {
			t.Fatalf("the write got %s, and left %s", reply, left)
		}
	})
}

func TestAReplyWithoutTheValueIsNoRead(t *testing.T) {
	afterEachRead(t, []string{
		"HSCAN h:1 0 NOVALUES", "HSCAN h:1 0 MATCH name", "HRANDFIELD h:1 5", "HGETEX h:1 FIELDS 1 name", "HGETDEL h:1 FIELDS 1 name",
		"SORT ids GET h:*->name", "SORT ids BY s:*",
	}, func(t *testing.T, read string, app, db *client) {
		if reply, left := staleWrite(read, app, db); left != "$1 9" {
			t.Fatalf("the write got %s, and left %s", reply, left)
		}
	})
}

func TestReadsOfValuesThatAreMissing(t *testing.T) {
	t.Parallel()
	siteOn(t, testbed.Redis8For(t), raceRules).play(t, `
		db: SET s:1 5; HSET h:1 qty 5
		a: GETDEL s:1; SET s:1 4 -> $1 5; +OK
		a: HGETDEL h:1 FIELDS 1 qty; HSET h:1 qty 4 -> *1 $1 5; :1
		db: GET s:1; HGET h:1 qty -> $1 4; $1 4
		a: MULTI; HGETDEL h:1 FIELDS 1 qty; HINCRBY h:1 qty -1; EXEC -> +OK; +QUEUED; +QUEUED; *2 -STOCKGATE stockgate: redis.h:?.qty: bounds...
		b: HSCAN h:2 0; HVALS h:3
		db: HSET h:2 qty 50; HSET h:3 qty 50
		b: HSET h:2 qty 100 -> -STOCKGATE stockgate: redis.h:?.qty: conflict...
		b: HSET h:3 qty 100 -> -STOCKGATE stockgate: redis.h:?.qty: conflict...`)
}
