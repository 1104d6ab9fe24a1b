package bases

import (
	"time"

	"stockgate/internal/common/number"
	"stockgate/internal/engine/internal/evidence"
	"stockgate/rules"
)

// Unmatched is a write whose read is not known. It is a restock, or a purchase from a read that is old, hidden,
// or on another connection or proxy. While the row still holds what was read, the two come to the same.
type Unmatched struct {
	// Old is the connection's own read, if that is older than remember.
	Old number.Number
	// HiddenAt is the time of a read of its own whose rows are not known.
	HiddenAt time.Time
}

// withoutRead is for a connection that remembers no value of the row.
func (w Write) withoutRead() Answer {
	switch own := w.Own; {
	case w.Bulk:
		return Answer{}
	case w.remembers(own.HiddenAt):
		return Answer{Unmatched: &Unmatched{HiddenAt: own.HiddenAt}}
	case own.Unused() && w.Now.Sub(own.At) <= evidence.Horizon:
		return Answer{Unmatched: &Unmatched{Old: own.Value}}
	case w.Unfamiliar && !w.remembers(own.SummedAt):
		return Answer{}
	}
	borrowed := w.Style == evidence.Trusted && !w.Rule.State && !w.Value.IsWord() && w.lastUnused(w.takes) != nil
	return Answer{Unmatched: &Unmatched{}, Sign: borrowed, Use: evidence.Use{Unknown: borrowed}}
}

// IsOwn reports whether the connection itself has made a read that the write may come from.
func (u *Unmatched) IsOwn() bool { return *u != Unmatched{} }

// Judge gives the write a base, once its Current is known.
func (u *Unmatched) Judge(c *rules.Change, clues evidence.Clues, now time.Time) rules.Base {
	if !c.Probed {
		return rules.Base{}
	}
	if !u.Old.IsNull() {
		clues.First, clues.Latest, clues.OtherAt = u.Old, u.Old, time.Time{}
	}
	isState := c.Rule.State || c.Value.IsWord() || c.Current.IsWord()
	switch {
	case isState && u.isStaleState(c, clues), !isState && u.isStaleTake(c, clues, now):
		return inDoubt("the write may be a purchase from a read that cannot be matched with it, and the row may have changed since; " +
			"read the row by its key and retry, or, if this is a feed, give it an account of its own and list that under exempt").Base
	case c.Rule.Kind().IsTake(c.Current, c.Value) && (!isState || u.IsOwn()):
		return rules.Base{Certainty: rules.Assumed, Value: c.Current}
	}
	return rules.Base{}
}

// isStaleTake reports whether the write takes from a value that the app may have read, and that the row no longer holds.
func (u *Unmatched) isStaleTake(c *rules.Change, clues evidence.Clues, now time.Time) bool {
	kind := c.Rule.Kind()
	takesNow := kind.IsTake(c.Current, c.Value)
	if !u.HiddenAt.IsZero() {
		return !takesNow || clues.ChangedAt.After(u.HiddenAt)
	}
	if takesNow && clues.Latest == c.Current && now.Sub(clues.OtherAt) > c.Rule.Remember {
		return false // the other reads are too old to compete with this one
	}
	return !clues.First.IsNull() && clues.First != c.Current && kind.IsTake(clues.First, c.Value)
}

// isStaleState is for a value with no direction. If the read was not the connection's own,
// only a repeat of the last change looks like a second buyer's.
func (u *Unmatched) isStaleState(c *rules.Change, clues evidence.Clues) bool {
	if !u.HiddenAt.IsZero() {
		return clues.ChangedAt.After(u.HiddenAt)
	}
	sawOther := clues.Latest != c.Current || !clues.OtherAt.IsZero()
	return sawOther && !clues.Latest.IsNull() && (u.IsOwn() || c.Value == c.Current)
}
