package proxy

import (
	"errors"
	"slices"
	"strings"
	"time"

	"go.uber.org/zap"

	"stockgate/rules"
	"stockgate/rules/rewrite"
)

// groupJudge finds out whether the groups of totals fit their bounds, for one statement of the app's.
type groupJudge struct {
	st      *statement
	txn     *transaction
	looker  looker
	cluster cluster
	batches *totalBatches
	log     *zap.Logger

	// touched has the lines that the statement changes.
	touched map[lineKey]bool
	// lookedAt is when its latest look at a group began.
	lookedAt time.Time
	// mayYield is set while the statement can be undone and sent again. It then does that rather than wait for DDL, which may be waiting for its rows.
	mayYield bool
	// yieldedTo is the look that DDL was in the way of.
	yieldedTo rewrite.Look
	// locks are the server's named locks that the connection holds.
	locks []string
}

func (c *conn) groupJudge(st *statement) groupJudge {
	return groupJudge{st: st, txn: &c.txn, looker: c.looker(), cluster: cluster{c.server.writer, c.rules.catalog.Server.Cluster},
		batches: &c.server.totals, log: c.server.log}
}

// stopped is a problem that is the statement's own outcome: the server's error, KILL, or the loss of the connection.
type stopped struct{ outcome }

func (stopped) Error() string { return "the statement was stopped" }

func cutShort(cause error) error { return stopped{replied(interrupted(cause))} }

func conflict(rule *rules.Rule, cause string) error {
	return stopped{outcome{refusal: rule.Refusal(rules.Conflict, cause)}}
}

const uncheckedCause = "the total could not be checked; retry"

// failed is the outcome of a write whose total could not be checked.
func (j *groupJudge) failed(rule *rules.Rule, problem error) outcome {
	if s, ok := errors.AsType[stopped](problem); ok {
		return s.outcome
	}
	j.log.Warn("a total could not be checked", zap.String("rule", rule.Name()), zap.Error(problem))
	refusal := rule.Refusal(rules.Conflict, uncheckedCause)
	switch {
	case !rule.Enforced():
		return outcome{}
	case errors.Is(problem, errOtherServer):
		refusal.Cause = errOtherServer.Error()
	case errors.Is(problem, errNotLocked):
		refusal.Reason, refusal.Cause = rules.Unsupported, errNotLocked.Error()
	}
	return outcome{refusal: refusal}
}

// refused is the outcome for the first of the groups that crosses a bound under an enforced rule, if any does.
func refused(groups ...*rewrite.Group) outcome {
	for _, g := range groups {
		if refusal := rules.Decide(&g.Change, rules.Base{}, g.Rule.Mode).Refusal; refusal != nil {
			return outcome{refusal: refusal}
		}
	}
	return outcome{}
}

// toCheck returns the groups that move toward a bound, in the order of their locks.
func toCheck(groups []*rewrite.Group) []*rewrite.Group {
	groups = slices.DeleteFunc(slices.Clone(groups), func(g *rewrite.Group) bool { return !g.NeedsCheck() || g.Unlimited })
	slices.SortFunc(groups, func(a, b *rewrite.Group) int { return strings.Compare(a.Lock, b.Lock) })
	return groups
}

// confirm judges groups of one rule that have been written. Of two writers the later always sees the earlier, and
// both may see each other. So a writer that does not fit takes the group's lock and looks again. If it still does
// not fit, it keeps the lock until the caller has undone the write, and the next finds the room.
func (j *groupJudge) confirm(groups ...*rewrite.Group) (o outcome, blocked bool) {
	problem := j.claimNode(groups[0].Rule)
	if problem == nil {
		problem = j.judgeSteadily(groups...)
	}
	for _, g := range groups {
		// A write to MyISAM looks first, under the lock, so it can be missed by a look outside the lock.
		if problem == nil && (g.Crosses || !g.Total.Transactional()) && !slices.Contains(j.locks, g.Lock) {
			problem = j.lookAgain(g)
		}
		if o := refused(g); problem == nil && o.stops() {
			return o, false
		}
	}
	if problem == nil || errors.Is(problem, errBlocked) {
		return outcome{}, problem != nil
	}
	return j.failed(groups[0].Rule, problem), false
}

func (j *groupJudge) lookAgain(g *rewrite.Group) error {
	if problem := j.lock(g); problem != nil {
		return problem
	}
	problem := j.judgeSteadily(g)
	if problem == nil && g.Crosses {
		return nil
	}
	if err := j.unlock(g.Lock); err != nil {
		return stopped{outcome{err: err}}
	}
	return problem
}

// judgeSteadily is judge for written groups. A look at the latest rows is no snapshot: a rival that lowers the
// bound and then leaves the group, while it runs, is missed by both. So a group that barely fits must still have the same bound afterwards.
func (j *groupJudge) judgeSteadily(groups ...*rewrite.Group) error {
	for attempt := 1; len(groups) > 0; attempt++ {
		if _, problem := j.judge(groups); problem != nil || attempt == attempts {
			return problem
		}
		var moved []*rewrite.Group
		for _, g := range groups {
			if !g.Total.Remote || g.Crosses || g.Unlimited || g.HasRoomToSpare(rules.Tally{Sum: g.Current, Limits: g.Limits}) {
				continue
			}
			rows, problem := j.looker.look(uncommitted, g.Bounds())
			if problem != nil {
				return problem
			}
			if rewrite.LinesIn(rows).Limits != g.Limits {
				moved = append(moved, g)
			}
		}
		groups = moved
	}
	return nil
}

// judge fills in Crosses for groups of one rule. Pending is set if one would fit were the open transactions to commit.
func (j *groupJudge) judge(groups []*rewrite.Group) (pending bool, problem error) {
	j.lookedAt = time.Now()
	var sums []sharedLook
	if groups[0].Rule.During == nil {
		sums = j.sums(groups)
	}
	for i, g := range groups {
		var old int64
		if sums != nil {
			if sums[i].problem != nil {
				return false, sums[i].problem
			}
			j.batches.noteRoom(g, sums[i].latest)
			if g.JudgeSums(sums[i].committed, sums[i].latest) {
				continue
			}
			old = (sums[i].committed.Newest/recentKeys - 1) * recentKeys
		}
		undecided, problem := j.judgeLines(g, old)
		if problem != nil {
			return false, problem
		}
		pending = pending || undecided
	}
	return pending, nil
}

// recentKeys is the least span of keys whose rows are fetched one by one. It is a step, so that writers can share the look.
const recentKeys = 256

// judgeLines is for a group that its sums do not settle. It adds up the rows up to the key old, unless one of them is being changed.
func (j *groupJudge) judgeLines(g *rewrite.Group, old int64) (pending bool, problem error) {
	seen := j.lines(g, old)
	if seen.problem != nil {
		return false, seen.problem
	}
	if seen.committed.Print != seen.latest.Print {
		return j.judgeLines(g, 0)
	}
	t := rules.Tallies{Committed: seen.committed, Latest: seen.latest, Own: func(l rules.Line) bool {
		key := lineKey{g.Row.Counter, l.ID}
		_, earlier := j.txn.moves.touched[key]
		return earlier || j.touched[key]
	}}
	if pending = g.JudgeLines(t); !pending || !g.Written && !j.txn.Wrote() {
		return pending, nil
	}
	if problem := j.learnOwnWork(g, old, &t); problem != nil {
		return false, problem
	}
	return g.JudgeLines(t), nil
}
