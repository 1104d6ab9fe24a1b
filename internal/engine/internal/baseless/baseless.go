// Package baseless judges a write whose base is not known: is it a restock, or a purchase from a read that
// cannot be matched with it? That read may be old, on another connection or proxy, or hidden in a routine.
//
// While the row still holds what was read, a purchase and a feed come to the same. So a write is refused only if
// it takes from an earlier value of the row that its account may have read, and its shape may be a purchase's.
// Proxies leave each other marks in the lock store, which also outlast a restart.
package baseless

import (
	"cmp"
	"sync"
	"time"

	"stockgate/internal/common/number"
	"stockgate/rules"
)

const (
	// Horizon is how long a read that no write has used up is kept in mind: about as long as a buyer has to pay.
	Horizon = 15 * time.Minute
	// A generation of rows ends after Horizon, or once it has generationRows. The two latest are kept.
	generationRows = 50_000
	shapesKept     = 32
)

// Evidence is what one proxy has seen of reads and takes. It is safe for concurrent use.
type Evidence struct {
	marks marks

	mu       sync.Mutex
	reads    generations[readKey, unused]
	takes    generations[rules.Row, taken]
	accounts generations[accountKey, account]
}

type readKey struct {
	account string
	row     rules.Row
}

type accountKey struct{ account, counter string }

// span is the least and the greatest of some values. Both are NULL if there are none.
type span struct{ low, high number.Number }

func (s *span) add(value number.Number) {
	if s.low.IsNull() || !value.IsNull() && value.Cmp(s.low) < 0 {
		s.low = value
	}
	if s.high.IsNull() || !value.IsNull() && value.Cmp(s.high) > 0 {
		s.high = value
	}
}

// first is the value that purchases in a direction have moved furthest from.
func (s span) first(direction int) number.Number {
	if direction > 0 {
		return s.low
	}
	return s.high
}

// unused is an account's reads of a row that no write has used up.
type unused struct {
	span
	count  int
	latest number.Number
	rule   *rules.Rule
	// since and at are the times of the first and the last read, and otherAt that of the last of a value other than latest.
	since, at, otherAt time.Time
}

// taken is the values that purchases have lately moved a row from.
type taken struct {
	span
	// since is when the first of them was, and at when the row last changed in any way.
	since, at time.Time
	// marked is the period for which the store has the value that it needs.
	marked period
}

// account is what an account has done with a protected column.
type account struct {
	// shapes has those of its purchases, each with the period for which the store has it. Direction is theirs.
	shapes    map[string]period
	direction int
	hiddenAt  time.Time
	// announced is the period for which the store knows that it reads here.
	announced period
}

// New returns an Evidence that has seen nothing. Store is called only for rules that take turns.
func New(store func() Store) *Evidence { return &Evidence{marks: newMarks(store)} }

// Read notes a value that an account is about to see. Repeat is set if the same request has read the row already.
func (e *Evidence) Read(name string, read rules.RowRead, repeat bool, now time.Time) {
	if read.Spent {
		return
	}
	e.mu.Lock()
	u := e.reads.carry(readKey{name, read.Row}, now)
	if now.Sub(u.since) > 2*Horizon { // a row that is read all day must not keep its first value
		*u = unused{span: span{u.latest, u.latest}, count: min(u.count, 1), latest: u.latest, at: u.at, since: now}
	}
	if read.Value != u.latest {
		u.otherAt = u.at
	}
	if u.add(read.Value); !repeat || u.count == 0 {
		u.count++
	}
	u.latest, u.at, u.rule = read.Value, now, read.Rule
	e.unlockAndAnnounce(name, read.Rule, now)
}

// Hidden notes that an account has read a column in a way that hides the rows.
func (e *Evidence) Hidden(name string, rule *rules.Rule, now time.Time) {
	e.mu.Lock()
	e.account(name, rule, now).hiddenAt = now
	e.unlockAndAnnounce(name, rule, now)
}

func (e *Evidence) account(name string, rule *rules.Rule, now time.Time) *account {
	return e.accounts.carry(accountKey{name, rule.Name()}, now)
}

func (e *Evidence) unlockAndAnnounce(name string, rule *rules.Rule, now time.Time) {
	a := e.account(name, rule, now)
	known := a.announced == periodOf(now, Horizon)
	a.announced = periodOf(now, Horizon)
	if e.mu.Unlock(); !known {
		e.marks.raise(rule, false, e.marks.reader(name, rule, now))
	}
}

// Write is one change by one account.
type Write struct {
	Account, Shape string
	*rules.Change
	Now time.Time
}

// Taking is called before a write with a known change is sent. From is the value that it moves
// the row from, or NULL. Known is set if the account's own read has led to it.
func (e *Evidence) Taking(w Write, from number.Number, known bool) {
	e.mu.Lock()
	a, t := e.account(w.Account, w.Rule, w.Now), e.takes.carry(w.Row, w.Now)
	if w.Now.Sub(t.since) > 2*lifeOf(w.Rule) {
		*t = taken{since: w.Now}
	}
	direction, marks := w.Verdict.Delta.Sign(), []mark(nil)
	// A counter with no max goes up although its rule points down, so adding is a purchase until there has been a take.
	if known && (w.Rule.Takes(w.Verdict.Delta) > 0 || a.direction == 0 || a.direction != w.Rule.Direction()) {
		if a.direction != direction {
			a.shapes, a.direction = map[string]period{}, direction
		}
		if now := periodOf(w.Now, Horizon); a.shapes[w.Shape] != now && len(a.shapes) < shapesKept {
			a.shapes[w.Shape], marks = now, e.marks.purchase(w, direction)
		}
	}
	before, u := t.first(direction), e.reads.find(readKey{w.Account, w.Row}, w.Now)
	t.add(from)
	t.at = w.Now
	others := !known || u != nil && u.count > 1 || w.Now.Sub(a.hiddenAt) < Horizon || e.marks.shared(w.Rule)
	if period := periodOf(w.Now, lifeOf(w.Rule)); others && !from.IsNull() && (t.marked != period || before != t.first(direction)) {
		t.marked, marks = period, append(marks, e.marks.held(w, from, direction))
	}
	e.mu.Unlock()
	e.marks.raise(w.Rule, !known, marks)
}

// Used notes that a committed write has used up one of the account's reads of a row.
func (e *Evidence) Used(name string, row rules.Row, now time.Time) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if u := e.reads.find(readKey{name, row}, now); u != nil && u.count > 1 {
		u.count--
	} else {
		e.reads.remove(readKey{name, row})
	}
}

// HasRead reports whether the account has a read of the row that no write has used up.
func (e *Evidence) HasRead(name string, row rules.Row, now time.Time) bool {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.reads.find(readKey{name, row}, now) != nil
}

// Replacing notes that a row is deleted, perhaps to be inserted again. It returns when the row had last changed.
func (e *Evidence) Replacing(row rules.Row, now time.Time) (changedAt time.Time) {
	e.mu.Lock()
	defer e.mu.Unlock()
	t := e.takes.carry(row, now)
	changedAt, t.at = t.at, now
	return changedAt
}

// Leave puts the latest unused reads into the store, for the proxy that takes this one's place.
func (e *Evidence) Leave(now time.Time) {
	e.mu.Lock()
	defer e.mu.Unlock()
	for _, reads := range []map[readKey]*unused{e.reads.young, e.reads.old} {
		for key, u := range reads {
			if a := e.accounts.find(accountKey{key.account, key.row.Counter}, now); a != nil && now.Sub(u.at) < lifeOf(u.rule) && !u.latest.IsWord() {
				direction := cmp.Or(a.direction, u.rule.Direction(), -1)
				w := Write{Change: &rules.Change{Rule: u.rule, Row: key.row}, Now: now}
				e.marks.leave(u.rule, e.marks.held(w, u.first(direction), direction))
			}
		}
	}
}

// HasReadOther reports whether the account has a recent unused read of the row, and its latest shows another value.
func (e *Evidence) HasReadOther(name string, row rules.RowRead, now time.Time) bool {
	e.mu.Lock()
	defer e.mu.Unlock()
	u := e.reads.find(readKey{name, row.Row}, now)
	return u != nil && u.latest != row.Value && now.Sub(u.at) < row.Rule.Remember
}

// Unfamiliar reports whether the account's purchases are known, and none has had the write's shape.
func (e *Evidence) Unfamiliar(w Write) bool {
	e.mu.Lock()
	defer e.mu.Unlock()
	shapes := e.account(w.Account, w.Rule, w.Now).shapes
	return len(shapes) > 0 && len(shapes) < shapesKept && shapes[w.Shape] == 0
}

// Suspicion is what speaks for a write being a purchase.
type Suspicion struct {
	// earlier has the values that the account may have read.
	earlier   span
	direction int
	// explained is the account's latest read, if all its others are old.
	explained number.Number
	// hidden is set if the connection has read a value that is not known, and changed if the row has moved since.
	hidden, changed bool
}

// Suspect returns nil if the write is a restock whatever the row holds. Own is what the connection itself has read.
func (e *Evidence) Suspect(w Write, own rules.Unmatched) *Suspicion {
	if !own.AnyShape && e.Unfamiliar(w) {
		return nil
	}
	stored := e.marks.look(w)
	e.mu.Lock()
	defer e.mu.Unlock()
	a := e.account(w.Account, w.Rule, w.Now)
	if !own.AnyShape && len(a.shapes) == 0 && stored.direction != 0 && !stored.familiar {
		return nil
	}
	s := &Suspicion{direction: cmp.Or(a.direction, stored.direction, w.Rule.Direction(), -1), hidden: !own.HiddenAt.IsZero()}
	t, u := e.takes.find(w.Row, w.Now), e.reads.find(readKey{w.Account, w.Row}, w.Now)
	unseen := stored.readElsewhere || w.Now.Sub(a.hiddenAt) < Horizon
	switch {
	case !own.Old.IsNull():
		s.earlier.add(own.Old)
	case s.hidden:
		s.changed = t != nil && t.at.After(own.HiddenAt) || e.marks.shared(w.Rule) && stored.held != span{}
	case u == nil && !unseen:
		return nil
	default:
		s.gather(w, u, t, stored.held, unseen)
	}
	return s
}

func (s *Suspicion) gather(w Write, u *unused, t *taken, stored span, unseen bool) {
	if unseen && t != nil && w.Now.Sub(t.at) < lifeOf(w.Rule) {
		s.earlier.add(t.first(s.direction))
	}
	if unseen {
		s.earlier.add(stored.first(s.direction))
	}
	if u != nil && s.earlier == (span{}) && w.Now.Sub(u.otherAt) > w.Rule.Remember {
		s.explained = u.latest
	}
	if u != nil {
		if s.earlier.add(u.first(s.direction)); w.Value.IsWord() {
			s.earlier = u.span
		}
	}
}

const refusalCause = "the write may be a purchase from a read that cannot be matched with it, and the row may have changed since; " +
	"read the row by its key and retry, or, if this is a feed, give it an account of its own and list that under exempt"

// Judge gives the write a base, once its Current is known.
func (s *Suspicion) Judge(c *rules.Change) rules.Base {
	takesFrom := func(value number.Number) bool { return !value.IsNull() && c.Value.Cmp(value) == s.direction }
	first := s.earlier.first(s.direction)
	fresh := takesFrom(c.Current) || c.Current.IsNull() && c.Value.Sign() == s.direction
	switch {
	case !c.Probed:
		return rules.Base{}
	// A state has no direction. Only a repeat of the last change to it looks like a second buyer's.
	case c.Value.IsWord() || c.Current.IsWord():
		if c.Value == c.Current && (s.changed || s.earlier != span{} && s.earlier != span{c.Current, c.Current}) {
			return rules.Base{Certainty: rules.InDoubt, Why: refusalCause}
		}
	case s.hidden && (s.changed || !fresh), takesFrom(first) && first != c.Current && (!fresh || s.explained != c.Current):
		return rules.Base{Certainty: rules.InDoubt, Why: refusalCause}
	case fresh:
		return rules.Base{Certainty: rules.Assumed, Value: c.Current}
	}
	return rules.Base{}
}
