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

// groupJudge judges the groups of totals that one statement moves, and keeps others from moving them toward the same bound until the statement is done.
//
// A group's lock is the server's GET_LOCK on the app's own connection, so it holds whatever befalls the lock store, and
// lasts as long as the write can still arrive. It is released after the statement, since from then on a READ UNCOMMITTED
// tally sees the rows. The app's own connection cannot tally: a plain read misses newer rows, and a locking one deadlocks on gaps.
type groupJudge struct {
	st      *statement
	looker  looker
	batches *totalBatches
	log     *zap.Logger

	// locks are the server's that the connection holds.
	locks []string
	// admitted counts the writes that run under the lock of a batch's leader, and leaveBatch is what this one does when it has run.
	admitted   sync.WaitGroup
	leaveBatch func()
	// endBatch starts the next batch, once a leader has given up the lock.
	endBatch func()
}

func (c *conn) groupJudge(st *statement) *groupJudge {
	return &groupJudge{st: st, looker: c.looker(), batches: &c.server.totals, log: c.server.log}
}

// release lets go of the groups once the statement has run, or been stopped.
func (j *groupJudge) release(o outcome) outcome {
	if j.leaveBatch != nil {
		j.leaveBatch()
	}
	j.admitted.Wait()
	if o.err == nil {
		o.err = j.unlock(&o.end)
	}
	if j.endBatch != nil {
		j.endBatch()
	}
	return o
}

// judgeOrAwait waits, as a unique index would, for a once_per key that another transaction is giving up.
func (j *groupJudge) judgeOrAwait(groups []*rewrite.Group) outcome {
	pending, o := j.judge(groups)
	if pending == nil || o.stops() {
		return o
	}
	if err := j.unlock(nil); err != nil {
		return outcome{err: err}
	}
	if result, err := j.st.ask(pending.AwaitSQL(j.st.backend.Settings.Dialect)); err != nil || result.Reply.Err != nil {
		return replied(result.Reply, err)
	}
	_, o = j.judge(groups)
	return o
}

// find fills in the groups of a check.
func (j *groupJudge) find(check *rewrite.TotalCheck, probes *prober) outcome {
	run := probes.run
	if check.Locks {
		run = probes.hold
	}
	o := run(check.Probes)
	if !o.stops() {
		o = probes.hold(check.Holds())
	}
	for _, probe := range check.LineProbes() {
		rows, problem := j.looker.look(uncommitted, string(probe.Query.Text))
		probe.Learn(rows)
		if problem != nil {
			check.Refusal = j.unchecked(check.Rule.Rule, problem)
		}
	}
	return o
}

func (j *groupJudge) unchecked(rule *rules.Rule, problem error) *rules.Refusal {
	j.log.Warn("a total could not be checked", zap.String("rule", rule.Name()), zap.Error(problem))
	return &rules.Refusal{Rule: rule, Reason: rules.Conflict, Cause: "the total could not be checked; retry"}
}

// judge locks and tallies the groups. Pending is one of once_per that would be free if the open transactions committed.
func (j *groupJudge) judge(groups []*rewrite.Group) (pending *rewrite.Group, _ outcome) {
	size := groupsPerQuery
	if j.st.txn.LockedTables() {
		size = 1
	}
	for chunk := range slices.Chunk(groups, size) {
		if o := j.lock(chunk); o.stops() {
			return nil, o
		}
		waitFor, problem := j.tally(chunk)
		pending = cmp.Or(pending, waitFor)
		if problem == nil {
			continue
		}
		refusal := j.unchecked(chunk[0].Rule, problem)
		if slices.ContainsFunc(chunk, func(g *rewrite.Group) bool { return g.Rule.Enforced() }) {
			return nil, outcome{refusal: refusal}
		}
	}
	return pending, outcome{}
}

func (j *groupJudge) tally(groups []*rewrite.Group) (pending *rewrite.Group, problem error) {
	dialect := sqlsyntax.Dialect{Charset: "utf8mb4"}
	if j.st.txn.LockedTables() {
		dialect = j.st.backend.Settings.Dialect
	}
	summed := slices.DeleteFunc(slices.Clone(groups), func(g *rewrite.Group) bool { return g.Rule.During != nil })
	settled := map[*rewrite.Group]bool{}
	if len(summed) > 0 {
		before, latest, problem := j.sum(summed, dialect)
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
		undecided, problem := j.judgeLines(g, dialect)
		if problem != nil {
			return nil, problem
		}
		if undecided && g.Rule.OncePer && g.Rule.During == nil && g.Rule.Enforced() {
			pending = g
		}
	}
	return pending, nil
}

// judgeLines is for a group that its sums do not settle. It is undecided if the verdict depends on open transactions.
func (j *groupJudge) judgeLines(g *rewrite.Group, dialect sqlsyntax.Dialect) (undecided bool, problem error) {
	before, latest, problem := j.lookBothWays(g.LinesSQL(dialect), false)
	if problem != nil {
		return false, problem
	}
	txn, added := j.st.txn, map[string]bool{}
	own := func(id string) bool { return added[id] || txn.HasTouched(g.Row.Counter, id) }
	undecided = g.JudgeLines(rewrite.LinesIn(before), rewrite.LinesIn(latest), own)
	if !undecided || !txn.Wrote() || g.Rule.OncePer || txn.ReadsUncommitted(j.st.backend.Settings.ReadsUncommitted) {
		return undecided, nil
	}
	was, is := rewrite.LinesIn(before), rewrite.LinesIn(latest)
	if added, problem = j.ownWork(g, &was, is); problem == nil {
		g.JudgeLines(was, is, own)
	}
	return true, problem
}

// ownWork finds the rows of a group that the transaction has inserted: it sees them, and they are not committed.
// If it has moved the bounds, it puts those in the place of the committed ones.
func (j *groupJudge) ownWork(g *rewrite.Group, committed *rules.Tally, latest rules.Tally) (ids map[string]bool, err error) {
	dialect := j.st.backend.Settings.Dialect
	rows, err := j.lookOwn(g.LinesSQL(dialect))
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
	if end, err := j.st.backend.Exec(set); err != nil {
		return nil, err
	} else if end.Err != nil {
		return nil, end.Err
	}
	if rows, err = j.lookOwn(get); err == nil {
		committed.Limits = rewrite.LinesIn(rows).Limits
	}
	return ids, err
}

func sameLimits(a, b rules.Limits) bool {
	return a.Min.String() == b.Min.String() && a.Max.String() == b.Max.String()
}

// lookOwn runs a query on the app's connection.
func (j *groupJudge) lookOwn(query string) ([]rewrite.Cells, error) {
	result, err := j.st.ask(query)
	if err == nil && result.Reply.Err != nil {
		err = result.Reply.Err
	}
	return result.Rows, err
}

// lookBothWays runs a query on what is committed, and on the latest rows. Unless atOnce is set it keeps that order,
// so that a transaction which commits between the two cannot show its old rows beside its new bounds.
func (j *groupJudge) lookBothWays(query string, atOnce bool) (before, latest []rewrite.Cells, problem error) {
	if j.st.txn.LockedTables() { // nobody else can write, or even look
		rows, err := j.lookOwn(query)
		return rows, rows, err
	}
	var first sync.WaitGroup
	var failure error
	first.Go(func() { before, failure = j.looker.look(committed, query) })
	if !atOnce {
		first.Wait()
	}
	latest, problem = j.looker.look(uncommitted, query)
	first.Wait()
	return before, latest, cmp.Or(problem, failure)
}

func (j *groupJudge) lock(groups []*rewrite.Group) outcome {
	var calls []string
	for _, g := range groups {
		if g.Rule.Enforced() && !j.st.txn.LockedTables() {
			calls = append(calls, fmt.Sprintf("GET_LOCK('%s', %d)", g.Lock, max(int(j.looker.timeout.Seconds()), 1)))
			j.locks = append(j.locks, g.Lock)
		}
	}
	if calls == nil {
		return outcome{}
	}
	result, err := j.st.ask("SELECT " + strings.Join(calls, " AND ") + " LIMIT 1")
	switch {
	case err != nil || result.Reply.Transient() && result.Reply.Err.State != "40001":
		return replied(result.Reply, err)
	case result.Reply.Err != nil || string(result.Rows[0][0]) != "1":
		return outcome{refusal: &rules.Refusal{Rule: groups[0].Rule, Reason: rules.Conflict, Cause: "another connection holds the group's lock; retry"}}
	}
	return outcome{}
}

// unlock keeps what the app may ask about the statement's reply, unless that is nil.
func (j *groupJudge) unlock(end *reply) (err error) {
	if j.locks == nil {
		return nil
	}
	release := "DO RELEASE_LOCK('" + strings.Join(j.locks, "'), RELEASE_LOCK('") + "')"
	j.locks = nil
	if end == nil {
		_, err = j.st.backend.Exec(release)
	} else {
		_, err = j.st.backend.Afterwards(end, release)
	}
	return err
}
