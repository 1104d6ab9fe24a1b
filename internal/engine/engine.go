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
	clients  *lru.Cache[clientKey, *client]
	// remembered counts the rows that all connections remember.
	remembered atomic.Int64

	// locks leaves the store untouched until a rule needs it. Started is set from then on.
	locks   func() *lockmgr.Manager
	started atomic.Bool
}

type clientKey struct{ account, host, driver, counter string }

// client is an app instance, as far as the wire tells, and what it has done with one protected column.
type client struct {
	*evidence.Client
	turns  turns.Pool
	claims claims.Pool
}

// New returns an engine that has seen nothing yet.
func New(opts Options) *Engine {
	e := &Engine{opts: opts, claims: claims.NewBook()}
	e.locks = sync.OnceValue(func() *lockmgr.Manager {
		e.started.Store(true)
		return lockmgr.New(opts.Store, lockmgr.Options{Lease: opts.Lease, Log: opts.Log, OnStoreError: opts.Monitor.StoreError})
	})
	e.evidence = evidence.New(func() evidence.Store { return e.locks() })
	e.queues = turns.New(turns.Options{Locks: e.locks, Unlocked: opts.Monitor.UnlockedRead, Override: opts.Override})
	e.clients, _ = lru.New[clientKey, *client](keptClients) // fails only for a size below 1
	return e
}

// PassesForPooled reports whether a driver counts as pooled from its first statement on. The others serve one
// request at a time on a connection, unless an app builds a pool on them. A Redis client that gives no name goes by "redis".
func PassesForPooled(driver string) bool {
	switch driver {
	case "mysqlnd", "libmysql", "libmariadb", "pymysql", "redis", "phpredis", "predis":
		return false
	}
	return true
}

func (e *Engine) client(id Identity, counter string) *client {
	key := clientKey{id.Account, id.Host, id.Driver, counter}
	if c, found := e.clients.Get(key); found {
		return c
	}
	c := &client{Client: e.evidence.Client(id.Account, counter, !PassesForPooled(id.Driver))}
	if first, found, _ := e.clients.PeekOrAdd(key, c); found {
		return first
	}
	return c
}

// Prepare reaches the store, and any other proxies, before the first buyer has to.
func (e *Engine) Prepare(inForce []rules.Rule) {
	for i := range inForce {
		switch inForce[i].Policy().Turns {
		case rules.ScarceRows:
			e.locks().Join()
		case rules.AllRows:
			e.locks()
		}
	}
}

// Inherit is for the rules whose modes use no lock store. It takes the rows that were selling before
// a restart from the end of the audit log, since an app may reconnect between its read and its write.
func (e *Engine) Inherit(records []audit.Record, inForce []rules.Rule) {
	for i := range inForce {
		rule, name := &inForce[i], inForce[i].Name()
		for _, r := range records {
			if r.Rule == name && !rule.TakesTurns() && time.Since(r.Time) < rule.Remember && !r.Read.IsNull() {
				witness := evidence.Witness{Client: e.client(Identity{Account: r.Account}, name).Client}
				witness.Saw(rules.RowRead{Rule: rule, Row: rules.Row{Counter: name, Key: rules.NewKey(r.Key...)}, Value: r.Read}, evidence.Sighting{Repeat: true}, time.Now())
			}
		}
	}
}

// Close is for when no session is left. It releases the leases, as far as ctx allows.
func (e *Engine) Close(ctx context.Context) {
	if !e.started.Load() {
		e.opts.Store.Close()
		return
	}
	e.evidence.Leave(time.Now())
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
	e.queues.Each(func(id rules.Row, held []turns.Summary, waiters int) {
		if waiters > 0 {
			all = append(all, monitor.Turn{Rule: id.Counter, Key: id.Key.Texts(), Waiters: waiters})
		}
		for _, t := range held {
			holder := &monitor.Holder{Account: t.Holder.Account, Client: t.Holder.Client, Connection: t.Holder.Connection, Since: t.Start}
			all = append(all, monitor.Turn{Rule: id.Counter, Key: id.Key.Texts(), Holder: holder})
		}
	})
	return all
}

func (e *Engine) record(r *audit.Record) {
	e.opts.Monitor.Record(r)
	e.opts.Audit(*r)
}
