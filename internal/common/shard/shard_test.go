package shard_test

import (
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"stockgate/internal/common/shard"
)

// add adds to a key's value, and returns the sum.
func add(table *shard.Table[int, int], key, n int) int {
	value, mu := table.Lock(key)
	defer mu.Unlock()
	*value += n
	return *value
}

func TestWhenAValueIsDropped(t *testing.T) {
	const size, idle = 4096, time.Minute
	for name, test := range map[string]struct {
		pause           time.Duration
		otherKeys       int
		mayForget, kept bool
	}{
		"it stays for the idle time":         {idle, size / 2, true, true},
		"it goes after that":                 {idle + 1, size / 2, true, false},
		"it goes once others fill the table": {0, 20 * size, true, false},
		"it stays as long as forget refuses": {idle + 1, 20 * size, false, true},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				table := shard.New[int](size, idle, func(*int) bool { return test.mayForget })
				add(table, 0, 1)
				time.Sleep(test.pause)
				for key := range test.otherKeys {
					add(table, key+1, 1)
				}
				if kept := add(table, 0, 0) == 1; kept != test.kept {
					t.Errorf("kept: %v, want %v", kept, test.kept)
				}
			})
		})
	}
}

func TestConcurrentUsersLoseNoUpdate(t *testing.T) {
	const users, keys = 4, 100
	table := shard.New[int](10_000, time.Hour, func(*int) bool { return true })
	var all sync.WaitGroup
	for range users {
		all.Go(func() {
			for key := range keys {
				add(table, key, 1)
			}
		})
	}
	all.Wait()
	sum := 0
	table.Each(func(value *int) { sum += *value })
	if sum != users*keys {
		t.Errorf("the values add up to %d, want %d", sum, users*keys)
	}
}

func TestAValueInUseOutlastsNewOnes(t *testing.T) {
	const size, uses = 256, 5000
	table := shard.New[int](size, time.Hour, func(*int) bool { return true })
	for key := range uses {
		add(table, 0, 1)
		add(table, key+1, 1)
		add(table, key+1, 1)
	}
	kept := 0
	table.Each(func(*int) { kept++ })
	if sum := add(table, 0, 0); sum != uses || kept > 2*size {
		t.Errorf("it has %d among %d values, want %d among at most %d", sum, kept, uses, 2*size)
	}
}

func TestInboxKeepsEachSendersOrder(t *testing.T) {
	const senders, each = 4, 2000
	var inbox shard.Inbox[[2]int]
	var all sync.WaitGroup
	for sender := range senders {
		all.Go(func() {
			for n := range each {
				inbox.Put([2]int{sender, n})
			}
		})
	}
	var next [senders]int
	take := func() {
		for _, item := range inbox.Take() {
			if sender, n := item[0], item[1]; n != next[sender] {
				t.Fatalf("sender %d's item %d came in the place of %d", sender, n, next[sender])
			}
			next[item[0]]++
		}
	}
	for range each {
		take()
	}
	all.Wait()
	take()
	if next != [senders]int{each, each, each, each} {
		t.Errorf("got %v items, want %d of each", next, each)
	}
}

func TestCacheIsBoundedAndGivesOnlyTheLatestValue(t *testing.T) {
	const size = 64
	cache, kept := shard.NewCache[int, int](size), 0
	for key := range 100 * size {
		cache.Put(key, 0)
		cache.Put(key, -key)
		if value, found := cache.Get(key); !found || value != -key {
			t.Fatalf("key %d has %d, %v", key, value, found)
		}
	}
	for key := range 100 * size {
		if _, found := cache.Get(key); found {
			kept++
		}
	}
	if kept != size {
		t.Errorf("it keeps %d values, want %d", kept, size)
	}
}
