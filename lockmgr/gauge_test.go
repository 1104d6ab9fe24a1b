package lockmgr_test

import (
	"slices"
	"testing"
	"time"

	"stockgate/internal/common/number"
	"stockgate/lockmgr"
)

func TestAGaugeHasTheGreatestOrLeastRecentValueOfAnyProxy(t *testing.T) {
	const life = time.Minute
	greatest, least := lockmgr.Gauge{Subject: "tea", Life: life}, lockmgr.Gauge{Subject: "tea", Life: life, Least: true}
	unused := lockmgr.Gauge{Subject: "jam", Life: life, Least: true}
	for name, test := range map[string]struct {
		first, second int64
		between       time.Duration
		// The gauges are read just after the second value is given.
		greatest, least int64
	}{
		"both values count":                  {3, 7, 0, 7, 3},
		"so do values below zero":            {-3, -7, 0, -3, -7},
		"a great value counts for its life":  {7, 3, life, 7, 3},
		"a small value counts for its life":  {3, 7, life, 7, 3},
		"no value counts for twice its life": {7, 3, 2 * life, 3, 3},
	} {
		t.Run(name, func(t *testing.T) {
			withProxies(t, func(t *testing.T, a, b, c proxy) {
				a.Give(number.Int(test.first), true, greatest, least)
				time.Sleep(test.between)
				b.Give(number.Int(test.second), true, greatest, least)
				want := []number.Number{number.Int(test.greatest), number.Int(test.least), {}}
				if got := c.Gauges(greatest, least, unused); !slices.Equal(got, want) {
					t.Errorf("got %v, want %v", got, want)
				}
			})
		})
	}
}
