package engine

import (
	"sync"
	"time"

	"stockgate/rules"
)

// rowMutexes order writes, as the row's lock in the server would.
type rowMutexes struct {
	mu   sync.Mutex
	held map[string]chan struct{}
}

// TakeOrder makes writes that look before they write take turns on their rows, so that each
// one sees the value that it overwrites. After the rule's hold the write goes on all the same.
func (s *Session) TakeOrder(rule *rules.Rule, rows string) (release func()) {
	m := &s.engine.ordered
	var overdue <-chan time.Time
	for rows != "" {
		m.mu.Lock()
		released, taken := m.held[rows]
		if !taken {
			released = make(chan struct{})
			m.held[rows] = released
		}
		if m.mu.Unlock(); !taken {
			return func() {
				m.mu.Lock()
				defer m.mu.Unlock()
				delete(m.held, rows)
				close(released)
			}
		}
		if overdue == nil {
			overdue = time.After(rule.Hold)
		}
		select {
		case <-released:
		case <-overdue:
			rows = ""
		}
	}
	return func() {}
}
