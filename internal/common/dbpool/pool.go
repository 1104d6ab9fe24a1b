// Package dbpool keeps the proxy's own connections to the database, those
// that log in as backend.user.
package dbpool

import (
	"context"
	"errors"
	"sync"

	"github.com/go-mysql-org/go-mysql/mysql"

	"stockgate/internal/common/config"
)

// ErrClosed is what Query returns after Close.
var ErrClosed = errors.New("the connection pool is closed")

// sessionSQL makes a connection independent of the server's defaults.
const sessionSQL = "SET NAMES utf8mb4 COLLATE utf8mb4_general_ci, autocommit = 1, " +
	"sql_mode = 'STRICT_ALL_TABLES,NO_ENGINE_SUBSTITUTION', sql_select_limit = 18446744073709551615, sql_safe_updates = 0"

// Pool is a bounded set of connections, dialed when first needed. Each uses
// utf8mb4, autocommit, a strict sql_mode and no default database. A Pool is
// safe for concurrent use.
type Pool struct {
	backend config.Backend
	setup   []string
	slots   chan struct{} // one token for each statement in flight

	mu     sync.Mutex
	idle   []*conn
	closed bool
}

// New returns a pool of at most size connections, each of which first runs initSQL.
func New(backend config.Backend, size int, initSQL ...string) *Pool {
	return &Pool{
		backend: backend,
		setup:   append([]string{sessionSQL}, initSQL...),
		slots:   make(chan struct{}, size),
	}
}

// Query runs one statement and returns its rows or its count of changed rows.
// It returns as soon as ctx ends, whether queueing, dialing or waiting for the
// answer. Code tells the server's errors apart.
//
// If a connection that lay idle turns out to be dead, the statement is sent
// again on a new one, so it must be safe to run twice.
func (p *Pool) Query(ctx context.Context, sql string) (*mysql.Result, error) {
	select {
	case p.slots <- struct{}{}:
		defer func() { <-p.slots }()
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
	if ctx.Err() != nil {
		return nil, context.Cause(ctx)
	}
	c, err := p.takeIdle()
	if err != nil {
		return nil, err
	}
	if c != nil {
		result, err := p.run(ctx, c, sql)
		if !connectionFailed(err) || ctx.Err() != nil {
			return result, err
		}
	}
	if c, err = dial(ctx, p.backend, p.setup); err != nil {
		return nil, err
	}
	return p.run(ctx, c, sql)
}

// Close ends the idle connections now, and the others as their statements return.
func (p *Pool) Close() {
	p.mu.Lock()
	idle := p.idle
	p.idle, p.closed = nil, true
	p.mu.Unlock()
	for _, c := range idle {
		c.quit()
	}
}

// takeIdle returns the connection used last, or nil if none is idle.
func (p *Pool) takeIdle() (*conn, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.closed {
		return nil, ErrClosed
	}
	var c *conn
	if last := len(p.idle) - 1; last >= 0 {
		c, p.idle = p.idle[last], p.idle[:last]
	}
	return c, nil
}

// run executes sql and then keeps c or disposes of it.
func (p *Pool) run(ctx context.Context, c *conn, sql string) (*mysql.Result, error) {
	result, usable, err := c.execute(ctx, sql)
	if usable && !p.keep(c) {
		c.quit()
	}
	return result, err
}

func (p *Pool) keep(c *conn) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	if !p.closed {
		p.idle = append(p.idle, c)
	}
	return !p.closed
}
