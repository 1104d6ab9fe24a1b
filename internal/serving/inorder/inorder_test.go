package inorder_test

import (
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"stockgate/internal/serving/inorder"
)

func TestWhenWritesThatArriveTogetherBegin(t *testing.T) {
	const timeout, short = time.Second, 100 * time.Millisecond
	for name, test := range map[string]struct {
		rows  []string
		lasts time.Duration
		want  []time.Duration
	}{
		"writes to one row run one by one":     {[]string{"tea", "tea", "tea"}, short, []time.Duration{0, short, 2 * short}},
		"writes to different rows do not wait": {[]string{"tea", "jam"}, short, []time.Duration{0, 0}},
		"writes with no name do not wait":      {[]string{"", ""}, short, []time.Duration{0, 0}},
		"a write goes on after the timeout":    {[]string{"tea", "tea"}, time.Minute, []time.Duration{0, timeout}},
		"the timeout covers all those ahead":   {[]string{"tea", "tea", "tea"}, 7 * short, []time.Duration{0, 7 * short, timeout}},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				var writes inorder.Writes
				var all sync.WaitGroup
				arrived, got := time.Now(), make([]time.Duration, len(test.rows))
				for i, row := range test.rows {
					all.Go(func() {
						end := writes.Begin(row, timeout)
						got[i] = time.Since(arrived)
						time.Sleep(test.lasts)
						end()
					})
				}
				all.Wait()
				slices.Sort(got)
				if !slices.Equal(got, test.want) {
					t.Errorf("got %v, want %v", got, test.want)
				}
			})
		})
	}
}
