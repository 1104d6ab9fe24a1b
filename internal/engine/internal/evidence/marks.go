package evidence

import (
	"fmt"
	"math/rand/v2"
	"time"

	"stockgate/internal/common/number"
	"stockgate/lockmgr"
	"stockgate/rules"
)

// Store is the part of a lock manager that keeps marks.
type Store interface {
	Alone() bool
	Raise(marks []lockmgr.Mark, wait bool)
	Marks(keys []lockmgr.Key) []number.Number
}

// marks is what proxies tell each other, and their successors: who reads through which proxy, and what values rows
// have been taken from. The store keeps only the greatest value of a mark, so one that needs the least is kept negated.
type marks struct {
	store func() Store
	// self tells this run of the proxy from the others.
	self number.Number
}

func newMarks(store func() Store) marks { return marks{store, number.Int(1 + rand.Int64N(1<<50))} }

// periodOf numbers stretches of time. A mark belongs to one, and is looked for in that and the next, so it never outlives its use.
func periodOf(now time.Time, length time.Duration) int64 { return now.UnixNano() / int64(length) }

// lifeOf is how long a value that a row has held is kept in mind.
func lifeOf(rule *rules.Rule) time.Duration { return max(rule.Remember, time.Minute) }

// subject is what a mark is about.
type subject struct {
	name  string
	least bool
	life  time.Duration
}

// readers has the greatest and the least of the proxies through which an account reads a column.
func readers(a *account, rule *rules.Rule) (greatest, least subject) {
	name := "reader\x00" + a.name + "\x00" + rule.Name()
	return subject{name, false, Horizon}, subject{name, true, Horizon}
}

func takenFrom(rule *rules.Rule, id rules.Row) subject {
	return subject{"row\x00" + id.Counter + "\x00" + string(id.Key), rule.TakeSign() > 0, lifeOf(rule)}
}

func (s subject) key(at time.Time) lockmgr.Key {
	return lockmgr.KeyOf(fmt.Sprint("mark\x00", s.name, "\x00", s.least, periodOf(at, s.life)))
}

// signed turns a value into what the store keeps, and back.
func (s subject) signed(value number.Number) number.Number {
	if s.least && !value.IsNull() {
		return value.Neg()
	}
	return value
}

func (s subject) mark(value number.Number, now time.Time) lockmgr.Mark {
	return lockmgr.Mark{Key: s.key(now), Value: s.signed(value), Life: 2 * s.life}
}

func heldMark(rule *rules.Rule, id rules.Row, value number.Number, now time.Time) []lockmgr.Mark {
	return []lockmgr.Mark{takenFrom(rule, id).mark(value, now)}
}

func (m marks) shared(rule *rules.Rule) bool { return rule.TakesTurns() && !m.store().Alone() }

// announce says, once in each period, that an account reads a column through this proxy.
// It waits for the store only if another proxy may look at once.
func (m marks) announce(a *account, rule *rules.Rule, now time.Time) {
	period := periodOf(now, Horizon)
	if !rule.TakesTurns() || a.announced.Load() == period {
		return
	}
	a.announced.Store(period)
	greatest, least := readers(a, rule)
	m.store().Raise([]lockmgr.Mark{greatest.mark(m.self, now), least.mark(m.self, now)}, m.shared(rule))
}

// held says that a purchase takes a row from a value.
func (m marks) held(rule *rules.Rule, id rules.Row, value number.Number, wait bool, now time.Time) {
	if rule.TakesTurns() {
		m.store().Raise(heldMark(rule, id, value, now), wait || m.shared(rule))
	}
}

// look reports whether the account reads through another proxy too, and the earliest value that the row was lately taken from.
func (m marks) look(a *account, c *rules.Change, now time.Time) (elsewhere bool, held number.Number) {
	if !c.Rule.TakesTurns() {
		return false, held
	}
	greatest, least := readers(a, c.Rule)
	row := takenFrom(c.Rule, c.Row)
	subjects := []subject{greatest, least, row}
	var keys []lockmgr.Key
	for _, s := range subjects {
		keys = append(keys, s.key(now), s.key(now.Add(-s.life)))
	}
	for i, stored := range m.store().Marks(keys) {
		s := subjects[i/2]
		if value := s.signed(stored); s == row {
			held = earlier(c.Rule, held, value)
		} else if !value.IsNull() && value != m.self {
			elsewhere = true
		}
	}
	return elsewhere, held
}
