// Package shard is a bounded table in many small parts, so that the users of different keys share no mutex.
package shard

import (
	"hash/maphash"
	"math"
	"sync"
	"time"

	"github.com/hashicorp/golang-lru/v2/simplelru"
)

const shards = 64

var seed = maphash.MakeSeed()

// Table has the values that were used last. It is safe for concurrent use.
type Table[K comparable, V any] struct {
	size   int
	idle   time.Duration
	forget func(*V) bool
	shards [shards]shard[K, V]
}

type shard[K comparable, V any] struct {
	mu    sync.Mutex
	slots *simplelru.LRU[K, *slot[V]]
}

type slot[V any] struct {
	value  V
	usedAt time.Time
}

// New returns a table of about size values, which also drops those that have been idle for some time.
// Forget is asked before a value is dropped, and may refuse.
func New[K comparable, V any](size int, idle time.Duration, forget func(*V) bool) *Table[K, V] {
	return &Table[K, V]{size: size / shards, idle: idle, forget: forget}
}

// Lock returns a key's value, which is new and zero if there was none, with the mutex that guards it. The caller must unlock that.
func (t *Table[K, V]) Lock(key K) (*V, *sync.Mutex) {
	s := &t.shards[maphash.Comparable(seed, key)%shards]
	s.mu.Lock()
	if s.slots == nil {
		s.slots, _ = simplelru.NewLRU[K, *slot[V]](math.MaxInt, nil) // fails only for a size below 1
	}
	now := time.Now()
	t.tidy(s, now)
	found, ok := s.slots.Get(key)
	if !ok {
		found = &slot[V]{}
		s.slots.Add(key, found)
	}
	found.usedAt = now
	return &found.value, &s.mu
}

// tidy looks at two values for each that may be added, so the table shrinks again after a time when many had to stay.
func (t *Table[K, V]) tidy(s *shard[K, V], now time.Time) {
	for range 2 {
		key, oldest, found := s.slots.GetOldest()
		switch {
		case !found || s.slots.Len() <= t.size && now.Sub(oldest.usedAt) <= t.idle:
			return
		case t.forget(&oldest.value):
			s.slots.Remove(key)
		default:
			s.slots.Get(key)
		}
	}
}

// Each calls f with each value, while it holds that value's mutex.
func (t *Table[K, V]) Each(f func(*V)) {
	for i := range t.shards {
		s := &t.shards[i]
		s.mu.Lock()
		if s.slots != nil {
			for _, slot := range s.slots.Values() {
				f(&slot.value)
			}
		}
		s.mu.Unlock()
	}
}
