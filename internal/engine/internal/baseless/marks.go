package baseless

import (
	"fmt"
	"math/rand/v2"
	"time"

	"stockgate/internal/common/number"
	"stockgate/lockmgr"
	"stockgate/rules"
)

// Store is the part of a lock manager that keeps high-water marks.
type Store interface {
	Alone() bool
	Raise(marks []lockmgr.Mark, wait bool)
	Marks(keys []lockmgr.Key) []number.Number
}

type mark = lockmgr.Mark

// period numbers a stretch of time. A mark belongs to one, and is looked for in that and the next, so it never outlives its use.
type period int64

func periodOf(now time.Time, length time.Duration) period {
	return period(now.UnixNano() / int64(length))
}

// lifeOf is how long a value that a row has held is kept in mind.
func lifeOf(rule *rules.Rule) time.Duration { return max(rule.Remember, time.Minute) }

// marks is what proxies tell each other. The store keeps only the greatest value of a
// mark, so each comes in two directions, and holds its value negated for the one in which less is first.
type marks struct {
	store func() Store
	// self tells this run of the proxy from the others.
	self number.Number
}

func newMarks(store func() Store) marks { return marks{store, number.Int(1 + rand.Int64N(1<<50))} } //nolint:gosec // no secret

func newMark(subject string, direction int, value number.Number, now time.Time, life time.Duration) mark {
	if direction > 0 {
		value = value.Neg()
	}
	return mark{Key: keyOf(subject, direction, periodOf(now, life)), Value: value, Life: 2 * life}
}

func keyOf(subject string, direction int, in period) lockmgr.Key {
	return lockmgr.KeyOf(fmt.Sprint("mark\x00", subject, "\x00", direction > 0, in))
}

func readerSubject(name string, rule *rules.Rule) string {
	return "reader\x00" + name + "\x00" + rule.Name()
}

func buyerSubject(w Write, shape string) string {
	return "buyer\x00" + w.Account + "\x00" + w.Row.Counter + "\x00" + shape
}

func rowSubject(row rules.Row) string { return "row\x00" + row.Counter + "\x00" + string(row.Key) }

// reader says that an account reads a column through this proxy.
func (m marks) reader(name string, rule *rules.Rule, now time.Time) []mark {
	subject := readerSubject(name, rule)
	return []mark{newMark(subject, -1, m.self, now, Horizon), newMark(subject, 1, m.self, now, Horizon)}
}

// purchase says that an account's purchases go in a direction, and that one has had this shape.
func (m marks) purchase(w Write, direction int) []mark {
	return []mark{newMark(buyerSubject(w, ""), direction, m.self, w.Now, Horizon), newMark(buyerSubject(w, w.Shape), direction, m.self, w.Now, Horizon)}
}

// held says that a purchase has moved a row from a value.
func (marks) held(w Write, value number.Number, direction int) mark {
	return newMark(rowSubject(w.Row), direction, value, w.Now, lifeOf(w.Rule))
}

func (m marks) shared(rule *rules.Rule) bool { return rule.TakesTurns() && !m.store().Alone() }

// raise waits for the store only if another proxy may look at once, or if wait is set.
func (m marks) raise(rule *rules.Rule, wait bool, all []mark) {
	if len(all) > 0 && rule.TakesTurns() {
		m.store().Raise(all, wait || m.shared(rule))
	}
}

func (m marks) leave(rule *rules.Rule, last mark) {
	if rule.TakesTurns() {
		m.store().Raise([]mark{last}, false)
	}
}

// stored is what the marks say about a write.
type stored struct {
	readElsewhere bool
	// direction is that of the account's purchases, or 0 if none is known. Familiar is set if one has had the write's shape.
	direction int
	familiar  bool
	held      span
}

func (m marks) look(w Write) (s stored) {
	if !w.Rule.TakesTurns() {
		return s
	}
	subjects := []string{readerSubject(w.Account, w.Rule), buyerSubject(w, ""), buyerSubject(w, w.Shape), rowSubject(w.Row)}
	var keys []lockmgr.Key
	for i, life := range []time.Duration{Horizon, Horizon, Horizon, lifeOf(w.Rule)} {
		for _, direction := range []int{1, -1} {
			keys = append(keys, keyOf(subjects[i], direction, periodOf(w.Now, life)), keyOf(subjects[i], direction, periodOf(w.Now, life)-1))
		}
	}
	for i, value := range m.store().Marks(keys) {
		direction := 1 - i/2%2*2
		if direction > 0 && !value.IsNull() {
			value = value.Neg()
		}
		switch subject := i / 4; {
		case value.IsNull():
		case subject == 0:
			s.readElsewhere = s.readElsewhere || value != m.self
		case subject == 1:
			s.direction = direction
		case subject == 2:
			s.familiar = true
		default:
			s.held.add(value)
		}
	}
	return s
}
