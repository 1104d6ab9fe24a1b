package engine

import (
	"slices"
	"time"

	"stockgate/internal/common/audit"
	"stockgate/internal/common/number"
	"stockgate/internal/engine/internal/bases"
	"stockgate/internal/engine/internal/evidence"
	"stockgate/internal/engine/internal/turns"
	"stockgate/rules"
)

// Execution is what a front end has found out about a write.
type Execution interface {
	// Changes is what it does to existing rows, and NewRows what it adds.
	Changes() []*rules.Change
	NewRows() []rules.NewRows
	// Unchecked has a refusal for each column that it may write in a way that cannot be checked.
	Unchecked() []*rules.Refusal
	// Foresaw reports whether Changes holds, given how many rows the write went on to match.
	Foresaw(matched uint64) bool
}

// Write is one execution of a statement that may change protected values.
type Write struct {
	session   *Session
	execution Execution
	shape     string
	// first is the index of its first entry among the transaction's, and changes has those for existing rows.
	first   int
	changes []*entry
}

// entry is a protected write whose fate is not settled yet.
type entry struct {
	rules.RowRead
	// record is nil for a DELETE, which has only its undo.
	record *audit.Record
	// change is nil for new rows, and for a write that could not be looked into.
	change *rules.Change
	base   bases.Answer
	// moves is false for a write that leaves the column as it is, after which its turn goes on.
	moves bool
	take  turns.Take
	// claimed is set if an order has come before it.
	claimed bool
	// undo moves the connection's own value of the row back.
	undo func()
	// unfit is set if it is no write, but an order that must not commit unless a take from its row follows.
	unfit *rules.Refusal
}

// Write starts a write. The caller ends it with Done, Refused or Abandon, unless the connection is lost.
func (s *Session) Write(execution Execution, shape string) *Write {
	return &Write{session: s, execution: execution, shape: shape, first: s.Writes()}
}

// FindBases looks for the base of each of the execution's changes, once its probes have run.
// It reports whether the caller must fill in the Current of those that have none, before Decide.
func (w *Write) FindBases() (needsCurrent bool) {
	for _, change := range w.execution.Changes() {
		e := &entry{RowRead: change.Target(), change: change}
		if change.Rule.Column != "" && change.Rule.Mode != rules.Exempt {
			w.findBase(e)
		}
		w.changes, needsCurrent = append(w.changes, e), needsCurrent || e.base.Unmatched != nil && !change.Probed
	}
	return needsCurrent
}

// examine shows judge all that is known of a change's row.
func (s *Session) examine(c *rules.Change, shape string, judge func(*bases.Write) bases.Answer) (answer bases.Answer) {
	s.witness(c.Target()).Examine(c.Target(), shape, func(view *evidence.View) evidence.Use {
		answer = judge(&bases.Write{Change: c, View: view, Own: s.log.Facts(c.Row, view.Style.IsPool())})
		return answer.Use
	})
	return answer
}

func (w *Write) findBase(e *entry) {
	s := w.session
	e.base = s.examine(e.change, w.shape, bases.Find)
	witness := s.witness(e.RowRead)
	if e.base.Sign && witness.Sign() {
		s.events.Emit(s.events.New(audit.Learnt, e.Rule.Target(), "", audit.LearntPool))
	}
	if e.base.Unmatched != nil {
		e.base.Unmatched = e.base.Unmatched.With(witness.Stored(e.RowRead))
	}
}

// Base returns what FindBases has found for the execution's change at an index.
func (w *Write) Base(change int) rules.Base { return w.changes[change].base.Base }

// HasRead reports whether the connection has read that change's row, and whether its account has a read of it that no write has used up.
func (w *Write) HasRead(change int) (connection, account bool) {
	e := w.changes[change]
	w.session.examine(e.change, "", func(known *bases.Write) (none bases.Answer) {
		connection, account = !known.Own.At.IsZero(), slices.ContainsFunc(known.Unused(), func(r evidence.Read) bool {
			return e.change.Limits.Room(r.Value, 1, e.Rule.Direction()) > 0
		})
		return none
	})
	return connection, account
}

// Decide gives each change its verdict. It returns a refusal that concerns the statement as a whole, or nil.
func (w *Write) Decide() *rules.Refusal {
	s := w.session
	taken := map[string]bool{}
	for _, e := range w.changes {
		if e.change.Takes(e.base.Base) {
			taken[e.Row.Counter] = true
		}
	}
	for _, e := range w.changes {
		e.change.Transfers = len(taken) > 1 || len(taken) == 1 && !taken[e.Row.Counter]
		w.decide(e)
	}
	for _, rows := range w.execution.NewRows() {
		if stale := s.txn.staleDelete; stale != nil && rows.MayInclude(stale.Change.Row) {
			return stale
		}
		if rows.Restored {
			s.log.Clear()
		}
		target := rules.RowRead{Rule: rows.Rule, Row: rows.Row}
		s.txn.add(&entry{RowRead: target, record: s.events.NewRows(target, rows, w.shape), moves: true})
	}
	for _, refusal := range w.execution.Unchecked() {
		if !refusal.Rule.Enforced() {
			s.Refuse(refusal, w.shape)
		}
	}
	return nil
}

// Moves takes what the statement does to the groups of totals, which have no base. A later call replaces
// an earlier, since that may prove otherwise as the statement runs. Their sums are from a look that began at asOf.
func (w *Write) Moves(changes []*rules.Change, asOf time.Time) {
	s := w.session
	isMove := func(e *entry) bool { return e.change != nil && e.Rule.IsTotal() }
	w.changes = slices.DeleteFunc(w.changes, isMove)
	s.txn.writes = s.txn.writes[:w.first+len(slices.DeleteFunc(s.txn.writes[w.first:], isMove))]
	for _, change := range changes {
		e := &entry{RowRead: change.Target(), change: change}
		if e.Rule.Kind().Room() == rules.RoomOnServer && change.Probed {
			e.Room = change.Limits.Room(change.Current, 1, e.Rule.Direction())
			s.engine.queues.Learn(e.RowRead, asOf)
		}
		w.changes = append(w.changes, e)
		w.decide(e)
	}
}

func (w *Write) decide(e *entry) {
	s, change, rule := w.session, e.change, e.Rule
	if e.base.Unmatched != nil {
		e.base.Base = e.base.Unmatched.Judge(change)
	}
	change.Verdict = rules.Decide(change, e.base.Base, rule.Mode)
	e.record, s.txn.writes = s.events.Change(change, e.base.Base, w.shape), append(s.txn.writes, e)
	if e.moves = change.Verdict.Action != rules.Unchanged && (change.Delta != number.Zero || change.Absolute || rule.IsTotal()); !e.moves {
		return
	}
	s.txn.soldOut = nil
	s.tell(e)
	if rule.Claims() {
		e.claimed = s.claims.Take(e.Row, s.claimsPool(e.RowRead))
	}
	e.take = s.turns.Write(change)
	e.record.Room, e.record.Orders = e.take.Label, e.take.Orders
}

// tell lets other connections know of a change that moves a column.
func (s *Session) tell(e *entry) {
	if e.change == nil || e.Rule.IsTotal() || e.change.Bulk || e.change.Verdict.Refusal != nil {
		return
	}
	var purchase string
	if e.base.Certainty == rules.Known || e.base.Values != nil {
		purchase = e.record.Statement
	}
	s.witness(e.RowRead).Moved(e.change, purchase)
}

// IsSmallTake reports whether the write takes a little from one row that has plenty, once Decide has run.
func (w *Write) IsSmallTake() bool { return len(w.changes) == 1 && w.changes[0].take.IsSmall }

// NudgeIfBlocked tells the holders of the write's rows that they are in the way, if the write
// takes long. In lock mode it may be blocked by row locks that a proxy has added for them.
func (w *Write) NudgeIfBlocked() (stop func() bool) {
	mayBeBlocked := func(e *entry) bool { return e.Rule.Policy().Turns == rules.AllRows && !e.take.Queued }
	if !slices.ContainsFunc(w.changes, mayBeBlocked) {
		return func() bool { return true }
	}
	return time.AfterFunc(w.session.conn.LockWait()/2, func() {
		for _, e := range w.changes[:min(len(w.changes), rules.FewRows)] {
			w.session.engine.opts.Locks().Nudge(e.Row.String())
		}
	}).Stop
}
