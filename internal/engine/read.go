package engine

import (
	"hash/maphash"
	"slices"
	"time"

	"stockgate/internal/common/audit"
	"stockgate/internal/engine/internal/browsing"
	"stockgate/rules"
)

var seed = maphash.MakeSeed()

// Query describes a SELECT of protected values.
type Query struct {
	// Shape is the statement without its literals.
	Shape string
	// OwnLock marks the app's own locking read.
	OwnLock bool
	// MayWait is false where the app has asked not to wait, or cannot go on to write.
	MayWait bool
	// MayRepeat is set if the read can run again, and would then see the rows as they are.
	MayRepeat bool
}

// Read is one execution of a Query.
//
// A reader must have its turn before it reads, and often only the result says which rows it reads and how
// much is left of them. So the caller queues with the rows that it expects, holds the result back, queues
// with the rows in it, and runs the read again if told to.
type Read struct {
	Query
	session  *Session
	score    browsing.Shape
	deadline time.Time
	// stale is set when the transaction's snapshot is older than the read, so that a turn would show it nothing new.
	stale bool
	// sentAt is when the latest run began; zero before the first.
	sentAt time.Time
	// tried has the rows that were dealt with, and opened the sections that began.
	tried  []rules.Row
	opened []*section
	again  bool
	// skipped is a rule whose lock the session did not wait out, for fear of a cycle.
	skipped *rules.Rule
}

// BeforeRead starts a read. The caller ends it with AfterRead.
func (s *Session) BeforeRead(q Query) *Read {
	txn := s.conn.Txn()
	s.request.reads++
	return &Read{Query: q, session: s, score: browsing.Shape(maphash.String(seed, q.Shape)),
		deadline: time.Now().Add(s.conn.LockWait()), stale: txn.Open && txn.Repeatable && txn.HasRead && !q.OwnLock}
}

// Sending is called just before each run of the read.
func (r *Read) Sending() { r.sentAt = time.Now() }

// Tried reports whether the read has queued for all these rows, or had no need to.
func (r *Read) Tried(rows []rules.RowRead) bool {
	return !slices.ContainsFunc(rows, func(read rules.RowRead) bool { return !slices.Contains(r.tried, read.Row) })
}

// Queue waits for the rows' turns. Rows are those that the read is expected to return or, once it has run,
// those that it did. Again says that it must run again. The error is the cause if the wait was cut short.
func (r *Read) Queue(rows []rules.RowRead) (again bool, err error) {
	s := r.session
	if len(rows) > 1 {
		rows = slices.SortedFunc(slices.Values(rows), func(a, b rules.RowRead) int { return lockOrder(a.Row, b.Row) })
	}
	r.again = false
	r.learn(rows)
	for _, read := range rows {
		switch read.Rule.Policy().Turns {
		case rules.ScarceRows:
			err = r.enter(read, r.MayWait)
		case rules.AllRows:
			if slices.Contains(r.tried, read.Row) {
				continue
			}
			r.tried = append(r.tried, read.Row)
			s.engine.mu.Lock()
			exempt := r.reenter(read) || s.hasLocked(read.Row) || r.skipsAsBrowsing(read)
			if s.engine.unlock(); !exempt {
				err = r.lockRow(read)
			}
		}
		if err != nil {
			r.Drop(nil)
			return false, err
		}
	}
	return r.again, nil
}

// QueueForGroups waits for the turns on the groups of totals that the read looks at. It comes before Queue.
func (r *Read) QueueForGroups(keys []rules.RowRead) error {
	if _, err := r.Queue(keys); err != nil {
		return err
	}
	r.visit(keys)
	r.opened, r.skipped = nil, nil // no result shows a group, and these sections outlast that
	return nil
}

// learn takes in the room of the rows that the read has returned.
func (r *Read) learn(rows []rules.RowRead) {
	if r.sentAt.IsZero() {
		return
	}
	e, asOf := r.session.engine, r.sentAt
	if r.stale {
		asOf = time.Time{}
	}
	e.mu.Lock()
	defer e.unlock()
	for _, read := range rows {
		if read.Rule.Policy().Turns == rules.ScarceRows && !r.session.hasMoved(read.Row) {
			row := e.rows.get(read)
			row.learn(read.Room, asOf)
			e.advance(row)
		}
	}
}

// enter counts the read among the buyers in flight on a row, and first waits if the room does not cover them all.
func (r *Read) enter(read rules.RowRead, mayWait bool) error {
	s, e, ran := r.session, r.session.engine, !r.sentAt.IsZero()
	e.mu.Lock()
	defer e.unlock()
	row, txn := e.rows.get(read), s.conn.Txn()
	// The result will not show a group's room, so the server is asked before anybody waits for it.
	if group := read.Rule.IsTotal() && !read.Rule.OncePer; group && !row.known && (row.inUse() || !e.locks.get().Alone()) && !r.browsing(read) {
		s.refreshRoom(read)
		row = e.rows.get(read)
	}
	if read.Rule.IsTotal() && row.known && row.room <= 0 {
		return nil
	}
	writesValues, hasWritten := s.client.writesValues[read.Row.Counter]
	byValue := !txn.Open && read.Rule.Column != "" && read.Rule.Step.IsNull() && !read.Total && (writesValues || !hasWritten) && s.bases.Pooled(read.Rule)
	// A pool whose connections all wait has none left for the write that they wait for.
	mayWait = mayWait && (!s.client.lends || s.client.waiting+1 < s.client.connections)
	mayWait = mayWait && !r.stale && !r.OwnLock && (!ran || r.MayRepeat)
	if i := slices.IndexFunc(r.opened, func(held *section) bool { return held.row == row && held.owner == s }); i >= 0 {
		if held := r.opened[i]; held.isTurn || !mayWait || !ran || e.ample(row) || e.quiet(row, 1) {
			return nil
		}
		e.drop(r.opened[i]) // the row was taken for ample, and is not
	} else if slices.Contains(r.tried, read.Row) {
		return nil
	}
	// A read that can run twice finds out first, unless the row is known to be contested.
	if contested := len(row.queue) > 0 || !byValue && row.known && !e.ample(row) && !e.quiet(row, 0); !ran && read.Rule.Column != "" &&
		(!mayWait || row.known && row.room <= 0 || r.MayRepeat && !contested) {
		return nil
	}
	r.tried = append(r.tried, read.Row)
	if ran && read.Spent || (!byValue || !writesValues) && r.reenter(read) || s.hasMoved(read.Row) || r.skipsAsBrowsing(read) {
		return nil
	}
	wanted := r.newSection(read)
	wanted.byValue, wanted.value, wanted.hasValue = byValue, read.Value, ran
	switch {
	case !mayWait || s.hasLocked(read.Row):
		wanted.room = e.label(row)
		r.keep(row.add(wanted))
		return nil
	// With nothing known of a row, its first reader looks without the lease, since most rows are ample.
	case !row.known && !row.inUse() && !read.Rule.OncePer && !ran:
		r.keep(row.add(wanted))
		return nil
	case e.mayEnter(row, wanted):
		// A value that a sale has overtaken will do only while the room covers this buyer too.
		r.again = r.again || ran && !r.sentAt.After(row.changedAt) && !row.covers(len(row.sections))
		e.admit(row, wanted)
		r.keep(wanted)
		return nil
	}
	timeout, full := s.lockTimeout(read, time.Until(r.deadline))
	wanted.hasValue, r.again = false, true
	why, cause := s.await(read, wanted, time.Now().Add(timeout))
	if wanted.row != nil && read.Rule.IsTotal() && !row.known {
		s.refreshRoom(read)
	}
	switch {
	case wanted.row != nil && read.Rule.IsTotal() && row.known && row.room <= 0:
		e.end(wanted, endedSoldOut)
		return cause
	case wanted.row != nil && cause == nil && !r.browsing(read):
		r.keep(wanted)
		for _, held := range s.own() { // the time spent waiting is not the app's
			if held.lock == nil {
				held.stopTimer()
			}
		}
		return nil
	case wanted.row != nil: // those ahead in the queue have shown that this is browsing
		e.drop(wanted)
		why = unlockedByBrowsing
	case why == unlockedByWait && !full:
		why = unlockedByCycle
	}
	if r.MayWait = r.MayWait && why == unlockedByBrowsing; cause == nil {
		e.opts.Monitor.UnlockedRead(read.Row.Counter, why)
	}
	return cause
}

func (r *Read) newSection(read rules.RowRead) *section {
	s, txn := r.session, r.session.conn.Txn()
	return &section{rule: read.Rule, owner: s, client: s.client, shape: r.Shape, score: r.score, start: time.Now(),
		inTransaction: txn.Open, fresh: !txn.HasSnapshot, total: read.Total, shared: !txn.Open && s.bases.Pooled(read.Rule)}
}

func (r *Read) keep(held *section) {
	r.session.sections, r.opened = append(r.session.sections, held), append(r.opened, held)
}

func (r *Read) browsing(read rules.RowRead) bool {
	return !read.Rule.AlwaysLock && r.session.engine.scores.Browsing(r.score, read.Row)
}

// skipsAsBrowsing counts the reads that go without a turn which they would otherwise need. It needs mu held.
func (r *Read) skipsAsBrowsing(read rules.RowRead) bool {
	e, browsing := r.session.engine, r.browsing(read)
	if browsing && (read.Rule.Policy().Turns == rules.AllRows || !e.ample(e.rows.get(read))) {
		e.opts.Monitor.UnlockedRead(read.Row.Counter, unlockedByBrowsing)
	}
	return browsing
}

// reenter reports whether the session is in flight on the row already. It needs mu held.
func (r *Read) reenter(read rules.RowRead) bool {
	s := r.session
	held := s.sectionOn(idOf(read))
	if held == nil {
		return false
	}
	// A holder that only ever reads never idles.
	if v := s.request.visits[idOf(read)]; !held.pinned && !held.claimed && v != nil && v.reads > rereads && r.browsing(read) {
		s.engine.end(held, endedByBrowsing)
	} else if s.conn.Txn().Open && !held.claimed { // a claim outlasts any transaction after its order's
		if held.inTransaction, held.shared = true, false; held.lock != nil {
			held.stopTimer()
		}
	}
	if held.knownEnd == endedByMoving && held.owner != nil { // it was left over from a take, and is wanted after all
		held.knownEnd = ""
		held.stopTimer()
	}
	return true
}

func (s *Session) sectionOn(id rowID) *section {
	if i := slices.IndexFunc(s.own(), func(held *section) bool { return held.row.rowID == id }); i >= 0 {
		return s.sections[i]
	}
	return nil
}

// hasMoved reports whether the transaction has changed the row, and so reads its own value.
func (s *Session) hasMoved(row rules.Row) bool {
	return slices.ContainsFunc(s.writes, func(w *pendingWrite) bool { return w.row == row && w.moves && w.record.Change.Sign() != 0 })
}

// hasLocked reports whether the transaction holds the row's lock in the server. Whoever has the turn can then only be waiting for it.
func (s *Session) hasLocked(row rules.Row) bool { return s.rowLocks.own[row] || s.hasMoved(row) }

func lists(rows []rules.RowRead, row rules.Row) bool {
	return slices.ContainsFunc(rows, func(read rules.RowRead) bool { return read.Row == row })
}

// Drop ends the sections that the read opened for rows other than these, which it turned out not to return.
func (r *Read) Drop(rows []rules.RowRead) {
	if len(r.opened) == 0 {
		return
	}
	why, e := endedByMoving, r.session.engine
	if len(rows) == 0 {
		why = endedSoldOut
	}
	e.mu.Lock()
	defer e.unlock()
	for _, held := range r.opened {
		if held.owner == r.session && !lists(rows, held.row.Row) {
			e.endUnlessPinned(held, why)
		}
	}
}

// Remember is called with each value before the app can see it, since a write may come from it at once.
func (r *Read) Remember(read rules.RowRead) {
	if s := r.session; !read.Total && read.Rule.Mode != rules.Exempt {
		s.engine.evidence.Read(s.id.Account, read, s.bases.Read(read, s.conn.Txn().Open, r.OwnLock), time.Now())
	}
}

// AfterRead settles the read's sections. Rows are those that the app gets: none if the read failed or was a listing.
func (s *Session) AfterRead(r *Read, rows []rules.RowRead) {
	r.Drop(rows)
	r.learn(rows)
	for _, read := range rows {
		if read.Rule.Policy().Turns == rules.ScarceRows && r.MayWait {
			_ = r.enter(read, false) // which fails only if it waits
		}
		if read.Spent && read.Rule.Mode == rules.Observe && s.conn.Txn().Open && !s.hasMoved(read.Row) {
			record := s.newRecord(audit.Section, read.Rule, read.Row, r.Shape)
			record.Outcome, record.Reason, record.Read, s.soldOut = audit.NoWrite, "sold_out_but_wrote", read.Value, &record
		}
		if r.OwnLock && s.conn.Txn().Open {
			if s.rowLocks.own == nil {
				s.rowLocks.own = map[rules.Row]bool{}
			}
			s.rowLocks.own[read.Row] = true
		}
	}
	r.visit(rows)
}
