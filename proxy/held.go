package proxy

import (
	"bytes"
	"cmp"

	"stockgate/internal/common/collect"
	"stockgate/internal/engine"
	"stockgate/internal/serving/wire"
	"stockgate/internal/sqlsyntax"
	"stockgate/proxy/internal/backend"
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
	prepared  bool
	params    []wire.Param
}

// mostTouched bounds the memory of one transaction.
const mostTouched = 100_000

// hold answers the write itself if it can wait for the next statement.
func (t *transaction) hold(st *statement, execution *rewrite.Execution, decisions *engine.Write) (held bool) {
	if !st.plan.Write.Rule.WriteAtCommit || !t.Open() {
		return false
	}
	// A row's room is known as it is committed, without what this transaction has taken.
	again := false
	for _, change := range execution.Changes() {
		if again = again || t.taken[change.Row]; len(t.taken) < mostTouched {
			collect.Put(&t.taken, change.Row, true)
		}
	}
	if again || !t.canHold(st) || !execution.CanWait() || !decisions.IsSmallTake() {
		return false
	}
	query, _ := execution.Guarded()
	if query.Text == nil {
		query = st.asItIs()
	}
	query.Text = bytes.Clone(query.Text)
	t.held = &heldWrite{execution: execution, plan: st.plan, query: query, prepared: st.prepared != nil}
	for _, param := range st.execute.Params {
		param.Value = bytes.Clone(param.Value)
		t.held.params = append(t.held.params, param)
	}
	st.end = t.backend.OneRowChanged(t.Status)
	return true
}

// canHold reports whether a write that is sent later will mean the same, and be allowed.
func (t *transaction) canHold(st *statement) bool {
	if t.LockedTables || t.HasTemporaryTables || st.where().schema != t.backend.Schema {
		return false
	}
	return t.Active() && t.MayWrite(t.backend.ReadOnly) && t.RollbackOnly == nil && !t.moves.owe(true)
}

var xaWord, warningWords = sqlsyntax.NewWatchlist("xa"), sqlsyntax.NewWatchlist("warnings", "errors")

// settleHeld sends the held write, unless the statement is a ROLLBACK or asks for its warnings. Done is set for a COMMIT that has gone with it.
func (t *transaction) settleHeld(st *statement, multi bool) (done bool, err error) {
	switch sql := st.SQL(); {
	case t.held == nil, st.Verb == sqlsyntax.Rollback:
	case st.Verb == sqlsyntax.Neutral && warningWords.Matches(sql) && len(sql) < len("SHOW COUNT(*) WARNINGS;"):
	case st.Verb == sqlsyntax.Commit && !xaWord.Matches(sql):
		return true, t.commitWithHeld(st, multi)
	default:
		err = t.sendHeld()
	}
	return false, err
}

func (t *transaction) startHeld() error {
	if t.held.prepared {
		return t.backend.SendSubstitute(t.held.query, t.held.params, t.backend.Schema)
	}
	return t.backend.SendQuery(t.held.query.Text)
}

// sendHeld returns the error for the app's statement, if the held write fails. The transaction is then aborted.
func (t *transaction) sendHeld() error {
	var written reply
	err := t.startHeld()
	if err == nil {
		written, err = t.backend.Discard()
	}
	if backend.Fatal(err) != nil {
		return err
	}
	refusal := t.heldRefusal(written, err)
	if refusal == nil {
		return nil
	}
	if err := t.abort(refusal); err != nil {
		return err
	}
	return t.signal(refusal, wasRolledBack)
}

// heldRefusal takes the held write's reply. It returns a refusal, which it records, unless that has changed its row.
func (t *transaction) heldRefusal(written reply, err error) *rules.Refusal {
	held := t.held
	t.held = nil
	if written.Affected > 0 {
		return nil
	}
	refusal := held.plan.Write.Rule.Refusal(rules.Bounds, "the write that was held for the commit matched no row")
	if failure := backend.FailureIn(err); failure != nil {
		refusal.Reason, refusal.Cause = rules.Conflict, "the write that was held for the commit failed: "+failure.Message
		refusal = cmp.Or(held.execution.GuardError(failure.Code, failure.Message), refusal)
	}
	t.engine.Refuse(refusal, held.plan.Shape)
	return refusal
}

// stopUnlessChanged fails, and so ends a multi-statement, unless the statement before it has changed a row.
const stopUnlessChanged = "SET @_sg = 18446744073709551615 + (ROW_COUNT() < 1); "

// commitWithHeld sends the write and the COMMIT without waiting between them. Multi is set if the client may send several statements at once.
func (t *transaction) commitWithHeld(st *statement, multi bool) error {
	if !multi {
		if err := t.backend.AllowMulti(true); err != nil {
			return err
		}
	}
	t.Committing = true
	var written reply
	var ofCommit error
	ofWrite := t.startHeld()
	if ofWrite == nil {
		ofWrite = t.backend.SendQuery(append([]byte(stopUnlessChanged), st.SQL()...))
	}
	if ofWrite == nil { // an UPDATE's reply is the same in both protocols
		if written, ofWrite = t.backend.Discard(); backend.Fatal(ofWrite) == nil {
			st.end, ofCommit = t.backend.Discard()
			st.end = st.end.Clone()
		}
	}
	if err := cmp.Or(backend.Fatal(ofWrite), backend.Fatal(ofCommit)); err != nil {
		return err
	}
	// After COMMIT RELEASE the connection is gone, and the app is still owed the reply.
	if !multi && t.backend.AllowMulti(false) != nil {
		t.backend.Close()
	}
	t.backend.Ran(st.Verb)
	if refusal := t.heldRefusal(written, ofWrite); refusal != nil {
		return t.rollBackAndFail(refusal)
	}
	return ofCommit
}
