package engine

import (
	"cmp"
	"time"

	"stockgate/internal/common/audit"
	"stockgate/internal/engine/internal/claims"
	"stockgate/internal/engine/internal/events"
	"stockgate/internal/engine/internal/evidence"
	"stockgate/internal/engine/internal/request"
	"stockgate/internal/engine/internal/turns"
	"stockgate/rules"
)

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
	work    events.Work
	// ordered has the rows that the INSERT which is under way has claimed.
	ordered []rules.RowRead
	txn     transaction
}

// transaction is what ends with the connection's transaction. A statement under autocommit is a transaction of its own.
type transaction struct {
	// writes has those whose fate is open, and sections the records of the turns whose writes are settled.
	writes   []*entry
	sections map[rules.Row]*audit.Record
	// soldOut is the record that an observed transaction leaves if it has read no room, and commits other writes all the same.
	soldOut *audit.Record
	// staleDelete is the refusal that an INSERT gets, after a DELETE of a row that has changed since it was read.
	staleDelete *rules.Refusal
	// unfit is an order that must not commit without its take.
	unfit *unfitOrder
	// abortedBy is why the proxy is about to roll it back, if it is.
	abortedBy turns.Reason
}

// Session starts a session. The caller must Close it.
func (e *Engine) Session(conn Conn, id Identity) *Session {
	s := &Session{engine: e, conn: conn, log: request.New(&e.remembered)}
	s.start(id)
	return s
}

func (s *Session) start(id Identity) {
	source := &events.Source{Identity: id, Store: s.engine.opts.StoreName, Out: s.engine.record}
	s.events, s.self, s.clients, s.work = source, &evidence.Conn{}, map[string]*client{}, events.Work{}
	s.turns = s.engine.queues.Holder(s.conn, s.turnsPool, func(t turns.Summary) { s.recordTurn(source, t) })
	s.turns.Account, s.turns.Client, s.turns.Connection = id.Account, id.Address, id.Connection
	s.claims = &claims.Holder{Book: s.engine.claims, Server: s.turns}
}

func (s *Session) stop(outcome audit.Outcome) {
	s.txn.abortedBy = turns.Disconnected
	s.EndTxn(outcome)
	s.claims.Release()
	s.turns.Release(turns.Disconnected)
	s.self.Close()
	for _, c := range s.clients {
		c.turns.Connections.Add(-1)
	}
}

// Reset is for a connection that is reset, or changes its user. It gives up all that it holds, and keeps in mind what it has read.
func (s *Session) Reset(id Identity) {
	s.stop(audit.RolledBack)
	s.log.EndRequest()
	s.start(id)
}

// Close ends the session. Outcome is that of its open transaction.
func (s *Session) Close(outcome audit.Outcome) {
	s.stop(outcome)
	s.log.Close()
}

func (s *Session) client(counter string) *client {
	if s.clients[counter] == nil {
		s.clients[counter] = s.engine.client(s.events.Identity, counter)
		s.clients[counter].turns.Connections.Add(1)
	}
	return s.clients[counter]
}

func (s *Session) witness(counter string) evidence.Witness {
	return evidence.Witness{Client: s.client(counter).Client, Conn: s.self}
}

func (s *Session) isPool(rule *rules.Rule, counter string) bool {
	return s.client(counter).Style(rule, time.Now()).IsPool()
}

func (s *Session) turnsPool(read rules.RowRead) *turns.Pool {
	if !s.isPool(read.Rule, read.Row.Counter) {
		return nil
	}
	return &s.client(read.Row.Counter).turns
}

// BeginCommand is called before each of the client's commands. A ping ends the request.
func (s *Session) BeginCommand(ping bool) {
	if ping {
		s.log.EndRequest()
	}
	if !s.log.IsEmpty() {
		s.log.BeginCommand(time.Now())
	}
	s.turns.BeginCommand()
}

// EndCommand is called after each.
func (s *Session) EndCommand() {
	if !s.log.IsEmpty() {
		s.log.EndCommand(time.Now())
	}
	s.turns.EndCommand()
}

// Writes counts the transaction's protected writes. That is the point to which RollbackTo goes back.
func (s *Session) Writes() int { return len(s.txn.writes) }

// RollbackTo records that the writes since a savepoint were undone.
func (s *Session) RollbackTo(writes int) { s.settle(writes, audit.RolledBack) }

// drainGrace is how long a drain waits for the next statement of a request that has saved no order.
const drainGrace = time.Second

// Busy reports whether the session has a turn, or a write whose fate is open. If a drain began at
// some time, and that is not zero, it also reports whether the drain would cut a purchase in two.
func (s *Session) Busy(drain time.Time) bool {
	if len(s.txn.writes) > 0 || s.txn.unfit != nil || s.turns.HasTurn() {
		return true
	} else if drain.IsZero() {
		return false
	}
	underWay, savedAt := s.log.Progress(time.Now())
	wait := s.conn.LockWait()
	return underWay && time.Since(drain) < drainGrace || time.Since(savedAt) < wait && time.Since(drain) < wait
}

// EndTxn accounts for the end of the transaction, while Conn.Txn still describes it.
func (s *Session) EndTxn(outcome audit.Outcome) {
	committed := outcome == audit.Committed
	if s.txn.soldOut != nil && committed && s.conn.Txn().Wrote {
		s.events.Emit(s.txn.soldOut)
	}
	s.settle(0, outcome)
	s.claims.EndTxn(committed)
	s.turns.EndTxn(committed, cmp.Or(s.txn.abortedBy, turns.Transaction))
	s.log.EndTransaction()
	if s.txn.abortedBy == turns.Refused {
		s.work = events.Work{}
	}
	s.txn = transaction{writes: s.txn.writes}
}

// recordTurn writes a turn's section. Unless that has had a write, any goroutine may call it.
func (s *Session) recordTurn(source *events.Source, t turns.Summary) {
	var r *audit.Record
	if t.Wrote {
		r = s.txn.sections[t.Read.Row]
	}
	if r == nil {
		unwritten := source.New(audit.Section, t.Read.Rule, t.Read.Row, t.Shape)
		r, unwritten.Outcome, unwritten.Reason = &unwritten, audit.NoWrite, string(t.Reason)
	}
	r.Kind, r.Read, r.Room, r.Orders, r.LeaseLost = audit.Section, cmp.Or(r.Read, t.Read.Value), t.Room, t.Orders, t.LeaseLost
	r.WaitedMS, r.HeldMS = events.Milliseconds(t.Waited), events.Milliseconds(time.Since(t.Start))
	if t.Leased {
		r.Store = source.Store
	}
	source.Emit(r)
}

// Refuse records a refusal. If the caller then ends the transaction, that is put down to the refusal.
// Under a rule that is not enforced it records a write that has run all the same.
func (s *Session) Refuse(refusal *rules.Refusal, shape string) {
	if refusal.Rule.Enforced() {
		s.refuse(refusal, shape, "")
		return
	}
	record := &s.enter(refusal.Rule, rules.Row{Counter: refusal.Rule.Name()}, shape).record
	if record.Reason = string(refusal.Reason); refusal.Rule.Mode == rules.Observe {
		record.Observed = events.WouldRefuse(refusal.Reason)
	}
}

func (s *Session) refuse(refusal *rules.Refusal, shape, orders string) {
	r := s.events.Refusal(refusal, shape)
	if r.Orders = orders; refusal.Change != nil {
		r.Room = s.engine.queues.Label(refusal.Rule, refusal.Change.Row)
	}
	s.work.List(&r)
	s.events.Emit(&r)
	s.txn.abortedBy = turns.Refused
}

// Evict returns the refusal for a transaction that has idled on row locks which the proxy
// has added and others need, or nil. The caller must then roll it back.
func (s *Session) Evict() *rules.Refusal {
	rule := s.turns.InTheWay()
	if rule == nil {
		return nil
	}
	refusal := &rules.Refusal{Rule: rule, Reason: rules.Conflict,
		Cause: "the transaction idled on the row's lock for longer than locks.wait and was rolled back; retry it"}
	s.refuse(refusal, "", "")
	s.txn.abortedBy = turns.Waited
	return refusal
}
