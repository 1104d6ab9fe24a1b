// Package stores opens the lock store that a configuration names.
package stores

import (
	"context"
	"fmt"

	"stockgate/internal/common/config"
	"stockgate/internal/common/database"
	"stockgate/lockmgr"
	"stockgate/lockmgr/local"
	"stockgate/lockmgr/mysql"
	"stockgate/lockmgr/redis"
	"stockgate/lockmgr/zookeeper"
)

// Open fails only for a bad configuration. It does not wait for the store, which may be down.
// Only the mysql store uses pool.
func Open(locks config.Locks, pool *database.Pool) (lockmgr.Store, error) {
	switch locks.Store {
	case "mysql":
		return mysql.New(pool, locks.Table), nil
	case "redis":
		if locks.Server != nil {
			return redis.NewOn(*locks.Server), nil
		}
		store, err := redis.New(locks.URL)
		if err != nil {
			return nil, fmt.Errorf("locks.url: %w", err)
		}
		return store, nil
	case "zookeeper":
		ensemble, err := config.ParseZooKeeperURL(locks.URL)
		if err != nil {
			return nil, fmt.Errorf("locks.url: %w", err)
		}
		return zookeeper.New(ensemble), nil
	case "local":
		return local.New(), nil
	}
	return nil, fmt.Errorf("locks.store is %q; it must be mysql, redis, zookeeper or local", locks.Store)
}

// Check reports why the store could not be used: its address, its login or a
// missing grant. It changes nothing, and returns by ctx's deadline.
func Check(ctx context.Context, locks config.Locks, backend config.Backend) error {
	pool := database.Open(backend, 1)
	defer pool.Close()
	store, err := Open(locks, pool)
	if err != nil {
		return err
	}
	defer store.Close()
	return store.Check(ctx)
}
