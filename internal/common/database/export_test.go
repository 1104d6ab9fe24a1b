package database

import "time"

// TrimEvery replaces the period of a pool that has not been used yet.
func (p *Pool) TrimEvery(period time.Duration) { p.shared.trim.period = period }

// Waiting counts the callers that have no connection yet.
func (p *Pool) Waiting() int {
	p.shared.mu.Lock()
	defer p.shared.mu.Unlock()
	return len(p.shared.waiters)
}
