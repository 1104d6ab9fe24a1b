package redisproxy

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"net"
	"os"
	"time"

	"stockgate/internal/common/audit"
	"stockgate/internal/engine"
	"stockgate/redisproxy/internal/link"
	"stockgate/redisproxy/internal/resp"
	"stockgate/rules"
)

// drainPoll is how often a connection in mid-purchase looks whether the drain may end it.
const drainPoll = 100 * time.Millisecond

// conn is one client. Its goroutine may use the session only while the link is settled, since taps use it too.
type conn struct {
	server *Server
	client net.Conn
	link   *link.Link
	rules  *ruleSet

	id       engine.Identity
	database string
	// mayQueue is set once Redis has shown that it takes this account's MULTI.
	mayQueue bool
	// skipNext is CLIENT REPLY SKIP.
	skipNext bool
	txn      transaction

	// session is nil until the client names a protected value. Open is what it is told of the transaction.
	session *engine.Session
	open    bool
	// pinged is set from a PING or an ECHO, with which pools test a connection that they lend, until the session has heard of it.
	pinged bool
}

func (c *conn) serve() error {
	defer c.endSession()
	defer c.link.Close()
	defer context.AfterFunc(c.server.drain.Accepting, func() { _ = c.client.SetReadDeadline(time.Now()) })()
	for {
		request, err := c.next()
		switch {
		case err != nil:
		case request.Args == nil:
			err = c.fill()
		default:
			skip := c.skipNext
			c.skipNext, c.link.Muted = false, c.link.Muted || skip
			if err = c.route(c.parse(request)); skip {
				c.link.Muted = false
			}
		}
		if bad, ok := errors.AsType[resp.ProtocolError](err); ok {
			_ = c.link.Answer(resp.Error("ERR " + bad.Error())) // the connection ends either way
		}
		if err != nil {
			return err
		}
	}
}

// next returns the next buffered request. One that is too large for a guest passes if Redis needs no login.
func (c *conn) next() (resp.Request, error) {
	request, err := c.link.Next()
	if !errors.Is(err, resp.ErrGuestArguments) && !errors.Is(err, resp.ErrGuestLength) {
		return request, err
	}
	if demand, failure := c.demandsLogin(); demand != nil || failure != nil {
		return request, cmp.Or(failure, err)
	}
	return c.link.Next()
}

// fill waits for more requests.
func (c *conn) fill() error {
	if c.server.drain.Begun() {
		if !c.txn.active() && c.link.Buffered() == 0 && (c.session == nil || !c.link.Settled() || !c.session.Busy(c.server.drain.Began())) {
			return context.Cause(c.server.drain.Accepting)
		}
		_ = c.client.SetReadDeadline(time.Now().Add(drainPoll)) // a closed connection fails the read too
	}
	err := c.link.Fill()
	if !c.txn.active() {
		c.rules = c.server.rules.Load()
	}
	if errors.Is(err, os.ErrDeadlineExceeded) && c.server.drain.Begun() {
		return nil
	}
	return err
}

func (c *conn) route(cmd command) error {
	denied, err := c.denied(cmd)
	switch {
	case err != nil:
		return err
	case denied != nil:
		return c.reject(denied)
	case bytes.IndexByte(cmd.Args[0], 0) >= 0: // Redis may take it for the name before that byte
		return c.reject(ownError("stockgate: unknown command, with a zero byte in its name"))
	case c.txn.queuing:
		return c.queue(cmd)
	case cmd.effect == controls:
		return c.control(cmd)
	case cmd.slots == nil:
		c.pinged = c.pinged || cmd.name == "PING" || cmd.name == "ECHO"
		c.link.Send(cmd.Raw)
		return nil
	case cmd.effect == reads:
		return c.read(cmd)
	}
	return c.write(cmd)
}

// begin hands the session to the connection's goroutine. The caller must call EndCommand on it.
func (c *conn) begin() error {
	if err := c.link.Settle(); err != nil {
		return err
	}
	c.open = c.txn.active()
	c.startSession()
	c.session.BeginCommand(c.pinged)
	c.pinged = false
	return nil
}

func (c *conn) startSession() {
	if c.session == nil {
		c.session = c.server.engine.Session(c, c.id)
	}
}

// resetSession is for a change of account or driver.
func (c *conn) resetSession() {
	if c.session != nil {
		c.session.Reset(c.id)
	}
}

func (c *conn) endSession() {
	if c.session != nil {
		c.session.Close(audit.Unknown)
	}
}

// shape tells one kind of command from another. It has the driver, since an app's SET and an operator's look alike.
func (c *conn) shape(cmd command) string { return cmd.name + " by " + c.id.Driver }

// Txn counts everything from WATCH or MULTI to EXEC as one transaction.
func (c *conn) Txn() engine.Txn { return engine.Txn{Open: c.open} }

func (c *conn) LockWait() time.Duration { return c.server.rules.Load().cfg.Locks.Wait }

func (c *conn) Wait(call func(context.Context)) error { return c.link.Idle(call) }

// Room is asked only while a read waits, when the link is free.
func (c *conn) Room(read rules.RowRead) (float64, bool) {
	key := read.Row.Key.Values()[0]
	rule := c.rules.find([]byte(key), read.Rule.Field != "", []byte(read.Rule.Field))
	replies, err := c.link.Ask(probe(read.Rule, key).Raw)
	if err != nil || rule == nil || replies[0].IsError("") {
		return 0, false
	}
	value := valueIn(replies[0])
	return read.RoomNow(value, rule.room(value)), true
}
