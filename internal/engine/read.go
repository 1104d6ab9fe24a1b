package engine

import (
	"stockgate/internal/engine/internal/request"
	"stockgate/internal/engine/internal/turns"
	"stockgate/rules"
)

// Read is one execution of a Query. It waits for its turns as turns.Read describes.
type Read struct {
	*turns.Read
	session *Session
}

// Read starts a read. The caller must End it.
func (s *Session) Read(q Query) *Read { return &Read{s.turns.Read(q), s} }

// Remember is called with each value before the app can see it, since a write may come from it at once.
func (r *Read) Remember(read rules.RowRead) {
	if read.Total || read.Rule.Mode == rules.Exempt {
		return
	}
	s, step := r.session, request.PlainRead
	if r.OwnLock {
		step = request.LockingRead
	}
	_, pool := s.client(read)
	s.witness(read).Saw(read, s.log.Read(read, step, pool))
}

// End takes the rows that the app gets: none if the read failed or was a listing.
func (r *Read) End(rows []rules.RowRead) {
	r.Read.End(rows)
	s := r.session
	for _, read := range rows {
		if pool := s.claimsPool(read); pool != nil {
			pool.Saw(read)
		}
		read.ByKey = r.ByKey // which a pool's basket must not say, since that may be another request's
		s.log.Saw(read)
		s.late.Read()
		s.claims.Reread(read.Row)
		if read.Spent && read.Rule.Mode == rules.Observe && s.inTransaction() && s.Writes() == 0 {
			s.txn.soldOut = s.events.Section(read, r.Shape, "sold_out_but_wrote", false)
		}
	}
}

// Doubt notes that the app is about to see values of these columns that cannot be learnt.
func (s *Session) Doubt(reads []rules.HiddenRead) {
	for _, read := range reads {
		column := read.Rule.Target()
		s.witness(column).Hide(read)
		s.log.Hide(column.Row.Counter, read.Likely)
	}
}

// HasNotRead reports whether no read of a column on this connection can be the base of a write.
func (s *Session) HasNotRead(counter string) bool { return s.log.Column(counter).ReadAt.IsZero() }
