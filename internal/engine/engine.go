// Package engine decides what a read or a write means for the rules: who waits, which value a write was
// computed from, and what the audit log says. It sees rows and changes, and never packets or SQL.
//
// Each client connection has a Session, which its goroutine calls around each statement:
//
//	BeforeRead  → Queue → the server reads → Remember → AfterRead
//	BeforeWrite → FindBases → Decide → the server writes → AfterWrite or Refused
//	BeforeInsert, AfterInsert   for any table, since an order's INSERT is a claim on what was read
//	EndTxn, Close
//
// The check inside each write keeps the books right. Everything here that waits is a courtesy on top of that.
package engine

import (
	"context"
	"slices"
	"sync"
	"time"

	"go.uber.org/zap"

	"stockgate/internal/common/audit"
	"stockgate/internal/engine/internal/baseless"
	"stockgate/internal/engine/internal/bases"
	"stockgate/internal/engine/internal/browsing"
	"stockgate/internal/serving/monitor"
	"stockgate/lockmgr"
	"stockgate/rules"
)

// RowsPerConnection is the most rows of one connection's reads that are remembered.
const RowsPerConnection = bases.RowsPerConnection

// Options has what an Engine works with.
type Options struct {
	// Store is called only once a rule takes turns. The engine closes it.
	Store     lockmgr.Store
	StoreName string
	Lease     time.Duration
	Audit     *audit.Log
	Monitor   *monitor.Monitor
	Log       *zap.Logger
}

// Engine is what the sessions of one proxy share. It is safe for concurrent use.
type Engine struct {
	opts     Options
	memory   *bases.Memory
	evidence *baseless.Evidence
	scores   *browsing.Scores
	locks    *lazyLocks
	ordered  rowMutexes

	// mu guards what follows, and every row, section and client.
	mu       sync.Mutex
	rows     rowTable
	counters map[string]*counter
	clients  clientTable
	// deferred is work that must not run under mu.
	deferred []func()
}

// New returns an engine that has seen nothing yet.
func New(opts Options) *Engine {
	e := &Engine{opts: opts, memory: bases.New(), scores: browsing.New(), locks: &lazyLocks{opts: opts},
		ordered: rowMutexes{held: map[string]chan struct{}{}},
		rows:    newRowTable(), counters: map[string]*counter{}, clients: newClientTable()}
	e.evidence = baseless.New(func() baseless.Store { return e.locks.get() })
	return e
}

// unlock releases mu, and then does what was put off under it.
func (e *Engine) unlock() {
	deferred := e.deferred
	e.deferred = nil
	e.mu.Unlock()
	for _, f := range deferred {
		f()
	}
}

func (e *Engine) later(f func()) { e.deferred = append(e.deferred, f) }

// Prepare reaches the store, and any other proxies, before the first buyer has to.
func (e *Engine) Prepare(inForce []rules.Rule) {
	for i := range inForce {
		switch inForce[i].Policy().Turns {
		case rules.ScarceRows:
			e.locks.get().Join()
		case rules.AllRows:
			e.locks.get()
		}
	}
}

// Inherit is for the rules whose modes use no lock store. It learns from the
// end of the audit log which rows were selling before a restart, since an app may reconnect between its read and its write.
func (e *Engine) Inherit(records []audit.Record, inForce []rules.Rule) {
	for _, r := range records {
		for i := range inForce {
			if rule := &inForce[i]; !rule.TakesTurns() && time.Since(r.Time) < rule.Remember && rule.Name() == r.Rule && !r.Read.IsNull() {
				e.evidence.Read(r.Account, rules.RowRead{Rule: rule, Row: rules.Row{Counter: r.Rule, Key: rules.NewKey(r.Key...)}, Value: r.Read}, true, time.Now())
			}
		}
	}
}

// Close ends the open sections and releases the leases, as far as ctx allows.
func (e *Engine) Close(ctx context.Context) {
	e.mu.Lock()
	for _, row := range e.rows.inUse() {
		for _, s := range slices.Clone(row.sections) {
			e.end(s, endedByDisconnect)
		}
	}
	e.unlock()
	e.evidence.Leave(time.Now())
	e.locks.close(ctx)
}

// Describe adds the state of the lock store to a status.
func (e *Engine) Describe(status *monitor.Status) {
	if locks := e.locks.started.Load(); locks != nil {
		status.Store, status.StoreUp, status.Peers = e.opts.StoreName, locks.Healthy(), !locks.Alone()
	}
}

// Turns lists who has a turn on a row, and who waits for one.
func (e *Engine) Turns() (turns []monitor.Turn) {
	e.mu.Lock()
	defer e.unlock()
	waiters := map[string]int{}
	if locks := e.locks.started.Load(); locks != nil {
		for _, queue := range locks.Queues() {
			waiters[queue.Name] = queue.Waiters
		}
	}
	for _, row := range e.rows.inUse() {
		turn := monitor.Turn{Rule: row.Counter, Key: row.Key.Texts(), Waiters: len(row.queue)}
		if turn.Waiters > 0 {
			turns = append(turns, turn)
		}
		if row.leasing { // that waiter is the row itself
			delete(waiters, lockName(row.Row))
		}
		for _, s := range row.sections {
			if turn.Waiters = 0; s.isTurn {
				turn.Holder = &monitor.Holder{Account: s.owner.id.Account, Client: s.owner.id.Address, Connection: s.owner.id.Connection, Since: s.start}
				turns = append(turns, turn)
			}
		}
	}
	for name, count := range waiters {
		row := rowOfLock(name)
		turns = append(turns, monitor.Turn{Rule: row.Counter, Key: row.Key.Texts(), Waiters: count})
	}
	return turns
}

func (e *Engine) record(r *audit.Record) {
	r.Time = time.Now()
	e.opts.Monitor.Record(r)
	e.opts.Audit.Write(*r)
}
