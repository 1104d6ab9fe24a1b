package proxy

import (
	"context"
	"math"
	"time"

	"go.uber.org/zap"

	"stockgate/internal/common/database"
	"stockgate/internal/engine"
	"stockgate/rules"
	"stockgate/rules/rewrite"
)

// engineConn is a connection as the engine sees it.
type engineConn struct{ c *conn }

func (e engineConn) Txn() engine.Txn {
	t := &e.c.txn
	return engine.Txn{Open: t.Open(), Repeatable: t.Repeatable(e.c.backend.Settings.Repeatable),
		HasSnapshot: t.HasSnapshot(), HasRead: t.HasRead(), HoldsLocks: t.HoldsLocks(), Wrote: t.Wrote()}
}

func (e engineConn) LockWait() time.Duration { return e.c.rules.cfg.Locks.Wait }

func (e engineConn) Wait(call func(context.Context)) error { return e.c.waits.during(call) }

// Room asks on a connection of the proxy's own, which has no snapshot and leaves no trace on the app's.
func (e engineConn) Room(read rules.RowRead) (float64, bool) {
	c := e.c
	lookup, found := c.rules.Lookup(read, c.backend.Settings.ResultCharset)
	if !found {
		return 0, false
	}
	ctx, cancel := context.WithTimeout(c.server.running, min(read.Rule.Hold, e.LockWait()))
	defer cancel()
	result, err := database.Query(ctx, c.server.committed, string(lookup.Text))
	if err != nil {
		c.server.log.Warn("a row's current value could not be read", zap.String("rule", read.Row.Counter), zap.Error(err))
		return 0, false
	}
	rows := make([]rewrite.Cells, len(result))
	for i, row := range result {
		for _, cell := range row {
			rows[i] = append(rows[i], []byte(cell.Text))
		}
	}
	if found := lookup.Rows(rows); len(found) > 0 {
		return read.RoomNow(found[0].Value, found[0].Room), true
	} else if len(rows) > 0 { // no rule covers it any longer
		return math.Inf(1), true
	}
	return 0, true
}
