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
	"stockgate/internal/common/shard"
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
	queue   shard.Inbox[*Record]
	queued  atomic.Int64  // bytes that the queue holds
	dropped atomic.Uint64 // records that found the queue full since it was last taken
	closed  atomic.Bool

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
		close(l.stop)
		running.Wait()
		l.flush(w)
		l.closed.Store(true)
		l.loseQueue()
		return errors.Join(w.finish(), out.close())
	})
	return l, nil
}

// Write queues a record. It sets Version, and Time if that is zero. The caller must not change the record afterwards.
func (l *Log) Write(r *Record) {
	r.Version = Version
	if r.Time.IsZero() {
		r.Time = time.Now()
	}
	if len(r.Statement) > statementBytes {
		r.Statement = strings.ToValidUTF8(r.Statement[:statementBytes-3], "") + "..."
	}
	if size := r.size(); l.queued.Add(size) > queueBytes {
		l.queued.Add(-size)
		l.dropped.Add(1)
		l.lost.Add(1)
		return
	}
	l.queue.Put(r)
	if l.closed.Load() {
		l.loseQueue()
	}
}

func (l *Log) loseQueue() { l.lost.Add(uint64(len(l.queue.Take()))) }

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

func (l *Log) flush(w *writer) {
	batch, dropped := l.queue.Take(), l.dropped.Swap(0)
	for _, r := range batch {
		l.queued.Add(-r.size())
	}
	if l.reopen.Swap(false) {
		w.out.reopen()
	}
	w.write(batch, dropped)
}

// size estimates the memory that a queued record keeps alive.
func (r *Record) size() int64 {
	const fixed, perItem = 400, 32
	size := fixed + len(r.Statement) + len(r.Account) + perItem*(len(r.Key)+len(r.Inserted))
	for _, part := range r.Key {
		size += len(part)
	}
	return int64(size)
}
