package bases

import (
	"sync"
	"sync/atomic"
	"time"

	"stockgate/internal/common/number"
	"stockgate/rules"
)

// dedicatedDrivers serve one request at a time on a connection, unless an app builds a pool on them.
// A Redis client that gives no name goes by "redis".
var dedicatedDrivers = map[string]bool{"mysqlnd": true, "libmysql": true, "libmariadb": true, "pymysql": true,
	"redis": true, "phpredis": true, "predis": true}

// IsDedicated reports whether a driver passes for dedicated until it shows otherwise.
func IsDedicated(driver string) bool { return dedicatedDrivers[driver] }

const (
	// pooledFor is how long a client counts as pooled after a sign of it. A busy pool keeps giving signs.
	pooledFor = 10 * time.Minute
	// A client is trusted with unusual writes once this many in a row have come from their connection's own
	// read, while other values were being read. A doubtful write sets the count to distrusted.
	trusted, distrusted = 16, -8
	// mostInFlight is the most unused reads of a row that may all be buyers' on one pool. More are page views.
	mostInFlight = 16
)

// clientState is what the connections of a client have shown of it.
type clientState struct {
	// pooledUntil is in Unix nanoseconds.
	pooledUntil atomic.Int64

	mu    sync.Mutex
	trust int
	// purchases has the client's latest purchase of each protected column.
	purchases map[string]purchase
}

type purchase struct {
	change number.Number
	shape  string
	// seen is false for the purchase that is assumed until there has been one.
	seen bool
}

// Pooled reports whether, under a rule, the connection's reads may lead to writes on others.
func (c *Connection) Pooled(rule *rules.Rule) bool {
	if !c.onTrial(rule) {
		return rule.Connections != rules.Dedicated
	}
	until := c.state.pooledUntil.Load()
	return until != 0 && c.now().UnixNano() < until
}

// onTrial reports whether only the driver's name speaks for the connection being dedicated.
func (c *Connection) onTrial(rule *rules.Rule) bool {
	return rule.Connections != rules.Pooled && rule.Connections != rules.Dedicated && dedicatedDrivers[c.client.Driver]
}

// usual returns what the client's purchases do. Until it has made one, that is one step, in any statement.
func (c *Connection) usual(change *rules.Change, shape string) purchase {
	c.state.mu.Lock()
	defer c.state.mu.Unlock()
	usual, found := c.state.purchases[change.Row.Counter]
	if !found {
		usual = purchase{number.Int(int64(change.Rule.Direction())), shape, false}
	}
	if step := change.Rule.Step; !step.IsNull() {
		usual.change = step
	}
	return usual
}

// notePurchase lets a write that adds stock stand for a purchase only until there is a take,
// since a counter with no max goes up although its rule points down.
func (c *Connection) notePurchase(change *rules.Change, shape string) {
	c.state.mu.Lock()
	defer c.state.mu.Unlock()
	rule, delta := change.Rule, change.Verdict.Delta
	if last := c.state.purchases[change.Row.Counter]; delta.Sign() != 0 && (rule.Takes(delta) > 0 || rule.Takes(last.change) <= 0) {
		c.state.purchases[change.Row.Counter] = purchase{delta, shape, true}
	}
}

// evidence is what a write says about a client whose driver passes for dedicated.
type evidence uint8

const (
	consistent evidence = iota
	// doubtful is a write that a pool explains better, and that a dedicated connection might send too.
	doubtful
	// ofPool is the client's usual purchase, from a read that this connection's own cannot account for.
	ofPool
)

// weigh compares a write's base on its own connection with the client's other reads, which no write has used up.
func (t *Ticket) weigh(own rules.Base, ownUnused bool, now time.Time) (found evidence) {
	c, change := t.c, t.change
	usual, delta := c.usual(change, t.shape), change.Value.Sub(own.Value)
	if own.Certainty == rules.Disagreeing || own.Certainty == rules.InDoubt || usual.shape != t.shape || usual.change.Sign() == 0 {
		return consistent
	}
	hasOwn := own.Certainty != rules.Unread
	c.state.mu.Lock()
	defer c.state.mu.Unlock()
	trust, contested := &c.state.trust, false
	c.memory.edit(sharedKey{c.client, change.Row}, now, func(s *sharedReads) {
		for _, v := range s.values {
			if v.unused == 0 || hasOwn && v.value == own.Value {
				continue
			}
			from := change.Value.Sub(v.value)
			recent := now.Sub(v.at) <= change.Rule.Hold
			switch contested = true; {
			case from == usual.change && (!ownUnused || delta.Sign() == 0 && change.Bare && recent):
				found = ofPool
			case !hasOwn || !usual.seen || !recent || *trust >= trusted || delta == usual.change || from.Sign() != usual.change.Sign():
			case change.Rule.Takes(delta) <= 0 && delta.Sign() != usual.change.Sign(),
				from == usual.change && (*trust < 0 || !change.Rule.Step.IsNull() || s.overlaps && s.unused() <= mostInFlight):
				found = max(found, doubtful)
			}
		}
	})
	switch {
	case found != consistent:
		*trust = distrusted
	case contested && ownUnused && delta.Sign() == usual.change.Sign():
		*trust = min(*trust+1, trusted)
	}
	return found
}

// trialBase finds the base of a write by a client whose driver passes for dedicated, and watches for signs of a pool.
func (t *Ticket) trialBase(now time.Time) rules.Base {
	c, change := t.c, t.change
	pooled, own, entry := c.Pooled(change.Rule), c.dedicatedBase(change, now), c.recent.find(change.Row)
	found := t.weigh(own, own.Certainty != rules.Unread && entry != nil && entry.unused > 0, now)
	if found == ofPool {
		c.state.pooledUntil.Store(now.Add(pooledFor).UnixNano())
		t.FoundPool = !pooled
	}
	const settle = "set connections: pooled if the app has a pool, or connections: dedicated if it has none"
	switch {
	case pooled:
		return t.pooledBase(now)
	case found == ofPool:
		t.c.memory.edit(sharedKey{c.client, change.Row}, now, func(s *sharedReads) { s.refuseOne(change) })
		if own.Certainty == rules.Unread {
			return own
		}
		return rules.Base{Certainty: rules.InDoubt, Why: "the write seems to come from a read on another connection of this app; " + settle}
	case found == doubtful:
		return rules.Base{Certainty: rules.InDoubt, Why: "the write may come from a read on another connection of this app; " + settle}
	}
	return own
}
