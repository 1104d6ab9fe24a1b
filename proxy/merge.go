package proxy

import (
	"context"
	"errors"
	"slices"
	"sync"

	"github.com/go-mysql-org/go-mysql/mysql"

	"stockgate/internal/sqltext"
	"stockgate/rules"
)

var errMergeLost = errors.New("the outcome of a merged write is unknown")

// merger lets the writes that arrive behind one in flight share a statement, and so a commit.
//
// A write that finds its group idle runs at once. When it is done, the first of
// those that queued leads them all: it sends one statement on its own connection
// and hands each the reply. If that statement does not take effect, each runs
// alone and gets the server's own answer, so exactly those that fit succeed.
type merger struct {
	mu sync.Mutex
	// queues has an entry for each group with a write in flight.
	queues map[mergeGroup][]*member
}

type mergeGroup struct {
	plan         *rules.Plan
	write        string
	settings     string
	capabilities uint32
	prepared     bool
}

type member struct {
	write rules.Mergeable
	told  chan order
}

// order is what a queued write is told. With nothing set, it runs alone.
type order struct {
	lead []*member
	// done is the batch's reply, and warnings what SHOW WARNINGS would say of it.
	done     *ending
	warnings *recording
	size     int
	lost     bool
}

// join queues a write, unless it is the first.
func (m *merger) join(group mergeGroup, write rules.Mergeable) (queued *member) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.queues == nil {
		m.queues = map[mergeGroup][]*member{}
	}
	queue, busy := m.queues[group]
	if busy {
		queued = &member{write, make(chan order, 1)}
		queue = append(queue, queued)
	}
	m.queues[group] = queue
	return queued
}

// leave takes a write out of its queue. It reports false if the write is in a batch already.
func (m *merger) leave(group mergeGroup, queued *member) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	i := slices.Index(m.queues[group], queued)
	if i >= 0 {
		m.queues[group] = slices.Delete(m.queues[group], i, i+1)
	}
	return i >= 0
}

// next starts the group's next batch.
func (m *merger) next(group mergeGroup) {
	m.mu.Lock()
	defer m.mu.Unlock()
	batch := m.queues[group]
	if len(batch) == 0 {
		delete(m.queues, group)
		return
	}
	m.queues[group] = nil
	batch[0].told <- order{lead: batch}
}

func (w *writing) mergeable() (rules.Mergeable, bool) {
	if w.inTransaction() || w.lockedTables || w.txn.isolation != "" || w.settings.readOnly {
		return rules.Mergeable{}, false
	}
	return w.survey.Mergeable()
}

func (w *writing) merge(write rules.Mergeable, alone rules.Query, changed bool) (ending, error) {
	m := &w.server.merger
	group := mergeGroup{w.st.plan, write.Group, w.settings.fingerprint, w.Capabilities & mergedCapabilities, w.st.prepared != nil}
	var told order
	queued := m.join(group, write)
	if queued != nil {
		left := false
		cause := w.wait(func(ctx context.Context) {
			select {
			case told = <-queued.told:
			case <-ctx.Done():
				if left = m.leave(group, queued); !left {
					told = <-queued.told
				}
			}
		})
		if left {
			w.txn.committing = false
			return interrupted(cause)
		}
	}
	switch {
	case queued == nil || len(told.lead) == 1:
		defer m.next(group)
		return w.runAs(w.st, alone, changed)
	case told.lead != nil:
		var end ending
		var err error
		if told, end, err = w.lead(group, told.lead); err != nil || end.failedWith(mysql.ER_QUERY_INTERRUPTED) {
			return end, err
		}
	}
	switch {
	case told.lost:
		return ending{}, errMergeLost
	case told.done == nil:
		return w.runAs(w.st, alone, changed)
	}
	w.traces.overwritten(sqltext.Change)
	w.traces.rowCount, w.traces.warnings = told.done.rowCount(), told.warnings
	w.txn.writes[w.first].record.Merged = told.size
	return told.done.clone(), nil
}

// mergedCapabilities shape the reply that a batch shares.
const mergedCapabilities = mysql.CLIENT_FOUND_ROWS | mysql.CLIENT_SESSION_TRACK | mysql.CLIENT_DEPRECATE_EOF

// lead runs a batch and tells the others its fate. Unless the server answers, that is unknown.
func (w *writing) lead(group mergeGroup, batch []*member) (told order, end ending, err error) {
	told = order{lost: true, size: len(batch)}
	defer func() {
		w.server.merger.next(group)
		for _, m := range batch[1:] {
			m.told <- told
		}
	}()
	writes := make([]rules.Mergeable, len(batch))
	for i, m := range batch {
		writes[i] = m.write
	}
	if end, err = w.runAs(w.st, writes[0].Merged(writes), true); err != nil {
		return told, end, err
	}
	if end.err != nil {
		told.lost = !end.undone()
		return told, end, nil
	}
	if _, changed := end.Matched(end.packet); changed > 0 {
		done := end.clone()
		told.done = &done
	}
	if told.lost = false; told.done != nil {
		err = w.saveWarnings(*told.done)
		told.warnings = w.traces.warnings
	}
	return told, end, err
}
