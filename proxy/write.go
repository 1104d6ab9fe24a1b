package proxy

import (
	"cmp"
	"time"

	"stockgate/internal/common/audit"
	"stockgate/internal/engine"
	"stockgate/rules"
	"stockgate/rules/rewrite"
)

// outcome is how a write, or a step on its way, has ended: with a reply, a refusal, or the loss of the connection.
type outcome struct {
	end     reply
	refusal *rules.Refusal
	err     error
}

func replied(end reply, err error) outcome { return outcome{end: end, err: err} }

func (o outcome) reply() (reply, error) { return o.end, o.err }

// stops reports whether the write must go no further.
func (o outcome) stops() bool { return o.err != nil || o.end.Err != nil || o.refusal != nil }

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
func (c *conn) write(st *statement) (reply, error) {
	st.call.Restoring = c.restores(st.plan.Write)
	for began := time.Now(); ; {
		execution := st.plan.Write.Execute(st.call)
		if execution == nil {
			return st.forward()
		}
		w, o := c.try(st, execution)
		if o.err != nil || !w.totals.mayFindRoom(o.refusal, time.Since(began)) {
			return w.conclude(o)
		}
		w.decisions.Abandon()
		if cause := backOff(st, began); cause != nil {
			return interrupted(cause)
		}
	}
}

// try runs a write once. It leaves no lock or transaction of the proxy's own.
func (c *conn) try(st *statement, execution *rewrite.Execution) (*writing, outcome) {
	w := &writing{st: st, txn: &c.txn, execution: execution, decisions: c.engine.Write(execution, st.plan.Shape),
		probes: prober{st: st, rules: &c.rules}, merges: &c.server.merges}
	w.totals = totalsWrite{groupJudge: c.groupJudge(st), execution: execution, probes: &w.probes}
	if rule := st.plan.Write.Rule(); rule.Mode == rules.Observe && !c.txn.Open() {
		defer c.server.observed.Begin(execution.Rows(), rule.Hold)()
	}
	return w, w.totals.release(w.probes.unwrap(w.run()))
}

// conclude records the outcome, and returns the app's reply.
func (w *writing) conclude(o outcome) (end reply, err error) {
	switch {
	case o.err != nil:
		return reply{}, o.err
	case o.refusal != nil:
		w.decisions.Refused(o.refusal, func() { end, err = w.txn.fail(o.refusal) })
		return end, err
	case o.end.Err == nil:
		w.totals.keep(o.end)
	}
	w.decisions.Done(w.result(o.end))
	return o.end, nil
}

// remove runs a DELETE of rows with protected columns.
func (c *conn) remove(st *statement) (end reply, err error) {
	firstWrite := c.engine.Writes()
	defer func() {
		if end.Err != nil && c.engine.Writes() > firstWrite {
			c.engine.RollbackTo(firstWrite)
		}
	}()
	for _, lookup := range st.plan.Removal.Lookups(st.call, st.txn.Open(), c.engine.WatchesDeletes) {
		result, err := st.probe(lookup.Query)
		if err != nil || result.Reply.Transient() {
			return result.Reply, err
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

func (w *writing) result(end reply) engine.Result {
	result := engine.Result{Matched: end.Affected, Changed: end.Affected, IsUpdate: w.isUpdate(), HasRows: end.Rows,
		Merged: w.merged, Rule: w.st.plan.Write.Rule()}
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

func (w *writing) isUpdate() bool { return w.st.plan.Write.Update != nil && !w.st.plan.Write.Deletes }

// locksRows reports whether the probes take the row locks that the write is about to.
func (w *writing) locksRows() bool { return w.txn.Open() || !w.st.plan.Write.Rule().Enforced() }

func (w *writing) run() outcome {
	if o := w.findRows(); o.stops() {
		return o
	}
	needsCurrent := w.decisions.FindBases()
	if end, sent, err := w.observeInOne(); err != nil || sent {
		return outcome{end, w.decisions.Decide(), err}
	}
	if needsCurrent || w.execution.Unobserved() {
		if o := w.probes.run(w.execution.CurrentProbes(w.locksRows())); o.stops() {
			return o
		}
	}
	if refusal := cmp.Or(w.decisions.Decide(), w.execution.Refusal()); refusal != nil {
		return outcome{refusal: refusal}
	}
	if end, held := w.txn.hold(w.st, w.execution, w.decisions); held {
		return outcome{end: end}
	}
	defer w.decisions.NudgeIfBlocked()()
	if w.st.plan.Write.Totals == nil {
		return w.attempt()
	}
	o := w.totals.foresee()
	if w.decisions.Moves(w.totals.changes(), w.totals.lookedAt); o.stops() {
		return o
	}
	if o = w.totals.around(w.attempt); w.totals.revised {
		w.decisions.Moves(w.totals.changes(), w.totals.lookedAt)
	}
	return o
}

func (w *writing) attempt() outcome {
	for send := w.send; ; send = w.sendAlone {
		o := send()
		if o.err != nil || o.refusal != nil {
			return o
		}
		if o = w.interpret(o.end); o.err != nil || !w.execution.Waive(o.refusal) {
			return o
		}
	}
}

// findRows looks up the rows whose protected columns the statement writes.
func (w *writing) findRows() outcome {
	if o := w.probes.run(w.execution.Probes(w.locksRows())); o.stops() {
		return o
	}
	return w.probes.hold(w.execution.Holds())
}

func (w *writing) send() (o outcome) {
	if !w.txn.Plain() || w.st.backend.Settings.ReadOnly {
		return w.sendAlone()
	}
	write, mergeable := w.execution.Mergeable()
	if !mergeable {
		return w.sendAlone()
	}
	o, w.merged = w.merges.run(w.st, w.probes.rules, write, w.sendAlone)
	return o
}

func (w *writing) sendAlone() outcome {
	query, changed, refusal := w.execution.Guarded()
	if refusal != nil {
		return outcome{refusal: refusal}
	}
	w.txn.SetCommitting(!w.txn.Open() && !w.probes.wrapped)
	return replied(w.st.runAs(query, changed))
}

// interpret finds the refusal, if any, that the server's reply stands for.
func (w *writing) interpret(end reply) outcome {
	switch {
	case end.FailedWith(rewrite.GuardErrorCode):
		end = end.Clone()
		text, err := w.st.backend.ErrorText(end.Err)
		return outcome{end, w.execution.GuardError(end.Err.Code, text), err}
	case end.Err != nil:
		return outcome{end: end}
	case !w.isUpdate():
		return outcome{end: end, refusal: w.execution.Overran(end.Affected)}
	}
	if matched, _ := end.Matched(end.Packet); matched == 0 {
		return outcome{end: end, refusal: w.execution.NoMatch()}
	}
	return outcome{end: end}
}

// observeInOne spares an observed write its probe. It sends it with the condition that there is nothing
// to report: the row holds what was read, and stays within its bounds. If that matches no row, sent is false.
func (w *writing) observeInOne() (end reply, sent bool, err error) {
	query, confirm := w.execution.Unremarkable(w.decisions.Base)
	if confirm == nil {
		return reply{}, false, nil
	}
	w.txn.SetCommitting(!w.txn.Open())
	if end, err = w.st.runAs(query, true); err != nil || end.Err != nil && !end.Rejected() {
		return end, true, err
	}
	if matched, _ := end.Matched(end.Packet); end.Err != nil || matched == 0 {
		return reply{}, false, nil
	}
	confirm()
	return end, true, nil
}
