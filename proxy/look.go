package proxy

import (
	"context"
	"database/sql"
	"sync"
	"time"

	"github.com/hashicorp/golang-lru/v2/simplelru"

	"stockgate/internal/common/config"
	"stockgate/internal/common/database"
	"stockgate/rules/rewrite"
)

// isolation is how a query of the proxy's own sees other transactions.
type isolation string

const (
	committed   isolation = "READ COMMITTED"
	uncommitted isolation = "READ UNCOMMITTED"
)

const (
	lookConnections = 8
	// lookPools bounds the pools, of which there are two for each time zone that the apps use.
	lookPools = 16
)

// lookers are the proxy's own connections for looking at rows. They have no snapshot, and leave no trace on the app's.
type lookers struct {
	running context.Context
	backend config.Backend
	mu      sync.Mutex
	pools   *simplelru.LRU[lookerKey, *sql.DB]
}

// lookerKey has the app's time zone, since a rule may compare the times that the app has written with NOW().
type lookerKey struct {
	isolation
	timeZone string
}

func newLookers(running context.Context, backend config.Backend) *lookers {
	pools, _ := simplelru.NewLRU(lookPools, func(_ lookerKey, pool *sql.DB) { go pool.Close() }) // fails only for a size below 1
	return &lookers{running: running, backend: backend, pools: pools}
}

func (l *lookers) pool(key lookerKey) *sql.DB {
	l.mu.Lock()
	defer l.mu.Unlock()
	pool, found := l.pools.Get(key)
	if !found {
		pool = database.Open(l.backend, lookConnections, "SET SESSION TRANSACTION ISOLATION LEVEL "+string(key.isolation), "SET time_zone = "+database.Text(key.timeZone))
		l.pools.Add(key, pool)
	}
	return pool
}

func (l *lookers) close() {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, pool := range l.pools.Values() {
		pool.Close()
	}
}

// looker looks at rows on behalf of one of the app's connections.
type looker struct {
	all      *lookers
	timeZone string
	timeout  time.Duration
}

func (c *conn) looker() looker {
	return looker{c.server.lookers, c.backend.Settings.TimeZone, c.rules.cfg.Locks.Wait}
}

// look runs a query on a connection of the proxy's own.
func (l looker) look(level isolation, query string) ([]rewrite.Cells, error) {
	ctx, cancel := context.WithTimeout(l.all.running, l.timeout)
	defer cancel()
	result, err := database.Query(ctx, l.all.pool(lookerKey{level, l.timeZone}), query)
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
