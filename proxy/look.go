package proxy

import (
	"context"
	"time"

	"stockgate/internal/common/database"
	"stockgate/rules/rewrite"
)

// isolation is how a query of the proxy's own sees other transactions.
type isolation string

const (
	committed   isolation = "READ COMMITTED"
	uncommitted isolation = "READ UNCOMMITTED"
)

// looker looks at rows on behalf of one of the app's connections. It uses the proxy's
// own connections, which have no snapshot, and leaves no trace on the app's.
type looker struct {
	running context.Context
	pool    *database.Pool
	// timeZone is the app's, since a rule may compare the times that the app has written with NOW().
	timeZone string
	timeout  time.Duration
}

func (c *conn) looker() looker {
	return looker{c.server.drain.Running, c.server.pool, c.backend.Settings.TimeZone, c.rules.cfg.Locks.Wait}
}

// look runs a query on a connection of the proxy's own.
func (l looker) look(level isolation, query string) ([]rewrite.Cells, error) {
	ctx, cancel := context.WithTimeout(l.running, l.timeout)
	defer cancel()
	session := database.Session{Uncommitted: level == uncommitted, TimeZone: l.timeZone, Bulk: true}
	result, err := database.Query(ctx, l.pool.With(session), query)
	rows := make([]rewrite.Cells, len(result))
	for i, row := range result {
		rows[i] = make(rewrite.Cells, len(row))
		for j, cell := range row {
			if !cell.Null {
				rows[i][j] = []byte(cell.Text)
			}
		}
	}
	return rows, err
}
