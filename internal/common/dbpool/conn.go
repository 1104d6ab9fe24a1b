package dbpool

import (
	"context"
	"errors"
	"fmt"
	"net"
	"time"

	"github.com/go-mysql-org/go-mysql/client"
	"github.com/go-mysql-org/go-mysql/mysql"

	"stockgate/internal/common/config"
	"stockgate/internal/serving/wire"
)

// Code returns the server's number for err, or 0 if err is not the server's answer.
func Code(err error) uint16 {
	if answer, ok := errors.AsType[*mysql.MyError](err); ok {
		return answer.Code
	}
	return 0
}

// connectionFailed tells a dead connection from a statement that was refused.
func connectionFailed(err error) bool {
	switch Code(err) {
	case 0:
		return err != nil
	case mysql.ER_SERVER_SHUTDOWN, wire.MariaDBKilled, wire.MySQLIdledOut:
		return true
	}
	return false
}

// conn is a logged-in connection. go-mysql takes no context, so closing the
// socket under it is how a call is interrupted.
type conn struct {
	socket net.Conn
	client *client.Conn
}

func dial(ctx context.Context, backend config.Backend, setup []string) (*conn, error) {
	socket, err := new(net.Dialer).DialContext(ctx, backend.Address.Network, backend.Address.Address)
	if err != nil {
		return nil, err
	}
	c := &conn{socket: socket}
	stop := context.AfterFunc(ctx, c.drop)
	err = c.logIn(ctx, backend, setup)
	if !stop() {
		err = context.Cause(ctx)
	}
	if err != nil {
		c.drop()
		return nil, fmt.Errorf("log in to %s as %q: %w", backend.Address.Address, backend.User, err)
	}
	return c, nil
}

func (c *conn) logIn(ctx context.Context, backend config.Backend, setup []string) (err error) {
	c.client, err = LogIn(ctx, c.socket, backend)
	for i := 0; err == nil && i < len(setup); i++ {
		_, err = c.client.Execute(setup[i])
	}
	return err
}

// LogIn logs in as backend.user on a socket whose greeting is yet to be read.
// To interrupt it, close the socket.
func LogIn(ctx context.Context, socket net.Conn, backend config.Backend) (*client.Conn, error) {
	if backend.TLS == nil {
		socket = &nonceTrimmer{Conn: socket}
	}
	own, err := client.ConnectWithDialer(ctx, backend.Address.Network, backend.Address.Address,
		backend.User, backend.Password, "",
		func(context.Context, string, string) (net.Conn, error) { return socket, nil },
		func(options *client.Conn) error {
			options.SetTLSConfig(backend.TLS)
			return options.SetCollation("utf8mb4_general_ci")
		})
	if answer, ok := errors.AsType[*mysql.MyError](err); ok {
		return nil, answer // without the names of go-mysql's functions
	}
	return own, err
}

// execute runs sql. The connection has been closed unless usable is true.
func (c *conn) execute(ctx context.Context, sql string) (result *mysql.Result, usable bool, err error) {
	stop := context.AfterFunc(ctx, c.drop)
	result, err = c.client.Execute(sql)
	interrupted := !stop()
	if interrupted && err != nil {
		err = context.Cause(ctx)
	}
	if interrupted || connectionFailed(err) {
		c.drop()
		return result, false, err
	}
	return result, true, err
}

// quit says goodbye, so that the server does not log an aborted connection.
func (c *conn) quit() {
	_ = c.socket.SetDeadline(time.Now().Add(time.Second))
	_ = c.client.Quit()
	c.drop()
}

func (c *conn) drop() { _ = c.socket.Close() }
