package evidence_test

import (
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"stockgate/internal/common/number"
	"stockgate/internal/engine/internal/evidence"
)

// look returns row 0 as a write of some shape finds it.
func look(w evidence.Witness, shape string) (found evidence.View) {
	w.Examine(stock(0, 0), shape, func(view *evidence.View) evidence.Use {
		found = *view
		found.Reads = slices.Clone(view.Reads)
		return evidence.Use{}
	})
	return found
}

// unused has a value for each write to row 0 that may still come.
func unused(w evidence.Witness) (values []int64) {
	view := look(w, purchase)
	for _, read := range view.Unused() {
		values = append(values, slices.Repeat([]int64{int64(read.Value.Float())}, read.Count)...)
	}
	return values
}

func TestWhatWritesLeaveOfAPoolsReads(t *testing.T) {
	ten := evidence.Use{Values: []number.Number{number.Int(10)}}
	for name, test := range map[string]struct {
		writes []evidence.Use
		want   []int64
	}{
		"a write uses up one read":                 {[]evidence.Use{ten}, []int64{10, 9}},
		"it never uses up a read of another value": {[]evidence.Use{ten, ten, ten}, []int64{9}},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				w := pooled()
				for _, value := range []int64{10, 10, 9} {
					connect(w.Client).Saw(stock(0, value), 1)
				}
				for _, use := range test.writes {
					w.Examine(stock(0, 0), purchase, func(*evidence.View) evidence.Use { return use })
				}
				if got := unused(w); !slices.Equal(got, test.want) {
					t.Errorf("got %v, want %v", got, test.want)
				}
			})
		})
	}
}

func TestOldReadsOfABusyRowArePruned(t *testing.T) {
	for name, test := range map[string]struct {
		minutes int
		want    []int64
	}{
		"all count for a minute, though remember is shorter": {1, []int64{100, 99}},
		"then only the oldest does":                          {2, []int64{100}},
		"the oldest counts for 15 minutes":                   {15, []int64{100}},
		"then none does":                                     {16, nil},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				e := evidence.New(nil)
				app, other := connect(e.Client("app", counter, false)), connect(e.Client("other", counter, false))
				app.Saw(stock(0, 100), 1)
				app.Saw(stock(0, 99), 1)
				for range test.minutes {
					time.Sleep(time.Minute)
					for value := range int64(20) {
						other.Saw(stock(0, value), 1)
					}
				}
				if got := unused(app); !slices.Equal(got, test.want) {
					t.Errorf("got %v, want %v", got, test.want)
				}
			})
		})
	}
}

func TestARowKeeps2048ReadsWithTheOldestAndTheLatest(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := pooled()
		for value := range int64(2049) {
			w.Saw(stock(0, value), 1)
		}
		if got := unused(w); len(got) > 2048 || got[0] != 0 || got[len(got)-1] != 2048 {
			t.Errorf("got %d reads from %d to %d, want at most 2048, from 0 to 2048", len(got), got[0], got[len(got)-1])
		}
	})
}

func TestAForgottenRowCountsAsAHiddenRead(t *testing.T) {
	for name, test := range map[string]struct {
		pause     time.Duration
		otherRows int
	}{
		"it is forgotten after 15 minutes": {15*time.Minute + 1, 2000},
		// The table is bounded shard by shard, so it takes a margin to fill that of row 0 for certain.
		"it is forgotten past 50,000 rows": {time.Second, 62_000},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				e, readAt := evidence.New(nil), time.Now()
				app, other := connect(e.Client("app", counter, false)), connect(e.Client("other", counter, false))
				app.Saw(stock(0, 10), 1)
				time.Sleep(test.pause)
				for id := range test.otherRows {
					other.Saw(stock(id+1, 10), 1)
				}
				if got := look(app, purchase); len(got.Reads) != 0 || !got.HiddenAt.Equal(readAt) {
					t.Errorf("got %d reads and a hidden one at %v, want only a hidden one at %v", len(got.Reads), got.HiddenAt, readAt)
				}
			})
		})
	}
}
