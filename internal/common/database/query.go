package database

import (
	"context"
	"database/sql"
	"errors"
	"net"
	"strconv"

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
func Query(ctx context.Context, db *sql.DB, statement string) (all [][]Cell, err error) {
	err = retry(ctx, db, func() error {
		rows, err := db.QueryContext(ctx, statement)
		if err == nil {
			all, err = readCells(rows)
		}
		return err
	})
	return all, err
}

// Exec is like Query, and returns the count of changed rows.
func Exec(ctx context.Context, db *sql.DB, statement string) (changed int64, err error) {
	err = retry(ctx, db, func() error {
		result, err := db.ExecContext(ctx, statement)
		if err == nil {
			changed, err = result.RowsAffected()
		}
		return err
	})
	return changed, err
}

func readCells(rows *sql.Rows) (all [][]Cell, err error) {
	defer rows.Close()
	names, err := rows.Columns()
	if err != nil {
		return nil, err
	}
	values := make([]sql.NullString, len(names))
	targets := make([]any, len(names)) // as Scan requires
	for i := range values {
		targets[i] = &values[i]
	}
	for rows.Next() {
		if err := rows.Scan(targets...); err != nil {
			return nil, err
		}
		row := make([]Cell, len(values))
		for i, value := range values {
			row[i] = Cell{value.String, !value.Valid}
		}
		all = append(all, row)
	}
	if err := rows.Err(); err != nil {
		return nil, err
	}
	return all, nil
}

// retry allows one failure for each idle connection. The driver notices one that the
// server has closed, but not one that a firewall or a failover has dropped in silence.
func retry(ctx context.Context, db *sql.DB, run func() error) error {
	for idle := db.Stats().Idle; ; idle-- {
		switch err := run(); {
		case err != nil && ctx.Err() != nil:
			return context.Cause(ctx)
		case idle == 0 || !connectionLost(err):
			return err
		}
	}
}

func connectionLost(err error) bool {
	switch Code(err) {
	case gomysql.ER_SERVER_SHUTDOWN, wire.MariaDBKilled, wire.MySQLIdledOut:
		return true
	}
	failed, ok := errors.AsType[*net.OpError](err)
	return ok && failed.Op != "dial" || errors.Is(err, mysql.ErrInvalidConn)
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
