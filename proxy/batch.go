package proxy

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/go-mysql-org/go-mysql/mysql"

	"stockgate/internal/common/collect"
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
type batches[K comparable, J job] struct {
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
	// told gets the batch that the member leads, which starts with itself, or nil once its leader has filled in its job.
	told chan []*member[J]
}

// waiter is how a member blocks: as waits.during does, or uninterrupted.
type waiter func(call func(context.Context)) (cause error)

func uninterrupted(call func(context.Context)) error {
	call(context.Background())
	return nil
}

// share returns once a job has been in a batch. If it is first in that, lead is called to fill in all the jobs. The others go on
// when lead returns, or before that if it calls done. The error is the cause if the statement was killed or its connection lost while it queued.
func (s *batches[K, J]) share(wait waiter, key K, job *J, timeout time.Duration, lead func(jobs []*J, done func())) error {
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

func (s *batches[K, J]) enter(wait waiter, key K, own *member[J], timeout time.Duration) (led []*member[J], cause error) {
	s.mu.Lock()
	queue := s.queues[key]
	if queue == nil {
		collect.Put(&s.queues, key, &batchQueue[J]{leader: own})
		s.mu.Unlock()
		return []*member[J]{own}, nil
	}
	own.told, queue.waiting = make(chan []*member[J], 1), append(queue.waiting, own)
	s.mu.Unlock()

	left := false
	cause = wait(func(ctx context.Context) {
		overdue := time.NewTimer(timeout)
		defer overdue.Stop()
		select {
		case led = <-own.told:
			return
		case <-overdue.C:
		case <-ctx.Done():
		}
		if left = s.stopWaiting(queue, own, ctx.Err() != nil); !left {
			led = <-own.told
		}
	})
	if left {
		return nil, cause
	}
	return led, nil
}

// stopWaiting takes a member out of the queue if it wants to leave, and else starts its batch. It does neither if that has started.
func (s *batches[K, J]) stopWaiting(queue *batchQueue[J], own *member[J], leave bool) (left bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch i := slices.Index(queue.waiting, own); {
	case i < 0:
	case leave:
		queue.waiting = slices.Delete(queue.waiting, i, i+1)
		return true
	default:
		queue.start()
	}
	return false
}

// finish starts the key's next batch, unless this one has been overtaken, and lets this one's members go on.
func (s *batches[K, J]) finish(key K, led []*member[J]) {
	s.mu.Lock()
	switch queue := s.queues[key]; {
	case queue == nil || queue.leader != led[0]:
	case len(queue.waiting) == 0:
		delete(s.queues, key)
	default:
		queue.start()
	}
	s.mu.Unlock()
	for _, other := range led[1:] {
		other.told <- nil
	}
}

func (q *batchQueue[J]) start() {
	q.leader = q.waiting[0]
	q.leader.told <- q.waiting
	q.waiting = nil
}

// sameEffect is equal for statements that do the same on their connections, and get the same packets back.
type sameEffect struct {
	plan         *rewrite.Plan
	values       string
	settings     string
	capabilities uint32
	prepared     bool
}

func (st *statement) sameEffect(values string) sameEffect {
	const shapeReplies = mysql.CLIENT_FOUND_ROWS | mysql.CLIENT_SESSION_TRACK | mysql.CLIENT_DEPRECATE_EOF
	return sameEffect{st.plan, values, st.backend.Fingerprint, st.backend.Capabilities & shapeReplies, st.prepared != nil}
}
