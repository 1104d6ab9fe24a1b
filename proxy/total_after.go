package proxy

import (
	"slices"

	"github.com/go-mysql-org/go-mysql/mysql"

	"stockgate/rules"
	"stockgate/rules/rewrite"
)

// around sends the statement and checks it. If its probes prove stale, or it gives way to DDL, it is undone and sent again after new ones.
func (w *totalsWrite) around(send func() outcome) outcome {
	for attempt := 1; ; attempt++ {
		if o := w.prepareUndo(); o.stops() {
			return o
		}
		o := send()
		mayRepeat := attempt < attempts && w.mayRepeat(o.end)
		if !mayRepeat || !w.execution.Outdated(o.refusal) {
			w.mayYield = mayRepeat && w.probes.wrapped
			if o, w.mayYield = w.lookAfter(o), false; w.yieldedTo.Empty() {
				return o
			}
		}
		if o = w.startOver(); !o.stops() {
			o = w.look(w.stale() || attempt == attempts-1)
		}
		if o.stops() {
			return o
		}
	}
}

// mayRepeat reports whether the statement has left nothing that cannot be taken back.
func (w *totalsWrite) mayRepeat(end reply) bool {
	return w.st.mayRunAgain(end.Rows, w.probes.lasting) && (end.Err != nil || !w.unsaved) && w.execution.MayRepeat() &&
		!slices.ContainsFunc(w.totals, func(t *total) bool { return t.Enforced() && !w.looksAfter(t) })
}

// startOver undoes the statement, and waits for the DDL that it has given way to.
func (w *totalsWrite) startOver() outcome {
	ddl := w.yieldedTo
	w.revised, w.yieldedTo, w.touched, w.looker.stares = true, rewrite.Look{}, nil, false
	rule, o := w.st.plan.Write.Rule(), w.undo()
	switch {
	// In the app's own transaction the warning may be about an earlier statement.
	case !o.stops() && w.probes.wrapped && o.end.Warnings > 0:
		return outcome{refusal: rule.Refusal(rules.Conflict, uncheckedCause)}
	case o.stops() || ddl.Empty():
		return o
	}
	if err := w.unlock(w.locks...); err != nil {
		return outcome{err: err}
	}
	if problem := w.awaitDDL(rule, ddl); problem != nil {
		return w.failed(rule, problem)
	}
	return outcome{}
}

const savepoint = "SAVEPOINT _sg_total"

func (w *totalsWrite) prepareUndo() outcome {
	switch {
	case w.saved || w.unsaved || !slices.ContainsFunc(w.totals, w.mayUndo):
		return outcome{}
	case !w.txn.Open():
		return w.probes.wrap()
	}
	o := replied(w.st.backend.Exec(savepoint))
	if w.unsaved = o.end.FailedWith(mysql.ER_CHECK_NOT_IMPLEMENTED); w.unsaved {
		return outcome{}
	}
	w.saved = !o.stops()
	return o
}

func (w *totalsWrite) undo() outcome {
	switch {
	case w.saved:
		return replied(w.st.backend.Exec("ROLLBACK TO " + savepoint))
	case w.probes.wrapped:
		return replied(w.st.backend.Exec("ROLLBACK AND CHAIN NO RELEASE"))
	}
	return outcome{}
}

func wroteNothing(end reply) bool { return end.Affected == 0 && !end.Rows }

// lookAfter takes the outcome of the write, and undoes one that does not fit.
func (w *totalsWrite) lookAfter(written outcome) outcome {
	if written.stops() || wroteNothing(written.end) || !slices.ContainsFunc(w.totals, w.mayUndo) {
		return written
	}
	if err := w.st.backend.SaveDiagnostics(&written.end); err != nil {
		return outcome{err: err}
	}
	o := w.confirmAll()
	if !o.stops() {
		return written
	}
	if o.err != nil || !w.txn.Open() { // the proxy's own transaction is rolled back as it ends
		return o
	}
	undone := w.undo()
	w.probes.lasting = undone.end.Warnings > 0
	switch {
	case undone.err != nil:
		return undone
	case w.saved && undone.end.Err == nil, o.end.FailedWith(mysql.ER_LOCK_DEADLOCK):
		return o
	}
	// A conflict rolls back the whole transaction.
	return outcome{refusal: w.st.plan.Write.Rule().Refusal(rules.Conflict, "the write did not pass, and could not be undone by itself; retry the transaction")}
}

// confirmAll judges what the write has moved. In a transaction it may leave a total for the COMMIT.
func (w *totalsWrite) confirmAll() outcome {
	var committing []*rewrite.Group
	for _, t := range w.totals {
		if !w.looksAfter(t) || !t.Writes() {
			continue
		}
		groups, problem := w.written(t)
		switch {
		case problem != nil:
			return w.failed(t.rule(), problem)
		case !w.txn.Open(): // the commit follows at once
			committing = append(committing, groups...)
		case t.CheckAtCommit || w.txn.moves.blocked[t.rule()]:
			t.owed = true
		case len(groups) > 0:
			o, blocked := w.confirm(groups...)
			if o.stops() {
				return o
			}
			t.owed = blocked
		}
	}
	return w.beforeCommit(toCheck(committing))
}

// written returns the groups that the write has moved toward a bound.
func (w *totalsWrite) written(t *total) ([]*rewrite.Group, error) {
	if t.Reaches() {
		w.revised = true
		if problem := w.findMoves(t, true); problem != nil {
			return nil, problem
		}
	}
	if w.touched == nil {
		w.touched = map[lineKey]bool{}
	}
	for _, id := range t.moves.Touched {
		w.touched[lineKey{t.Counter(), id}] = true
	}
	for _, g := range t.moves.Groups {
		g.Written, g.AtCommit, g.Crosses = true, t.CheckAtCommit, false
	}
	return toCheck(t.moves.Groups), nil
}
