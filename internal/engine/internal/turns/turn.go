package turns

import (
	"cmp"
	"slices"
	"time"

	"stockgate/internal/common/audit"
	"stockgate/lockmgr"
	"stockgate/rules"
)

// Reason says why a turn ended with no write, or why a read went on without one.
type Reason string

// The reasons, as the audit log and the metrics name them.
const (
	Idle         Reason = "idle"
	Waited       Reason = "wait"
	Browsing     Reason = "browsing"
	Transaction  Reason = "transaction_end"
	Disconnected Reason = "disconnect"
	Refused      Reason = "refused"

	soldOut   Reason = "sold_out"
	moved     Reason = "moved"
	cycle     Reason = "cycle"
	queueFull Reason = "queue_full"
	storeDown Reason = "store_down"
)

// stage is how far a buyer has come.
type stage uint8

const (
	reading stage = iota
	// claimed follows an order that the buyer has saved.
	claimed
	// pinned follows a write, or row locks that the proxy has added. It ends only with its transaction.
	pinned
)

// Summary is a turn, as it is or as it ended.
type Summary struct {
	// RowRead has the row, and the value that the app was given.
	rules.RowRead
	Shape string
	// Holder is nil once the turn has ended.
	Holder *Holder
	// Queued is set if the row's queue let it in, and it has an audit record of its own.
	// Any other only counts against the room: the row was ample, or waiting would have done its reader no good.
	Queued bool
	Label  audit.Room
	Lease  *lockmgr.Lock
	Start  time.Time
	Waited time.Duration
	// Orders is the table of its claim.
	Orders string
	// Wrote is set if it has had a write. Otherwise Reason says why it ended, or why it will if that is no sign of browsing.
	Wrote     bool
	Reason    Reason
	LeaseLost bool
}

// turn is a buyer in flight on one row. A timer or, in a pool, another connection may end it or take it over.
type turn struct {
	Summary
	row   *row
	stage stage
	// from is the read that it began with, and reads counts those that have shown its row.
	from  *Read
	reads int
	// pool is set while a write on any connection of that pool may be its write.
	pool *Pool
	// inTransaction is set when it ends with its holder's transaction, and fresh when that one's snapshot is younger than the turn.
	inTransaction, fresh bool

	// wake has a token when a waiter should look at its place again.
	wake chan struct{}
	// timer is nil while its clock is stopped.
	timer *time.Timer
}

// edit runs f with the row's mutex held. A reason ends the turn.
func (t *turn) edit(f func(*turn) Reason) {
	t.row.Lock()
	why := f(t)
	if why == "" {
		t.row.Unlock()
		return
	}
	if t.Reason == "" && t.Orders == "" && !t.Wrote && why != Refused {
		t.row.score(t.Shape).add(1)
	}
	t.Reason, t.LeaseLost = cmp.Or(t.Reason, why), t.Lease != nil && t.Lease.Lost()
	ended := t.Summary
	t.drop()
	t.row.Unlock()
	if ended.Queued {
		ended.Holder.Ended(ended)
	}
}

// The rest of this file needs the row's mutex held.

// drop forgets the turn, and lets in those who waited for it.
func (t *turn) drop() {
	t.Holder, t.row.turns = nil, without(t.row.turns, t)
	t.stopTimer()
	t.leaveQueue()
}

func (t *turn) leaveQueue() {
	t.row.queue = without(t.row.queue, t)
	t.row.advance()
}

func without(turns []*turn, t *turn) []*turn {
	return slices.DeleteFunc(turns, func(other *turn) bool { return other == t })
}

// excuse is the reason with which a turn ends now, unless it is pinned and must outlast that.
func (t *turn) excuse(why Reason) Reason {
	t.Reason = why
	if t.stage == pinned {
		return ""
	}
	return why
}

func (t *turn) stopTimer() {
	if t.timer != nil {
		t.timer.Stop()
		t.timer = nil
	}
}

func (t *turn) expireIn(d time.Duration, why Reason) {
	t.stopTimer()
	var timer *time.Timer
	timer = time.AfterFunc(d, func() {
		t.edit(func(*turn) Reason {
			if t.timer != timer { // it was stopped as it fired
				return ""
			}
			return why
		})
	})
	t.timer = timer
}

// renews reports whether the holder's commands keep the turn alive. That is so in lock
// mode, but not in a pool, where a connection's traffic says nothing of the request that read the row.
func (t *turn) renews() bool { return !t.Rule.ByRoom() && t.pool == nil }

// startTimer is for the end of a command.
func (t *turn) startTimer(wait time.Duration) {
	switch left := wait - time.Since(t.Start); {
	case t.stage == pinned, t.timer != nil && !t.renews():
	case t.stage == claimed:
		t.expireIn(wait, Waited)
	case t.Rule.ByRoom():
		t.expireIn(t.patience(), Idle)
	case !t.inTransaction && left < t.Rule.Hold:
		t.expireIn(left, Waited)
	default:
		t.expireIn(t.Rule.Hold, Idle)
	}
}

// patience leaves time to run the read, so that a page is answered within the rule's hold.
func (t *turn) patience() time.Duration { return t.Rule.Hold / 100 * 85 }
