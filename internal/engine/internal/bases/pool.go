package bases

import (
	"slices"
	"time"

	"stockgate/internal/common/number"
	"stockgate/internal/engine/internal/evidence"
	"stockgate/internal/engine/internal/request"
	"stockgate/rules"
)

// freshHolds is how many of the rule's holds a pool's read counts as fresh.
const freshHolds = 2

// last returns the client's latest read that fits, or nil. Where a pool is not
// certain, another connection's read counts only while that is open, and only for seconds.
func (w *Write) last(fits func(*evidence.Read) bool) *evidence.Read {
	for i := range slices.Backward(w.Reads) {
		read := &w.Reads[i]
		if read.Client != w.Client || !fits(read) || !w.remembers(read.At) {
			continue
		}
		if w.Style == evidence.Pooled || read.Conn == w.Conn || read.Open() && time.Since(read.At) < evidence.Suspicion {
			return read
		}
	}
	return nil
}

func (w *Write) lastUnused(fits func(number.Number) bool) *evidence.Read {
	return w.last(func(r *evidence.Read) bool { return r.Count > 0 && fits(r.Value) })
}

func anyValue(number.Number) bool { return true }

func (w *Write) isFresh(at time.Time) bool { return time.Since(at) <= freshHolds*w.Rule.Hold }

// fromPool looks among the reads of all the client's connections.
func (w *Write) fromPool() Answer {
	if read := w.lastUnused(w.IsStepFrom); read != nil {
		return w.from(read)
	}
	latest := w.lastUnused(anyValue)
	// The pool's reads say little of a write in SQL that no purchase has, from a connection that has not read.
	feed := w.Unfamiliar && !w.Own.Unused()
	restock := feed && w.lastUnused(w.TakesFrom) == nil && w.lastUnused(w.saves) == nil
	switch {
	case w.remembers(w.HiddenAt) && (w.isFresh(w.HiddenAt) || latest == nil || !w.isFresh(latest.At) || !w.TakesFrom(latest.Value)):
		return w.afterHidden(w.HiddenAt)
	case latest == nil:
		return w.fromWritten()
	case restock && !w.isFresh(latest.At):
		return Answer{}
	case w.Style == evidence.Suspected && w.savesOldObject(), !restock && w.last(func(r *evidence.Read) bool { return w.competes(r, latest) }) != nil:
		return w.ambiguous()
	case w.TakesFrom(latest.Value) && (feed || w.Rule.HasStep()):
		return Answer{Unmatched: onlyFrom(latest.Value).Unmatched, Use: w.from(latest).Use}
	}
	return w.from(latest)
}

// competes reports whether the write may as well come from another read as from the latest.
func (w *Write) competes(other, latest *evidence.Read) bool {
	switch {
	case other.Count == 0 || other.Value == latest.Value:
		return false
	case w.isFresh(other.At) || !w.isFresh(latest.At):
		return true
	case w.saves(other.Value):
		return !w.TakesFrom(latest.Value)
	}
	return !w.Rule.HasStep() && !w.TakesFrom(latest.Value) && w.TakesFrom(other.Value)
}

// saves reports whether the write puts a value back along with other columns.
func (w *Write) saves(value number.Number) bool { return !w.Bare && w.Value == value }

// fromWritten is for a pool with no unused read. The write may be a second one from the same object.
func (w *Write) fromWritten() Answer {
	saved := w.last(func(r *evidence.Read) bool { return w.saves(r.Value) || w.IsStepFrom(r.Value) })
	switch {
	case saved != nil && w.Rule.HasStep():
		return w.from(saved)
	case w.savesOldObject():
		return w.fromOwn()
	case w.Style == evidence.Suspected && w.Own.Unused(), // there may be no pool, and another's write has used up its read
		w.last(func(r *evidence.Read) bool { return w.isFresh(r.At) && (r.Value == w.Value || w.TakesFrom(r.Value)) }) != nil:
		return w.ambiguous()
	}
	return w.unmatched()
}

func (w *Write) from(read *evidence.Read) Answer {
	borrowed := !w.Own.Unused() || w.Own.Value != read.Value
	answer := Answer{FromPool: true, Sign: borrowed && w.Style == evidence.Suspected,
		Base: rules.Base{Certainty: rules.Known, Value: read.Value, Others: read.Others, Refilled: w.RefilledAt.After(read.At), Borrowed: borrowed}}
	if read.Value != w.Value {
		answer.Values = []number.Number{read.Value}
	}
	return answer
}

// ambiguous refuses the write. Where it is only observed, the latest read from which it is a take stands in.
func (w *Write) ambiguous() Answer {
	answer := Answer{Base: inDoubt("it cannot be told which of the pool's reads this write comes from; " +
		"set step if every purchase takes the same amount, or connections: dedicated if the app has no pool, or list a feed's account under exempt")}
	switch read := w.lastUnused(w.TakesFrom); {
	case read == nil:
	case w.Rule.Enforced():
		answer.Sign = w.Style == evidence.Suspected && !w.Own.Unused()
	default:
		answer.Value, answer.Guessed, answer.Values = read.Value, true, []number.Number{read.Value}
	}
	return answer
}

// seemsBorrowed is for a client whose driver passes for dedicated. It reports whether the write is one that an
// app hardly makes from the connection's own value, and is a take from a read that no write has used up.
func (w *Write) seemsBorrowed() bool {
	own := w.Own
	resends := w.Bare && w.Value == own.Value // nobody saves one column as it was
	rival := func(from number.Number) bool { return from != own.Value && w.TakesFrom(from) }
	switch {
	case w.Unfamiliar || w.Bulk || own.Last == request.Move:
		return false
	case resends && own.Last == request.Set:
		return own.InRequest && own.Reads > own.Writes && rival(own.Before) || w.lastUnused(rival) != nil
	case w.Alone:
		return false
	case w.TakesFrom(own.Value): // a second take with no read is odd only if another connection has read the row since the first
		return !own.Unused() && w.lastUnused(func(from number.Number) bool { return rival(from) && w.Rule.Kind().IsTake(own.Value, from) }) != nil
	case w.Value == own.Value && !resends, w.Value == own.Before && !own.Unused():
		return false
	}
	// A request that has just begun may well give units back. One that has written the row before is more likely several.
	return (resends || own.Writes > 0 && !w.Rule.Policy().RebasesReturns) && w.last(func(r *evidence.Read) bool { return r.Count > 0 && r.Conn != w.Conn && rival(r.Value) }) != nil
}
