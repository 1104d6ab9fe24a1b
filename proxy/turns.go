package proxy

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"stockgate/internal/audit"
	"stockgate/internal/habits"
	"stockgate/lockmgr"
	"stockgate/rules"
)

const (
	// cycleWait is how long a transaction queues for a lock out of key order.
	// It may be in a cycle, which only the database's deadlock detector can see whole.
	cycleWait = 50 * time.Millisecond
	// rereads is how often one request is taken to read a row before it writes. More is browsing.
	rereads   = 16
	trailRows = 64
)

// trail has the rows that a connection has read since it last wrote them.
type trail map[rules.Row]*visit

type visit struct {
	shapes []habits.Shape
	reads  int
}

func lockName(row rules.Row) string { return row.Counter + "\x00" + string(row.Key) }

// lockOrder is the order in which every connection takes its locks.
func lockOrder(a, b rules.Row) int {
	return cmp.Or(strings.Compare(a.Counter, b.Counter), strings.Compare(string(a.Key), string(b.Key)))
}

// entry is what came of queueing for a read's rows.
type entry struct {
	// opened has the sections that began.
	opened []*section
	// gaveWay is a rule whose lock the connection did not wait out, for fear of a cycle.
	gaveWay *rules.Rule
	// tried has the rows that were dealt with, locked or not.
	tried []rules.Row
}

// enter queues for the rows that it has not tried yet. It returns the cause if the wait was cut short.
func (c *conn) enter(st *statement, e *entry, rows []rules.Sighting) error {
	rows = slices.Clone(rows)
	slices.SortFunc(rows, func(a, b rules.Sighting) int { return lockOrder(a.Row, b.Row) })
	shape, deadline := shapeOf(st), time.Now().Add(c.book.cfg.Locks.Wait)
	for _, seen := range rows {
		if seen.Rule.Mode != rules.Lock || slices.Contains(e.tried, seen.Row) {
			continue
		}
		e.tried = append(e.tried, seen.Row)
		if st.plan.Read.OwnLock && c.inTransaction() {
			c.txn.noteOwnLock(seen.Row)
		}
		if c.reenter(seen, shape) || c.txn.hasMoved(seen.Row) {
			continue
		}
		if c.browsing(seen, shape) {
			c.server.monitor.UnlockedRead(seen.Row.Counter, "browsing")
			continue
		}
		if err := c.open(st, e, seen, time.Until(deadline)); err != nil {
			return err
		}
	}
	return nil
}

func (c *conn) browsing(seen rules.Sighting, shape habits.Shape) bool {
	return !seen.Rule.AlwaysLock && c.server.habits.Browsing(shape, seen.Row)
}

// reenter reports whether the connection has the row's section already.
func (c *conn) reenter(seen rules.Sighting, shape habits.Shape) (held bool) {
	s := c.sectionOn(seen.Row)
	return s != nil && s.with(c, func() {
		// A holder that only ever reads never idles.
		if v := c.trail[seen.Row]; !s.pinned && v != nil && v.reads > rereads && c.browsing(seen, shape) {
			s.end(endedByBrowsing)
		} else if c.inTransaction() {
			s.inTransaction, s.shared = true, false
			s.stopTimer()
		}
	})
}

func (c *conn) sectionOn(row rules.Row) *section {
	if i := slices.IndexFunc(c.sections, func(s *section) bool { return s.row == row }); i >= 0 {
		return c.sections[i]
	}
	return nil
}

// patience is how long the connection may queue for a row. InnoDB cannot see the
// proxy's queues, so only a connection that can be in no cycle waits to the full.
func (c *conn) patience(seen rules.Sighting, wait time.Duration) (_ time.Duration, full bool) {
	c.pruneSections()
	inOrder := !slices.ContainsFunc(c.sections, func(s *section) bool { return lockOrder(s.row, seen.Row) > 0 })
	switch {
	case inOrder && !c.txn.locks:
		return wait, true
	case inOrder || !c.inTransaction():
		return min(seen.Rule.Hold, wait/4), false
	}
	return min(cycleWait, wait/4), false
}

func (c *conn) open(st *statement, e *entry, seen rules.Sighting, wait time.Duration) error {
	patience, full := c.patience(seen, wait)
	asked := time.Now()
	var lock *lockmgr.Lock
	var err error
	cause := c.wait(func(ctx context.Context) { lock, err = c.server.locks().Acquire(ctx, lockName(seen.Row), patience) })
	// Those ahead in the queue may have shown that this is browsing.
	if lock != nil && (cause != nil || c.browsing(seen, shapeOf(st))) {
		lock.Release()
		lock = nil
	}
	switch why := "browsing"; {
	case cause != nil:
		return cause
	case lock == nil:
		switch {
		case errors.Is(err, lockmgr.ErrTimeout) && !full:
			if why, e.gaveWay = "cycle", seen.Rule; c.inTransaction() {
				c.txn.gaveWay = append(c.txn.gaveWay, seen)
			}
		case errors.Is(err, lockmgr.ErrTimeout):
			why = "wait"
		case errors.Is(err, lockmgr.ErrQueueFull):
			why = "queue_full"
		case err != nil:
			why = "store_down"
		}
		c.server.monitor.UnlockedRead(seen.Row.Counter, why)
		return nil
	}
	s := &section{server: c.server, row: seen.Row, rule: seen.Rule, lock: lock, shape: shapeOf(st), start: time.Now(),
		client: c.bases.Client(), owner: c, inTransaction: c.inTransaction(), fresh: !c.txn.snapshot, total: seen.Total,
		record: c.newRecord(audit.Section, seen.Rule, seen.Row, st.plan.Shape)}
	s.shared = !s.inTransaction && c.bases.Pooled(seen.Rule)
	s.record.WaitedMS = milliseconds(s.start.Sub(asked))
	c.sections, e.opened = append(c.sections, s), append(e.opened, s)
	c.server.sections.add(s)
	if lock.Wanted() {
		c.setEager(true)
	}
	return nil
}

// visit notes a read that has returned a row, for telling browsing from buying.
func (c *conn) visit(seen rules.Sighting, shape habits.Shape) {
	if seen.Rule.Mode != rules.Lock || seen.Rule.AlwaysLock || seen.Spent {
		return
	}
	v := c.trail[seen.Row]
	if v == nil {
		if c.trail == nil || len(c.trail) == trailRows {
			c.trail = trail{}
		}
		v = &visit{}
		c.trail[seen.Row] = v
	}
	first := !slices.Contains(v.shapes, shape)
	if v.reads++; first && len(v.shapes) < rereads {
		v.shapes = append(v.shapes, shape)
	}
	// A section counts when it ends.
	if v.reads > rereads || first && c.sectionOn(seen.Row) == nil {
		c.server.habits.Looked(shape, seen.Row)
	}
}
