// Package evidence keeps what other connections have done with a row. A write needs that if its own connection
// does not explain it: the app has a pool, or the read was old, hidden, or made through another proxy.
//
// It only records. Package bases draws the conclusions.
package evidence

import (
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"stockgate/internal/common/number"
	"stockgate/internal/common/shard"
	"stockgate/lockmgr"
	"stockgate/rules"
)

const (
	// Horizon is how long a read that no write has used up may be kept in mind: about as long as a buyer has to pay.
	Horizon = 15 * time.Minute
	// Suspicion is how long a read may be a sign of a hidden pool, and how long such signs count.
	Suspicion = 5 * time.Second

	keptRows, keptShapes = 50_000, 32
)

// Evidence is what one proxy has seen. It is safe for concurrent use.
type Evidence struct {
	rows *shard.Table[rules.Row, row]
	// locks is called only for rules that take turns. Self tells this run of the proxy from the others in its store.
	locks func() *lockmgr.Manager
	self  number.Number

	mu       sync.Mutex
	accounts map[string]*account
}

// New returns an Evidence that has seen nothing.
func New(locks func() *lockmgr.Manager) *Evidence {
	return &Evidence{rows: shard.New[rules.Row](keptRows, Horizon, (*row).forget), locks: locks,
		self: number.Int(rand.Int64()), accounts: map[string]*account{}}
}

// moment is a time that any goroutine may use.
type moment struct{ atomic.Int64 }

func (m *moment) get() time.Time  { return time.Unix(0, m.Load()) }
func (m *moment) set(t time.Time) { m.Store(t.UnixNano()) }

// account is what one account has done with one protected column.
type account struct {
	// readers has the greatest and the least of the proxies through which it reads. Announced is the period for which they include this one.
	readers   []lockmgr.Gauge
	announced atomic.Int64
	// shapes has the SQL of its purchases. It is replaced, and never changed.
	shapes atomic.Pointer[[]string]
}

// lacks reports whether no purchase has had a shape, as far as that is known.
func lacks(shapes []string, shape string) bool {
	return len(shapes) < keptShapes && !slices.Contains(shapes, shape)
}

func (a *account) notePurchase(shape string) {
	for old := a.shapes.Load(); lacks(*old, shape); old = a.shapes.Load() {
		a.shapes.CompareAndSwap(old, new(append(slices.Clip(*old), shape)))
	}
}

// Client is what the connections of one account, host and driver have done with one protected column.
type Client struct {
	evidence *Evidence
	account  *account
	// plain is set for a driver that serves one request at a time on a connection, unless an app builds a pool on it.
	plain            bool
	readAt, hiddenAt moment
	// signAt is the time of the latest sign of a pool, which came on signBy. SuspectedAt is that of the latest that was not alone.
	signAt, suspectedAt moment
	signBy              atomic.Pointer[Conn]
}

// Client returns a new client of an account, for the column whose rules have the name counter.
func (e *Evidence) Client(name, counter string, plain bool) *Client {
	subject := "reader\x00" + name + "\x00" + counter
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.accounts[subject] == nil {
		e.accounts[subject] = &account{readers: []lockmgr.Gauge{{Subject: subject, Life: Horizon}, {Subject: subject, Life: Horizon, Least: true}}}
		e.accounts[subject].shapes.Store(new([]string))
	}
	return &Client{evidence: e, account: e.accounts[subject], plain: plain}
}

// Style says where a client's writes find their reads.
type Style uint8

// The styles. A client is Trusted or Suspected if only its driver's name speaks for it having no pool.
const (
	Dedicated Style = iota
	Trusted
	Suspected
	Pooled
)

// IsPool reports whether a write may come from a read on any of the client's connections.
func (s Style) IsPool() bool { return s >= Suspected }

// Style returns the client's style under a rule.
func (c *Client) Style(rule *rules.Rule) Style {
	switch {
	case rule.Connections == rules.Dedicated:
		return Dedicated
	case rule.Connections == rules.Pooled || !c.plain:
		return Pooled
	case c.isSuspected():
		return Suspected
	}
	return Trusted
}

func (c *Client) isSuspected() bool {
	return c.suspectedAt.Load() != 0 && time.Since(c.suspectedAt.get()) < Suspicion
}

// Conn stands for one connection.
type Conn struct {
	// Closed is for the caller to set. The connection's reads are no sign of a pool from then on.
	Closed atomic.Bool
}

// Witness is one connection of a client.
type Witness struct {
	*Client
	Conn *Conn
}

// Sign notes a write that a pool explains best. One edit in the back office looks the
// same, so it takes signs on two connections. It reports whether this one starts a suspicion.
func (w Witness) Sign() (starts bool) {
	suspected := w.isSuspected()
	second := w.signBy.Swap(w.Conn) != w.Conn && time.Since(w.signAt.get()) < Suspicion
	w.signAt.set(time.Now())
	if suspected || second {
		w.suspectedAt.set(time.Now())
	}
	return second && !suspected
}

// Hide notes a read whose rows are not known.
func (c *Client) Hide(read rules.HiddenRead) {
	if read.Likely {
		c.hiddenAt.set(time.Now())
	}
	c.announce(read.Rule)
}

// announce tells other proxies, and this one's successor, that the account reads here.
// It waits for the store only if another proxy may look at once.
func (c *Client) announce(rule *rules.Rule) {
	e, a := c.evidence, c.account
	period := a.readers[0].Period()
	if a.announced.Load() != period && rule.TakesTurns() && a.announced.Swap(period) != period {
		e.locks().Give(e.self, !e.locks().Alone(), a.readers...)
	}
}
