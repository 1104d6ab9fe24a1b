package engine

import (
	"slices"
	"time"

	"stockgate/internal/common/audit"
	"stockgate/internal/engine/internal/late"
	"stockgate/rules"
)

func (s *Session) moment() late.Moment { return late.Moment{Request: s.log.Request(), At: time.Now()} }

// judgeLateness follows a refusal. A pool's connection serves many requests at once, so there only a claim ties an order to its take.
func (s *Session) judgeLateness(of rules.RowRead, isOrder bool, changes []*entry) {
	var saved []string
	if _, pool := s.client(of); !pool {
		saved = s.late.Refused(&late.Refusal{RowRead: of, IsOrder: isOrder, Request: s.log.Request(), ReadAt: s.log.Facts(of.Row, false).At})
	} else if slices.ContainsFunc(changes, func(e *entry) bool { return e.claimed }) && !s.late.Holds() && !of.Rule.InTime {
		saved = []string{of.Rule.Orders.Name}
	}
	if saved != nil {
		s.events.Late(of, audit.SavedBefore, saved...)
	}
}

// took follows a take that commits.
func (s *Session) took(of rules.RowRead) {
	if ignored := s.late.Took(of, s.moment()); ignored != nil {
		s.events.Late(ignored.RowRead, audit.WroteAfter, of.Rule.Table.Name)
	}
}

// Wrote is called after a statement outside a transaction that has changed rows of a table.
func (s *Session) Wrote(table func() string) {
	if !s.late.Watching() {
		return
	}
	if ignored := s.late.Wrote(s.moment()); ignored != nil {
		s.events.Late(ignored.RowRead, audit.WroteAfter, table())
	}
}

// UndidInserts is called after ROLLBACK TO SAVEPOINT. None of the transaction's INSERTs is then known to stand.
func (s *Session) UndidInserts() { s.late.EndTxn(false) }
