package turns

import (
	"math"
	"time"

	"stockgate/internal/common/audit"
	"stockgate/internal/common/number"
	"stockgate/rules"
)

// A row is ample while its room, counted in takes, is more than a floor plus a multiple of the buyers in flight on this proxy.
type margin struct{ floor, multiple int }

// Other proxies' buyers cannot be seen, so the margin is wide when there are any.
var narrow, wide = margin{8, 4}, margin{100, 8}

// A quiet row lets in quietReaders on each proxy with no lease. If that is how a sale begins, room is left for unseenBuyers.
const quietReaders, unseenBuyers = 2, 8

const (
	// The expected size of a take shrinks by takeDecay at each smaller one.
	takeDecay = 0.75
	// Without step, a buyer may want unknownTake until a row has seen fewTakes.
	unknownTake, fewTakes = 3, 8
)

// room is an estimate of how much is left of a row.
type room struct {
	// left is from the latest read, less the takes since. It counts only while known is set, which it never is in lock mode.
	left  float64
	known bool
	// changedAt is when a write through this proxy last moved the row, and soldAt when its room last fell.
	changedAt, soldAt time.Time
	// seenAt is when left was last brought up to date. SellingAt is soldAt, unless the fall may have come long before that.
	seenAt, sellingAt time.Time
	takes             int
	largest           float64
}

// moved notes a committed change, which is NULL if its size is not known.
func (r *row) moved(change number.Number) {
	take := r.rule.Takes(change)
	r.left, r.known, r.changedAt = r.left-take, r.known && !change.IsNull(), time.Now()
	if take > 0 {
		r.takes, r.largest = r.takes+1, max(take, r.largest*takeDecay)
		r.soldAt, r.sellingAt = r.changedAt, r.changedAt
	}
}

// Learn takes the room from a read that began at asOf. A read that may have missed the latest
// write, or seen one whose end is not known here yet, only lowers it by what those cannot explain.
func (q *Queues) Learn(read rules.RowRead, asOf time.Time) {
	if !read.Rule.ByRoom() {
		return
	}
	r := q.lock(read)
	defer r.Unlock()
	most := read.Room + float64(r.count(pinned))*r.take()
	switch fresh := asOf.After(r.changedAt); {
	case r.known && most < r.left:
		r.left, r.soldAt = most, time.Now()
		if r.soldAt.Sub(r.seenAt) < r.rule.Hold {
			r.sellingAt = r.soldAt
		}
	case fresh && (!r.known || read.Room > r.left), !r.known && r.changedAt.IsZero(): // an old snapshot is better than nothing
		r.left, r.known = read.Room, true
	}
	if asOf.After(r.seenAt) {
		r.seenAt = asOf
	}
	r.advance()
}

// take is the size of a purchase, as far as it has been seen.
func (r *row) take() float64 {
	switch {
	case r.rule.HasStep():
		return math.Abs(r.rule.Step.Float())
	case r.takes == 0:
		return 1
	}
	return r.largest
}

// covers reports whether the room is enough for some buyers and one more, with the last unit to spare.
// That is kept for a buyer who reads it as the last, since apps set "out of stock" from that.
func (r *row) covers(buyers int) bool {
	take := r.take()
	if !r.rule.HasStep() && r.takes < fewTakes {
		take = max(take, unknownTake)
	}
	return r.exceeds(float64(buyers+1) * take)
}

func (r *row) exceeds(units float64) bool { return r.rule.ByRoom() && r.known && r.left > units }

func (r *row) isSoldOut() bool { return r.rule.ByRoom() && r.known && r.left <= 0 }

func (r *row) has(m margin) bool {
	return r.exceeds(float64(m.floor+m.multiple*len(r.turns)) * r.take())
}

func (r *row) hasPeers() bool { return !r.queues.locks().Alone() }

func (r *row) isAmple() bool { return r.has(wide) || r.has(narrow) && !r.hasPeers() }

// isQuiet reports whether nobody is seen to be buying the row, and it has room for a few readers on each proxy. They need no lease.
func (r *row) isQuiet() bool {
	return len(r.turns) < quietReaders && r.has(narrow) && time.Since(r.sellingAt) > r.rule.Hold
}

// isContested reports whether a reader is likely to wait.
func (q *Queues) isContested(read rules.RowRead) bool {
	r := q.lock(read)
	defer r.Unlock()
	return !r.isIdle() && r.known && !r.covers(len(r.turns)+len(r.queue))
}

// label is the row's room for the audit log. It is empty unless the rule goes by room, and that is known.
func (r *row) label() audit.Room {
	switch {
	case r.isAmple():
		return audit.Ample
	case r.rule.ByRoom() && r.known:
		return audit.Scarce
	}
	return ""
}

// Label returns a row's room for the audit log.
func (q *Queues) Label(of rules.RowRead) audit.Room {
	r := q.lock(of)
	defer r.Unlock()
	return r.label()
}
