package request_test

import (
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"stockgate/internal/engine/internal/request"
	"stockgate/rules"
)

func TestTheOldestRowIsForgottenAndCountsAsAHiddenRead(t *testing.T) {
	for name, test := range map[string]struct{ ofOthers, kept int }{
		"a connection remembers 10,000 rows":         {0, 10_000},
		"it remembers no more once all have 100,000": {99_900, 100},
		"it may always remember 64":                  {100_000, 64},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) { readOneRowTooMany(t, test.ofOthers, test.kept) })
		})
	}
}

func readOneRowTooMany(t *testing.T, ofOthers, kept int) {
	var remembered atomic.Int64
	remembered.Store(int64(ofOthers))
	c, began := connect(&remembered), time.Now()
	for id := range kept {
		c.Read(rules.RowRead{Rule: rule, Row: row(id)}, request.PlainRead, false)
	}
	if oldest := c.Facts(row(0), false); !oldest.Unused() || !oldest.HiddenAt.IsZero() {
		t.Errorf("at the limit the oldest row is %+v, want it remembered", oldest)
	}

	time.Sleep(time.Millisecond)
	read(kept, 10)(c)
	if oldest := c.Facts(row(0), false); oldest.Unused() || !oldest.HiddenAt.Equal(began) {
		t.Errorf("past the limit the oldest row is %+v, want a hidden read at %v", oldest, began)
	}
	if next := c.Facts(row(1), false); !next.Unused() {
		t.Error("the next row is forgotten too")
	}

	c.Clear()
	if got := remembered.Load(); got != int64(ofOthers) {
		t.Errorf("after Clear all connections have %d rows, want %d", got, ofOthers)
	}
}
