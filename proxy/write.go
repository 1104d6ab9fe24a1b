package proxy

import (
	"cmp"
	"errors"
	"time"

	"stockgate/internal/common/audit"
	"stockgate/internal/engine"
	"stockgate/proxy/internal/backend"
	"stockgate/rules"
	"stockgate/rules/rewrite"
)

// refusing returns a refusal, which may be nil, as an error.
func refusing(refusal *rules.Refusal) error {
	if refusal == nil {
		return nil
	}
	return refusal
}

// refusalIn returns nil for any other error.
func refusalIn(err error) *rules.Refusal {
	refusal, _ := errors.AsType[*rules.Refusal](err)
	return refusal
}

// writing is one execution of a statement that may change protected values.
type writing struct {
	st        *statement
	txn       *transaction
	execution *rewrite.Execution
	decisions *engine.Write
	probes    prober
	totals    totalsWrite
	merges    *merges

	// merged counts the writes that shared its statement.
	merged int
}

// write finds the rows and their bases, and sends the statement with its checks.
func (c *conn) write(st *statement) error {
	if st.plan.Write.Insert != nil {
		st.call.Unread = c.engine.HasNotRead
	}
	st.call.Restoring = c.restores(st.plan.Write)
	for began := time.Now(); ; {
		execution := st.plan.Write.Execute(st.call)
		if execution == nil {
			return st.forward()
		}
		w, err := c.try(st, execution)
		if !w.totals.mayFindRoom(refusalIn(err), time.Since(began)) {
			return w.conclude(err)
		}
		w.decisions.Abandon()
		if cause := backOff(st, began); cause != nil {
			return cause
		}
	}
}

// try runs a write once. It leaves no lock or transaction of the proxy's own.
func (c *conn) try(st *statement, execution *rewrite.Execution) (*writing, error) {
	w := &writing{st: st, txn: &c.txn, execution: execution, decisions: c.engine.Write(execution, st.plan.Shape),
		probes: prober{st: st, rules: &c.rules}, merges: &c.server.merges}
	w.totals = totalsWrite{groupJudge: c.groupJudge(st), execution: execution, probes: &w.probes}
	if rule := st.plan.Write.Rule; rule.Mode == rules.Observe && !c.txn.Open() {
		defer c.server.observed.Begin(execution.Rows(), rule.Hold)()
	}
	return w, w.totals.release(w.probes.unwrap(w.run()))
}

// conclude records the outcome, and returns the app's reply.
func (w *writing) conclude(err error) error {
	switch refusal := refusalIn(err); {
	case backend.Fatal(err) != nil:
	case refusal != nil:
		w.decisions.Refused(refusal, func() { err = w.txn.fail(refusal) })
	case err != nil:
		w.decisions.Done(w.result(err))
	default:
		w.totals.keep()
		w.decisions.Done(w.result(nil))
	}
	return err
}

// remove runs a DELETE of rows with protected columns.
func (c *conn) remove(st *statement) (err error) {
	firstWrite := c.engine.Writes()
	defer func() {
		if backend.FailureIn(err) != nil && c.engine.Writes() > firstWrite {
			c.engine.RollbackTo(firstWrite)
		}
	}()
	for _, lookup := range st.plan.Removal.Lookups(st.call, st.txn.Open(), c.engine.WatchesDeletes) {
		result, err := st.probe(lookup.Query)
		if backend.Stops(err) {
			return err
		}
		if refusal := c.engine.Delete(lookup.Rows(result.Rows), st.plan.Shape); refusal != nil {
			return c.txn.fail(refusal)
		}
	}
	if st.plan.Write != nil {
		return c.write(st)
	}
	return st.forward()
}

func (w *writing) result(err error) engine.Result {
	end := w.st.end
	result := engine.Result{Matched: end.Affected, Changed: end.Affected, IsUpdate: w.isUpdate(), HasRows: end.Rows,
		Merged: w.merged, Rule: w.execution.Rule}
	switch {
	case backend.InDoubt(err) && !w.txn.Open():
		result.Outcome = audit.Unknown
	case err != nil:
		result.Outcome = audit.Failed
	case result.IsUpdate:
		result.Matched, result.Changed = end.Matched(end.Packet)
	}
	return result
}

func (w *writing) isUpdate() bool { return w.execution.Update != nil && !w.execution.Deletes }

// locksRows reports whether the probes take the row locks that the write is about to.
func (w *writing) locksRows() bool { return w.txn.Open() || !w.execution.Rule.Enforced() }

func (w *writing) run() error {
	if err := w.findRows(); err != nil {
		return err
	}
	needsCurrent := w.decisions.FindBases()
	if sent, err := w.observeInOne(); sent {
		return cmp.Or(err, refusing(w.decisions.Decide()))
	}
	if needsCurrent || w.execution.Unobserved() {
		if err := w.probes.run(w.execution.CurrentProbes(w.locksRows())); err != nil {
			return err
		}
	}
	if refusal := cmp.Or(w.decisions.Decide(), w.execution.Refusal()); refusal != nil {
		return refusal
	}
	if w.txn.hold(w.st, w.execution, w.decisions) {
		return nil
	}
	defer w.decisions.NudgeIfBlocked()()
	if w.execution.Totals == nil {
		return w.attempt()
	}
	err := w.totals.foresee()
	if w.decisions.Moves(w.totals.changes(), w.totals.lookedAt); err != nil {
		return err
	}
	if err = w.totals.around(w.attempt); w.totals.revised {
		w.decisions.Moves(w.totals.changes(), w.totals.lookedAt)
	}
	return err
}

func (w *writing) attempt() error {
	err := w.interpret(w.send())
	for w.execution.Waive(refusalIn(err)) {
		err = w.interpret(w.sendAlone())
	}
	return err
}

// findRows looks up the rows whose protected columns the statement writes.
func (w *writing) findRows() error {
	if err := w.probes.run(w.execution.Probes(w.locksRows())); err != nil {
		return err
	}
	return w.probes.hold(w.execution.Holds())
}

func (w *writing) send() (err error) {
	if !w.txn.Plain() || w.st.backend.ReadOnly {
		return w.sendAlone()
	}
	write, mergeable := w.execution.Mergeable()
	if !mergeable {
		return w.sendAlone()
	}
	w.merged, err = w.merges.run(w.st, w.probes.rules, write, w.sendAlone)
	return err
}

func (w *writing) sendAlone() error {
	query, refusal := w.execution.Guarded()
	if refusal != nil {
		return refusal
	}
	w.txn.Committing = !w.txn.Open() && !w.probes.wrapped
	return w.st.runAs(query)
}

// interpret finds the refusal, if any, that the server's reply stands for.
func (w *writing) interpret(err error) error {
	switch end := w.st.end; {
	case backend.FailedWith(err, rewrite.GuardErrorCode):
		text, lost := w.st.backend.ErrorText(backend.FailureIn(err))
		return cmp.Or(lost, refusing(w.execution.GuardError(rewrite.GuardErrorCode, text)), err)
	case err != nil:
	case !w.isUpdate():
		return refusing(w.execution.Overran(end.Affected))
	case w.st.matchedNothing():
		return refusing(w.execution.NoMatch())
	}
	return err
}

// observeInOne spares an observed write its probe. It sends it with the condition that there is nothing
// to report: the row holds what was read, and stays within its bounds. If that matches no row, sent is false.
func (w *writing) observeInOne() (sent bool, err error) {
	query, confirm := w.execution.Unremarkable(w.decisions.Base)
	if confirm == nil {
		return false, nil
	}
	w.txn.Committing = !w.txn.Open()
	if err = w.st.runAs(query); err != nil || w.st.matchedNothing() {
		return err != nil && !backend.Rejected(err), err
	}
	confirm()
	return true, nil
}
