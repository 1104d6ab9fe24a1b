package engine

import (
	"time"

	"stockgate/rules"
)

// An app may save a row by deleting it and inserting it again, which is a write like any other.
// In a transaction it is the INSERT that is refused. Under autocommit that would lose the row, so it is the DELETE.

// WatchesDeletes reports whether the rows that a DELETE removes under a rule must be looked up.
func (s *Session) WatchesDeletes(rule *rules.Rule) bool {
	for _, v := range s.request.visits {
		if v.read.Row.Counter == rule.Name() && time.Since(v.at) < requestHolds*rule.Hold {
			return true
		}
	}
	return s.conn.Txn().Open || time.Since(s.hiddenAt) < requestHolds*rule.Hold
}

// BeforeDelete takes the rows, as they are now, that a DELETE is about to remove. The refusal is recorded.
func (s *Session) BeforeDelete(rows []rules.RowRead, shape string) *rules.Refusal {
	for _, row := range rows {
		if len(rows) > rules.FewRows || !s.hasMissedChange(row) {
			continue
		}
		refusal := &rules.Refusal{Rule: row.Rule, Reason: rules.Conflict, Change: &rules.Change{Rule: row.Rule, Row: row.Row},
			Cause: "the row has changed since it was read, and deleting it to insert it again would lose that; read it again and retry"}
		if s.conn.Txn().Open {
			s.staleDelete = refusal
			return nil
		}
		s.Refuse(refusal, shape)
		return refusal
	}
	return nil
}

func (s *Session) hasMissedChange(row rules.RowRead) bool {
	open, changedAt := s.conn.Txn().Open, s.engine.evidence.Replacing(row.Row, time.Now())
	if v := s.request.visits[rowID{Row: row.Row}]; v != nil {
		return v.read.Value != row.Value && (open || time.Since(v.at) < requestHolds*row.Rule.Hold) && !s.hasMoved(row.Row)
	}
	if time.Since(s.hiddenAt) < row.Rule.Remember {
		return changedAt.After(s.hiddenAt) && !s.hasMoved(row.Row)
	}
	return open && s.bases.Pooled(row.Rule) && s.engine.evidence.HasReadOther(s.id.Account, row, time.Now())
}
