package database

import (
	"context"
	"fmt"
	"slices"
	"time"

	gomysql "github.com/go-mysql-org/go-mysql/mysql"
)

const (
	// loginTimeout bounds a login, since one that hung would keep all others from starting.
	loginTimeout = 5 * time.Second

	// The pause after a refused login doubles from firstPause. It stays shorter while the pool has no connection.
	firstPause      = 50 * time.Millisecond
	longestPause    = 5 * time.Second
	longestIfNoConn = time.Second
)

// logins is how a pool's attempts to add a connection stand.
type logins struct {
	running bool
	// refusal is the error of the latest login, if that failed and the callers went on waiting.
	refusal  error
	pause    time.Duration
	resumeAt time.Time
}

func (l *logins) paused() bool { return time.Now().Before(l.resumeAt) }

// full reports that the server has just said that it has no room.
func (l *logins) full() bool { return l.paused() && isFull(l.refusal) }

// startLogin adds a connection for a session that no idle one suits, if it may. It needs mu held.
func (c *connections) startLogin(session Session) {
	if c.logins.running || c.logins.paused() {
		return
	}
	if c.usable()+c.closing < c.size {
		c.logins.running = true
		go c.logIn(session.Since)
	} else if c.closing == 0 {
		c.closeOneBefore(session.Since)
	}
}

// closeOneBefore closes an idle connection that logged in before a time, if there is one. It needs mu held.
func (c *connections) closeOneBefore(since time.Time) {
	place := slices.IndexFunc(c.idle, func(idle *conn) bool { return idle.loggedIn.Before(since) })
	if place >= 0 {
		c.discard(c.idle[place])
		c.idle = slices.Delete(c.idle, place, place+1)
	}
}

// logIn adds a connection. It takes the place of an idle one from before since, unless the pool is small.
func (c *connections) logIn(since time.Time) {
	ctx, cancel := context.WithTimeoutCause(c.running, loginTimeout, fmt.Errorf("no answer within %v", loginTimeout))
	defer cancel()
	fresh, err := connect(ctx, c.backend)

	c.mu.Lock()
	defer c.mu.Unlock()
	c.logins.running = false
	switch {
	case err != nil:
		c.loginFailed(err)
	case c.running.Err() != nil:
		c.discard(fresh)
	default:
		c.add(fresh, since)
	}
	c.dispatch()
}

// add needs mu held.
func (c *connections) add(fresh *conn, since time.Time) {
	c.logins = logins{}
	c.loggedIn = fresh.loggedIn
	if fresh.server != c.server {
		c.server = fresh.server
		c.closeIdle(len(c.idle)) // the busy ones are closed when they come back
	}
	c.idle = append(c.idle, fresh)
	if c.usable() > keptIdle {
		c.closeOneBefore(since)
	}
	c.scheduleTrim()
}

// loginFailed lets the callers wait if there is anything to wait for. It needs mu held.
func (c *connections) loginFailed(err error) {
	if c.usable() == 0 && !isFull(err) {
		c.logins = logins{}
		c.failWaiters(err)
		return
	}
	if !isFull(err) {
		c.failThoseWhoNeedALogin(err)
	}
	longest := longestPause
	if c.usable() == 0 {
		longest = longestIfNoConn
	}
	c.logins.refusal = err
	c.logins.pause = min(max(2*c.logins.pause, firstPause), longest)
	c.logins.resumeAt = time.Now().Add(c.logins.pause)
	time.AfterFunc(c.logins.pause, func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		c.dispatch()
	})
}

// failThoseWhoNeedALogin ends the waits that no connection of the pool's is new enough for. It needs mu held.
func (c *connections) failThoseWhoNeedALogin(err error) {
	var others []*waiter
	for _, w := range c.waiters {
		if c.loggedIn.Before(w.session.Since) {
			w.fail(err)
		} else {
			others = append(others, w)
		}
	}
	c.waiters = others
}

// isFull is true if the server, or the account, has no room for another connection.
func isFull(err error) bool {
	switch Code(err) {
	case gomysql.ER_CON_COUNT_ERROR, gomysql.ER_TOO_MANY_USER_CONNECTIONS, gomysql.ER_USER_LIMIT_REACHED, gomysql.ER_CANT_CREATE_THREAD:
		return true
	}
	return false
}
