package database

import (
	"context"
	"fmt"
	"strconv"
	"strings"
	"time"
)

// Session is what a statement needs of its connection. The zero value reads committed rows.
type Session struct {
	// Uncommitted asks for READ UNCOMMITTED.
	Uncommitted bool
	// Writes asks for REPEATABLE READ. With binlog_format = STATEMENT, the server refuses writes at any lower level.
	Writes bool
	// ReadOnly makes the server refuse any write.
	ReadOnly bool
	// TimeZone is the server's default if empty.
	TimeZone string
	// LockWait is lock_wait_timeout and innodb_lock_wait_timeout, rounded up to seconds. 0 is the server's default.
	LockWait time.Duration

	// Since asks for a connection that logged in after this time. Only a new login sees new global
	// grants, or a new server behind the address. While the server or the account is full, an older one serves.
	Since time.Time
	// Bulk is for statements that may be slow. Together they leave two connections for the others, or one in a pool of two.
	Bulk bool
	// Timeout, if set, bounds a statement from when it has its connection. It also ends a wait in
	// which no connection has come back for that long, so a line that moves is never a failure.
	Timeout time.Duration
}

func (s Session) timedOut() error {
	return fmt.Errorf("no answer within %v: %w", s.Timeout, context.DeadlineExceeded)
}

// sessionState is the part of a Session that the server keeps. Its zero value is a new connection's.
type sessionState struct {
	// transaction is the text after SET SESSION TRANSACTION.
	transaction string
	timeZone    string
	lockWait    time.Duration
}

func (s Session) state() sessionState {
	level, access := "READ COMMITTED", "READ WRITE"
	if s.Uncommitted {
		level = "READ UNCOMMITTED"
	} else if s.Writes {
		level = "REPEATABLE READ"
	}
	if s.ReadOnly {
		access = "READ ONLY"
	}
	return sessionState{transaction: "ISOLATION LEVEL " + level + ", " + access, timeZone: s.TimeZone, lockWait: s.LockWait}
}

// runIn puts the connection into a session, and sends a statement.
func (c *conn) runIn(ctx context.Context, session Session, send func(context.Context, *conn) error) error {
	if session.Timeout > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeoutCause(ctx, session.Timeout, session.timedOut())
		defer cancel()
	}
	// This sends nothing. It notices a socket that the server has closed.
	if err := c.driver.ResetSession(ctx); err != nil {
		return err
	}
	if err := c.change(ctx, session.state()); err != nil {
		return causeOf(ctx, err)
	}
	return causeOf(ctx, send(ctx, c))
}

// change sends the SETs that differ. A SET that fails changes nothing.
func (c *conn) change(ctx context.Context, wanted sessionState) error {
	if c.state.transaction != wanted.transaction {
		if _, err := c.exec(ctx, "SET SESSION TRANSACTION "+wanted.transaction); err != nil {
			return err
		}
		c.state.transaction = wanted.transaction
	}
	assignments := wanted.assignmentsFrom(c.state)
	if len(assignments) == 0 {
		return nil
	}
	if _, err := c.exec(ctx, "SET "+strings.Join(assignments, ", ")); err != nil {
		return err
	}
	c.state = wanted
	return nil
}

func (s sessionState) assignmentsFrom(old sessionState) (assignments []string) {
	if s.timeZone != old.timeZone {
		zone := "DEFAULT"
		if s.timeZone != "" {
			zone = Text(s.timeZone)
		}
		assignments = append(assignments, "time_zone = "+zone)
	}
	if s.lockWait != old.lockWait {
		seconds := "DEFAULT"
		if s.lockWait > 0 {
			seconds = strconv.FormatInt(int64((s.lockWait+time.Second-1)/time.Second), 10)
		}
		assignments = append(assignments, "lock_wait_timeout = "+seconds, "innodb_lock_wait_timeout = "+seconds)
	}
	return assignments
}
