package proxy

import (
	"bufio"
	"context"
	"errors"
	"os"
	"sync"
	"time"

	"github.com/go-mysql-org/go-mysql/mysql"

	"stockgate/internal/wire"
	"stockgate/rules"
)

// A connection has one goroutine, which blocks on one thing at a time. Only a
// pause longer than this starts others to watch its legs, so busy connections never pay for that.
const watchAfter = 100 * time.Millisecond

var (
	errDrained     = errors.New("the proxy is shutting down")
	errClientLeft  = errors.New("the client left")
	errServerLeft  = errors.New("the server closed the connection")
	errInterrupted = errors.New("the statement was killed")
)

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
		_ = leg.SetReadDeadline(time.Unix(1, 0))
		<-done
		_ = leg.SetReadDeadline(time.Time{})
	}
}

// awaitCommand returns once the client has sent something.
func (c *conn) awaitCommand() error {
	if c.server.draining.Err() != nil && !c.midway() {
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

// midway reports whether a drain must wait for the connection.
func (c *conn) midway() bool {
	c.pruneSections()
	return c.status&mysql.SERVER_STATUS_IN_TRANS != 0 || c.involved()
}

// idle waits for a command while it minds the server, a drain and the row locks that the proxy added.
func (c *conn) idle(since time.Time) error {
	client := make(chan struct{})
	defer watch(c.Client, false, func() { close(client) })()
	for {
		var tick <-chan time.Time
		draining := c.server.draining.Done()
		if c.server.draining.Err() != nil {
			draining = nil
		}
		if c.txn.addedLocks != nil || draining == nil {
			tick = time.After(watchAfter)
		}
		server := make(chan struct{})
		stop := watch(c.Backend, false, func() { close(server) })
		select {
		case <-client:
			stop()
			return nil
		case <-server:
			stop()
			return c.relayFarewell()
		case <-draining:
		case <-tick:
		}
		stop()
		if c.server.draining.Err() != nil && !c.midway() {
			return errDrained
		}
		if rule := c.txn.addedLocks; rule != nil && time.Since(since) > c.book.cfg.Locks.Wait && c.inOthersWay() {
			if err := c.evict(rule); err != nil {
				return err
			}
		}
	}
}

// evict rolls back a transaction that sits on row locks which the proxy added.
func (c *conn) evict(rule *rules.Rule) error {
	refusal := &rules.Refusal{Rule: rule, Reason: rules.Conflict, Cause: "the transaction idled on the row's lock for longer than locks.wait and was rolled back; retry it"}
	c.recordRefusal(refusal, "")
	return c.abort(refusal, endedByWait)
}

// relayFarewell passes on what a server says unasked before it closes, such as error 4031.
func (c *conn) relayFarewell() error {
	packet, err := c.Backend.ReadPacket(nil, keptBuffer)
	if err == nil {
		c.Client.Seq = c.Backend.Seq - 1
		err = c.Client.Send(packet)
	}
	return errors.Join(errServerLeft, err)
}

// wait runs a call that blocks in the proxy. Its context ends with
// errInterrupted on KILL QUERY, and with another cause if either leg is lost.
func (c *conn) wait(call func(context.Context)) (cause error) {
	ctx, cancel := context.WithCancelCause(context.Background())
	defer cancel(nil)
	c.waiting.Store(&cancel)
	defer c.waiting.Store(nil)

	var watching sync.WaitGroup
	var stopClient, stopServer func()
	watching.Add(1)
	timer := time.AfterFunc(watchAfter, func() {
		defer watching.Done()
		stopClient = watch(c.Client, true, func() { cancel(errClientLeft) })
		stopServer = watch(c.Backend, false, func() { cancel(errServerLeft) })
	})
	call(ctx)
	if !timer.Stop() {
		watching.Wait()
		stopClient()
		stopServer()
	}
	return context.Cause(ctx)
}

// interrupted is the reply to a statement that was killed, or the end of the connection.
func interrupted(cause error) (ending, error) {
	if errors.Is(cause, errInterrupted) {
		return failure(mysql.ER_QUERY_INTERRUPTED, "70100", "Query execution was interrupted"), nil
	}
	return ending{}, cause
}
