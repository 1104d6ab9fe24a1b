package proxy

import (
	"bytes"
	"errors"

	"github.com/go-mysql-org/go-mysql/mysql"

	"stockgate/internal/common/audit"
	"stockgate/internal/sqlsyntax"
	"stockgate/proxy/internal/txn"
	"stockgate/rules"
)

const rollBackSQL = "ROLLBACK AND NO CHAIN NO RELEASE"

// finish accounts for the end of the transaction.
func (c *conn) finish(outcome audit.Outcome) {
	c.engine.EndTxn(outcome)
	c.txn.End()
	c.held, c.moves = nil, nil
}

// control runs a statement of the proxy's that begins or ends a transaction, and reports whether the server took it.
func (c *conn) control(sql string) (done bool, err error) {
	end, err := c.backend.Exec(sql)
	if done = err == nil && end.Err == nil; done {
		c.txn.SetStatus(end.Status)
	}
	return done, err
}

// rollBack ends the transaction. One that the server will not roll back so, as under XA, stays rollback-only.
func (c *conn) rollBack() error {
	done, err := c.control(rollBackSQL)
	if done {
		c.finish(audit.RolledBack)
	}
	return err
}

// enforce leaves the transaction as a refusal's error promises. After a conflict that is rolled back. A new
// one takes its place, since some drivers send no ROLLBACK if they see none open.
func (c *conn) enforce(refusal *rules.Refusal) (err error) {
	switch {
	case !c.txn.Open():
		c.finish(audit.RolledBack)
		return nil
	case refusal.Reason == rules.Duplicate:
		return nil
	case refusal.Reason == rules.Conflict:
		err = c.rollBack()
		c.txn.Abort(refusal)
	default:
		c.txn.Refuse(refusal)
	}
	if err == nil && c.txn.NeedsBegin() {
		_, err = c.control("START TRANSACTION")
	}
	return err
}

// admit fails a statement that would commit a rollback-only transaction, or write in an aborted one.
func (st *statement) admit() (failed reply, err error) {
	if st.txn.Commits(st.verb) {
		st.txn.Refuse(st.engine.Committing())
	}
	refusal := st.txn.RollbackOnly()
	switch st.txn.Admit(st.verb) {
	case txn.Fail:
		return st.signal(refusal, "; the transaction cannot commit, so roll it back")
	case txn.RollBackAndFail:
		if err := st.rollBack(); err != nil {
			return reply{}, err
		}
		return st.signal(refusal, "; the transaction was rolled back")
	case txn.RollBackAndRun:
		err = st.rollBack()
	case txn.SaveAndRun: // an ORM whose rollback fails may never give its connection back
		parsed := sqlsyntax.Parse(st.sql(), st.backend.Settings.Dialect)
		_, err = st.backend.Exec("SAVEPOINT " + st.backend.Settings.Dialect.Quote(parsed.Name(parsed.All().To-1)))
	}
	return reply{}, err
}

// track follows what the statement has done to the connection.
func (st *statement) track(end reply) (reply, error) {
	code, status := uint16(0), end.Status
	if end.Err != nil {
		code, status = end.Err.Code, st.txn.Status()
	}
	switch {
	case end.Own:
		st.txn.SetCommitting(false)
		st.engine.Inserted("", 0, false)
		return end, nil
	case end.Err != nil && (st.txn.Open() || st.verb == sqlsyntax.Call):
		// An error has no flags, and some errors end the transaction.
		end = end.Clone()
		pong, err := st.backend.Command(mysql.COM_PING)
		if err != nil { // the error may be the server's last word
			return reply{}, errors.Join(err, st.Client.Send(end.Packet))
		}
		if st.backend.KeepRowCount(end); pong.Err == nil {
			status = pong.Status
		}
	}
	// Under autocommit the statement was its own transaction.
	if outcome, ended := st.txn.Ended(st.verb, code, status); ended || !st.txn.Open() && st.engine.Writes() > 0 {
		st.finish(outcome)
	}
	verb := st.verb
	if verb == sqlsyntax.Set || verb == sqlsyntax.Call || verb == sqlsyntax.Define || verb == sqlsyntax.AutocommitOn && bytes.Contains(st.text, []byte(",")) {
		st.backend.Settings.Known = false
	}
	if st.txn.Note(verb, st.sql(), st.backend.Settings.Dialect, end.Err != nil); end.Err == nil {
		st.noteSuccess(end)
	} else {
		st.engine.Inserted("", 0, false)
	}
	// The rules must be up to date before the app hears that its DDL is done.
	if verb == sqlsyntax.Define && wideDefinitions.Matches(st.sql()) {
		st.refreshAllRules()
	} else if verb == sqlsyntax.Define && st.rules.MayName(st.sql()) {
		st.refreshRules()
	}
	return end, nil
}

var wideDefinitions = sqlsyntax.NewWatchlist("database", "schema", "trigger", "view", "procedure", "function", "package", "rename")

// lastName is that of the savepoint or prepared statement that the statement ends with.
func (st *statement) lastName() string {
	parsed := sqlsyntax.Parse(st.sql(), st.backend.Settings.Dialect)
	return statementName(parsed, parsed.All().To-1)
}

func (st *statement) noteSuccess(end reply) {
	switch writes := st.engine.Writes(); {
	case st.verb == sqlsyntax.Change:
		if _, spelled := st.insertTable(); spelled != "" {
			st.engine.Inserted(spelled, end.InsertID, true)
		}
	case st.verb == sqlsyntax.Deallocate:
		delete(st.statements.byName, st.lastName())
	case !st.txn.TracksSavepoints(writes):
	case st.verb == sqlsyntax.Savepoint:
		st.txn.Savepoint(st.lastName(), writes)
	case st.verb == sqlsyntax.RollbackTo:
		st.engine.RollbackTo(st.txn.RollbackTo(st.lastName()))
	}
}
