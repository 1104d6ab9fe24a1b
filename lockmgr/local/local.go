// Package local is the lock store for a single proxy: it lives in the process.
package local

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/hashicorp/golang-lru/v2/simplelru"

	"stockgate/lockmgr"
)

// Store implements lockmgr.Store in memory. It never fails.
type Store struct {
	mu     sync.Mutex
	leases map[lockmgr.Key]*lease
	wakers map[string]func(lockmgr.Key) // by owner
	marks  *simplelru.LRU[lockmgr.Key, mark]
}

type lease struct {
	owner   string
	expires time.Time
	line    []string
	asks    int64
}

// New returns an empty store.
func New() *Store {
	marks, _ := simplelru.NewLRU[lockmgr.Key, mark](maxMarks, nil) // fails only for a size below 1
	return &Store{marks: marks, leases: map[lockmgr.Key]*lease{}, wakers: map[string]func(lockmgr.Key){}}
}

// Acquire implements lockmgr.Store.
func (s *Store) Acquire(_ context.Context, key lockmgr.Key, owner lockmgr.Owner) (lockmgr.State, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	l := s.live(key)
	if l == nil {
		l = &lease{owner: owner.ID}
		s.leases[key] = l
	}
	if l.owner == owner.ID {
		l.expires = time.Now().Add(owner.Lease)
		return s.state(l, owner), nil
	}
	if !slices.Contains(l.line, owner.ID) {
		l.line = append(l.line, owner.ID)
	}
	l.asks++
	s.wake(key, l)
	return s.state(l, owner), nil
}

// Renew implements lockmgr.Store.
func (s *Store) Renew(_ context.Context, key lockmgr.Key, owner lockmgr.Owner) (lockmgr.State, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	l := s.live(key)
	if l != nil && l.owner == owner.ID {
		l.expires = time.Now().Add(owner.Lease)
	}
	return s.state(l, owner), nil
}

// Inspect implements lockmgr.Store.
func (s *Store) Inspect(_ context.Context, key lockmgr.Key, owner lockmgr.Owner) (lockmgr.State, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.state(s.live(key), owner), nil
}

// Release implements lockmgr.Store.
func (s *Store) Release(_ context.Context, key lockmgr.Key, owner lockmgr.Owner) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch l := s.live(key); {
	case l == nil:
	case l.owner != owner.ID:
		l.line = slices.DeleteFunc(l.line, func(id string) bool { return id == owner.ID })
	case len(l.line) == 0:
		delete(s.leases, key)
	default:
		*l = lease{owner: l.line[0], expires: time.Now().Add(owner.Offer()), line: l.line[1:]}
		s.wake(key, l)
	}
	return nil
}

// Nudge implements lockmgr.Store.
func (s *Store) Nudge(_ context.Context, key lockmgr.Key) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if l := s.live(key); l != nil {
		l.asks++
		s.wake(key, l)
	}
	return nil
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

// live returns the lease on key, or nil if there is none or it has expired.
func (s *Store) live(key lockmgr.Key) *lease {
	l := s.leases[key]
	if l != nil && !time.Now().Before(l.expires) {
		delete(s.leases, key)
		return nil
	}
	return l
}

func (s *Store) wake(key lockmgr.Key, l *lease) {
	if wake := s.wakers[l.owner]; wake != nil {
		wake(key)
	}
}

func (s *Store) state(l *lease, owner lockmgr.Owner) lockmgr.State {
	var state lockmgr.State
	if l != nil {
		state = owner.Sees(l.owner, l.line, time.Until(l.expires), l.asks)
	}
	state.Wakes = s.wakers[owner.ID] != nil
	return state
}
