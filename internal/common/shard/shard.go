// Package shard has what lets many goroutines share state without sharing a mutex: a bounded table in many small parts, a cache and an inbox.
package shard

import (
	"hash/maphash"
	"sync"
	"time"

	"stockgate/internal/common/collect"
)

// Count is how many parts are enough for two keys to meet in one seldom.
const Count = 64

var seed = maphash.MakeSeed()

// Of returns the part that a key belongs to.
func Of[K comparable](key K) int { return int(maphash.Comparable(seed, key) % Count) }

// Table has the values that were used lately. It is safe for concurrent use.
type Table[K comparable, V any] struct {
	size   int
	idle   time.Duration
	forget func(*V) bool
	shards [Count]shard[K, V]
}

// shard keeps its slots in a line. One that reaches the front is dropped, unless it has been used on its way. So a use moves nothing.
type shard[K comparable, V any] struct {
	mu          sync.Mutex
	slots       map[K]*slot[K, V]
	front, back *slot[K, V]
}

type slot[K comparable, V any] struct {
	used     bool
	next     *slot[K, V]
	joinedAt time.Time
	key      K
	value    V
}

// New returns a table of about size values. As it takes new ones, it also drops those that have been idle for some time.
// Forget is asked before a value is dropped, and may refuse.
func New[K comparable, V any](size int, idle time.Duration, forget func(*V) bool) *Table[K, V] {
	return &Table[K, V]{size: size / Count, idle: idle, forget: forget}
}

// Lock returns a key's value, which is new and zero if there was none, with the mutex that guards it. The caller must unlock that.
func (t *Table[K, V]) Lock(key K) (*V, *sync.Mutex) {
	s := &t.shards[Of(key)]
	s.mu.Lock()
	if found := s.slots[key]; found != nil {
		found.used = true
		return &found.value, &s.mu
	}
	now, added := time.Now(), &slot[K, V]{key: key}
	t.tidy(s, now)
	collect.Put(&s.slots, key, added)
	s.join(added, now)
	return &added.value, &s.mu
}

func (s *shard[K, V]) join(last *slot[K, V], now time.Time) {
	last.used, last.next, last.joinedAt = false, nil, now
	if s.front == nil {
		s.front = last
	} else {
		s.back.next = last
	}
	s.back = last
}

// tidy looks at several values for each that is added, so the table shrinks again after a time when many had to stay.
func (t *Table[K, V]) tidy(s *shard[K, V], now time.Time) {
	for range 4 {
		first := s.front
		if first == nil || len(s.slots) <= t.size && now.Sub(first.joinedAt) <= t.idle {
			return
		}
		s.front = first.next
		if first.used || !t.forget(&first.value) {
			s.join(first, now)
		} else {
			first.next = nil
			delete(s.slots, first.key)
		}
	}
}

// Each calls f with each value, while it holds that value's mutex.
func (t *Table[K, V]) Each(f func(*V)) {
	for i := range t.shards {
		s := &t.shards[i]
		s.mu.Lock()
		for slot := s.front; slot != nil; slot = slot.next {
			f(&slot.value)
		}
		s.mu.Unlock()
	}
}
