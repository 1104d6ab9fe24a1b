package main

import (
	"context"
	"fmt"
	"slices"

	"github.com/redis/go-redis/v9"

	"stockgate/e2e/chaos/sentinel"
	"stockgate/internal/testbed"
	"stockgate/lockmgr"
)

// heartbeatKey is the one lease that guards no row. Proxies find each other by it.
var heartbeatKey = string(lockmgr.KeyOf("stockgate proxies"))

func (s *stage) startStore(ctx context.Context) (err error) {
	switch s.store {
	case "redis":
		if s.redis, err = testbed.StartRedis(ctx); err != nil {
			return err
		}
		s.config.RedisURL, s.cleanups = s.redis.URL(), append(s.cleanups, s.redis.Stop)
	case "sentinel":
		if s.sentinel, err = sentinel.Start(ctx); err != nil {
			return err
		}
		s.config.RedisURL, s.cleanups = s.sentinel.URL(), append(s.cleanups, s.sentinel.Stop)
	default:
		return nil
	}
	s.config.Store, s.config.LockTable = "redis", ""
	return nil
}

func (s *stage) redisClient() *redis.Client {
	if s.sentinel != nil {
		return redis.NewClient(&redis.Options{Addr: s.sentinel.Primary.Addr})
	}
	return redis.NewClient(&redis.Options{Addr: s.redis.Addr})
}

func (s *stage) deleteLeases(ctx context.Context) error {
	if s.store == "mysql" {
		_, err := s.direct.ExecContext(ctx, "DELETE FROM locks")
		return err
	}
	client := s.redisClient()
	defer client.Close()
	return client.FlushAll(ctx).Err()
}

// heldLocks describes the leases, open transactions and named locks that exist now.
// Marks are left out: they hold nobody up, and expire by themselves. In the lock table they have no host.
func (s *stage) heldLocks(ctx context.Context) (held []string, err error) {
	named := "performance_schema.metadata_locks WHERE object_type = 'USER LEVEL LOCK'"
	if s.flavor == testbed.MariaDB {
		named = "information_schema.metadata_lock_info WHERE lock_type = 'User lock'"
	}
	sources := []string{named, "information_schema.innodb_trx WHERE trx_mysql_thread_id > 0"}
	if s.store == "mysql" {
		sources = append(sources, "locks WHERE host <> '' AND lock_key <> '"+heartbeatKey+"'")
	} else {
		client := s.redisClient()
		defer client.Close()
		if held, err = client.Keys(ctx, "stockgate:lock:*").Result(); err != nil {
			return nil, err
		}
		held = slices.DeleteFunc(held, func(key string) bool { return key == "stockgate:lock:"+heartbeatKey })
	}
	for _, source := range sources {
		var n int
		if err := s.direct.QueryRowContext(ctx, "SELECT COUNT(*) FROM "+source).Scan(&n); err != nil {
			return nil, err
		}
		if n > 0 {
			held = append(held, fmt.Sprintf("%d in %s", n, source))
		}
	}
	return held, nil
}
