// Package bases answers one question: which read does this write come from? It has no state. Its
// answer is a function of the facts of the write's own connection and of the evidence about the row.
//
// The read is the transaction's own, if that has made one. Otherwise it is the connection's own, unless the
// client has a pool, when it may be any of the client's. A write that none of these explains is Unmatched.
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
	Own request.Facts
	evidence.View
	Now time.Time
}

// Answer is the base of a write, and what follows for the evidence.
type Answer struct {
	rules.Base
	evidence.Use
	// FromPool is set if the base is one of the client's reads, and not the connection's own.
	FromPool bool
	// Inferred is set when nothing but the want of another read ties a write that is no take to its base. That is too little to add stock.
	Inferred bool
	// Sign is set if the write is a sign of a pool that the driver's name does not show.
	Sign bool
	// Unmatched is set if the write has no base, and may be a purchase all the same.
	Unmatched *Unmatched
}

// Find returns the base of a write.
func Find(w Write) Answer {
	switch {
	case w.Row.Key == "":
		return w.ofUnknownRows()
	case !w.NeedsBase():
		return w.ofMove()
	case w.Own.InTransaction && w.Own.Last != request.Nothing:
		return w.fromOwn()
	case w.Style.IsPool() && !w.Bulk: // a pool's reads are no import's
		return w.fromPool()
	case w.Style.IsPool() || w.Own.Last == request.Nothing || !w.remembers(w.Own.At):
		return w.withoutRead()
	case w.Style == evidence.Trusted && w.seemsBorrowed():
		answer := inDoubt("the write may come from a read on another connection of this app; " +
			"set connections: pooled if the app has a pool, or connections: dedicated if it has none")
		answer.Sign = true
		return answer
	}
	return w.fromOwn()
}

func inDoubt(why string) Answer { return Answer{Base: rules.Base{Certainty: rules.InDoubt, Why: why}} }

func (w Write) remembers(at time.Time) bool { return w.Now.Sub(at) <= w.Rule.Remember }

// takes reports whether the write is a take from a value.
func (w Write) takes(from number.Number) bool { return w.Rule.Kind().IsTake(from, w.Value) }

// isStepFrom reports whether the rule has a step, and the write is just that from a value.
func (w Write) isStepFrom(from number.Number) bool {
	return !w.Rule.Step.IsNull() && w.Value.Sub(from) == w.Rule.Step
}

// ofUnknownRows is for a statement whose rows could not be listed.
func (w Write) ofUnknownRows() Answer {
	hasRead := w.remembers(w.Own.ReadAt) || w.remembers(w.Own.HiddenAt) || w.Style.IsPool() && (w.remembers(w.ReadAt) || w.remembers(w.HiddenAt))
	if !hasRead || !w.NeedsBase() || w.Bulk {
		return Answer{}
	}
	return inDoubt("the rows that it writes cannot be matched with what the app has read; write to each row by its key, or list a feed's account under exempt")
}

// ofMove is for a write that names no value of the app's. It uses up its connection's read, and a state's is checked against that.
func (w Write) ofMove() (answer Answer) {
	if !w.Own.Unused() || w.Style.IsPool() && !w.Own.InTransaction {
		return answer
	}
	if answer.Values = []number.Number{w.Own.Value}; w.Own.InRequest {
		answer.Base = rules.Base{Certainty: rules.Known, Value: w.Own.Value}
	}
	return answer
}

// fromOwn takes the connection's latest read, or the result of its own last write.
func (w Write) fromOwn() Answer {
	own := w.Own
	base := rules.Base{Certainty: rules.Known, Value: own.Value, Others: own.Others, Refilled: w.RefilledAt.After(own.At)}
	stepFrom := slices.IndexFunc(own.Earlier, w.isStepFrom)
	switch {
	case own.Conflicted:
		base = rules.Base{Certainty: rules.Disagreeing, Why: "the row was not read again after a conflict; read it again and retry"}
	case own.Last == request.Move && !w.Bare && w.Value == own.Before: // it saves an object that it loaded before its own move
		base.Value = own.Before
	case !w.Bare && !own.Loaded.IsNull() && w.Value == own.Loaded && !w.isStepFrom(own.Value): // or before a look at the column alone
		base.Value = own.Loaded
	case stepFrom >= 0:
		base.Value = own.Earlier[stepFrom]
	case w.mayTakeFromEarlier():
		base = rules.Base{Certainty: rules.Disagreeing, Why: "the app has read different values of the row; read it again and retry"}
	case own.HiddenAt.After(own.At) && !w.Bulk:
		base.Certainty = rules.Likely
	}
	answer := Answer{Base: base}
	switch {
	case !own.Unused() || w.Value == base.Value:
	case own.InTransaction:
		answer.Values = append(own.Earlier, own.Value)
	default:
		answer.Values = []number.Number{base.Value}
	}
	return answer
}

// mayTakeFromEarlier reports whether an earlier read of the request makes the write a take, and the latest does not.
func (w Write) mayTakeFromEarlier() bool {
	return w.Rule.Step.IsNull() && w.Own.Last != request.LockingRead && !w.takes(w.Own.Value) && slices.ContainsFunc(w.Own.Earlier, w.takes)
}

// Missed reports whether a row that is about to be deleted has changed since the connection read it,
// given what it holds and when it last changed. Known is false if the connection has not read it.
func Missed(row rules.RowRead, own request.Facts, changedAt, now time.Time, inTransaction bool) (missed, known bool) {
	switch {
	case own.Last != request.Nothing && now.Sub(own.At) <= row.Rule.Remember:
		return own.Unused() && own.Value != row.Value && (inTransaction || own.InRequest), true
	case now.Sub(own.SummedAt) <= row.Rule.Remember:
		return changedAt.After(own.SummedAt), true
	}
	return false, false
}
