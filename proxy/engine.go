package proxy

import (
	"context"
	"errors"
	"math"
	"time"

	"go.uber.org/zap"

	"stockgate/internal/engine"
	"stockgate/rules"
	"stockgate/rules/rewrite"
)

// engineConn is a connection as the engine sees it.
type engineConn struct{ c *conn }

func (e engineConn) Txn() engine.Txn {
	t := &e.c.txn
	return engine.Txn{Open: t.Open(), Repeatable: t.Repeatable(e.c.backend.Repeatable),
		HasSnapshot: t.HasSnapshot, HasRead: t.HasRead, HoldsLocks: t.HoldsLocks, Wrote: t.Wrote}
}

func (e engineConn) LockWait() time.Duration { return e.c.rules.cfg.Locks.Wait }

func (e engineConn) Wait(call func(context.Context)) error { return e.c.waits.during(call) }

// Room asks on a connection of the proxy's own.
func (e engineConn) Room(read rules.RowRead) (room float64, ok bool) {
	c := e.c
	var rows []rewrite.Cells
	var err error
	if g := c.rules.Group(read); g != nil {
		if rows, err = c.looker().look(committed, rewrite.Sums(g)); err == nil {
			tally := rewrite.SumsIn(rows)[0]
			return tally.Limits.Room(tally.Sum, 1, read.Rule.Direction()), true
		}
	} else if lookup, look, found := c.rules.Lookup(read, c.backend.ResultCharset); found {
		rows, err = c.looker().look(committed, look)
		if now := lookup.Rows(rows); len(now) > 0 {
			room = read.RoomNow(now[0].Value, now[0].Room)
		} else if len(rows) > 0 { // no rule covers it any longer
			room = math.Inf(1)
		}
		ok = err == nil
	}
	if err != nil && !errors.Is(err, errBlocked) {
		c.server.log.Warn("a row's current value could not be read", zap.String("rule", read.Row.Counter), zap.Error(err))
	}
	return room, ok
}
