// Package turns decides who waits. It is the one part of the engine that may guess, since nothing that is
// checked or refused depends on it: with every turn granted at once, or at random, the books still balance.
//
// Each row has one queue. In lock mode it lets in one reader at a time. In auto mode it lets in all while the row is
// ample, and else as many as its room covers. With other proxies about, it first takes the row's lease from the store.
// A turn lasts from the read to the end of the write's transaction, or for the rule's hold if no write comes.
package turns

import (
	"cmp"
	"context"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"stockgate/internal/engine/internal/shard"
	"stockgate/lockmgr"
	"stockgate/rules"
)

const keptRows = 20_000

// Options has what the queues work with.
type Options struct {
	// Locks is called only once a rule takes turns.
	Locks func() *lockmgr.Manager
	// Unlocked counts a read that went on without its turn.
	Unlocked func(rule, reason string)
	// Override is for tests. If it is set, it has the last word on whether a turn begins.
	Override func(admitted bool) bool
}

// Queues is one proxy's queues. It is safe for concurrent use.
type Queues struct {
	opts    Options
	rows    shard.Table[key, row]
	shapes  shapeScores
	waiting atomic.Int32
}

// New returns queues with nobody in them.
func New(opts Options) *Queues {
	q := &Queues{opts: opts}
	q.rows.Size, q.rows.Forget = keptRows, func(r *row) bool { return !r.inUse() }
	return q
}

// key keeps a sum over several rows apart from the row that it is named after, where each has a room of its own.
type key struct {
	rules.Row
	sum bool
}

func keyOf(read rules.RowRead) key { return key{read.Row, read.Total && byRoom(read.Rule)} }

func byRoom(rule *rules.Rule) bool { return rule.Policy().Turns == rules.ScarceRows }

func lockName(id rules.Row) string { return id.Counter + "\x00" + string(id.Key) }

// Order is the order in which every connection takes its turns.
func Order(a, b rules.RowRead) int {
	return cmp.Or(strings.Compare(a.Row.Counter, b.Row.Counter), strings.Compare(string(a.Row.Key), string(b.Row.Key)))
}

// lock returns a row with its mutex held.
func (q *Queues) lock(read rules.RowRead) *row {
	r, mu := q.rows.Lock(keyOf(read))
	if r.mu == nil {
		r.mu, r.queues, r.key = mu, q, keyOf(read)
	}
	if r.rule == nil || read.Rule.TakesTurns() {
		r.rule = read.Rule
	}
	return r
}

// row is a protected row in this proxy: who has a turn on it, who waits, and what is known of its room.
// Its mutex guards it, and all its turns.
type row struct {
	mu     *sync.Mutex
	queues *Queues
	key    key
	rule   *rules.Rule

	turns, queue []*turn
	room         room
	scores       []score

	// lease is the store's lock, which covers all this proxy's turns on the row. Leasing is set while a waiter asks for it.
	lease    *lockmgr.Lock
	leasedAt time.Time
	leasing  bool
}

func (r *row) inUse() bool { return len(r.turns)+len(r.queue) > 0 || r.leasing }

// Conn is the connection that a holder runs on. Only that connection's goroutine calls it.
type Conn interface {
	Txn() Txn
	// LockWait is locks.wait.
	LockWait() time.Duration
	// Wait runs a call that blocks. It returns the cause if the statement was killed or the connection lost meanwhile.
	Wait(call func(context.Context)) error
	// Room asks the server how much of a row is left, as committed. It reports false if it cannot.
	Room(read rules.RowRead) (float64, bool)
}

// Txn is what the engine needs to know of a connection's transaction.
type Txn struct {
	// Open is false under autocommit.
	Open bool
	// Repeatable is set when its plain reads share a snapshot. HasSnapshot is set once
	// a statement may have fixed that, and HasRead once a plain read surely has.
	Repeatable, HasSnapshot, HasRead bool
	// HoldsLocks is set once it may hold row locks, and Wrote once it has sent a write of any kind.
	HoldsLocks, Wrote bool
}

// Pool is a client whose write may come on another connection than its read. It is safe for concurrent use.
type Pool struct {
	// Connections is for the caller to keep up to date.
	Connections atomic.Int32
	waiting     atomic.Int32
	// lends is set once a write has come on a connection that had not read the row.
	lends atomic.Bool
	// wrote is set once it has written, and wroteValue once that was a value of its own outside a transaction.
	wrote, wroteValue atomic.Bool
}

// isExhausted reports whether one more waiter would leave the pool no connection for the write that they all wait for.
func (p *Pool) isExhausted() bool {
	return p != nil && p.lends.Load() && p.waiting.Load()+1 >= p.Connections.Load()
}

// Each calls f with each row that has a turn or a queue.
func (q *Queues) Each(f func(id rules.Row, held []Summary, waiters int)) {
	q.rows.Each(func(k key, r *row) {
		var held []Summary
		for _, t := range r.turns {
			if t.queued {
				held = append(held, t.summary())
			}
		}
		if len(held)+len(r.queue) > 0 {
			f(k.Row, held, len(r.queue))
		}
	})
}
