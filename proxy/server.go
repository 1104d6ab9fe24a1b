// Package proxy relays MySQL connections and applies the rules to them.
//
// Each client connection has one backend connection and one goroutine, which
// owns all of its state. Connections share only the rule set, the engine and
// the batches of statements that share a round trip. It is a front end of the engine: it speaks MySQL, and the engine decides.
package proxy

import (
	"context"
	"net"
	"sync"
	"sync/atomic"

	"go.uber.org/zap"

	"stockgate/internal/common/config"
	"stockgate/internal/common/database"
	"stockgate/internal/common/shard"
	"stockgate/internal/engine"
	"stockgate/internal/serving/drain"
	"stockgate/internal/serving/inorder"
	"stockgate/internal/serving/login"
	"stockgate/lockmgr"
	"stockgate/proxy/internal/backend"
)

// Server serves the connections that it is given.
type Server struct {
	// Observer may be set before the first connection.
	Observer Observer

	log    *zap.Logger
	drain  *drain.State
	gate   *login.Gate
	rules  *Rules
	engine *engine.Engine
	// pool has the proxy's own connections.
	pool *database.Pool
	// writer keeps the writes to totals on one node of a Galera cluster.
	writer *lockmgr.Writer

	// settings has those that were last found on each kind of connection.
	settings shard.Cache[loginKind, backend.Settings]

	// keptStatements counts the prepared statements that the app has closed, and the server still has.
	keptStatements atomic.Int32

	merges merges
	reads  sharedReads
	totals totalBatches
	ddl    ddlWatch
	// observed lines up the writes that are only observed.
	observed inorder.Writes
	// conns has each *conn by its id.
	conns sync.Map
}

// New returns a server that goes by whatever is in force in rules.
func New(d *drain.State, cfg *config.Config, rules *Rules, pool *database.Pool, writer *lockmgr.Writer, e *engine.Engine, log *zap.Logger) *Server {
	return &Server{log: log, drain: d, gate: login.NewGate(cfg, log), rules: rules, engine: e,
		pool: pool, writer: writer, settings: shard.NewCache[loginKind, backend.Settings](knownLogins)}
}

// Follow keeps the rules in step with the schema, until the drain begins.
func (s *Server) Follow() { s.rules.follow(s.drain.Accepting) }

// Up reports whether the latest look at the schema worked.
func (s *Server) Up() bool { return s.rules.reachable.Load() }

// TurnAway answers a client that is over the limit, and closes it.
func (s *Server) TurnAway(client net.Conn) { s.gate.TurnAway(client) }

// Serve relays one client until it leaves or the drain ends it.
func (s *Server) Serve(client net.Conn) {
	session, err := s.gate.Admit(s.drain.Accepting, client)
	if err != nil {
		return // the gate has told the client and the log
	}
	c := newConn(s, session)
	s.conns.Store(session.ID, c)
	defer s.conns.CompareAndDelete(session.ID, c) // a restarted server gives out the same ids again
	defer c.close()
	defer context.AfterFunc(s.drain.Running, c.cut)()
	s.log.Debug("a connection ended", zap.Uint32("connection", session.ID), zap.Error(c.serve()))
}

// interrupt ends the wait of a connection whose statement the server has let someone kill.
func (s *Server) interrupt(id uint32) {
	if c, found := s.conns.Load(id); found {
		c.(*conn).waits.interrupt()
	}
}
