package bases

import (
	"slices"

	"stockgate/internal/common/number"
	"stockgate/internal/engine/internal/evidence"
	"stockgate/internal/engine/internal/request"
	"stockgate/rules"
)

// freshHolds is how many of the rule's holds a pool's read counts as fresh.
const freshHolds = 2

// last returns the client's latest read that fits, or nil. A read by a connection that has closed is no pool's.
func (w Write) last(fits func(*evidence.Read) bool) *evidence.Read {
	for i := range slices.Backward(w.Reads) {
		if read := &w.Reads[i]; fits(read) && read.Open() {
			return read
		}
	}
	return nil
}

func (w Write) lastUnused(fits func(number.Number) bool) *evidence.Read {
	return w.last(func(r *evidence.Read) bool { return r.Count > 0 && fits(r.Value) })
}

func (w Write) isFresh(read *evidence.Read) bool { return w.Now.Sub(read.At) <= freshHolds*w.Rule.Hold }

// fromPool looks among the reads of all the client's connections.
func (w Write) fromPool() Answer {
	if !w.Rule.Step.IsNull() {
		if read := w.lastUnused(w.isStepFrom); read != nil {
			return w.from(read)
		}
	}
	latest := w.lastUnused(func(number.Number) bool { return true })
	switch {
	case w.remembers(w.HiddenAt):
		return Answer{Unmatched: &Unmatched{HiddenAt: w.HiddenAt}}
	case w.Unfamiliar && !w.Own.Unused(), !w.Rule.Step.IsNull() && w.lastUnused(w.takes) != nil:
		return Answer{Unmatched: &Unmatched{}}
	case latest == nil:
		return w.fromWritten()
	case w.last(func(r *evidence.Read) bool { return w.competes(r, latest) }) != nil:
		return w.ambiguous()
	}
	answer := w.from(latest)
	answer.Inferred = !w.takes(latest.Value) && latest.Value != w.Value && (!w.Own.Unused() || w.Own.Value != latest.Value)
	return answer
}

// competes reports whether the write may as well come from another read as from the latest.
func (w Write) competes(other, latest *evidence.Read) bool {
	switch {
	case other.Count == 0 || other.Value == latest.Value:
		return false
	case !w.Rule.Step.IsNull(): // the write is no purchase, so it is a restock unless it saves what was read
		return other.Value == w.Value
	case w.isFresh(other) || !w.isFresh(latest):
		return true
	}
	return !w.takes(latest.Value) && (w.takes(other.Value) || other.Value == w.Value)
}

// fromWritten is for a pool with no unused read. The write may be a second one from the same object.
func (w Write) fromWritten() Answer {
	saved := w.last(func(r *evidence.Read) bool { return r.Value == w.Value && !w.Bare || w.isStepFrom(r.Value) })
	switch {
	case saved != nil && !w.Rule.Step.IsNull():
		return w.from(saved)
	case w.last(func(r *evidence.Read) bool { return w.isFresh(r) && (r.Value == w.Value || w.takes(r.Value)) }) != nil:
		return w.ambiguous()
	}
	return Answer{Unmatched: &Unmatched{}}
}

func (w Write) from(read *evidence.Read) Answer {
	answer := Answer{FromPool: true, Base: rules.Base{Certainty: rules.Known, Value: read.Value, Others: read.Others, Refilled: w.RefilledAt.After(read.At)}}
	if read.Count > 0 && read.Value != w.Value {
		answer.Values = []number.Number{read.Value}
	}
	answer.Sign = w.Style == evidence.Suspected && (!w.Own.Unused() || w.Own.Value != read.Value)
	return answer
}

// ambiguous refuses the write. Where it is only observed, the read from which it is the smallest take stands in.
func (w Write) ambiguous() Answer {
	answer := inDoubt("it cannot be told which of the pool's reads this write comes from; " +
		"set step if every purchase takes the same amount, or connections: dedicated if the app has no pool, or list a feed's account under exempt")
	if w.Rule.Enforced() {
		answer.Unknown = w.lastUnused(w.takes) != nil
		return answer
	}
	for _, read := range w.Reads {
		if read.Count > 0 && w.takes(read.Value) && (!answer.Guessed || w.Rule.Kind().IsTake(answer.Value, read.Value)) {
			answer.Value, answer.Guessed, answer.Values = read.Value, true, []number.Number{read.Value}
		}
	}
	return answer
}

// seemsBorrowed is for a client whose driver passes for dedicated. It reports whether the write is one that an
// app hardly makes from the connection's own value, and is a take from a read that an open connection has not used.
func (w Write) seemsBorrowed() bool {
	own := w.Own
	idle := w.Bare && w.Value == own.Value // nobody saves one column as it was
	rival := func(r *evidence.Read) bool { return r.Count > 0 && r.Value != own.Value && w.takes(r.Value) }
	switch {
	case w.Unfamiliar || w.Bulk || own.Last == request.Move:
		return false
	case idle && own.Last == request.Set:
		return w.last(func(r *evidence.Read) bool { return rival(r) && (r.Conn != w.Conn || own.InRequest) }) != nil
	case w.Alone || own.Unused() && !idle && (w.Rule.Step.IsNull() || w.isStepFrom(own.Value) || !w.takes(own.Value)):
		return false
	case own.Last == request.Set && (w.Value == own.Value || w.Value == own.Before):
		return false
	}
	// A further take from the connection's own write is odd only if the rival has read the row since that.
	return w.last(func(r *evidence.Read) bool {
		return rival(r) && r.Conn != w.Conn && (!w.takes(own.Value) || w.Rule.Kind().IsTake(own.Value, r.Value))
	}) != nil
}
