package server

import (
	"bytes"
	"context"
	"crypto/tls"
	"errors"
	"slices"

	"go.uber.org/zap"

	"stockgate/internal/common/config"
)

// Reload checks a configuration and puts its rules in force. A connection with
// a section or a protected write in flight keeps the old rules until that ends.
func (s *Server) Reload(ctx context.Context, cfg *config.Config) error {
	if err := s.replaceRules(ctx, cfg); err != nil {
		s.RejectReload()
		return err
	}
	s.inForce.Store(cfg)
	s.locks.prepare(cfg.AllRules())
	s.monitor.Declare(cfg.AllRules())
	s.monitor.Reloaded(true)
	if keys := needRestart(s.cfg, cfg); keys != nil {
		s.log.Warn("some changes need a restart", zap.Strings("keys", keys))
	}
	return nil
}

func (s *Server) replaceRules(ctx context.Context, cfg *config.Config) error {
	if cfg.ServesMySQL != s.cfg.ServesMySQL || cfg.ServesRedis != s.cfg.ServesRedis {
		return errors.New("the file adds or removes the listener for MySQL or for Redis, which needs a restart")
	}
	if cfg.ServesMySQL {
		if err := s.mysqlRules.Replace(ctx, cfg); err != nil {
			return err
		}
	}
	if cfg.ServesRedis {
		s.redis.Reload(cfg)
	}
	return nil
}

// RejectReload counts a reload that failed, as when its file could not be read. Reload counts its own failures.
func (s *Server) RejectReload() { s.monitor.Reloaded(false) }

// needRestart names the keys that are read only at the start, and in which a file differs from then.
func needRestart(started, file *config.Config) (keys []string) {
	note := func(key string, same bool) {
		if !same {
			keys = append(keys, key)
		}
	}
	note("listen", started.Listen == file.Listen)
	note("accounts", slices.Equal(started.Accounts, file.Accounts))
	note("allow", slices.Equal(started.Allow, file.Allow))
	note("tls", sameTLS(started.TLS, file.TLS) && started.RequireTLS == file.RequireTLS)
	note("backend.address", started.Backend.Address == file.Backend.Address)
	note("backend.user", started.Backend.User == file.Backend.User)
	note("backend.password", started.Backend.Password == file.Backend.Password)
	note("backend.tls", sameTLS(started.Backend.TLS, file.Backend.TLS))
	note("redis.listen", started.Redis.Listen == file.Redis.Listen)
	note("redis.address", started.Redis.Address == file.Redis.Address)
	note("redis.user", started.Redis.User == file.Redis.User)
	note("redis.password", started.Redis.Password == file.Redis.Password)
	note("redis.accounts", slices.Equal(started.Redis.Accounts, file.Redis.Accounts))
	note("redis.tls", sameTLS(started.Redis.TLS, file.Redis.TLS))
	note("locks.store", started.Locks.Store == file.Locks.Store)
	note("locks.table", started.Locks.Table == file.Locks.Table)
	note("locks.url", started.Locks.URL == file.Locks.URL)
	note("locks.lease", started.Locks.Lease == file.Locks.Lease)
	note("limits.connections", started.Limits.Connections == file.Limits.Connections)
	note("limits.own_connections", started.Limits.OwnConnections == file.Limits.OwnConnections)
	note("limits.handshake", started.Limits.Handshake == file.Limits.Handshake)
	note("limits.drain", started.Limits.Drain == file.Limits.Drain)
	note("audit.path", started.Audit.Path == file.Audit.Path)
	note("audit.max_size", started.Audit.MaxSize == file.Audit.MaxSize)
	note("audit.keep", started.Audit.Keep == file.Audit.Keep)
	note("admin.listen", started.Admin == file.Admin)
	return keys
}

// sameTLS compares what the files held, so a certificate that was renewed in place differs.
func sameTLS(a, b *tls.Config) bool {
	if a == nil || b == nil {
		return a == b
	}
	return a.ServerName == b.ServerName && a.InsecureSkipVerify == b.InsecureSkipVerify && a.RootCAs.Equal(b.RootCAs) &&
		slices.EqualFunc(a.Certificates, b.Certificates, func(x, y tls.Certificate) bool {
			return slices.EqualFunc(x.Certificate, y.Certificate, bytes.Equal)
		})
}
