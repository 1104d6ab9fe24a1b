// Package redisproxy relays Redis connections and applies the key rules to them.
//
// It is the engine's second front end. It says which values a command reads or writes, and carries out the
// verdicts: with a script where the values are whole numbers, and else with WATCH and MULTI. Both run on the
// client's own connection, so they can do nothing that its account may not.
package redisproxy

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"sync/atomic"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"
	"github.com/redis/go-redis/v9"
	"go.uber.org/zap"

	"stockgate/internal/common/config"
	"stockgate/internal/engine"
	"stockgate/internal/serving/drain"
	"stockgate/internal/serving/inorder"
	redisstore "stockgate/lockmgr/redis"
	"stockgate/redisproxy/internal/link"
)

// Server serves the connections that it is given.
type Server struct {
	cfg    *config.Config
	engine *engine.Engine
	log    *zap.Logger
	rules  atomic.Pointer[ruleSet]
	// relayTLS lacks the proxy's certificate, which would get every client past tls-auth-clients.
	relayTLS *tls.Config
	// anonymous has no login, and so sees Redis as a new client does.
	anonymous   *redis.Client
	drain       *drain.State
	connections atomic.Uint32
	down        atomic.Bool
	writes      inorder.Writes
	habits      *lru.Cache[habitKey, *habit]
}

// New returns a server for a configuration with a redis section. The caller must Close it.
func New(d *drain.State, cfg *config.Config, e *engine.Engine, log *zap.Logger) *Server {
	s := &Server{cfg: cfg, engine: e, log: log, relayTLS: cfg.Redis.TLS.Clone(), drain: d}
	s.habits, _ = lru.New[habitKey, *habit](keptHabits) // fails only for a size below 1
	if s.relayTLS != nil {
		s.relayTLS.Certificates = nil
	}
	s.anonymous = redisstore.Open(config.Backend{Address: cfg.Redis.Address, TLS: s.relayTLS})
	s.Reload(cfg)
	return s
}

// Reload puts a configuration's key rules in force. A transaction keeps the old ones until it ends.
func (s *Server) Reload(cfg *config.Config) { s.rules.Store(newRuleSet(cfg)) }

// Follow looks every second whether Redis answers, until the drain begins.
func (s *Server) Follow() {
	for tick := time.Tick(time.Second); ; {
		select {
		case <-tick:
			err := s.anonymous.Ping(s.drain.Accepting).Err()
			_, answered := errors.AsType[redis.Error](err)
			s.down.Store(err != nil && !answered)
		case <-s.drain.Accepting.Done():
			return
		}
	}
}

// Up reports whether Redis answered the latest look.
func (s *Server) Up() bool { return !s.down.Load() }

// Close is for when no connection is left.
func (s *Server) Close() { _ = s.anonymous.Close() }

// Serve relays one client until it leaves or the drain ends it.
func (s *Server) Serve(socket net.Conn) {
	defer socket.Close()
	defer context.AfterFunc(s.drain.Running, func() { _ = socket.Close() })()
	id := engine.Identity{Account: defaultAccount, Driver: unnamedDriver, Host: "localhost", Address: "localhost", Connection: s.connections.Add(1)}
	var peer netip.Addr
	if address, ok := socket.RemoteAddr().(*net.TCPAddr); ok {
		peer = address.AddrPort().Addr().Unmap().WithZone("")
		id.Host, id.Address = peer.String(), address.String()
	}
	admitted := context.AfterFunc(s.drain.Accepting, func() { _ = socket.Close() })
	client, err := s.admit(socket, peer)
	var server net.Conn
	if admitted() && err == nil {
		server, err = s.dial()
	}
	if server == nil {
		s.log.Info("a redis client was not let in", zap.String("client", id.Address), zap.Error(err))
		turnAway(client, fmt.Sprint(err))
		return
	}
	defer context.AfterFunc(s.drain.Running, func() { _ = server.Close() })()
	c := &conn{server: s, client: client, link: link.New(client, server), rules: s.rules.Load(), id: id, database: "0"}
	c.link.Guest = true
	s.log.Debug("a redis connection ended", zap.Uint32("connection", id.Connection), zap.Error(c.serve()))
}

// TurnAway answers a client that is over the limit, and closes it.
func (s *Server) TurnAway(client net.Conn) {
	turnAway(client, fmt.Sprintf("max number of clients reached (limits.connections is %d)", s.cfg.Limits.Connections))
	_ = client.Close()
}

func turnAway(client net.Conn, why string) {
	_ = client.SetDeadline(time.Now().Add(time.Second))
	_, _ = client.Write(ownError("stockgate: " + why)) // it may have left
}

func (s *Server) dial() (server net.Conn, err error) {
	address, dialer := s.cfg.Redis.Address, &net.Dialer{Timeout: s.cfg.Limits.Handshake}
	if s.relayTLS != nil {
		server, err = (&tls.Dialer{NetDialer: dialer, Config: s.relayTLS}).DialContext(s.drain.Accepting, address.Network, address.Address)
	} else {
		server, err = dialer.DialContext(s.drain.Accepting, address.Network, address.Address)
	}
	if err != nil {
		return nil, fmt.Errorf("redis cannot be reached: %w", err)
	}
	return server, nil
}
