package bases

import (
	"slices"
	"time"

	"stockgate/internal/common/number"
	"stockgate/internal/engine/internal/evidence"
	"stockgate/internal/engine/internal/request"
	"stockgate/rules"
)

// Unmatched is a write whose read is not known. It is a restock, or a purchase from a read that is old, hidden,
// or on another connection or proxy. While the row still holds what was read, the two come to the same.
type Unmatched struct {
	// Old is a read that it may come from, and that is too old or too unlike it to be its base.
	Old number.Number
	// HiddenAt is the time of a read of its own whose rows are not known.
	HiddenAt time.Time
}

// withoutRead is for a connection that remembers no value of the row.
func (w *Write) withoutRead() Answer {
	switch own := w.Own; {
	case w.Bulk:
		return Answer{}
	case w.remembers(own.HiddenAt):
		return Answer{Unmatched: &Unmatched{HiddenAt: own.HiddenAt}}
	case own.Unused() && time.Since(own.At) <= evidence.Horizon:
		return Answer{Unmatched: &Unmatched{Old: own.Value}}
	case w.Unfamiliar:
		return Answer{}
	}
	borrowed := w.Style == evidence.Trusted && !isState(w.Change) && w.lastUnused(w.takes) != nil
	return Answer{Unmatched: &Unmatched{}, Sign: borrowed, Use: evidence.Use{Unknown: borrowed}}
}

func isState(c *rules.Change) bool { return c.Rule.State || c.Value.IsWord() || c.Current.IsWord() }

// HasRead reports whether there is a read that the write may come from, without any clues.
func (u *Unmatched) HasRead() bool { return *u != Unmatched{} }

// Judge gives the write a base, once its Current is known.
func (u *Unmatched) Judge(c *rules.Change, clues evidence.Clues) (base rules.Base) {
	switch {
	case !c.Probed:
	case u.isStale(c, clues):
		return inDoubt("the write may be a purchase from a read that cannot be matched with it, and the row may have changed since; " +
			"read the row by its key and retry, or, if this is a feed, give it an account of its own and list that under exempt")
	case c.Rule.Kind().IsTake(c.Current, c.Value):
		return rules.Base{Certainty: rules.Assumed, Value: c.Current}
	}
	return base
}

// isStale reports whether the write takes from a value that the app may have read, and that the row no longer holds.
func (u *Unmatched) isStale(c *rules.Change, clues evidence.Clues) bool {
	takes := func(from number.Number) bool { return c.Rule.Kind().IsTake(from, c.Value) }
	stale := func(from number.Number) bool { return from != c.Current && takes(from) }
	switch {
	case !u.HiddenAt.IsZero():
		return clues.ChangedAt.After(u.HiddenAt) || !takes(c.Current) && !isState(c)
	case !u.Old.IsNull():
		return stale(u.Old)
	case isState(c) && takes(c.Current): // with no direction, only a repeat of the last change looks like a second buyer's
		return false
	}
	// A read that is older than remember gives way to one of the current value.
	explained := takes(c.Current) && slices.ContainsFunc(clues.Reads, func(r evidence.Read) bool { return r.Value == c.Current })
	return slices.ContainsFunc(clues.Reads, func(r evidence.Read) bool {
		return stale(r.Value) && (!explained || time.Since(r.At) <= c.Rule.Remember)
	})
}

// Missed reports whether a row that is about to be deleted has changed since the app read it.
func Missed(row rules.RowRead, own request.Facts, clues evidence.Clues, inTransaction, inPool bool) bool {
	remembers := func(at time.Time) bool { return time.Since(at) <= row.Rule.Remember }
	switch last := len(clues.Reads) - 1; {
	case remembers(own.At):
		return own.Unused() && own.Value != row.Value && (inTransaction || own.InRequest)
	case remembers(own.HiddenAt):
		return clues.ChangedAt.After(own.HiddenAt)
	default:
		return inTransaction && inPool && last >= 0 && clues.Reads[last].Value != row.Value && remembers(clues.Reads[last].At)
	}
}
