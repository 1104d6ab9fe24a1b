package proxy

import (
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"stockgate/internal/common/collect"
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
	err               error
}

type groupKey struct {
	viewpoint
	sql string
}

// share runs fetch, unless the same query is about to be run for another write.
func (j *groupJudge) share(g *rewrite.Group, q query, fetch func() sharedLook) (seen sharedLook) {
	seen.err = problem("the look was cut short") // which stands if its leader panics
	cause := j.batches.groups.share(j.st.waits.during, groupKey{j.looker.viewpoint, q.statements[0]}, &seen, g.Rule.Hold, func(jobs []*sharedLook, _ func()) {
		result := fetch()
		for _, job := range jobs {
			*job = result
		}
	})
	if cause != nil {
		seen.err = cause
	}
	return seen
}

// lines fetches a group row by row.
func (j *groupJudge) lines(g *rewrite.Group, old int64) sharedLook {
	q := j.looker.render(g.Lines(old))
	return j.share(g, q, func() sharedLook {
		v, err := j.looker.bothWays(q, false)
		return sharedLook{rewrite.LinesIn(v.committed), rewrite.LinesIn(v.latest), err}
	})
}

// sums adds up groups of one rule.
func (j *groupJudge) sums(groups []*rewrite.Group) []sharedLook {
	q := j.looker.render(rewrite.Sums(groups...))
	if len(groups) > 1 {
		return j.looker.sums(q, len(groups))
	}
	return []sharedLook{j.share(groups[0], q, func() sharedLook { return j.sumAmongOthers(groups[0], q) })}
}

func (l looker) sums(q query, groups int) []sharedLook {
	v, err := l.bothWays(q, true)
	results := slices.Repeat([]sharedLook{{err: err}}, groups)
	committed, latest := rewrite.SumsIn(v.committed), rewrite.SumsIn(v.latest)
	for i := 0; err == nil && i < groups; i++ {
		results[i].committed, results[i].latest = committed[i], latest[i]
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

// sumAmongOthers cannot be interrupted, since other writes may wait for its result. Alone is the query for g by itself.
func (j *groupJudge) sumAmongOthers(g *rewrite.Group, alone query) sharedLook {
	own := &sumsQuery{group: g}
	_ = j.batches.sums.share(uninterrupted, sumsKey{j.looker.viewpoint, g.Rule}, own, slowSums, func(jobs []*sumsQuery, _ func()) {
		if len(jobs) == 1 {
			own.result = &j.looker.sums(alone, 1)[0]
			return
		}
		all := collect.Map(jobs, func(job *sumsQuery) *rewrite.Group { return job.group })
		for i, result := range j.looker.sums(j.looker.render(rewrite.Sums(all...)), len(all)) {
			// Any other problem may be that of one group, such as a bound with two rows.
			if result.err == nil || errors.Is(result.err, errBlocked) {
				jobs[i].result = &result
			}
		}
	})
	if own.result == nil {
		return j.looker.sums(alone, 1)[0]
	}
	return *own.result
}
