package audit

import (
	"errors"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"go.uber.org/zap"

	"stockgate/internal/common/config"
)

const (
	flushEvery = 25 * time.Millisecond
	syncEvery  = time.Second
	// queueBytes bounds the records that wait for a slow disk: about two seconds of a very busy proxy.
	queueBytes = 32 << 20
	// statementBytes is where a statement's shape is cut short.
	statementBytes = 1024
)

// Log appends records to a file. It is safe for concurrent use, and guarantees:
//
//   - Write never waits for the disk, and the memory that it holds is bounded.
//   - Records reach the file in the order of their Write calls, within 100 ms
//     on a disk that keeps up, and are synced about once a second.
//   - A record that cannot be written is counted by Lost, and by a Gap record
//     as soon as the file takes one.
type Log struct {
	mu      sync.Mutex
	queue   []Record
	queued  int    // bytes that the queue holds
	dropped uint64 // records that found the queue full since it was last taken
	closed  bool

	lost   atomic.Uint64
	reopen atomic.Bool
	stop   chan struct{}
	close  func() error
}

// Open opens or creates the log, readable only by its owner. A MaxSize of 0 never rotates.
func Open(cfg config.Audit, log *zap.Logger) (*Log, error) {
	log = log.With(zap.String("path", cfg.Path))
	out := &file{cfg: cfg, log: log}
	if err := out.open(cfg.Path); err != nil {
		return nil, fmt.Errorf("cannot open the audit log: %w", err)
	}
	l := &Log{stop: make(chan struct{})}
	w := &writer{out: out, log: log, lost: &l.lost}
	var running sync.WaitGroup
	running.Go(func() { l.every(flushEvery, func() { l.flush(w) }) })
	// Syncing has its own goroutine, so that a slow sync does not hold records back.
	running.Go(func() { l.every(syncEvery, out.syncIfWritten) })
	l.close = sync.OnceValue(func() error {
		l.mu.Lock()
		l.closed = true
		l.mu.Unlock()
		close(l.stop)
		running.Wait()
		l.flush(w)
		return errors.Join(w.finish(), out.close())
	})
	return l, nil
}

// Write queues a record. It sets Version, and Time if that is zero. The caller
// must not change the record's slices or its Observed afterwards.
func (l *Log) Write(r Record) {
	r.Version = Version
	if r.Time.IsZero() {
		r.Time = time.Now()
	}
	if len(r.Statement) > statementBytes {
		r.Statement = strings.ToValidUTF8(r.Statement[:statementBytes-3], "") + "..."
	}
	size := r.size()
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.closed || l.queued+size > queueBytes {
		l.dropped++
		l.lost.Add(1)
		return
	}
	l.queue = append(l.queue, r)
	l.queued += size
}

// Reopen has the path opened again before any later record is written. If that
// fails, the failure is logged and the old file stays in use.
func (l *Log) Reopen() { l.reopen.Store(true) }

// Lost counts the records since Open that did not reach the file.
func (l *Log) Lost() uint64 { return l.lost.Load() }

// Close writes and syncs what is queued. Its error tells of lost records that
// no Gap in the file accounts for. Records written after Close are lost.
func (l *Log) Close() error { return l.close() }

func (l *Log) every(interval time.Duration, do func()) {
	ticker := time.NewTicker(interval)
	defer ticker.Stop()
	for {
		select {
		case <-ticker.C:
			do()
		case <-l.stop:
			return
		}
	}
}

// flush swaps the queue for the writer's spare one, so that a steady load allocates nothing.
func (l *Log) flush(w *writer) {
	l.mu.Lock()
	batch, dropped := l.queue, l.dropped
	l.queue, l.queued, l.dropped = w.spare, 0, 0
	l.mu.Unlock()
	if l.reopen.Swap(false) {
		w.out.reopen()
	}
	w.write(batch, dropped)
	clear(batch)
	w.spare = batch[:0]
}

// size estimates the memory that a queued record keeps alive.
func (r *Record) size() int {
	const fixed, perItem = 400, 32
	size := fixed + len(r.Statement) + len(r.Account) + perItem*(len(r.Key)+len(r.Inserted))
	for _, part := range r.Key {
		size += len(part)
	}
	return size
}
