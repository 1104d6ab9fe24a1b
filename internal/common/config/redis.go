package config

import (
	"cmp"
	"slices"

	"stockgate/internal/common/number"
	"stockgate/rules"
)

func (l *loader) redisFields() []field {
	r := &l.cfg.Redis
	return []field{
		key("listen", &r.Listen, address),
		key("address", &r.Address, address),
		key("user", &r.User, nonBlank),
		secret(key("password", &r.Password, verbatim)),
		list("accounts", &r.Accounts, nonBlank),
		l.redis.field(),
	}
}

// finishRedis settles which front ends run, and what follows from that.
func (l *loader) finishRedis() {
	c, r := &l.cfg, &l.cfg.Redis
	c.ServesRedis = l.has("redis") || c.Keys != nil
	c.ServesMySQL = !c.ServesRedis || c.Rules != nil || l.has("listen") || l.has("backend")
	if !c.ServesRedis {
		return
	}
	r.TLS = l.serverTLS("redis", l.redis, r.Address)
	if !c.ServesMySQL && !l.has("locks.store") {
		c.Locks.Store = "redis"
	}
	if c.Locks.Store == "redis" && !c.ServesMySQL && !l.has("locks.url") {
		c.Locks.Server = &r.Backend
	}
	switch {
	case r.Listen == r.Address:
		l.failAt("redis.listen", "the address is also redis.address, so the proxy would connect to itself")
	case c.ServesMySQL && r.Listen == c.Listen && !r.Listen.anyPort():
		l.failAt("redis.listen", "the address is also listen; choose another port")
	case !r.Listen.local() && !l.has("redis.accounts"):
		l.failAt("redis.listen", "the address is not on loopback, so redis.accounts must list who may log in through the proxy, "+
			"such as [default]: Redis sees every client as coming from the proxy's host")
	}
}

func keyPattern(v value, text string) string {
	if _, err := rules.Glob(text); err != nil || text == "" {
		v.fail(`expected a key or a pattern such as "stock:*"; write \[ for a [ that starts no set of characters`)
	}
	return text
}

// finishKeyRule gives a rule on keys the names that it has in records and metrics: redis.stock:*.qty.
func (l *loader) finishKeyRule(r *rules.Rule, at lines) {
	r.Table, r.Column = rules.TableName{Schema: "redis", Name: r.Key}, cmp.Or(r.Field, "value")
	for key, bound := range map[string]rules.Bound{"min": r.Min, "max": r.Max} {
		if _, isNumber := number.Parse(bound.SQL); !isNumber {
			l.failIn(at, key, "a bound of a key is a number or none")
		}
	}
	if slices.ContainsFunc(l.cfg.Keys, func(other rules.Rule) bool { return other.Counter() == r.Counter() }) {
		l.failIn(at, "key", "an earlier rule already covers "+quote(r.Counter()))
	}
	l.cfg.Keys, l.cfg.Source.keyRules = append(l.cfg.Keys, *r), append(l.cfg.Source.keyRules, at)
}
