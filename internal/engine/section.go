package engine

import (
	"cmp"
	"slices"
	"time"

	"stockgate/internal/audit"
	"stockgate/internal/engine/internal/browsing"
	"stockgate/internal/number"
	"stockgate/lockmgr"
	"stockgate/rules"
)

// endReason says why a section ended, if it had no write.
type endReason string

const (
	endedSoldOut       endReason = "sold_out"
	endedByIdling      endReason = "idle"
	endedByWait        endReason = "wait"
	endedByBrowsing    endReason = "browsing"
	endedByTransaction endReason = "transaction_end"
	endedByDisconnect  endReason = "disconnect"
	endedByRefusal     endReason = "refused"
	endedByMoving      endReason = "moved"
)

// section is a buyer in flight on one row, from a read to the end of its write.
// A timer or, in a pool, another session may end or adopt it, so Engine.mu guards it.
type section struct {
	row    *row
	rule   *rules.Rule
	owner  *Session // nil once it has ended
	client *client
	// shape is the read's, and score its key among the browsing scores.
	shape  string
	score  browsing.Shape
	start  time.Time
	waited time.Duration
	// value is what the app has read, once hasValue is set.
	value    number.Number
	hasValue bool
	// among numbers the read within its session, if that returned other rows too.
	among uint64

	// isTurn is set if the section was let in by the row's queue, and has an audit record of its own. Any
	// other only counts against the row's room: the row was ample, or waiting would have done its reader no good.
	isTurn bool
	// lock is set in lock mode. In auto mode the lease is the row's, and room is what the row was at the start.
	lock *lockmgr.Lock
	room audit.Room
	// leased is set if the row's lease covers the section.
	leased bool
	// byValue is set when only the value that was read can tie the pool's write to this read.
	byValue bool
	// claimed is set once the app has begun to save its order. Orders names the table, unless that is still a guess.
	claimed bool
	orders  string

	// shared is set while a write on any connection of the client may be its write.
	shared bool
	// inTransaction is set when it ends with its owner's transaction, and pinned
	// when nothing else may end it, since it holds a write or row locks.
	inTransaction, pinned bool
	// fresh is set when the transaction's snapshot is younger than the turn.
	fresh bool
	// total marks a turn on a total over several rows, which a write to any of them ends.
	total bool
	// knownEnd is why it will end with no write, where that is no sign of browsing: it found nothing left, or its write was refused.
	knownEnd endReason
	timer    *time.Timer
	due      time.Time
	dueFor   endReason
	// written has the fate of its writes, once there is one.
	written *audit.Record
}

// The functions in this file need Engine.mu held.

// end passes the turn on and writes the record.
func (e *Engine) end(s *section, why endReason) {
	if s.owner == nil {
		return
	}
	why = cmp.Or(s.knownEnd, why)
	if s.written == nil && why != endedSoldOut && why != endedByRefusal && why != endedByMoving && !s.claimed {
		e.scores.Looked(s.score, s.row.Row)
	}
	if s.lock != nil {
		e.later(s.lock.Release)
	}
	if s.isTurn {
		r := e.sectionRecord(s, why)
		e.later(func() { e.record(r) })
	}
	e.drop(s)
}

// drop forgets a section, and lets in those who waited for it.
func (e *Engine) drop(s *section) {
	s.owner = nil
	s.stopTimer()
	if i := slices.Index(s.row.sections, s); i >= 0 {
		s.row.sections = slices.Delete(s.row.sections, i, i+1)
	}
	e.advance(s.row)
}

func (e *Engine) sectionRecord(s *section, why endReason) *audit.Record {
	r := s.written
	if r == nil {
		unwritten := s.owner.newRecord(audit.Section, s.rule, s.row.Row, s.shape)
		r, unwritten.Outcome, unwritten.Reason = &unwritten, audit.NoWrite, string(why)
	}
	if r.Read.IsNull() {
		r.Read = s.value
	}
	r.Kind, r.Key, r.Room, r.Orders = audit.Section, s.row.Key.Texts(), s.room, s.orders
	r.WaitedMS, r.HeldMS = milliseconds(s.waited), milliseconds(time.Since(s.start))
	if lock := s.lock; lock != nil || s.leased {
		r.Store, lock = e.opts.StoreName, cmp.Or(lock, s.row.lease)
		r.LeaseLost = lock == nil || lock.Lost()
	}
	return r
}

func (e *Engine) endUnlessPinned(s *section, why endReason) {
	if s.knownEnd = why; !s.pinned {
		e.end(s, why)
	}
}

func (s *section) stopTimer() {
	if s.due = (time.Time{}); s.timer != nil {
		s.timer.Stop()
	}
}

func (e *Engine) expireAt(s *section, due time.Time, why endReason) {
	if s.due, s.dueFor = due, why; s.timer != nil {
		s.timer.Reset(time.Until(due))
		return
	}
	s.timer = time.AfterFunc(time.Until(due), func() {
		e.mu.Lock()
		defer e.unlock()
		if !s.due.IsZero() && !time.Now().Before(s.due) { // a timer can fire as it is stopped
			e.end(s, s.dueFor)
		}
	})
}

// absorb adds a write's fate to the section's record. What committed outweighs what did not.
func (s *section) absorb(w audit.Record) {
	if r := s.written; r != nil {
		switch {
		case r.Outcome == audit.Committed && w.Outcome != audit.Committed:
			return
		case r.Outcome != w.Outcome, w.Change.IsNull(): // one change of unknown size leaves the sum unknown
		case r.Change.IsNull():
			w.Change = r.Change
		default:
			w.Change = r.Change.Add(w.Change)
		}
		if w.Read.IsNull() {
			w.Read = r.Read
		}
	}
	s.written = &w
}

func milliseconds(d time.Duration) float64 { return float64(d.Microseconds()) / 1000 }
