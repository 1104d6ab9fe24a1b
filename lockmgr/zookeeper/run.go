package zookeeper

import (
	"context"
	"slices"
	"sync"
	"time"

	"stockgate/lockmgr"
)

const (
	// Expired nodes count for nothing, so sweeping only frees the server's memory.
	leaseSweep, markSweep = 2 * time.Second, time.Minute
	// sweepBatch is small, since the session's other calls wait behind it.
	sweepBatch = 50
)

// watches are the leases that Run's owner holds or waits for.
type watches struct {
	mu    sync.Mutex
	owner string
	wake  func(lockmgr.Key) // nil unless Run runs
	// renewed has each watched key, and is true if it was asked for again since the watcher's last read.
	renewed map[lockmgr.Key]bool
}

// Run lets watches call wake, and deletes expired nodes.
func (s *Store) Run(ctx context.Context, owner lockmgr.Owner, wake func(lockmgr.Key)) {
	s.watches.direct(owner, wake)
	defer s.watches.direct(owner, nil)
	leases, marks := time.Tick(leaseSweep), time.Tick(markSweep)
	for {
		select {
		case <-ctx.Done():
			return
		case <-leases:
			s.sweep(ctx, s.leases)
		case <-marks:
			s.sweep(ctx, s.marks)
		}
	}
}

// sweep leaves what fails to the next time. The manager's own calls report an outage.
func (s *Store) sweep(ctx context.Context, parent string) {
	_ = s.client.do(ctx, func(c *connection) error {
		names, _, err := c.Children(parent)
		for batch := range slices.Chunk(names, sweepBatch) {
			_ = s.pipeline(c, len(batch), func(i int) error {
				_, _, err := s.update(ctx, c, parent+"/"+batch[i], removeExpired)
				return err
			})
		}
		return err
	})
}

func removeExpired(r *lockmgr.Record, _ time.Time) bool { return r.Expires.IsZero() }

func (w *watches) direct(owner lockmgr.Owner, wake func(lockmgr.Key)) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.owner, w.wake = owner.ID, wake
	if w.renewed == nil {
		w.renewed = map[lockmgr.Key]bool{}
	}
}

// watch makes sure that a lease is watched, and reports whether owner will be woken.
func (s *Store) watch(c *connection, key lockmgr.Key, owner lockmgr.Owner) bool {
	w := &s.watches
	w.mu.Lock()
	defer w.mu.Unlock()
	wake := w.wake
	if wake == nil || w.owner != owner.ID {
		return false
	}
	_, watched := w.renewed[key]
	if w.renewed[key] = watched; !watched {
		go func() {
			for again := true; again; again = w.watchAgain(key) {
				s.follow(c, key, owner, wake)
			}
		}()
	}
	return true
}

// watchAgain ends a watch, unless the owner may have come back to the lease while it was ending.
func (w *watches) watchAgain(key lockmgr.Key) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	again := w.renewed[key]
	if w.renewed[key] = false; !again {
		delete(w.renewed, key)
	}
	return again
}

// follow calls wake when owner is passed the lease or asked for it. It returns when
// owner has left the lease, or on an error, after which the manager's next poll watches anew.
func (s *Store) follow(c *connection, key lockmgr.Key, owner lockmgr.Owner, wake func(lockmgr.Key)) {
	path := s.leasePath(key)
	for last := (node{}); ; {
		data, stat, changed, err := c.GetW(path)
		n, err := decode(path, data, stat, err)
		if err != nil || n.Holder != owner.ID && !slices.Contains(n.Line, owner.ID) {
			return
		}
		asked := n.Asks > 0 && (n.Asks != last.Asks || n.ID != last.ID)
		if n.Holder == owner.ID && (asked || !n.Claimed) {
			wake(key)
		}
		last = n
		<-changed // also when the session expires or the connection is closed
	}
}
