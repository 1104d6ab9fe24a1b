package rehearse

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"sync/atomic"
	"time"

	"stockgate/internal/common/collect"
	"stockgate/internal/sqlsyntax"
)

// A statement of the checkout that runs for this long is waiting for a lock of the buyer who is held.
const blockedAfter = 2 * time.Second

// barrier makes two buyers race in the order that is worst for the shop:
//
//	first   checks ─ waits at the gate ────────── saves its order ─ waits at the take ────────────────── takes
//	second           checks ─ waits at the gate ───────────────────────────────────── saves its order ─ takes
//
// It need not know whose a statement is: while one buyer is held, whoever arrives is the other.
// A wait also ends once the other is refused, is blocked or has finished.
type barrier struct {
	*checkout
	patience time.Duration
	say      func(string)
	// over lets everybody through.
	over atomic.Bool

	// The recorder's mutex guards the rest.
	atGate, atTake int
	// met is set if the second buyer reached the gate while the first was held there.
	met bool
	// blockedAt is the statement at which the second buyer had to wait for the first, on the way to the gate.
	blockedAt string
	// blocked is the latest statement that has ended a wait in that way.
	blocked *event
	// open has those of the recording's first seen statements that may yet end one.
	open []*event
	seen int
}

// raced reports whether both buyers got past the app's checks while the last unit was still there.
func (b *barrier) raced() bool { return b.met || b.blockedAt != "" && b.atGate > 1 }

// pass returns once a statement may run.
func (b *barrier) pass(ctx context.Context, r *recorder, rec *recording, e *event) {
	var ready func() bool
	first := false
	r.edit(rec, func() { ready, first = b.arrive(e) })
	if ready == nil {
		return
	}
	notice := time.After(blockedAfter + time.Second)
	if first {
		notice = time.After(0)
	}
	for timeout := time.After(b.patience); b.holds(r, rec, ready, first); {
		select {
		case <-ctx.Done():
			b.over.Store(true)
		case <-notice:
			b.say(fmt.Sprintf("  One buyer is held at %s for up to %v, until the other catches up.", e.label, b.patience))
		case <-timeout:
			b.say("  The other did not come, so the buyer goes on.")
			b.over.Store(true)
		case <-time.After(5 * time.Millisecond):
		}
	}
}

// arrive counts a statement, and returns what it must wait for, if anything. First is set for the first at the gate.
func (b *barrier) arrive(e *event) (ready func() bool, first bool) {
	switch isTakeFirst := b.gate == b.take.by; {
	case isTakeFirst && b.isTake(e), !isTakeFirst && e.label == b.gate.label:
		if b.atGate++; b.atGate == 1 {
			return func() bool { return b.atGate > 1 }, true
		} else if b.atGate == 2 && !isTakeFirst {
			return func() bool { return b.atTake > 0 }, false
		}
	case b.atGate > 0 && b.isTake(e):
		if b.atTake++; b.atTake == 1 {
			return func() bool { return b.atTake > 1 }, false
		}
	}
	return nil, false
}

// holds reports whether a wait goes on.
func (b *barrier) holds(r *recorder, rec *recording, ready func() bool, first bool) (holds bool) {
	r.edit(rec, func() {
		if ready() {
			b.met = b.met || first
			return
		}
		if b.over.Load() {
			return
		}
		b.open, b.seen = append(b.open, rec.events[b.seen:]...), len(rec.events)
		b.open = slices.DeleteFunc(b.open, func(e *event) bool { return e.outcome != nil && !e.isRefused() })
		other, found := collect.First(b.open, func(e *event) bool { return (e.isRefused() || e.isBlocked()) && b.isBuyers(e) })
		if holds = !found; holds || other.isRefused() {
			return
		}
		if b.blocked = other; first {
			b.blockedAt = b.blocked.label
		}
	})
	return holds
}

// isBlocked reports whether a statement waits for a rule or, it seems, for a lock.
func (e *event) isBlocked() bool {
	return e.outcome == nil && !e.began.IsZero() && (e.waited || time.Since(e.began) > blockedAfter)
}

// isBuyers reports whether the purchase had a statement like this one. A background job's that is slow or refused says nothing of the race.
func (c *checkout) isBuyers(e *event) bool {
	return c.hasShape(e) || c.count(e.label) > 0
}

// isTake reports whether a statement of another purchase is the take. Its form may differ, as when the last unit also sets a flag.
func (c *checkout) isTake(e *event) bool {
	own := c.take.by
	if e.label != own.label || e.shape != own.shape && c.browsing.hasShape(e) {
		return false
	}
	for _, name := range append(slices.Collect(maps.Values(c.key)), c.marker) {
		if c.rule.OncePer == nil && name != "" && own.mentions(own.All(), name) && !e.mentions(e.All(), name) {
			return false
		}
	}
	return e.tree.New != nil || slices.ContainsFunc(e.tree.Sets, func(set sqlsyntax.Assignment) bool {
		return c.rule.Column == "" || c.isCounter(set)
	})
}
