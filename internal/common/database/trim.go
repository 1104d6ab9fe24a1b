package database

import "time"

const (
	// keptIdle connections stay however little they are used, since the server may be full when they are next needed.
	keptIdle = 2
	// trimPeriod is how often a pool shrinks. A burst's connections go after one period at least, and two at most.
	trimPeriod = 15 * time.Second
)

// trimmer shrinks a pool to the most connections that were busy at once in the last period. It does not go
// by each connection's idle time, since a few polls in different sessions would keep one alive for each.
type trimmer struct {
	period    time.Duration
	scheduled bool
	peak      int
}

// scheduleTrim needs mu held.
func (c *connections) scheduleTrim() {
	if c.trim.scheduled || c.usable() <= keptIdle {
		return
	}
	c.trim.scheduled = true
	c.trim.peak = c.busy
	time.AfterFunc(c.trim.period, c.trimIdle)
}

func (c *connections) trimIdle() {
	c.mu.Lock()
	defer c.mu.Unlock()
	needed := max(c.trim.peak, keptIdle)
	c.closeIdle(max(c.usable()-needed, 0))
	c.trim.scheduled = false
	c.scheduleTrim()
}
