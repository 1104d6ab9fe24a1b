package bases

import (
	"slices"
	"time"

	"stockgate/internal/common/number"
	"stockgate/internal/engine/internal/evidence"
	"stockgate/rules"
)

// Unmatched is a write whose read is not known. It is a restock, or a purchase from a read that is old, hidden,
// or on another connection or proxy. While the row still holds what was read, the two come to the same.
type Unmatched struct {
	// Reads has those that it may come from. Certain is set if it is known that there is one.
	Reads   []evidence.Read
	Certain bool
	// HiddenAt is the time of a read whose rows are not known, and Changed is set if the row has moved since.
	HiddenAt time.Time
	Changed  bool
}

// withoutRead is for a connection that remembers no value of the row.
func (w *Write) withoutRead() Answer {
	switch own := w.Own; {
	case w.Bulk:
		return Answer{}
	case w.remembers(own.HiddenAt):
		return w.afterHidden(own.HiddenAt)
	case own.Unused() && time.Since(own.At) <= evidence.Horizon:
		return onlyFrom(own.Value)
	case w.Unfamiliar && !w.remembers(own.SummedAt):
		return Answer{}
	}
	answer := w.unmatched()
	answer.Sign = w.Style == evidence.Trusted && !w.IsState() && w.lastUnused(w.TakesFrom) != nil
	return answer
}

func (w *Write) afterHidden(at time.Time) Answer {
	return Answer{Unmatched: &Unmatched{Certain: true, HiddenAt: at, Changed: w.ChangedAt.After(at)}}
}

// onlyFrom is for a write that may come from one read, which is too old or too unlike it to be its base.
func onlyFrom(value number.Number) Answer {
	return Answer{Unmatched: &Unmatched{Certain: true, Reads: []evidence.Read{{Value: value, At: time.Now()}}}}
}

// unmatched is for a write that may come from any of its account's reads. A sum may have shown any
// value that the row has had. So may a pool's read that another write, or a first try of this one, has used up.
func (w *Write) unmatched() Answer {
	u := &Unmatched{Reads: w.Unused(), Certain: w.remembers(w.Own.SummedAt)}
	missedSale := u.Certain && w.ChangedAt.After(w.Own.SummedAt) || w.Style.IsPool() && !w.Unfamiliar && w.remembers(w.ReadAt) && w.remembers(w.ChangedAt)
	if missedSale && !w.TakenFrom.Value.IsNull() {
		u.Reads = append(u.Reads, w.TakenFrom)
	}
	return Answer{Unmatched: u}
}

// With adds what the store knows. It returns nil if the write is a restock whatever the row holds.
func (u *Unmatched) With(stored evidence.Stored) *Unmatched {
	if stored.Elsewhere && !stored.TakenFrom.IsNull() {
		u.Reads = append(u.Reads, evidence.Read{Value: stored.TakenFrom, At: time.Now()})
	}
	u.Changed = u.Changed || stored.Selling
	if u.Certain || stored.Elsewhere || len(u.Reads) > 0 {
		return u
	}
	return nil
}

// Judge gives the write a base, once its Current is known.
func (u *Unmatched) Judge(c *rules.Change) (base rules.Base) {
	switch {
	case !c.Probed:
	case u.isStale(c):
		return inDoubt("the write may be a purchase from a read that cannot be matched with it, and the row may have changed since; " +
			"read the row by its key and retry, or, if this is a feed, give it an account of its own and list that under exempt")
	case c.TakesFrom(c.Current):
		return rules.Base{Certainty: rules.Assumed, Value: c.Current}
	}
	return base
}

// isStale reports whether the write takes from a value that the app may have read, and that the row no longer holds.
func (u *Unmatched) isStale(c *rules.Change) bool {
	takesNow := c.TakesFrom(c.Current)
	switch {
	case !u.HiddenAt.IsZero():
		return u.Changed || !takesNow && !c.IsState()
	case c.IsState() && takesNow && !u.Certain: // with no direction, only a repeat of the last change looks like a second buyer's
		return false
	}
	// A read that is older than remember gives way to one of the current value.
	explained := takesNow && slices.ContainsFunc(u.Reads, func(r evidence.Read) bool { return r.Value == c.Current })
	return slices.ContainsFunc(u.Reads, func(r evidence.Read) bool {
		return r.Value != c.Current && c.TakesFrom(r.Value) && (!explained || time.Since(r.At) <= c.Rule.Remember)
	})
}

// OfDelete is Find for a row that is about to be deleted, and holds Current. The answer is a conflict if that has changed since the app read it.
func OfDelete(w *Write) Answer {
	answer := w.ofMove()
	if answer.Deletes = true; w.missedChange() {
		answer.Base = conflict("the row has changed since it was read, and deleting it to insert it again would lose that")
	}
	return answer
}

func (w *Write) missedChange() bool {
	switch own := w.Own; {
	case w.remembers(own.At):
		return own.Value != w.Current && (own.Unused() || own.InRequest)
	case w.remembers(own.SummedAt):
		return w.ChangedAt.After(own.SummedAt) && !w.Alone
	}
	latest := w.lastUnused(anyValue)
	return w.Own.Open && w.Style.IsPool() && latest != nil && latest.Value != w.Current
}
