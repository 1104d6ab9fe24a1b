package zookeeper

import (
	"cmp"
	"context"
	"sync"
	"time"

	"stockgate/internal/common/number"
	"stockgate/lockmgr"
)

// Raise implements lockmgr.Store. It takes two round trips, since ZooKeeper cannot compare values.
func (s *Store) Raise(ctx context.Context, marks []lockmgr.Mark) error {
	batch := lockmgr.Storable(marks)
	return s.client.do(ctx, func(c *connection) error {
		return s.pipeline(c, len(batch), func(i int) error {
			mark := batch[i]
			_, _, err := s.update(ctx, c, s.marks+"/"+string(mark.Key), func(r *lockmgr.Record, now time.Time) bool {
				r.Raise(mark, now)
				return true
			})
			return err
		})
	})
}

// Marks implements lockmgr.Store. It first lets its server catch up with the leader.
func (s *Store) Marks(ctx context.Context, keys []lockmgr.Key) ([]number.Number, error) {
	values := make([]number.Number, len(keys))
	err := s.client.do(ctx, func(c *connection) error {
		if _, err := c.Sync(s.marks); err != nil {
			return err
		}
		return s.pipeline(c, len(keys), func(i int) error {
			r, _, err := s.update(ctx, c, s.marks+"/"+string(lockmgr.MarkKey(keys[i])), func(*lockmgr.Record, time.Time) bool { return false })
			values[i] = r.Mark()
			return err
		})
	})
	if err != nil {
		return nil, err
	}
	return values, nil
}

// pipeline runs n updates side by side, so that they share round trips, and returns the first error.
func (s *Store) pipeline(c *connection, n int, update func(i int) error) error {
	if _, err := s.now(c); err != nil { // or each would read the clock
		return err
	}
	errs := make([]error, n)
	var running sync.WaitGroup
	for i := range n {
		running.Go(func() { errs[i] = update(i) })
	}
	running.Wait()
	return cmp.Or(errs...)
}
