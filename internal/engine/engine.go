// Package engine decides what a read or a write means for the rules. It sees rows and changes, and never packets or SQL.
//
// Its parts, below internal, each answer one question, and a Session joins them for one connection:
//
//	request    What has this request read and saved?
//	evidence   What have other connections done with the row?
//	bases      Which read does this write come from? A pure function of those two.
//	turns      Who waits? Only this part may guess.
//	claims     May this order be saved?
//	late       Has a refusal come too late to stop its request?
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
	"sync/atomic"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"

	"stockgate/internal/common/audit"
	"stockgate/internal/engine/internal/claims"
	"stockgate/internal/engine/internal/events"
	"stockgate/internal/engine/internal/evidence"
	"stockgate/internal/engine/internal/request"
	"stockgate/internal/engine/internal/turns"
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
	// Turn is a connection's turn on a row, or its place in the queue.
	Turn = turns.Summary
	// Identity says who is behind a connection.
	Identity = events.Identity
)

// Options has what an Engine works with.
type Options struct {
	// Locks is called only once a rule takes turns. Store is the name of its store.
	Locks func() *lockmgr.Manager
	Store string
	// Hold is the pause that ends a request, until a rule's own applies.
	Hold time.Duration
	// Emit takes each record for its own, and Unlocked counts a read that went on without its turn.
	Emit     func(*audit.Record)
	Unlocked func(rule, reason string)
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
}

// client is an app instance, as far as the wire tells, and what it has done with one protected column.
type client struct {
	evidence *evidence.Client
	turns    turns.Pool
	claims   claims.Pool
}

// New returns an engine that has seen nothing yet.
func New(opts Options) *Engine {
	clients, _ := lru.New[[4]string, *client](keptClients) // fails only for a size below 1
	return &Engine{opts: opts, evidence: evidence.New(opts.Locks), queues: turns.New(opts.Locks, opts.Override), claims: claims.NewBook(), clients: clients}
}

func (e *Engine) client(id Identity, counter string) *client {
	key := [4]string{id.Account, id.Host, id.Driver, counter}
	if known, found := e.clients.Peek(key); found {
		return known
	}
	c := &client{evidence: e.evidence.Client(id.Account, counter, !rules.PassesForPooled(id.Driver))}
	if known, found, _ := e.clients.PeekOrAdd(key, c); found {
		return known
	}
	return c
}

// Leave is for when no session is left. It tells the store what the proxy that takes this one's place must know.
func (e *Engine) Leave() { e.evidence.Leave() }

// Turns calls f with each turn that a queue has let in, and each that waits.
func (e *Engine) Turns(f func(t *Turn, waits bool)) { e.queues.Each(f) }
