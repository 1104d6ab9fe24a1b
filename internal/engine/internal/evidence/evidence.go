// Package evidence keeps what other connections have done with a row. A write needs that if its own connection
// does not explain it: the app has a pool, or the read was old, hidden, or made through another proxy.
//
// It only records. Package bases draws the conclusions.
package evidence

import (
	"slices"
	"sync/atomic"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"

	"stockgate/internal/engine/internal/shard"
	"stockgate/rules"
)

const (
	// Horizon is how long a read that no write has used up is kept in mind: about as long as a buyer has to pay.
	Horizon = 15 * time.Minute
	// Suspicion is how long a read may be a sign of a hidden pool, and how long such signs count.
	Suspicion = 5 * time.Second

	keptRows, keptAccounts, keptShapes = 100_000, 50_000, 32
)

// Evidence is what one proxy has seen. It is safe for concurrent use.
type Evidence struct {
	rows     shard.Table[rules.Row, row]
	accounts *lru.Cache[[2]string, *account]
	marks    marks
}

// New returns an Evidence that has seen nothing. Store is called only for rules that take turns.
func New(store func() Store) *Evidence {
	e := &Evidence{marks: newMarks(store)}
	e.rows.Size, e.rows.Forget = keptRows, (*row).forget
	e.accounts, _ = lru.New[[2]string, *account](keptAccounts) // fails only for a size below 1
	return e
}

// moment is a time that any goroutine may use.
type moment struct{ nanos atomic.Int64 }

func (m *moment) get() time.Time  { return time.Unix(0, m.nanos.Load()) }
func (m *moment) set(t time.Time) { m.nanos.Store(t.UnixNano()) }

// account is what one account has done with one protected column.
type account struct {
	name string
	// shapes has the SQL of its purchases. It is replaced, and never changed.
	shapes atomic.Pointer[[]string]
	// hiddenAt is the time of its latest read whose rows are not known.
	hiddenAt moment
	// announced is the period for which the store knows that it reads here.
	announced atomic.Int64
}

// isUnfamiliar reports whether the account's purchases are known, and none has had this shape.
func (a *account) isUnfamiliar(shape string) bool {
	shapes := *a.shapes.Load()
	return len(shapes) > 0 && len(shapes) < keptShapes && !slices.Contains(shapes, shape)
}

func (a *account) notePurchase(shape string) {
	for {
		old := a.shapes.Load()
		if len(*old) == keptShapes || slices.Contains(*old, shape) {
			return
		}
		if shapes := append(slices.Clip(*old), shape); a.shapes.CompareAndSwap(old, &shapes) {
			return
		}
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
	a := &account{name: name}
	a.shapes.Store(new([]string))
	if known, found, _ := e.accounts.PeekOrAdd([2]string{name, counter}, a); found {
		a = known
	}
	return &Client{evidence: e, account: a, plain: plain}
}

// Conn stands for one connection.
type Conn struct{ closed atomic.Bool }

// Close ends the connection. Its reads are no sign of a pool from now on.
func (c *Conn) Close() { c.closed.Store(true) }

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

// Witness is one connection of a client.
type Witness struct {
	*Client
	Conn *Conn
}

// Style returns the client's style under a rule.
func (c *Client) Style(rule *rules.Rule, now time.Time) Style {
	switch {
	case rule.Connections == rules.Dedicated:
		return Dedicated
	case rule.Connections == rules.Pooled || !c.plain:
		return Pooled
	case now.Sub(c.suspectedAt.get()) < Suspicion:
		return Suspected
	}
	return Trusted
}

// Sign notes a write that a pool explains best. One edit in the back office looks the
// same, so it takes signs on two connections. It reports whether this one starts a suspicion.
func (w Witness) Sign(now time.Time) (starts bool) {
	suspected := now.Sub(w.suspectedAt.get()) < Suspicion
	second := w.signBy.Swap(w.Conn) != w.Conn && now.Sub(w.signAt.get()) < Suspicion
	w.signAt.set(now)
	if suspected || second {
		w.suspectedAt.set(now)
	}
	return second && !suspected
}

// Hide notes a read whose rows are not known.
func (w Witness) Hide(read rules.HiddenRead, now time.Time) {
	w.account.hiddenAt.set(now)
	if read.Likely {
		w.hiddenAt.set(now)
	}
	w.evidence.marks.announce(w.account, read.Rule, now)
}
