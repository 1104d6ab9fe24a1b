// Package engine decides what a read or a write means for the rules. It sees rows and changes, and never packets or SQL.
//
// Its parts, below internal, each answer one question, and a Session joins them for one connection:
//
//	request    What has this request read and saved?
//	evidence   What have other connections done with the row?
//	bases      Which read does this write come from? A pure function of those two.
//	turns      Who waits? Only this part may guess.
//	claims     May this order be saved?
//	events     What do the audit log and the metrics say?
//
// The connection's goroutine calls its Session around each statement:
//
//	Read   → Queue → the server reads → Remember → End
//	Write  → FindBases → Decide → the server writes → Done or Refused
//	Order  → the server inserts → Inserted
//
// The check inside each write keeps the books right. Everything here that waits is a courtesy on top of that.
package engine

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"
	"go.uber.org/zap"

	"stockgate/internal/common/audit"
	"stockgate/internal/engine/internal/claims"
	"stockgate/internal/engine/internal/events"
	"stockgate/internal/engine/internal/evidence"
	"stockgate/internal/engine/internal/request"
	"stockgate/internal/engine/internal/turns"
	"stockgate/internal/serving/monitor"
	"stockgate/lockmgr"
	"stockgate/rules"
)

// RowsPerConnection is the most rows of one connection's reads that are remembered.
const RowsPerConnection = request.MostRows

const keptClients = 50_000

// The types that a front end needs.
type (
	// Conn is the connection that a session runs on.
	Conn = turns.Conn
	// Txn describes its transaction.
	Txn = turns.Txn
	// Query describes a SELECT of protected values.
	Query = turns.Query
	// Identity says who is behind a connection.
	Identity = events.Identity
)

// Monitor counts what the engine does.
type Monitor interface {
	Record(*audit.Record)
	UnlockedRead(rule, reason string)
	StoreError()
}

// Options has what an Engine works with.
type Options struct {
	// Store is called only once a rule takes turns. The engine closes it.
	Store     lockmgr.Store
	StoreName string
	Lease     time.Duration
	// Audit gets each record that Monitor does.
	Audit   func(audit.Record)
	Monitor Monitor
	Log     *zap.Logger
	// Override is for tests. If it is set, it has the last word on whether a turn begins.
	Override func(admitted bool) bool
}

// Engine is what the sessions of one proxy share. It is safe for concurrent use.
type Engine struct {
	opts     Options
	evidence *evidence.Evidence
	queues   *turns.Queues
	claims   *claims.Book
	clients  *lru.Cache[[4]string, *client]
	// remembered counts the rows that all connections remember.
	remembered atomic.Int64

	// locks leaves the store untouched until a rule needs it. Started is set from then on.
	locks   func() *lockmgr.Manager
	started atomic.Bool
}

// client is an app instance, as far as the wire tells, and what it has done with one protected column.
type client struct {
	evidence *evidence.Client
	turns    turns.Pool
	claims   claims.Pool
}

// New returns an engine that has seen nothing yet.
func New(opts Options) *Engine {
	e := &Engine{opts: opts, claims: claims.NewBook()}
	e.locks = sync.OnceValue(func() *lockmgr.Manager {
		e.started.Store(true)
		return lockmgr.New(opts.Store, lockmgr.Options{Lease: opts.Lease, Log: opts.Log, OnStoreError: opts.Monitor.StoreError})
	})
	e.evidence, e.queues = evidence.New(e.locks), turns.New(e.locks, opts.Override)
	e.clients, _ = lru.New[[4]string, *client](keptClients) // fails only for a size below 1
	return e
}

// plainDrivers serve one request at a time on a connection, unless an app builds a pool on them. A Redis client that gives no name goes by "redis".
var plainDrivers = []string{"mysqlnd", "libmysql", "libmariadb", "pymysql", "redis", "phpredis", "predis"}

// PassesForPooled reports whether a driver counts as pooled from its first statement on.
func PassesForPooled(driver string) bool { return !slices.Contains(plainDrivers, driver) }

func (e *Engine) client(id Identity, counter string) *client {
	key := [4]string{id.Account, id.Host, id.Driver, counter}
	c := &client{evidence: e.evidence.Client(id.Account, counter, !PassesForPooled(id.Driver))}
	if known, found, _ := e.clients.PeekOrAdd(key, c); found {
		return known
	}
	return c
}

// Prepare reaches the store, and any other proxies, before the first buyer has to.
func (e *Engine) Prepare(inForce []rules.Rule) {
	for _, rule := range inForce {
		if rule.ByRoom() {
			e.locks().Join()
		} else if rule.TakesTurns() {
			e.locks()
		}
	}
}

// Close is for when no session is left. It releases the leases, as far as ctx allows.
func (e *Engine) Close(ctx context.Context) {
	if !e.started.Load() {
		e.opts.Store.Close()
		return
	}
	e.evidence.Leave()
	e.locks().Close(ctx)
}

// Describe adds the state of the lock store to a status.
func (e *Engine) Describe(status *monitor.Status) {
	if e.started.Load() {
		status.Store, status.StoreUp, status.Peers = e.opts.StoreName, e.locks().Healthy(), !e.locks().Alone()
	}
}

// Turns lists who has a turn on a row, and who waits for one.
func (e *Engine) Turns() (all []monitor.Turn) {
	e.queues.Each(func(t *turns.Summary, waits bool) {
		turn := monitor.Turn{Rule: t.Row.Counter, Key: t.Row.Key.Texts(), Waiters: 1}
		if h := t.Holder; !waits {
			turn.Waiters, turn.Holder = 0, &monitor.Holder{Account: h.Account, Client: h.Client, Connection: h.Connection, Since: t.Start}
		}
		all = append(all, turn)
	})
	return all
}

func (e *Engine) record(r *audit.Record) {
	r.Time = time.Now()
	e.opts.Monitor.Record(r)
	e.opts.Audit(*r)
}
