// Package server assembles a running proxy: the MySQL and Redis front ends with their listeners, the engine
// that they share, its lock store and audit log, and the admin listener. It reloads them, and drains them.
package server

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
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
	mysqlRules                   *proxy.Rules
	mysql                        *proxy.Server
	redis                        *redisproxy.Server
	mysqlListener, redisListener net.Listener
	frontEnds                    []frontEnd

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
	s.inForce.Store(cfg)
	if err := s.assemble(ctx); err != nil {
		s.drain.Cut()
		s.stopListening()
		return nil, errors.Join(err, s.release())
	}
	if cfg.ServesRedis {
		s.serve(s.redisListener, s.redis)
		log.Info("redis listening", zap.Stringer("address", s.redisListener.Addr()), zap.Int("rules", len(cfg.Keys)))
	}
	if cfg.ServesMySQL {
		s.mysql.Observer = observer
		s.serve(s.mysqlListener, s.mysql)
		log.Info("listening", zap.Stringer("address", s.mysqlListener.Addr()), zap.Int("rules", len(cfg.Rules)))
	}
	return s, nil
}

// assemble checks the rules first, so that a bad file leaves no audit log behind.
func (s *Server) assemble(ctx context.Context) error {
	if err := s.checkRules(ctx); err != nil {
		return err
	}
	if err := s.openEngine(); err != nil {
		return err
	}
	if err := s.openFrontEnds(); err != nil {
		return err
	}
	s.locks.prepare(s.cfg.AllRules())
	return s.startAdmin()
}

func (s *Server) checkRules(ctx context.Context) (err error) {
	if s.cfg.ServesMySQL {
		s.mysqlRules, err = proxy.LoadRules(ctx, s.cfg, s.pool, s.log)
	}
	if err == nil && s.cfg.ServesRedis {
		err = redisproxy.Verify(ctx, s.cfg)
	}
	return err
}

func (s *Server) openFrontEnds() (err error) {
	if s.cfg.ServesMySQL {
		s.mysql = proxy.New(s.drain, s.cfg, s.mysqlRules, s.pool, lockmgr.NewWriter(s.locks.manager), s.engine, s.log)
		s.frontEnds = append(s.frontEnds, s.mysql)
		if s.mysqlListener, err = listen(s.cfg.Listen); err != nil {
			return fmt.Errorf("listen: %w", err)
		}
	}
	if s.cfg.ServesRedis {
		s.redis = redisproxy.New(s.drain, s.cfg, s.engine, s.log)
		s.frontEnds = append(s.frontEnds, s.redis)
		if s.redisListener, err = listen(s.cfg.Redis.Listen); err != nil {
			return fmt.Errorf("redis.listen: %w", err)
		}
	}
	return nil
}

func (s *Server) serve(listener net.Listener, front frontEnd) {
	s.workers.Go(func() { s.accept(listener, front) })
	s.workers.Go(front.Follow)
}

func (s *Server) stopListening() {
	for _, listener := range []net.Listener{s.mysqlListener, s.redisListener} {
		if listener != nil {
			_ = listener.Close() // accept is its only user
		}
	}
}

// Addr is the address that the proxy listens on for MySQL.
func (s *Server) Addr() string { return s.mysqlListener.Addr().String() }

func (s *Server) databasesUp() bool {
	return !slices.ContainsFunc(s.frontEnds, func(front frontEnd) bool { return !front.Up() })
}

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
	defer s.stopAdmin()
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
