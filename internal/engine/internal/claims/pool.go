package claims

import (
	"sync"
	"time"

	"stockgate/rules"
)

// Pool is what one client has lately read of one column. A pool may save an order on any connection, so the order can
// be tied to a read only while all the reads are of one row. It is safe for concurrent use.
type Pool struct {
	mu     sync.Mutex
	latest rules.RowRead
	// untaken counts the reads of that row which found some room, less the takes.
	untaken int
	// at is the time of the latest of those, and mixedAt that of the last read of another row.
	at, mixedAt time.Time
}

// freshHolds is how many of the rule's holds a pool's read counts for.
const freshHolds = 2

// Saw notes a read.
func (p *Pool) Saw(read rules.RowRead, now time.Time) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if read.Row != p.latest.Row {
		p.mixedAt, p.untaken = p.at, 0
	}
	if p.at = now; !read.Spent || p.untaken == 0 {
		p.latest = read
	}
	if !read.Spent {
		p.untaken++
	}
}

// Took notes a take.
func (p *Pool) Took() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.untaken = max(p.untaken-1, 0)
}

// Sole returns the read that an order must come from, if there is just one row that it can be for.
func (p *Pool) Sole(rule *rules.Rule, now time.Time) (_ rules.RowRead, found bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	fresh := freshHolds * rule.Hold
	return p.latest, p.untaken > 0 && now.Sub(p.at) <= fresh && now.Sub(p.mixedAt) > fresh
}
