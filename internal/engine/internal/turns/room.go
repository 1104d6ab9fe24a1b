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
var alone, amongPeers = margin{8, 4}, margin{100, 8}

const (
	// The expected size of a take shrinks by this much at each smaller one.
	takeDecay = 0.75
	// Without step, a take is expected to be at least unknownTake until a row has seen fewTakes.
	unknownTake, fewTakes = 3, 8
)

// room is an estimate of how much is left of a row.
type room struct {
	// left is from the latest read, less the takes since. It counts only while known is set.
	left  float64
	known bool
	// changedAt is when a write through this proxy last moved the row, and soldAt when its room last fell.
	changedAt, soldAt time.Time
	takes             int
	largest           float64
}

func (m *room) forget() { m.known, m.changedAt = false, time.Now() }

func (m *room) isSpent() bool { return m.known && m.left <= 0 }

// moved notes a committed change, which is NULL if its size is not known.
func (m *room) moved(rule *rules.Rule, change number.Number) {
	if change.IsNull() {
		m.forget()
		return
	}
	take := rule.Takes(change)
	m.left, m.changedAt = m.left-take, time.Now()
	if take > 0 {
		m.takes, m.largest, m.soldAt = m.takes+1, max(take, m.largest*takeDecay), m.changedAt
	}
}

// learn takes the room from a read that began at asOf. A read that may have missed the latest
// write, or seen one whose end is not known here yet, only lowers it by what those cannot explain.
func (r *row) learn(left float64, asOf time.Time) {
	m, writing := &r.room, 0.0
	for _, t := range r.turns {
		if t.stage == pinned {
			writing += r.take()
		}
	}
	switch fresh := asOf.After(m.changedAt); {
	case !m.known && (fresh || m.changedAt.IsZero()): // an old snapshot is better than nothing
		m.left, m.known = left, true
	case m.known && left < m.left-writing:
		m.left, m.soldAt = left+writing, time.Now()
	case m.known && fresh && left > m.left:
		m.left = left
	}
	r.advance()
}

// take is the size of a purchase, as far as it has been seen.
func (r *row) take() float64 {
	switch {
	case !r.rule.Step.IsNull():
		return math.Abs(r.rule.Step.Float())
	case r.room.takes == 0:
		return 1
	}
	return r.room.largest
}

// covers reports whether the room is enough for some buyers and one more, with the last unit to spare.
// That is kept for a buyer who reads it as the last, since apps set "out of stock" from that.
func (r *row) covers(buyers int) bool {
	take := r.take()
	if r.rule.Step.IsNull() && r.room.takes < fewTakes {
		take = max(take, unknownTake)
	}
	return byRoom(r.rule) && r.room.known && float64(buyers+1)*take < r.room.left
}

func (r *row) exceeds(m margin) bool {
	return byRoom(r.rule) && r.room.known && r.room.left > float64(m.floor+m.multiple*len(r.turns))*r.take()
}

func (r *row) hasPeers() bool { return !r.queues.opts.Locks().Alone() }

func (r *row) isAmple() bool {
	if r.hasPeers() {
		return r.exceeds(amongPeers)
	}
	return r.exceeds(alone)
}

// label is the row's room for the audit log. It is empty unless the rule goes by room, and that is known.
func (r *row) label() audit.Room {
	switch {
	case !byRoom(r.rule) || !r.room.known:
		return ""
	case r.isAmple():
		return audit.Ample
	}
	return audit.Scarce
}

// Label returns a row's room for the audit log.
func (q *Queues) Label(rule *rules.Rule, id rules.Row) audit.Room {
	if !byRoom(rule) {
		return ""
	}
	r := q.lock(rules.RowRead{Rule: rule, Row: id})
	defer r.mu.Unlock()
	return r.label()
}

// Learn takes in the room of a row as it was at some time.
func (q *Queues) Learn(read rules.RowRead, asOf time.Time) {
	if byRoom(read.Rule) {
		r := q.lock(read)
		defer r.mu.Unlock()
		r.learn(read.Room, asOf)
	}
}
