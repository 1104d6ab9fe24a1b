package backend

import (
	"bytes"
	"fmt"
	"strings"

	"github.com/go-mysql-org/go-mysql/mysql"

	"stockgate/internal/serving/wire"
	"stockgate/internal/sqlsyntax"
	"stockgate/rules/rewrite"
)

// Result is the reply to a query of the proxy's own.
type Result struct {
	Columns []wire.Column
	Rows    []rewrite.Cells
	Reply   Reply
}

// Command sends a command of the proxy's own and keeps only the final packet of its reply.
func (c *Conn) Command(command ...byte) (Reply, error) {
	if err := c.Send(command); err != nil {
		return Reply{}, err
	}
	return c.Discard(command[0])
}

// AllowMulti turns the server's acceptance of several statements in one command on or off.
func (c *Conn) AllowMulti(on bool) error {
	option := byte(mysql.MYSQL_OPTION_MULTI_STATEMENTS_OFF)
	if on {
		option = mysql.MYSQL_OPTION_MULTI_STATEMENTS_ON
	}
	_, err := c.Command(mysql.COM_SET_OPTION, option, 0)
	return err
}

// Discard reads the reply to a command that has been sent, and keeps only its final packet.
func (c *Conn) Discard(command byte) (Reply, error) {
	return c.Consume(command, func(wire.Part, []byte) error { return nil })
}

// OneRowChanged is the reply to an UPDATE that the server has not had yet.
func (c *Conn) OneRowChanged(status uint16) Reply {
	var reply Reply
	reply.Packet, reply.OK = wire.Updated(status)
	c.Adopt(reply, &Warnings{})
	return reply
}

// Exec runs a statement of the proxy's own.
func (c *Conn) Exec(sql string) (Reply, error) {
	return c.Command(append([]byte{mysql.COM_QUERY}, sql...)...)
}

func (c *Conn) query(sql string) (Result, error) {
	if err := c.SendQuery([]byte(sql)); err != nil {
		return Result{}, err
	}
	return c.Gather(mysql.COM_QUERY)
}

// Gather reads the reply to a command that has been sent.
func (c *Conn) Gather(command byte) (r Result, err error) {
	r.Reply, err = c.Consume(command, func(part wire.Part, packet []byte) error {
		switch part {
		case wire.PartColumn:
			column, err := wire.ParseColumn(packet)
			r.Columns = append(r.Columns, column)
			return err
		case wire.PartRow:
			rows := wire.Rows{Columns: r.Columns, Binary: command == mysql.COM_STMT_EXECUTE, Keep: len(r.Columns)}
			cells, _, err := rows.Decode(bytes.Clone(packet), nil, nil)
			r.Rows = append(r.Rows, cells)
			return err
		}
		return nil
	})
	return r, err
}

// Ask runs a SELECT of one row ahead of the app's statement.
func (c *Conn) Ask(next Statement, sql string) (Result, error) {
	// The counts come in the same statement, where it has room for them.
	list, isPlain := strings.CutSuffix(sql, " LIMIT 1")
	isPlain = isPlain && !strings.Contains(list, " FROM ") && c.mustSaveCounts(next)
	if isPlain {
		sql = list + ", FOUND_ROWS(), ROW_COUNT() LIMIT 1"
	} else if err := c.SaveCounts(next); err != nil {
		return Result{}, err
	}
	r, err := c.query(sql)
	if width := len(r.Columns) - 2; isPlain && len(r.Rows) == 1 {
		c.keepCounts(r.Rows[0][width:])
		r.Columns, r.Rows[0] = r.Columns[:width], r.Rows[0][:width]
	}
	if err == nil && r.Reply.Err == nil && len(r.Rows) == 0 {
		err = wire.ErrMalformed
	}
	return r, err
}

// Afterwards runs a statement of the proxy's between the app's statement and its reply.
func (c *Conn) Afterwards(reply *Reply, sql string) (Result, error) {
	if err := c.SaveDiagnostics(reply); err != nil {
		return Result{}, err
	}
	return c.query(sql)
}

// The most bytes in a SIGNAL's message, and in one that clients have room for.
const signalledText, longestMessage = 128, 511

// Signal returns an error of the proxy's. The server raises it too, so that SHOW
// WARNINGS and ROW_COUNT() agree with it and show nothing of a guard.
func (c *Conn) Signal(code uint16, state, message string) (Reply, error) {
	c.Ran(sqlsyntax.Change)
	_, err := c.Exec(fmt.Sprintf("SIGNAL SQLSTATE '%s' SET MYSQL_ERRNO = %d, MESSAGE_TEXT = _utf8mb4 x'%x'", state, code, shorten(message, signalledText)))
	return Failure(code, state, c.Settings.Dialect.Encode(shorten(message, longestMessage))), err
}

func shorten(text string, limit int) string {
	if len(text) <= limit {
		return text
	}
	return strings.ToValidUTF8(text[:limit-3], "") + "..."
}

// InSchema runs f with another default database, if it is another.
func (c *Conn) InSchema(schema string, f func() (Reply, error)) (Reply, error) {
	current := c.Settings.Schema
	if schema == current || schema == "" || current == "" {
		return f()
	}
	use := func(name string) (Reply, error) {
		return c.Command(append([]byte{mysql.COM_INIT_DB}, c.Settings.Dialect.Encode(name)...)...)
	}
	if reply, err := use(schema); err != nil || reply.Err != nil {
		return reply, err
	}
	c.Settings.Schema = schema
	reply, err := f()
	c.Settings.Schema, reply = current, reply.Clone()
	if err != nil {
		return reply, err
	}
	back, err := use(current)
	if err == nil && back.Err != nil {
		err = back.Err
	}
	return reply, err
}
