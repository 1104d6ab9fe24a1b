package turns

import (
	"slices"
	"time"

	"stockgate/rules"
)

// In lock mode a turn is no use to a transaction whose snapshot is older, so its read gets FOR UPDATE.

// addedLocks is what is known of the row locks that the proxy has added to a transaction.
type addedLocks struct {
	// rule is one for which it has added any. Stray is set if it did so without the row's turn.
	rule  *rules.Rule
	stray bool
	// skipped has the rows whose turns the transaction did not wait out.
	skipped []rules.RowRead
}

// NeedsRowLocks reports whether the read must be a locking one to see its rows as they are now.
func (r *Read) NeedsRowLocks(rows []rules.RowRead) (needs bool) {
	if r.holder.conn.Txn().Repeatable {
		r.holder.each(func(t *turn) { needs = needs || !byRoom(t.Read.Rule) && !t.fresh && lists(rows, t.Read.Row) })
	}
	return needs || r.skipped != nil
}

// AddedRowLocks ties the read's turns to the transaction, which now holds their rows.
func (r *Read) AddedRowLocks() {
	added := &r.holder.added
	r.holder.each(func(t *turn) {
		if !byRoom(t.Read.Rule) && slices.Contains(r.tried, t.row.key) {
			t.stage, added.rule = pinned, t.Read.Rule
			t.stopTimer()
		}
	})
	if r.skipped != nil {
		added.rule, added.stray = r.skipped, true
	}
}

// InTheWay returns a rule for which the transaction holds an added row lock that others need, or nil.
func (h *Holder) InTheWay() *rules.Rule {
	wanted := h.added.stray && slices.ContainsFunc(h.added.skipped, func(read rules.RowRead) bool { return !h.locksItself(read) })
	h.each(func(t *turn) {
		needed := t.stage == pinned && t.lease != nil && (t.wanted || t.lease.Wanted() || t.lease.Lost())
		wanted = wanted || needed && !h.locksItself(t.Read)
	})
	if !wanted {
		return nil
	}
	return h.added.rule
}

// locksItself reports whether the app would hold the row's lock without a proxy too.
// It may then be taking a payment, and how long that lasts is its own affair.
func (h *Holder) locksItself(read rules.RowRead) bool {
	for id := range h.locked {
		if id.Key == read.Row.Key || read.Total && id.Counter == read.Row.Counter {
			return true
		}
	}
	return false
}

// NudgeLater tells the holder of a row's turn that it is in the way of a write that has none, unless stop is called in time.
// The write may be blocked by a row lock that a proxy has added for that holder.
func (h *Holder) NudgeLater(rows []rules.Row) (stop func() bool) {
	return time.AfterFunc(h.conn.LockWait()/2, func() {
		for _, id := range rows {
			h.queues.opts.Locks().Nudge(lockName(id))
		}
	}).Stop
}
