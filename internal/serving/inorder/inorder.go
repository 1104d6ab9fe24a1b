// Package inorder lines up writes that look before they write, as a row's lock in the server would, so that each sees the value that it overwrites.
package inorder

import (
	"sync"
	"time"
)

// Writes is safe for concurrent use. Its zero value is ready.
type Writes struct {
	// running has, for each name, a channel that is closed when its write ends.
	running sync.Map
}

// Begin waits until no other write has the name. After timeout, and for an empty name, it goes on all the same.
func (w *Writes) Begin(name string, timeout time.Duration) (end func()) {
	ended, overdue := make(chan struct{}), time.After(timeout)
	for name != "" {
		other, taken := w.running.LoadOrStore(name, ended)
		if !taken {
			return func() {
				w.running.Delete(name)
				close(ended)
			}
		}
		select {
		case <-other.(chan struct{}):
		case <-overdue:
			name = ""
		}
	}
	return func() {}
}
