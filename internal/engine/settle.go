package engine

import (
	"slices"
	"time"

	"stockgate/internal/common/audit"
	"stockgate/internal/common/number"
	"stockgate/internal/engine/internal/events"
	"stockgate/internal/engine/internal/evidence"
	"stockgate/internal/engine/internal/turns"
	"stockgate/rules"
)

// entry is a protected write whose fate is not settled yet.
type entry struct {
	rule   *rules.Rule
	row    rules.Row
	record audit.Record
	// basis is nil for new rows, and for a write that could not be looked into.
	basis *basis
	isNew bool
	// moves is false for a write that leaves the column as it is, after which its turn goes on.
	moves bool
	// usesRead is set if it uses up one of the account's reads.
	usesRead bool
	take     turns.Take
	// undo moves the connection's own value of the row back.
	undo func()
}

func (s *Session) enter(rule *rules.Rule, row rules.Row, shape string) *entry {
	e := &entry{rule: rule, row: row, record: s.events.New(audit.Write, rule, row, shape)}
	s.txn.writes = append(s.txn.writes, e)
	return e
}

// Result is what the server says of a write.
type Result struct {
	// Outcome is Failed or Unknown after an error, and else empty, since the transaction will tell.
	Outcome audit.Outcome
	// Matched and Changed count rows. IsUpdate says that Matched is known, and HasRows that the reply was a result set.
	Matched, Changed  uint64
	IsUpdate, HasRows bool
	// Merged counts the writes that shared the statement.
	Merged int
	// Rule is one that the statement falls under.
	Rule *rules.Rule
}

// matchedNothing also reports a write that should have moved its rows and changed none. IGNORE has skipped it, or it has met a NULL.
func (w *Write) matchedNothing(result Result) bool {
	mayStay := func(e *entry) bool { return e.record.Change.Sign() == 0 && !e.isNew && !e.rule.OncePer }
	return result.IsUpdate && result.Matched == 0 || result.Changed == 0 && !result.HasRows && !slices.ContainsFunc(w.entries(), mayStay)
}

// Done records what the statement did.
func (w *Write) Done(result Result) {
	s := w.session
	if result.Outcome == "" && w.matchedNothing(result) {
		result.Outcome = audit.NoMatch
	}
	if result.Outcome != "" {
		s.settle(w.first, result.Outcome)
		if !s.conn.Txn().Open {
			s.txn.abortedBy = turns.Refused
			s.EndTxn(result.Outcome)
		}
		return
	}
	foreseen := w.execution.Foresaw(result.Matched)
	if len(w.entries()) == 0 && !foreseen {
		s.enter(result.Rule, rules.Row{Counter: result.Rule.Name()}, w.shape).record.Reason = string(rules.Relative)
	}
	for _, e := range w.entries() {
		if e.basis != nil {
			s.wrote(e)
		}
		if e.record.Merged = result.Merged; e.row.Key == "" {
			e.record.Rows = result.Changed
		}
		if !foreseen { // the rows changed between the probe and the write
			e.record.Change = number.Number{}
		}
	}
}

// wrote makes the value that the app has written the base of its next write.
func (s *Session) wrote(e *entry) {
	b, change := e.basis, e.basis.change
	e.undo = s.log.Wrote(change)
	if b.FromPool && b.Values != nil {
		s.witness(e.row.Counter).Add(change, evidence.Read{Value: change.Value, Others: change.Written.Over(b.Others), At: time.Now()})
	}
	if e.moves {
		s.log.Took(s.conn.Txn().Open)
	}
	if e.moves && e.rule.Claims() {
		s.client(e.row.Counter).claims.Took()
	}
}

// giveBack lets a pool's write that has not stood be sent again. Without step, a read that is left
// over would put all the pool's writes in doubt, so that is only for one which may be retried as it is.
func (s *Session) giveBack(e *entry, mayRetry bool) {
	b := e.basis
	if b != nil && b.Values != nil && s.isPool(e.rule, e.row.Counter) && (!e.rule.Step.IsNull() || b.FromPool && mayRetry) {
		s.witness(e.row.Counter).Add(b.change, evidence.Read{Value: b.Values[len(b.Values)-1], Count: 1, At: time.Now()})
	}
}

// Refused drops the statement's writes, which leave no record but the refusal's.
// It calls rollBack, which must leave the transaction as the refusal promises.
func (w *Write) Refused(refusal *rules.Refusal, rollBack func()) {
	s, entries := w.session, slices.Clone(w.entries())
	s.txn.writes = s.txn.writes[:w.first]
	for _, e := range entries {
		s.turns.Refused(e.take)
	}
	s.refuse(refusal, w.shape, "")
	rollBack()
	for _, e := range entries {
		s.giveBack(e, false)
		if refusal.Reason == rules.Conflict {
			s.log.Conflict(e.row)
		}
	}
}

// settle records the fate of the transaction's writes from first on.
func (s *Session) settle(first int, outcome audit.Outcome) {
	entries := s.txn.writes[first:]
	stands := outcome == audit.Committed || outcome == audit.Unknown
	for _, e := range slices.Backward(entries) {
		if !stands && e.undo != nil {
			e.undo()
		}
	}
	for _, e := range entries {
		if stands {
			s.stand(e)
		} else {
			s.giveBack(e, true)
		}
		s.recordWrite(e, outcome)
	}
	clear(entries)
	s.txn.writes = s.txn.writes[:first]
}

func (s *Session) stand(e *entry) {
	if e.record.Change.Sign() != 0 && !e.rule.IsTotal() {
		s.work.Took(&e.record)
	}
	if e.moves && !e.rule.IsTotal() && !e.basis.change.Bulk {
		s.witness(e.row.Counter).Committed(e.row, e.usesRead, time.Now())
	}
	if (e.moves || e.isNew) && (e.rule.TakesTurns() || e.rule.Mode == rules.Exempt) {
		s.engine.queues.Committed(rules.RowRead{Rule: e.rule, Row: e.row}, e.take, e.record.Change)
	}
}

// recordWrite leaves a write that has a turn to the turn's section.
func (s *Session) recordWrite(e *entry, outcome audit.Outcome) {
	r := &e.record
	if r.Outcome = outcome; outcome == audit.NoMatch || outcome == audit.Failed {
		r.Change = number.Number{}
	}
	if e.rule.Mode == rules.Exempt {
		r.Reason = string(rules.Unchecked)
	}
	if !e.take.InSection {
		s.events.Emit(r)
		return
	}
	if s.txn.sections == nil {
		s.txn.sections = map[rules.Row]*audit.Record{}
	}
	s.txn.sections[e.row] = events.Absorb(s.txn.sections[e.row], *r)
}
