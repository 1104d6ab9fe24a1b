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
	column := s.log.Column(rule.Name())
	return s.inTransaction() || min(time.Since(column.ReadAt), time.Since(column.HiddenAt)) <= rule.Remember
}

// Delete takes the rows, as they are now, that a DELETE is about to remove. The refusal is recorded.
func (s *Session) Delete(rows []rules.RowRead, shape string) *rules.Refusal {
	for _, row := range rows {
		c, pool := s.client(row)
		if len(rows) > rules.FewRows || !row.Rule.Enforced() || !bases.Missed(row, s.log.Facts(row.Row, pool), c.evidence.Clues(row, true), s.inTransaction(), pool) {
			continue
		}
		change := rules.Change{Rule: row.Rule, Row: row.Row}
		refusal := change.Refusal(rules.Conflict, "the row has changed since it was read, and deleting it to insert it again would lose that; read it again and retry")
		if !s.inTransaction() {
			s.Refuse(refusal, shape)
			return refusal
		}
		s.txn.staleDelete = refusal
	}
	return nil
}
