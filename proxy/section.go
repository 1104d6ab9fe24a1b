package proxy

import (
	"cmp"
	"maps"
	"slices"
	"sync"
	"time"

	"stockgate/internal/audit"
	"stockgate/internal/bases"
	"stockgate/internal/habits"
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

// section is a turn on one row, from a read to the end of its write. A timer
// or, in a pool, another connection may end or adopt it, so it has a mutex.
type section struct {
	server *Server
	row    rules.Row
	rule   *rules.Rule
	lock   *lockmgr.Lock
	shape  habits.Shape
	start  time.Time
	client bases.Client

	mu    sync.Mutex
	owner *conn // nil once it has ended
	// shared is set while a write on any connection of the client may be its write.
	shared bool
	// inTransaction is set when it ends with its owner's transaction, and pinned
	// when nothing else may end it, since it holds a write or row locks.
	inTransaction, pinned bool
	// fresh is set when the transaction's snapshot is younger than the lock.
	fresh bool
	// total marks a turn on a total over several rows, which a write to any of them ends.
	total bool
	// excuse is set when the want of a write is no sign of browsing: it found nothing left, or its write was refused.
	excuse endReason
	timer  *time.Timer
	due    time.Time
	dueFor endReason
	record audit.Record
}

// sectionIndex finds the open section on a row.
type sectionIndex struct {
	mu    sync.Mutex
	byRow map[rules.Row]*section
}

func (x *sectionIndex) add(s *section) {
	x.mu.Lock()
	defer x.mu.Unlock()
	if x.byRow == nil {
		x.byRow = map[rules.Row]*section{}
	}
	x.byRow[s.row] = s
}

func (x *sectionIndex) remove(s *section) {
	x.mu.Lock()
	defer x.mu.Unlock()
	if x.byRow[s.row] == s { // a lost lease lets the next one in early
		delete(x.byRow, s.row)
	}
}

func (x *sectionIndex) find(row rules.Row) *section {
	x.mu.Lock()
	defer x.mu.Unlock()
	return x.byRow[row]
}

func (x *sectionIndex) all() []*section {
	x.mu.Lock()
	defer x.mu.Unlock()
	return slices.Collect(maps.Values(x.byRow))
}

func (x *sectionIndex) endAll() {
	for _, s := range x.all() {
		s.mu.Lock()
		s.end(endedByDisconnect)
		s.mu.Unlock()
	}
}

// with runs f under the mutex if c still owns the section.
func (s *section) with(c *conn, f func()) (owned bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.owner == c {
		f()
		return true
	}
	return false
}

// The methods below are called with the mutex held.

// end releases the lock and writes the record.
func (s *section) end(why endReason) {
	if s.owner == nil {
		return
	}
	s.owner = nil
	s.stopTimer()
	r := &s.record
	why = cmp.Or(s.excuse, why)
	if r.Outcome == "" {
		r.Outcome, r.Reason = audit.NoWrite, string(why)
		if why != endedSoldOut && why != endedByRefusal && why != endedByMoving {
			s.server.habits.Looked(s.shape, s.row)
		}
	}
	r.LeaseLost, r.HeldMS = s.lock.Lost(), milliseconds(time.Since(s.start))
	s.server.sections.remove(s)
	s.lock.Release()
	s.server.record(r)
}

func (s *section) stopTimer() {
	if s.due = (time.Time{}); s.timer != nil {
		s.timer.Stop()
	}
}

// expireIdle ends the section after hold, or outside a transaction when it has lasted for wait.
func (s *section) expireIdle(wait time.Duration) {
	s.due, s.dueFor = time.Now().Add(s.rule.Hold), endedByIdling
	if longest := s.start.Add(wait); !s.inTransaction && longest.Before(s.due) {
		s.due, s.dueFor = longest, endedByWait
	}
	if s.timer != nil {
		s.timer.Reset(time.Until(s.due))
		return
	}
	s.timer = time.AfterFunc(time.Until(s.due), func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		if !s.due.IsZero() && !time.Now().Before(s.due) { // a timer can fire as it is stopped
			s.end(s.dueFor)
		}
	})
}

// absorb adds a write's fate to the section's record. What committed outweighs what did not.
func (s *section) absorb(w *audit.Record) {
	r := &s.record
	if r.Outcome == audit.Committed && w.Outcome != audit.Committed {
		return
	}
	switch {
	case r.Outcome != w.Outcome, w.Change.IsNull(): // one change of unknown size leaves the sum unknown
		r.Change = w.Change
	case !r.Change.IsNull():
		r.Change = r.Change.Add(w.Change)
	}
	r.Outcome, r.Reason, r.Wrote, r.Statement = w.Outcome, w.Reason, w.Wrote, w.Statement
	r.Client, r.Connection = w.Client, w.Connection
	if !w.Read.IsNull() {
		r.Read = w.Read
	}
}

func milliseconds(d time.Duration) float64 { return float64(d.Microseconds()) / 1000 }
