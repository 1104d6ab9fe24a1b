package proxy

import (
	"cmp"
	"context"
	"errors"
	"io"
	"os"
	"sync/atomic"
	"time"

	"github.com/go-mysql-org/go-mysql/mysql"

	"stockgate/internal/audit"
	"stockgate/internal/bases"
	"stockgate/internal/login"
	"stockgate/internal/wire"
)

// keptBuffer is the largest buffer that a connection keeps between commands.
const keptBuffer = 64 << 10

// conn is a client's connection with its backend connection. Methods that
// return an error mean that the connection is over; an error for the app
// travels in an ending.
type conn struct {
	*login.Session
	server *Server
	book   *book
	// waiting cancels the statement that waits in the proxy. It is the one field that other goroutines use.
	waiting atomic.Pointer[context.CancelCauseFunc]

	// status has the server's latest flags.
	status uint16
	multi  bool
	// quit is set once the app has taken leave.
	quit bool
	state
	// command, packet and last are reused: the client's command, a packet on its way, and a reply's last packet.
	command, packet, last []byte
}

// state is all that COM_RESET_CONNECTION and COM_CHANGE_USER clear.
type state struct {
	settings   settings
	txn        transaction
	statements statements
	sections   []*section
	trail      trail
	bases      *bases.Connection
	traces     traces
	inserts    inserts
	// lockedTables is set between LOCK TABLES and what ends it.
	lockedTables bool
	// temporaryTables is set once the app has made one, which may hide a protected table.
	temporaryTables bool
}

func newConn(server *Server, session *login.Session) *conn {
	c := &conn{Session: session, server: server, status: session.Status, book: server.library.current.Load(),
		multi: session.Capabilities&mysql.CLIENT_MULTI_STATEMENTS != 0}
	c.begin()
	return c
}

func (c *conn) begin() {
	c.state = state{bases: c.server.memory.Connection(bases.Client{Account: c.Account, Host: c.Host, Driver: c.Driver}, time.Now)}
	c.settings.dialect.MariaDB, c.settings.dialect.Version = c.book.Server.MariaDB, c.book.Server.Version
}

// end accounts for a connection whose server side is gone or reset.
func (c *conn) end() {
	outcome := audit.RolledBack
	if c.txn.committing {
		outcome = audit.Unknown
	}
	c.finish(outcome, endedByDisconnect)
	c.leaveSections()
	c.bases.Close()
}

// cut closes both legs. Any goroutine may call it.
func (c *conn) cut() {
	_ = c.Client.Close()
	_ = c.Backend.Close()
}

func (c *conn) close() {
	if !c.quit {
		c.bases.Lose() // before the app can learn of the loss
	}
	c.cut()
	c.end()
}

func (c *conn) serve() error {
	for {
		if err := c.awaitCommand(); err != nil {
			return c.hangUp(err)
		}
		if err := c.readCommand(); err != nil {
			return err
		}
		c.wakeSections()
		c.updateBook()
		if err := c.dispatch(c.command); err != nil {
			return err
		}
		c.restSections()
		c.command, c.packet, c.last = reuse(c.command), reuse(c.packet), reuse(c.last)
		if err := c.Client.Flush(); err != nil {
			return err
		}
	}
}

// readCommand stands in for the server's limits on a packet, since the server sees none of it until it is whole.
func (c *conn) readCommand() (err error) {
	c.command, err = c.ReadCommand(reuse(c.command), cmp.Or(c.settings.readTimeout, defaultReadTimeout))
	switch {
	case errors.Is(err, wire.ErrTooLarge):
		c.deliver(failure(mysql.ER_NET_PACKET_TOO_LARGE, "08S01", "stockgate: the packet is larger than 1 GiB"))
	case errors.Is(err, os.ErrDeadlineExceeded):
		c.deliver(failure(mysql.ER_NET_READ_INTERRUPTED, "08S01", "stockgate: the rest of the packet did not come within net_read_timeout"))
	case err == nil && len(c.command) == 0:
		return wire.ErrMalformed
	default:
		return err
	}
	return errors.Join(err, c.Client.Flush())
}

// hangUp takes leave of the server, so that a drain does not count as an aborted client.
func (c *conn) hangUp(cause error) error {
	if errors.Is(cause, errDrained) {
		_ = c.send([]byte{mysql.COM_QUIT}) // the connection ends either way
	}
	return cause
}

func reuse(buffer []byte) []byte {
	if cap(buffer) > keptBuffer {
		return nil
	}
	return buffer[:0]
}

// updateBook moves on to the current rules, unless work that began under others is in flight.
func (c *conn) updateBook() {
	if current := c.server.library.current.Load(); current.cfg == c.book.cfg || !c.involved() {
		c.book = current
	}
}

func (c *conn) refreshBook() {
	c.server.library.refresh(c.server.running)
	c.updateBook()
}

// involved reports whether a rule has a stake in what the connection does next.
func (c *conn) involved() bool {
	return len(c.sections) > 0 || len(c.txn.writes) > 0 || c.txn.doom != nil
}

// bulkExecute is MariaDB's COM_STMT_BULK_EXECUTE, which the greeting does not offer.
const bulkExecute = 0xfa

func (c *conn) dispatch(command []byte) error {
	switch command[0] {
	case mysql.COM_QUERY:
		return c.query(command)
	case mysql.COM_STMT_PREPARE:
		return c.prepare(command)
	case mysql.COM_STMT_EXECUTE, mysql.COM_STMT_FETCH, mysql.COM_STMT_SEND_LONG_DATA, mysql.COM_STMT_RESET, mysql.COM_STMT_CLOSE:
		return c.onStatement(command)
	case mysql.COM_QUIT:
		c.quit = true
		return errors.Join(io.EOF, c.send(command))
	case mysql.COM_CHANGE_USER:
		return c.changeUser(command)
	case bulkExecute:
		c.deliver(failure(mysql.ER_UNKNOWN_COM_ERROR, "08S01", "stockgate: bulk execution was not offered"))
		return nil
	case mysql.COM_REFRESH, mysql.COM_SHUTDOWN:
		return c.run(implicitCommit(command))
	}
	end, err := c.exchange(command)
	if err != nil {
		return err
	}
	if c.traces.rowCount = ""; end.err == nil {
		c.noteCommand(command, end)
	}
	c.deliver(end)
	return nil
}

// noteCommand follows what a command other than a statement has done.
func (c *conn) noteCommand(command []byte, end ending) {
	argument := wire.NewReader(command[1:])
	switch command[0] {
	case mysql.COM_INIT_DB:
		c.settings.known = false
	case mysql.COM_SET_OPTION:
		c.multi = argument.Uint(2) == mysql.MYSQL_OPTION_MULTI_STATEMENTS_ON
	case mysql.COM_RESET_CONNECTION:
		c.end()
		c.begin()
		c.status = end.Status
	}
}

// changeUser clears the state even if the server keeps the old account, since it resets the session all the same.
func (c *conn) changeUser(command []byte) error {
	changed, err := c.ChangeUser(command)
	if err != nil {
		return err
	}
	c.end()
	c.begin()
	if c.status = c.Status; changed {
		return nil
	}
	pong, err := c.discard([]byte{mysql.COM_PING})
	c.status = pong.Status & lastingFlags
	return err
}
