package proxy

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/go-mysql-org/go-mysql/mysql"

	"stockgate/rules"
	"stockgate/rules/plan"
	"stockgate/rules/rewrite"
)

// stale reports whether a plain read may show older rows than a write will see.
func (w *totalsWrite) stale() bool {
	return w.txn.Open() && w.txn.Repeatable(w.st.backend.Repeatable)
}

// mayWriteLess reports whether a statement may add less than a plain read shows, as when an upsert meets a row that is newer than the snapshot.
func (w *totalsWrite) mayWriteLess() bool {
	write := w.execution
	if n := write.Insert; n != nil {
		return w.stale() && (!n.Listed() || n.Upsert || n.Replace || write.Ignores)
	}
	return write.Reads != nil && w.stale()
}

// checksItself reports whether an insert may well add fewer rows than it offers. Only the look after it can tell.
func (w *totalsWrite) checksItself() bool {
	n := w.execution.Insert
	return n != nil && (n.OneRow || n.Filters || w.repeats)
}

// foresee finds the groups, and refuses a write that will not fit.
func (w *totalsWrite) foresee() error {
	err := w.look(false)
	// With no lock, a second click counts the row that the first is still writing.
	unlocked := slices.ContainsFunc(w.totals, func(t *total) bool { return t.Unlocked() })
	if refusal := refusalIn(err); refusal != nil && refusal.Change != nil && (unlocked || w.mayWriteLess()) {
		if err := w.unlock(w.locks...); err != nil {
			return err
		}
		return w.look(w.mayWriteLess())
	}
	return err
}

func (w *totalsWrite) look(pastSnapshot bool) error {
	undoable := !w.txn.LockedTables && !slices.ContainsFunc(w.execution.Totals, func(t *plan.TotalTarget) bool { return !t.Source.Table.Transactional })
	how := rewrite.Probing{InTransaction: w.txn.Open(), Undoable: undoable, First: w.totals == nil, Stale: w.stale(), PastSnapshot: pastSnapshot,
		Strict: w.st.backend.Strict, FoundRows: w.st.backend.Capabilities&mysql.CLIENT_FOUND_ROWS != 0}
	w.totals = nil
	for _, check := range w.execution.TotalChecks(how) {
		if err := w.probe(check); err != nil {
			return err
		}
		w.totals = append(w.totals, &total{TotalCheck: check})
		if check.Repeats && check.Enforced() && undoable && !pastSnapshot {
			w.repeats = true
			return w.look(true)
		}
	}
	return each(w.totals, w.lookBefore)
}

// probe finds the rows that the statement writes.
func (w *totalsWrite) probe(check *rewrite.TotalCheck) error {
	run := w.probes.run
	if check.Locks {
		run = w.probes.hold
	}
	err := run(check.Probes)
	if err == nil {
		err = w.probes.hold(check.Holds())
	}
	switch {
	case err != nil || check.Refusal == nil:
	case check.Enforced():
		return check.Refusal
	default:
		w.txn.engine.Refuse(check.Refusal, w.st.plan.Shape)
	}
	return err
}

func (w *totalsWrite) lookBefore(t *total) error {
	if !t.Writes() {
		return nil
	}
	if err := w.confirmServer(t); err != nil {
		return err
	}
	err := w.findMoves(t, false)
	groups := toCheck(t.moves.Groups)
	if err == nil && len(groups) > 0 && t.Mode != rules.Exempt {
		err = w.judgeBefore(t, groups)
	}
	_, isProblem := errors.AsType[problem](err)
	switch {
	case err == nil:
		return refused(groups...)
	case !isProblem || !w.looksAfter(t):
		return w.failed(t.rule(), err)
	case errors.Is(err, errOtherServer): // a router may have moved the app's connection. An old primary refuses the write by itself.
		w.st.backend.ServerIsSure = false
		return w.confirmServer(t)
	}
	return nil
}

// confirmServer makes sure, once for each connection, which server takes its writes.
func (w *totalsWrite) confirmServer(t *total) error {
	settings := &w.st.backend.Settings
	if settings.ServerIsSure || !t.Enforced() {
		return nil
	}
	err := w.probes.wrap()
	if err == nil {
		err = w.st.backend.ConfirmServer(w.st.Statement)
	}
	w.looker.server = settings.Server
	return err
}

func (w *totalsWrite) judgeBefore(t *total, groups []*rewrite.Group) (err error) {
	if t.Enforced() {
		err = w.claimNode(t.rule())
	}
	switch {
	case err != nil:
		return err
	case w.txn.LockedTables && !w.looksAfter(t):
		return each(groups, w.judgeUnderLockedTables)
	case !t.Enforced():
		_, err = w.judge(groups)
		return err
	case !t.Source.Table.Transactional:
		return w.judgeUnderLock(groups)
	case t.CheckAtCommit || w.checksItself() || w.txn.moves.blocked[t.rule()] || w.batches.isRoomy(groups[0]) && !w.looker.ddl.met.happened():
		w.revised = true
		return nil
	}
	err = w.awaitKeys(groups)
	if w.isBlocked(t.rule(), err) && !w.txn.Open() {
		return w.awaitDDL(t.rule(), groups[0].Lines(0))
	}
	return err
}

// each stops at the first error.
func each[T *total | *rewrite.Group](items []T, judge func(T) error) error {
	for _, item := range items {
		if err := judge(item); err != nil {
			return err
		}
	}
	return nil
}

// judgeUnderLock is for MyISAM, which has no undo, and no row locks to wait for. The locks are kept until the write is done.
func (w *totalsWrite) judgeUnderLock(groups []*rewrite.Group) error {
	if err := w.lock(groups...); err != nil {
		return err
	}
	if _, err := w.judge(groups); !errors.Is(err, errBlocked) {
		return err
	}
	return each(groups, func(g *rewrite.Group) error { return w.judgeInside(g, rewrite.ShareLocks) })
}

// awaitKeys judges the groups. Like a unique index, it waits for a once_per key that another transaction is giving up.
func (w *totalsWrite) awaitKeys(groups []*rewrite.Group) error {
	rule, patience := groups[0].Rule, w.looker.timeout
	if w.txn.HoldsLocks || w.execution.Insert == nil { // that transaction may be waiting for this one
		patience = min(patience, rule.Hold)
	}
	for began := time.Now(); ; {
		pending, err := w.judge(groups)
		if err != nil || !pending || !rule.OncePer || rule.During != nil || time.Since(began) > patience {
			return err
		}
		if cause := backOff(w.st, began); cause != nil {
			return cause
		}
	}
}

// mayFindRoom reports whether a refused statement is to be tried again, since rows that leave its group would let it in.
func (w *totalsWrite) mayFindRoom(refusal *rules.Refusal, waited time.Duration) bool {
	if refusal == nil || refusal.Reason != rules.Bounds || waited >= refusal.Rule.Wait || refusal.Change == nil {
		return false
	}
	if w.txn.LockedTables || w.execution.Returns || !w.st.mayRunAgain(w.probes.lasting) {
		return false
	}
	move := refusal.Change
	return move.Delta.Sign() > 0 && move.Delta.Cmp(move.Limits.Max) <= 0
}

// backOff pauses a statement that has been trying since some time. The pauses keep growing, so that a crowd of
// waiters leaves the server to those that they wait for. It returns the cause if the pause was cut short.
func backOff(st *statement, began time.Time) error {
	waited := time.Since(began)
	return st.waits.during(func(ctx context.Context) { pause(ctx, min(waited, 50*time.Millisecond+waited/10)) })
}

func pause(ctx context.Context, d time.Duration) {
	select {
	case <-ctx.Done():
	case <-time.After(d):
	}
}
