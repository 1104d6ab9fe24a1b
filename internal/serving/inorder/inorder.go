// Package inorder lines up writes that look before they write, as a row's lock in the server would, so that each sees the value that it overwrites.
package inorder

import (
	"sync"
	"time"
)

// Writes is safe for concurrent use. Its zero value is ready.
type Writes struct {
	mu sync.Mutex
	// running has, for each name, a channel that is closed when its write ends.
	running map[string]chan struct{}
}

// Begin waits until no other write has the name. After timeout, and for an empty name, it goes on all the same.
func (w *Writes) Begin(name string, timeout time.Duration) (end func()) {
	overdue := time.NewTimer(timeout)
	defer overdue.Stop()
	for name != "" {
		ended, mine := w.try(name)
		if mine {
			return func() { w.end(name) }
		}
		select {
		case <-ended:
		case <-overdue.C:
			name = ""
		}
	}
	return func() {}
}

func (w *Writes) try(name string) (ended <-chan struct{}, mine bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if ended, taken := w.running[name]; taken {
		return ended, false
	}
	if w.running == nil {
		w.running = map[string]chan struct{}{}
	}
	w.running[name] = make(chan struct{})
	return nil, true
}

func (w *Writes) end(name string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	close(w.running[name])
	delete(w.running, name)
}
