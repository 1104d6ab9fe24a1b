package proxy

import (
	"bytes"
	"cmp"
	"errors"
	"io"
	"os"
	"time"

	"github.com/go-mysql-org/go-mysql/mysql"

	"stockgate/internal/common/audit"
	"stockgate/internal/engine"
	"stockgate/internal/serving/login"
	"stockgate/internal/serving/wire"
	"stockgate/internal/sqlsyntax"
	"stockgate/proxy/internal/backend"
)

// defaultReadTimeout is both servers' default for net_read_timeout. It holds until the settings have been asked for.
const defaultReadTimeout = 30 * time.Second

// reply is the final packet of a reply.
type reply = backend.Reply

// conn is a client's connection with its backend connection.
//
// Each step of a statement returns one error. A backend.Failure is the app's reply. A rules.Refusal becomes one once it is recorded,
// and the transaction is as it promises. Any other error ends the connection. With none, the reply is the statement's end.
type conn struct {
	*login.Session
	server *Server
	rules  planner
	waits  waits
	engine *engine.Session
	// watcher is nil outside a rehearsal.
	watcher Watcher

	multi bool
	// command is the client's latest.
	command []byte

	// COM_RESET_CONNECTION and COM_CHANGE_USER clear these.
	backend    *backend.Conn
	txn        transaction
	statements statements
	fresh      freshTables
}

func newConn(server *Server, session *login.Session) *conn {
	c := &conn{Session: session, server: server, multi: session.Capabilities&mysql.CLIENT_MULTI_STATEMENTS != 0}
	c.waits.client, c.waits.server = c.Client, c.Backend
	c.takeRules()
	c.engine = server.engine.Session(engineConn{c}, c.identity())
	c.begin(session.Status)
	if server.Observer != nil {
		c.watcher = server.Observer(c.Driver)
		c.waits.watcher = c.watcher
	}
	return c
}

func (c *conn) identity() engine.Identity {
	return engine.Identity{Account: c.Account, Driver: c.Driver, Host: c.Host, Address: c.Address, Connection: c.ID}
}

// takeRules starts on the latest rules for the connection's account.
func (c *conn) takeRules() {
	c.rules = planner{all: c.server.rules, account: c.Account, involved: c.txn.involved, running: c.server.drain.Running}
	c.rules.ruleSet = c.rules.latest()
}

func (c *conn) begin(status uint16) {
	c.backend = backend.New(c.Backend, c.Client, c.Capabilities, c.rules.catalog.Server)
	c.txn = transaction{backend: c.backend, engine: c.engine}
	c.txn.SetStatus(status)
	c.statements.forget()
	c.statements, c.fresh = statements{conn: c}, nil
}

func (c *conn) statement(packet, text []byte, verb sqlsyntax.Verb) *statement {
	return &statement{backend: c.backend, txn: &c.txn.State, waits: &c.waits, packet: packet, Statement: backend.Statement{Text: text, Verb: verb}}
}

// run performs a statement, and answers it.
func (c *conn) run(st *statement) error {
	err := c.perform(st)
	return c.answer(st.end, err)
}

// cut closes both legs. Any goroutine may call it.
func (c *conn) cut() {
	_ = c.Client.Close()
	_ = c.Backend.Close()
}

func (c *conn) close() {
	c.cut()
	c.statements.forget()
	if c.watcher != nil {
		c.watcher.Closed()
	}
	if c.txn.Committing {
		c.engine.Close(audit.Unknown)
	} else {
		c.engine.Close(audit.RolledBack)
	}
}

func (c *conn) serve() error {
	for {
		if err := c.awaitCommand(); errors.Is(err, errDrained) { // a drain should not count as an aborted client
			return errors.Join(err, c.backend.Send([]byte{mysql.COM_QUIT}))
		} else if err != nil {
			return err
		}
		if err := c.readCommand(); err != nil {
			return err
		}
		c.waits.killed.Store(false)
		c.engine.BeginCommand(c.command[0] == mysql.COM_PING)
		c.rules.update()
		if err := c.dispatch(c.command); err != nil {
			return err
		}
		c.engine.EndCommand()
		c.backend.EndCommand()
		c.command = backend.Reuse(c.command)
		if err := c.Client.Flush(); err != nil {
			return err
		}
	}
}

// readCommand stands in for the server's limits on a packet, since the server sees none of it until it is whole.
func (c *conn) readCommand() (err error) {
	var failed *backend.Failure
	c.command, err = c.ReadCommand(c.command[:0], cmp.Or(c.backend.ReadTimeout, defaultReadTimeout))
	switch {
	case errors.Is(err, wire.ErrTooLarge):
		failed = backend.Fail(mysql.ER_NET_PACKET_TOO_LARGE, "08S01", "stockgate: the packet is larger than 1 GiB")
	case errors.Is(err, os.ErrDeadlineExceeded):
		failed = backend.Fail(mysql.ER_NET_READ_INTERRUPTED, "08S01", "stockgate: the rest of the packet did not come within net_read_timeout")
	case err == nil && len(c.command) == 0:
		return wire.ErrMalformed
	default:
		return err
	}
	return errors.Join(err, c.Client.Send(failed.Packet()))
}

// answer gives the client a reply's final packet.
func (c *conn) answer(end reply, err error) error {
	if failure := backend.FailureIn(err); failure != nil {
		end.Packet, err = failure.Packet(), nil
	}
	if err == nil {
		c.Client.WritePacket(end.Packet)
	}
	return err
}

// bulkExecute is MariaDB's COM_STMT_BULK_EXECUTE, which the greeting does not offer.
const bulkExecute = 0xfa

func (c *conn) dispatch(command []byte) error {
	switch command[0] {
	case mysql.COM_QUERY:
		return c.query(command)
	case mysql.COM_STMT_PREPARE:
		return c.statements.prepare(command)
	case mysql.COM_STMT_EXECUTE, mysql.COM_STMT_FETCH, mysql.COM_STMT_SEND_LONG_DATA, mysql.COM_STMT_RESET, mysql.COM_STMT_CLOSE:
		return c.statements.dispatch(command)
	case mysql.COM_QUIT:
		return errors.Join(io.EOF, c.backend.Send(command))
	case mysql.COM_CHANGE_USER:
		return c.changeUser(command)
	case bulkExecute:
		return c.answer(reply{}, backend.Fail(mysql.ER_UNKNOWN_COM_ERROR, "08S01", "stockgate: bulk execution was not offered"))
	case mysql.COM_REFRESH, mysql.COM_SHUTDOWN: // which commit, as DDL does
		return c.run(c.statement(command, nil, sqlsyntax.Define))
	}
	if c.txn.held != nil && command[0] != mysql.COM_PING && command[0] != mysql.COM_RESET_CONNECTION {
		if err := c.txn.sendHeld(); err != nil {
			return c.answer(reply{}, err)
		}
	}
	end, err := c.backend.Exchange(command)
	c.backend.RanCommand()
	if err == nil {
		c.noteCommand(command, end)
	}
	return c.answer(end, err)
}

// noteCommand follows what a command other than a statement has done.
func (c *conn) noteCommand(command []byte, end reply) {
	argument := wire.NewReader(command[1:])
	switch command[0] {
	case mysql.COM_INIT_DB:
		c.Schema, c.backend.SettingsKnown = string(argument.Rest()), false
	case mysql.COM_SET_OPTION:
		c.multi = argument.Uint(2) == mysql.MYSQL_OPTION_MULTI_STATEMENTS_ON
	case mysql.COM_RESET_CONNECTION:
		c.engine.Reset(c.identity())
		c.begin(end.Status)
	}
}

// changeUser clears the state even if the server keeps the old account, since it resets the session all the same.
func (c *conn) changeUser(command []byte) error {
	changed, err := c.ChangeUser(command)
	if err != nil {
		return err
	}
	c.engine.Reset(c.identity())
	c.takeRules()
	c.begin(c.Status)
	if changed {
		return nil
	}
	pong, err := c.backend.Command(mysql.COM_PING)
	c.txn.SetStatus(pong.Status)
	return backend.Fatal(err)
}

// indirect has the words with which a statement acts on another.
var indirect = sqlsyntax.NewWatchlist("prepare", "execute", "kill")

// query handles COM_QUERY. Several statements in one are run one at a time if
// the proxy has a stake in any, and the client still gets one reply.
func (c *conn) query(command []byte) error {
	text := command[1:]
	if !c.multi || !bytes.Contains(bytes.TrimRight(text, "; \t\r\n"), []byte(";")) {
		return c.runSingle(command)
	}
	if c.watcher == nil && !c.txn.involved() && !c.backend.HasCounts() && !c.rules.MayName(text) && !indirect.Matches(text) && !c.rules.orderTables.Matches(text) {
		return c.runUnseen(command)
	}
	for text != nil {
		st := c.statement(nil, text, sqlsyntax.Neutral) // until the settings say how to read it
		if err := st.learnSettings(); err != nil {
			return c.answer(st.end, err)
		}
		var compound bool
		st.Text, text, compound = sqlsyntax.Cut(text, c.backend.Dialect)
		st.Verb, st.more = sqlsyntax.Classify(st.Text, c.backend.Dialect), text != nil
		if err := c.performAlone(st, compound); err != nil {
			return c.answer(st.end, err)
		}
		c.Client.WritePacket(st.end.Packet)
		c.rules.update()
	}
	return nil
}

func (c *conn) runSingle(command []byte) error {
	return c.run(c.statement(command, command[1:], sqlsyntax.Classify(command[1:], c.backend.Dialect)))
}

// runUnseen relays several statements that concern no rule as they are, and assumes the most of what they did.
func (c *conn) runUnseen(command []byte) error {
	dialect := c.backend.Dialect
	first, rest, _ := sqlsyntax.Cut(command[1:], dialect)
	if rest == nil { // the semicolon is in a string or a comment
		return c.runSingle(command)
	}
	defines, ends := false, false
	for ; first != nil; first, rest, _ = sqlsyntax.Cut(rest, dialect) {
		verb := sqlsyntax.Classify(first, dialect)
		c.txn.NoteTables(verb, first)
		defines = defines || verb == sqlsyntax.Define
		ends = ends || verb == sqlsyntax.Commit || verb == sqlsyntax.Rollback || verb == sqlsyntax.Begin
	}
	st := c.statement(command, nil, sqlsyntax.Call)
	err := c.perform(st)
	if ends && err == nil { // the flags show no end if another transaction has begun
		c.engine.EndTxn(audit.Committed)
	}
	if defines {
		c.rules.refreshAll()
	}
	return c.answer(st.end, err)
}
