package engine

import (
	"time"

	"stockgate/internal/engine/internal/bases"
	"stockgate/internal/engine/internal/evidence"
	"stockgate/rules"
)

// An app may save a row by deleting it and inserting it again, which is a write like any other.
// In a transaction it is the INSERT that is refused. Under autocommit that would lose the row, so it is the DELETE.

// WatchesDeletes reports whether the rows that a DELETE removes under a rule must be looked up.
func (s *Session) WatchesDeletes(rule *rules.Rule) bool {
	column := s.log.Column(rule.Name())
	return s.inTransaction() || min(time.Since(column.ReadAt), time.Since(column.SummedAt)) <= rule.Remember
}

// Delete takes the rows, as they are now, that a DELETE is about to remove. The refusal is recorded.
func (s *Session) Delete(rows []rules.RowRead, shape string) *rules.Refusal {
	for _, row := range rows {
		change, missed := &rules.Change{Rule: row.Rule, Row: row.Row, Current: row.Value}, false
		s.examine(change, shape, func(known *bases.Write) evidence.Use {
			missed = known.Missed(s.inTransaction())
			return evidence.Use{Deletes: true}
		})
		if !missed || !row.Rule.Enforced() || len(rows) > rules.FewRows {
			continue
		}
		refusal := change.Refusal(rules.Conflict, "the row has changed since it was read, and deleting it to insert it again would lose that; read it again and retry")
		if !s.inTransaction() {
			s.Refuse(refusal, shape)
			return refusal
		}
		s.txn.staleDelete = refusal
	}
	return nil
}
