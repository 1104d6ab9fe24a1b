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
	return s.conn.Txn().Open || time.Since(column.ReadAt) <= rule.Remember || time.Since(column.SummedAt) <= rule.Remember
}

// Delete takes the rows, as they are now, that a DELETE is about to remove. The refusal is recorded.
func (s *Session) Delete(rows []rules.RowRead, shape string) *rules.Refusal {
	for _, row := range rows {
		if len(rows) > rules.FewRows || !row.Rule.Enforced() || !s.hasMissedChange(row) {
			continue
		}
		refusal := &rules.Refusal{Rule: row.Rule, Reason: rules.Conflict, Change: &rules.Change{Rule: row.Rule, Row: row.Row},
			Cause: "the row has changed since it was read, and deleting it to insert it again would lose that; read it again and retry"}
		if s.conn.Txn().Open {
			s.txn.staleDelete = refusal
			return nil
		}
		s.refuse(refusal, shape, "")
		return refusal
	}
	return nil
}

func (s *Session) hasMissedChange(row rules.RowRead) bool {
	open, now := s.conn.Txn().Open, time.Now()
	changedAt := s.engine.evidence.Replacing(row.Row, now)
	if missed, known := bases.Missed(row, s.log.Facts(row.Row), changedAt, now, open); known {
		return missed && !s.turns.HasLocked(row.Row)
	}
	read, at := s.witness(row.Row.Counter).Unused(row.Row, now)
	return open && s.isPool(row.Rule, row.Row.Counter) && read != row.Value && now.Sub(at) <= row.Rule.Remember
}
