package proxy

import (
	"bytes"
	"crypto/tls"
	"slices"

	"go.uber.org/zap"

	"stockgate/internal/common/config"
	"stockgate/internal/serving/admin"
	"stockgate/internal/serving/monitor"
)

// startAdmin opens the admin listener, if there is to be one. It needs the rest of the server in place.
func (s *Server) startAdmin() (err error) {
	s.monitor.Declare(s.cfg.AllRules())
	if s.cfg.Admin == "" {
		return nil
	}
	if s.admin, err = admin.Listen(s.cfg.Admin, s.monitor, inspector{s}, s.log); err == nil {
		s.log.Info("admin listening", zap.String("address", s.admin.Addr()))
	}
	return err
}

func (s *Server) stopAdmin() {
	if s.admin != nil {
		s.admin.Close()
	}
}

// inspector is the server as a monitor.Source.
type inspector struct{ server *Server }

func (i inspector) Status() monitor.Status {
	s := i.server
	status := monitor.Status{Rules: s.inForce.Load().AllRules(), Draining: s.draining.Err() != nil,
		DatabaseUp:  (s.ruleSets == nil || s.ruleSets.reachable.Load()) && (s.redis == nil || s.redis.Up()),
		Connections: s.count(0), ConnectionLimit: s.cfg.Limits.Connections,
		AuditLost: s.audit.Lost()}
	s.engine.Describe(&status)
	return status
}

func (i inspector) Turns() []monitor.Turn { return i.server.engine.Turns() }

// RejectReload counts a reload that failed, as when its file could not be read. Reload counts its own failures.
func (s *Server) RejectReload() { s.monitor.Reloaded(false) }

// noteReload tells the monitor and the log what came of a reload.
func (s *Server) noteReload(cfg *config.Config, err error) {
	if err != nil {
		s.RejectReload()
		return
	}
	s.monitor.Declare(cfg.AllRules())
	s.monitor.Reloaded(true)
	if keys := needRestart(s.cfg, cfg); keys != nil {
		s.log.Warn("some changes need a restart", zap.Strings("keys", keys))
	}
}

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
