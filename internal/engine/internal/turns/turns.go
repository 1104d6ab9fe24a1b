// Package turns decides who waits. It is the one part of the engine that may guess, since nothing that is
// checked or refused depends on it: with every turn granted at once, or at random, the books still balance.
//
// Each row has one queue. In lock mode it lets in one reader at a time. In auto mode it lets in all while the row is
// ample, and else as many as its room covers. With other proxies about, it first takes the row's lease from the store,
// unless the row is quiet. A turn lasts from the read to the end of the write's transaction, or for the rule's hold if no write comes.
package turns

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"stockgate/internal/common/shard"
	"stockgate/lockmgr"
	"stockgate/rules"
)

const keptRows, keptFor = 20_000, time.Hour

// Queues is one proxy's queues. It is safe for concurrent use.
type Queues struct {
	// locks is called only once a rule takes turns.
	locks func() *lockmgr.Manager
	// override is nil outside tests. It has the last word on whether a turn begins.
	override func(admitted bool) bool

	rows    *shard.Table[key, row]
	shapes  shapeScores
	waiting atomic.Int32
}

// New returns queues with nobody in them.
func New(locks func() *lockmgr.Manager, override func(admitted bool) bool) *Queues {
	return &Queues{locks: locks, override: override, rows: shard.New[key](keptRows, keptFor, (*row).isIdle)}
}

// key keeps a sum over several rows apart from the row that it is named after, where each has a room of its own.
type key struct {
	rules.Row
	sum bool
}

func keyOf(read rules.RowRead) key { return key{read.Row, read.Total && read.Rule.ByRoom()} }

// row is a protected row in this proxy: who has a turn on it, who waits, and what is known of its room.
// Its mutex guards it, and all its turns.
type row struct {
	*sync.Mutex
	queues *Queues
	key    key
	rule   *rules.Rule

	turns, queue []*turn
	room
	scores []score

	// lease is the store's lock, which covers all this proxy's turns on the row. Leasing is set while a waiter asks for it.
	lease    *lockmgr.Lock
	leasedAt time.Time
	leasing  bool
	// unleasedAt is when a reader last went in without it, because the row was quiet.
	unleasedAt time.Time
}

// lock returns a row with its mutex held.
func (q *Queues) lock(read rules.RowRead) *row {
	r, mu := q.rows.Lock(keyOf(read))
	if r.Mutex == nil {
		*r = row{Mutex: mu, queues: q, key: keyOf(read), rule: read.Rule}
	} else if read.Rule.TakesTurns() { // it may have been reloaded
		r.rule = read.Rule
	}
	return r
}

func (r *row) isIdle() bool { return len(r.turns)+len(r.queue) == 0 && !r.leasing }

// Each calls f with each turn that a queue has let in, and each that waits.
func (q *Queues) Each(f func(t *Summary, waits bool)) {
	q.rows.Each(func(r *row) {
		for _, t := range r.turns {
			if t.Queued {
				f(&t.Summary, false)
			}
		}
		for _, t := range r.queue {
			f(&t.Summary, true)
		}
	})
}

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
	// Free counts its connections that are in no queue. The caller counts them in and out.
	Free atomic.Int32
	// lends is set once a write has come on a connection that had no turn. ByValue is set once
	// the pool has written a value of its own outside a transaction, so that only that ties a write to a read.
	lends, byValue atomic.Bool
	// wrote is set once it has written in any way.
	wrote atomic.Bool
}

// isExhausted reports whether one more waiter would leave the pool no connection for the write that they all wait for.
func (p *Pool) isExhausted() bool { return p != nil && p.lends.Load() && p.Free.Load() <= 1 }
