// Package proxy relays MySQL connections and applies the rules to them.
//
// Each client connection has one backend connection and one goroutine, which
// owns all of its state. Connections share only the rule set, the engine and
// the batches of statements that share a round trip. This package speaks MySQL, and the engine decides.
package proxy

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"go.uber.org/zap"

	"stockgate/internal/common/audit"
	"stockgate/internal/common/config"
	"stockgate/internal/engine"
	"stockgate/internal/serving/admin"
	"stockgate/internal/serving/inorder"
	"stockgate/internal/serving/login"
	"stockgate/internal/serving/monitor"
	"stockgate/lockmgr/stores"
	"stockgate/redisproxy"
)

const (
	// closeTimeout bounds the release of leases at shutdown; they expire anyway.
	closeTimeout = 3 * time.Second
	acceptPause  = 50 * time.Millisecond
)

// Server is a running proxy.
type Server struct {
	cfg *config.Config
	log *zap.Logger
	// inForce is the latest configuration that was loaded.
	inForce atomic.Pointer[config.Config]
	// Listener and ruleSets are nil if the file has no use for MySQL, and redisListener and redis if it has none for Redis.
	listener, redisListener net.Listener
	redis                   *redisproxy.Server
	gate                    *login.Gate
	ruleSets                *ruleSets
	audit                   *audit.Log
	monitor                 *monitor.Monitor
	admin                   *admin.Listener // nil unless one is configured

	engine *engine.Engine
	merges batches[sameEffect, mergedWrite]
	reads  batches[sameEffect, sharedRead]
	groups batches[groupKey, groupCheck]
	sums   batches[sumsKey, sumsQuery]
	// observed lines up the writes that are only observed.
	observed inorder.Writes
	// definitions counts the statements in flight that may add a trigger.
	definitions atomic.Int32
	lookers     *lookers

	// draining ends when shutdown begins, and running when connections are cut.
	draining, running context.Context
	drain, stop       context.CancelFunc
	workers, clients  sync.WaitGroup
	// drainBegan is the time of its first call.
	drainBegan func() time.Time

	mu    sync.Mutex
	open  int
	conns map[uint32]*conn
}

// Start checks the configuration against the database and starts to listen.
// The context bounds the start only.
func Start(ctx context.Context, cfg *config.Config, log *zap.Logger) (_ *Server, err error) {
	s := &Server{cfg: cfg, log: log, gate: login.NewGate(cfg, log), monitor: monitor.New(), conns: map[uint32]*conn{}}
	s.inForce.Store(cfg)
	s.drainBegan = sync.OnceValue(time.Now)
	s.running, s.stop = context.WithCancel(context.Background())
	s.draining, s.drain = context.WithCancel(s.running)
	defer func() {
		if err != nil {
			s.stop()
			s.stopListening()
			err = errors.Join(err, s.release())
		}
	}()
	if cfg.ServesMySQL {
		if s.ruleSets, err = openRuleSets(ctx, cfg, log); err != nil {
			return nil, err
		}
	}
	if cfg.ServesRedis {
		if err = redisproxy.Verify(ctx, cfg); err != nil {
			return nil, err
		}
	}
	if s.audit, err = audit.Open(cfg.Audit, log); err != nil {
		return nil, err
	}
	store, err := stores.Open(cfg.Locks, cfg.Backend)
	if err != nil {
		return nil, err
	}
	s.engine = engine.New(engine.Options{Store: store, StoreName: cfg.Locks.Store, Lease: cfg.Locks.Lease, Audit: s.audit.Write, Monitor: s.monitor, Log: log})
	s.lookers = newLookers(cfg.Backend)
	if cfg.ServesMySQL {
		if s.listener, err = listen(cfg.Listen); err != nil {
			return nil, fmt.Errorf("listen: %w", err)
		}
	}
	if cfg.ServesRedis {
		s.redis = redisproxy.New(s.draining, s.running, cfg, s.engine, log)
		if s.redisListener, err = listen(cfg.Redis.Listen); err != nil {
			return nil, fmt.Errorf("redis.listen: %w", err)
		}
	}
	s.engine.Prepare(cfg.AllRules())
	if err = s.startAdmin(); err != nil {
		return nil, err
	}
	if cfg.ServesRedis {
		s.workers.Go(func() { s.accept(s.redisListener, s.redis.Serve, s.redis.TurnAway) })
		s.workers.Go(s.redis.Follow)
		log.Info("redis listening", zap.Stringer("address", s.redisListener.Addr()), zap.Int("rules", len(cfg.Keys)))
	}
	if cfg.ServesMySQL {
		s.workers.Go(func() { s.accept(s.listener, s.serve, s.gate.TurnAway) })
		s.workers.Go(func() { s.ruleSets.follow(s.draining) })
		log.Info("listening", zap.Stringer("address", s.listener.Addr()), zap.Int("rules", len(cfg.Rules)))
	}
	return s, nil
}

func (s *Server) stopListening() {
	for _, listener := range []net.Listener{s.listener, s.redisListener} {
		if listener != nil {
			_ = listener.Close() // accept is its only user
		}
	}
}

func listen(address config.Address) (net.Listener, error) {
	if address.Network != "unix" {
		return net.Listen(address.Network, address.Address)
	}
	// A proxy that was killed leaves its socket behind.
	if info, err := os.Lstat(address.Address); err == nil && info.Mode().Type() == fs.ModeSocket {
		if live, err := net.Dial("unix", address.Address); err == nil {
			_ = live.Close()
		} else if errors.Is(err, syscall.ECONNREFUSED) {
			_ = os.Remove(address.Address) // Listen reports what is still in its way
		}
	}
	listener, err := net.Listen("unix", address.Address)
	if err != nil {
		return nil, err
	}
	// Open to every local user, like the server's own socket and like loopback.
	if err := os.Chmod(address.Address, 0o666); err != nil {
		return nil, errors.Join(err, listener.Close())
	}
	return listener, nil
}

// Addr is the address that the proxy listens on for MySQL.
func (s *Server) Addr() string { return s.listener.Addr().String() }

// Reload checks a configuration and puts its rules in force. A connection with
// a section or a protected write in flight keeps the old rules until that ends.
func (s *Server) Reload(ctx context.Context, cfg *config.Config) error {
	var err error
	if cfg.ServesMySQL != s.cfg.ServesMySQL || cfg.ServesRedis != s.cfg.ServesRedis {
		err = errors.New("the file adds or removes the listener for MySQL or for Redis, which needs a restart")
	} else if cfg.ServesMySQL {
		err = s.ruleSets.replace(ctx, cfg)
	}
	if err == nil {
		if s.inForce.Store(cfg); cfg.ServesRedis {
			s.redis.Reload(cfg)
		}
		s.engine.Prepare(cfg.AllRules())
	}
	s.noteReload(cfg, err)
	return err
}

// ReopenAudit opens the audit log anew, after it has been moved away.
func (s *Server) ReopenAudit() { s.audit.Reopen() }

// Shutdown stops listening, and ends each connection once it is outside any
// transaction or section. When ctx ends it cuts the rest. It then releases the
// leases and flushes the audit log.
func (s *Server) Shutdown(ctx context.Context) error {
	s.drain()
	s.stopListening()
	s.workers.Wait()
	drained := context.AfterFunc(ctx, s.stop)
	s.clients.Wait()
	s.stop()
	if err := s.release(); err != nil || drained() {
		return err
	}
	return fmt.Errorf("connections were cut: %w", ctx.Err())
}

// release closes whatever Start has opened.
func (s *Server) release() error {
	defer s.stopAdmin()
	if s.ruleSets != nil {
		s.ruleSets.close()
	}
	if s.redis != nil {
		s.redis.Close()
	}
	if s.engine != nil {
		ctx, cancel := context.WithTimeout(context.Background(), closeTimeout)
		defer cancel()
		s.engine.Close(ctx)
		s.lookers.close()
	}
	if s.audit == nil {
		return nil
	}
	return s.audit.Close()
}

func (s *Server) accept(listener net.Listener, serve, turnAway func(net.Conn)) {
	for {
		client, err := listener.Accept()
		if errors.Is(err, net.ErrClosed) {
			return
		} else if err != nil { // out of descriptors, most likely
			s.log.Warn("accepting a connection failed", zap.Error(err))
			time.Sleep(acceptPause)
			continue
		}
		s.clients.Go(func() { s.admit(client, serve, turnAway) })
	}
}

func (s *Server) admit(client net.Conn, serve, turnAway func(net.Conn)) {
	defer func() {
		if cause := recover(); cause != nil {
			_ = client.Close()
			s.log.Error("a connection ended in a panic", zap.String("panic", fmt.Sprint(cause)), zap.Stack("stack"))
		}
	}()
	defer s.count(-1)
	if s.count(1) > s.cfg.Limits.Connections {
		turnAway(client)
	} else {
		serve(client)
	}
}

func (s *Server) serve(client net.Conn) {
	session, err := s.gate.Admit(s.draining, client)
	if err != nil {
		return // the gate has told the client and the log
	}
	c := newConn(s, session)
	s.mu.Lock()
	s.conns[session.ID] = c
	s.mu.Unlock()
	defer s.forget(c)
	defer c.close()
	defer context.AfterFunc(s.running, c.cut)()
	s.log.Debug("a connection ended", zap.Uint32("connection", session.ID), zap.Error(c.serve()))
}

func (s *Server) count(change int) int {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.open += change
	return s.open
}

func (s *Server) forget(c *conn) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.conns[c.ID] == c { // a restarted server gives out the same ids again
		delete(s.conns, c.ID)
	}
}

// interrupt ends the wait of a connection whose statement the server has let someone kill.
func (s *Server) interrupt(id uint32) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if c := s.conns[id]; c != nil {
		if cancel := c.waits.cancel.Load(); cancel != nil {
			(*cancel)(errInterrupted)
		}
	}
}
