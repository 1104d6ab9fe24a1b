package proxy

import (
	"cmp"
	"sync"

	"github.com/go-mysql-org/go-mysql/mysql"

	"stockgate/internal/common/audit"
	"stockgate/internal/engine"
	"stockgate/rules"
	"stockgate/rules/rewrite"
)

// writing is one execution of a statement that may change protected values.
type writing struct {
	*statement
	execution *rewrite.Execution
	decisions *engine.Write
	// wrapped is set while it runs in a transaction of the proxy's own.
	wrapped bool
	// checks are those of totals, and groupLocks the server's locks that the connection holds for them.
	checks     []*rewrite.TotalCheck
	groupLocks []string
	// admitted counts the writes that run under the lock of a batch's leader, and leaveBatch is what this one does when it has run.
	admitted   sync.WaitGroup
	leaveBatch func()
	// endBatch starts the next batch, once a leader has given up the lock.
	endBatch func()
	// merged counts the writes that shared its statement.
	merged int
}

// write finds the rows and their bases, and sends the statement with its checks.
func (st *statement) write() (reply, error) {
	st.call.LockedTables, st.call.Restoring = st.txn.LockedTables(), st.restores(st.plan.Write)
	execution := st.plan.Write.Execute(st.call)
	if execution == nil {
		return st.forward()
	}
	firstWrite := st.engine.Writes()
	w := &writing{statement: st, execution: execution, decisions: st.engine.Write(execution, st.plan.Shape)}
	if rule := st.plan.Write.Rule(); rule.Mode == rules.Observe && !st.txn.Open() {
		defer st.server.observed.Begin(execution.Rows(), rule.Hold)()
	}
	end, refusal, err := w.run()
	if w.leaveBatch != nil {
		w.leaveBatch()
	}
	if w.admitted.Wait(); err == nil {
		err = w.unlockGroups(&end)
	}
	if w.endBatch != nil {
		w.endBatch()
	}
	if err == nil && w.wrapped {
		end, err = w.unwrap(end, refusal == nil)
	}
	switch {
	case err != nil:
		return reply{}, err
	case refusal != nil:
		w.decisions.Refused(refusal, func() { end, err = st.fail(refusal) })
	default:
		for _, check := range w.checks {
			if end.Err == nil {
				st.txn.Touch(check.Name(), check.Touched)
				st.noteMoves(check, firstWrite)
			}
		}
		w.decisions.Done(w.result(end))
	}
	return end, err
}

// remove runs a DELETE of rows with protected columns.
func (st *statement) remove() (reply, error) {
	for _, lookup := range st.plan.Removal.Lookups(st.call, st.txn.Open(), st.engine.WatchesDeletes) {
		result, err := st.probe(lookup.Query)
		if err != nil || result.Reply.Transient() {
			return result.Reply, err
		}
		if refusal := st.engine.Delete(lookup.Rows(result.Rows), st.plan.Shape); refusal != nil {
			return st.fail(refusal)
		}
	}
	if st.plan.Write != nil {
		return st.write()
	}
	return st.forward()
}

func (w *writing) result(end reply) engine.Result {
	result := engine.Result{Matched: end.Affected, Changed: end.Affected, IsUpdate: w.plan.Write.Update != nil && !w.plan.Write.Deletes, HasRows: end.Rows,
		Merged: w.merged, Rule: w.plan.Write.Rule()}
	switch {
	case end.Err != nil && !w.txn.Open() && !end.Own && !end.Undone():
		result.Outcome = audit.Unknown
	case end.Err != nil:
		result.Outcome = audit.Failed
	case result.IsUpdate:
		result.Matched, result.Changed = end.Matched(end.Packet)
	}
	return result
}

func (w *writing) run() (end reply, refusal *rules.Refusal, err error) {
	if end, err = w.runProbes(w.execution.Probes(w.txn.Open() || !w.plan.Write.Rule().Enforced())); err != nil || end.Err != nil {
		return end, nil, err
	}
	if end, err = w.runHolds(w.execution.Holds()); err != nil || end.Err != nil {
		return end, nil, err
	}
	if end, refusal, err = w.checkTotals(); err == nil && end.Err == nil && refusal == nil && w.execution.LookAgain() {
		if w.checks, err = nil, w.unlockGroups(nil); err == nil {
			end, refusal, err = w.checkTotals()
		}
	}
	if err != nil || end.Err != nil || refusal != nil {
		return end, refusal, err
	}
	needsCurrent := w.decisions.FindBases()
	if end, sent, err := w.observeInOne(); err != nil || sent {
		return end, w.decisions.Decide(), err
	}
	if needsCurrent || w.execution.Unobserved() {
		if end, err = w.runProbes(w.execution.CurrentProbes(w.txn.Open() || !w.plan.Write.Rule().Enforced())); err != nil || end.Err != nil {
			return end, nil, err
		}
	}
	if refusal = cmp.Or(w.decisions.Decide(), w.execution.Refusal()); refusal != nil {
		return reply{}, refusal, nil
	}
	if end, held := w.hold(); held {
		return end, nil, nil
	}
	defer w.decisions.NudgeIfBlocked()()
	if merge, ok := w.mergeable(); ok {
		w.txn.SetCommitting(true)
		end, err = w.merge(merge)
	} else {
		query, changed, refusal := w.execution.Guarded()
		if refusal != nil {
			return reply{}, refusal, nil
		}
		w.txn.SetCommitting(!w.txn.Open() && !w.wrapped)
		end, err = w.runAs(query, changed)
	}
	switch {
	case err != nil:
	case end.Err != nil && end.Err.Code == rewrite.GuardErrorCode:
		var text string
		end = end.Clone()
		text, err = w.backend.ErrorText(end.Err)
		refusal = w.execution.GuardError(end.Err.Code, text)
	case end.Err != nil:
	case w.plan.Write.Update == nil || w.plan.Write.Deletes:
		refusal = w.execution.Overran(end.Affected)
	default:
		if matched, _ := end.Matched(end.Packet); matched == 0 {
			refusal = w.execution.NoMatch()
		}
	}
	return end, refusal, err
}

// runGuarded runs an UPDATE whose verdicts have no refusal.
func (w *writing) runGuarded() (reply, error) {
	query, changed, _ := w.execution.Guarded()
	return w.runAs(query, changed)
}

// observeInOne spares an observed write its probe. It sends it with the condition that there is nothing
// to report: the row holds what was read, and stays within its bounds. If that matches no row, sent is false.
func (w *writing) observeInOne() (end reply, sent bool, err error) {
	query, confirm := w.execution.Unremarkable(w.decisions.Base)
	if confirm == nil {
		return reply{}, false, nil
	}
	w.txn.SetCommitting(!w.txn.Open())
	if end, err = w.runAs(query, true); err != nil || end.Err != nil && !end.Rejected() {
		return end, true, err
	}
	if matched, _ := end.Matched(end.Packet); end.Err != nil || matched == 0 {
		return reply{}, false, nil
	}
	confirm()
	return end, true, nil
}

// runHolds runs probes whose row locks must last until the write.
func (w *writing) runHolds(holds []rewrite.Probe) (failed reply, err error) {
	if len(holds) > 0 && w.plan.Write.Rule().Enforced() && !w.wrapped && !w.txn.Open() && !w.txn.LockedTables() {
		if failed, err = w.backend.Exec("START TRANSACTION"); err != nil || failed.Err != nil {
			return failed, err
		}
		w.wrapped = true
	}
	return w.runProbes(holds)
}

func (w *writing) runProbes(probes []rewrite.Probe) (failed reply, err error) {
	for _, probe := range probes {
		result, err := w.probe(probe.Query)
		switch {
		case err != nil || result.Reply.Transient():
			return result.Reply, err
		case result.Reply.FailedWith(mysql.ER_BAD_FIELD_ERROR) && w.schemaChanged(): // route tries again
			return result.Reply, err
		case result.Reply.Err != nil:
			probe.Fail()
		default:
			probe.Learn(result.Rows)
		}
	}
	return reply{}, nil
}

func (w *writing) schemaChanged() bool {
	w.server.ruleSets.refresh(w.server.running)
	current := w.server.ruleSets.of(w.Account)
	return current != w.rules && current.cfg == w.rules.cfg
}

// unwrap ends the proxy's own transaction around the statement.
func (w *writing) unwrap(end reply, allowed bool) (reply, error) {
	sql := rollBackSQL
	if w.txn.SetCommitting(allowed && end.Err == nil); w.txn.Committing() {
		sql = "COMMIT AND NO CHAIN NO RELEASE"
	}
	result, err := w.backend.Afterwards(&end, sql)
	if err != nil || result.Reply.Err != nil {
		return result.Reply, err
	}
	end.SetStatus(end.Packet, end.Status&^mysql.SERVER_STATUS_IN_TRANS)
	return end, nil
}
