package lockmgr

import (
	"time"
)

// Nudges for other proxies are gathered and sent one at a time, so that their
// cost to the store is bounded however many reads cause them.
const (
	maxNudges     = 1024
	nudgeInterval = 100 * time.Millisecond
)

// Nudge marks the lock on name as Wanted, on whichever proxy it is held,
// without queueing for it. It never blocks. A nudge for another proxy is
// dropped during an outage, or if too many are unsent.
func (m *Manager) Nudge(name string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	r := m.rows[name]
	switch {
	case r != nil && r.holder != nil:
		r.holder.wanted = true
	case r != nil && r.leased: // nobody holds it
	case m.outage == nil && len(m.nudges) < maxNudges:
		m.nudges[name] = struct{}{}
		signal(m.nudged)
	}
}

func (m *Manager) sendNudges() {
	for {
		select {
		case <-m.closing:
			return
		case <-m.nudged:
		}
		m.mu.Lock()
		names := m.nudges
		m.nudges = map[string]struct{}{}
		m.mu.Unlock()
		for name := range names {
			if !m.usable() || !m.can(Nudge, KeyOf(name)) {
				break
			}
		}
		m.pause(nudgeInterval)
	}
}

func (m *Manager) usable() bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.outage == nil && !m.closed
}
