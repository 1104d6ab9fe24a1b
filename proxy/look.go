package proxy

import (
	"context"
	"database/sql"
	"sync"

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
	backend config.Backend
	mu      sync.Mutex
	pools   *simplelru.LRU[lookerKey, *sql.DB]
}

// lookerKey has the app's time zone, since a rule may compare the times that the app has written with NOW().
type lookerKey struct {
	isolation
	timeZone string
}

func newLookers(backend config.Backend) *lookers {
	pools, _ := simplelru.NewLRU(lookPools, func(_ lookerKey, pool *sql.DB) { go pool.Close() }) // fails only for a size below 1
	return &lookers{backend: backend, pools: pools}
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

// look runs a query on a connection of the proxy's own.
func (c *conn) look(level isolation, query string) ([]rewrite.Cells, error) {
	ctx, cancel := context.WithTimeout(c.server.running, c.rules.cfg.Locks.Wait)
	defer cancel()
	result, err := database.Query(ctx, c.server.lookers.pool(lookerKey{level, c.backend.Settings.TimeZone}), query)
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
