package proxy

import (
	"cmp"
	"math"
	"slices"
	"sync"
	"time"

	"stockgate/internal/sqlsyntax"
	"stockgate/rules"
	"stockgate/rules/rewrite"
)

// totalBatches lets the checks of totals share their locks and their queries.
type totalBatches struct {
	groups batches[groupKey, groupCheck]
	sums   batches[sumsKey, sumsQuery]
}

// groupCheck is a write under autocommit to one group. While the group has room for a
// whole batch many times over, its leader's lock and tally serve for all, and they share a commit.
type groupCheck struct {
	group *rewrite.Group
	// admitted is set if the write may run under the leader's lock. It must then call Done.
	admitted *sync.WaitGroup
}

type groupKey struct {
	rule           *rules.Rule
	lock, timeZone string
	direction      int
}

// batchMargin is how many times the room must cover a batch. If the leader's
// connection is lost, the lock goes while the others' writes may still be on their way.
const batchMargin = 16

func (j *groupJudge) judgeInBatch(g *rewrite.Group) outcome {
	key, job := groupKey{g.Rule, g.Lock, j.st.backend.Settings.TimeZone, g.Delta.Sign()}, &groupCheck{group: g}
	led, cause := j.batches.groups.enter(j.st.waits, key, job, g.Rule.Hold)
	switch {
	case cause != nil:
		return replied(interrupted(cause))
	case job.admitted != nil:
		j.leaveBatch = job.admitted.Done
		return outcome{}
	case led != nil:
		j.endBatch = func() { j.batches.groups.finish(key, led) }
		defer led.release()
	}
	if led != nil && len(led.members) > 1 {
		all := *g
		for _, m := range led.members[1:] {
			all.Delta, all.Entering = all.Delta.Add(m.job.group.Delta), append(slices.Clip(all.Entering), m.job.group.Entering...)
		}
		if _, o := j.judge([]*rewrite.Group{&all}); o.stops() {
			return o
		}
		if !all.Crosses && all.Limits.Room(all.Current, 1, key.direction) > batchMargin*math.Abs(all.Delta.Float()) {
			j.admit(led, all.Group)
			return outcome{}
		}
		if err := j.unlock(nil); err != nil {
			return outcome{err: err}
		}
	}
	_, o := j.judge([]*rewrite.Group{g})
	return o
}

func (j *groupJudge) admit(led *batch[groupCheck], all rules.Group) {
	for i, m := range led.members {
		g := m.job.group
		g.Current, g.Limits, g.Probed = all.Current, all.Limits, true
		all.Current = all.Current.Add(g.Delta)
		if i > 0 {
			j.admitted.Add(1)
			m.job.admitted = &j.admitted
		}
	}
}

// sumsQuery asks for the sums of one group. Those of different groups share a statement.
type sumsQuery struct {
	group          *rewrite.Group
	before, latest []rewrite.Cells
}

type sumsKey struct {
	rule     *rules.Rule
	timeZone string
}

// slowSums is how long a query waits for the one in flight, so that a large group holds up no other.
const slowSums = 5 * time.Millisecond

func (j *groupJudge) sum(groups []*rewrite.Group, dialect sqlsyntax.Dialect) (before, latest []rewrite.Cells, problem error) {
	if len(groups) > 1 || j.st.txn.LockedTables() {
		return j.lookBothWays(rewrite.SumsSQL(groups, dialect), true)
	}
	key, job := sumsKey{groups[0].Rule, j.st.backend.Settings.TimeZone}, &sumsQuery{group: groups[0]}
	led, cause := j.batches.sums.enter(j.st.waits, key, job, slowSums)
	if led != nil {
		all := make([]*rewrite.Group, len(led.members))
		for i, m := range led.members {
			all[i] = m.job.group
		}
		before, latest, problem = j.lookBothWays(rewrite.SumsSQL(all, dialect), true)
		for i := 0; problem == nil && i < len(all); i++ {
			led.members[i].job.before, led.members[i].job.latest = before[i:i+1], latest[i:i+1]
		}
		j.batches.sums.finish(key, led)
		led.release()
	}
	if job.before == nil && led == nil && cause == nil { // the leader's query has failed
		return j.lookBothWays(rewrite.SumsSQL(groups, dialect), true)
	}
	return job.before, job.latest, cmp.Or(problem, cause)
}
