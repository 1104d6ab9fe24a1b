package engine

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"time"

	"stockgate/internal/common/audit"
	"stockgate/internal/engine/internal/bases"
	"stockgate/rules"
)

// Conn is the connection that a session runs on. Only the session's own goroutine calls it.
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

// Identity says who is behind a connection.
type Identity struct {
	Account, Driver string
	// Host is an IP address, and Address has the port too.
	Host, Address string
	Connection    uint32
}

// Session is one connection's part of the engine. It belongs to the connection's goroutine.
type Session struct {
	engine *Engine
	conn   Conn
	id     Identity
	bases  *bases.Connection
	client *client

	// sections may list some that have ended or passed to another session; own drops those.
	sections  []*section
	request   request
	committed committedWork
	// hiddenAt is when it last read a protected column in a way that hides the rows.
	hiddenAt time.Time
	// writes and rowLocks are the open transaction's.
	writes   []*pendingWrite
	rowLocks rowLocks
	// soldOut is the record that an observed transaction leaves if it has read no room, and commits other writes all the same.
	soldOut *audit.Record
	// staleDelete is the refusal that an INSERT gets, after the transaction has deleted a row that it had read before a change.
	staleDelete *rules.Refusal
	// abortedBy is why the proxy is about to roll the transaction back, if it is.
	abortedBy endReason
}

// Session starts a session. The caller must Close it.
func (e *Engine) Session(conn Conn, id Identity) *Session {
	key := bases.Client{Account: id.Account, Host: id.Host, Driver: id.Driver}
	e.mu.Lock()
	defer e.unlock()
	e.clients.get(key).connections++
	return &Session{engine: e, conn: conn, id: id, bases: e.memory.Connection(key, time.Now), client: e.clients.get(key)}
}

// PassesForPooled reports whether a driver counts as pooled from its first statement on.
func PassesForPooled(driver string) bool { return !bases.IsDedicated(driver) }

// own returns the sections that the session still has. It needs mu held.
func (s *Session) own() []*section {
	s.sections = slices.DeleteFunc(s.sections, func(held *section) bool { return held.owner != s })
	return s.sections
}

// eachSection runs f, with mu held, on each section that the session has.
func (s *Session) eachSection(f func(*section)) {
	if len(s.sections) == 0 {
		return
	}
	s.engine.mu.Lock()
	defer s.engine.unlock()
	for _, held := range s.own() {
		f(held)
	}
	s.own()
}

// Busy reports whether the session has a turn, or a write whose fate is open.
func (s *Session) Busy() bool {
	busy := len(s.writes) > 0
	s.eachSection(func(held *section) { busy = busy || held.isTurn })
	return busy
}

// HasWrites reports whether the transaction has protected writes.
func (s *Session) HasWrites() bool { return len(s.writes) > 0 }

// BeginCommand stops the clocks of a holder that is no longer idle, but for that of wait.
// Traffic on a pooled connection says nothing of the request that read the row.
func (s *Session) BeginCommand() {
	s.eachSection(func(held *section) {
		switch {
		case held.shared || held.lock == nil:
		case held.inTransaction || held.due.IsZero():
			held.stopTimer()
		default:
			s.engine.expireAt(held, held.start.Add(s.conn.LockWait()), endedByWait)
		}
	})
}

// EndCommand starts the clocks of the sections that wait for their write.
func (s *Session) EndCommand() {
	s.eachSection(func(held *section) {
		e, now := s.engine, time.Now()
		longest := held.start.Add(s.conn.LockWait())
		switch {
		case held.pinned || !held.due.IsZero() && (held.shared || held.lock == nil):
		case held.orders != "":
			e.expireAt(held, now.Add(s.conn.LockWait()), endedByWait)
		case held.lock == nil:
			e.expireAt(held, now.Add(e.counter(held.row.Counter).hold(held.rule)), endedByIdling)
		case !held.inTransaction && longest.Before(now.Add(held.rule.Hold)):
			e.expireAt(held, longest, endedByWait)
		default:
			e.expireAt(held, now.Add(held.rule.Hold), endedByIdling)
		}
	})
}

// Savepoint returns the point that RollbackTo goes back to.
func (s *Session) Savepoint() int { return len(s.writes) }

// RollbackTo records that the writes since a savepoint were undone.
func (s *Session) RollbackTo(savepoint int) { s.settle(savepoint, audit.RolledBack) }

// EndTxn accounts for the end of the transaction, while Conn.Txn still describes it.
// A statement under autocommit is a transaction of its own.
func (s *Session) EndTxn(outcome audit.Outcome) {
	var written []*pendingWrite
	for _, w := range s.writes {
		if w.moves && len(s.sections) > 0 {
			written = append(written, w)
		}
	}
	txn, why := s.conn.Txn(), cmp.Or(s.abortedBy, endedByTransaction)
	if s.soldOut != nil && outcome == audit.Committed && txn.Wrote && !slices.ContainsFunc(s.writes, func(w *pendingWrite) bool { return w.moves }) {
		s.engine.record(s.soldOut)
	}
	whole := txn.Open && len(s.writes) > 0 && s.bases.Pooled(s.writes[0].rule) // a pool's next transaction is another request's
	if s.settle(0, outcome); whole || s.abortedBy == endedByRefusal {
		s.committed = committedWork{}
	}
	s.soldOut = nil
	// An app may commit its order first and take the stock afterwards.
	orderFirst := outcome == audit.Committed && txn.Wrote && len(written) == 0
	e := s.engine
	s.eachSection(func(held *section) {
		inTable := func(w *pendingWrite) bool { return w.rule.Table == held.rule.Table }
		sibling := slices.ContainsFunc(written, func(w *pendingWrite) bool { return inTable(w) && (held.total || w.row.Key == held.row.Key) })
		// A read that shows lots or depots leads to a write on one of them, and is no page view for the others.
		if held.among != 0 && held.knownEnd == "" && !held.claimed && slices.ContainsFunc(written, func(w *pendingWrite) bool { return w.among == held.among }) && !sibling {
			held.knownEnd = endedByMoving
		}
		switch {
		case sibling && held.total:
			e.end(held, endedByMoving)
		case held.inTransaction && orderFirst && held.written == nil && held.knownEnd != endedSoldOut:
			held.inTransaction, held.pinned, held.fresh, held.shared = false, false, true, s.bases.Pooled(held.rule)
		case held.inTransaction || sibling:
			e.end(held, why)
		case held.claimed && len(written) > 0: // it is another line of the basket, or a row that was only viewed
			e.expireAt(held, time.Now().Add(e.counter(held.row.Counter).hold(held.rule)), endedByMoving)
		case held.knownEnd == endedByMoving && held.lock == nil && len(written) > 0:
			e.expireAt(held, time.Now().Add(nextLine), endedByMoving)
		default:
			held.fresh = true
		}
	})
	s.request.endTxn(outcome)
	s.rowLocks, s.staleDelete, s.abortedBy = rowLocks{}, nil, ""
	s.bases.EndTransaction()
}

// nextLine is how long the other rows of a read stay held after a take, in case they are the lines of a basket.
const nextLine = 25 * time.Millisecond

// ChainTxn is for a transaction that has ended unseen, with another in its place and no stake of the rules in either.
func (s *Session) ChainTxn() { s.bases.EndTransaction() }

// Close ends the session. Outcome is that of its open transaction.
func (s *Session) Close(outcome audit.Outcome) {
	s.abortedBy = endedByDisconnect
	s.EndTxn(outcome)
	s.eachSection(func(held *section) { s.engine.end(held, endedByDisconnect) })
	s.endRequest()
	s.bases.Close()
	s.engine.mu.Lock()
	defer s.engine.unlock()
	s.client.connections--
}

// Doubt notes that the app is about to see values of these columns that cannot be learnt.
func (s *Session) Doubt(reads []rules.HiddenRead) {
	for _, read := range reads {
		s.hiddenAt = time.Now()
		if s.engine.evidence.Hidden(s.id.Account, read.Rule, time.Now()); read.Likely {
			s.bases.Doubt(read.Rule.Name(), s.conn.Txn().Open)
		}
	}
}

// recordedShape is the most bytes of a statement's shape in a record.
const recordedShape = 1024

func (s *Session) newRecord(kind audit.Kind, rule *rules.Rule, row rules.Row, shape string) audit.Record {
	if len(shape) > recordedShape {
		shape = strings.ToValidUTF8(shape[:recordedShape-3], "") + "..."
	}
	r := audit.Record{Kind: kind, Rule: row.Counter, Table: rule.Table.String(), Key: row.Key.Texts(), Mode: string(rule.Mode),
		Account: s.id.Account, Client: s.id.Address, Connection: s.id.Connection, Statement: shape}
	if rule.Policy().Turns == rules.AllRows {
		r.Store = s.engine.opts.StoreName
	}
	return r
}

// Refuse records a refusal. If the caller then ends the transaction, that is put down to the refusal.
func (s *Session) Refuse(refusal *rules.Refusal, shape string) { s.refuse(refusal, shape, "") }

func (s *Session) refuse(refusal *rules.Refusal, shape, orders string) {
	change := refusal.Change
	if change == nil {
		change = &rules.Change{Row: rules.Row{Counter: refusal.Rule.Name()}}
	}
	r := s.newRecord(audit.Refusal, refusal.Rule, change.Row, shape)
	r.Outcome, r.Reason, r.Orders = audit.Refused, string(refusal.Reason), orders
	r.Inserted, r.Taken = s.committed.recent()
	r.Read, r.Wrote, r.Change = change.Verdict.Base, change.Value, change.Verdict.Delta
	s.engine.mu.Lock()
	r.Room = s.engine.roomOf(refusal.Rule, change.Row)
	s.engine.unlock()
	s.engine.record(&r)
	s.abortedBy = endedByRefusal
}
