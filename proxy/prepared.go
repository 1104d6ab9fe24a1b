package proxy

import (
	"bytes"
	"encoding/binary"
	"math"

	"github.com/go-mysql-org/go-mysql/mysql"

	"stockgate/internal/serving/wire"
	"stockgate/internal/sqlsyntax"
	"stockgate/rules/rewrite"
)

// lastPrepared is MariaDB's id for the statement prepared last.
const lastPrepared = math.MaxUint32

// statements holds a connection's prepared statements.
type statements struct {
	conn   *conn
	byID   map[uint32]*prepared
	lastID uint32
	// byName has those of PREPARE.
	byName map[string]*named
	// longData counts the bytes held for parameters.
	longData int
}

// prepared is a statement of the binary protocol.
type prepared struct {
	id     uint32
	text   []byte
	verb   sqlsyntax.Verb
	params int
	origin *origin
	// types are the latest that the client sent; typesOwed is set while the server has not had them.
	types     []byte
	typesOwed bool
	// long holds long data back until it is known which statement will run.
	long   map[int][]byte
	cursor *cursor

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

// readsAlike reports whether text has the same tokens in dialect as it had.
func (o *origin) readsAlike(text []byte, dialect sqlsyntax.Dialect) bool {
	return o.dialect == dialect || !bytes.ContainsAny(text, `"\[`) && sqlsyntax.IsASCII(string(text))
}

func (s *statements) prepare(command []byte) error {
	c := s.conn
	p := &prepared{text: bytes.Clone(command[1:])}
	if c.rules.MayName(p.text) {
		if failed, err := (&statement{conn: c, text: p.text, verb: sqlsyntax.Prepare}).learnSettings(); err != nil || failed.Err != nil {
			return c.answer(failed, err)
		}
	}
	if p.verb = sqlsyntax.Classify(p.text, c.backend.Settings.Dialect); c.backend.Settings.Known {
		p.origin = &origin{c.backend.Settings.Schema, c.backend.Settings.Dialect}
	}
	if err := c.backend.Send(command); err != nil {
		return err
	}
	_, head, err := c.Backend.Peek()
	if err != nil {
		return err
	}
	s.lastID = 0
	if answer, err := wire.ParsePrepared(head); err == nil && head[0] == mysql.OK_HEADER {
		if s.byID == nil {
			s.byID = map[uint32]*prepared{}
		}
		p.id, p.params = answer.ID, answer.Params
		s.byID[p.id], s.lastID = p, p.id
	}
	return c.answer(c.backend.Relay(mysql.COM_STMT_PREPARE))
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
	if in.Err() != nil {
		return in.Err()
	} else if p == nil {
		id = 0 // which the server does not know either, so the client cannot reach a substitute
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
		delete(s.byID, id)
		s.dropLongData(p)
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
	if s.longData += len(in.Rest()); s.longData > wire.MaxPacket {
		return wire.ErrTooLarge
	}
	if p.long == nil {
		p.long = map[int][]byte{}
	}
	if p.long[param] == nil {
		p.long[param] = []byte{}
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
	st := statement{conn: s.conn, text: p.text, verb: p.verb, packet: command, prepared: p, origin: p.origin}
	return s.conn.answer(st.perform())
}

// bind decodes the parameters of the client's command.
func (st *statement) bind() (err error) {
	if p := st.prepared; st.execute.Params == nil {
		if st.execute, err = wire.ParseExecute(st.command, p.params, p.types, p.long); err != nil {
			return err
		}
	}
	if st.call != nil && st.call.Args == nil {
		st.call.Args = make([]rewrite.Arg, len(st.execute.Params))
		for i, param := range st.execute.Params {
			st.call.Args[i] = rewrite.Arg{Text: param.Text(), String: !param.Type.IsNumber()}
		}
	}
	return nil
}

// executeOwn runs the app's own prepared statement.
func (st *statement) executeOwn() error {
	p := st.prepared
	for param, data := range p.long {
		st.backend.PostLongData(p.id, param, data)
	}
	// The types may have come with an execution that went to a substitute.
	owed := p.typesOwed && wire.BoundTypes(st.packet, p.params) == nil
	if p.typesOwed = false; !owed && !st.ownCursor {
		return st.backend.Send(st.packet)
	}
	if err := st.bind(); err != nil {
		return err
	}
	execute := st.execute
	if st.ownCursor {
		execute.Flags = 0
	}
	return st.backend.SendExecute(execute)
}
