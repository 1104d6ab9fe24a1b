// Package database opens the proxy's own connections, those that log in as
// backend.user, and runs statements on them.
package database

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"fmt"
	"net"
	"time"

	"github.com/go-sql-driver/mysql"

	"stockgate/internal/common/config"
)

// sessionSQL makes a connection independent of the server's defaults.
const sessionSQL = "SET NAMES utf8mb4 COLLATE utf8mb4_general_ci, autocommit = 1, " +
	"sql_mode = 'STRICT_ALL_TABLES,NO_ENGINE_SUBSTITUTION', sql_select_limit = 18446744073709551615, sql_safe_updates = 0"

// loginTimeout bounds a login that has no deadline. database/sql starts such logins
// in the background, and one that hung would keep its place in the pool for ever.
const loginTimeout = 5 * time.Second

// Open returns a pool of at most size connections, dialed when first needed. Each uses
// utf8mb4, autocommit, a strict sql_mode and no default database, and first runs setup.
func Open(backend config.Backend, size int, setup ...string) *sql.DB {
	db := sql.OpenDB(connector{backend: backend, setup: append([]string{sessionSQL}, setup...)})
	db.SetMaxOpenConns(size)
	db.SetMaxIdleConns(size)
	return db
}

// LogInAndQuit logs in on a socket whose greeting is yet to be read, and then closes it.
func LogInAndQuit(ctx context.Context, socket net.Conn, backend config.Backend) error {
	conn, err := connector{backend: backend, socket: socket}.Connect(ctx)
	if err != nil {
		return err
	}
	return conn.Close()
}

// connector dials the backend, unless it has a socket.
type connector struct {
	backend config.Backend
	setup   []string
	socket  net.Conn
}

func (connector) Driver() driver.Driver { return mysql.MySQLDriver{} }

func (c connector) Connect(ctx context.Context) (driver.Conn, error) {
	if _, bounded := ctx.Deadline(); !bounded {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, loginTimeout)
		defer cancel()
	}
	conn, err := c.logIn(ctx)
	if failed, ok := errors.AsType[*net.OpError](err); err == nil || ok && failed.Op == "dial" {
		return conn, err
	}
	return nil, fmt.Errorf("log in to %s as %q: %w", c.backend.Address.Address, c.backend.User, err)
}

func (c connector) logIn(ctx context.Context) (driver.Conn, error) {
	options := mysql.NewConfig()
	options.Net, options.Addr, options.TLS = c.backend.Address.Network, c.backend.Address.Address, c.backend.TLS
	options.User, options.Passwd = c.backend.User, c.backend.Password
	options.Logger = &mysql.NopLogger{}
	if c.socket != nil {
		options.DialFunc = func(context.Context, string, string) (net.Conn, error) { return c.socket, nil }
	}
	plain, err := mysql.NewConnector(options)
	if err != nil {
		return nil, err
	}
	conn, err := plain.Connect(ctx)
	if err != nil {
		return nil, err
	}
	for _, statement := range c.setup {
		if _, err := conn.(driver.ExecerContext).ExecContext(ctx, statement, nil); err != nil {
			_ = conn.Close()
			return nil, err
		}
	}
	return conn, nil
}
