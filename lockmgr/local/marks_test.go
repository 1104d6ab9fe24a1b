package local

import (
	"strconv"
	"testing"
	"time"

	"stockgate/internal/common/number"
	"stockgate/lockmgr"
)

func TestMarksAreBounded(t *testing.T) {
	s := New()
	raise := func(i int, life time.Duration) {
		if err := s.Raise(t.Context(), []lockmgr.Mark{{Key: lockmgr.Key(strconv.Itoa(i)), Value: number.Zero, Life: life}}); err != nil {
			t.Fatal(err)
		}
	}
	raise(-1, time.Millisecond)
	time.Sleep(2 * time.Millisecond)
	if raise(0, time.Hour); s.marks.Len() != 1 {
		t.Errorf("the store keeps %d marks, of which one is live", s.marks.Len())
	}
	for i := range maxMarks + 10 {
		raise(i, time.Hour)
	}
	if s.marks.Len() != maxMarks {
		t.Errorf("the store keeps %d marks", s.marks.Len())
	}
}
