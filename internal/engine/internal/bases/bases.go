// Package bases answers one question: which read does this write come from? It has no state. Its
// answer is a function of the facts of the write's own connection and of the evidence about the row.
//
// The read is the transaction's own, if that has made one. Otherwise it is the connection's own, unless the
// client has a pool, when it may be any of the client's. A write that none of these explains is unmatched.
package bases

import (
	"slices"
	"time"

	"stockgate/internal/common/number"
	"stockgate/internal/engine/internal/evidence"
	"stockgate/internal/engine/internal/request"
	"stockgate/rules"
)

// Write is a change with all that is known of where it comes from.
type Write struct {
	*rules.Change
	*evidence.View
	Own request.Facts
}

// Answer is the base of a write, and what follows for the evidence.
type Answer struct {
	rules.Base
	evidence.Use
	// FromPool is set if the base is one of the client's reads, and not the connection's own.
	FromPool bool
	// Sign is set if the write is a sign of a pool that the driver's name does not show.
	Sign bool
	// Unmatched is set if the write has no base, and may be a purchase all the same.
	Unmatched *Unmatched
}

// Find returns the base of a write.
func Find(w *Write) Answer {
	switch {
	case w.Row.Key == "":
		return w.ofUnknownRows()
	case !w.NeedsBase():
		return w.ofMove()
	case w.Own.InTransaction:
		return w.fromOwn()
	case w.Style.IsPool() && !w.Bulk: // a pool's reads are no import's
		return w.fromPool()
	case w.Style.IsPool() || !w.remembers(w.Own.At):
		return w.withoutRead()
	case w.Style == evidence.Trusted && w.seemsBorrowed():
		// A kept connection that gives units back after a read looks the same, so that is no sign.
		return Answer{Sign: !w.Own.Unused() || w.Value == w.Own.Value, Base: inDoubt("the write may come from a read on another connection of this app; " +
			"set connections: pooled if the app has a pool, or connections: dedicated if it has none")}
	}
	return w.fromOwn()
}

func inDoubt(why string) rules.Base { return rules.Base{Certainty: rules.InDoubt, Why: why} }

func conflict(why string) rules.Base {
	return rules.Base{Certainty: rules.Disagreeing, Why: why + "; read it again and retry"}
}

func (w *Write) remembers(at time.Time) bool { return time.Since(at) <= w.Rule.Remember }

// ofUnknownRows is for a statement whose rows could not be listed.
func (w *Write) ofUnknownRows() (answer Answer) {
	reads := []time.Time{w.Own.ReadAt, w.Own.HiddenAt}
	if w.Style.IsPool() {
		reads = append(reads, w.ReadAt, w.HiddenAt)
	}
	if w.NeedsBase() && !w.Bulk && slices.ContainsFunc(reads, w.remembers) {
		answer.Base = inDoubt("the rows that it writes cannot be matched with what the app has read; " +
			"write to each row by its key, or list a feed's account under exempt")
	}
	return answer
}

// ofMove is for a write that names no value of the app's. It uses up its connection's read, and a state's is checked against that.
func (w *Write) ofMove() (answer Answer) {
	if w.Own.Unused() && (w.Own.InTransaction || !w.Style.IsPool()) {
		answer.Values = append(w.Own.Earlier, w.Own.Value)
	} else if w.OwnCheck && w.Style.IsPool() {
		answer.Values = []number.Number{w.Current}
	}
	if w.Own.Unused() && w.Own.InRequest {
		answer.Certainty, answer.Value = rules.Known, w.Own.Value
	}
	return answer
}

// fromOwn takes the connection's latest read, or the result of its own last write.
func (w *Write) fromOwn() Answer {
	own := w.Own
	base := rules.Base{Certainty: rules.Known, Value: own.Value, Others: own.Others, Refilled: w.RefilledAt.After(own.At)}
	stepFrom := slices.IndexFunc(own.Earlier, w.IsStepFrom)
	switch {
	case own.Conflicted:
		base = conflict("the row was not read again after a conflict")
	case own.HiddenAt.After(own.At) && !w.Bulk:
		base.Certainty = rules.Likely
	case w.savesOldObject():
		base.Value = w.Value
	case own.Last == request.LockingRead, w.IsStepFrom(own.Value):
	case stepFrom >= 0:
		base.Value = own.Earlier[stepFrom]
	case !w.Rule.HasStep() && !w.TakesFrom(own.Value) && slices.ContainsFunc(own.Earlier, w.TakesFrom):
		base = conflict("the app has read different values of the row")
	}
	if w.Value == base.Value {
		return Answer{Base: base}
	}
	return Answer{Base: base, Use: w.ofMove().Use}
}

// savesOldObject reports a whole-row save of the value that the app's own move
// has left in its object, whatever it has since seen of that column by itself.
func (w *Write) savesOldObject() bool {
	return !w.Bare && !w.IsStepFrom(w.Own.Value) && !w.Own.InTransaction && !w.Own.Left.IsNull() && w.Value == w.Own.Left
}
