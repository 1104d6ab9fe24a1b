package proxy

import (
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"stockgate/rules"
	"stockgate/rules/rewrite"
)

// totalBatches lets the checks of totals share their looks. A shared one starts after all its members have written.
type totalBatches struct {
	// groups has the looks at one group, and sums lets the sums of different groups share a statement.
	groups batches[groupKey, sharedLook]
	sums   batches[sumsKey, sumsQuery]
	// roomy counts, for each rule's name, the latest looks in a row that have found room to spare.
	roomy sync.Map
}

// roomyLooks is how many it takes for a rule's writes to go without a look before them.
const roomyLooks = 32

func (b *totalBatches) streak(g *rewrite.Group) *atomic.Int64 {
	streak, found := b.roomy.Load(g.Row.Counter)
	if !found {
		streak, _ = b.roomy.LoadOrStore(g.Row.Counter, new(atomic.Int64))
	}
	return streak.(*atomic.Int64)
}

// noteRoom takes a group's latest sum.
func (b *totalBatches) noteRoom(g *rewrite.Group, latest rules.Tally) {
	if g.HasRoomToSpare(latest) {
		b.streak(g).Add(1)
	} else {
		b.streak(g).Store(0)
	}
}

func (b *totalBatches) isRoomy(g *rewrite.Group) bool { return b.streak(g).Load() >= roomyLooks }

// sharedLook is the result of a look at a group's sums or at its lines.
type sharedLook struct {
	committed, latest rules.Tally
	problem           error
}

type groupKey struct {
	viewpoint
	sql string
}

// share runs fetch, unless the same look is about to be run for another write.
func (j *groupJudge) share(g *rewrite.Group, look rewrite.Look, fetch func() sharedLook) sharedLook {
	key, job := groupKey{j.looker.viewpoint, look.Statements(j.looker.site())[0]}, &sharedLook{}
	led, cause := j.batches.groups.enter(j.st.waits, key, job, g.Rule.Hold)
	if cause != nil {
		return sharedLook{problem: stopped{replied(interrupted(cause))}}
	}
	if led != nil {
		result := fetch()
		for _, m := range led.members {
			*m.job = result
		}
		j.batches.groups.finish(key, led)
		led.release()
	}
	return *job
}

// lines fetches a group row by row.
func (j *groupJudge) lines(g *rewrite.Group, old int64) sharedLook {
	look := g.Lines(old)
	return j.share(g, look, func() sharedLook {
		v, problem := j.looker.bothWays(look, false)
		return sharedLook{rewrite.LinesIn(v.committed), rewrite.LinesIn(v.latest), problem}
	})
}

// sums adds up groups of one rule.
func (j *groupJudge) sums(groups []*rewrite.Group) []sharedLook {
	if len(groups) > 1 {
		return j.looker.sums(groups)
	}
	g := groups[0]
	return []sharedLook{j.share(g, rewrite.Sums(groups), func() sharedLook { return j.sumAmongOthers(g) })}
}

func (l looker) sums(groups []*rewrite.Group) []sharedLook {
	results := make([]sharedLook, len(groups))
	v, problem := l.bothWays(rewrite.Sums(groups), true)
	committed, latest := rewrite.SumsIn(v.committed), rewrite.SumsIn(v.latest)
	for i := range results {
		if results[i].problem = problem; problem == nil {
			results[i].committed, results[i].latest = committed[i], latest[i]
		}
	}
	return results
}

type sumsQuery struct {
	group  *rewrite.Group
	result *sharedLook
}

type sumsKey struct {
	viewpoint
	rule *rules.Rule
}

// slowSums is how long a query waits for the one in flight, so that a large group holds up no other.
const slowSums = 5 * time.Millisecond

// sumAmongOthers cannot be interrupted, since other writes may wait for its result.
func (j *groupJudge) sumAmongOthers(g *rewrite.Group) sharedLook {
	key, job := sumsKey{j.looker.viewpoint, g.Rule}, &sumsQuery{group: g}
	if led, _ := j.batches.sums.enter(uninterrupted{}, key, job, slowSums); led != nil {
		all := make([]*rewrite.Group, len(led.members))
		for i, m := range led.members {
			all[i] = m.job.group
		}
		for i, result := range j.looker.sums(all) {
			if len(all) == 1 || !isOneGroups(result.problem) {
				led.members[i].job.result = &result
			}
		}
		j.batches.sums.finish(key, led)
		led.release()
	}
	if job.result == nil {
		return j.looker.sums([]*rewrite.Group{g})[0]
	}
	return *job.result
}

// isOneGroups reports whether a problem may be that of one group in a batch, such as a bound with two rows.
func isOneGroups(problem error) bool {
	return problem != nil && !errors.Is(problem, errBlocked)
}
