package proxy

import (
	"bytes"
	"slices"

	"github.com/go-mysql-org/go-mysql/mysql"

	"stockgate/internal/serving/wire"
	"stockgate/proxy/internal/backend"
	"stockgate/rules/rewrite"
)

// Many drivers prepare, run and close each statement. The proxy keeps one on a protected table open in the
// server, and answers the next prepare of the same text itself. So it takes one round trip, as a text query does.

// mayBeKept is false for a statement with a *, whose columns may have changed by the next time, or with a variable, whose type may.
func (p *prepared) mayBeKept() bool {
	return len(p.text) <= rewrite.LongestShape && !bytes.ContainsAny(p.text, "*@")
}

// keptShare says that one proxy's closed statements may use a sixteenth of max_prepared_stmt_count.
const keptShare = 16

// close takes the app's COM_STMT_CLOSE.
func (s *statements) close(p *prepared) error {
	c := s.conn
	delete(s.byID, p.id)
	s.dropLongData(p)
	if p.answer == nil || p.plan == nil || !p.plan.OnlyProtected {
		return s.closeInServer(p)
	}
	if int(c.server.keptStatements.Add(1)) > c.backend.MostPrepared/keptShare {
		c.server.keptStatements.Add(-1)
		return s.closeInServer(p)
	}
	p.types, p.typesOwed, p.cursor = nil, false, nil
	s.closed = append(s.closed, p)
	return s.trim()
}

func (s *statements) closeInServer(p *prepared) error {
	return s.conn.backend.Send(wire.Command(nil, mysql.COM_STMT_CLOSE, p.serverID))
}

// take removes one of those that are kept.
func (s *statements) take(i int) *prepared {
	p := s.closed[i]
	s.closed = slices.Delete(s.closed, i, i+1)
	s.conn.server.keptStatements.Add(-1)
	return p
}

// trim closes those that were kept longest, if they and the substitutes are too many.
func (s *statements) trim() error {
	for len(s.closed)+s.conn.backend.Substitutes() > backend.KeptStatements {
		if err := s.closeInServer(s.take(0)); err != nil {
			return err
		}
	}
	return nil
}

// forget is for when the server has closed them all.
func (s *statements) forget() {
	for len(s.closed) > 0 {
		s.take(0)
	}
}

// reopen answers a prepare with a statement that was kept. It returns nil unless the server would give the same answer.
func (s *statements) reopen(text []byte) *prepared {
	c := s.conn
	i := slices.IndexFunc(s.closed, func(p *prepared) bool {
		return p.madeUnder == c.rules.ruleSet && p.settings == c.backend.Fingerprint && bytes.Equal(p.text, text)
	})
	if i < 0 || !c.backend.SettingsKnown || c.txn.HasTemporaryTables {
		return nil
	}
	p := s.take(i)
	p.reopened = true
	for _, packet := range p.answer {
		if packet[0] == mysql.EOF_HEADER {
			packet = wire.EndOfRows(c.Capabilities, c.txn.Status)
		}
		c.Client.WritePacket(packet)
	}
	return p
}

// matchTypes comes before an execution. If a reopened statement has run with other types, it is prepared after all.
func (s *statements) matchTypes(p *prepared) error {
	if p.answer == nil && !p.reopened || p.ranWith.Admit(p.types) {
		return nil
	}
	if !p.reopened {
		p.answer = nil
		return nil
	}
	id, err := s.conn.backend.Prepare(p.text, p.origin.schema)
	if err == nil {
		err = s.closeInServer(p)
		p.serverID, p.reopened, p.ranWith = id, false, bytes.Clone(p.types)
	}
	return err
}

// mostForeseen bounds the substitutes that are prepared along with one of the app's statements.
const mostForeseen = 2

// foresee has the substitutes that a text needed on another connection prepared in front of it.
func (s *statements) foresee(text []byte) {
	texts, _ := s.conn.rules.substitutes.Get(string(text))
	for _, substitute := range texts {
		s.conn.backend.PrepareAhead(substitute)
	}
}

// noteSubstitutes takes those that a statement's first execution has used.
func (s *statements) noteSubstitutes(p *prepared, used []string) {
	cache := s.conn.rules.substitutes
	if known, _ := cache.Get(string(p.text)); !slices.Equal(known, used) && len(p.text) <= rewrite.LongestShape {
		cache.Put(string(p.text), used)
	}
}
