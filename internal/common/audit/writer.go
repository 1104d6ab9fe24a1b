package audit

import (
	"bytes"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"go.uber.org/zap"
)

const (
	chunkBytes  = 256 << 10
	remindEvery = time.Minute
)

var errQueueFull = errors.New("records came faster than the disk took them")

// writer turns batches of records into lines, and keeps the books on those that are lost.
// It belongs to one goroutine.
type writer struct {
	out   *file
	log   *zap.Logger
	lost  *atomic.Uint64
	lines []byte

	// unreported counts the lost records that no Gap in the file stands for yet.
	unreported uint64
	warned     time.Time
}

// write appends a batch, after which dropped more records found the queue full.
func (w *writer) write(batch []*Record, dropped uint64) {
	if len(batch) > 0 || w.unreported > 0 {
		w.out.follow()
	}
	err := w.writeGap()
	for len(batch) > 0 && err == nil {
		var written int
		written, err = w.writeChunk(batch)
		batch = batch[written:]
	}
	if err != nil {
		w.lost.Add(uint64(len(batch)))
		w.lose(uint64(len(batch)), err)
	}
	if dropped > 0 {
		w.lose(dropped, errQueueFull)
	}
}

func (w *writer) writeGap() error {
	if w.unreported == 0 {
		return nil
	}
	written, err := w.writeChunk([]*Record{{Version: Version, Time: time.Now(), Kind: Gap, Lost: w.unreported}})
	if written == 1 {
		w.log.Warn("the audit log is written again, with a gap", zap.Uint64("lost", w.unreported))
		w.unreported, w.warned = 0, time.Time{}
	}
	return err
}

// writeChunk appends the first records of a batch in one system call, rotating
// first if not even one fits. It returns how many of them are whole in the file.
func (w *writer) writeChunk(batch []*Record) (int, error) {
	w.lines = appendRecord(w.lines[:0], batch[0])
	w.out.makeRoom(len(w.lines))
	for i := 1; i < len(batch) && len(w.lines) < chunkBytes; i++ {
		more := appendRecord(w.lines, batch[i])
		if !w.out.fits(len(more)) {
			break
		}
		w.lines = more
	}
	n, err := w.out.append(w.lines)
	// A record that lacks only its newline can be read.
	return bytes.Count(w.lines[:min(n+1, len(w.lines))], []byte{'\n'}), err
}

func (w *writer) lose(count uint64, cause error) {
	w.unreported += count
	if w.unreported > 0 && time.Since(w.warned) >= remindEvery {
		w.warned = time.Now()
		w.log.Error("the audit log is losing records", zap.Uint64("lost", w.unreported), zap.Error(cause))
	}
}

// finish makes a last attempt to account for lost records in the file.
func (w *writer) finish() error {
	if err := w.writeGap(); w.unreported > 0 {
		return fmt.Errorf("the audit log lacks its last %d records: %w", w.unreported, err)
	}
	return nil
}
