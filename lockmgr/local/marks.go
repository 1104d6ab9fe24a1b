package local

import (
	"context"
	"time"

	"stockgate/internal/common/number"
	"stockgate/lockmgr"
)

// maxMarks bounds the store's memory. Past it, the mark that was raised longest ago is dropped.
const maxMarks = 100_000

type mark struct {
	value   number.Number
	expires time.Time
}

// Raise implements lockmgr.Store.
func (s *Store) Raise(_ context.Context, marks []lockmgr.Mark) error {
	batch := lockmgr.Storable(marks)
	s.mu.Lock()
	defer s.mu.Unlock()
	now := time.Now()
	for _, raised := range batch {
		m, _ := s.marks.Peek(raised.Key)
		if !now.Before(m.expires) || raised.Value.Cmp(m.value) > 0 {
			m.value = raised.Value
		}
		if end := now.Add(raised.Life); end.After(m.expires) {
			m.expires = end
		}
		s.marks.Add(raised.Key, m)
	}
	for _, m, found := s.marks.GetOldest(); found && !now.Before(m.expires); _, m, found = s.marks.GetOldest() {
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
		if m, _ := s.marks.Peek(lockmgr.MarkKey(key)); time.Now().Before(m.expires) {
			values[i] = m.value
		}
	}
	return values, nil
}
