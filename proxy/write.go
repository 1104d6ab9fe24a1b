package proxy

import (
	"cmp"
	"slices"
	"strings"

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

// stops reports whether the write must go no further.
func (o outcome) stops() bool { return o.err != nil || o.end.Err != nil || o.refusal != nil }

// writing is one execution of a statement that may change protected values.
type writing struct {
	st        *statement
	txn       *transaction
	execution *rewrite.Execution
	decisions *engine.Write
	probes    prober
	groups    *groupJudge
	merges    *merges

	// checks are those of totals.
	checks []*rewrite.TotalCheck
	// merged counts the writes that shared its statement.
	merged int
}

// write finds the rows and their bases, and sends the statement with its checks.
func (c *conn) write(st *statement) (end reply, err error) {
	st.call.LockedTables, st.call.Restoring = c.txn.LockedTables(), c.restores(st.plan.Write)
	execution := st.plan.Write.Execute(st.call)
	if execution == nil {
		return st.forward()
	}
	firstWrite := c.engine.Writes()
	w := &writing{st: st, txn: &c.txn, execution: execution, decisions: c.engine.Write(execution, st.plan.Shape),
		probes: prober{st: st, rules: &c.rules}, groups: c.groupJudge(st), merges: &c.server.merges}
	if rule := st.plan.Write.Rule(); rule.Mode == rules.Observe && !c.txn.Open() {
		defer c.server.observed.Begin(execution.Rows(), rule.Hold)()
	}
	o := w.run()
	o = w.groups.release(o)
	o = w.probes.unwrap(o)
	switch {
	case o.err != nil:
		return reply{}, o.err
	case o.refusal != nil:
		w.decisions.Refused(o.refusal, func() { end, err = c.txn.fail(o.refusal) })
		return end, err
	case o.end.Err == nil:
		c.txn.noteMoves(w.checks, firstWrite)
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
	o := w.send()
	if o.err != nil || o.refusal != nil {
		return o
	}
	return w.interpret(o.end)
}

// findRows looks up the rows that the statement writes, and the groups of totals that it moves.
func (w *writing) findRows() outcome {
	if o := w.probes.run(w.execution.Probes(w.locksRows())); o.stops() {
		return o
	}
	if o := w.probes.hold(w.execution.Holds()); o.stops() {
		return o
	}
	if o := w.checkTotals(); o.stops() || !w.execution.LookAgain() {
		return o
	}
	w.checks = nil
	if err := w.groups.unlock(nil); err != nil {
		return outcome{err: err}
	}
	return w.checkTotals()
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

// checkTotals judges each group of a total that the statement moves.
func (w *writing) checkTotals() outcome {
	var groups []*rewrite.Group
	for _, check := range w.execution.TotalChecks(w.txn.Open()) {
		if o := w.groups.find(check, &w.probes); o.stops() {
			return o
		}
		switch {
		case check.Refusal != nil && check.Enforced():
			return outcome{refusal: check.Refusal}
		case check.Refusal != nil:
			w.txn.engine.Refuse(check.Refusal, w.st.plan.Shape)
		case check.Mode != rules.Exempt:
			groups = append(groups, slices.DeleteFunc(slices.Clone(check.Groups), func(g *rewrite.Group) bool { return !g.NeedsCheck() })...)
		}
		w.checks = append(w.checks, check)
	}
	slices.SortFunc(groups, func(a, b *rewrite.Group) int { return strings.Compare(a.Lock, b.Lock) })
	if g := groups; len(g) == 1 && !w.probes.wrapped && w.txn.Plain() && g[0].Rule.Enforced() && !g[0].Rule.OncePer {
		return w.groups.judgeInBatch(g[0])
	}
	return w.groups.judgeOrAwait(groups)
}
