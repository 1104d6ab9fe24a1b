package proxy

import (
	"bytes"
	"encoding/binary"
	"math"
	"slices"

	"github.com/go-mysql-org/go-mysql/mysql"

	"stockgate/internal/sqltext"
	"stockgate/internal/wire"
	"stockgate/rules"
)

const (
	// substitutes bounds the statements that the proxy keeps prepared on one
	// connection. They count against the server's max_prepared_stmt_count.
	substitutes = 8
	// lastPrepared is MariaDB's id for the statement prepared last.
	lastPrepared  = math.MaxUint32
	longDataChunk = 1 << 20
)

// statements holds a connection's prepared statements.
type statements struct {
	byID   map[uint32]*prepared
	lastID uint32
	// byName has those of PREPARE.
	byName map[string]*named
	// substitutes are the proxy's own, the latest used last.
	substitutes []substitute
	// longData counts the bytes held for parameters.
	longData int
}

// prepared is a statement of the binary protocol.
type prepared struct {
	id     uint32
	text   []byte
	verb   sqltext.Verb
	params int
	origin *origin
	// types are the latest that the client sent; typesOwed is set while the server has not had them.
	types     []byte
	typesOwed bool
	// long holds long data back until it is known which statement will run.
	long   map[int][]byte
	cursor *cursor

	// named and the plan hold for the book in checked.
	checked *book
	named   bool
	plan    *rules.Plan
	parsed  *sqltext.Statement
}

// origin is the settings under which a statement was prepared.
type origin struct {
	schema  string
	dialect sqltext.Dialect
}

// readsAlike reports whether text has the same tokens in dialect as it had.
func (o *origin) readsAlike(text []byte, dialect sqltext.Dialect) bool {
	return o.dialect == dialect || !bytes.ContainsAny(text, `"\[`) && sqltext.IsASCII(string(text))
}

type substitute struct {
	id     uint32
	text   string
	origin origin
}

func (c *conn) prepare(command []byte) error {
	p := &prepared{text: bytes.Clone(command[1:])}
	if c.book.MayName(p.text) {
		if failed, err := c.learnSettings(&statement{text: p.text, verb: sqltext.Prepare}); err != nil || failed.err != nil {
			return c.answer(failed, err)
		}
	}
	if p.verb = sqltext.Classify(p.text, c.settings.dialect); c.settings.known {
		p.origin = &origin{c.settings.schema, c.settings.dialect}
	}
	if err := c.send(command); err != nil {
		return err
	}
	_, head, err := c.Backend.Peek()
	if err != nil {
		return err
	}
	c.statements.lastID = 0
	if answer, err := wire.ParsePrepared(head); err == nil && head[0] == mysql.OK_HEADER {
		if c.statements.byID == nil {
			c.statements.byID = map[uint32]*prepared{}
		}
		p.id, p.params = answer.ID, answer.Params
		c.statements.byID[p.id], c.statements.lastID = p, p.id
	}
	return c.answer(c.relay(mysql.COM_STMT_PREPARE))
}

// onStatement handles the commands that start with a statement's id.
func (c *conn) onStatement(command []byte) error {
	in := wire.NewReader(command[1:])
	id := uint32(in.Uint(4))
	if id == lastPrepared && c.book.Server.MariaDB {
		id = c.statements.lastID
	}
	p := c.statements.byID[id]
	if in.Err() != nil {
		return in.Err()
	} else if p == nil {
		id = 0 // which the server does not know either, so the client cannot reach a substitute
	}
	binary.LittleEndian.PutUint32(command[1:], id)
	switch {
	case p == nil:
	case command[0] == mysql.COM_STMT_EXECUTE:
		return c.execute(p, command)
	case command[0] == mysql.COM_STMT_SEND_LONG_DATA:
		return c.holdLongData(p, in)
	case command[0] == mysql.COM_STMT_FETCH && p.cursor != nil:
		c.fetch(p, in.Uint(4))
		return nil
	case command[0] == mysql.COM_STMT_CLOSE:
		delete(c.statements.byID, id)
		c.dropLongData(p)
	case command[0] == mysql.COM_STMT_RESET:
		p.cursor = nil
		c.dropLongData(p)
	}
	if command[0] == mysql.COM_STMT_CLOSE || command[0] == mysql.COM_STMT_SEND_LONG_DATA {
		return c.send(command) // these have no reply
	}
	return c.answer(c.exchange(command))
}

func (c *conn) holdLongData(p *prepared, in wire.Reader) error {
	param := int(in.Uint(2))
	if c.statements.longData += len(in.Rest()); c.statements.longData > wire.MaxPacket {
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

func (c *conn) dropLongData(p *prepared) {
	for _, data := range p.long {
		c.statements.longData -= len(data)
	}
	p.long = nil
}

func (c *conn) postLongData(id uint32, param int, data []byte) {
	for first := true; first || len(data) > 0; first = false {
		chunk := data[:min(len(data), longDataChunk)]
		c.packet, data = wire.LongData(c.packet[:0], id, param, chunk), data[len(chunk):]
		c.post(c.packet)
	}
}

func (c *conn) execute(p *prepared, command []byte) error {
	if types := wire.BoundTypes(command, p.params); types != nil {
		p.types, p.typesOwed = append(p.types[:0], types...), true
	}
	p.cursor = nil
	defer c.dropLongData(p)
	st := statement{text: p.text, verb: p.verb, command: command, prepared: p, origin: p.origin}
	return c.run(&st)
}

// bind decodes the parameters of the client's command.
func (c *conn) bind(st *statement) (err error) {
	if p := st.prepared; st.execute.Params == nil {
		if st.execute, err = wire.ParseExecute(c.command, p.params, p.types, p.long); err != nil {
			return err
		}
	}
	if st.call != nil && st.call.Args == nil {
		st.call.Args = make([]rules.Arg, len(st.execute.Params))
		for i, param := range st.execute.Params {
			st.call.Args[i] = rules.Arg{Text: param.Text(), String: !param.Type.IsNumber()}
		}
	}
	return nil
}

// executeOwn runs the app's own prepared statement.
func (c *conn) executeOwn(st *statement) error {
	p := st.prepared
	for param, data := range p.long {
		c.postLongData(p.id, param, data)
	}
	// The types may have come with an execution that went to a substitute.
	owed := p.typesOwed && wire.BoundTypes(st.command, p.params) == nil
	if p.typesOwed = false; !owed && !st.ownCursor {
		return c.send(st.command)
	}
	if err := c.bind(st); err != nil {
		return err
	}
	execute := st.execute
	if st.ownCursor {
		execute.Flags = 0
	}
	c.packet = execute.Append(c.packet[:0])
	return c.send(c.packet)
}

// executeSubstitute runs query in place of the app's statement, with the app's parameters.
func (c *conn) executeSubstitute(st *statement, query rules.Query) (failed ending, err error) {
	id, failed, err := c.substitute(query.Text, st.origin)
	if err != nil || failed.err != nil {
		return failed, err
	}
	execute := wire.Execute{ID: id, Params: make([]wire.Param, len(query.Args))}
	for i, arg := range query.Args {
		if !arg.Number.IsNull() {
			execute.Params[i] = wire.Param{Type: wire.Type{Code: mysql.MYSQL_TYPE_NEWDECIMAL}, Value: []byte(arg.Number.String())}
		} else if execute.Params[i] = st.execute.Params[arg.Param]; execute.Params[i].Long {
			c.postLongData(id, i, execute.Params[i].Value)
		}
	}
	c.packet = execute.Append(c.packet[:0])
	return ending{}, c.send(c.packet)
}

// substitute returns the id of text, prepared where the app prepared its own.
func (c *conn) substitute(text []byte, from *origin) (id uint32, failed ending, err error) {
	s := &c.statements
	at := origin{c.settings.schema, c.settings.dialect}
	if from != nil {
		at.schema = from.schema
	}
	if i := slices.IndexFunc(s.substitutes, func(s substitute) bool { return s.text == string(text) && s.origin == at }); i >= 0 {
		found := s.substitutes[i]
		s.substitutes = append(slices.Delete(s.substitutes, i, i+1), found)
		return found.id, ending{}, nil
	}
	if len(s.substitutes) == substitutes {
		c.post(wire.Command(nil, mysql.COM_STMT_CLOSE, s.substitutes[0].id))
		s.substitutes = slices.Delete(s.substitutes, 0, 1)
	}
	failed, err = c.inSchema(at.schema, func() (ending, error) {
		if err := c.send(append([]byte{mysql.COM_STMT_PREPARE}, text...)); err != nil {
			return ending{}, err
		}
		_, head, err := c.Backend.Peek()
		if err != nil {
			return ending{}, err
		}
		answer, _ := wire.ParsePrepared(head) // consume reports a bad packet
		id = answer.ID
		return c.consume(mysql.COM_STMT_PREPARE, func(wire.Part, []byte) error { return nil })
	})
	if err == nil && failed.err == nil {
		s.substitutes = append(s.substitutes, substitute{id, string(text), at})
	}
	return id, failed, err
}

// inSchema runs f with another default database, if it is another.
func (c *conn) inSchema(schema string, f func() (ending, error)) (ending, error) {
	current := c.settings.schema
	if schema == current || schema == "" || current == "" {
		return f()
	}
	use := func(name string) (ending, error) {
		return c.discard(append([]byte{mysql.COM_INIT_DB}, c.settings.dialect.Encode(name)...))
	}
	if end, err := use(schema); err != nil || end.err != nil {
		return end, err
	}
	c.settings.schema = schema
	end, err := f()
	if c.settings.schema, end = current, end.clone(); err != nil {
		return end, err
	}
	back, err := use(current)
	if err == nil && back.err != nil {
		err = back.err
	}
	return end, err
}
