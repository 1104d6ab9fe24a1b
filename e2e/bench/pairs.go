package main

import (
	"stockgate/internal/testbed"
)

// side is an app and the way in which it reaches the database.
type side struct {
	label string
	app   app
	// mode is the rule's mode; empty for no stockgate.
	mode, store string
	haproxy     bool
	// These default to one proxy, one rule and the pair's buyers.
	proxies, rules, buyers int
}

// pair is two sides whose rates are compared.
type pair struct {
	id           string
	ours, theirs side
	// target is the least ratio of rates, and tail the greatest ratio of p99s; 0 for none.
	target, tail float64
	// These default to MySQL, one row and 100 buyers.
	flavor       testbed.Flavor
	rows, buyers int
}

type group struct {
	title string
	pairs []pair
}

const manyRows = 10_000

func groups() []group {
	rewritten := side{label: "read then write back, `rewrite`", app: racy, mode: "rewrite"}
	locked := side{label: "read then write back, `lock` on `mysql`", app: racy, mode: "lock", store: "mysql"}
	lockedOnRedis := side{label: "read then write back, `lock` on `redis`", app: racy, mode: "lock", store: "redis"}
	auto := side{label: "read then write back, `auto`", app: racy, mode: "auto", store: "mysql"}
	byHand := side{label: "one conditional UPDATE", app: conditional}
	relayed := side{label: "point selects on an unprotected table", app: pointSelect, mode: "lock", store: "mysql"}

	hot := []pair{
		{id: "auto", ours: auto, theirs: byHand},
		{id: "auto-transaction", ours: side{label: "a transaction with its order, `auto`", app: racyOrder, mode: "auto", store: "mysql"},
			theirs: side{label: "the same with `SELECT … FOR UPDATE`", app: lockedOrder}},
		{id: "rewrite", ours: rewritten, theirs: byHand, target: 2.5},
		{id: "conditional", ours: side{label: "one conditional UPDATE, `rewrite`", app: conditional, mode: "rewrite"},
			theirs: side{label: "the same statement", app: conditional}, target: 10},
		{id: "lock-mysql", ours: locked, theirs: side{label: "the app's own lock table", app: lockTable}, target: 4},
		{id: "lock-redis", ours: lockedOnRedis, theirs: side{label: "the app's own Redis lock", app: redisLock}, target: 1.2, tail: 0.1},
		{id: "transaction", ours: side{label: "a transaction with its order, `lock` on `mysql`", app: racyOrder, mode: "lock", store: "mysql"},
			theirs: side{label: "the same with `SELECT … FOR UPDATE`", app: lockedOrder}, target: 0.7},
	}
	relay := pair{id: "relay", ours: relayed, theirs: side{label: "HAProxy in TCP mode", app: pointSelect, haproxy: true},
		target: 0.85, rows: manyRows, buyers: 16}

	var onMariaDB, threeProxies, uncontended, crowded []pair
	for _, p := range hot {
		p.target, p.tail = 0, 0
		maria, three := p, p
		maria.id, maria.flavor = "mariadb-"+p.id, testbed.MariaDB
		three.id, three.ours.proxies = "three-"+p.id, 3
		onMariaDB, threeProxies = append(onMariaDB, maria), append(threeProxies, three)
	}
	for _, ours := range []side{
		{label: "read then write back, `observe`", app: racy, mode: "observe"},
		{label: "read then write back, `optimistic`", app: racy, mode: "optimistic"},
		auto, rewritten, lockedOnRedis, locked,
	} {
		uncontended = append(uncontended, pair{id: "quiet-" + ours.id(), ours: ours, theirs: side{label: "the same app", app: racy}, rows: manyRows})
	}
	for _, few := range []side{auto, rewritten, locked} {
		many := few
		many.label, many.buyers, few.label = few.label+", 1,000 buyers", 1000, "the same with 100, through stockgate"
		crowded = append(crowded, pair{id: "crowd-" + few.id(), ours: many, theirs: few, target: 0.8})
	}
	manyRules, oneRule := relayed, relayed
	manyRules.label, manyRules.rules, oneRule.label = "point selects, 100 rules", 100, "the same with one, through stockgate"
	retries := side{label: "version-column retries", app: versioned}

	return []group{
		{"One hot row", append(hot, relay)},
		{"Against a version column", []pair{{id: "version-rewrite", ours: rewritten, theirs: retries}, {id: "version-lock", ours: locked, theirs: retries}}},
		{"One hot row on MariaDB", onMariaDB},
		{"One hot row through three proxies", threeProxies},
		{"10,000 rows and no contention", uncontended},
		{"Scale", append(crowded, pair{id: "rules", ours: manyRules, theirs: oneRule, target: 0.95, rows: manyRows, buyers: 16})},
	}
}

func (s side) id() string {
	if s.store == "" {
		return s.mode
	}
	return s.mode + "-" + s.store
}
