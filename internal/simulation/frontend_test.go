package simulation

import (
	"context"
	"math"
	"time"

	"stockgate/internal/common/audit"
	"stockgate/internal/engine"
	"stockgate/rules"
)

// conn is a connection through a proxy. It calls its session as package proxy does, in the same order.
type conn struct {
	world    *world
	proxy    int
	identity engine.Identity
	// session is nil until the first command.
	session *engine.Session
	backend transaction
	txn     engine.Txn
	// step is the command that is under way.
	step *step
}

// Txn implements engine.Conn.
func (c *conn) Txn() engine.Txn {
	txn := c.txn
	txn.Repeatable = true
	return txn
}

// LockWait implements engine.Conn.
func (c *conn) LockWait() time.Duration { return lockWait }

// Wait implements engine.Conn. Those who wake at one instant go on one by one.
func (c *conn) Wait(call func(context.Context)) error {
	c.block(func() { call(c.world.ctx) })
	c.step.clock.sleep(0)
	return c.world.ctx.Err()
}

// Room implements engine.Conn.
func (c *conn) Room(seen rules.RowRead) (float64, bool) {
	c.step.clock.hop()
	defer c.step.clock.hop()
	row := c.world.rowOf(seen.Row)
	return roomOf(row, c.world.server.committed(row)), true
}

func roomOf(row rowID, value int) float64 {
	if row.isSeat {
		return math.Inf(1)
	}
	return float64(value)
}

// block runs a call that may wait, and notes when it did.
func (c *conn) block(call func()) time.Duration {
	began := time.Now()
	call()
	if time.Since(began) > storeTrips {
		if c.step.freedAt = time.Now(); c.step.blockedAt.IsZero() {
			c.step.blockedAt = began
		}
	}
	return time.Since(began)
}

// ask is one round trip to the server, with the step's statement or with another verb in its place.
func (c *conn) ask(as verb, verdict *rules.Verdict) (r reply) {
	st, server := c.step, c.world.server
	st.clock.hop()
	defer st.clock.hop()
	if as == lockingRead || as.isWrite() {
		waited := c.block(func() { r.err = server.lock(c.world.ctx, &c.backend, st.row) })
		if st.lockWait += waited; waited > 0 {
			st.clock.hop()
		}
	}
	if r.err == "" {
		r = server.run(&c.backend, st, as, verdict)
	}
	if as != rollback && as != begin || as == st.verb {
		st.ranAt = time.Now()
	}
	return r
}

// serve answers one command.
func (c *conn) serve(st *step) reply {
	if c.step = st; c.session == nil {
		c.session = c.world.engines[c.proxy].Session(c, c.identity)
	}
	if st.verb == disconnect {
		c.session.Close(audit.RolledBack)
		return c.ask(disconnect, nil)
	}
	c.session.BeginCommand(st.verb == ping)
	defer c.session.EndCommand()
	switch st.verb {
	case ping:
		return c.ask(ping, nil)
	case reset:
		c.ask(reset, nil)
		c.session.Reset(c.identity)
		return reply{}
	}
	r := c.perform()
	c.track(r)
	return r
}

func (c *conn) perform() reply {
	switch verb := c.step.verb; {
	case verb.isRead():
		return c.read()
	case verb.isWrite():
		return c.write()
	case verb == insertOrder:
		return c.order()
	case verb == commit:
		if refusal := c.session.Committing(); refusal != nil {
			c.rollBack()
			return reply{err: refusal.Reason}
		}
	}
	return c.ask(c.step.verb, nil)
}

// track follows what a statement has done to the transaction.
func (c *conn) track(r reply) {
	verb := c.step.verb
	switch {
	case r.err == deadlock:
		c.end(audit.RolledBack, false)
	case r.err != "":
	case verb == rollback:
		c.end(audit.RolledBack, false)
	case verb == begin, verb == commit, !c.txn.Open && c.session.Writes() > 0:
		c.end(audit.Committed, verb == begin)
	case c.txn.Open:
		c.txn.HasSnapshot = true
		c.txn.HasRead = c.txn.HasRead || verb == read
		c.txn.Wrote = c.txn.Wrote || !verb.isRead()
		c.txn.HoldsLocks = c.txn.HoldsLocks || verb != read
	}
	if r.err != "" {
		c.session.Inserted("", 0, false)
	} else if verb == insertOrder {
		c.session.Inserted("orders", uint64(c.step.request.number+1), true)
	}
}

// end accounts for the end of the transaction. Open is the server's flag after it.
func (c *conn) end(outcome audit.Outcome, open bool) {
	c.txn.Open = open
	c.session.EndTxn(outcome)
	c.txn = engine.Txn{Open: open}
}

func (c *conn) rollBack() {
	c.ask(rollback, nil)
	c.end(audit.RolledBack, false)
}

// enforce leaves the transaction as a refusal promises. The apps roll back after every error, so none tries to commit it.
func (c *conn) enforce(refusal *rules.Refusal) {
	switch {
	case !c.txn.Open:
		c.end(audit.RolledBack, false)
	case refusal.Reason == rules.Conflict:
		c.rollBack()
		c.ask(begin, nil)
		c.txn.Open = true
	}
}

func (c *conn) order() reply {
	if rule := c.world.stock; rule.Claims() {
		refusal, cause := c.session.Order([]*rules.Rule{rule}, c.step.shape)
		if cause != nil {
			return reply{err: killed}
		}
		if refusal != nil {
			c.enforce(refusal)
			return reply{err: refusal.Reason}
		}
	}
	return c.ask(insertOrder, nil)
}

// readAttempts is the most runs of one read.
const readAttempts = 3

// result is one run of a read.
type result struct {
	reply
	rows []rules.RowRead
	// forUpdate is set if the proxy added that.
	forUpdate bool
}

func (c *conn) read() reply {
	st, rule := c.step, c.world.ruleOf(c.step.row)
	ownLock := st.verb == lockingRead
	restarts := c.txn.Open && !c.txn.HasSnapshot && !ownLock && rule.Policy().Turns != rules.AllRows
	turns := c.session.Read(engine.Query{Shape: st.shape(), OwnLock: ownLock, MayWait: true, MayRepeat: !c.txn.Open || restarts})
	var got result
	if rule.TakesTurns() {
		got = c.takeTurns(turns, restarts)
	} else {
		got = c.attempt(turns, false)
	}
	if got.forUpdate && got.err == "" {
		turns.AddedRowLocks()
	}
	turns.End(got.rows)
	for _, seen := range got.rows {
		turns.Remember(seen)
	}
	st.clock.sleep(0) // readers who have waited for one call to the store go on one by one
	return got.reply
}

func (c *conn) takeTurns(turns *engine.Read, restarts bool) (got result) {
	rule := c.world.ruleOf(c.step.row)
	rows := []rules.RowRead{{Rule: rule, Row: c.world.keyOf(c.step.row)}}
	for attempt := range readAttempts {
		again, cause := turns.Queue(rows)
		if cause != nil {
			return result{reply: reply{err: killed}}
		}
		forUpdate := c.txn.Open && rule.Policy().Turns == rules.AllRows && !turns.OwnLock && turns.NeedsRowLocks(rows)
		if attempt > 0 && !again && (!forUpdate || got.forUpdate) {
			break
		}
		if attempt > 0 && restarts {
			c.ask(rollback, nil)
			c.ask(begin, nil)
		}
		if got = c.attempt(turns, forUpdate); got.err != "" {
			break
		}
		rows = got.rows
	}
	return got
}

func (c *conn) attempt(turns *engine.Read, forUpdate bool) result {
	st, as := c.step, c.step.verb
	if forUpdate {
		as = lockingRead
	}
	turns.Sending()
	got := result{reply: c.ask(as, nil), forUpdate: forUpdate}
	if got.err != "" {
		return got
	}
	room := roomOf(st.row, got.value)
	got.rows = []rules.RowRead{{Rule: c.world.ruleOf(st.row), Row: c.world.keyOf(st.row), Value: toNumber(got.value), Room: room, Spent: room <= 0, Others: st.others()}}
	return got
}

func (st statement) others() rules.Others {
	if !st.whole {
		return nil
	}
	return rules.Others{{Column: "name", Text: "tea"}}
}

// update is the engine.Execution of an UPDATE of one row by its key.
type update struct{ change rules.Change }

func (u *update) Changes() []*rules.Change  { return []*rules.Change{&u.change} }
func (*update) NewRows() []rules.NewRows    { return nil }
func (*update) Unchecked() []*rules.Refusal { return nil }
func (*update) Foresaw(uint64) bool         { return true }

func (c *conn) newUpdate() *update {
	st := c.step
	change := rules.Change{Rule: c.world.ruleOf(st.row), Row: c.world.keyOf(st.row), Delta: toNumber(0), Written: st.others(),
		Bare: !st.whole}
	if st.verb.isMove() {
		change.Delta = toNumber(st.value)
	} else {
		change.Absolute, change.Value = true, toNumber(st.value)
	}
	if st.verb == checkedSet {
		change.OwnCheck, change.Current = true, toNumber(st.base)
	}
	if !st.row.isSeat {
		change.Limits = stockLimits
	}
	return &update{change}
}

func (c *conn) write() (r reply) {
	execution := c.newUpdate()
	change, write := &execution.change, c.session.Write(execution, c.step.shape())
	var refusal *rules.Refusal
	if write.FindBases() {
		r = c.probe(change)
	}
	if r.err == "" {
		r, refusal = c.runGuarded(write, change)
	}
	switch changed := uint64(r.value); {
	case refusal != nil:
		write.Refused(refusal, func() { c.enforce(refusal) })
		return reply{err: refusal.Reason}
	case r.err != "":
		write.Done(engine.Result{Outcome: audit.Failed, IsUpdate: true, Rule: change.Rule})
	case c.step.verb == checkedSet || c.step.verb == guardedMove:
		write.Done(engine.Result{Matched: changed, Changed: changed, IsUpdate: true, Rule: change.Rule})
	default:
		write.Done(engine.Result{Matched: 1, Changed: changed, IsUpdate: true, Rule: change.Rule})
	}
	return r
}

// probe fills in the row's current value.
func (c *conn) probe(change *rules.Change) reply {
	as := read
	if c.txn.Open {
		as, c.txn.HasSnapshot = lockingRead, true
	}
	r := c.ask(as, nil)
	change.Current, change.Probed = toNumber(r.value), r.err == ""
	return r
}

func (c *conn) runGuarded(write *engine.Write, change *rules.Change) (reply, *rules.Refusal) {
	if refusal := write.Decide(); refusal != nil {
		return reply{}, refusal
	}
	if refusal := change.Verdict.Refusal; refusal != nil {
		return reply{}, refusal
	}
	defer write.NudgeIfBlocked()()
	r := c.ask(c.step.verb, &change.Verdict)
	if r.err == rules.Conflict || r.err == rules.Bounds {
		return r, &rules.Refusal{Rule: change.Rule, Reason: r.err, Change: change}
	}
	return r, nil
}
