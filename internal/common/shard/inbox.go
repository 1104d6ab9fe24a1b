package shard

import "sync/atomic"

// Inbox gathers items from many goroutines, none of which ever waits for another. Its zero value is empty.
type Inbox[T any] struct{ latest atomic.Pointer[letter[T]] }

type letter[T any] struct {
	item   T
	before *letter[T]
	// count is how many there are with this one.
	count int
}

// Put adds an item, and returns how many there now are.
func (b *Inbox[T]) Put(item T) (count int) {
	l := &letter[T]{item: item}
	for {
		l.before, l.count = b.latest.Load(), 1
		if l.before != nil {
			l.count += l.before.count
		}
		if b.latest.CompareAndSwap(l.before, l) {
			return l.count
		}
	}
}

// Take empties the inbox, and returns its items in the order in which they were put.
func (b *Inbox[T]) Take() []T {
	l := b.latest.Swap(nil)
	if l == nil {
		return nil
	}
	items := make([]T, l.count)
	for ; l != nil; l = l.before {
		items[l.count-1] = l.item
	}
	return items
}
