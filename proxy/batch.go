package proxy

import (
	"context"
	"runtime"
	"slices"
	"sync"
	"time"

	"github.com/go-mysql-org/go-mysql/mysql"

	"stockgate/internal/common/collect"
	"stockgate/internal/common/shard"
	"stockgate/proxy/internal/backend"
	"stockgate/rules/rewrite"
)

// job is what a member of a batch wants done.
type job interface {
	mergedWrite | sharedRead | sharedLook | sumsQuery
}

// batches lets the statements that arrive behind one in flight share a round trip: writes
// to a hot row, identical reads, and looks at the groups of totals.
//
// A statement that finds its key idle leads a batch of one at once. When that is done, the first of those that
// queued leads them all, so a statement only ever joins a round trip that starts after it has arrived.
//
// A statement in flight may never return, as when its server has vanished. So
// after a timeout the queue goes ahead without it, and the server orders the two.
type batches[K comparable, J job] [shard.Count]batchShard[K, J]

type batchShard[K comparable, J job] struct {
	mu sync.Mutex
	// queues has an entry for each key with a batch in flight.
	queues map[K]*batchQueue[J]
}

type batchQueue[J job] struct {
	// leader is that of the batch in flight.
	leader  *member[J]
	waiting []*member[J]
}

type member[J job] struct {
	job *J
	// leads gets true if the member is to lead the next batch, and false once its leader has filled in its job.
	leads chan bool
}

// waiter is how a member blocks: as waits.during does, or uninterrupted.
type waiter func(call func(context.Context)) (cause error)

func uninterrupted(call func(context.Context)) error {
	call(context.Background())
	return nil
}

// share returns once a job has been in a batch. If it is first in that, lead is called to fill in all the jobs. The others go on
// when lead returns, or before that if it calls done. The error is the cause if the statement was killed or its connection lost while it queued.
func (b *batches[K, J]) share(wait waiter, key K, job *J, timeout time.Duration, lead func(jobs []*J, done func())) error {
	s := &b[shard.Of(key)]
	led, cause := s.enter(wait, key, &member[J]{job: job}, timeout)
	if led == nil {
		return cause
	}
	done := func() {
		if led != nil {
			s.finish(key, led)
		}
		led = nil
	}
	defer done()
	lead(collect.Map(led, func(m *member[J]) *J { return m.job }), done)
	return nil
}

func (s *batchShard[K, J]) enter(wait waiter, key K, own *member[J], timeout time.Duration) (led []*member[J], cause error) {
	s.mu.Lock()
	queue := s.queues[key]
	if queue == nil {
		collect.Put(&s.queues, key, &batchQueue[J]{leader: own})
		s.mu.Unlock()
		return []*member[J]{own}, nil
	}
	own.leads, queue.waiting = make(chan bool, 1), append(queue.waiting, own)
	s.mu.Unlock()

	leads, cause := s.await(wait, queue, own, timeout)
	if !leads {
		return nil, cause
	}
	runtime.Gosched() // so that the statements which have arrived, and are yet to be looked at, can join
	s.mu.Lock()
	defer s.mu.Unlock()
	led, queue.waiting = append([]*member[J]{own}, queue.waiting...), nil
	return led, nil
}

// briefWait is as long as a member waits before it begins to mind KILL and its connection. Most waits are shorter, and so cheaper.
const briefWait = 20 * time.Millisecond

func (s *batchShard[K, J]) await(wait waiter, queue *batchQueue[J], own *member[J], timeout time.Duration) (leads bool, cause error) {
	timer := time.NewTimer(min(briefWait, timeout))
	defer timer.Stop()
	select {
	case leads = <-own.leads:
		return leads, nil
	case <-timer.C:
		timer.Reset(timeout - briefWait)
	}
	left := false
	cause = wait(func(ctx context.Context) {
		select {
		case leads = <-own.leads:
			return
		case <-timer.C:
		case <-ctx.Done():
		}
		if left = s.stopWaiting(queue, own, ctx.Err() != nil); !left {
			leads = <-own.leads
		}
	})
	if left {
		return false, cause
	}
	return leads, nil
}

// stopWaiting takes a member out of the queue if it wants to leave, and else starts its batch. It does neither if that has started.
func (s *batchShard[K, J]) stopWaiting(queue *batchQueue[J], own *member[J], leave bool) (left bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch i := slices.Index(queue.waiting, own); {
	case i < 0:
	case leave:
		queue.waiting = slices.Delete(queue.waiting, i, i+1)
		return true
	default:
		queue.start(i)
	}
	return false
}

// finish starts the key's next batch, unless this one has been overtaken, and lets this one's members go on.
func (s *batchShard[K, J]) finish(key K, led []*member[J]) {
	s.mu.Lock()
	switch queue := s.queues[key]; {
	case queue == nil || queue.leader != led[0]:
	case len(queue.waiting) == 0:
		delete(s.queues, key)
	default:
		queue.start(0)
	}
	s.mu.Unlock()
	for _, other := range led[1:] {
		other.leads <- false
	}
}

// start has one of the waiters lead them all.
func (q *batchQueue[J]) start(leader int) {
	q.leader = q.waiting[leader]
	q.waiting = slices.Delete(q.waiting, leader, leader+1)
	q.leader.leads <- true
}

// sameEffect is equal for statements that do the same on their connections, and get the same packets back.
type sameEffect struct {
	plan         *rewrite.Plan
	values       string
	settings     backend.Fingerprint
	capabilities uint32
	prepared     bool
}

func (st *statement) sameEffect(values string) sameEffect {
	const shapeReplies = mysql.CLIENT_FOUND_ROWS | mysql.CLIENT_SESSION_TRACK | mysql.CLIENT_DEPRECATE_EOF
	return sameEffect{st.plan, values, st.backend.Fingerprint, st.backend.Capabilities & shapeReplies, st.prepared != nil}
}
