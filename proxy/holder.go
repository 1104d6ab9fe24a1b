package proxy

import (
	"slices"
	"time"

	"stockgate/internal/audit"
	"stockgate/rules"
)

// sectionFor finds the section that a write belongs to, and pins it. In a pool
// that may be one which another connection opened.
func (c *conn) sectionFor(rule *rules.Rule, row rules.Row) *section {
	if rule.Mode != rules.Lock {
		return nil
	}
	if v := c.trail[row]; v != nil {
		c.server.habits.Bought(v.shapes, row)
		delete(c.trail, row)
	} else if c.bases.Pooled(rule) {
		c.server.habits.Bought(nil, row)
	}
	c.pruneSections()
	s := c.sectionOn(row)
	if s == nil {
		s = c.server.sections.find(row)
	}
	if s == nil {
		return nil
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.owner != c && (s.owner == nil || !s.shared || s.client != c.bases.Client()) {
		return nil
	}
	if s.owner != c {
		s.owner, c.sections = c, append(c.sections, s)
	}
	s.shared, s.inTransaction, s.pinned = false, true, true
	s.stopTimer()
	return s
}

// eachSection runs f, under its mutex, on each section that the connection still owns.
func (c *conn) eachSection(f func(*section)) {
	c.sections = slices.DeleteFunc(c.sections, func(s *section) bool {
		s.mu.Lock()
		defer s.mu.Unlock()
		if s.owner == c {
			f(s)
		}
		return s.owner != c
	})
}

func (c *conn) pruneSections() { c.eachSection(func(*section) {}) }

// wakeSections stops the clocks of a holder that is no longer idle, but for that of wait.
// Traffic on a pooled connection says nothing of the request that read the row.
func (c *conn) wakeSections() {
	c.eachSection(func(s *section) {
		switch {
		case s.shared:
		case s.inTransaction || s.due.IsZero():
			s.stopTimer()
		default:
			s.due, s.dueFor = s.start.Add(c.book.cfg.Locks.Wait), endedByWait
			s.timer.Reset(time.Until(s.due))
		}
	})
}

func (c *conn) restSections() {
	c.eachSection(func(s *section) {
		if !s.pinned && (!s.shared || s.due.IsZero()) {
			s.expireIdle(c.book.cfg.Locks.Wait)
		}
	})
	if len(c.sections) == 0 {
		c.setEager(false)
	}
}

// setEager is on while others queue behind the connection, since each of its wake-ups delays them all.
func (c *conn) setEager(eager bool) {
	c.Client.SetEager(eager)
	c.Backend.SetEager(eager)
}

// endSections settles the transaction's writes and ends the sections that go with them.
func (c *conn) endSections(outcome audit.Outcome, why endReason) {
	written := make([]*write, 0, 4)
	for _, w := range c.txn.writes {
		if w.moves && len(c.sections) > 0 {
			written = append(written, w)
		}
	}
	c.settle(0, outcome)
	// An app may commit its order first and take the stock afterwards.
	orderFirst := outcome == audit.Committed && c.txn.wrote && len(written) == 0
	c.eachSection(func(s *section) {
		sibling := slices.ContainsFunc(written, func(w *write) bool {
			return w.rule.Table == s.rule.Table && (s.total || w.row.Key == s.row.Key)
		})
		switch {
		case sibling && s.total:
			s.end(endedByMoving)
		case s.inTransaction && orderFirst && s.record.Outcome == "":
			s.inTransaction, s.pinned, s.fresh, s.shared = false, false, true, c.bases.Pooled(s.rule)
		case s.inTransaction || sibling:
			s.end(why)
		default:
			s.fresh = true
		}
	})
}

func (c *conn) leaveSections() {
	c.eachSection(func(s *section) { s.end(endedByDisconnect) })
}

// inOthersWay reports whether others need the rows on which the proxy added locks.
func (c *conn) inOthersWay() bool {
	t := &c.txn
	wanted := t.strayLocks && slices.ContainsFunc(t.gaveWay, func(seen rules.Sighting) bool { return !t.locksItself(seen) })
	c.eachSection(func(s *section) {
		needed := s.pinned && (s.lock.Wanted() || s.lock.Lost())
		wanted = wanted || needed && !t.locksItself(rules.Sighting{Rule: s.rule, Row: s.row, Total: s.total})
	})
	return wanted
}

// locksItself reports whether the app would hold the row's lock without a proxy too.
// It may then be taking a payment, and how long that lasts is its own affair.
func (t *transaction) locksItself(seen rules.Sighting) bool {
	return t.ownLocks[seen.Row] || slices.ContainsFunc(t.writes, func(w *write) bool {
		return w.rule.Table == seen.Rule.Table && (seen.Total || w.row.Key == seen.Row.Key)
	})
}

func (t *transaction) noteOwnLock(row rules.Row) {
	if t.ownLocks == nil {
		t.ownLocks = map[rules.Row]bool{}
	}
	t.ownLocks[row] = true
}

// hasMoved reports whether the transaction has changed the row. It then reads
// its own value, and whoever has the row's turn can only be waiting for it.
func (t *transaction) hasMoved(row rules.Row) bool {
	return slices.ContainsFunc(t.writes, func(w *write) bool { return w.row == row && w.moves && w.record.Change.Sign() != 0 })
}
