package main

import (
	"time"

	"stockgate/internal/testbed"
)

// side is an app and the way in which it reaches the database.
type side struct {
	label  string
	app    app
	keyApp keyApp
	// rule has the keys of the rule on the stock, beside its table and column. Without proxies there is none.
	rule, store string
	proxies     int
	haproxy     bool
	// These default to one rule and the pair's buyers.
	rules, buyers int
}

// pair is two sides whose rates are compared.
type pair struct {
	id           string
	ours, theirs side
	// target is the least ratio of rates; 0 for none.
	target float64
	// These default to MySQL, one row, ample stock and 100 buyers.
	flavor              testbed.Flavor
	rows, units, buyers int
	// claims is how many rows each group of the total starts with.
	claims        int
	prepared, tls bool
	// cold is set if the measured time starts with the first request.
	cold bool
	// delay is added to each round trip to the server.
	delay time.Duration
	// onKeys is set if the stock is in Redis.
	onKeys bool
}

type group struct {
	title string
	pairs []pair
}

const manyRows = 10_000

func proxied(label string, a app, rule string) side {
	return side{label: label, app: a, rule: rule, proxies: 1}
}

// viaHAProxy compares an app through stockgate with the same through a plain TCP proxy.
func viaHAProxy(id, label string, a app, rule string, target float64) pair {
	return pair{id: id, ours: proxied(label, a, rule), theirs: side{label: "the same through HAProxy", app: a, haproxy: true}, target: target, rows: manyRows}
}

// variant is a pair under other conditions.
func (p pair) variant(prefix, more string, target float64, edit func(*pair)) pair {
	p.id, p.ours, p.target = prefix+"-"+p.id, relabel(p.ours, more), target
	edit(&p)
	return p
}

func (p pair) withBuyers(buyers int) pair {
	p.buyers = buyers
	return p
}

func prepared(p *pair)  { p.prepared = true }
func secured(p *pair)   { p.tls = true }
func onMariaDB(p *pair) { p.flavor = testbed.MariaDB }

// distant leaves the cores idle, so that round trips decide.
func distant(p *pair) { p.delay, p.buyers = time.Millisecond, 4 }

var (
	ordinary   = viaHAProxy("ordinary", "ordinary day", racy, "", 0.85)
	connecting = viaHAProxy("connect", "a connection for each purchase", reconnecting, "", 0.85).withBuyers(16)
	selects    = viaHAProxy("relay", "point selects on an unprotected table", pointSelect, "", 0).withBuyers(16)

	hot = pair{id: "hot", ours: proxied("hot row, read then write back", racy, ""), theirs: side{label: "one conditional UPDATE", app: conditional}, target: 8}

	hotTransaction = pair{id: "hot-transaction", ours: proxied("hot row, a transaction with its order", racyOrder, ""),
		theirs: side{label: "the same with `FOR UPDATE`", app: lockedOrder}, target: 1}

	claiming, unprotected = proxied("count, check, insert", counted, ""), side{label: "the same, unprotected", app: counted}
	manyGroups            = pair{id: "total-many", ours: relabel(claiming, ", 10,000 groups of 100 rows"), theirs: unprotected, target: 0.6, rows: manyRows, claims: 100}
)

func groups() []group {
	return []group{
		{"An ordinary day", ordinaryPairs()},
		{"One hot row", hotPairs()},
		{"Across a network", distantPairs()},
		{"Large statements, states and claims", otherPairs()},
		{"Totals", totalPairs()},
		{"Stock in Redis", keyPairs()},
	}
}

// charted lists the pairs that the chart shows.
var charted = []string{"ordinary", "lookers", "connect", "hot", "hot-transaction", "hot-commit"}

func ordinaryPairs() []pair {
	crowded := viaHAProxy("lookers", "3 cold proxies, 20 units a row, among page views", browsed, "", 0.8)
	crowded.ours.proxies, crowded.units, crowded.cold = 3, 20, true
	return []pair{
		ordinary,
		viaHAProxy("observe", "ordinary day in `observe`", racy, "mode: observe", 0.85),
		ordinary.variant("prepared", ", prepared", 0.85, prepared),
		ordinary.variant("tls", ", TLS", 0, secured),
		ordinary.variant("mariadb", ", MariaDB", 0.75, onMariaDB),
		crowded,
		connecting,
		selects,
		selects.variant("prepared", ", prepared", 0, prepared),
		selects.variant("rules", ", 100 rules", 0, func(p *pair) { p.ours.rules = mostRules }),
	}
}

func hotPairs() []pair {
	onRedis := proxied("read then write back, `lock` on `redis`", racy, "mode: lock")
	onRedis.store = "redis"
	return []pair{
		hot,
		hot.variant("prepared", ", prepared", 5, prepared),
		hot.variant("mariadb", ", MariaDB", 2.5, onMariaDB),
		hot.variant("three", ", 3 proxies", 0, func(p *pair) { p.ours.proxies = 3 }),
		hot.variant("crowd", ", 1,000 buyers", 0, func(p *pair) { p.ours.buyers = 1000 }),
		hot.variant("version", "", 0, func(p *pair) { p.theirs = side{label: "version-column retries", app: versioned} }),
		hotTransaction,
		hotTransaction.variant("lock", ", `lock`", 0.8, func(p *pair) { p.ours.rule = "mode: lock" }),
		{id: "hot-commit", ours: proxied("hot row, 5 ms of work after the take, `write_at: commit`", slowOrder, "write_at: commit"),
			theirs: side{label: "the same with `FOR UPDATE`", app: slowLockedOrder}, target: 5},
		{id: "lock-mysql", ours: proxied("read then write back, `lock` on `mysql`", racy, "mode: lock"), theirs: side{label: "the app's own lock table", app: lockTable}},
		{id: "lock-redis", ours: onRedis, theirs: side{label: "the app's own Redis lock", app: redisLock}},
	}
}

func distantPairs() []pair {
	crowded := func(p *pair) { p.delay = time.Millisecond }
	return []pair{
		ordinary.variant("far", "", 0, distant),
		ordinary.variant("prepared", ", prepared", 0, prepared).variant("far", "", 0, distant),
		connecting.variant("far", "", 0, distant),
		manyGroups.variant("far", "", 0, distant),
		hot.variant("far", "", 0, crowded),
		hotTransaction.variant("far", "", 0, crowded),
	}
}

func otherPairs() []pair {
	listed := viaHAProxy("listing", "a listing of 100,000 protected rows", listing, "", 0.8).withBuyers(1)
	listed.rows = 10 * manyRows
	const ordersFirst = "orders: " + shop + ".orders"
	return []pair{
		listed,
		viaHAProxy("import", "an upsert of 10,000 protected rows", importing, "", 0.7).withBuyers(1),
		viaHAProxy("state", "`state`, one row at a time", stateChange(1), "", 0),
		viaHAProxy("state-large", "`state`, 100 rows in one UPDATE", stateChange(100), "", 0).withBuyers(16),
		viaHAProxy("claim", "a claim for an order of one line", orderFirst(1), ordersFirst, 0),
		viaHAProxy("claim-large", "a claim for an order of 30 lines", orderFirst(30), ordersFirst, 0).withBuyers(16),
	}
}

func totalPairs() []pair {
	atCommit := func(id, label string, rows int) pair {
		app := booking(rows)
		return pair{id: id, ours: proxied("`check_at: commit`, "+label, app, "check_at: commit"), theirs: side{label: unprotected.label, app: app}, rows: manyRows, claims: 100, buyers: 16}
	}
	return []pair{
		manyGroups,
		atCommit("total-commit", "one row in a transaction", 1),
		atCommit("total-commit-large", "rows in 30 groups", 30),
		{id: "total-hot", ours: relabel(claiming, ", one group"), theirs: side{label: "the same with `FOR UPDATE` on its parent", app: lockedCount}, claims: 100},
		{id: "total-large", ours: relabel(claiming, ", one buyer on 100,000 rows"), theirs: unprotected, claims: 100_000, buyers: 1},
	}
}

func relabel(s side, more string) side {
	s.label += more
	return s
}
