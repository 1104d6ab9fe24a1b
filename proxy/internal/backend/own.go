package backend

import (
	"bytes"
	"cmp"
	"errors"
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
	wire.OK
}

func (r *Result) addColumn(packet []byte) error {
	column, err := wire.ParseColumn(packet)
	r.Columns = append(r.Columns, column)
	return err
}

// Command sends a command of the proxy's own and keeps only the final packet of its reply.
func (c *Conn) Command(command ...byte) (Reply, error) {
	if err := c.Send(command); err != nil {
		return Reply{}, err
	}
	return c.Discard()
}

// AllowMulti turns the server's acceptance of several statements in one command on or off.
func (c *Conn) AllowMulti(on bool) error {
	option := byte(mysql.MYSQL_OPTION_MULTI_STATEMENTS_OFF)
	if on {
		option = mysql.MYSQL_OPTION_MULTI_STATEMENTS_ON
	}
	_, err := c.Command(mysql.COM_SET_OPTION, option, 0)
	return Fatal(err)
}

// Discard reads the reply to a command that has been sent, and keeps only its final packet.
func (c *Conn) Discard() (Reply, error) {
	return c.Consume(func(wire.Part, []byte) error { return nil })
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
	return c.Gather()
}

// Gather reads the reply to a command that has been sent.
func (c *Conn) Gather() (r Result, err error) {
	end, err := c.Consume(func(part wire.Part, packet []byte) error {
		switch part {
		case wire.PartColumn:
			return r.addColumn(packet)
		case wire.PartRow:
			rows := wire.Rows{Columns: r.Columns, Binary: c.sent == mysql.COM_STMT_EXECUTE, Keep: len(r.Columns)}
			cells, _, err := rows.Decode(bytes.Clone(packet), nil, nil)
			r.Rows = append(r.Rows, cells)
			return err
		}
		return nil
	})
	r.OK = end.OK
	return r, err
}

// Ask runs a SELECT of one row ahead of the app's statement.
func (c *Conn) Ask(next Statement, sql string) (Result, error) {
	if !hasRoomForCounts(sql) {
		if err := c.SaveCounts(next); err != nil {
			return Result{}, err
		}
	}
	sql, read := c.question(next, sql)
	if err := c.SendQuery([]byte(sql)); err != nil {
		return Result{}, err
	}
	return read()
}

const oneRow = " LIMIT 1"

func hasRoomForCounts(sql string) bool {
	return strings.HasSuffix(sql, oneRow) && !strings.Contains(sql, " FROM ")
}

// question returns a SELECT of one row as it is to be sent, and what reads its reply. Counts that are yet to be saved come in the same statement.
func (c *Conn) question(next Statement, sql string) (string, func() (Result, error)) {
	withCounts := hasRoomForCounts(sql) && c.NeedsCounts(next)
	if withCounts {
		sql = strings.TrimSuffix(sql, oneRow) + ", FOUND_ROWS(), ROW_COUNT()" + oneRow
	}
	return sql, func() (Result, error) {
		r, err := c.Gather()
		if width := len(r.Columns) - 2; withCounts && len(r.Rows) == 1 {
			c.keepCounts(r.Rows[0][width:])
			r.Columns, r.Rows[0] = r.Columns[:width], r.Rows[0][:width]
		}
		if err == nil && len(r.Rows) == 0 {
			err = wire.ErrMalformed
		}
		return r, err
	}
}

// Afterwards runs a statement of the proxy's between the app's statement and its reply.
func (c *Conn) Afterwards(reply *Reply, failure error, sql string) (Result, error) {
	if err := c.SaveDiagnostics(reply, failure); err != nil {
		return Result{}, err
	}
	return c.query(sql)
}

// The most bytes in a SIGNAL's message, and in one that clients have room for.
const signalledText, longestMessage = 128, 511

// Signal returns an error of the proxy's. The server raises it too, so that SHOW
// WARNINGS and ROW_COUNT() agree with it and show nothing of a guard.
func (c *Conn) Signal(code uint16, state, message string) error {
	c.Ran(sqlsyntax.Change)
	_, err := c.Exec(fmt.Sprintf("SIGNAL SQLSTATE '%s' SET MYSQL_ERRNO = %d, MESSAGE_TEXT = _utf8mb4 x'%x'", state, code, shorten(message, signalledText)))
	return cmp.Or[error](Fatal(err), Fail(code, state, c.Dialect.Encode(shorten(message, longestMessage))))
}

func shorten(text string, limit int) string {
	if len(text) <= limit {
		return text
	}
	return strings.ToValidUTF8(text[:limit-3], "") + "..."
}

// InSchema runs f with another default database, if it is another. F must clone a reply that it keeps.
func (c *Conn) InSchema(schema string, f func() error) error {
	current := c.Schema
	if schema == current || schema == "" || current == "" {
		return f()
	}
	if err := c.use(schema); err != nil {
		return err
	}
	err := f()
	if Fatal(err) == nil && c.use(current) != nil {
		return errors.New("the default database could not be set back")
	}
	return err
}

func (c *Conn) use(schema string) error {
	_, err := c.Command(append([]byte{mysql.COM_INIT_DB}, c.Dialect.Encode(schema)...)...)
	if err == nil {
		c.Schema = schema
	}
	return err
}
