package proxy

import (
	"bytes"
	"cmp"
	"errors"
	"strconv"

	"github.com/go-mysql-org/go-mysql/mysql"

	"stockgate/internal/sqlsyntax"
	"stockgate/proxy/internal/backend"
	"stockgate/proxy/internal/txn"
	"stockgate/rules"
	"stockgate/rules/rewrite"
)

// A statement goes down through perform, route and protect to a read, a write or the server as it is,
// and its reply comes back up through track.

// performAlone makes sure that the server takes a compound statement for one, so
// that a mistake in finding its end cannot carry others past the rules.
func (c *conn) performAlone(st *statement, compound bool) error {
	if !compound {
		return c.perform(st)
	}
	if err := c.backend.AllowMulti(false); err != nil {
		return err
	}
	failure := c.perform(st)
	if err := c.backend.SaveDiagnostics(&st.end, failure); err != nil {
		return err
	}
	return cmp.Or(c.backend.AllowMulti(true), failure)
}

// perform runs the statement and follows its effects. All of the reply but its final packet has been relayed.
func (c *conn) perform(st *statement) error {
	if st.Verb == sqlsyntax.Execute {
		if err := c.statements.resolveExecute(st); err != nil {
			return err
		}
	}
	if c.watcher != nil {
		return c.performWatched(st)
	}
	return c.performResolved(st)
}

func (c *conn) performResolved(st *statement) error {
	if c.rules.mayAddTrigger(st) { // until track has brought the rules up to date
		c.server.merges.definitions.Add(1)
		defer c.server.merges.definitions.Add(-1)
	}
	if err := c.track(st, c.route(st)); err != nil {
		return err
	}
	c.backend.Succeeded(st.Statement)
	if st.more {
		st.end.SetStatus(st.end.Packet, st.end.Status|mysql.SERVER_MORE_RESULTS_EXISTS)
	}
	return nil
}

func (c *conn) route(st *statement) error {
	if err := c.txn.admit(st); err != nil {
		return err
	}
	if c.txn.Commits(st.Verb) && c.txn.moves.owe(isPlainCommit(st)) {
		return c.commitTotals(st)
	}
	return c.runAdmitted(st)
}

func (c *conn) runAdmitted(st *statement) error {
	if done, err := c.txn.settleHeld(st, c.multi); done || err != nil {
		return err
	}
	if err := c.claim(st); err != nil {
		return err
	}
	c.txn.Committing = txn.MayCommit(st.Verb)
	switch st.Verb {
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

// track follows what the statement has done to the connection, and passes its error on.
func (c *conn) track(st *statement, err error) error {
	failure := backend.FailureIn(err)
	switch {
	case err == nil:
	case failure == nil:
		return err
	case failure.Own:
		c.txn.Committing = false
		c.engine.Inserted("", 0, false)
		return err
	}
	status, lost := c.txn.statusAfter(st, failure)
	if lost != nil { // the app's error may be the server's last word
		return errors.Join(lost, c.Client.Send(failure.Packet()))
	}
	if st.mayChangeSettings() {
		c.forgetSettings(st)
	}
	c.txn.follow(st, failure, status)
	if c.rules.hasTotals && c.txn.Open() {
		c.txn.moves.noteUpdate(st)
	}
	switch {
	case st.Verb == sqlsyntax.Deallocate && err == nil:
		delete(c.statements.byName, st.lastName())
	case st.Verb == sqlsyntax.Define:
		c.rules.followDDL(st.SQL())
	}
	return err
}

// claim lets the engine hold an INSERT of an order until the stock that it is for is certain.
func (c *conn) claim(st *statement) error {
	if st.Verb != sqlsyntax.Change || c.rules.claiming == nil || !c.rules.orderTables.Matches(st.SQL()) {
		return nil
	}
	if err := st.learnSettings(); err != nil {
		return err
	}
	table, _ := st.insertTable()
	claiming := c.rules.claimingIn(table)
	if len(claiming) == 0 {
		return nil
	}
	text, dialect := st.SQL(), st.where().dialect
	refusal, cause := c.engine.Order(claiming, func() string {
		return dialect.Decode(sqlsyntax.Parse(text[:min(len(text), rewrite.LongestShape)], dialect).Shape(rewrite.LongestShape))
	})
	if refusal != nil {
		return c.txn.fail(refusal)
	}
	return cause
}

// runChecked protects the statement if it may name a protected table, and else forwards it.
func (c *conn) runChecked(st *statement) error {
	if st.prepared == nil {
		if end, asked, err := c.backend.ReplayWarnings(st.Statement); asked {
			st.end = end
			return err
		}
	}
	named := c.rules.mayName(st)
	if named && !c.backend.SettingsKnown {
		if done, err := c.readOnAGuess(st); done {
			return err
		}
		if err := c.learnSettings(st); err != nil {
			return err
		}
	}
	if st.Inner == nil {
		if pinned, err := c.backend.PinCounts(st.Statement, named); err != nil {
			return err
		} else if pinned != nil {
			st.Text, st.packet = pinned, nil
		}
	}
	if st.Verb == sqlsyntax.Call && st.Text != nil { // a routine that the proxy may not read can return anything
		c.engine.Doubt(c.rules.anyColumn)
	}
	if !named {
		return st.forward()
	}
	unplanned := *st
	err := c.protectWhereMade(st)
	if namesLostColumn(st, err) && c.rules.refresh() {
		*st = unplanned
		return c.protectWhereMade(st)
	}
	return err
}

// namesLostColumn reports whether our own SQL may have failed for a column that is gone.
func namesLostColumn(st *statement, err error) bool {
	return backend.FailedWith(err, mysql.ER_BAD_FIELD_ERROR) && !st.end.Rows
}

// protectWhereMade gives the text of an EXECUTE the default database of its PREPARE.
func (c *conn) protectWhereMade(st *statement) error {
	if st.origin == nil || st.prepared != nil || st.origin.schema == c.backend.Schema {
		return c.protect(st)
	}
	return c.backend.InSchema(st.origin.schema, func() error {
		failure := c.protect(st)
		return cmp.Or(c.backend.SaveDiagnostics(&st.end, failure), failure)
	})
}

// protect runs a statement that may name a protected table.
func (c *conn) protect(st *statement) error {
	if err := c.rules.plan(st); err != nil {
		return err
	}
	plan := st.plan
	if endsRestore(plan) {
		c.fresh = nil
	}
	c.engine.Doubt(plan.Hidden)
	// A prepared statement whose text no longer means what it did cannot be rewritten.
	outdated := st.origin != nil && !st.origin.readsAlike(st.Text, c.backend.Dialect)
	switch {
	case plan.Refusal != nil:
		return c.refuseOrObserve(st, plan.Refusal)
	case plan.Write != nil && outdated:
		return c.refuseOrObserve(st, plan.Write.Rule.Unsupported("sql_mode or the character set has changed since the statement was prepared; prepare it again"))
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
func (c *conn) refuseOrObserve(st *statement, refusal *rules.Refusal) error {
	if refusal.Rule.Enforced() {
		c.engine.Refuse(refusal, st.plan.Shape)
		return c.txn.fail(refusal)
	}
	err := st.forward()
	if err == nil {
		c.engine.Refuse(refusal, st.plan.Shape)
	}
	return err
}

// kill relays KILL. If the server allows it, a victim that waits in this proxy stops waiting.
func kill(st *statement, interrupt func(id uint32)) error {
	if err := st.forward(); err != nil {
		return err
	}
	parsed := st.tokens()
	last := parsed.Count() - 1
	// The end of a killed connection shows on its backend leg.
	if !parsed.Is(last-1, "query") {
		return nil
	}
	victim := parsed.Text(last)
	switch kind := parsed.Kind(last); {
	case kind == sqlsyntax.Param && st.prepared != nil && st.Inner == nil && st.bind() == nil:
		victim = st.execute.Params[len(st.execute.Params)-1].Text()
	case kind == sqlsyntax.Variable:
		st.end = st.end.Clone()
		result, err := st.ask("SELECT " + string(victim) + " LIMIT 1")
		if err != nil {
			return backend.Fatal(err)
		}
		victim = result.Rows[0][0]
		st.backend.KeepRowCount(st.end)
	}
	if id, err := strconv.ParseUint(string(bytes.Trim(victim, `'"`)), 10, 32); err == nil {
		interrupt(uint32(id))
	}
	return nil
}
