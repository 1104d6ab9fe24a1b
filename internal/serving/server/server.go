// Package server assembles a running proxy: the MySQL and Redis front ends with their listeners, the engine
// that they share, its lock store and audit log, and the admin listener. It reloads them, and drains them.
package server

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"

	"go.uber.org/zap"

	"stockgate/internal/common/audit"
	"stockgate/internal/common/config"
	"stockgate/internal/common/database"
	"stockgate/internal/engine"
	"stockgate/internal/serving/admin"
	"stockgate/internal/serving/drain"
	"stockgate/internal/serving/monitor"
	"stockgate/lockmgr"
	"stockgate/proxy"
	"stockgate/redisproxy"
)

// Server is a running proxy.
type Server struct {
	cfg *config.Config
	log *zap.Logger
	// inForce is the latest configuration that was loaded.
	inForce atomic.Pointer[config.Config]

	// pool has all of the proxy's own connections to MySQL. It makes none until one is needed.
	pool    *database.Pool
	engine  *engine.Engine
	locks   locks
	audit   *audit.Log
	monitor *monitor.Monitor
	admin   *admin.Listener // nil unless one is configured

	// Each of these is nil if the file has no use for its protocol.
	mysqlRules *proxy.Rules
	redis      *redisproxy.Server
	// ports has the one for MySQL last.
	ports []port

	drain            *drain.State
	workers, clients sync.WaitGroup
	// open counts the clients of both listeners.
	open atomic.Int64
}

// Start checks the configuration against the database and starts to listen.
// The context bounds the start only.
func Start(ctx context.Context, cfg *config.Config, log *zap.Logger) (*Server, error) {
	return StartObserved(ctx, cfg, log, nil)
}

// StartObserved is Start for a rehearsal.
func StartObserved(ctx context.Context, cfg *config.Config, log *zap.Logger, observer proxy.Observer) (*Server, error) {
	s := &Server{cfg: cfg, log: log, monitor: monitor.New(), drain: drain.New()}
	s.pool = database.Open(cfg.Backend, cfg.Limits.OwnConnections)
	if err := s.assemble(ctx, observer); err != nil {
		s.drain.Cut()
		s.stopListening()
		return nil, errors.Join(err, s.release())
	}
	for _, p := range s.ports {
		s.workers.Go(func() { s.accept(p) })
		s.workers.Go(p.Follow)
		log.Info(p.announcement, zap.Stringer("address", p.Addr()), zap.Int("rules", p.rules))
	}
	return s, nil
}

// assemble checks the rules first, so that a bad file leaves no audit log behind.
func (s *Server) assemble(ctx context.Context, observer proxy.Observer) (err error) {
	cfg := s.cfg
	if cfg.ServesMySQL {
		s.mysqlRules, err = proxy.LoadRules(ctx, cfg, s.pool, s.log)
	}
	if err == nil && cfg.ServesRedis {
		err = redisproxy.Verify(ctx, cfg)
	}
	if err == nil {
		err = s.openEngine()
	}
	if err == nil && cfg.ServesRedis {
		s.redis = redisproxy.New(s.drain, cfg, s.engine, s.log)
		err = s.addPort("redis listening", "redis.listen", cfg.Redis.Listen, port{frontEnd: s.redis, rules: len(cfg.Keys)})
	}
	if err == nil && cfg.ServesMySQL {
		mysql := proxy.New(s.drain, cfg, s.mysqlRules, s.pool, lockmgr.NewWriter(s.locks.manager), s.engine, s.log)
		mysql.Observer = observer
		err = s.addPort("listening", "listen", cfg.Listen, port{frontEnd: mysql, rules: len(cfg.Rules)})
	}
	if err != nil {
		return err
	}
	s.declare(cfg)
	return s.startAdmin()
}

// addPort starts to listen for a front end. Key names its address in the file.
func (s *Server) addPort(announcement, key string, address config.Address, p port) (err error) {
	p.announcement = announcement
	if p.Listener, err = listen(address); err != nil {
		return fmt.Errorf("%s: %w", key, err)
	}
	s.ports = append(s.ports, p)
	return nil
}

func (s *Server) stopListening() {
	for _, p := range s.ports {
		_ = p.Close() // accept is its only user
	}
}

// Addr is the address that the proxy listens on for MySQL.
func (s *Server) Addr() string { return s.ports[len(s.ports)-1].Addr().String() }

// ReopenAudit opens the audit log anew, after it has been moved away.
func (s *Server) ReopenAudit() { s.audit.Reopen() }

// Shutdown stops listening, and ends each connection once it is outside any
// transaction or section. When ctx ends it cuts the rest. It then releases the
// leases and flushes the audit log.
func (s *Server) Shutdown(ctx context.Context) error {
	s.drain.Begin()
	s.stopListening()
	s.workers.Wait()
	drained := context.AfterFunc(ctx, s.drain.Cut)
	s.clients.Wait()
	s.drain.Cut()
	if err := s.release(); err != nil || drained() {
		return err
	}
	return fmt.Errorf("connections were cut: %w", ctx.Err())
}

// release closes whatever Start has opened.
func (s *Server) release() error {
	if s.admin != nil {
		defer s.admin.Close()
	}
	if s.engine != nil {
		s.closeEngine()
	}
	s.pool.Close()
	if s.redis != nil {
		s.redis.Close()
	}
	if s.audit == nil {
		return nil
	}
	return s.audit.Close()
}
