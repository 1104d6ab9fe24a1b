package proxy

import (
	"bytes"
	"errors"
	"strconv"

	"github.com/go-mysql-org/go-mysql/mysql"

	"stockgate/internal/sqlsyntax"
	"stockgate/proxy/internal/txn"
	"stockgate/rules"
	"stockgate/rules/rewrite"
)

// A statement goes down through perform, route and protect to a read, a write or the server as it is,
// and its reply comes back up through track.

// performAlone makes sure that the server takes a compound statement for one, so
// that a mistake in finding its end cannot carry others past the rules.
func (c *conn) performAlone(st *statement, compound bool) (reply, error) {
	if !compound {
		return c.perform(st)
	}
	if err := c.backend.AllowMulti(false); err != nil {
		return reply{}, err
	}
	end, err := c.perform(st)
	if err == nil {
		err = c.backend.SaveDiagnostics(&end)
	}
	if err == nil {
		err = c.backend.AllowMulti(true)
	}
	return end, err
}

// perform runs the statement and follows its effects. All of the reply but its final packet has been relayed.
func (c *conn) perform(st *statement) (reply, error) {
	if st.verb == sqlsyntax.Execute {
		if failed, err := c.statements.resolveExecute(st); err != nil || failed.Err != nil {
			return failed, err
		}
	}
	if c.watcher != nil {
		return c.performWatched(st)
	}
	return c.performResolved(st)
}

func (c *conn) performResolved(st *statement) (reply, error) {
	if c.rules.mayAddTrigger(st) { // until track has brought the rules up to date
		c.server.merges.definitions.Add(1)
		defer c.server.merges.definitions.Add(-1)
	}
	end, err := c.route(st)
	if err == nil {
		end, err = c.track(st, end)
	}
	if end.Err == nil {
		c.backend.Succeeded(st.forBackend())
	}
	if err == nil && st.more {
		end.SetStatus(end.Packet, end.Status|mysql.SERVER_MORE_RESULTS_EXISTS)
	}
	return end, err
}

func (c *conn) route(st *statement) (reply, error) {
	if failed, err := c.txn.admit(st); err != nil || failed.Err != nil {
		return failed, err
	}
	if c.txn.Commits(st.verb) && c.txn.moves.owe(isPlainCommit(st)) {
		return c.commitTotals(st)
	}
	return c.runAdmitted(st)
}

func (c *conn) runAdmitted(st *statement) (reply, error) {
	if end, done, err := c.txn.settleHeld(st, c.multi); done {
		return end, err
	}
	if failed, err := c.claim(st); err != nil || failed.Err != nil {
		return failed, err
	}
	c.txn.SetCommitting(txn.MayCommit(st.verb))
	switch st.verb {
	case sqlsyntax.Prepare:
		return c.statements.prepareByName(st)
	case sqlsyntax.Kill:
		return kill(st, c.server.interrupt)
	case sqlsyntax.RollbackTo:
		if c.txn.moves.list != nil {
			return c.rollBackTotals(st)
		}
	case sqlsyntax.Savepoint:
		c.txn.moves.mark(st)
	case sqlsyntax.Define:
		return c.define(st)
	}
	return c.runPastDeadlocks(st)
}

// track follows what the statement has done to the connection.
func (c *conn) track(st *statement, end reply) (reply, error) {
	if end.Own {
		c.txn.SetCommitting(false)
		c.engine.Inserted("", 0, false)
		return end, nil
	}
	status, err := c.txn.statusAfter(st, &end)
	if err != nil { // the app's error may be the server's last word
		return reply{}, errors.Join(err, c.Client.Send(end.Packet))
	}
	if st.mayChangeSettings() {
		c.backend.Settings.Known = false
	}
	c.txn.follow(st, end, status)
	if c.rules.hasTotals && c.txn.Open() {
		c.txn.moves.noteUpdate(st)
	}
	switch {
	case st.verb == sqlsyntax.Deallocate && end.Err == nil:
		delete(c.statements.byName, st.lastName())
	case st.verb == sqlsyntax.Define:
		c.rules.followDDL(st.sql())
	}
	return end, nil
}

// claim lets the engine hold an INSERT of an order until the stock that it is for is certain.
func (c *conn) claim(st *statement) (failed reply, err error) {
	if st.verb != sqlsyntax.Change || c.rules.claiming == nil || !c.rules.orderTables.Matches(st.sql()) {
		return reply{}, nil
	}
	if failed, err := st.learnSettings(); err != nil || failed.Err != nil {
		return failed, err
	}
	table, _ := st.insertTable()
	claiming := c.rules.claimingIn(table)
	if len(claiming) == 0 {
		return reply{}, nil
	}
	text, dialect := st.sql(), st.where().dialect
	refusal, cause := c.engine.Order(claiming, func() string {
		return dialect.Decode(sqlsyntax.Parse(text[:min(len(text), rewrite.LongestShape)], dialect).Shape(rewrite.LongestShape))
	})
	switch {
	case cause != nil:
		return interrupted(cause)
	case refusal != nil:
		return c.txn.fail(refusal)
	}
	return reply{}, nil
}

// runChecked protects the statement if it may name a protected table, and else forwards it.
func (c *conn) runChecked(st *statement) (reply, error) {
	if st.prepared == nil {
		if end, asked, err := c.backend.ReplayWarnings(st.forBackend()); asked {
			return end, err
		}
	}
	named := c.rules.mayName(st)
	if named {
		if failed, err := st.learnSettings(); err != nil || failed.Err != nil {
			return failed, err
		}
	}
	if st.inner == nil {
		if pinned, err := c.backend.PinCounts(st.forBackend(), named); err != nil {
			return reply{}, err
		} else if pinned != nil {
			st.text, st.packet = pinned, nil
		}
	}
	if st.verb == sqlsyntax.Call && st.text != nil { // a routine that the proxy may not read can return anything
		c.engine.Doubt(c.rules.anyColumn)
	}
	if !named {
		return st.forward()
	}
	attempt := *st // which planning changes
	end, err := c.protectWhereMade(&attempt)
	if err != nil || !end.FailedWith(mysql.ER_BAD_FIELD_ERROR) || end.Own || end.Rows {
		return end, err
	}
	if c.rules.refresh() { // our own SQL may have named a column that is gone
		attempt = *st
		return c.protectWhereMade(&attempt)
	}
	return end, nil
}

// protectWhereMade gives the text of an EXECUTE the default database of its PREPARE.
func (c *conn) protectWhereMade(st *statement) (reply, error) {
	if st.origin == nil || st.prepared != nil || st.origin.schema == c.backend.Settings.Schema {
		return c.protect(st)
	}
	return c.backend.InSchema(st.origin.schema, func() (reply, error) {
		end, err := c.protect(st)
		if err == nil {
			err = c.backend.SaveDiagnostics(&end)
		}
		return end, err
	})
}

// protect runs a statement that may name a protected table.
func (c *conn) protect(st *statement) (reply, error) {
	if failed, err := c.rules.plan(st); err != nil || failed.Err != nil {
		return failed, err
	}
	plan := st.plan
	c.fresh.endRestore(plan)
	c.engine.Doubt(plan.Hidden)
	// A prepared statement whose text no longer means what it did cannot be rewritten.
	outdated := st.origin != nil && !st.origin.readsAlike(st.text, c.backend.Settings.Dialect)
	switch {
	case plan.Refusal != nil:
		return c.refuseOrObserve(st, plan.Refusal)
	case plan.Write != nil && outdated:
		return c.refuseOrObserve(st, plan.Write.Rule().Unsupported("sql_mode or the character set has changed since the statement was prepared; prepare it again"))
	case plan.Removal != nil && !outdated:
		return c.remove(st)
	case plan.Write != nil:
		return c.write(st)
	case plan.Read != nil && outdated:
		return readBlindly(st, c.engine)
	case plan.Read != nil && plan.Read.Applies(st.call):
		return c.read(st)
	}
	return st.forward()
}

// refuseOrObserve handles a statement that cannot be checked at all.
func (c *conn) refuseOrObserve(st *statement, refusal *rules.Refusal) (reply, error) {
	if refusal.Rule.Enforced() {
		c.engine.Refuse(refusal, st.plan.Shape)
		return c.txn.fail(refusal)
	}
	end, err := st.forward()
	if err == nil && end.Err == nil {
		c.engine.Refuse(refusal, st.plan.Shape)
	}
	return end, err
}

// kill relays KILL. If the server allows it, a victim that waits in this proxy stops waiting.
func kill(st *statement, interrupt func(id uint32)) (reply, error) {
	end, err := st.forward()
	if err != nil || end.Err != nil {
		return end, err
	}
	parsed := st.tokens()
	last := parsed.All().To - 1
	// The end of a killed connection shows on its backend leg.
	if !parsed.Is(last-1, "query") {
		return end, nil
	}
	victim := parsed.Text(last)
	switch kind := parsed.Kind(last); {
	case kind == sqlsyntax.Param && st.prepared != nil && st.inner == nil && st.bind() == nil:
		victim = st.execute.Params[len(st.execute.Params)-1].Text()
	case kind == sqlsyntax.Variable:
		end = end.Clone()
		result, err := st.ask("SELECT " + string(victim) + " LIMIT 1")
		if err != nil || result.Reply.Err != nil {
			return end, err
		}
		victim = result.Rows[0][0]
		st.backend.KeepRowCount(end)
	}
	if id, err := strconv.ParseUint(string(bytes.Trim(victim, `'"`)), 10, 32); err == nil {
		interrupt(uint32(id))
	}
	return end, nil
}
