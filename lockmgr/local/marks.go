package local

import (
	"context"
	"time"

	"stockgate/internal/common/number"
	"stockgate/lockmgr"
)

// maxMarks bounds the store's memory. Past it, the mark that was raised longest ago is dropped.
const maxMarks = 100_000

// Raise implements lockmgr.Store.
func (s *Store) Raise(_ context.Context, marks []lockmgr.Mark) error {
	batch := lockmgr.Storable(marks)
	s.mu.Lock()
	defer s.mu.Unlock()
	now := time.Now()
	for _, raised := range batch {
		m, _ := s.marks.Peek(raised.Key)
		m = live(m)
		m.Raise(raised, now)
		s.marks.Add(raised.Key, m)
	}
	for _, m, found := s.marks.GetOldest(); found && !now.Before(m.Expires); _, m, found = s.marks.GetOldest() {
		s.marks.RemoveOldest()
	}
	return nil
}

// Marks implements lockmgr.Store.
func (s *Store) Marks(_ context.Context, keys []lockmgr.Key) ([]number.Number, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	values := make([]number.Number, len(keys))
	for i, key := range keys {
		if m, _ := s.marks.Peek(lockmgr.MarkKey(key)); time.Now().Before(m.Expires) {
			values[i] = m.Mark()
		}
	}
	return values, nil
}
