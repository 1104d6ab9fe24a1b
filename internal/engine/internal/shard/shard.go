// Package shard keeps what the engine knows of rows in many small tables, so that purchases of different rows share no mutex.
package shard

import (
	"hash/maphash"
	"math"
	"sync"

	"github.com/hashicorp/golang-lru/v2/simplelru"
)

const shards = 64

var seed = maphash.MakeSeed()

// Table has the values that were used last. It is safe for concurrent use.
type Table[K comparable, V any] struct {
	// Size is about how many values it keeps.
	Size int
	// Forget is asked before a value is dropped, and may refuse.
	Forget func(*V) bool

	shards [shards]struct {
		mu     sync.Mutex
		values *simplelru.LRU[K, *V]
	}
}

// Lock returns a key's value, which is new and zero if there was none, with the mutex that guards it. The caller must unlock that.
func (t *Table[K, V]) Lock(key K) (*V, *sync.Mutex) {
	s := &t.shards[maphash.Comparable(seed, key)%shards]
	s.mu.Lock()
	if s.values == nil {
		s.values, _ = simplelru.NewLRU[K, *V](math.MaxInt, nil) // fails only for a size below 1
	}
	value, found := s.values.Get(key)
	if !found {
		t.makeRoom(s.values)
		value = new(V)
		s.values.Add(key, value)
	}
	return value, &s.mu
}

// makeRoom looks at two values for each new one, so the table shrinks again after a time when many had to stay.
func (t *Table[K, V]) makeRoom(values *simplelru.LRU[K, *V]) {
	for range 2 {
		if values.Len() <= t.Size/shards {
			return
		}
		if key, oldest, _ := values.GetOldest(); t.Forget(oldest) {
			values.Remove(key)
		} else {
			values.Get(key)
		}
	}
}

// Each calls f with each value, while it holds that value's mutex.
func (t *Table[K, V]) Each(f func(K, *V)) {
	for i := range t.shards {
		s := &t.shards[i]
		s.mu.Lock()
		if s.values != nil {
			for _, key := range s.values.Keys() {
				value, _ := s.values.Peek(key)
				f(key, value)
			}
		}
		s.mu.Unlock()
	}
}
