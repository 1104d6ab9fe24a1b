package proxy

import (
	"bufio"
	"context"
	"errors"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/go-mysql-org/go-mysql/mysql"

	"stockgate/internal/serving/wire"
	"stockgate/proxy/internal/backend"
)

// A connection has one goroutine, which blocks on one thing at a time. Only a
// pause longer than this starts others to watch its legs, so busy connections never pay for that.
const watchAfter = 100 * time.Millisecond

var (
	errDrained     = errors.New("the proxy is shutting down")
	errClientLeft  = errors.New("the client left")
	errServerLeft  = errors.New("the server closed the connection")
	errInterrupted = backend.Fail(mysql.ER_QUERY_INTERRUPTED, "70100", "Query execution was interrupted")
)

// longAgo is a deadline that ends a read at once.
var longAgo = time.Unix(1, 0)

// watch calls event if the leg ends or, unless it waits for the end only, has
// data. It consumes nothing. The leg is the caller's again once stop returns.
func watch(leg *wire.Conn, endOnly bool, event func()) (stop func()) {
	done := make(chan struct{})
	go func() {
		defer close(done)
		err := leg.Await(1)
		for endOnly && err == nil {
			err = leg.Await(leg.Buffered() + 1)
		}
		if !errors.Is(err, os.ErrDeadlineExceeded) && !errors.Is(err, bufio.ErrBufferFull) {
			event()
		}
	}()
	return func() {
		// A deadline fails only on a closed leg, whose read has ended anyway.
		_ = leg.SetReadDeadline(longAgo)
		<-done
		_ = leg.SetReadDeadline(time.Time{})
	}
}

// awaitCommand returns once the client has sent something.
func (c *conn) awaitCommand() error {
	if c.drained() {
		return errDrained
	}
	if c.Client.Buffered() > 0 {
		return nil
	}
	since := time.Now()
	_ = c.Client.SetReadDeadline(since.Add(watchAfter)) // a closed leg fails the read too
	err := c.Client.Await(1)
	_ = c.Client.SetReadDeadline(time.Time{})
	if errors.Is(err, os.ErrDeadlineExceeded) {
		return c.idle(since)
	}
	return err
}

// drained reports whether a drain has begun, and need not wait for the connection.
func (c *conn) drained() bool {
	drain := c.server.drain
	return drain.Begun() && !c.txn.Active() && !c.txn.involved() && !c.engine.Busy(drain.Began())
}

// idle waits for a command while it minds the server, a drain and the row locks that the proxy added.
func (c *conn) idle(since time.Time) error {
	for {
		var until time.Time
		drain := c.server.drain.Accepting
		if c.server.drain.Begun() {
			drain, until = context.Background(), time.Now().Add(watchAfter)
		} else if c.txn.Active() {
			until = time.Now().Add(max(watchAfter, c.rules.cfg.Locks.Wait-time.Since(since)))
		}
		switch serverSpoke, err := c.awaitEither(drain, until); {
		case !errors.Is(err, os.ErrDeadlineExceeded):
			return err
		case serverSpoke:
			return c.relayFarewell()
		}
		if c.drained() {
			return errDrained
		}
		if time.Since(since) > c.rules.cfg.Locks.Wait {
			if refusal := c.engine.Evict(); refusal != nil {
				if err := c.txn.enforce(refusal); err != nil {
					return err
				}
			}
		}
	}
}

// awaitEither waits for the client. That ends with os.ErrDeadlineExceeded at a time, unless it is zero, or with ctx, or if the server speaks or leaves.
func (c *conn) awaitEither(ctx context.Context, until time.Time) (serverSpoke bool, err error) {
	wake, woken := func() { _ = c.Client.SetReadDeadline(longAgo) }, make(chan struct{})
	_ = c.Client.SetReadDeadline(until) // a closed leg fails the read too
	stopWaking := context.AfterFunc(ctx, func() {
		wake()
		close(woken)
	})
	stopWatching := watch(c.Backend, false, func() {
		serverSpoke = true
		wake()
	})
	err = c.Client.Await(1)
	stopWatching()
	if !stopWaking() {
		<-woken
	}
	_ = c.Client.SetReadDeadline(time.Time{})
	return serverSpoke, err
}

// relayFarewell passes on what a server says unasked before it closes, such as error 4031.
func (c *conn) relayFarewell() error {
	const longest = 64 << 10
	packet, err := c.Backend.ReadPacket(nil, longest)
	if err == nil {
		c.Client.Seq = c.Backend.Seq - 1
		err = c.Client.Send(packet)
	}
	return errors.Join(errServerLeft, err)
}

// waits is how a connection blocks in one of the proxy's queues.
type waits struct {
	client, server *wire.Conn
	// cancel ends the wait, and killed the command's later ones. They are the only fields of a connection that other goroutines use.
	cancel atomic.Pointer[context.CancelCauseFunc]
	killed atomic.Bool
	// watcher is told of a wait that lasts. It is nil outside a rehearsal.
	watcher Watcher
}

func (w *waits) interrupt() {
	w.killed.Store(true)
	if cancel := w.cancel.Load(); cancel != nil {
		(*cancel)(errInterrupted)
	}
}

// during runs a call that blocks in the proxy. Its context ends with
// errInterrupted on KILL QUERY, and with another cause if either leg is lost.
func (w *waits) during(call func(context.Context)) (cause error) {
	ctx, cancel := context.WithCancelCause(context.Background())
	defer cancel(nil)
	w.cancel.Store(&cancel)
	defer w.cancel.Store(nil)
	if w.killed.Load() {
		cancel(errInterrupted)
	}

	var watching sync.WaitGroup
	var stopClient, stopServer func()
	watching.Add(1)
	timer := time.AfterFunc(watchAfter, func() {
		defer watching.Done()
		if w.watcher != nil {
			w.watcher.Waiting()
		}
		stopClient = watch(w.client, true, func() { cancel(errClientLeft) })
		stopServer = watch(w.server, false, func() { cancel(errServerLeft) })
	})
	call(ctx)
	if !timer.Stop() {
		watching.Wait()
		stopClient()
		stopServer()
	}
	return context.Cause(ctx)
}
