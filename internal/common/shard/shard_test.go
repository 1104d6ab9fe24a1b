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
	const size, idle = 128, time.Minute
	for name, test := range map[string]struct {
		pause           time.Duration
		otherKeys       int
		mayForget, kept bool
	}{
		"it stays for the idle time":         {idle, 0, true, true},
		"it goes after that":                 {idle + 1, 0, true, false},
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
