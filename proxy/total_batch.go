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

func (w *writing) judgeInBatch(g *rewrite.Group) (failed reply, refusal *rules.Refusal, err error) {
	key, job := groupKey{g.Rule, g.Lock, w.backend.Settings.TimeZone, g.Delta.Sign()}, &groupCheck{group: g}
	led, cause := w.server.groups.enter(w.conn, key, job, g.Rule.Hold)
	switch {
	case cause != nil:
		failed, err = interrupted(cause)
		return failed, nil, err
	case job.admitted != nil:
		w.leaveBatch = job.admitted.Done
		return reply{}, nil, nil
	case led != nil:
		w.endBatch = func() { w.server.groups.finish(key, led) }
		defer led.release()
	}
	if led != nil && len(led.members) > 1 {
		all := *g
		for _, m := range led.members[1:] {
			all.Delta, all.Entering = all.Delta.Add(m.job.group.Delta), append(slices.Clip(all.Entering), m.job.group.Entering...)
		}
		if _, failed, refusal, err = w.judge([]*rewrite.Group{&all}); err != nil || failed.Err != nil || refusal != nil {
			return failed, refusal, err
		}
		if !all.Crosses && all.Limits.Room(all.Current, 1, key.direction) > batchMargin*math.Abs(all.Delta.Float()) {
			w.admit(led, all.Group)
			return reply{}, nil, nil
		}
		if err = w.unlockGroups(nil); err != nil {
			return reply{}, nil, err
		}
	}
	_, failed, refusal, err = w.judge([]*rewrite.Group{g})
	return failed, refusal, err
}

func (w *writing) admit(led *batch[groupCheck], all rules.Group) {
	for i, m := range led.members {
		g := m.job.group
		g.Current, g.Limits, g.Probed = all.Current, all.Limits, true
		if all.Current = all.Current.Add(g.Delta); i > 0 {
			w.admitted.Add(1)
			m.job.admitted = &w.admitted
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

func (w *writing) sum(groups []*rewrite.Group, dialect sqlsyntax.Dialect) (before, latest []rewrite.Cells, problem error) {
	if len(groups) > 1 || w.txn.LockedTables() {
		return w.lookBothWays(rewrite.SumsSQL(groups, dialect), true)
	}
	key, job := sumsKey{groups[0].Rule, w.backend.Settings.TimeZone}, &sumsQuery{group: groups[0]}
	led, cause := w.server.sums.enter(w.conn, key, job, slowSums)
	if led != nil {
		all := make([]*rewrite.Group, len(led.members))
		for i, m := range led.members {
			all[i] = m.job.group
		}
		before, latest, problem = w.lookBothWays(rewrite.SumsSQL(all, dialect), true)
		for i := 0; problem == nil && i < len(all); i++ {
			led.members[i].job.before, led.members[i].job.latest = before[i:i+1], latest[i:i+1]
		}
		w.server.sums.finish(key, led)
		led.release()
	}
	if job.before == nil && led == nil && cause == nil { // the leader's query has failed
		return w.lookBothWays(rewrite.SumsSQL(groups, dialect), true)
	}
	return job.before, job.latest, cmp.Or(problem, cause)
}
