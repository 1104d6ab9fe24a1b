package engine

import (
	"time"

	"stockgate/internal/common/audit"
	"stockgate/internal/engine/internal/evidence"
	"stockgate/internal/engine/internal/request"
	"stockgate/internal/engine/internal/turns"
	"stockgate/rules"
)

// Read is one execution of a Query. It waits for its turns as turns.Read describes.
type Read struct {
	*turns.Read
	session *Session
	// rows counts those that it has shown.
	rows int
}

// Read starts a read. The caller must End it.
func (s *Session) Read(q Query) *Read { return &Read{Read: s.turns.Read(q), session: s} }

// Remember is called with each value before the app can see it, since a write may come from it at once.
func (r *Read) Remember(read rules.RowRead) {
	if read.Total || read.Rule.Mode == rules.Exempt {
		return
	}
	s, step, now := r.session, request.PlainRead, time.Now()
	if r.OwnLock {
		step = request.LockingRead
	}
	r.rows++
	again, repeat := s.log.Read(read, step, s.conn.Txn().Open, now)
	s.witness(read.Row.Counter).Saw(read, evidence.Sighting{Again: again, Repeat: repeat, Listing: r.rows > rules.FewRows}, now)
}

// End takes the rows that the app gets: none if the read failed or was a listing.
func (r *Read) End(rows []rules.RowRead) {
	r.Read.End(rows)
	s, now := r.session, time.Now()
	open := s.conn.Txn().Open
	for _, read := range rows {
		s.log.Saw(read, open, now)
		if read.Rule.Claims() {
			s.noteForOrders(read, now)
		}
		if read.Spent && read.Rule.Mode == rules.Observe && open && len(s.txn.writes) == 0 {
			record := s.events.New(audit.Section, read.Rule, read.Row, r.Shape)
			record.Outcome, record.Reason, record.Read = audit.NoWrite, "sold_out_but_wrote", read.Value
			s.txn.soldOut = &record
		}
	}
}

// Doubt notes that the app is about to see values of these columns that cannot be learnt.
func (s *Session) Doubt(reads []rules.HiddenRead) {
	for _, read := range reads {
		now := time.Now()
		s.log.Hide(read, now)
		s.witness(read.Rule.Name()).Hide(read, now)
	}
}
