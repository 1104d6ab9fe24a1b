package proxy

import (
	"bytes"
	"cmp"
	"slices"

	"github.com/go-mysql-org/go-mysql/mysql"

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
func (w *writing) hold() (end reply, held bool) {
	rule := w.plan.Write.Rule()
	if !rule.WriteAtCommit {
		return reply{}, false
	}
	// A row's room is known as it is committed, without what this transaction has taken.
	keys := w.execution.Keys()
	again := slices.ContainsFunc(keys, func(key string) bool { return w.txn.HasTouched(rule.Name(), key) })
	w.txn.Touch(rule.Name(), keys)
	if again || !w.txn.Active() || !w.txn.MayWrite(w.backend.Settings.ReadOnly) || w.txn.LockedTables() || w.txn.HasTemporaryTables() || w.txn.RollbackOnly() != nil ||
		w.origin != nil && w.origin.schema != w.backend.Settings.Schema || !w.execution.CanWait() || !w.decisions.IsSmallTake() {
		return reply{}, false
	}
	query, changed, _ := w.execution.Guarded()
	if !changed {
		query = w.asItIs()
	}
	query.Text = bytes.Clone(query.Text)
	w.held = &heldWrite{execution: w.execution, plan: w.plan, query: query}
	if w.prepared != nil {
		w.held.params = make([]wire.Param, len(w.execute.Params))
		for i, param := range w.execute.Params {
			param.Value = bytes.Clone(param.Value)
			w.held.params[i] = param
		}
	}
	return w.backend.OneRowChanged(w.txn.Status()), true
}

var xaWord, warningWords = sqlsyntax.NewWatchlist("xa"), sqlsyntax.NewWatchlist("warnings", "errors")

// settleHeld sends the held write, unless the statement is a ROLLBACK or asks for its warnings. If that fails, or the statement was
// a COMMIT that went with it, done is set and end is the statement's reply.
func (st *statement) settleHeld() (end reply, done bool, err error) {
	switch sql := st.sql(); {
	case st.verb == sqlsyntax.Rollback:
	case st.verb == sqlsyntax.Neutral && warningWords.Matches(sql) && len(sql) < len("SHOW COUNT(*) WARNINGS;"):
	case st.verb == sqlsyntax.Commit && !xaWord.Matches(sql):
		end, err = st.commitWithHeld()
		return end, true, err
	default:
		end, err = st.sendHeld()
		return end, err != nil || end.Err != nil, err
	}
	return reply{}, false, nil
}

func (c *conn) startHeld() (command byte, failed reply, err error) {
	if c.held.params == nil {
		return mysql.COM_QUERY, reply{}, c.backend.SendQuery(c.held.query.Text)
	}
	failed, err = c.backend.SendSubstitute(c.held.query, c.held.params, c.backend.Settings.Schema)
	return mysql.COM_STMT_EXECUTE, failed, err
}

// sendHeld returns the error for the app's statement, if the held write fails. The transaction is then aborted.
func (c *conn) sendHeld() (failed reply, err error) {
	command, end, err := c.startHeld()
	if err == nil && end.Err == nil {
		end, err = c.backend.Discard(command)
	}
	refusal := c.heldRefusal(end)
	if err != nil || refusal == nil {
		return reply{}, err
	}
	err = c.rollBack()
	if c.txn.Abort(refusal); err == nil && c.txn.NeedsBegin() {
		_, err = c.control("START TRANSACTION")
	}
	if err != nil {
		return reply{}, err
	}
	return c.signal(refusal, "; the transaction was rolled back")
}

// heldRefusal takes the held write's reply. It returns a refusal, which it records, unless that has changed its row.
func (c *conn) heldRefusal(end reply) *rules.Refusal {
	held := c.held
	if c.held = nil; end.Err == nil && end.Affected > 0 {
		return nil
	}
	refusal := &rules.Refusal{Rule: held.plan.Write.Rule(), Reason: rules.Bounds, Cause: "the write that was held for the commit matched no row"}
	if end.Err != nil {
		refusal.Reason, refusal.Cause = rules.Conflict, "the write that was held for the commit failed: "+end.Err.Message
		refusal = cmp.Or(held.execution.GuardError(end.Err.Code, end.Err.Message), refusal)
	}
	c.engine.Refuse(refusal, held.plan.Shape)
	return refusal
}

// stopUnlessChanged fails, and so ends a multi-statement, unless the statement before it has changed a row.
const stopUnlessChanged = "SET @_sg = 18446744073709551615 + (ROW_COUNT() < 1); "

// commitWithHeld sends the write and the COMMIT without waiting between them.
func (st *statement) commitWithHeld() (end reply, err error) {
	if !st.multi {
		if _, err := st.backend.Command(mysql.COM_SET_OPTION, mysql.MYSQL_OPTION_MULTI_STATEMENTS_ON, 0); err != nil {
			return reply{}, err
		}
	}
	st.txn.SetCommitting(true)
	command, written, err := st.startHeld()
	sent := err == nil && written.Err == nil
	if sent {
		if err = st.backend.SendQuery(append([]byte(stopUnlessChanged), st.sql()...)); err == nil {
			written, err = st.backend.Discard(command)
		}
	}
	if written = written.Clone(); err == nil && sent {
		end, err = st.backend.Discard(mysql.COM_QUERY)
	}
	if end = end.Clone(); err == nil && !st.multi {
		// After COMMIT RELEASE the connection is gone, and the app is still owed the reply.
		if _, lost := st.backend.Command(mysql.COM_SET_OPTION, mysql.MYSQL_OPTION_MULTI_STATEMENTS_OFF, 0); lost != nil {
			_ = st.Backend.Close()
		}
	}
	if err != nil {
		return reply{}, err
	}
	st.backend.Ran(st.verb)
	refusal := st.heldRefusal(written)
	if refusal == nil {
		return end, nil
	}
	if err := st.rollBack(); err != nil {
		return reply{}, err
	}
	return st.signal(refusal, "; the transaction was rolled back")
}
