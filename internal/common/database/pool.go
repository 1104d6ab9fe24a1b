// Package database has the proxy's own connections, those that log in as
// backend.user, and runs statements on them.
package database

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"stockgate/internal/common/config"
)

// ErrBusy is wrapped by the error of a statement that gave up before it had a connection.
var ErrBusy = errors.New("no connection to the database came free")

var errClosed = errors.New("the pool of connections is closed")

// Pool runs statements under one Session, on connections that it shares with the pools that With makes.
//
//   - There are never more connections than its size. Callers wait for one in the order that they came.
//   - One login runs at a time. While the server refuses logins, callers share the connections that exist.
//   - Connections that the load has not needed lately are closed, down to two.
//   - All connections lead to the server that the latest login reached.
type Pool struct {
	shared  *connections
	session Session
}

// connections is what the pools of one Open share.
type connections struct {
	backend config.Backend
	size    int
	// running ends at Close.
	running context.Context
	stop    context.CancelFunc

	mu sync.Mutex
	// changed is signalled by dispatch, once the pool is closed.
	changed sync.Cond
	// idle has the most recently used connection last.
	idle []*conn
	// busy counts the connections that callers have, and bulk those of them that are in a Bulk session.
	busy, bulk int
	// closing counts the connections that are being closed, which still take up a place.
	closing int
	waiters []*waiter
	// returns counts the times that a working connection has come back.
	returns atomic.Uint64
	// server is the identity that the latest login found, and loggedIn is when that login began.
	server   string
	loggedIn time.Time
	logins   logins
	trim     trimmer
}

// waiter is a caller that has no connection yet.
type waiter struct {
	session Session
	// settled is closed when conn or err is set.
	settled chan struct{}
	conn    *conn
	err     error
}

func (w *waiter) fail(err error) {
	w.err = err
	close(w.settled)
}

// Open returns a pool of at most size connections, which log in when first needed. Each uses
// utf8mb4, autocommit, a strict sql_mode and no default database. The caller must Close it.
func Open(backend config.Backend, size int) *Pool {
	c := &connections{backend: backend, size: size, trim: trimmer{period: trimPeriod}}
	c.running, c.stop = context.WithCancel(context.Background())
	c.changed.L = &c.mu
	return &Pool{shared: c}
}

// With returns a pool on the same connections, whose statements run under session alone.
func (p *Pool) With(session Session) *Pool {
	return &Pool{shared: p.shared, session: session}
}

// Connections counts those that are open now.
func (p *Pool) Connections() int {
	p.shared.mu.Lock()
	defer p.shared.mu.Unlock()
	return p.shared.usable() + p.shared.closing
}

// Close ends the connections, for every pool that shares them. A busy one ends when its statement does.
func (p *Pool) Close() {
	c := p.shared
	c.mu.Lock()
	defer c.mu.Unlock()
	c.stop()
	c.dispatch()
	c.closeIdle(len(c.idle))
	for c.closing > 0 || c.logins.running {
		c.changed.Wait()
	}
}

// take waits for a connection, which the caller must give back.
func (c *connections) take(ctx context.Context, session Session) (*conn, error) {
	w := &waiter{session: session, settled: make(chan struct{})}
	c.mu.Lock()
	c.waiters = append(c.waiters, w)
	c.dispatch()
	returns := c.returns.Load()
	c.mu.Unlock()
	var patience <-chan time.Time
	for {
		if session.Timeout > 0 {
			patience = time.After(session.Timeout)
		}
		select {
		case <-w.settled:
			return w.conn, w.err
		case <-ctx.Done():
			c.leave(w, context.Cause(ctx))
		case <-patience:
			before := returns
			returns = c.returns.Load()
			if returns == before {
				c.leave(w, session.timedOut())
			}
		}
	}
}

// leave ends a wait, unless it has been settled in the meantime.
func (c *connections) leave(w *waiter, cause error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	place := slices.Index(c.waiters, w)
	if place < 0 {
		return
	}
	c.waiters = slices.Delete(c.waiters, place, place+1)
	err := fmt.Errorf("%w: %w", ErrBusy, cause)
	if c.logins.refusal != nil {
		err = fmt.Errorf("%w; %w", err, c.logins.refusal)
	}
	w.fail(err)
}

// giveBack takes a connection from its caller, and closes it unless keep is set.
func (c *connections) giveBack(used *conn, session Session, keep bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.busy--
	if session.Bulk {
		c.bulk--
	}
	if keep && used.server == c.server && c.running.Err() == nil {
		c.returns.Add(1)
		c.idle = append(c.idle, used)
	} else {
		c.discard(used)
	}
	c.dispatch()
}

// The methods from here on need mu held.

func (c *connections) usable() int { return len(c.idle) + c.busy }

// dispatch follows every change. It gives idle connections to the waiters in order, and starts a login if one is left out.
func (c *connections) dispatch() {
	if c.running.Err() != nil {
		c.failWaiters(errClosed)
		c.changed.Broadcast()
		return
	}
	c.waiters = slices.DeleteFunc(c.waiters, c.serve)
}

// serve reports whether the waiter got a connection.
func (c *connections) serve(w *waiter) bool {
	if w.session.Bulk && c.bulk >= bulkShare(c.size) {
		return false
	}
	chosen := c.choose(w.session)
	if chosen < 0 {
		c.startLogin(w.session)
		return false
	}
	w.conn = c.idle[chosen]
	c.idle = slices.Delete(c.idle, chosen, chosen+1)
	c.busy++
	if w.session.Bulk {
		c.bulk++
	}
	c.trim.peak = max(c.trim.peak, c.busy)
	close(w.settled)
	return true
}

// bulkShare is how many of so many connections Bulk sessions may have.
func bulkShare(connections int) int { return max(connections-2, 1) }

// choose returns the place of the best idle connection for a session, or -1.
func (c *connections) choose(session Session) int {
	if session.Bulk && c.logins.refusal != nil && c.bulk >= bulkShare(c.usable()) {
		return -1
	}
	wanted, best := session.state(), -1
	for i, candidate := range slices.Backward(c.idle) {
		if candidate.loggedIn.Before(session.Since) && !c.logins.full() {
			continue
		}
		if candidate.state == wanted {
			return i
		}
		best = max(best, i)
	}
	return best
}

func (c *connections) failWaiters(err error) {
	for _, w := range c.waiters {
		w.fail(err)
	}
	c.waiters = nil
}

// closeIdle closes the n idle connections that have been unused for longest.
func (c *connections) closeIdle(n int) {
	for _, unused := range c.idle[:n] {
		c.discard(unused)
	}
	c.idle = slices.Delete(c.idle, 0, n)
}

// discard closes a connection that is neither idle nor busy. That makes room in the server, so logins resume.
func (c *connections) discard(old *conn) {
	c.closing++
	go func() {
		old.close()
		c.mu.Lock()
		defer c.mu.Unlock()
		c.closing--
		c.logins.resumeAt = time.Time{}
		c.dispatch()
	}()
}
