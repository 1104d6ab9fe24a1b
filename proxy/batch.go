package proxy

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/go-mysql-org/go-mysql/mysql"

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
	inFlight *batch[J]
	waiting  []*member[J]
}

type member[J job] struct {
	job *J
	// told gets the batch that the member leads, or nil once its leader has filled in its job.
	told chan *batch[J]
}

// batch is what its leader works on.
type batch[J job] struct {
	// members starts with the leader.
	members []*member[J]
}

// waiter is how a member blocks: as waits does, or uninterrupted.
type waiter interface {
	during(call func(context.Context)) (cause error)
}

type uninterrupted struct{}

func (uninterrupted) during(call func(context.Context)) error {
	call(context.Background())
	return nil
}

// release lets the other members go on.
func (b *batch[J]) release() {
	for _, other := range b.members[1:] {
		other.told <- nil
	}
}

// enter returns a batch to lead, on which the caller must call release and finish. It returns nil once another
// connection has led the job, or, with the cause, if the statement was killed or its connection lost while it queued.
func (s *batches[K, J]) enter(w waiter, key K, job *J, timeout time.Duration) (led *batch[J], cause error) {
	own := &member[J]{job: job}
	s.mu.Lock()
	queue := s.queues[key]
	if queue == nil {
		if s.queues == nil {
			s.queues = map[K]*batchQueue[J]{}
		}
		led = &batch[J]{[]*member[J]{own}}
		s.queues[key] = &batchQueue[J]{inFlight: led}
		s.mu.Unlock()
		return led, nil
	}
	own.told, queue.waiting = make(chan *batch[J], 1), append(queue.waiting, own)
	s.mu.Unlock()
	left := false
	cause = w.during(func(ctx context.Context) { led, left = s.await(ctx, queue, own, timeout) })
	if !left {
		return led, nil
	}
	return nil, cause
}

func (s *batches[K, J]) await(ctx context.Context, queue *batchQueue[J], own *member[J], timeout time.Duration) (led *batch[J], left bool) {
	overdue := time.NewTimer(timeout)
	defer overdue.Stop()
	select {
	case led = <-own.told:
		return led, false
	case <-overdue.C:
	case <-ctx.Done():
	}
	s.mu.Lock()
	i := slices.Index(queue.waiting, own)
	left = i >= 0 && ctx.Err() != nil
	if left {
		queue.waiting = slices.Delete(queue.waiting, i, i+1)
	} else if i >= 0 {
		queue.start()
	}
	s.mu.Unlock()
	if left {
		return nil, true
	}
	return <-own.told, false
}

// finish starts the key's next batch, unless this one has been overtaken.
func (s *batches[K, J]) finish(key K, done *batch[J]) {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch queue := s.queues[key]; {
	case queue == nil || queue.inFlight != done:
	case len(queue.waiting) == 0:
		delete(s.queues, key)
	default:
		queue.start()
	}
}

func (q *batchQueue[J]) start() {
	q.inFlight, q.waiting = &batch[J]{q.waiting}, nil
	q.inFlight.members[0].told <- q.inFlight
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
	return sameEffect{st.plan, values, st.backend.Settings.Fingerprint, st.backend.Capabilities & shapeReplies, st.prepared != nil}
}
