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
	// held is the write that waits for the next statement, and taken has the rows written under write_at: commit.
	held  *heldWrite
	taken map[rules.Row]bool
	moves groupMoves
}

// involved reports whether a rule has a stake in what the connection does next.
func (t *transaction) involved() bool {
	return t.engine.Busy(time.Time{}) || t.RollbackOnly != nil || t.moves.list != nil
}

// finish accounts for the end of the transaction.
func (t *transaction) finish(outcome audit.Outcome) {
	t.engine.EndTxn(outcome)
	t.End()
	t.held, t.taken, t.moves = nil, nil, groupMoves{}
}

// control runs a statement of the proxy's that begins or ends a transaction.
func (t *transaction) control(sql string) error {
	end, err := t.backend.Exec(sql)
	if err == nil {
		t.SetStatus(end.Status)
	}
	return err
}

// rollBack ends the transaction. One that the server will not roll back so, as under XA, stays rollback-only.
func (t *transaction) rollBack() error {
	err := t.control(rollBackSQL)
	if err == nil {
		t.finish(audit.RolledBack)
	}
	return backend.Fatal(err)
}

// enforce leaves the transaction as a refusal's error promises.
func (t *transaction) enforce(refusal *rules.Refusal) error {
	switch {
	case !t.Open():
		t.finish(audit.RolledBack)
	case refusal.Reason == rules.Conflict:
		return t.abort(refusal)
	case refusal.Reason != rules.Duplicate:
		t.Refuse(refusal)
		return t.keepOpen()
	}
	return nil
}

// abort rolls back, and leaves in the transaction's place one that can only be rolled back.
func (t *transaction) abort(refusal *rules.Refusal) error {
	if err := t.rollBack(); err != nil {
		return err
	}
	t.Abort(refusal)
	return t.keepOpen()
}

// keepOpen is for the drivers that send no ROLLBACK if they see no transaction.
func (t *transaction) keepOpen() error {
	if !t.NeedsBegin() {
		return nil
	}
	return backend.Fatal(t.control("START TRANSACTION"))
}

// fail ends a statement with a refusal that the engine has recorded.
func (t *transaction) fail(refusal *rules.Refusal) error {
	if err := t.enforce(refusal); err != nil {
		return err
	}
	return t.signal(refusal, "")
}

const wasRolledBack = "; the transaction was rolled back"

// rollBackAndFail takes the place of a commit.
func (t *transaction) rollBackAndFail(refusal *rules.Refusal) error {
	if err := t.rollBack(); err != nil {
		return err
	}
	return t.signal(refusal, wasRolledBack)
}

func (t *transaction) signal(refusal *rules.Refusal, suffix string) error {
	code, state := refusal.Code()
	return t.backend.Signal(code, state, refusal.Error()+suffix)
}

// admit fails a statement that would commit a rollback-only transaction, or write in an aborted one.
func (t *transaction) admit(st *statement) error {
	if t.Commits(st.Verb) {
		t.Refuse(t.engine.Committing())
	}
	switch refusal, verb := t.RollbackOnly, st.Verb; {
	case refusal == nil:
	// The savepoint went with the aborted work. An ORM whose rollback fails may never give its connection back.
	case t.Aborted && (verb == sqlsyntax.RollbackTo || verb == sqlsyntax.Release):
		parsed := st.tokens()
		_, err := t.backend.Exec("SAVEPOINT " + t.backend.Dialect.Quote(parsed.Name(parsed.Count()-1)))
		return backend.Fatal(err)
	case t.Aborted && verb == sqlsyntax.Begin: // the app starts afresh
		return t.rollBack()
	case t.Aborted && verb == sqlsyntax.Change, verb == sqlsyntax.Call: // a routine may or may not commit
		return t.signal(refusal, "; the transaction cannot commit, so roll it back")
	case t.Commits(verb):
		return t.rollBackAndFail(refusal)
	}
	return nil
}

// statusAfter returns the server's flags after a statement. An error has none, and some errors end the transaction, so then it asks.
func (t *transaction) statusAfter(st *statement, failure *backend.Failure) (uint16, error) {
	if failure == nil {
		return st.end.Status, nil
	}
	if !t.Open() && st.Verb != sqlsyntax.Call {
		return t.Status, nil
	}
	pong, err := t.backend.Command(mysql.COM_PING)
	t.backend.KeepRowCount(reply{})
	if err != nil {
		return t.Status, backend.Fatal(err)
	}
	return pong.Status, nil
}

// follow notes a statement that the server has answered.
func (t *transaction) follow(st *statement, failure *backend.Failure, status uint16) {
	var code uint16
	if failure != nil {
		code = failure.Code
	}
	// Under autocommit the statement was its own transaction.
	if outcome, ended := t.Ended(st.Verb, code, status); ended || !t.Open() && t.engine.Writes() > 0 {
		t.finish(outcome)
	}
	t.Note(st.Verb, st.SQL(), t.backend.Dialect, failure != nil)
	if st.Verb == sqlsyntax.RollbackTo && failure == nil {
		t.engine.UndidInserts()
	}
	switch writes := t.engine.Writes(); {
	case failure != nil:
		t.engine.Inserted("", 0, false)
	case st.Verb == sqlsyntax.Change:
		if _, spelled := st.insertTable(); spelled != "" && st.wroteNothing() {
			t.engine.Inserted("", 0, true)
		} else if spelled != "" {
			t.engine.Inserted(spelled, st.end.InsertID, true)
		}
		if !t.Open() && !st.wroteNothing() {
			t.engine.Wrote(func() string { return sqlsyntax.WrittenTable(st.SQL(), st.where().dialect) })
		}
	case !t.TracksSavepoints(writes):
	case st.Verb == sqlsyntax.Savepoint:
		t.Savepoint(st.lastName(), writes)
	case st.Verb == sqlsyntax.RollbackTo:
		t.engine.RollbackTo(t.RollbackTo(st.lastName()))
	}
}
