package bases

import (
	"time"

	"stockgate/internal/common/number"
	"stockgate/rules"
)

// history is what one connection, or one transaction, has read of one row.
type history struct {
	// last is the latest value read, or the one that the app has written since.
	last   number.Number
	others rules.Others
	// unused counts the reads since the connection last wrote the row.
	unused int
	// low and high span the values that a write could have come from.
	low, high number.Number
	// at is the time of the latest read, and otherAt of the latest that gave another value.
	at, otherAt time.Time
	// locking is set when the latest read was the app's own locking read.
	locking bool
	// written is set when last comes from the app's write, so that a read replaces it.
	written bool
	// before is the base before the app's own relative write, which an object
	// loaded earlier still holds.
	before    number.Number
	hasBefore bool
	// spent is set after a conflict, until the app reads again.
	spent bool
	// soldOut is set if one of the reads found nothing left, so that a later value is a restock.
	soldOut bool
}

// read adds a read. Reads that disagree with it count until they are older than remember.
func (h *history) read(seen rules.RowRead, locking bool, now time.Time, remember time.Duration) {
	value := seen.Value
	if now.Sub(h.at) > remember {
		h.others, h.unused = nil, 0
	}
	h.others, h.unused = seen.Others.Over(h.others), h.unused+1
	if value != h.last {
		h.otherAt = h.at
	}
	if h.written || h.spent || h.otherAt.IsZero() || now.Sub(h.otherAt) > remember {
		h.low, h.high, h.otherAt = value, value, time.Time{}
	}
	if value.Cmp(h.low) < 0 {
		h.low = value
	}
	if value.Cmp(h.high) > 0 {
		h.high = value
	}
	h.last, h.at, h.locking, h.written, h.spent, h.soldOut = value, now, locking, false, false, seen.Spent || h.soldOut && !h.otherAt.IsZero()
}

// wrote moves the base to what the app believes that the row now holds.
func (h *history) wrote(c *rules.Change) {
	h.others = c.Written.Over(h.others)
	switch {
	case c.Verdict.Action == rules.Unchanged:
		return
	case c.Absolute:
		h.last, h.hasBefore = c.Value, false
	case c.Delta.Sign() == 0:
		return
	default:
		if !h.hasBefore {
			h.before, h.hasBefore = h.last, true
		}
		h.last = h.last.Add(c.Delta)
	}
	h.low, h.high, h.otherAt, h.written = h.last, h.last, time.Time{}, true
	h.unused = 0
}

// base finds the base of a write. Where reads disagree, the last one counts if trustLast is set and the value lies
// beyond them all, or is a purchase from the last. Direction is that of the app's purchases, or 0 if it is not known.
func (h *history) base(c *rules.Change, trustLast bool, direction int) rules.Base {
	value := c.Value
	beyond := value.Cmp(h.low) < 0 || value.Cmp(h.high) > 0 || value.IsWord() && (c.Bare || value != h.low && value != h.high || value == h.last)
	savesOld := !c.Bare && !h.locking && (value == h.low || value == h.high)
	buys := direction != 0 && value.Cmp(h.last) == direction && !savesOld
	switch {
	case h.spent:
		return rules.Base{Certainty: rules.Disagreeing, Why: "the row was not read again after a conflict; read it again and retry"}
	case !h.otherAt.IsZero() && (!trustLast || !beyond && !buys):
		return rules.Base{Certainty: rules.Disagreeing, Why: "the app has read different values of the row; read it again and retry"}
	case h.hasBefore && h.written && value == h.before:
		return rules.Base{Certainty: rules.Known, Value: value, Others: h.others}
	}
	return rules.Base{Certainty: rules.Known, Value: h.last, Others: h.others}
}
