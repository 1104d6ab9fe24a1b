package turns

import (
	"cmp"
	"slices"
	"time"

	"stockgate/internal/common/audit"
	"stockgate/internal/common/number"
	"stockgate/lockmgr"
	"stockgate/rules"
)

// Reason says why a turn ended with no write, or why a read went on without one.
type Reason string

// The reasons, as the audit log and the metrics name them.
const (
	SoldOut      Reason = "sold_out"
	Idle         Reason = "idle"
	Waited       Reason = "wait"
	Browsing     Reason = "browsing"
	Transaction  Reason = "transaction_end"
	Disconnected Reason = "disconnect"
	Refused      Reason = "refused"
	Moved        Reason = "moved"

	cycle     Reason = "cycle"
	queueFull Reason = "queue_full"
	storeDown Reason = "store_down"
)

// stage is how far a buyer has come. Enter starts a turn as reading, Claim makes it claimed, and Write or added row locks make it pinned.
type stage uint8

const (
	reading stage = iota
	claimed
	// pinned ends only with its transaction.
	pinned
)

// lane keeps those who wait for different things from holding each other up.
type lane uint8

const (
	readers lane = iota
	// valueReaders are a pool's, whose writes only the value can tie to a read. While its unused reads agree, that is the base.
	valueReaders
	orders
)

// Summary is a turn, as it is or as it ended.
type Summary struct {
	// Read has the row, and the value that the app was given.
	Read   rules.RowRead
	Shape  string
	Holder *Holder
	Start  time.Time
	Waited time.Duration
	Room   audit.Room
	// Orders is the table of its claim.
	Orders            string
	Leased, LeaseLost bool
	// Wrote is set if it has had a write. Otherwise Reason says why it ended.
	Wrote  bool
	Reason Reason
}

// turn is a buyer in flight on one row. A timer or, in a pool, another connection may end it or take it over.
// Holder is nil once it has ended, and Reason is set early where its end will be no sign of browsing.
type turn struct {
	Summary
	row      *row
	shape    shape
	stage    stage
	lane     lane
	hasValue bool
	// queued is set if the row's queue let it in, and it has an audit record of its own.
	// Any other only counts against the room: the row was ample, or waiting would have done its reader no good.
	queued bool
	lease  *lockmgr.Lock
	// wanted is set once somebody has waited behind it.
	wanted bool
	// pool is set while a write on any connection of that pool may be its write.
	pool *Pool
	// inTransaction is set when it ends with its holder's transaction, and fresh when that one's snapshot is younger than the turn.
	inTransaction, fresh bool

	// wake has a token when a waiter should look at its place again.
	wake   chan struct{}
	timer  *time.Timer
	due    time.Time
	dueFor Reason
}

func (t *turn) summary() Summary {
	s := t.Summary
	s.Leased = t.lease != nil
	s.LeaseLost = s.Leased && t.lease.Lost()
	return s
}

func (t *turn) setValue(value number.Number) { t.Read.Value, t.hasValue = value, true }

// edit runs f with the row's mutex held, if the turn has not ended. A reason ends it.
func (t *turn) edit(f func(*turn) Reason) {
	t.row.mu.Lock()
	var why Reason
	if t.Holder != nil {
		why = f(t)
	}
	if why == "" {
		t.row.mu.Unlock()
		return
	}
	if t.Reason == "" && t.Orders == "" && !t.Wrote && why != SoldOut && why != Refused && why != Moved {
		t.row.addPoints(t.shape, 1)
	}
	t.Reason = cmp.Or(t.Reason, why)
	ended := t.summary()
	t.drop()
	t.row.mu.Unlock()
	if t.queued {
		ended.Holder.ended(ended)
	}
}

// The rest of this file needs the row's mutex held.

// drop forgets the turn, and lets in those who waited for it.
func (t *turn) drop() {
	is := func(other *turn) bool { return other == t }
	t.Holder, t.row.turns, t.row.queue = nil, slices.DeleteFunc(t.row.turns, is), slices.DeleteFunc(t.row.queue, is)
	t.stopTimer()
	t.row.advance()
}

// excuse is the reason with which a turn ends now, unless it is pinned and must outlast that.
func (t *turn) excuse(why Reason) Reason {
	if t.Reason = why; t.stage == pinned {
		return ""
	}
	return why
}

func (t *turn) stopTimer() {
	t.due = time.Time{}
	if t.timer != nil {
		t.timer.Stop()
	}
}

func (t *turn) expireAt(due time.Time, why Reason) {
	t.due, t.dueFor = due, why
	if t.timer != nil {
		t.timer.Reset(time.Until(due))
		return
	}
	t.timer = time.AfterFunc(time.Until(due), func() { t.edit((*turn).overdue) })
}

func (t *turn) overdue() Reason {
	if t.due.IsZero() || time.Now().Before(t.due) { // a timer can fire as it is stopped
		return ""
	}
	return t.dueFor
}

// renews reports whether the holder's commands keep the turn alive. That is so in lock
// mode, but not in a pool, where a connection's traffic says nothing of the request that read the row.
func (t *turn) renews() bool { return !byRoom(t.Read.Rule) && t.pool == nil }

// startTimer is for the end of a command.
func (t *turn) startTimer(wait time.Duration) {
	if t.stage == pinned || !t.due.IsZero() && !t.renews() {
		return
	}
	rule, now, longest := t.Read.Rule, time.Now(), t.Start.Add(wait)
	switch {
	case t.stage == claimed:
		t.expireAt(now.Add(wait), Waited)
	case byRoom(rule):
		t.expireAt(now.Add(patience(rule)), Idle)
	case !t.inTransaction && longest.Before(now.Add(rule.Hold)):
		t.expireAt(longest, Waited)
	default:
		t.expireAt(now.Add(rule.Hold), Idle)
	}
}

// lapse lets a claim end like a reader's turn.
func (t *turn) lapse() {
	if t.stage == claimed {
		t.expireAt(time.Now().Add(patience(t.Read.Rule)), Idle)
	}
}

// patience leaves time to run the read, so that a page is answered within the rule's hold.
func patience(rule *rules.Rule) time.Duration { return rule.Hold / 100 * 85 }
