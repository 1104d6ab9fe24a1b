package database

import (
	"context"
	"database/sql/driver"
	"errors"
	"fmt"
	"io"
	"net"
	"strings"
	"time"

	"github.com/go-sql-driver/mysql"

	"stockgate/internal/common/config"
)

// baseSQL makes a connection independent of the server's defaults.
const baseSQL = "SET NAMES utf8mb4 COLLATE utf8mb4_general_ci, autocommit = 1, sql_mode = 'STRICT_ALL_TABLES,NO_ENGINE_SUBSTITUTION', " +
	"sql_select_limit = 18446744073709551615, sql_safe_updates = 0, sql_quote_show_create = 1"

// driverConn is what the MySQL driver's connections can do.
type driverConn interface {
	driver.Conn
	driver.ExecerContext
	driver.QueryerContext
	driver.SessionResetter
	driver.Validator
}

// conn is one connection. It belongs to one goroutine at a time.
type conn struct {
	driver driverConn
	// loggedIn is when its login began, and server is the identity of the server that it reached.
	loggedIn time.Time
	server   string
	galera   bool
	state    sessionState
}

// IdentitySQL is a binary expression that differs between any two servers, even if
// one is a clone of the other. It needs no privilege.
func IdentitySQL(mariaDB bool) string {
	parts := "@@global.hostname, @@global.port, @@global.server_id, @@global.datadir"
	if !mariaDB {
		parts += ", @@global.server_uuid"
	}
	return "CAST(CONCAT_WS(X'20', " + parts + ") AS BINARY)"
}

// LogInAndQuit logs in on a socket whose greeting is yet to be read, and then closes it.
func LogInAndQuit(ctx context.Context, socket net.Conn, backend config.Backend) error {
	ctx, cancel := context.WithTimeout(ctx, loginTimeout)
	defer cancel()
	opened, err := handshake(ctx, backend, socket)
	if err != nil {
		return loginError(backend, err)
	}
	return opened.Close()
}

// connect dials the backend, logs in and asks which server it is.
func connect(ctx context.Context, backend config.Backend) (*conn, error) {
	c := &conn{loggedIn: time.Now()}
	var err error
	if c.driver, err = handshake(ctx, backend, nil); err != nil {
		return nil, loginError(backend, causeOf(ctx, err))
	}
	if err := c.setUp(ctx); err != nil {
		c.close()
		return nil, loginError(backend, causeOf(ctx, err))
	}
	return c, nil
}

// handshake logs in on socket, or dials the backend if that is nil.
func handshake(ctx context.Context, backend config.Backend, socket net.Conn) (driverConn, error) {
	options := mysql.NewConfig()
	options.Net, options.Addr, options.TLS = backend.Address.Network, backend.Address.Address, backend.TLS
	options.User, options.Passwd = backend.User, backend.Password
	options.Logger = &mysql.NopLogger{}
	if socket != nil {
		options.DialFunc = func(context.Context, string, string) (net.Conn, error) { return socket, nil }
	}
	connector, err := mysql.NewConnector(options)
	if err != nil {
		return nil, err
	}
	opened, err := connector.Connect(ctx)
	conn, _ := opened.(driverConn) // nil after an error
	return conn, err
}

// loginError leaves a failure to dial as it is, since that names the address already.
func loginError(backend config.Backend, err error) error {
	if failed, ok := errors.AsType[*net.OpError](err); ok && failed.Op == "dial" {
		return err
	}
	return fmt.Errorf("log in to %s as %q: %w", backend.Address.Address, backend.User, err)
}

func (c *conn) setUp(ctx context.Context) error {
	if _, err := c.exec(ctx, baseSQL); err != nil {
		return err
	}
	version, err := c.value(ctx, "VERSION()")
	if err != nil {
		return err
	}
	c.server, err = c.value(ctx, IdentitySQL(strings.Contains(version, "MariaDB")))
	if err != nil {
		return err
	}
	return c.followCluster(ctx)
}

func (c *conn) value(ctx context.Context, expression string) (string, error) {
	rows, err := c.query(ctx, "SELECT "+expression)
	if err != nil {
		return "", err
	}
	if len(rows) != 1 {
		return "", fmt.Errorf("SELECT %s gave %d rows", expression, len(rows))
	}
	return rows[0][0].Text, nil
}

func (c *conn) exec(ctx context.Context, statement string) (changed int64, err error) {
	result, err := c.driver.ExecContext(ctx, statement, nil)
	if err != nil {
		return 0, err
	}
	return result.RowsAffected()
}

func (c *conn) query(ctx context.Context, statement string) (all [][]Cell, err error) {
	rows, err := c.driver.QueryContext(ctx, statement, nil)
	if err != nil {
		return nil, err
	}
	defer rows.Close()
	values := make([]driver.Value, len(rows.Columns()))
	for {
		err := rows.Next(values)
		if errors.Is(err, io.EOF) {
			return all, nil
		}
		if err != nil {
			return nil, err
		}
		row := make([]Cell, len(values))
		for i, value := range values {
			row[i] = cellOf(value)
		}
		all = append(all, row)
	}
}

func cellOf(value driver.Value) Cell {
	switch value := value.(type) {
	case nil:
		return Cell{Null: true}
	case []byte:
		return Cell{Text: string(value)}
	default: // the driver parses integers and floats
		return Cell{Text: fmt.Sprint(value)}
	}
}

func (c *conn) close() { _ = c.driver.Close() } // the socket is closed even if COM_QUIT fails
