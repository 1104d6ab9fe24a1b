package proxy

import (
	"context"
	"errors"
	"slices"
	"time"

	"stockgate/internal/common/number"
	"stockgate/rules"
	"stockgate/rules/rewrite"
)

// totalsWrite holds one statement to the totals that it moves.
//
// It writes, and then looks: the proxy's own connections add up each group with all uncommitted rows, and a write that
// does not fit is undone. That takes no lock while the write runs. Near a bound it also looks before the write, which
// spares most refusals the undo, and keeps late buyers' rows out of each other's sums. That is the only check where a write cannot be undone.
type totalsWrite struct {
	groupJudge
	execution *rewrite.Execution
	probes    *prober

	totals []*total
	// saved is set once the statement has its savepoint, and revised if its moves or their sums are known better after it than before.
	saved, revised bool
}

// total is what the statement does to one rule's groups.
type total struct {
	*rewrite.TotalCheck
	moves rewrite.Moves
	// owed is set if they are left for the COMMIT to check.
	owed bool
}

func (t *total) rule() *rules.Rule { return t.Rule.Rule }

// looksAfter reports whether a total is checked after the write.
func (w *totalsWrite) looksAfter(t *total) bool {
	return t.Enforced() && t.Source.Table.Transactional && !w.txn.LockedTables()
}

// mayUndo reports whether that check may have anything to refuse.
func (w *totalsWrite) mayUndo(t *total) bool {
	return w.looksAfter(t) && (t.MayOverrun() || t.Reaches() && t.Writes() || len(toCheck(t.moves.Groups)) > 0)
}

// snapshots reports whether a query in a write sees past the snapshot that a plain read of the connection's would have.
func (w *totalsWrite) snapshots() bool { return w.txn.Repeatable(w.st.backend.Settings.Repeatable) }

// foresee finds the groups, and refuses a write that will not fit.
func (w *totalsWrite) foresee() outcome {
	o := w.look(false)
	// The query may give other rows than a plain read does, and often has the app's own check.
	if n := w.st.plan.Write.Insert; o.refusal != nil && o.refusal.Change != nil && n != nil && !n.Listed() && w.snapshots() {
		if err := w.unlock(w.locks...); err != nil {
			return outcome{err: err}
		}
		return w.look(true)
	}
	return o
}

func (w *totalsWrite) look(pastSnapshot bool) outcome {
	w.totals = nil
	for _, check := range w.execution.TotalChecks(rewrite.Probing{InTransaction: w.txn.Open(), PastSnapshot: pastSnapshot}) {
		if o := w.probe(check); o.stops() {
			return o
		}
		w.totals = append(w.totals, &total{TotalCheck: check})
	}
	for _, t := range w.totals {
		if o := w.lookBefore(t); o.stops() {
			return o
		}
	}
	return outcome{}
}

// probe finds the rows that the statement writes.
func (w *totalsWrite) probe(check *rewrite.TotalCheck) outcome {
	run := w.probes.run
	if check.Locks {
		run = w.probes.hold
	}
	o := run(check.Probes)
	if !o.stops() {
		o = w.probes.hold(check.Holds())
	}
	switch {
	case o.stops() || check.Refusal == nil:
	case check.Enforced():
		o.refusal = check.Refusal
	default:
		w.txn.engine.Refuse(check.Refusal, w.st.plan.Shape)
	}
	return o
}

func (w *totalsWrite) lookBefore(t *total) outcome {
	if !t.Writes() {
		return outcome{}
	}
	if o := w.confirmServer(t); o.stops() {
		return o
	}
	problem := w.findMoves(t, false)
	groups := toCheck(t.moves.Groups)
	if problem == nil && len(groups) > 0 && t.Mode != rules.Exempt {
		problem = w.judgeBefore(t, groups)
	}
	_, isStopped := errors.AsType[stopped](problem)
	switch {
	case problem == nil:
		return refused(groups...)
	case isStopped || !w.looksAfter(t):
		return w.failed(t.rule(), problem)
	case errors.Is(problem, errOtherServer): // a router may have moved the app's connection. An old primary refuses the write by itself.
		w.st.backend.Settings.ServerIsSure = false
		return w.confirmServer(t)
	}
	return outcome{}
}

// confirmServer makes sure, once for each connection, which server takes its writes.
func (w *totalsWrite) confirmServer(t *total) outcome {
	settings := &w.st.backend.Settings
	if settings.ServerIsSure || !t.Enforced() {
		return outcome{}
	}
	o := w.probes.wrap()
	if !o.stops() {
		o = replied(w.st.backend.ConfirmServer(w.st.forBackend()))
	}
	w.looker.server = settings.Server
	return o
}

func (w *totalsWrite) judgeBefore(t *total, groups []*rewrite.Group) (problem error) {
	if t.Enforced() {
		problem = w.claimNode(t.rule())
	}
	switch {
	case problem != nil:
		return problem
	case w.txn.LockedTables():
		return each(groups, w.judgeUnderLockedTables)
	case !t.Enforced():
		_, problem = w.judge(groups)
		return problem
	case !t.Source.Table.Transactional:
		return w.judgeUnderLock(groups)
	case t.CheckAtCommit || w.txn.moves.blocked[t.rule()] || w.batches.isRoomy(groups[0]) && !w.looker.ddl.met.happened():
		w.revised = true
		return nil
	}
	problem = w.awaitKeys(groups)
	if w.isBlocked(t.rule(), problem) && !w.txn.Open() { // the statement waits for the DDL while it has written nothing
		_, problem = w.inside(t.rule(), groups[0].Lines(0).Opening(), rewrite.NoLocks)
	}
	return problem
}

func each(groups []*rewrite.Group, judge func(*rewrite.Group) error) error {
	for _, g := range groups {
		if problem := judge(g); problem != nil {
			return problem
		}
	}
	return nil
}

// judgeUnderLock is for MyISAM, which has no undo, and no row locks to wait for. The locks are kept until the write is done.
func (w *totalsWrite) judgeUnderLock(groups []*rewrite.Group) error {
	if problem := w.lock(groups...); problem != nil {
		return problem
	}
	if _, problem := w.judge(groups); !errors.Is(problem, errBlocked) {
		return problem
	}
	return each(groups, func(g *rewrite.Group) error { return w.judgeInside(g, rewrite.ShareLocks) })
}

// awaitKeys judges the groups. Like a unique index, it waits for a once_per key that another transaction is giving up.
func (w *totalsWrite) awaitKeys(groups []*rewrite.Group) error {
	rule, patience := groups[0].Rule, w.looker.timeout
	if w.txn.HoldsLocks() || w.st.plan.Write.Insert == nil { // that transaction may be waiting for this one
		patience = min(patience, rule.Hold)
	}
	const longestPause = 50 * time.Millisecond
	for began := time.Now(); ; {
		pending, problem := w.judge(groups)
		if problem != nil || !pending || !rule.OncePer || rule.During != nil || time.Since(began) > patience {
			return problem
		}
		if cause := w.st.waits.during(func(ctx context.Context) { pause(ctx, min(time.Since(began), longestPause)) }); cause != nil {
			return stopped{replied(interrupted(cause))}
		}
	}
}

func pause(ctx context.Context, d time.Duration) {
	select {
	case <-ctx.Done():
	case <-time.After(d):
	}
}

// findMoves works out the groups. After the write, a row also counts where it will if another transaction rolls back.
func (w *totalsWrite) findMoves(t *total, written bool) error {
	clocks, problem := w.latest(t.rule(), t.Clocks())
	if problem != nil {
		return problem
	}
	t.SetClocks(clocks)
	look := t.Beyond()
	if written && !w.txn.moves.blocked[t.rule()] {
		if v, problem := w.looker.bothWays(look, true); !w.isBlocked(t.rule(), problem) {
			if t.moves = t.Moves(v.latest); problem != nil {
				return problem
			}
			return w.includeUncertain(t, t.Moves(v.committed).Groups)
		}
	}
	rows, problem := w.latest(t.rule(), look)
	t.moves = t.Moves(rows)
	return problem
}

// includeUncertain takes each group that moves further by the committed rows, unless it is this transaction that has changed those.
func (w *totalsWrite) includeUncertain(t *total, groups []*rewrite.Group) error {
	groups = slices.DeleteFunc(groups, func(g *rewrite.Group) bool { return !g.GoesFurther(t.moves.Delta(g)) })
	if len(groups) == 0 {
		return nil
	}
	rows, problem := w.inside(t.rule(), t.Beyond(), rewrite.NoLocks)
	own := t.Moves(rows)
	for _, g := range groups {
		if own.Delta(g) != t.moves.Delta(g) {
			t.moves.Include(g)
		}
	}
	return problem
}

// around sends the statement and checks it. If its probes prove stale, it is undone and sent again after new ones.
func (w *totalsWrite) around(send func() outcome) outcome {
	for attempt := 1; ; attempt++ {
		if o := w.prepareUndo(); o.stops() {
			return o
		}
		o := send()
		retries := w.execution.Outdated(o.refusal) && !o.end.Rows && attempt < attempts &&
			!slices.ContainsFunc(w.totals, func(t *total) bool { return t.Enforced() && !w.looksAfter(t) })
		if !retries {
			return w.lookAfter(o)
		}
		w.revised = true
		if o = w.undo(); !o.stops() {
			o = w.look(w.txn.Open() && w.snapshots() || attempt == attempts-1)
		}
		if o.stops() {
			return o
		}
	}
}

const savepoint = "SAVEPOINT _sg_total"

func (w *totalsWrite) prepareUndo() outcome {
	switch {
	case w.saved || !slices.ContainsFunc(w.totals, w.mayUndo):
		return outcome{}
	case !w.txn.Open():
		return w.probes.wrap()
	}
	w.saved = true
	return replied(w.st.backend.Exec(savepoint))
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
	if o.err != nil || !w.saved { // the proxy's own transaction is rolled back as it ends
		return o
	}
	// The savepoint is gone if the server has rolled back the whole transaction.
	if undone := w.undo(); undone.err != nil {
		return undone
	} else if undone.end.Err != nil && o.refusal != nil {
		return w.failed(o.refusal.Rule, undone.end.Err)
	}
	return o
}

func (w *totalsWrite) confirmAll() outcome {
	var owed []*rewrite.Group
	for _, t := range w.totals {
		if !w.looksAfter(t) || !t.Writes() {
			continue
		}
		groups, problem := w.written(t)
		if problem != nil {
			return w.failed(t.rule(), problem)
		}
		// Under autocommit the commit follows at once.
		if t.owed = !w.txn.Open() || t.CheckAtCommit || w.txn.moves.blocked[t.rule()]; !t.owed && len(groups) > 0 {
			var o outcome
			if o, t.owed = w.confirm(groups); o.stops() {
				return o
			}
		}
		owed = append(owed, groups...)
	}
	if w.txn.Open() {
		return outcome{}
	}
	return w.beforeCommit(toCheck(owed))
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
		w.touched = map[[2]string]bool{}
	}
	for _, id := range t.moves.Touched {
		w.touched[[2]string{t.Name(), id}] = true
	}
	for _, g := range t.moves.Groups {
		g.Written, g.AtCommit, g.Crosses = true, t.CheckAtCommit, false
	}
	return toCheck(t.moves.Groups), nil
}

// changes has what the engine is to record.
func (w *totalsWrite) changes() (changes []*rules.Change) {
	for _, t := range w.totals {
		for _, g := range t.moves.Groups {
			if g.Crosses || g.Delta != number.Zero && (g.Delta.Sign() > 0 || !t.OncePer) {
				changes = append(changes, &g.Change)
			}
		}
	}
	return changes
}

// keep tells the transaction what a statement that has succeeded has done.
func (w *totalsWrite) keep(end reply) {
	if !w.txn.Open() || wroteNothing(end) {
		return
	}
	for _, t := range w.totals {
		w.txn.Touch(t.Name(), t.moves.Touched)
		for _, g := range t.moves.Groups {
			if w.looksAfter(t) {
				w.txn.moves.list = append(w.txn.moves.list, groupMove{g, t.owed && g.NeedsCheck()})
			}
		}
	}
}
