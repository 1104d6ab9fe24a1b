package bases

import (
	"math"
	"time"

	"github.com/hashicorp/golang-lru/v2/simplelru"

	"stockgate/internal/number"
	"stockgate/rules"
)

// dedicatedDrivers serve one request at a time on a connection, unless an app builds a pool on them.
var dedicatedDrivers = map[string]bool{"mysqlnd": true, "libmysql": true, "libmariadb": true, "pymysql": true}

// Connection is one connection's part of the memory. It belongs to one goroutine.
type Connection struct {
	memory *Memory
	client Client
	now    func() time.Time
	// recent has the reads of a dedicated connection, and current those of the open transaction.
	recent, current scope
}

// scope is the reads of a connection or a transaction.
type scope struct {
	rows *simplelru.LRU[rules.Row, *entry]
	// doubts has, for a column, the time of the latest read that is not in rows.
	doubts map[string]time.Time
}

type entry struct {
	history
	rule *rules.Rule
	// tried is set once the transaction has tried to write the row, and taken while such a write stands.
	tried bool
	taken int
	// The client's shelf has the transaction's read of loan until lentUntil.
	loan      number.Number
	lentUntil time.Time
}

// Connection starts the memory of a connection. The caller must Close it.
func (m *Memory) Connection(client Client, now func() time.Time) *Connection {
	return &Connection{memory: m, client: client, now: now}
}

// Client returns the client that the connection belongs to.
func (c *Connection) Client() Client { return c.client }

// Pooled reports whether, under a rule, the connection's reads may lead to writes on others.
func (c *Connection) Pooled(rule *rules.Rule) bool {
	return rule.Connections == rules.Pooled || rule.Connections != rules.Dedicated && !dedicatedDrivers[c.client.Driver]
}

// Read remembers a value that the app is about to see.
func (c *Connection) Read(seen rules.Sighting, inTransaction, locking bool) {
	rule, now := seen.Rule, c.now()
	if inTransaction {
		e := c.entry(&c.current, seen, now)
		if e.read(seen.Value, locking, now, math.MaxInt64); c.Pooled(rule) && !e.tried {
			c.lend(seen.Row, e, now)
		}
	}
	switch {
	case !c.Pooled(rule):
		c.entry(&c.recent, seen, now).read(seen.Value, locking, now, rule.Remember)
		if rule.Connections != rules.Dedicated {
			c.memory.note(shelfKey{c.client, seen.Row}, seen.Value, 0, now, rule.Hold)
		}
	case !inTransaction:
		c.memory.note(shelfKey{c.client, seen.Row}, seen.Value, 1, now, rule.Remember)
	}
}

// lend lets the pool's other connections write from a read while its transaction
// is still open, as a nested transaction does.
func (c *Connection) lend(row rules.Row, e *entry, now time.Time) {
	if e.lentUntil.After(now) && e.loan == e.last {
		return
	}
	c.recall(row, e, now)
	e.loan, e.lentUntil = e.last, now.Add(e.rule.Remember)
	c.memory.edit(shelfKey{c.client, row}, now, func(s *shelf) { s.lend(e.loan, e.lentUntil) })
}

func (c *Connection) recall(row rules.Row, e *entry, now time.Time) {
	if e.lentUntil.After(now) {
		e.lentUntil = time.Time{}
		c.memory.edit(shelfKey{c.client, row}, now, func(s *shelf) { s.recall(e.loan) })
	}
}

func (c *Connection) entry(s *scope, seen rules.Sighting, now time.Time) *entry {
	if s.rows == nil {
		s.rows, _ = simplelru.NewLRU[rules.Row, *entry](math.MaxInt, nil) // fails only for a size below 1
	}
	if e, found := s.rows.Get(seen.Row); found {
		e.rule = seen.Rule
		return e
	}
	for row, oldest, found := s.rows.GetOldest(); found; row, oldest, found = s.rows.GetOldest() {
		expired := s == &c.recent && now.Sub(oldest.at) > oldest.rule.Remember
		if !expired && s.rows.Len() < RowsPerConnection && (s.rows.Len() < fewestRows || c.memory.rows.Load() < connectionRows) {
			break
		}
		s.rows.Remove(row)
		c.memory.rows.Add(-1)
		s.doubt(row.Counter, oldest.at)
	}
	e := &entry{rule: seen.Rule}
	s.rows.Add(seen.Row, e)
	c.memory.rows.Add(1)
	return e
}

func (s *scope) find(row rules.Row) *entry {
	if s.rows == nil {
		return nil
	}
	e, _ := s.rows.Peek(row)
	return e
}

func (s *scope) doubt(counter string, at time.Time) {
	if s.doubts == nil {
		s.doubts = map[string]time.Time{}
	}
	s.doubts[counter] = later(s.doubts[counter], at)
}

// Doubt notes that the app is about to see values of a column that cannot be learned.
func (c *Connection) Doubt(counter string, inTransaction bool) {
	now := c.now()
	if c.recent.doubt(counter, now); inTransaction {
		c.current.doubt(counter, now)
	} else {
		c.memory.doubt(markKey{c.client, counter}, now)
	}
}

// Ticket is a write's hold on its base. The caller reports the write's fate
// with Done or Refused, and calls Undo if it failed or was rolled back.
type Ticket struct {
	Base rules.Base

	c      *Connection
	change *rules.Change
	usedUp bool
	moved  []move
}

type move struct {
	entry *entry
	from  history
}

// Base finds the base of a change.
func (c *Connection) Base(change *rules.Change) *Ticket {
	t := &Ticket{c: c, change: change}
	own := c.current.find(change.Row)
	if own != nil {
		own.tried = true
		c.recall(change.Row, own, c.now())
	}
	if !change.NeedsBase() {
		return t
	}
	now, rule := c.now(), change.Rule
	_, doubted := c.current.doubts[change.Row.Counter]
	switch {
	case change.Row.Key == "":
		if doubted || c.hasRead(change, now) {
			t.Base = rules.Base{Certainty: rules.InDoubt, Why: "the rows that it writes cannot be matched with what the app has read; " +
				"write fewer at a time, or from an account that does not read them"}
		}
	case own != nil:
		t.Base = c.current.base(own, change, own.locking)
	case doubted:
		t.Base = unlearned
	case c.Pooled(rule):
		t.Base, t.usedUp = c.memory.pooledBase(c.client, change, now)
	default:
		t.Base = c.dedicatedBase(change, now)
	}
	if t.Base.Certainty == rules.Unread && c.memory.takesFromOthers(predecessor(c.client.Account), change, now) {
		t.Base = rules.Base{Certainty: rules.InDoubt, Why: "the proxy has restarted since this account read the row; read it again and retry"}
	}
	return t
}

func (s *scope) base(e *entry, change *rules.Change, trustLast bool) rules.Base {
	base := e.base(change.Value, trustLast)
	if base.Certainty == rules.Known && s.doubts[change.Row.Counter].After(e.at) {
		base.Certainty = rules.Likely
	}
	return base
}

func (c *Connection) dedicatedBase(change *rules.Change, now time.Time) rules.Base {
	rule := change.Rule
	switch own := c.recent.find(change.Row); {
	case own != nil && now.Sub(own.at) <= rule.Remember:
		if now.Sub(own.otherAt) > rule.Remember {
			own.otherAt = time.Time{}
		}
		return c.recent.base(own, change, true)
	case now.Sub(c.recent.doubts[change.Row.Counter]) <= rule.Remember:
		return unlearned
	case c.memory.takesFromOthers(c.client.lost(), change, now):
		return rules.Base{Certainty: rules.InDoubt, Why: "a connection of this app was lost after it read the row, and this one has not read it; " +
			"read it again and retry"}
	case rule.Connections != rules.Dedicated && c.memory.takesFromOthers(c.client, change, now):
		return rules.Base{Certainty: rules.InDoubt, Why: "another connection of this app has just read the row, and this one has not; " +
			"set connections: pooled if the app has a pool, or connections: dedicated if it has none"}
	}
	return rules.Base{}
}

func (c *Connection) hasRead(change *rules.Change, now time.Time) bool {
	for _, s := range []*scope{&c.current, &c.recent} {
		if s.rows == nil {
			continue
		}
		for _, row := range s.rows.Keys() {
			if row.Counter == change.Row.Counter && (s == &c.current || now.Sub(s.find(row).at) <= change.Rule.Remember) {
				return true
			}
		}
	}
	if c.Pooled(change.Rule) {
		return c.memory.hasRead(c.client, change, now)
	}
	return now.Sub(c.recent.doubts[change.Row.Counter]) <= change.Rule.Remember
}

// Done moves the base to the value that the app has written. A blind write makes none.
func (t *Ticket) Done() {
	c, change := t.c, t.change
	for _, s := range []*scope{&c.current, &c.recent} {
		if e := s.find(change.Row); e != nil {
			t.moved = append(t.moved, move{e, e.history})
			e.wrote(change)
			e.taken++
			// Some frameworks keep the object that they wrote, whatever a transaction reads later.
			e.written = e.written && (s == &c.recent || !change.Absolute)
		}
	}
	if t.usedUp {
		c.memory.note(shelfKey{c.client, change.Row}, change.Value, 0, c.now(), change.Rule.Remember)
	}
}

// Undo moves the base back, and returns the read that the write used up.
func (t *Ticket) Undo() {
	for _, m := range t.moved {
		m.entry.history = m.from
		m.entry.taken--
	}
	if t.usedUp {
		t.c.memory.note(shelfKey{t.c.client, t.change.Row}, t.Base.Value, 1, t.c.now(), t.change.Rule.Remember)
	}
	t.moved, t.usedUp = nil, false
}

// Refused is called, after any rollback, for a write that was refused.
func (t *Ticket) Refused(reason rules.Reason) {
	if own := t.c.recent.find(t.change.Row); own != nil && reason == rules.Conflict {
		own.spent = true
	}
	// With step, the same write sent again must count as a purchase again.
	// Without, a read left over would put all the pool's writes in doubt.
	if !t.change.Rule.Step.IsNull() {
		t.Undo()
	}
}

// EndTransaction forgets the transaction's reads. A pool may still write from
// those that led to no write here, so they stay with its client.
func (c *Connection) EndTransaction() {
	s, now := &c.current, c.now()
	for counter := range s.doubts {
		c.memory.doubt(markKey{c.client, counter}, now)
	}
	clear(s.doubts)
	for s.rows != nil && s.rows.Len() > 0 {
		row, e, _ := s.rows.RemoveOldest()
		c.memory.rows.Add(-1)
		switch {
		case !c.Pooled(e.rule) || e.taken > 0:
		case e.lentUntil.After(now), e.tried && e.rule.Step.IsNull():
			c.memory.note(shelfKey{c.client, row}, e.last, 0, now, e.rule.Remember)
		default:
			c.memory.note(shelfKey{c.client, row}, e.last, 1, now, e.rule.Remember)
		}
	}
}

// Lose is called before Close when the app did not take leave. It may then connect
// again and send the write that a read here led to, which must not pass for a restock.
func (c *Connection) Lose() {
	if c.recent.rows == nil {
		return
	}
	now := c.now()
	for _, row := range c.recent.rows.Keys() {
		if e := c.recent.find(row); now.Sub(e.at) <= e.rule.Remember {
			c.memory.note(shelfKey{c.client.lost(), row}, e.last, 0, now, e.rule.Remember)
		}
	}
}

// Close forgets what only this connection could use.
func (c *Connection) Close() {
	if c.EndTransaction(); c.recent.rows != nil {
		c.memory.rows.Add(-int64(c.recent.rows.Len()))
	}
	c.recent = scope{}
}
