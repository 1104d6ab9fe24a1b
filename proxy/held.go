package proxy

import (
	"bytes"
	"cmp"
	"slices"

	"github.com/go-mysql-org/go-mysql/mysql"

	"stockgate/internal/engine"
	"stockgate/internal/serving/wire"
	"stockgate/internal/sqlsyntax"
	"stockgate/rules"
	"stockgate/rules/rewrite"
)

// heldWrite is a take that the proxy has answered and not yet sent, under write_at: commit. It goes out with the
// transaction's next statement, so the row is not locked while the app works in between.
//
// No statement that can take a lock runs ahead of it, so the transaction locks its rows in the app's own order.
// That includes the INSERT of a new row: a transaction that has locked the stock may go on to scan that table.
type heldWrite struct {
	execution *rewrite.Execution
	plan      *rewrite.Plan
	query     rewrite.Query
	// params is nil for a text statement.
	params []wire.Param
}

// hold answers the write itself if it can wait for the next statement.
func (t *transaction) hold(st *statement, execution *rewrite.Execution, decisions *engine.Write) (end reply, held bool) {
	rule := st.plan.Write.Rule()
	if !rule.WriteAtCommit {
		return reply{}, false
	}
	// A row's room is known as it is committed, without what this transaction has taken.
	keys := execution.Keys()
	again := slices.ContainsFunc(keys, func(key string) bool { return t.HasTouched(rule.Counter(), key) })
	t.Touch(rule.Counter(), keys)
	if again || !t.canHold(st) || !execution.CanWait() || !decisions.IsSmallTake() {
		return reply{}, false
	}
	query, changed, _ := execution.Guarded()
	if !changed {
		query = st.asItIs()
	}
	query.Text = bytes.Clone(query.Text)
	t.held = &heldWrite{execution: execution, plan: st.plan, query: query}
	if st.prepared != nil {
		t.held.params = make([]wire.Param, len(st.execute.Params))
		for i, param := range st.execute.Params {
			param.Value = bytes.Clone(param.Value)
			t.held.params[i] = param
		}
	}
	return t.backend.OneRowChanged(t.Status()), true
}

// canHold reports whether a write that is sent later will mean the same, and be allowed.
func (t *transaction) canHold(st *statement) bool {
	if t.LockedTables() || t.HasTemporaryTables() || st.where().schema != t.backend.Settings.Schema {
		return false
	}
	return t.Active() && t.MayWrite(t.backend.Settings.ReadOnly) && t.RollbackOnly() == nil && !t.moves.owe(true)
}

var xaWord, warningWords = sqlsyntax.NewWatchlist("xa"), sqlsyntax.NewWatchlist("warnings", "errors")

// settleHeld sends the held write, unless the statement is a ROLLBACK or asks for its warnings. If that fails, or the statement was
// a COMMIT that went with it, done is set and end is the statement's reply.
func (t *transaction) settleHeld(st *statement, multi bool) (end reply, done bool, err error) {
	switch sql := st.sql(); {
	case t.held == nil, st.verb == sqlsyntax.Rollback:
	case st.verb == sqlsyntax.Neutral && warningWords.Matches(sql) && len(sql) < len("SHOW COUNT(*) WARNINGS;"):
	case st.verb == sqlsyntax.Commit && !xaWord.Matches(sql):
		end, err = t.commitWithHeld(st, multi)
		return end, true, err
	default:
		end, err = t.sendHeld()
		return end, err != nil || end.Err != nil, err
	}
	return reply{}, false, nil
}

func (t *transaction) startHeld() (command byte, failed reply, err error) {
	if t.held.params == nil {
		return mysql.COM_QUERY, reply{}, t.backend.SendQuery(t.held.query.Text)
	}
	failed, err = t.backend.SendSubstitute(t.held.query, t.held.params, t.backend.Settings.Schema)
	return mysql.COM_STMT_EXECUTE, failed, err
}

// sendHeld returns the error for the app's statement, if the held write fails. The transaction is then aborted.
func (t *transaction) sendHeld() (failed reply, err error) {
	command, end, err := t.startHeld()
	if err == nil && end.Err == nil {
		end, err = t.backend.Discard(command)
	}
	refusal := t.heldRefusal(end)
	if err != nil || refusal == nil {
		return reply{}, err
	}
	err = t.rollBack()
	t.Abort(refusal)
	if err == nil && t.NeedsBegin() {
		_, err = t.control("START TRANSACTION")
	}
	if err != nil {
		return reply{}, err
	}
	return t.signal(refusal, wasRolledBack)
}

// heldRefusal takes the held write's reply. It returns a refusal, which it records, unless that has changed its row.
func (t *transaction) heldRefusal(end reply) *rules.Refusal {
	held := t.held
	t.held = nil
	if end.Err == nil && end.Affected > 0 {
		return nil
	}
	refusal := held.plan.Write.Rule().Refusal(rules.Bounds, "the write that was held for the commit matched no row")
	if end.Err != nil {
		refusal.Reason, refusal.Cause = rules.Conflict, "the write that was held for the commit failed: "+end.Err.Message
		refusal = cmp.Or(held.execution.GuardError(end.Err.Code, end.Err.Message), refusal)
	}
	t.engine.Refuse(refusal, held.plan.Shape)
	return refusal
}

// stopUnlessChanged fails, and so ends a multi-statement, unless the statement before it has changed a row.
const stopUnlessChanged = "SET @_sg = 18446744073709551615 + (ROW_COUNT() < 1); "

// commitWithHeld sends the write and the COMMIT without waiting between them. Multi is set if the client may send several statements at once.
func (t *transaction) commitWithHeld(st *statement, multi bool) (reply, error) {
	if !multi {
		if err := t.backend.AllowMulti(true); err != nil {
			return reply{}, err
		}
	}
	t.SetCommitting(true)
	written, end, err := t.sendHeldAnd(st.sql())
	if err != nil {
		return reply{}, err
	}
	// After COMMIT RELEASE the connection is gone, and the app is still owed the reply.
	if !multi && t.backend.AllowMulti(false) != nil {
		t.backend.Close()
	}
	t.backend.Ran(st.verb)
	if refusal := t.heldRefusal(written); refusal != nil {
		return t.rollBackAndFail(refusal)
	}
	return end, nil
}

func (t *transaction) sendHeldAnd(commit []byte) (written, end reply, err error) {
	command, written, err := t.startHeld()
	if err != nil || written.Err != nil {
		return written, end, err
	}
	if err = t.backend.SendQuery(append([]byte(stopUnlessChanged), commit...)); err != nil {
		return written, end, err
	}
	if written, err = t.backend.Discard(command); err != nil {
		return written, end, err
	}
	written = written.Clone()
	end, err = t.backend.Discard(mysql.COM_QUERY)
	return written, end.Clone(), err
}
