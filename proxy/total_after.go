package proxy

import (
	"slices"

	"github.com/go-mysql-org/go-mysql/mysql"

	"stockgate/internal/common/collect"
	"stockgate/proxy/internal/backend"
	"stockgate/rules/rewrite"
)

// around sends the statement and checks it. If its probes prove stale, or it gives way to DDL, it is undone and sent again after new ones.
func (w *totalsWrite) around(send func() error) error {
	for attempt := 1; ; attempt++ {
		if err := w.prepareUndo(); err != nil {
			return err
		}
		err := send()
		mayRepeat := attempt < attempts && w.mayRepeat()
		if !mayRepeat || !w.execution.Outdated(refusalIn(err)) {
			w.mayYield = mayRepeat && w.probes.wrapped
			if err == nil {
				err = w.lookAfter()
			}
			if w.mayYield = false; w.yieldedTo.Empty() {
				return err
			}
		}
		if err = w.startOver(); err == nil {
			err = w.look(w.stale() || attempt == attempts-1)
		}
		if err != nil {
			return err
		}
	}
}

// mayRepeat reports whether the statement has left nothing that cannot be taken back.
func (w *totalsWrite) mayRepeat() bool {
	failed := w.st.end.Packet == nil
	return w.st.mayRunAgain(w.probes.lasting) && (failed || !w.unsaved) && w.execution.MayRepeat() &&
		!slices.ContainsFunc(w.totals, func(t *total) bool { return t.Enforced() && !w.looksAfter(t) })
}

// startOver undoes the statement, and waits for the DDL that it has given way to.
func (w *totalsWrite) startOver() error {
	ddl, rule := w.yieldedTo, w.execution.Rule
	w.revised, w.yieldedTo, w.touched, w.looker.stares = true, rewrite.Look{}, nil, false
	switch lasting, err := w.undo(); {
	case lasting && w.probes.wrapped: // in the app's own transaction that may be an earlier statement's doing
		return rule.Conflict(uncheckedCause)
	case err != nil || ddl.Empty():
		return err
	}
	if err := w.unlock(w.locks...); err != nil {
		return err
	}
	return w.failed(rule, w.awaitDDL(rule, ddl))
}

const savepoint = "SAVEPOINT _sg_total"

func (w *totalsWrite) prepareUndo() error {
	switch {
	case w.saved || w.unsaved || !slices.ContainsFunc(w.totals, w.needsUndo):
		return nil
	case !w.txn.Open():
		return w.probes.wrap()
	}
	_, err := w.st.backend.Exec(savepoint)
	if w.saved, w.unsaved = err == nil, backend.FailedWith(err, mysql.ER_CHECK_NOT_IMPLEMENTED); w.unsaved {
		return nil
	}
	return err
}

// undo takes the statement back. Lasting is set if the server warns of changes that stay.
func (w *totalsWrite) undo() (lasting bool, err error) {
	var end reply
	if w.saved {
		end, err = w.st.backend.Exec("ROLLBACK TO " + savepoint)
	} else if w.probes.wrapped {
		end, err = w.st.backend.Exec("ROLLBACK AND CHAIN NO RELEASE")
	}
	return end.Warnings > 0, err
}

// lookAfter follows a write that has succeeded, and undoes one that does not fit.
func (w *totalsWrite) lookAfter() (err error) {
	if w.st.wroteNothing() || !slices.ContainsFunc(w.totals, w.mayUndo) {
		return nil
	}
	if err := w.st.backend.SaveDiagnostics(&w.st.end, nil); err != nil {
		return err
	}
	unfit := w.confirmAll()
	if unfit == nil || backend.Fatal(unfit) != nil || !w.txn.Open() { // the proxy's own transaction is rolled back as it ends
		return unfit
	}
	switch w.probes.lasting, err = w.undo(); {
	case backend.Fatal(err) != nil:
		return err
	case w.saved && err == nil, backend.FailedWith(unfit, mysql.ER_LOCK_DEADLOCK):
		return unfit
	}
	// A conflict rolls back the whole transaction.
	return w.execution.Rule.Conflict("the write did not pass, and could not be undone by itself; retry the transaction")
}

// confirmAll judges what the write has moved. In a transaction it may leave a total for the COMMIT.
func (w *totalsWrite) confirmAll() error {
	var committing []*rewrite.Group
	for _, t := range w.totals {
		if !w.looksAfter(t) || !t.Writes() {
			continue
		}
		groups, err := w.written(t)
		switch {
		case err != nil:
			return w.failed(t.rule(), err)
		case !w.txn.Open(): // the commit follows at once
			committing = append(committing, groups...)
		case t.CheckAtCommit || w.txn.moves.blocked[t.rule()]:
			t.owed = true
		case len(groups) > 0:
			if t.owed, err = w.confirm(groups...); err != nil {
				return err
			}
		}
	}
	return w.beforeCommit(toCheck(committing))
}

// written returns the groups that the write has moved toward a bound.
func (w *totalsWrite) written(t *total) ([]*rewrite.Group, error) {
	if t.Reaches() {
		w.revised = true
		if err := w.findMoves(t, true); err != nil {
			return nil, err
		}
	}
	for _, id := range t.moves.Touched {
		collect.Put(&w.touched, lineKey{t.Counter(), id}, true)
	}
	for _, g := range t.moves.Groups {
		g.Written, g.AtCommit, g.Crosses = true, t.CheckAtCommit, false
	}
	return toCheck(t.moves.Groups), nil
}
