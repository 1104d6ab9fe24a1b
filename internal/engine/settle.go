package engine

import (
	"slices"

	"stockgate/internal/common/audit"
	"stockgate/internal/common/number"
	"stockgate/internal/engine/internal/turns"
	"stockgate/rules"
)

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

// mayChangeNothing is false for a write that moves its row for certain. If that changes none, IGNORE has skipped it, or it has met a NULL.
func (e *entry) mayChangeNothing() bool {
	isNew := e.change == nil && e.moves || e.Rule.OncePer
	return e.record.Change.Sign() == 0 && !isNew
}

// Done records what the statement did.
func (w *Write) Done(result Result) {
	s := w.session
	skipped := result.Changed == 0 && !result.HasRows && !slices.ContainsFunc(s.txn.writes[w.first:], (*entry).mayChangeNothing)
	if result.Outcome == "" && (skipped || result.IsUpdate && result.Matched == 0) {
		result.Outcome = audit.NoMatch
	}
	if result.Outcome != "" {
		s.settle(w.first, result.Outcome)
		if !s.inTransaction() {
			s.txn.abortedBy = turns.Refused
			s.EndTxn(result.Outcome)
		}
		return
	}
	foreseen := w.execution.Foresaw(result.Matched)
	if target := result.Rule.Target; s.Writes() == w.first && !foreseen {
		s.txn.add(&entry{RowRead: target(), record: s.events.New(audit.Write, target(), w.shape, string(rules.Relative))})
	}
	for _, e := range s.txn.writes[w.first:] {
		e.record.Merged = result.Merged
		if e.Row.Key == "" {
			e.record.Rows = result.Changed
		}
		if !foreseen { // the rows changed between the probe and the write
			e.record.Change = number.Null
		}
	}
	for _, e := range w.changes {
		s.wrote(e)
	}
}

// wrote makes the value that the app has written the base of its next write.
func (s *Session) wrote(e *entry) {
	e.undo = s.log.Wrote(e.change)
	if e.moves {
		s.log.Took(e.Row)
	}
	if e.moves && e.base.FromPool {
		e.Value, e.Others = e.change.Value, e.change.Written.Over(e.base.Others)
		s.witness(e.RowRead).Saw(e.RowRead, 0)
	}
}

// giveBack lets a pool's write that has not stood be sent again. Without step, a read that is left
// over would put all the pool's writes in doubt, so that is only for one which may be retried as it is.
func (s *Session) giveBack(e *entry, mayRetry bool) {
	if _, pool := s.client(e.RowRead); pool && e.base.Values != nil && (e.Rule.HasStep() || e.base.FromPool && mayRetry) {
		e.Value, e.Others = e.base.Values[len(e.base.Values)-1], e.base.Others
		s.witness(e.RowRead).Saw(e.RowRead, 1)
	}
}

// Abandon drops the writes of a statement that has not run, and will be tried again.
func (w *Write) Abandon() {
	s := w.session
	s.txn.writes = s.txn.writes[:w.first]
	for _, e := range w.changes {
		s.giveBack(e, true)
	}
}

// Refused drops the statement's writes, which leave no record but the refusal's.
// It calls rollBack, which must leave the transaction as the refusal promises.
func (w *Write) Refused(refusal *rules.Refusal, rollBack func()) {
	s := w.session
	s.txn.writes = s.txn.writes[:w.first]
	for _, e := range w.changes {
		s.turns.Refused(e.Row)
	}
	s.refuse(refusal.Target(), s.refusalRecord(refusal, w.shape), w.changes...)
	rollBack()
	for _, e := range w.changes {
		s.giveBack(e, false)
		if refusal.Reason == rules.Conflict {
			s.log.Conflict(e.Row)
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
		if e.record == nil || e.unfit != nil {
			continue
		}
		if e.change != nil && e.change.Oversold() {
			e.record.Reason = audit.Oversold
		}
		if !stands {
			s.giveBack(e, true)
		} else if e.moves {
			s.committed(e)
		}
		s.events.Settled(e.RowRead, e.record, outcome, e.take.Queued)
	}
	clear(entries)
	s.txn.writes = s.txn.writes[:first]
}

func (s *Session) committed(e *entry) {
	s.tell(e)
	if e.change != nil && e.Rule.Takes(e.record.Change) >= 0 {
		s.took(e.RowRead)
	}
	s.engine.queues.Committed(e.RowRead, e.take, e.record.Change)
	if e.base.Certainty == rules.Assumed && e.base.Values == nil { // a read of the value that it ran on may be its own
		s.witness(e.RowRead).Use(e.RowRead, e.base.Value)
	}
	if pool := s.claimsPool(e.RowRead); pool != nil && e.record.Change.Sign() == e.Rule.TakeSign() {
		pool.Took(e.claimed)
	}
}
