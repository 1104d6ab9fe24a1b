package proxy

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"math"

	"github.com/go-mysql-org/go-mysql/mysql"

	"stockgate/internal/common/collect"
	"stockgate/internal/serving/wire"
	"stockgate/internal/sqlsyntax"
	"stockgate/proxy/internal/backend"
	"stockgate/rules/rewrite"
)

// lastPrepared is MariaDB's id for the statement prepared last.
const lastPrepared = math.MaxUint32

// statements holds a connection's prepared statements.
type statements struct {
	conn   *conn
	byID   map[uint32]*prepared
	lastID uint32
	// closed has those that the app has closed and the server still has, the latest last.
	closed []*prepared
	// byName has those of PREPARE.
	byName map[string]*named
	// longData counts the bytes held for parameters.
	longData int
}

// prepared is a statement of the binary protocol.
type prepared struct {
	// id is the client's name for it. The server's is another once it has been renewed.
	id, serverID uint32
	text         []byte
	verb         sqlsyntax.Verb
	params       int
	origin       *origin
	// types are the latest that the client sent; typesOwed is set while the server has not had them.
	types     []byte
	typesOwed bool
	// long holds long data back until it is known which statement will run.
	long   map[int][]byte
	cursor *cursor
	hasRun bool

	// answer has the server's packets for the prepare, if they can be given again under the same rules and settings.
	answer    [][]byte
	madeUnder *ruleSet
	settings  backend.Fingerprint
	// reopened is set if the client takes it for newer than it is.
	reopened bool
	ranWith  backend.ParamTypes

	// named and the plan hold for the rule set in checked.
	checked *ruleSet
	named   bool
	plan    *rewrite.Plan
	parsed  *sqlsyntax.Statement
}

// origin is the settings under which a statement was prepared.
type origin struct {
	schema  string
	dialect sqlsyntax.Dialect
}

func here(c *backend.Conn) origin { return origin{c.Schema, c.Dialect} }

// readsAlike reports whether text has the same tokens in dialect as it had.
func (o *origin) readsAlike(text []byte, dialect sqlsyntax.Dialect) bool {
	return o.dialect == dialect || readsAlikeAnywhere(text)
}

func readsAlikeAnywhere(text []byte) bool {
	return !bytes.ContainsAny(text, `"\[`) && sqlsyntax.IsASCII(string(text))
}

func (s *statements) prepare(command []byte) (err error) {
	p := s.reopen(command[1:])
	s.lastID = 0
	if p == nil {
		p = &prepared{text: bytes.Clone(command[1:])}
		err = s.conn.answer(s.prepareAnew(p, command))
	}
	if p.id != 0 {
		s.lastID = p.id
		collect.Put(&s.byID, p.id, p)
	}
	return cmp.Or(err, s.trim())
}

// prepareAnew gives the statement its id, unless the server refuses it.
func (s *statements) prepareAnew(p *prepared, command []byte) (reply, error) {
	c := s.conn
	named := c.rules.MayName(p.text)
	if named && !c.backend.SettingsKnown {
		c.backend.LearnSettingsAhead(backend.Statement{Text: p.text, Verb: sqlsyntax.Prepare}, func(status uint16) error {
			c.txn.SetStatus(status)
			return nil
		})
	}
	if named {
		s.foresee(p.text)
	}
	if err := c.backend.Send(command); err != nil {
		return reply{}, err
	}
	keeps := named && p.mayBeKept()
	head, last, err := c.backend.ReadPrepared(func(packet []byte) {
		c.Client.WritePacket(packet)
		if keeps {
			p.answer = append(p.answer, bytes.Clone(packet))
		}
	})
	if err != nil {
		return last, err
	}
	p.id, p.serverID, p.params, p.verb = head.ID, head.ID, head.Params, sqlsyntax.Classify(p.text, c.backend.Dialect)
	if c.backend.SettingsKnown {
		p.origin = new(here(c.backend))
	}
	if keeps && head.Warnings == 0 {
		p.answer, p.madeUnder, p.settings = append(p.answer, bytes.Clone(last.Packet)), c.rules.ruleSet, c.backend.Fingerprint
	} else {
		p.answer = nil
	}
	return last, nil
}

// dispatch handles the commands that start with a statement's id.
func (s *statements) dispatch(command []byte) error {
	c := s.conn
	in := wire.NewReader(command[1:])
	id := uint32(in.Uint(4))
	if id == lastPrepared && c.rules.catalog.Server.MariaDB {
		id = s.lastID
	}
	p := s.byID[id]
	switch {
	case in.Err() != nil:
		return in.Err()
	case p == nil:
		id = 0 // which the server does not know either, so the client cannot reach a substitute
	default:
		id = p.serverID
	}
	binary.LittleEndian.PutUint32(command[1:], id)
	switch {
	case p == nil:
	case command[0] == mysql.COM_STMT_EXECUTE:
		return s.execute(p, command)
	case command[0] == mysql.COM_STMT_SEND_LONG_DATA:
		return s.holdLongData(p, in)
	case command[0] == mysql.COM_STMT_FETCH && p.cursor != nil:
		s.fetch(p, in.Uint(4))
		return nil
	case command[0] == mysql.COM_STMT_CLOSE:
		return s.close(p)
	case command[0] == mysql.COM_STMT_RESET:
		p.cursor = nil
		s.dropLongData(p)
	}
	if command[0] == mysql.COM_STMT_CLOSE || command[0] == mysql.COM_STMT_SEND_LONG_DATA {
		return c.backend.Send(command) // these have no reply
	}
	return c.answer(c.backend.Exchange(command))
}

func (s *statements) holdLongData(p *prepared, in wire.Reader) error {
	param := int(in.Uint(2))
	s.longData += len(in.Rest())
	if s.longData > wire.MaxPacket {
		return wire.ErrTooLarge
	}
	if p.long[param] == nil {
		collect.Put(&p.long, param, []byte{})
	}
	p.long[param] = append(p.long[param], in.Rest()...)
	return in.Err()
}

func (s *statements) dropLongData(p *prepared) {
	for _, data := range p.long {
		s.longData -= len(data)
	}
	p.long = nil
}

func (s *statements) execute(p *prepared, command []byte) error {
	if types := wire.BoundTypes(command, p.params); types != nil {
		p.types, p.typesOwed = append(p.types[:0], types...), true
	}
	p.cursor = nil
	defer s.dropLongData(p)
	if err := s.matchTypes(p); err != nil {
		return s.conn.answer(reply{}, err)
	}
	binary.LittleEndian.PutUint32(command[1:], p.serverID)
	st := s.conn.statement(command, p.text, p.verb)
	st.command, st.prepared, st.origin = command, p, p.origin
	if wire.AsksForCursor(command) { // which only a close may free
		p.answer = nil
	}
	if err := s.conn.run(st); err != nil {
		return err
	}
	if p.named && !p.hasRun {
		s.noteSubstitutes(p, st.substitutes)
	}
	p.hasRun = true
	return s.trim()
}

// cursor holds the rows of a protected read that the client fetches bit by bit.
// The proxy must see them all at once, to lock and learn them.
type cursor struct{ rows [][]byte }

func (s *statements) fetch(p *prepared, count uint64) {
	c := s.conn
	rows := p.cursor.rows
	batch := rows[:min(count, uint64(len(rows)))]
	for _, row := range batch {
		c.Client.WritePacket(row)
	}
	status := c.txn.Status | mysql.SERVER_STATUS_CURSOR_EXISTS
	p.cursor.rows = rows[len(batch):]
	if uint64(len(batch)) < count {
		p.cursor, status = nil, c.txn.Status|mysql.SERVER_STATUS_LAST_ROW_SEND
	}
	c.Client.WritePacket(wire.EndOfRows(c.Capabilities, status))
}
