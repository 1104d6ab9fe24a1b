package engine

import (
	"cmp"
	"time"

	"stockgate/internal/common/audit"
	"stockgate/internal/engine/internal/claims"
	"stockgate/internal/engine/internal/events"
	"stockgate/internal/engine/internal/evidence"
	"stockgate/internal/engine/internal/late"
	"stockgate/internal/engine/internal/request"
	"stockgate/internal/engine/internal/turns"
	"stockgate/rules"
)

// drainGrace is how long a drain waits for the next statement of a request that has saved no order.
const drainGrace = time.Second

// Session is one connection's part of the engine. It belongs to the connection's goroutine.
type Session struct {
	engine *Engine
	conn   Conn
	log    *request.Log

	// These start afresh at a reset.
	events  *events.Source
	self    *evidence.Conn
	clients map[string]*client
	turns   *turns.Holder
	claims  *claims.Holder
	late    late.Watch
	txn     transaction
	// ordered has the rows that the INSERT which is under way has claimed.
	ordered []rules.Row
}

// transaction is what ends with the connection's transaction. A statement under autocommit is a transaction of its own.
type transaction struct {
	// writes has those whose fate is open.
	writes []*entry
	// soldOut is the record that an observed transaction leaves if it has read no room, and commits other writes all the same.
	soldOut *audit.Record
	// staleDelete is the refusal that an INSERT gets, after a DELETE of a row that has changed since it was read.
	staleDelete *rules.Refusal
	// abortedBy is why the proxy is about to roll it back, if it is.
	abortedBy turns.Reason
}

func (t *transaction) add(e *entry) { t.writes = append(t.writes, e) }

// Session starts a session. The caller must Close it.
func (e *Engine) Session(conn Conn, id Identity) *Session {
	s := &Session{engine: e, conn: conn}
	s.log = request.New(&e.remembered, e.opts.Hold, s.inTransaction)
	s.start(id)
	return s
}

func (s *Session) start(id Identity) {
	e := s.engine
	source := &events.Source{Identity: id, Store: e.opts.Store, Emit: e.opts.Emit}
	s.events, s.self, s.clients, s.late = source, &evidence.Conn{}, map[string]*client{}, late.Watch{}
	s.turns = &turns.Holder{Queues: e.queues, Conn: s.conn, Pool: s.turnsPool, Unlocked: e.opts.Unlocked,
		Ended: func(t turns.Summary) { recordTurn(source, t) }, Account: id.Account, Client: id.Address, Connection: id.Connection}
	s.claims = &claims.Holder{Book: e.claims, Conn: s.turns}
}

func (s *Session) stop(outcome audit.Outcome) {
	s.txn.abortedBy = turns.Disconnected
	s.EndTxn(outcome)
	s.claims.Release()
	s.turns.Release()
	s.self.Closed.Store(true)
	for _, c := range s.clients {
		c.turns.Free.Add(-1)
	}
}

// Reset is for a connection that is reset, or changes its user. It gives up all that it holds, and keeps in mind what it has read.
func (s *Session) Reset(id Identity) {
	s.stop(audit.RolledBack)
	s.log.BeginCommand(true)
	s.start(id)
}

// Close ends the session. Outcome is that of its open transaction.
func (s *Session) Close(outcome audit.Outcome) {
	s.stop(outcome)
	s.log.Clear()
}

func (s *Session) inTransaction() bool { return s.conn.Txn().Open }

// client returns the session's client for a row's column, and whether that has a pool under the row's rule.
func (s *Session) client(of rules.RowRead) (c *client, pool bool) {
	if c = s.clients[of.Row.Counter]; c == nil {
		c = s.engine.client(s.events.Identity, of.Row.Counter)
		c.turns.Free.Add(1)
		s.clients[of.Row.Counter] = c
	}
	return c, c.evidence.Style(of.Rule).IsPool()
}

func (s *Session) witness(of rules.RowRead) evidence.Witness {
	c, _ := s.client(of)
	return evidence.Witness{Client: c.evidence, Conn: s.self}
}

func (s *Session) turnsPool(of rules.RowRead) *turns.Pool {
	if c, pool := s.client(of); pool {
		return &c.turns
	}
	return nil
}

// BeginCommand is called before each of the client's commands. A ping ends the request.
func (s *Session) BeginCommand(ping bool) {
	s.log.BeginCommand(ping)
	s.turns.BeginCommand()
}

// EndCommand is called after each.
func (s *Session) EndCommand() {
	s.log.EndCommand()
	s.turns.EndCommand()
}

// Writes counts the transaction's protected writes. That is the point to which RollbackTo goes back.
func (s *Session) Writes() int { return len(s.txn.writes) }

// RollbackTo records that the writes since a savepoint were undone.
func (s *Session) RollbackTo(writes int) { s.settle(writes, audit.RolledBack) }

// Busy reports whether the session has a turn, or a write whose fate is open.
// Given the time at which a drain began, it also reports whether that would cut a purchase in two.
func (s *Session) Busy(drain time.Time) bool {
	if s.Writes() > 0 || s.turns.HasTurn() {
		return true
	}
	underWay, savedAt := s.log.Progress()
	draining := time.Since(drain)
	return underWay && draining < drainGrace || max(draining, time.Since(savedAt)) < s.conn.LockWait()
}

// EndTxn accounts for the end of the transaction, while Conn.Txn still describes it.
func (s *Session) EndTxn(outcome audit.Outcome) {
	committed := outcome == audit.Committed
	if s.txn.soldOut != nil && committed && s.conn.Txn().Wrote {
		s.events.Emit(s.txn.soldOut)
	}
	s.settle(0, outcome)
	s.late.EndTxn(committed)
	s.claims.EndTxn(committed)
	s.turns.EndTxn(committed, cmp.Or(s.txn.abortedBy, turns.Transaction))
	s.log.EndTransaction()
	s.events.EndTxn(s.txn.abortedBy == turns.Refused)
	s.txn = transaction{writes: s.txn.writes}
}

// recordTurn writes a turn's section. Unless that has had a write, any goroutine may call it.
func recordTurn(source *events.Source, t turns.Summary) {
	r := source.Section(t.RowRead, t.Shape, string(t.Reason), t.Wrote)
	r.Room, r.Orders, r.LeaseLost = t.Label, t.Orders, t.LeaseLost
	r.WaitedMS, r.HeldMS = audit.Milliseconds(t.Waited), audit.Milliseconds(time.Since(t.Start))
	if t.Lease != nil {
		r.Store = source.Store
	}
	source.Emit(r)
}

// Refuse records a refusal. If the caller then ends the transaction, that is put down to the refusal.
// Under a rule that is not enforced it records a write that has run all the same.
func (s *Session) Refuse(refusal *rules.Refusal, shape string) {
	if refusal.Rule.Enforced() {
		s.refuse(refusal.Target(), s.refusalRecord(refusal, shape))
	} else {
		s.txn.add(&entry{RowRead: refusal.Target(), record: s.events.Unchecked(refusal, shape)})
	}
}

func (s *Session) refusalRecord(refusal *rules.Refusal, shape string) *audit.Record {
	r := s.events.Refusal(refusal, shape)
	r.Room = s.engine.queues.Label(refusal.Target())
	return r
}

// refuse emits the record of a refusal, whose statement would have made some changes.
func (s *Session) refuse(of rules.RowRead, record *audit.Record, changes ...*entry) {
	isOrder := record.Orders != ""
	s.events.Emit(record)
	s.judgeLateness(of, isOrder, changes)
	s.txn.abortedBy = turns.Refused
}

// Evict returns the refusal for a transaction that has idled on row locks which the proxy
// has added and others need, or nil. The caller must then roll it back.
func (s *Session) Evict() *rules.Refusal {
	rule := s.turns.InTheWay()
	if rule == nil {
		return nil
	}
	refusal := rule.Conflict("the transaction idled on the row's lock for longer than locks.wait and was rolled back; retry it")
	s.Refuse(refusal, "")
	s.txn.abortedBy = turns.Waited
	return refusal
}
