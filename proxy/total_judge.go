package proxy

import (
	"cmp"
	"errors"
	"slices"
	"strings"
	"time"

	"go.uber.org/zap"

	"stockgate/internal/common/collect"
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

const uncheckedCause = "the total could not be checked; retry"

// failed turns a problem into the refusal of a write whose total could not be checked. It passes any other error on.
func (j *groupJudge) failed(rule *rules.Rule, err error) error {
	p, isProblem := errors.AsType[problem](err)
	if !isProblem {
		return err
	}
	j.log.Warn("a total could not be checked", zap.String("rule", rule.Name()), zap.Error(err))
	switch {
	case !rule.Enforced():
		return nil
	case p == errOtherServer:
		return rule.Conflict(p.Error())
	case p == errNotLocked:
		return rule.Unsupported(p.Error())
	}
	return rule.Conflict(uncheckedCause)
}

// refused returns the refusal for the first of the groups that crosses a bound under an enforced rule, if any does.
func refused(groups ...*rewrite.Group) error {
	return each(groups, func(g *rewrite.Group) error {
		return refusing(rules.Decide(&g.Change, rules.Base{}, g.Rule.Mode).Refusal)
	})
}

// toCheck returns the groups that move toward a bound, in the order of their locks.
func toCheck(groups []*rewrite.Group) []*rewrite.Group {
	groups = collect.Where(groups, func(g *rewrite.Group) bool { return g.NeedsCheck() && !g.Unlimited })
	slices.SortFunc(groups, func(a, b *rewrite.Group) int { return strings.Compare(a.Lock, b.Lock) })
	return groups
}

// confirm judges groups of one rule that have been written. Of two writers the later always sees the earlier, and
// both may see each other. So a writer that does not fit takes the group's lock and looks again. If it still does
// not fit, it keeps the lock until the caller has undone the write, and the next finds the room.
func (j *groupJudge) confirm(groups ...*rewrite.Group) (blocked bool, err error) {
	err = j.claimNode(groups[0].Rule)
	if err == nil {
		err = j.judgeSteadily(groups...)
	}
	for _, g := range groups {
		// A write to MyISAM looks first, under the lock, so it can be missed by a look outside the lock.
		if err == nil && (g.Crosses || !g.Total.Transactional()) && !slices.Contains(j.locks, g.Lock) {
			err = j.lookAgain(g)
		}
		err = cmp.Or(err, refused(g))
	}
	if errors.Is(err, errBlocked) {
		return true, nil
	}
	return false, j.failed(groups[0].Rule, err)
}

func (j *groupJudge) lookAgain(g *rewrite.Group) error {
	if err := j.lock(g); err != nil {
		return err
	}
	err := j.judgeSteadily(g)
	if err == nil && g.Crosses {
		return nil
	}
	return cmp.Or(j.unlock(g.Lock), err)
}

// judgeSteadily is judge for written groups. A look at the latest rows is no snapshot: a rival that lowers the
// bound and then leaves the group, while it runs, is missed by both. So a group that barely fits must still have the same bound afterwards.
func (j *groupJudge) judgeSteadily(groups ...*rewrite.Group) error {
	for attempt := 1; len(groups) > 0; attempt++ {
		if _, err := j.judge(groups); err != nil || attempt == attempts {
			return err
		}
		var moved []*rewrite.Group
		for _, g := range groups {
			if !g.Total.Remote || g.Crosses || g.Unlimited || g.HasRoomToSpare(rules.Tally{Sum: g.Current, Limits: g.Limits}) {
				continue
			}
			rows, err := j.looker.look(uncommitted, g.Bounds())
			if err != nil {
				return err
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
func (j *groupJudge) judge(groups []*rewrite.Group) (pending bool, err error) {
	j.lookedAt = time.Now()
	var sums []sharedLook
	if groups[0].Rule.During == nil {
		sums = j.sums(groups)
	}
	for i, g := range groups {
		var old int64
		if sums != nil {
			if sums[i].err != nil {
				return false, sums[i].err
			}
			j.batches.noteRoom(g, sums[i].latest)
			if g.JudgeSums(sums[i].committed, sums[i].latest) {
				continue
			}
			old = (sums[i].committed.Newest/recentKeys - 1) * recentKeys
		}
		undecided, err := j.judgeLines(g, old)
		if err != nil {
			return false, err
		}
		pending = pending || undecided
	}
	return pending, nil
}

// recentKeys is the least span of keys whose rows are fetched one by one. It is a step, so that writers can share the look.
const recentKeys = 256

// judgeLines is for a group that its sums do not settle. It adds up the rows up to the key old, unless one of them is being changed.
func (j *groupJudge) judgeLines(g *rewrite.Group, old int64) (pending bool, err error) {
	seen := j.lines(g, old)
	if seen.err != nil {
		return false, seen.err
	}
	if seen.committed.Print != seen.latest.Print {
		return j.judgeLines(g, 0)
	}
	t := rules.Tallies{Committed: seen.committed, Latest: seen.latest, Own: func(l rules.Line) bool {
		key := lineKey{g.Row.Counter, l.ID}
		_, earlier := j.txn.moves.touched[key]
		return earlier || j.touched[key]
	}}
	if pending = g.JudgeLines(t); !pending || !g.Written && !j.txn.Wrote {
		return pending, nil
	}
	if err := j.learnOwnWork(g, old, &t); err != nil {
		return false, err
	}
	return g.JudgeLines(t), nil
}
