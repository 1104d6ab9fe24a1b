// Package late answers one question: has a refusal come too late to stop its request? It has if the request had committed
// an INSERT, or goes on writing outside a transaction. The answer changes nothing for the app. It is for the operator.
//
// A kept connection may start its next purchase with no sign of a new request. So what it saved counts only
// until a purchase is complete, which shows when its first step comes again, or a row is taken from again.
package late

import (
	"slices"
	"time"

	"stockgate/internal/common/collect"
	"stockgate/rules"
)

// A checkout saves its order and then lines, addresses and payments.
const keptSteps = 32

// Watch is what one connection has saved. It is a pure value, and belongs to that connection's goroutine.
type Watch struct {
	// done has what the purchase has committed, and open what its transaction has yet to.
	done, open []step
	// refusal is the latest, until it has proved late or its request has moved on.
	refusal *Refusal
}

// Moment is when something happens: in which of the connection's requests, and at what time.
type Moment struct {
	Request uint64
	At      time.Time
}

// step is an INSERT into a table, or else a take from a row.
type step struct {
	table string
	row   rules.Row
	Moment
}

func (s step) isTake() bool { return s.table == "" }

// Refusal is a refused statement.
type Refusal struct {
	rules.RowRead
	// IsOrder is set if it was the INSERT of an order.
	IsOrder bool
	Request uint64
	// ReadAt is when the connection last read the row, if it has.
	ReadAt time.Time
}

// Inserted notes an INSERT that the server has accepted. An order that is accepted ends the watch on one that was not.
func (w *Watch) Inserted(table string, isOrder, inTransaction bool, now Moment) {
	if isOrder {
		w.refusal = nil
	}
	if s := (step{table: table, Moment: now}); inTransaction {
		w.open = appendNew(w.open, s)
	} else {
		w.add(s)
	}
}

// Holds reports whether the transaction has inserted anything.
func (w *Watch) Holds() bool { return w.open != nil }

// Took notes a take as it commits. It returns a refusal that was said to be in time, if this shows that it was not.
func (w *Watch) Took(of rules.RowRead, now Moment) (ignored *Refusal) {
	if w.open != nil {
		w.open = append(w.open, step{row: of.Row, Moment: now})
	} else {
		w.add(step{row: of.Row, Moment: now})
	}
	r := w.watched(now)
	switch {
	case r == nil:
	case r.Row.Counter == of.Row.Counter && !r.IsOrder: // a retry has got through, or another choice
		w.refusal = nil
	case r.Rule.InTime && !of.Rule.IsTotal():
		w.refusal = nil
		return r
	}
	return nil
}

// EndTxn takes the fate of the transaction. One that commits both an INSERT and a take is a whole purchase.
func (w *Watch) EndTxn(committed bool) {
	switch {
	case !committed:
	case slices.ContainsFunc(w.open, step.isTake):
		w.done = nil
	default:
		for _, s := range w.open {
			w.add(s)
		}
	}
	w.open = nil
}

func (w *Watch) add(s step) {
	if w.isNextPurchase(s) {
		w.done = w.done[:0]
	}
	w.done = appendNew(w.done, s)
}

func (w *Watch) isNextPurchase(s step) bool {
	if !slices.ContainsFunc(w.done, step.isTake) {
		return false
	}
	first, last := w.done[0], w.done[len(w.done)-1]
	return last.Request != s.Request || first.table == s.table && first.row.Counter == s.row.Counter ||
		s.isTake() && slices.ContainsFunc(w.done, func(old step) bool { return old.row == s.row })
}

// appendNew keeps one step for each table and row, with its latest moment.
func appendNew(steps []step, s step) []step {
	if i := slices.IndexFunc(steps, func(old step) bool { return old.table == s.table && old.row == s.row }); i >= 0 {
		steps[i] = s
		return steps
	}
	return collect.Latest(steps, s, keptSteps)
}

// Refused returns the tables in which the request has committed rows. If there are none, it watches what the request does next.
// An INSERT since the row was read counts in any request, since apps ping, and pause for a payment.
func (w *Watch) Refused(r *Refusal) (saved []string) {
	if !r.Rule.InTime && !w.isNextPurchase(step{row: r.Row, Moment: Moment{Request: r.Request}}) {
		for _, s := range w.done {
			if !s.isTake() && (s.Request == r.Request || !r.ReadAt.IsZero() && s.At.After(r.ReadAt)) {
				saved = append(saved, s.table)
			}
		}
	}
	if w.done, w.refusal = nil, nil; saved == nil {
		w.refusal = r
	}
	return saved
}

func (w *Watch) watched(now Moment) *Refusal {
	if w.refusal != nil && w.refusal.Request != now.Request {
		w.refusal = nil
	}
	return w.refusal
}

// Read notes a read of a protected row. After a refusal that is a retry, or the next purchase.
func (w *Watch) Read() {
	if w.refusal != nil && !w.refusal.Rule.InTime {
		w.refusal = nil
	}
}

// Watching reports whether a later statement may yet show that a refusal was late.
func (w *Watch) Watching() bool { return w.refusal != nil }

// Wrote notes a statement outside a transaction that has changed rows. It returns the refusal that this makes late, or nil.
func (w *Watch) Wrote(now Moment) (ignored *Refusal) {
	if r := w.watched(now); r != nil && !r.Rule.InTime {
		w.refusal = nil
		return r
	}
	return nil
}
