package redisproxy_test

import (
	"strings"
	"testing"
)

// These rules are in mode auto. Under a long hold, a slow step is no pause. A BLPOP lets a short one run out.
const autoRules = `
- {key: "s:*", hold: 5m}
- {key: "step:*", hold: 5m, step: -1}
- {key: "brief:*", hold: 200ms}
- {key: "pool:*", connections: pooled, hold: 200ms}`

const conflict = "-STOCKGATE stockgate: redis.s:*.value: conflict..."

var autoRaces = map[string]string{
	"a cancellation with no rival": `
		db: SET s:1 10
		a: GET s:1; QUIT
		b: GET s:1
		b: SET s:1 9; QUIT
		c: GET s:1
		c: SET s:1 8; QUIT
		d: GET s:1 -> $1 8
		d: SET s:1 9 -> +OK
		db: GET s:1 -> $1 9`,
	"a restock between two reads": `
		db: SET s:1 1000
		a: GET s:1
		b: GET s:1
		b: SET s:1 2000 -> +OK
		a: GET s:1 -> $4 2000
		a: SET s:1 1999 -> +OK
		db: GET s:1 -> $4 1999`,
	"two reads and two writes": `
		db: SET s:1 10
		a: GET s:1
		a: GET s:1
		a: SET s:1 0 -> +OK
		a: SET s:1 7 -> +OK
		db: GET s:1 -> $1 7`,
	"one blind edit costs no later buyer an error": `
		db: SET s:1 1000
		page: GET s:1
		office: SET s:1 999 -> +OK
		page: GET s:1
		a: GET s:1
		a: SET s:1 998 -> +OK
		b: GET s:1
		b: SET s:1 996 -> +OK
		page: GET s:1 -> $3 996
		c: GET s:1
		c: SET s:1 997 -> +OK
		d: GET s:1
		e: GET s:1
		d: SET s:1 996 -> +OK
		page: GET s:1 -> $3 996
		e: SET s:1 995 -> +OK
		db: GET s:1 -> $3 994`,
	"persistent connections with a PING between requests": `
		db: SET s:1 1000
		a: GET s:1
		b: GET s:1
		b: SET s:1 999
		c: GET s:1
		c: SET s:1 997
		a: PING
		a: GET s:1 -> $3 997
		a: SET s:1 998 -> +OK
		b: PING
		b: GET s:1 -> $3 998
		b: SET s:1 999 -> +OK
		db: GET s:1 -> $3 999`,
	"a PING in the same packet as the next read": `
		db: SET s:1 1000
		a: GET s:1
		b: GET s:1
		b: SET s:1 997
		a: PING; GET s:1; GET other -> +PONG; $3 997; $-1
		a: SET s:1 998 -> +OK
		db: GET s:1 -> $3 998`,
	"a pause before a pipeline": `
		db: SET brief:1 1000
		a: GET brief:1
		b: GET brief:1
		b: SET brief:1 997
		db: BLPOP nothing 0.3 -> *-1
		a: GET brief:1; GET other -> $3 997; $-1
		a: SET brief:1 998 -> +OK
		db: GET brief:1 -> $3 998`,
	"a PING does not part a write from its read": `
		db: SET s:1 1000
		a: GET s:1
		b: DECR s:1
		a: PING
		a: SET s:1 999 -> +OK
		db: GET s:1 -> $3 998`,
	"with no PING, a write that is a take only from an earlier read": `
		db: SET s:1 1000
		a: GET s:1
		b: GET s:1
		b: SET s:1 997
		a: GET s:1
		a: SET s:1 998 -> ` + conflict + `
		db: GET s:1 -> $3 997`,
	"a pool's old page view gives way to a fresh read": `
		db: SET pool:1 1000
		a: GET pool:1
		b: GET pool:1
		a: SET pool:1 999 -> +OK
		db: BLPOP nothing 0.5 -> *-1
		b: GET pool:1 -> $3 999
		a: SET pool:1 997 -> +OK
		db: GET pool:1 -> $3 997`,
	"a recount is not added to the returns that it includes": `
		db: SET s:1 0
		a: GET s:1
		b: INCRBY s:1 3
		a: SET s:1 3 -> ` + conflict + `
		db: GET s:1 -> $1 3`,
	"nor if sales have hidden the returns": `
		db: SET s:1 1000
		a: GET s:1
		b: INCRBY s:1 3
		b: DECRBY s:1 4
		a: SET s:1 1003 -> ` + conflict + `
		db: GET s:1 -> $3 999`,
	"nor if the returns have bypassed the proxy": `
		db: SET s:1 1000
		a: GET s:1
		db: INCRBY s:1 3
		a: SET s:1 1005 -> ` + conflict + `
		a: GET s:1
		db: INCRBY s:1 3
		a: MULTI; SET s:1 1008; EXEC -> +OK; +QUEUED; *1 ` + conflict + `
		db: GET s:1 -> $4 1006`,
	"units are given back after sales": `
		db: SET s:1 1000
		a: GET s:1
		b: DECRBY s:1 4
		a: SET s:1 1002 -> +OK
		db: GET s:1 -> $3 998`,
	"one step is given back after other returns": `
		db: SET step:1 1000
		a: GET step:1
		b: INCRBY step:1 4
		a: SET step:1 1001 -> +OK
		db: GET step:1 -> $4 1005`,
	"a write that is one step from an earlier read": `
		db: SET step:1 10
		a: GET step:1
		b: GET step:1
		b: SET step:1 9
		a: GET step:1 -> $1 9
		a: SET step:1 9 -> +OK
		db: GET step:1 -> $1 8`,
}

func TestRacesInAutoMode(t *testing.T) {
	for name, script := range autoRaces {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			newSite(t, autoRules).play(t, script)
		})
	}
}

func TestADrainLetsAPurchaseFinish(t *testing.T) {
	t.Parallel()
	s := newSite(t, autoRules)
	db, buyer, idle := dial(t, s.server.Addr), dial(t, s.proxy.RedisAddr), dial(t, s.proxy.RedisAddr)
	db.do("SET s:1 1000")
	idle.do("PING")
	buyer.do("GET s:1")
	buyer.do("RPUSH orders 1")
	s.drain(t)
	if got := idle.reply(); got != "closed" {
		t.Errorf("an idle client got %s", got)
	}
	db.do("BLPOP nothing 0.3") // the buyer pays
	if got := buyer.do("SET s:1 999") + "; " + db.do("GET s:1"); got != "+OK; $3 999" {
		t.Errorf("got %s", got)
	}
	if err := s.proxy.Wait(); err != nil || strings.Contains(s.proxy.Log(), "cut short") {
		t.Errorf("%v\n%s", err, s.proxy.Log())
	}
}
