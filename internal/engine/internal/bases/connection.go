package bases

import (
	"math"
	"time"

	"github.com/hashicorp/golang-lru/v2/simplelru"

	"stockgate/internal/common/number"
	"stockgate/internal/engine/internal/baseless"
	"stockgate/rules"
)

// Connection is one connection's part of the memory. It belongs to one goroutine.
type Connection struct {
	memory *Memory
	client Client
	state  *clientState
	now    func() time.Time
	// recent has the reads of a dedicated connection, and current those of the open transaction.
	recent, current scope
}

// scope is the reads of a connection or a transaction.
type scope struct {
	rows *simplelru.LRU[rules.Row, *entry]
	// doubts has, for a column, the time of the latest read that is not in rows.
	doubts map[string]rules.Unmatched
}

type entry struct {
	history
	rule *rules.Rule
	// tried is set once the transaction has tried to write the row, and taken while such a write stands.
	tried bool
	taken int
	// The client's sharedReads has the transaction's read of loan until lentUntil.
	loan      number.Number
	lentUntil time.Time
}

// Connection starts the memory of a connection. The caller must Close it.
func (m *Memory) Connection(client Client, now func() time.Time) *Connection {
	return &Connection{memory: m, client: client, state: m.stateOf(client), now: now}
}

// Read remembers a value that the app is about to see. Repeat is set if the same request seems to have read the row already.
func (c *Connection) Read(seen rules.RowRead, inTransaction, locking bool) (repeat bool) {
	rule, now := seen.Rule, c.now()
	pooled, overlaps := c.Pooled(rule), false
	if inTransaction {
		e := c.entry(&c.current, seen, now)
		repeat = e.unused > 0
		if e.read(seen, locking, now, math.MaxInt64); pooled && !e.tried {
			c.lend(seen.Row, e, now)
		}
	}
	if !pooled || c.onTrial(rule) {
		e := c.entry(&c.recent, seen, now)
		overlaps = e.unused > 0
		e.read(seen, locking, now, rule.Remember)
	}
	// A client on trial may turn out to have a pool, so its reads are counted as a pool's are.
	if pooled && !inTransaction || !pooled && c.onTrial(rule) {
		c.memory.edit(sharedKey{c.client, seen.Row}, now, func(s *sharedReads) {
			v := s.add(seen.Value, 1, now.Add(rule.Remember))
			v.at, s.overlaps, v.others = now, s.overlaps || overlaps, seen.Others.Over(v.others)
		})
	}
	return repeat || overlaps && !pooled
}

// lend lets the pool's other connections write from a read while its transaction
// is still open, as a nested transaction does.
func (c *Connection) lend(row rules.Row, e *entry, now time.Time) {
	if e.lentUntil.After(now) && e.loan == e.last {
		return
	}
	c.recall(row, e, now)
	e.loan, e.lentUntil = e.last, now.Add(e.rule.Remember)
	c.memory.edit(sharedKey{c.client, row}, now, func(s *sharedReads) { s.lend(e.loan, e.others, e.lentUntil) })
}

func (c *Connection) recall(row rules.Row, e *entry, now time.Time) {
	if e.lentUntil.After(now) {
		e.lentUntil = time.Time{}
		c.memory.edit(sharedKey{c.client, row}, now, func(s *sharedReads) { s.recall(e.loan) })
	}
}

func (c *Connection) entry(s *scope, seen rules.RowRead, now time.Time) *entry {
	if s.rows == nil {
		s.rows, _ = simplelru.NewLRU[rules.Row, *entry](math.MaxInt, nil) // fails only for a size below 1
	}
	if e, found := s.rows.Get(seen.Row); found {
		e.rule = seen.Rule
		return e
	}
	for row, oldest, found := s.rows.GetOldest(); found; row, oldest, found = s.rows.GetOldest() {
		expired := s == &c.recent && now.Sub(oldest.at) > max(oldest.rule.Remember, baseless.Horizon)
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
		s.doubts = map[string]rules.Unmatched{}
	}
	if at.After(s.doubts[counter].HiddenAt) {
		s.doubts[counter] = rules.Unmatched{HiddenAt: at}
	}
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
	// FoundPool is set if the write is the first sign that its client has a pool.
	FoundPool bool
	// FollowsRead is set if the connection has read the row and not written it since.
	FollowsRead bool

	c      *Connection
	shape  string
	change *rules.Change
	usedUp bool
	moved  []move
}

type move struct {
	entry *entry
	from  history
}

// Base finds the base of a change, which a statement of the given shape makes.
func (c *Connection) Base(change *rules.Change, shape string) *Ticket {
	t := &Ticket{c: c, shape: shape, change: change}
	own := c.current.find(change.Row)
	if own != nil {
		own.tried = true
		c.recall(change.Row, own, c.now())
	}
	recent := c.recent.find(change.Row)
	if t.FollowsRead = own != nil && own.unused > 0 || recent != nil && recent.unused > 0; !change.NeedsBase() {
		return t
	}
	now, rule := c.now(), change.Rule
	hidden, doubted := c.current.doubts[change.Row.Counter]
	switch {
	case change.Row.Key == "":
		if !change.Bulk && (doubted || c.hasRead(change, now)) {
			t.Base = rules.Base{Certainty: rules.InDoubt, Why: "the rows that it writes cannot be matched with what the app has read; " +
				"write to each row by its key, or list a feed's account under exempt"}
		}
	case own != nil:
		t.Base = c.baseIn(&c.current, own, change, own.locking)
	case doubted:
		t.Base.Unmatched = hidden
	case change.Bulk && c.Pooled(rule): // the pool's other reads are no import's
	case c.onTrial(rule) && !change.Bulk:
		t.Base = t.trialBase(now)
	case c.Pooled(rule):
		t.Base = t.pooledBase(now)
	default:
		t.Base = c.dedicatedBase(change, now)
	}
	return t
}

// pooledBase finds a base among the client's reads, and uses up the read that it comes from.
func (t *Ticket) pooledBase(now time.Time) (base rules.Base) {
	m, client, change := t.c.memory, t.c.client, t.change
	m.edit(sharedKey{client, change.Row}, now, func(s *sharedReads) {
		var used *sharedValue
		if change.Rule.Step.IsNull() {
			base, used = s.agreedBase(change, m.gaps(client, change, now))
		} else {
			base, used = s.stepBase(change, m.gaps(client, change, now))
		}
		if t.usedUp = used != nil; t.usedUp {
			used.unused--
		}
		if from := s.find(base.Value); from != nil && base.Certainty == rules.Known {
			base.Others = from.others
		}
	})
	return base
}

func (c *Connection) baseIn(s *scope, e *entry, change *rules.Change, trustLast bool) rules.Base {
	direction := 0
	if usual := c.usual(change, ""); usual.seen || e.locking || e.soldOut || !change.Rule.Step.IsNull() {
		direction = usual.change.Sign()
	}
	base := e.base(change, trustLast, direction)
	if base.Certainty == rules.Known && s.doubts[change.Row.Counter].HiddenAt.After(e.at) && !change.Bulk {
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
		return c.baseIn(&c.recent, own, change, true)
	case now.Sub(c.recent.doubts[change.Row.Counter].HiddenAt) <= rule.Remember:
		return rules.Base{Unmatched: c.recent.doubts[change.Row.Counter]}
	case own != nil && now.Sub(own.at) <= baseless.Horizon && own.unused > 0:
		return rules.Base{Unmatched: rules.Unmatched{Old: own.last, AnyShape: true}}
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
	return now.Sub(c.recent.doubts[change.Row.Counter].HiddenAt) <= change.Rule.Remember
}

// Done moves the base to the value that the app has written. A blind write makes none.
func (t *Ticket) Done() {
	c, change := t.c, t.change
	if change.NeedsBase() && t.Base.Certainty == rules.Known {
		c.notePurchase(change, t.shape)
	}
	if c.onTrial(change.Rule) {
		t.useUpOwnRead()
	}
	for _, s := range []*scope{&c.current, &c.recent} {
		if e := s.find(change.Row); e != nil {
			t.moved = append(t.moved, move{e, e.history})
			e.wrote(change)
			e.taken++
			// Some frameworks keep the object that they wrote, whatever a transaction reads later.
			e.written = e.written && (s == &c.recent || !change.Absolute)
		}
	}
	if t.usedUp && change.Absolute {
		now := c.now()
		c.memory.edit(sharedKey{c.client, change.Row}, now, func(s *sharedReads) {
			s.add(change.Value, 0, now.Add(change.Rule.Remember)).others = change.Written.Over(t.Base.Others)
		})
	}
}

// useUpOwnRead takes the read that a dedicated connection has written from out of its client's.
func (t *Ticket) useUpOwnRead() {
	c, change := t.c, t.change
	own := c.recent.find(change.Row)
	if own == nil || own.unused == 0 || own.written || c.Pooled(change.Rule) {
		return
	}
	c.memory.edit(sharedKey{c.client, change.Row}, c.now(), func(s *sharedReads) {
		if v := s.find(own.last); v != nil && v.unused > 0 {
			v.unused--
			t.usedUp, t.Base.Value = true, own.last
		}
	})
}

// Undo moves the base back, and returns the read that the write used up.
func (t *Ticket) Undo() {
	for _, m := range t.moved {
		m.entry.history = m.from
		m.entry.taken--
	}
	if t.usedUp {
		t.c.memory.note(sharedKey{t.c.client, t.change.Row}, t.Base.Value, 1, t.c.now(), t.change.Rule.Remember)
	}
	t.moved, t.usedUp = nil, false
}

// Refused is called, after any rollback, for a write that was refused.
func (t *Ticket) Refused(reason rules.Reason) {
	if own := t.c.recent.find(t.change.Row); own != nil && reason == rules.Conflict {
		own.spent = true
	}
	if t.c.onTrial(t.change.Rule) && !t.c.Pooled(t.change.Rule) {
		t.c.memory.edit(sharedKey{t.c.client, t.change.Row}, t.c.now(), func(s *sharedReads) { s.refuseOne(t.change) })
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
			c.memory.note(sharedKey{c.client, row}, e.last, 0, now, e.rule.Remember)
		default:
			c.memory.note(sharedKey{c.client, row}, e.last, 1, now, e.rule.Remember)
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
