package proxy

import (
	"bytes"
	"slices"

	"github.com/go-mysql-org/go-mysql/mysql"

	"stockgate/internal/serving/wire"
	"stockgate/internal/sqlsyntax"
	"stockgate/proxy/internal/backend"
	"stockgate/rules/rewrite"
)

// Many drivers prepare, run and close each statement. The proxy keeps one on a protected table open in the
// server, and answers the next prepare of the same text itself. So it takes one round trip, as a text query does.

// mayBeKept is false for a statement with a *, whose columns may have changed by the next time.
func (p *prepared) mayBeKept() bool {
	return len(p.text) <= rewrite.LongestShape && !bytes.Contains(p.text, []byte("*"))
}

// close takes the app's COM_STMT_CLOSE.
func (s *statements) close(p *prepared) error {
	delete(s.byID, p.id)
	s.dropLongData(p)
	if p.answer == nil || p.verb != sqlsyntax.Select && p.verb != sqlsyntax.Change {
		return s.conn.backend.Send(wire.Command(nil, mysql.COM_STMT_CLOSE, p.id))
	}
	p.types, p.typesOwed, p.cursor = nil, false, nil
	s.closed = append(s.closed, p)
	return s.trim()
}

// trim closes those that were kept longest, if they and the substitutes are too many.
func (s *statements) trim() error {
	for server := s.conn.backend; len(s.closed)+server.Substitutes() > backend.KeptStatements; {
		if err := server.Send(wire.Command(nil, mysql.COM_STMT_CLOSE, s.closed[0].id)); err != nil {
			return err
		}
		s.closed = slices.Delete(s.closed, 0, 1)
	}
	return nil
}

// reopen answers a prepare with a statement that was kept. It returns nil unless the server would give the same answer.
func (s *statements) reopen(text []byte) *prepared {
	c := s.conn
	i := slices.IndexFunc(s.closed, func(p *prepared) bool {
		return p.madeUnder == c.rules.ruleSet && p.settings == c.backend.Fingerprint && bytes.Equal(p.text, text)
	})
	if i < 0 || !c.backend.SettingsKnown {
		return nil
	}
	p := s.closed[i]
	s.closed = slices.Delete(s.closed, i, i+1)
	for _, packet := range p.answer {
		if packet[0] == mysql.EOF_HEADER {
			packet = wire.EndOfRows(c.Capabilities, c.txn.Status)
		}
		c.Client.WritePacket(packet)
	}
	return p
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
