package proxy

import (
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/go-mysql-org/go-mysql/mysql"

	"stockgate/internal/sqlsyntax"
	"stockgate/proxy/internal/backend"
	"stockgate/rules/rewrite"
)

var errMergeLost = errors.New("the outcome of a merged write is unknown")

// merger lets the writes that arrive behind one in flight share a statement, and so a commit.
//
// A write that finds its group idle runs at once. When it is done, the first of
// those that queued leads them all: it sends one statement on its own connection
// and hands each the reply. If that statement does not take effect, each runs
// alone and gets the server's own answer, so exactly those that fit succeed.
//
// A statement in flight may never return, as when its server has vanished. So
// after hold the queue goes ahead without it, and the server orders the two.
type merger struct {
	// definitions counts the statements in flight that may add a trigger.
	definitions atomic.Int32

	mu sync.Mutex
	// queues has an entry for each group with a write in flight.
	queues map[mergeGroup]*mergeQueue
	turns  uint64
}

type mergeQueue struct {
	// turn numbers the statement that the members wait for.
	turn    uint64
	members []*member
}

type mergeGroup struct {
	plan         *rewrite.Plan
	write        string
	settings     string
	capabilities uint32
	prepared     bool
}

type member struct {
	write rewrite.Mergeable
	told  chan order
}

// order is what a queued write is told. With nothing set, it runs alone.
type order struct {
	lead []*member
	turn uint64
	// done is the batch's reply, and warnings what SHOW WARNINGS would say of it.
	done     *reply
	warnings *backend.Warnings
	size     int
	lost     bool
}

// join queues a write. The first of its group gets a turn instead.
func (m *merger) join(group mergeGroup, write rewrite.Mergeable) (queued *member, turn uint64) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.queues == nil {
		m.queues = map[mergeGroup]*mergeQueue{}
	}
	queue, busy := m.queues[group]
	if !busy {
		m.turns++
		m.queues[group] = &mergeQueue{turn: m.turns}
		return nil, m.turns
	}
	queued = &member{write, make(chan order, 1)}
	queue.members = append(queue.members, queued)
	return queued, 0
}

// leave takes a write out of its queue. It reports false if the write is in a batch already.
func (m *merger) leave(group mergeGroup, queued *member) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	queue := m.queues[group]
	if queue == nil {
		return false
	}
	i := slices.Index(queue.members, queued)
	if i >= 0 {
		queue.members = slices.Delete(queue.members, i, i+1)
	}
	return i >= 0
}

// next ends a turn and starts the group's next batch, unless the turn has been overtaken.
func (m *merger) next(group mergeGroup, turn uint64) {
	m.mu.Lock()
	defer m.mu.Unlock()
	switch queue := m.queues[group]; {
	case queue == nil || queue.turn != turn:
	case len(queue.members) == 0:
		delete(m.queues, group)
	default:
		m.start(queue)
	}
}

// overtake starts the batch of a write that is still queued, without waiting for the one in flight.
func (m *merger) overtake(group mergeGroup, queued *member) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if queue := m.queues[group]; queue != nil && slices.Contains(queue.members, queued) {
		m.start(queue)
	}
}

// start is called with the mutex held.
func (m *merger) start(queue *mergeQueue) {
	m.turns++
	batch := queue.members
	queue.members, queue.turn = nil, m.turns
	batch[0].told <- order{lead: batch, turn: m.turns}
}

// await returns a queued write's order, or reports that the write has left since ctx ended.
func (m *merger) await(ctx context.Context, group mergeGroup, queued *member, timeout time.Duration) (told order, left bool) {
	overdue := time.NewTimer(timeout)
	defer overdue.Stop()
	select {
	case told = <-queued.told:
		return told, false
	case <-overdue.C:
		m.overtake(group, queued)
	case <-ctx.Done():
		if m.leave(group, queued) {
			return order{}, true
		}
	}
	return <-queued.told, false
}

func (w *writing) mergeable() (rewrite.Mergeable, bool) {
	if !w.txn.Plain() || w.backend.Settings.ReadOnly {
		return rewrite.Mergeable{}, false
	}
	return w.execution.Mergeable()
}

func (w *writing) merge(write rewrite.Mergeable, alone rewrite.Query, changed bool) (reply, error) {
	m := &w.server.merger
	group := mergeGroup{w.plan, write.Group, w.backend.Settings.Fingerprint, w.Capabilities & mergedCapabilities, w.prepared != nil}
	queued, turn := m.join(group, write)
	told := order{turn: turn}
	if queued != nil {
		left := false
		cause := w.waits.during(func(ctx context.Context) { told, left = m.await(ctx, group, queued, w.plan.Write.Rule().Hold) })
		if left {
			w.txn.SetCommitting(false)
			return interrupted(cause)
		}
	}
	switch {
	case queued == nil || len(told.lead) == 1:
		defer m.next(group, told.turn)
		return w.runAs(alone, changed)
	case told.lead != nil:
		var end reply
		var err error
		if told, end, err = w.lead(group, told.lead, told.turn); err != nil || end.FailedWith(mysql.ER_QUERY_INTERRUPTED) {
			return end, err
		}
	}
	switch {
	case told.lost:
		return reply{}, errMergeLost
	case told.done == nil:
		return w.runAs(alone, changed)
	}
	w.backend.Adopt(*told.done, told.warnings)
	if told.done.Err == nil {
		w.merged = told.size
	}
	return told.done.Clone(), nil
}

// mergedCapabilities shape the reply that a batch shares.
const mergedCapabilities = mysql.CLIENT_FOUND_ROWS | mysql.CLIENT_SESSION_TRACK | mysql.CLIENT_DEPRECATE_EOF

// lead runs a batch and tells the others its fate. Unless the server answers, that is unknown.
func (w *writing) lead(group mergeGroup, batch []*member, turn uint64) (told order, end reply, err error) {
	m := &w.server.merger
	told = order{lost: true, size: len(batch)}
	defer func() {
		m.next(group, turn)
		for _, other := range batch[1:] {
			other.told <- told
		}
	}()
	// The table may have got a trigger while the batch queued, or be about to.
	if m.definitions.Load() > 0 || w.server.ruleSets.of(w.Account) != w.rules {
		return order{}, reply{}, nil
	}
	writes := make([]rewrite.Mergeable, len(batch))
	for i, m := range batch {
		writes[i] = m.write
	}
	if end, err = w.runAs(writes[0].Merged(writes), true); err != nil {
		return told, end, err
	}
	told.lost = end.Err != nil && !end.Undone()
	// Each has sat out the timeout once, as it would have alone.
	if _, changed := end.Matched(end.Packet); end.Err == nil && changed > 0 || end.FailedWith(mysql.ER_LOCK_WAIT_TIMEOUT) {
		done := end.Clone()
		told.done = &done
		told.warnings, err = w.backend.SaveWarnings(done)
	}
	return told, end, err
}

var triggerWords = sqlsyntax.NewWatchlist("trigger", "rename")

// mayAddTrigger reports whether the statement may leave a protected table with a trigger.
func (st *statement) mayAddTrigger() bool {
	return st.verb == sqlsyntax.Define && triggerWords.Matches(st.sql()) && st.rules.MayName(st.sql())
}
