// Package local is the lock store for a single proxy: it lives in the process.
package local

import (
	"context"
	"sync"
	"time"

	"github.com/hashicorp/golang-lru/v2/simplelru"

	"stockgate/lockmgr"
)

// Store implements lockmgr.Store in memory. It never fails.
type Store struct {
	mu     sync.Mutex
	leases map[lockmgr.Key]lockmgr.Record
	wakers map[string]func(lockmgr.Key) // by owner
	marks  *simplelru.LRU[lockmgr.Key, lockmgr.Record]
}

// New returns an empty store.
func New() *Store {
	marks, _ := simplelru.NewLRU[lockmgr.Key, lockmgr.Record](maxMarks, nil) // fails only for a size below 1
	return &Store{marks: marks, leases: map[lockmgr.Key]lockmgr.Record{}, wakers: map[string]func(lockmgr.Key){}}
}

// Do implements lockmgr.Store.
func (s *Store) Do(_ context.Context, op lockmgr.Op, key lockmgr.Key, owner lockmgr.Owner) (lockmgr.State, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	before := live(s.leases[key])
	lease := before
	lease.Apply(op, owner, time.Now())
	s.leases[key] = lease
	if lease.Holder == "" {
		delete(s.leases, key)
	}
	passedOn := op == lockmgr.Release && lease.Holder != before.Holder
	if wake := s.wakers[lease.Holder]; wake != nil && (passedOn || lease.Asks != before.Asks) {
		wake(key)
	}
	state := owner.Sees(lease.Holder, lease.Line, time.Until(lease.Expires), lease.Asks)
	state.Wakes = s.wakers[owner.ID] != nil
	return state, nil
}

// Run delivers wake-ups until ctx ends.
func (s *Store) Run(ctx context.Context, owner lockmgr.Owner, wake func(lockmgr.Key)) {
	s.mu.Lock()
	s.wakers[owner.ID] = wake
	s.mu.Unlock()
	<-ctx.Done()
	s.mu.Lock()
	delete(s.wakers, owner.ID)
	s.mu.Unlock()
}

// Check finds nothing wrong.
func (*Store) Check(context.Context) error { return nil }

// Close has nothing to end.
func (*Store) Close() {}

// live returns an empty record in place of one that has expired.
func live(r lockmgr.Record) lockmgr.Record {
	if time.Now().Before(r.Expires) {
		return r
	}
	return lockmgr.Record{}
}
