package main

import "stockgate/internal/testbed"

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

func targets() []pair {
	crowded := viaHAProxy("lookers", "ordinary day, 3 proxies, 20 units a row, 10 lookers for each buyer", browsed, "", 0.7)
	crowded.ours.proxies, crowded.units = 3, 20
	relay := viaHAProxy("relay", "point selects on an unprotected table", pointSelect, "", 0.95)
	relay.buyers = 16
	return []pair{
		viaHAProxy("ordinary", "ordinary day", racy, "", 0.85),
		crowded,
		viaHAProxy("observe", "ordinary day in `observe`", racy, "mode: observe", 0.8),
		{id: "hot", ours: proxied("hot row, read then write back", racy, ""), theirs: side{label: "one conditional UPDATE", app: conditional}, target: 7},
		{id: "hot-commit", ours: proxied("hot row, 5 ms of work after the take, `write_at: commit`", slowOrder, "write_at: commit"),
			theirs: side{label: "the same with `FOR UPDATE`", app: slowLockedOrder}, target: 5},
		{id: "hot-transaction", ours: proxied("hot row, a transaction with its order", racyOrder, ""),
			theirs: side{label: "the same with `FOR UPDATE`", app: lockedOrder}, target: 1},
		relay,
	}
}

func groups() []group {
	var variants []pair
	for _, p := range targets() {
		if p.id != "ordinary" && p.id != "hot" && p.id != "relay" {
			continue
		}
		p.target = 0
		prepared, secure, maria := p, p, p
		prepared.id, prepared.ours.label, prepared.prepared = "prepared-"+p.id, p.ours.label+", prepared", true
		secure.id, secure.ours.label, secure.tls = "tls-"+p.id, p.ours.label+", TLS", true
		maria.id, maria.ours.label, maria.flavor = "mariadb-"+p.id, p.ours.label+", MariaDB", testbed.MariaDB
		variants = append(variants, prepared, secure, maria)
	}
	hot, byHand := proxied("hot row, read then write back", racy, ""), side{label: "one conditional UPDATE", app: conditional}
	three, crowd := hot, hot
	three.label, three.proxies, crowd.label, crowd.buyers = hot.label+", 3 proxies", 3, hot.label+", 1,000 buyers", 1000
	onRedis := proxied("read then write back, `lock` on `redis`", racy, "mode: lock")
	onRedis.store = "redis"

	connecting := viaHAProxy("connect", "a connection for each purchase", reconnecting, "", 0)
	listed, imported := viaHAProxy("listing", "a listing of 100,000 protected rows", listing, "", 0), viaHAProxy("import", "an upsert of 10,000 protected rows", importing, "", 0)
	manyRules := viaHAProxy("rules", "point selects, 100 rules", pointSelect, "", 0)
	connecting.buyers, listed.rows, listed.buyers, imported.buyers, manyRules.buyers, manyRules.ours.rules = 16, 10*manyRows, 1, 1, 16, mostRules

	claiming, unprotected := proxied("count, check, insert", counted, ""), side{label: "the same, unprotected", app: counted}
	return []group{
		{"Targets", targets()},
		{"Prepared statements, TLS and MariaDB", variants},
		{"One hot row, other ways", []pair{
			{id: "three", ours: three, theirs: byHand},
			{id: "crowd", ours: crowd, theirs: byHand},
			{id: "version", ours: hot, theirs: side{label: "version-column retries", app: versioned}},
			{id: "lock-mysql", ours: proxied("read then write back, `lock` on `mysql`", racy, "mode: lock"), theirs: side{label: "the app's own lock table", app: lockTable}},
			{id: "lock-redis", ours: onRedis, theirs: side{label: "the app's own Redis lock", app: redisLock}},
		}},
		{"Other work", []pair{connecting, listed, imported, manyRules}},
		{"Stock in Redis", keyPairs()},
		{"Totals", []pair{
			{id: "total-many", ours: relabel(claiming, ", 10,000 groups of 100 rows"), theirs: unprotected, target: 0.5, rows: manyRows, claims: 100},
			{id: "total-hot", ours: relabel(claiming, ", one group"), theirs: side{label: "the same with `FOR UPDATE` on its parent", app: lockedCount}, target: 1, claims: 100},
			{id: "total-large", ours: relabel(claiming, ", one buyer on 100,000 rows"), theirs: unprotected, claims: 100_000, buyers: 1},
		}},
	}
}

func relabel(s side, more string) side {
	s.label += more
	return s
}
