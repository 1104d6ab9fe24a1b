package claims

import (
	"sync"
	"time"

	"stockgate/rules"
)

// freshHolds is how many of the rule's holds a pool's read counts for.
const freshHolds = 2

// Pool is what one client has lately read of one column. A pool may save an order on any connection, so the order
// can be tied to a read only while all the reads are of one row. It is safe for concurrent use.
type Pool struct {
	mu     sync.Mutex
	latest rules.RowRead
	// at is the time of that read, and mixedAt that of the last read of another row.
	at, mixedAt time.Time
}

// Saw notes a read.
func (p *Pool) Saw(read rules.RowRead) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if read.Row != p.latest.Row {
		p.mixedAt = p.at
	} else if read.Spent {
		return
	}
	p.latest, p.at = read, time.Now()
}

// Took notes a take that no order has come before. No later order comes from the reads before it.
func (p *Pool) Took() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.at = time.Time{}
}

// Basket returns the read that an order must come from, if there is just one row that it can be for.
func (p *Pool) Basket(rule *rules.Rule) []rules.RowRead {
	p.mu.Lock()
	defer p.mu.Unlock()
	if fresh := freshHolds * rule.Hold; time.Since(p.at) > fresh || time.Since(p.mixedAt) <= fresh {
		return nil
	}
	return []rules.RowRead{p.latest}
}
