package engine

import (
	"time"

	"stockgate/internal/engine/internal/bases"
	"stockgate/rules"
)

// An app may save a row by deleting it and inserting it again, which is a write like any other.
// In a transaction it is the INSERT that is refused. Under autocommit that would lose the row, so it is the DELETE.

// WatchesDeletes reports whether the rows that a DELETE removes under a rule must be looked up.
func (s *Session) WatchesDeletes(rule *rules.Rule) bool {
	column := s.log.Column(rule.Counter())
	return s.inTransaction() || min(time.Since(column.ReadAt), time.Since(column.SummedAt)) <= rule.Remember
}

// Delete takes the rows, as they are now, that a DELETE is about to remove. The refusal is recorded.
// What the connection has read of them is no base for a later write, unless the caller undoes this with RollbackTo.
func (s *Session) Delete(rows []rules.RowRead, shape string) *rules.Refusal {
	for _, row := range rows {
		change := &rules.Change{Rule: row.Rule, Row: row.Row, Current: row.Value, Absolute: true, Verdict: rules.Verdict{Action: rules.Blind}}
		answer := s.examine(change, shape, bases.OfDelete)
		if answer.Certainty == rules.Disagreeing && row.Rule.Enforced() && len(rows) <= rules.FewRows {
			s.txn.staleDelete = change.Refusal(rules.Conflict, answer.Why)
		}
		if undo := s.log.Wrote(change); undo != nil {
			s.txn.add(&entry{undo: undo})
		}
	}
	if s.txn.staleDelete == nil || s.inTransaction() {
		return nil
	}
	s.Refuse(s.txn.staleDelete, shape)
	return s.txn.staleDelete
}
