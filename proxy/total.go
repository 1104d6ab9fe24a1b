package proxy

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"sync"

	"go.uber.org/zap"

	"stockgate/internal/sqlsyntax"
	"stockgate/rules"
	"stockgate/rules/rewrite"
)

const groupsPerQuery = 100

// checkTotals judges each group of a total that the statement moves, and keeps others from moving it toward the same bound until the statement is done.
//
// A group's lock is the server's GET_LOCK on the app's own connection, so it holds whatever befalls the lock store, and
// lasts as long as the write can still arrive. It is released after the statement, since from then on a READ UNCOMMITTED
// tally sees the rows. The app's own connection cannot tally: a plain read misses newer rows, and a locking one deadlocks on gaps.
func (w *writing) checkTotals() (failed reply, refusal *rules.Refusal, err error) {
	var groups []*rewrite.Group
	for _, check := range w.execution.TotalChecks(w.txn.Open()) {
		if failed, err = w.findGroups(check); err != nil || failed.Err != nil {
			return failed, nil, err
		}
		switch {
		case check.Refusal != nil && check.Enforced():
			return reply{}, check.Refusal, nil
		case check.Refusal != nil:
			w.engine.Refuse(check.Refusal, w.plan.Shape)
		case check.Mode != rules.Exempt:
			groups = append(groups, slices.DeleteFunc(slices.Clone(check.Groups), func(g *rewrite.Group) bool { return !g.NeedsCheck() })...)
		}
		w.checks = append(w.checks, check)
	}
	slices.SortFunc(groups, func(a, b *rewrite.Group) int { return strings.Compare(a.Lock, b.Lock) })
	if g := groups; len(g) == 1 && !w.wrapped && w.txn.Plain() && g[0].Rule.Enforced() && !g[0].Rule.OncePer {
		return w.judgeInBatch(g[0])
	}
	pending, failed, refusal, err := w.judge(groups)
	if pending == nil || err != nil || failed.Err != nil || refusal != nil {
		return failed, refusal, err
	}
	// As at a unique index, a once_per key that another transaction is giving up is waited for.
	if err := w.unlockGroups(nil); err != nil {
		return reply{}, nil, err
	}
	if result, err := w.ask(pending.AwaitSQL(w.backend.Settings.Dialect)); err != nil || result.Reply.Err != nil {
		return result.Reply, nil, err
	}
	_, failed, refusal, err = w.judge(groups)
	return failed, refusal, err
}

func (w *writing) findGroups(check *rewrite.TotalCheck) (failed reply, err error) {
	run := w.runProbes
	if check.Locks {
		run = w.runHolds
	}
	if failed, err = run(check.Probes); err == nil && failed.Err == nil {
		failed, err = w.runHolds(check.Holds())
	}
	for _, probe := range check.LineProbes() {
		rows, problem := w.look(uncommitted, string(probe.Query.Text))
		if probe.Learn(rows); problem != nil {
			check.Refusal = w.unchecked(check.Rule.Rule, problem)
		}
	}
	return failed, err
}

func (w *writing) unchecked(rule *rules.Rule, problem error) *rules.Refusal {
	w.server.log.Warn("a total could not be checked", zap.String("rule", rule.Name()), zap.Error(problem))
	return &rules.Refusal{Rule: rule, Reason: rules.Conflict, Cause: "the total could not be checked; retry"}
}

// judge locks and tallies the groups. Pending is one of once_per that would be free if the open transactions committed.
func (w *writing) judge(groups []*rewrite.Group) (pending *rewrite.Group, failed reply, refusal *rules.Refusal, err error) {
	size := groupsPerQuery
	if w.txn.LockedTables() {
		size = 1
	}
	for chunk := range slices.Chunk(groups, size) {
		if failed, refusal, err = w.lockGroups(chunk); err != nil || failed.Err != nil || refusal != nil {
			return nil, failed, refusal, err
		}
		waitFor, problem := w.tally(chunk)
		if pending = cmp.Or(pending, waitFor); problem == nil {
			continue
		}
		if refusal = w.unchecked(chunk[0].Rule, problem); slices.ContainsFunc(chunk, func(g *rewrite.Group) bool { return g.Rule.Enforced() }) {
			return nil, reply{}, refusal, nil
		}
	}
	return pending, reply{}, nil, nil
}

func (w *writing) tally(groups []*rewrite.Group) (pending *rewrite.Group, problem error) {
	dialect := sqlsyntax.Dialect{Charset: "utf8mb4"}
	if w.txn.LockedTables() {
		dialect = w.backend.Settings.Dialect
	}
	summed := slices.DeleteFunc(slices.Clone(groups), func(g *rewrite.Group) bool { return g.Rule.During != nil })
	settled := map[*rewrite.Group]bool{}
	if len(summed) > 0 {
		before, latest, problem := w.sum(summed, dialect)
		if problem != nil {
			return nil, problem
		}
		for i, g := range summed {
			settled[g] = g.JudgeSums(rewrite.TallyIn(before[i]), rewrite.TallyIn(latest[i]))
		}
	}
	for _, g := range groups {
		if settled[g] {
			continue
		}
		before, latest, problem := w.lookBothWays(g.LinesSQL(dialect), false)
		if problem != nil {
			return nil, problem
		}
		added := map[string]bool{}
		own := func(id string) bool { return added[id] || w.txn.HasTouched(g.Row.Counter, id) }
		undecided := g.JudgeLines(rewrite.LinesIn(before), rewrite.LinesIn(latest), own)
		if undecided && w.txn.Wrote() && !g.Rule.OncePer && !w.txn.ReadsUncommitted(w.backend.Settings.ReadsUncommitted) {
			was, is := rewrite.LinesIn(before), rewrite.LinesIn(latest)
			if added, problem = w.ownWork(g, &was, is); problem != nil {
				return nil, problem
			}
			g.JudgeLines(was, is, own)
		}
		if undecided && g.Rule.OncePer && g.Rule.During == nil && g.Rule.Enforced() {
			pending = g
		}
	}
	return pending, nil
}

// ownWork finds the rows of a group that the transaction has inserted: it sees them, and they are not committed.
// If it has moved the bounds, it puts those in the place of the committed ones.
func (w *writing) ownWork(g *rewrite.Group, committed *rules.Tally, latest rules.Tally) (ids map[string]bool, err error) {
	dialect := w.backend.Settings.Dialect
	rows, err := w.lookOwn(g.LinesSQL(dialect))
	own, ids := rewrite.LinesIn(rows), map[string]bool{}
	for _, line := range own.Lines {
		ids[line.ID] = true
	}
	for _, line := range committed.Lines {
		delete(ids, line.ID)
	}
	if err != nil || !sameLimits(own.Limits, latest.Limits) || sameLimits(own.Limits, committed.Limits) {
		return ids, err
	}
	// An old snapshot may agree with another transaction's bounds by chance.
	set, get := g.LimitsSQL(dialect)
	if end, err := w.backend.Exec(set); err != nil {
		return nil, err
	} else if end.Err != nil {
		return nil, end.Err
	}
	if rows, err = w.lookOwn(get); err == nil {
		committed.Limits = rewrite.LinesIn(rows).Limits
	}
	return ids, err
}

func sameLimits(a, b rules.Limits) bool {
	return a.Min.String() == b.Min.String() && a.Max.String() == b.Max.String()
}

// lookOwn runs a query on the app's connection.
func (w *writing) lookOwn(query string) ([]rewrite.Cells, error) {
	result, err := w.ask(query)
	if err == nil && result.Reply.Err != nil {
		err = result.Reply.Err
	}
	return result.Rows, err
}

// lookBothWays runs a query on what is committed, and on the latest rows. Unless atOnce is set it keeps that order,
// so that a transaction which commits between the two cannot show its old rows beside its new bounds.
func (w *writing) lookBothWays(query string, atOnce bool) (before, latest []rewrite.Cells, problem error) {
	if w.txn.LockedTables() { // nobody else can write, or even look
		rows, err := w.lookOwn(query)
		return rows, rows, err
	}
	var first sync.WaitGroup
	var failure error
	if first.Go(func() { before, failure = w.look(committed, query) }); !atOnce {
		first.Wait()
	}
	latest, problem = w.look(uncommitted, query)
	first.Wait()
	return before, latest, cmp.Or(problem, failure)
}

func (w *writing) lockGroups(groups []*rewrite.Group) (failed reply, refusal *rules.Refusal, err error) {
	var calls []string
	for _, g := range groups {
		if g.Rule.Enforced() && !w.txn.LockedTables() {
			calls = append(calls, fmt.Sprintf("GET_LOCK('%s', %d)", g.Lock, max(int(w.rules.cfg.Locks.Wait.Seconds()), 1)))
			w.groupLocks = append(w.groupLocks, g.Lock)
		}
	}
	if calls == nil {
		return reply{}, nil, nil
	}
	result, err := w.ask("SELECT " + strings.Join(calls, " AND ") + " LIMIT 1")
	switch {
	case err != nil || result.Reply.Transient() && result.Reply.Err.State != "40001":
		return result.Reply, nil, err
	case result.Reply.Err != nil || string(result.Rows[0][0]) != "1":
		return reply{}, &rules.Refusal{Rule: groups[0].Rule, Reason: rules.Conflict, Cause: "another connection holds the group's lock; retry"}, nil
	}
	return reply{}, nil, nil
}

// unlockGroups keeps what the app may ask about the statement's reply, unless that is nil.
func (w *writing) unlockGroups(end *reply) (err error) {
	if w.groupLocks == nil {
		return nil
	}
	release := "DO RELEASE_LOCK('" + strings.Join(w.groupLocks, "'), RELEASE_LOCK('") + "')"
	if w.groupLocks = nil; end == nil {
		_, err = w.backend.Exec(release)
	} else {
		_, err = w.backend.Afterwards(end, release)
	}
	return err
}
