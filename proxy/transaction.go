package proxy

import (
	"time"

	"github.com/go-mysql-org/go-mysql/mysql"

	"stockgate/internal/common/audit"
	"stockgate/internal/engine"
	"stockgate/internal/sqlsyntax"
	"stockgate/proxy/internal/backend"
	"stockgate/proxy/internal/txn"
	"stockgate/rules"
)

const (
	commitSQL   = "COMMIT AND NO CHAIN NO RELEASE"
	rollBackSQL = "ROLLBACK AND NO CHAIN NO RELEASE"
)

// transaction keeps three views of a connection's transaction in step: its own State, the server's and the engine's.
type transaction struct {
	txn.State
	backend *backend.Conn
	engine  *engine.Session
	held    *heldWrite
	moves   groupMoves
}

// involved reports whether a rule has a stake in what the connection does next.
func (t *transaction) involved() bool {
	return t.engine.Busy(time.Time{}) || t.RollbackOnly() != nil || t.moves.list != nil
}

// finish accounts for the end of the transaction.
func (t *transaction) finish(outcome audit.Outcome) {
	t.engine.EndTxn(outcome)
	t.End()
	t.held, t.moves = nil, groupMoves{}
}

// control runs a statement of the proxy's that begins or ends a transaction, and reports whether the server took it.
func (t *transaction) control(sql string) (done bool, err error) {
	end, err := t.backend.Exec(sql)
	done = err == nil && end.Err == nil
	if done {
		t.SetStatus(end.Status)
	}
	return done, err
}

// rollBack ends the transaction. One that the server will not roll back so, as under XA, stays rollback-only.
func (t *transaction) rollBack() error {
	done, err := t.control(rollBackSQL)
	if done {
		t.finish(audit.RolledBack)
	}
	return err
}

// enforce leaves the transaction as a refusal's error promises. After a conflict that is rolled back. A new
// one takes its place, since some drivers send no ROLLBACK if they see none open.
func (t *transaction) enforce(refusal *rules.Refusal) (err error) {
	switch {
	case !t.Open():
		t.finish(audit.RolledBack)
		return nil
	case refusal.Reason == rules.Duplicate:
		return nil
	case refusal.Reason == rules.Conflict:
		err = t.rollBack()
		t.Abort(refusal)
	default:
		t.Refuse(refusal)
	}
	if err == nil && t.NeedsBegin() {
		_, err = t.control("START TRANSACTION")
	}
	return err
}

// fail ends a statement with a refusal that the engine has recorded.
func (t *transaction) fail(refusal *rules.Refusal) (reply, error) {
	if err := t.enforce(refusal); err != nil {
		return reply{}, err
	}
	return t.signal(refusal, "")
}

const wasRolledBack = "; the transaction was rolled back"

// rollBackAndFail takes the place of a commit.
func (t *transaction) rollBackAndFail(refusal *rules.Refusal) (reply, error) {
	if err := t.rollBack(); err != nil {
		return reply{}, err
	}
	return t.signal(refusal, wasRolledBack)
}

func (t *transaction) signal(refusal *rules.Refusal, suffix string) (reply, error) {
	code, state := refusal.Code()
	return t.backend.Signal(code, state, refusal.Error()+suffix)
}

// admit fails a statement that would commit a rollback-only transaction, or write in an aborted one.
func (t *transaction) admit(st *statement) (failed reply, err error) {
	if t.Commits(st.verb) {
		t.Refuse(t.engine.Committing())
	}
	refusal := t.RollbackOnly()
	switch t.Admit(st.verb) {
	case txn.Fail:
		return t.signal(refusal, "; the transaction cannot commit, so roll it back")
	case txn.RollBackAndFail:
		return t.rollBackAndFail(refusal)
	case txn.RollBackAndRun:
		err = t.rollBack()
	case txn.SaveAndRun: // an ORM whose rollback fails may never give its connection back
		parsed := st.tokens()
		_, err = t.backend.Exec("SAVEPOINT " + t.backend.Settings.Dialect.Quote(parsed.Name(parsed.All().To-1)))
	}
	return reply{}, err
}

// statusAfter returns the server's flags after a statement. An error has none, and some errors end the transaction, so then it asks.
func (t *transaction) statusAfter(st *statement, end *reply) (uint16, error) {
	if end.Err == nil {
		return end.Status, nil
	}
	if !t.Open() && st.verb != sqlsyntax.Call {
		return t.Status(), nil
	}
	*end = end.Clone()
	pong, err := t.backend.Command(mysql.COM_PING)
	t.backend.KeepRowCount(*end)
	if pong.Err != nil {
		return t.Status(), err
	}
	return pong.Status, err
}

// follow notes a statement that the server has answered.
func (t *transaction) follow(st *statement, end reply, status uint16) {
	var code uint16
	if end.Err != nil {
		code = end.Err.Code
	}
	// Under autocommit the statement was its own transaction.
	if outcome, ended := t.Ended(st.verb, code, status); ended || !t.Open() && t.engine.Writes() > 0 {
		t.finish(outcome)
	}
	t.Note(st.verb, st.sql(), t.backend.Settings.Dialect, end.Err != nil)
	if st.verb == sqlsyntax.RollbackTo && end.Err == nil {
		t.engine.UndidInserts()
	}
	switch writes := t.engine.Writes(); {
	case end.Err != nil:
		t.engine.Inserted("", 0, false)
	case st.verb == sqlsyntax.Change:
		if _, spelled := st.insertTable(); spelled != "" && wroteNothing(end) {
			t.engine.Inserted("", 0, true)
		} else if spelled != "" {
			t.engine.Inserted(spelled, end.InsertID, true)
		}
		if !t.Open() && !wroteNothing(end) {
			t.engine.Wrote(func() string { return sqlsyntax.WrittenTable(st.sql(), st.where().dialect) })
		}
	case !t.TracksSavepoints(writes):
	case st.verb == sqlsyntax.Savepoint:
		t.Savepoint(st.lastName(), writes)
	case st.verb == sqlsyntax.RollbackTo:
		t.engine.RollbackTo(t.RollbackTo(st.lastName()))
	}
}
