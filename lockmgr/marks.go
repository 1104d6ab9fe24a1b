package lockmgr

import (
	"context"
	"slices"
	"time"

	"stockgate/internal/common/number"
)

const (

	// pendingMarks bounds those that wait for a slow store. More are dropped.
	pendingMarks = 20_000
	// markPause gathers the marks that nobody waits for.
	markPause = 100 * time.Millisecond
)

// markBatch is the marks that go to the store together.
type markBatch struct {
	marks []Mark
	sent  chan struct{}
}

// Raise leaves marks in the store. With wait, it returns once they are there or the store has failed. While it is down they are dropped.
func (m *Manager) Raise(marks []Mark, wait bool) {
	m.mu.Lock()
	batch := m.batch
	open := m.outage == nil && !m.closed && len(batch.marks) < pendingMarks
	if open {
		batch.marks = append(batch.marks, marks...)
	}
	m.mu.Unlock()
	if signal(m.marked); open && wait {
		signal(m.awaited)
		<-batch.sent
	}
}

// Marks returns the values of marks, with NULL where there is none. It returns none if the store is down.
func (m *Manager) Marks(keys []Key) (values []number.Number) {
	if m.Healthy() {
		_ = m.queueCall(keys[0], func(ctx context.Context) (err error) { // a failure starts an outage, which is logged
			values, err = m.store.Marks(ctx, keys)
			return err
		})
	}
	return values
}

// sendMarks has one batch in flight at a time. It sends the last one when the manager closes.
func (m *Manager) sendMarks() {
	for closing := false; !closing; {
		select {
		case <-m.marked:
		case <-m.closing:
			closing = true
		}
		m.mu.Lock()
		batch := m.batch
		m.batch = &markBatch{sent: make(chan struct{})}
		m.mu.Unlock()
		for marks := range slices.Chunk(batch.marks, MarkBatch) {
			if m.Healthy() {
				_ = m.queueCall(marks[0].Key, func(ctx context.Context) error { return m.store.Raise(ctx, marks) })
			}
		}
		close(batch.sent)
		select {
		case <-time.After(markPause):
		case <-m.awaited:
		case <-m.closing:
		}
	}
}
