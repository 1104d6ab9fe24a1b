package evidence

import (
	"slices"
	"time"

	"stockgate/internal/common/number"
	"stockgate/rules"
)

// row is what all connections have lately done with one protected row.
type row struct {
	pools   []*reads
	tallies []*tally
	// takenFrom is the value that purchases have moved it furthest from, since takenSince.
	takenFrom  number.Number
	takenSince time.Time
	// marked is the period for which the store has takenFrom.
	marked int64
	// changedAt is when a write last moved it, and refilledAt when one that was no take did.
	changedAt, refilledAt time.Time
	refilledBy, usedBy    *Conn
}

// tally sums up an account's reads of a row that no write has used up.
type tally struct {
	account *account
	rule    *rules.Rule
	count   int
	// first is the value that purchases have moved furthest from.
	first, latest number.Number
	// since and at are the times of the first and the last read, and otherAt that of the last of a value other than latest.
	since, at, otherAt time.Time
}

// forget turns the row's reads into hidden ones, so that a write from them never looks blind.
func (r *row) forget() bool {
	for _, t := range r.tallies {
		if t.at.After(t.account.hiddenAt.get()) {
			t.account.hiddenAt.set(t.at)
		}
	}
	return true
}

// tally returns nil if the account has no unused read.
func (r *row) tally(a *account, now time.Time) *tally {
	r.tallies = slices.DeleteFunc(r.tallies, func(t *tally) bool { return t.count == 0 || now.Sub(t.at) > Horizon })
	if i := slices.IndexFunc(r.tallies, func(t *tally) bool { return t.account == a }); i >= 0 {
		return r.tallies[i]
	}
	return nil
}

// earlier returns whichever of two values a purchase would have come to first. NULL is no value.
func earlier(rule *rules.Rule, a, b number.Number) number.Number {
	if a.IsNull() || !b.IsNull() && a.Cmp(b) == rule.TakeSign() {
		return b
	}
	return a
}

// Sighting says how a read counts.
type Sighting struct {
	// Again is set if the connection has an unused read of the row already, and Repeat if its transaction has read this very value.
	Again, Repeat bool
	// Listing is set for one of very many rows.
	Listing bool
}

// Saw notes a value that the app is about to see.
func (w Witness) Saw(read rules.RowRead, as Sighting, now time.Time) {
	style := w.Style(read.Rule, now)
	r, mu := w.evidence.rows.Lock(read.Row)
	r.usedBy = w.Conn
	if !as.Repeat && (style.IsPool() || style == Trusted && !as.Listing) {
		r.reads(w, read.Rule, now).add(Read{Conn: w.owner(style), Value: read.Value, Others: read.Others, Count: 1, At: now})
	}
	if !read.Spent {
		r.count(w.account, read, as.Repeat || as.Again && !style.IsPool(), now)
	}
	mu.Unlock()
	if style.IsPool() {
		w.readAt.set(now)
	}
	w.evidence.marks.announce(w.account, read.Rule, now)
}

func (r *row) count(a *account, read rules.RowRead, counted bool, now time.Time) {
	t := r.tally(a, now)
	switch {
	case t == nil:
		t = &tally{account: a, count: 1, since: now}
		r.tallies = append(r.tallies, t)
	case now.Sub(t.since) > 2*Horizon: // a row that is read all day must not keep its first value
		t.first, t.since, t.count = t.latest, now, 2
	case !counted:
		t.count++
	}
	if read.Value != t.latest {
		t.otherAt = t.at
	}
	t.rule, t.first, t.latest, t.at = read.Rule, earlier(read.Rule, t.first, read.Value), read.Value, now
}

// Unused returns the account's latest read of a row that no write has used up. At is zero if there is none.
func (w Witness) Unused(id rules.Row, now time.Time) (value number.Number, at time.Time) {
	r, mu := w.evidence.rows.Lock(id)
	defer mu.Unlock()
	if t := r.tally(w.account, now); t != nil {
		return t.latest, t.at
	}
	return value, at
}

// Writing is called with a change that has its verdict, before it is sent.
// FromRead is set if a read of the account's has led to it.
func (w Witness) Writing(c *rules.Change, shape string, fromRead bool, now time.Time) {
	take := c.Verdict.Delta.Sign() == c.Rule.TakeSign()
	if take && fromRead {
		w.account.notePurchase(shape)
	}
	r, mu := w.evidence.rows.Lock(c.Row)
	r.changedAt, r.usedBy = now, w.Conn
	var tell bool
	if take {
		t := r.tally(w.account, now)
		contested := !fromRead || t != nil && t.count > 1 || now.Sub(w.account.hiddenAt.get()) < Horizon
		tell = r.take(c, contested || w.evidence.marks.shared(c.Rule), now)
	} else {
		r.refilledAt, r.refilledBy = now, w.Conn
	}
	mu.Unlock()
	if tell {
		w.evidence.marks.held(c.Rule, c.Row, c.Verdict.Base, !fromRead, now)
	}
}

// take reports whether other proxies must be told of the value that it takes from.
func (r *row) take(c *rules.Change, contested bool, now time.Time) (tell bool) {
	if now.Sub(r.takenSince) > 2*lifeOf(c.Rule) {
		r.takenFrom, r.takenSince = number.Number{}, now
	}
	before, period := r.takenFrom, periodOf(now, lifeOf(c.Rule))
	r.takenFrom = earlier(c.Rule, before, c.Verdict.Base)
	if tell = contested && !c.Verdict.Base.IsNull() && (r.marked != period || before != r.takenFrom); tell {
		r.marked = period
	}
	return tell
}

// Committed is called once a write stands. UsesRead is set if it has used up one of the account's reads.
func (w Witness) Committed(id rules.Row, usesRead bool, now time.Time) {
	r, mu := w.evidence.rows.Lock(id)
	defer mu.Unlock()
	if r.changedAt = now; r.refilledBy == w.Conn && r.usedBy != w.Conn { // others have read the value from before it meanwhile
		r.refilledAt = now
	}
	if t := r.tally(w.account, now); t != nil && usesRead {
		t.count--
	}
}

// Replacing notes that a row is deleted, perhaps to be inserted again. It returns when the row had last changed.
func (e *Evidence) Replacing(id rules.Row, now time.Time) (changedAt time.Time) {
	r, mu := e.rows.Lock(id)
	defer mu.Unlock()
	changedAt, r.changedAt = r.changedAt, now
	return changedAt
}

// Clues is what speaks for a write with no known read being a purchase.
type Clues struct {
	// First is the earliest value that the account may have read, and Latest the last that it has. Either may be NULL.
	First, Latest number.Number
	// OtherAt is when it last read a value other than Latest, or may have.
	OtherAt time.Time
	// ChangedAt is when the row last changed, as far as is known.
	ChangedAt time.Time
}

// Clues asks the other proxies too. Found is false if the account cannot have read the row.
func (w Witness) Clues(c *rules.Change, now time.Time) (clues Clues, found bool) {
	elsewhere, held := w.evidence.marks.look(w.account, c, now)
	r, mu := w.evidence.rows.Lock(c.Row)
	defer mu.Unlock()
	clues.ChangedAt = r.changedAt
	if !held.IsNull() && w.evidence.marks.shared(c.Rule) {
		clues.ChangedAt = now
	}
	t := r.tally(w.account, now)
	if t != nil {
		clues.First, clues.Latest, clues.OtherAt = t.first, t.latest, t.otherAt
	}
	unseen := elsewhere || now.Sub(w.account.hiddenAt.get()) < Horizon
	if now.Sub(r.changedAt) < lifeOf(c.Rule) {
		held = earlier(c.Rule, held, r.takenFrom)
	}
	if unseen && !held.IsNull() {
		clues.First, clues.OtherAt = earlier(c.Rule, clues.First, held), now
	}
	return clues, t != nil || unseen
}

// Leave puts the latest unused reads into the store, for the proxy that takes this one's place.
func (e *Evidence) Leave(now time.Time) {
	e.rows.Each(func(id rules.Row, r *row) {
		for _, t := range r.tallies {
			if t.count > 0 && now.Sub(t.at) < lifeOf(t.rule) && t.rule.TakesTurns() {
				e.marks.store().Raise(heldMark(t.rule, id, t.first, now), false)
			}
		}
	})
}
