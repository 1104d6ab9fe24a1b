package database

import (
	"context"
	"database/sql/driver"
	"errors"
	"fmt"
	"net"
	"strconv"
	"time"

	gomysql "github.com/go-mysql-org/go-mysql/mysql"
	"github.com/go-sql-driver/mysql"

	"stockgate/internal/serving/wire"
)

// Cell is one value of a result. Its Text is empty for NULL.
type Cell struct {
	Text string
	Null bool
}

// Int is 0 for NULL, and for text that is no integer.
func (c Cell) Int() int64 {
	n, _ := strconv.ParseInt(c.Text, 10, 64)
	return n
}

// Query returns all the rows of a statement. It returns as soon as ctx ends, with
// the cause. If a connection that lay idle turns out to be dead, the statement is
// sent again on another, so it must be safe to run twice.
func Query(ctx context.Context, pool *Pool, statement string) (all [][]Cell, err error) {
	err = pool.run(ctx, func(ctx context.Context, c *conn) (err error) {
		all, err = c.query(ctx, statement)
		return err
	})
	return all, err
}

// Exec is like Query, and returns the count of changed rows.
func Exec(ctx context.Context, pool *Pool, statement string) (changed int64, err error) {
	err = pool.run(ctx, func(ctx context.Context, c *conn) (err error) {
		changed, err = c.exec(ctx, statement)
		return err
	})
	return changed, err
}

// run sends a statement, and again if the fault may lie with a connection that is older than the call.
// A firewall may have dropped that in silence, or it may lead to a primary that has since been demoted.
func (p *Pool) run(ctx context.Context, send func(context.Context, *conn) error) error {
	began, session := time.Now(), p.session
	if session.Since.After(began) {
		session.Since = began
	}
	for {
		if ctx.Err() != nil {
			return fmt.Errorf("%w: %w", ErrBusy, context.Cause(ctx))
		}
		c, err := p.shared.take(ctx, session)
		if err != nil {
			return err
		}
		err = c.runIn(ctx, session, send)
		old := c.loggedIn.Before(began)
		demoted := old && takesNoWrites(err)
		lost := connectionLost(err)
		p.shared.giveBack(c, session, c.driver.IsValid() && !lost && !demoted)
		if demoted {
			session.Since = began
		} else if !old || !lost {
			return err
		}
	}
}

// causeOf replaces the error of a call that ctx has cut short.
func causeOf(ctx context.Context, err error) error {
	if err != nil && ctx.Err() != nil {
		return context.Cause(ctx)
	}
	return err
}

// takesNoWrites is true for a read-only server, and for a Galera node that has left its cluster.
func takesNoWrites(err error) bool {
	const readOnlyMode = 1836
	switch Code(err) {
	case gomysql.ER_OPTION_PREVENTS_STATEMENT, readOnlyMode, gomysql.ER_UNKNOWN_COM_ERROR:
		return true
	}
	return false
}

func connectionLost(err error) bool {
	switch Code(err) {
	case gomysql.ER_SERVER_SHUTDOWN, wire.MariaDBKilled, wire.MySQLIdledOut:
		return true
	}
	_, broken := errors.AsType[*net.OpError](err)
	return broken || errors.Is(err, mysql.ErrInvalidConn) || errors.Is(err, driver.ErrBadConn)
}

// Code returns the server's number for err, or 0 if err is not the server's answer.
func Code(err error) uint16 {
	if answer, ok := errors.AsType[*mysql.MySQLError](err); ok {
		return answer.Number
	}
	return 0
}

// Message returns the server's words for err, or "" if err is not the server's answer.
func Message(err error) string {
	if answer, ok := errors.AsType[*mysql.MySQLError](err); ok {
		return answer.Message
	}
	return ""
}
