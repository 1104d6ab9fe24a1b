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
	"stockgate/proxy/internal/txn"
)

// defaultReadTimeout is both servers' default for net_read_timeout. It holds until the settings have been asked for.
const defaultReadTimeout = 30 * time.Second

// reply is the final packet of a reply.
type reply = backend.Reply

// conn is a client's connection with its backend connection. Methods that
// return an error mean that the connection is over; an error for the app
// travels in a reply.
type conn struct {
	*login.Session
	server *Server
	rules  *ruleSet
	waits  waits
	engine *engine.Session

	multi bool
	// command is the client's latest.
	command []byte

	// COM_RESET_CONNECTION and COM_CHANGE_USER clear these.
	backend    *backend.Conn
	txn        txn.State
	statements statements
	held       *heldWrite
	fresh      freshTables
	// moves has what the transaction has done to the groups of totals.
	moves []groupMove
}

func newConn(server *Server, session *login.Session) *conn {
	c := &conn{Session: session, server: server, rules: server.ruleSets.of(session.Account),
		multi: session.Capabilities&mysql.CLIENT_MULTI_STATEMENTS != 0}
	c.waits.conn = c
	c.engine = server.engine.Session(engineConn{c}, c.identity())
	c.begin(session.Status)
	return c
}

func (c *conn) identity() engine.Identity {
	return engine.Identity{Account: c.Account, Driver: c.Driver, Host: c.Host, Address: c.Address, Connection: c.ID}
}

func (c *conn) begin(status uint16) {
	c.backend, c.txn, c.statements = backend.New(c.Backend, c.Client, c.Capabilities, c.rules.catalog.Server), txn.State{}, statements{conn: c}
	c.txn.SetStatus(status)
	c.held, c.moves, c.fresh = nil, nil, nil
}

// cut closes both legs. Any goroutine may call it.
func (c *conn) cut() {
	_ = c.Client.Close()
	_ = c.Backend.Close()
}

func (c *conn) close() {
	c.cut()
	if c.txn.Committing() {
		c.engine.Close(audit.Unknown)
	} else {
		c.engine.Close(audit.RolledBack)
	}
}

func (c *conn) serve() error {
	for {
		if err := c.waits.forCommand(); errors.Is(err, errDrained) { // a drain should not count as an aborted client
			return errors.Join(err, c.backend.Send([]byte{mysql.COM_QUIT}))
		} else if err != nil {
			return err
		}
		if err := c.readCommand(); err != nil {
			return err
		}
		c.engine.BeginCommand(c.command[0] == mysql.COM_PING)
		c.updateRules()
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
	var failed reply
	c.command, err = c.ReadCommand(c.command[:0], cmp.Or(c.backend.Settings.ReadTimeout, defaultReadTimeout))
	switch {
	case errors.Is(err, wire.ErrTooLarge):
		failed = backend.Failure(mysql.ER_NET_PACKET_TOO_LARGE, "08S01", "stockgate: the packet is larger than 1 GiB")
	case errors.Is(err, os.ErrDeadlineExceeded):
		failed = backend.Failure(mysql.ER_NET_READ_INTERRUPTED, "08S01", "stockgate: the rest of the packet did not come within net_read_timeout")
	case err == nil && len(c.command) == 0:
		return wire.ErrMalformed
	default:
		return err
	}
	return errors.Join(err, c.Client.Send(failed.Packet))
}

// updateRules moves on to the current rules, unless work that began under others is in flight.
func (c *conn) updateRules() {
	if current := c.server.ruleSets.of(c.Account); current.cfg == c.rules.cfg || !c.involved() {
		c.rules = current
	}
}

func (c *conn) refreshRules() {
	c.server.ruleSets.refresh(c.server.running)
	c.updateRules()
}

func (c *conn) refreshAllRules() {
	c.server.ruleSets.refreshAll(c.server.running)
	c.updateRules()
}

// involved reports whether a rule has a stake in what the connection does next.
func (c *conn) involved() bool { return c.engine.Busy(time.Time{}) || c.txn.RollbackOnly() != nil }

// answer gives the client a reply's final packet.
func (c *conn) answer(end reply, err error) error {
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
		return c.answer(backend.Failure(mysql.ER_UNKNOWN_COM_ERROR, "08S01", "stockgate: bulk execution was not offered"), nil)
	case mysql.COM_REFRESH, mysql.COM_SHUTDOWN: // which commit, as DDL does
		return c.answer((&statement{conn: c, verb: sqlsyntax.Define, packet: command}).perform())
	}
	if c.held != nil && command[0] != mysql.COM_PING && command[0] != mysql.COM_RESET_CONNECTION {
		if failed, err := c.sendHeld(); err != nil || failed.Err != nil {
			return c.answer(failed, err)
		}
	}
	end, err := c.backend.Exchange(command)
	if c.backend.RanCommand(); err == nil && end.Err == nil {
		c.noteCommand(command, end)
	}
	return c.answer(end, err)
}

// noteCommand follows what a command other than a statement has done.
func (c *conn) noteCommand(command []byte, end reply) {
	argument := wire.NewReader(command[1:])
	switch command[0] {
	case mysql.COM_INIT_DB:
		c.backend.Settings.Known = false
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
	c.rules = c.server.ruleSets.of(c.Account)
	if c.begin(c.Status); changed {
		return nil
	}
	pong, err := c.backend.Command(mysql.COM_PING)
	c.txn.SetStatus(pong.Status)
	return err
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
	if !c.involved() && !c.backend.HasCounts() && !c.rules.MayName(text) && !indirect.Matches(text) && !c.rules.orderTables.Matches(text) {
		return c.runUnseen(command)
	}
	for text != nil {
		st := &statement{conn: c, text: text, verb: sqlsyntax.Neutral} // until the settings say how to read it
		if failed, err := st.learnSettings(); err != nil || failed.Err != nil {
			return c.answer(failed, err)
		}
		var compound bool
		st.text, text, compound = sqlsyntax.Cut(text, c.backend.Settings.Dialect)
		st.verb, st.more = sqlsyntax.Classify(st.text, c.backend.Settings.Dialect), text != nil
		end, err := st.performAlone(compound)
		if err := c.answer(end, err); err != nil || end.Err != nil {
			return err
		}
		c.updateRules()
	}
	return nil
}

func (c *conn) runSingle(command []byte) error {
	st := statement{conn: c, text: command[1:], packet: command, verb: sqlsyntax.Classify(command[1:], c.backend.Settings.Dialect)}
	return c.answer(st.perform())
}

// runUnseen relays several statements that concern no rule as they are, and assumes the most of what they did.
func (c *conn) runUnseen(command []byte) error {
	dialect := c.backend.Settings.Dialect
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
	end, err := (&statement{conn: c, packet: command, verb: sqlsyntax.Call}).perform()
	if ends && err == nil && end.Err == nil { // the flags show no end if another transaction has begun
		c.engine.EndTxn(audit.Committed)
	}
	if defines {
		c.refreshAllRules()
	}
	return c.answer(end, err)
}
