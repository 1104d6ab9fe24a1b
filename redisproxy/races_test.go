package redisproxy_test

import (
	"testing"
)

// No read waits under these rules, so that the steps alone order the races.
const raceRules = `
- {key: "s:*", mode: rewrite}
- {key: "step:*", mode: rewrite, step: -1}
- {key: "h:?", field: qty, mode: rewrite}
- {key: "used:[0-9]", mode: rewrite, max: 2}
- {key: "cas:*", mode: optimistic}
- {key: "strict:*", mode: rewrite, zero_rows: refuse, message: Just sold out.}
- {key: "back:*", mode: rewrite, on_oversell: allow}
- {key: "feed:*", mode: rewrite, exempt: [default]}
- {key: "seen:*", mode: observe}`

const (
	bounds      = "-STOCKGATE stockgate: redis.s:*.value: bounds: the write would leave it below min 0"
	unsupported = "-STOCKGATE stockgate: redis.s:*.value: unsupported: ..."
)

var races = map[string]string{
	"an update is lost under no rule": `
		db: SET other 10
		a: GET other
		b: GET other
		a: SET other 9
		b: SET other 9
		db: GET other -> $1 9`,
	"a take may be let past its bound": `
		db: SET back:1 1
		a: GET back:1
		b: GET back:1
		a: SET back:1 0
		b: SET back:1 0 -> +OK
		a: DECRBY back:1 2 -> :-3`,
	"a stale SET is rebased in each of its forms": `
		db: SET s:1 100
		a: GET s:1
		db: DECRBY s:1 10
		a: SET s:1 99 EX 500 -> +OK
		db: GET s:1; TTL s:1 -> $2 89; :500
		a: GETEX s:1
		db: DECR s:1
		a: set s:1 87 keepttl xx get -> $2 88
		db: GET s:1; TTL s:1 -> $2 86; :500
		a: MGET other s:1
		db: DECR s:1
		a: SETEX s:1 700 85
		db: GET s:1; TTL s:1 -> $2 84; :700
		a: GET s:1
		db: DECR s:1
		a: GETSET s:1 83 -> $2 83
		db: GET s:1; TTL s:1 -> $2 82; :-1
		a: GET s:1
		db: DECR s:1
		a: MSET other x s:1 81 -> +OK
		db: MGET s:1 other -> *2 $2 80 $1 x`,
	"the last unit is sold once": `
		db: SET s:1 1
		a: GET s:1
		b: GET s:1
		c: GET s:1
		a: SET s:1 0
		b: SET s:1 0 -> ` + bounds + `
		c: DECR s:1 -> ` + bounds + `
		db: GET s:1 -> $1 0`,
	"a refused MSET sets nothing": `
		db: MSET s:1 5 s:2 1
		a: MGET s:1 s:2
		db: DECR s:2
		a: MSET s:1 4 s:2 0 other 1 -> ` + bounds + `
		db: MGET s:1 s:2 other -> *3 $1 5 $1 0 $-1`,
	"hash fields": `
		db: HSET h:1 name hat qty 3
		a: HGETALL h:1
		b: HELLO 3
		b: HGETALL h:1 -> %2 $4 name $3 hat $3 qty $1 3
		c: HMGET h:1 name qty
		d: HGET h:1 qty
		e: HGET h:1 qty
		a: HSET h:1 colour red qty 2 -> :1
		b: HMSET h:1 qty 2 -> +OK
		c: HINCRBY h:1 qty -1 -> :0
		d: HSET h:1 qty 2 -> -STOCKGATE stockgate: redis.h:?.qty: bounds...
		e: HINCRBYFLOAT h:1 qty -0.5 -> -STOCKGATE stockgate: redis.h:?.qty: bounds...
		e: HINCRBY h:1 views -1 -> :-1
		db: HGET h:1 qty -> $1 0`,
	"decimals and numbers too large for Lua": `
		db: MSET s:1 2.5 s:2 9007199254740993
		a: GET s:1
		b: GET s:1
		c: GET s:1
		a: SET s:1 1.4
		b: SET s:1 1.4 GET -> $3 1.4
		c: INCRBYFLOAT s:1 -1.1 -> ` + bounds + `
		a: GET s:2
		b: GET s:2
		b: DECRBY s:2 0 -> :9007199254740993
		b: DECR s:2 -> :9007199254740992
		a: SET s:2 9007199254740992
		db: MGET s:1 s:2 -> *2 $3 0.3 $16 9007199254740991`,
	"a counter starts missing and stops at max": `
		a: GET used:1 -> $-1
		b: GET used:1
		c: GET used:1
		a: SET used:1 1
		b: SET used:1 1
		c: INCR used:1 -> -STOCKGATE stockgate: redis.used:[0-9].value: bounds...
		db: GET used:1 -> $1 2`,
	"two refills of an expired key do not add up": `
		a: GET s:1 -> $-1
		b: GET s:1
		c: GET s:1
		a: SET s:1 100
		b: SET s:1 100
		db: DECR s:1 -> :99
		c: SET s:1 100 -> -STOCKGATE stockgate: redis.s:*.value: conflict: the row has changed since it was read; read it again and retry`,
	"a cache is refilled after reads of its old value": `
		db: SET s:1 50
		a: GET s:1
		db: DEL s:1
		a: GET s:1
		a: SET s:1 30 -> +OK`,
	"a deleted key is restocked and not bought from": `
		db: SET s:1 5
		a: GET s:1
		b: GET s:1
		a: DEL s:1 -> :1
		b: SET s:1 4 -> -STOCKGATE stockgate: redis.s:*.value: conflict...
		a: SET s:1 100
		db: GET s:1 -> $3 100`,
	"a restock is held to the bounds": `
		a: SET s:1 50
		a: SET s:1 20
		a: SET s:1 -1 -> ` + bounds + `
		a: SET s:1 7 NX -> $-1
		a: SETNX s:1 -7 -> :0
		a: SET s:2 7 XX -> $-1
		a: SETNX s:2 -7 -> ` + bounds + `
		db: MGET s:1 s:2 -> *2 $2 20 $-1`,
	"optimistic refuses a stale write": `
		db: SET cas:1 10
		a: GET cas:1
		b: GET cas:1
		a: SET cas:1 8
		b: SET cas:1 7 -> -STOCKGATE stockgate: redis.cas:*.value: conflict...`,
	"an app that puts the unit back gets its negative reply": `
		db: MSET s:1 1 strict:1 0
		a: DECR s:1 -> :0
		page: GET s:1
		a: DECR s:1 -> :-1
		b: DECR s:1 -> :-2
		a: INCR s:1 -> :-1
		b: INCR s:1 -> :0
		a: DECR strict:1 -> -STOCKGATE stockgate: Just sold out.`,
	"and does so among page views": `
		db: SET s:1 9
		page: GET s:1; GET s:1; GET s:1; GET s:1; GET s:1; GET s:1; GET s:1; GET s:1; GET s:1; GET s:1; GET s:1
		a: DECR s:1; DECR s:1; DECR s:1; DECR s:1; DECR s:1; DECR s:1; DECR s:1; DECR s:1; DECR s:1
		a: DECR s:1 -> :-1
		a: INCR s:1 -> :0
		a: MULTI; DECR s:1; EXEC -> +OK; +QUEUED; *1 ` + bounds,
	"a pool reads on one connection and writes on another": `
		db: SET step:1 2
		a: GET step:1; GET step:1; GET step:1
		b: SET step:1 1
		c: SET step:1 1
		d: DECR step:1 -> -STOCKGATE stockgate: redis.step:*.value: bounds...
		db: GET step:1 -> $1 0`,
	"each database has its own values": `
		db: SET s:1 10; SELECT 1; SET s:1 50
		a: GET s:1; SELECT 1; GET s:1; SELECT 99 -> $2 10; +OK; $2 50; -ERR DB index is out of range
		a: MULTI; SELECT 0; EXEC
		a: SET s:1 9
		db: GET s:1; SELECT 0; GET s:1 -> $2 50; +OK; $1 9`,
	"what cannot be checked is refused": `
		db: MSET s:1 5 other 1000
		a: APPEND s:1 0 -> ` + unsupported + `
		a: SETRANGE s:1 0 9 -> ` + unsupported + `
		a: SETBIT s:1 7 0 -> ` + unsupported + `
		a: BITOP OR s:1 other -> ` + unsupported + `
		a: RENAME other s:1 -> ` + unsupported + `
		a: COPY other s:1 REPLACE -> ` + unsupported + `
		a: SWAPDB 0 1 -> -STOCKGATE stockgate: ...
		a: SET s:1 many -> ` + unsupported + `
		a: SET s:1:name hat; SET s:1:lock token NX; EXPIRE s:1 100; GET s:1 -> +OK; +OK; :1; $1 5
		a: EVAL return(redis.call('decrby',KEYS[1],6)) 1 s:1 -> :-1
		a: UNLINK s:1 -> :1`,
	"observe and exempt change nothing": `
		db: MSET seen:1 1 feed:1 1
		a: GET seen:1; GET feed:1
		db: DECR seen:1; DECR feed:1
		a: SET seen:1 0; DECR seen:1; APPEND seen:1 0 -> +OK; :-1; :3
		a: MULTI; SET feed:1 -5; DECR seen:1; EXEC -> +OK; +QUEUED; +QUEUED; *2 +OK :-11`,
	"a transaction is rebased or fails whole": `
		db: SET s:1 2
		a: GET s:1
		b: GET s:1
		c: GET s:1
		a: MULTI; RPUSH orders a; SET s:1 1; EXEC -> +OK; +QUEUED; +QUEUED; *2 :1 +OK
		b: MULTI
		b: RPUSH orders b
		b: SET s:1 1
		b: GET s:1
		b: EXEC -> *3 :2 +OK $1 0
		c: MULTI; RPUSH orders c; DECR s:1; EXEC -> +OK; +QUEUED; +QUEUED; *2 ` + bounds + ` ` + bounds + `
		c: MULTI; APPEND s:1 1; RPUSH orders c; EXEC -> +OK; +QUEUED; +QUEUED; *2 ` + unsupported + `
		c: LLEN orders -> :2`,
	"two writes of one key in a transaction": `
		db: SET s:1 10
		a: GET s:1
		db: DECR s:1
		a: MULTI; SET s:1 9; SET s:1 8; EXEC
		db: GET s:1 -> $1 7`,
	"the app's own WATCH works": `
		db: SET s:1 1
		a: WATCH s:1; GET s:1
		b: WATCH s:1; GET s:1
		c: WATCH s:1; GET s:1
		a: MULTI; SET s:1 0; EXEC -> +OK; +QUEUED; *1 +OK
		b: MULTI; SET s:1 0; EXEC -> +OK; +QUEUED; *-1
		c: MULTI; DECR s:1; EXEC -> +OK; +QUEUED; *-1
		a: WATCH version; GET s:1
		db: INCR version
		a: MULTI; SET s:1 5; EXEC -> +OK; +QUEUED; *-1
		a: WATCH s:1; MULTI; SET s:1 5; DISCARD; GET s:1 -> +OK; +OK; +QUEUED; +OK; $1 0`,
	"a WATCH after the read is no check": `
		db: SET s:1 5
		a: GET s:1
		db: DECR s:1
		a: WATCH s:1; MULTI; SET s:1 4; EXEC
		db: GET s:1 -> $1 3`,
	"an account that may not run scripts or transactions": `
		db: SET s:1 2; ACL SETUSER plain on >pw ~* +@all -@scripting; ACL SETUSER bare on >pw ~* +get +set +rpush
		a: AUTH plain pw; GET s:1
		db: DECR s:1
		a: SET s:1 1 -> +OK
		db: GET s:1; SET s:2 9 -> $1 0; +OK
		b: AUTH bare pw; GET s:2
		b: SET s:2 8 -> -NOPERM...
		b: MULTI -> -NOPERM...
		b: RPUSH orders b; SET s:2 8; EXEC -> :1; -NOPERM...
		db: GET s:2; LLEN orders -> $1 9; :1
		a: MULTI; EXEC
		db: ACL SETUSER plain -multi
		a: MULTI; RPUSH orders a; SET s:2 8; EXEC -> -NOPERM...
		db: GET s:2; LLEN orders -> $1 9; :2`,
	"pushes and blocking commands": `
		db: SET s:1 5
		a: HELLO 3
		a: SUBSCRIBE x y -> >3 $9 subscribe $1 x :1
		a: -> >3 $9 subscribe $1 y :2
		a: GET s:1 -> $1 5
		db: DECR s:1; PUBLISH x hello
		a: SET s:1 4 -> >3 $7 message $1 x $5 hello
		a: -> +OK
		b: SUBSCRIBE x
		db: PUBLISH x again -> :2
		b: -> *3 $7 message $1 x $5 again
		b: UNSUBSCRIBE; GET s:1 -> *3 $11 unsubscribe $1 x :0; $1 3
		b: BLPOP jobs 0; SET s:1 2 -> nothing
		db: DECR s:1; RPUSH jobs j
		b: -> *2 $4 jobs $1 j
		b: -> +OK
		db: GET s:1 -> $1 1`,
	"a client that wants no replies": `
		db: SET s:1 1
		a: GET s:1
		db: DECR s:1
		a: CLIENT REPLY OFF; SET s:1 0; INCR n; CLIENT REPLY ON -> nothing
		a: -> +OK
		a: CLIENT REPLY SKIP; INCR n; MGET n s:1 -> nothing
		a: -> *2 $1 2 $1 0`,
	"transactions after a subscription": `
		db: SET s:1 2.5
		a: SUBSCRIBE x; UNSUBSCRIBE
		a: MULTI; INCR n; EXEC -> +OK; +QUEUED; *1 :1
		a: GET s:1; SET s:1 1.5 -> $3 2.5; +OK`,
	"a subscriber that wants no replies": `
		a: HELLO 3
		a: SUBSCRIBE x
		a: CLIENT REPLY OFF; INCR n; SUBSCRIBE y; INCR n; CLIENT REPLY ON; GET s:1 -> nothing
		a: -> >3 $9 subscribe $1 y :2
		a: -> +OK
		a: -> _`,
	"an invalidation stays behind the reply that it outdates": `
		db: SET s:1 5
		a: HELLO 3; CLIENT TRACKING ON
		a: MULTI; GET s:1; DEL s:1; EXEC -> +OK; +QUEUED; +QUEUED; *2 $1 5 :1
		a: -> >2 $10 invalidate *1 $3 s:1
		db: SET s:1 5
		a: SUBSCRIBE x
		a: MULTI; GET s:1; DEL s:1; EXEC -> +OK; +QUEUED; +QUEUED; *2 $1 5 :1
		a: -> >2 $10 invalidate *1 $3 s:1`,
	"a command that gets no reply": `
		a: REPLCONF ACK 0; SET s:1 5 -> nothing
		a: -> +OK`,
	"QUIT waits for the commands before it": `
		a: BLPOP jobs 0.2; QUIT -> *-1; +OK
		a: -> closed`,
	"a MULTI that fails starts no transaction": `
		db: ACL SETUSER app on >pw ~* +@all; CONFIG SET requirepass pw
		a: MULTI -> -NOAUTH...
		a: AUTH app pw -> +OK
		a: SET feed:1 5 -> +OK
		a: SET feed:1 -1 -> -STOCKGATE stockgate: ...`,
	"a client that has not logged in is told only that": `
		db: SET step:1 5; CONFIG SET requirepass pw
		a: AUTH pw; GET step:1
		stranger: APPEND s:1 0 -> -NOAUTH...
		stranger: SET step:1 4 -> -NOAUTH...
		db: DECR step:1
		a: SET step:1 4
		db: GET step:1 -> $1 3`,
	"a SELECT inside a transaction": `
		db: SELECT 1; SET s:1 50
		a: MULTI; SELECT 1; GET s:1; SET seen:1 3; EXEC -> +OK; +QUEUED; +QUEUED; +QUEUED; *3 +OK $2 50 +OK
		db: DECR s:1
		a: SET s:1 49
		db: GET s:1 -> $2 48`,
	"a key that a transaction deletes is missing from there on": `
		db: MSET s:1 5 used:1 2; HSET h:1 qty 5
		a: GET s:1; HGET h:1 qty
		a: MULTI; DEL s:1; DECR s:1; EXEC -> +OK; +QUEUED; +QUEUED; *2 ` + bounds + ` ` + bounds + `
		a: MULTI; HDEL h:1 qty; HINCRBY h:1 qty -1; EXEC -> +OK; +QUEUED; +QUEUED; *2 -STOCKGATE stockgate: ...
		b: MULTI; UNLINK used:1; INCR used:1; EXEC -> +OK; +QUEUED; +QUEUED; *2 :1 :1
		c: HGETALL h:1
		db: HINCRBY h:1 qty -1
		c: MULTI; DEL h:1; HSET h:1 qty 4; EXEC
		db: HGET h:1 qty -> $1 3`,
	"a refused EXEC has a result for each command, unless the client has a name": `
		db: SET s:1 0; HSET h:1 qty 1
		a: GET s:1
		a: WATCH x; MULTI; HVALS h:1; DECR s:1; EXEC -> +OK; +OK; +QUEUED; +QUEUED; *2 ` + bounds + ` ` + bounds + `
		a: MULTI; SELECT 1; DECR s:1; EXEC -> +OK; +QUEUED; +QUEUED; *2 -STOCKGATE stockgate: a protected write cannot be checked after a SELECT...
		a: GET s:1 -> $1 0
		b: CLIENT SETINFO LIB-NAME jedis -> ...
		b: GET s:1
		b: MULTI; INCR n; DECR s:1; EXEC -> +OK; +QUEUED; +QUEUED; ` + bounds + `
		db: EXISTS n -> :0`,
	"a command that Redis does not queue aborts a transaction that would be refused": `
		db: SET s:1 0
		a: GET s:1; MULTI; DECR s:1
		a: NOSUCH -> -ERR unknown command...
		a: EXEC -> -EXECABORT...
		a: MULTI; INCR s:1; EXEC -> +OK; +QUEUED; *1 :1`,
	"amounts at the ends of the range": `
		db: SET s:1 5
		a: GET s:1
		a: DECRBY s:1 9223372036854775807 -> ` + bounds + `
		a: INCRBYFLOAT s:1 -1e1 -> -STOCKGATE stockgate: ...
		a: INCRBYFLOAT s:1 -1e4000 -> -STOCKGATE stockgate: ...`,
}

func TestRaces(t *testing.T) {
	for name, script := range races {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			newSite(t, raceRules).play(t, script)
		})
	}
}
