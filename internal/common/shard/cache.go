package shard

import (
	"hash/maphash"
	"math/rand/v2"
	"sync/atomic"
)

// ways is how many places a key may have.
const ways = 4

// Cache keeps values that can be made again. It is safe for concurrent use, and takes no lock.
// Once all of a key's places are taken, its value drives out one of the others at random.
type Cache[K comparable, V any] []atomic.Pointer[cached[K, V]]

type cached[K comparable, V any] struct {
	hash  uint64
	key   K
	value V
}

// NewCache returns a cache of at most size values. That must be a multiple of 4.
func NewCache[K comparable, V any](size int) Cache[K, V] { return make(Cache[K, V], size) }

func (c Cache[K, V]) places(hash uint64) Cache[K, V] {
	return c[hash%uint64(len(c)/ways)*ways:][:ways]
}

// Get returns the key's value, or the zero value.
func (c Cache[K, V]) Get(key K) (value V, found bool) {
	hash := maphash.Comparable(seed, key)
	places := c.places(hash)
	for i := range places {
		if kept := places[i].Load(); kept != nil && kept.hash == hash && kept.key == key {
			return kept.value, true
		}
	}
	return value, false
}

// Put sets the key's value.
func (c Cache[K, V]) Put(key K, value V) {
	hash := maphash.Comparable(seed, key)
	places, at := c.places(hash), rand.IntN(ways)
	for i := range places {
		if kept := places[i].Load(); kept == nil || kept.hash == hash {
			at = i
			break
		}
	}
	places[at].Store(&cached[K, V]{hash, key, value})
}
