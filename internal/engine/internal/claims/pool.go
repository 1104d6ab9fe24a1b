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
	// untaken counts the reads that no take has followed. Only those can lead to an order.
	untaken int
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
	if time.Since(p.at) > freshHolds*read.Rule.Hold {
		p.untaken = 0
	}
	p.latest, p.at, p.untaken = read, time.Now(), p.untaken+1
}

// Took notes a take that has committed. If it had no claim, its order may be the next one, and that needs no more stock.
func (p *Pool) Took(claimed bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.untaken--; !claimed || p.untaken < 0 {
		p.untaken = 0
	}
}

// Basket returns the read that an order must come from, if there is just one row that it can be for.
func (p *Pool) Basket(rule *rules.Rule) []rules.RowRead {
	p.mu.Lock()
	defer p.mu.Unlock()
	if fresh := freshHolds * rule.Hold; p.untaken == 0 || time.Since(p.at) > fresh || time.Since(p.mixedAt) <= fresh {
		return nil
	}
	return []rules.RowRead{p.latest}
}
