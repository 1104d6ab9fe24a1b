package turns_test

import (
	"testing"
	"time"

	"stockgate/internal/common/audit"
	"stockgate/internal/common/number"
	"stockgate/internal/engine/internal/turns"
	"stockgate/rules"
)

func TestARowIsAmpleAboveOneThreshold(t *testing.T) {
	for name, test := range map[string]struct {
		step, lastSale number.Number
		readers        int
		peer           bool
		threshold      int64
	}{
		"alone it is 8 takes":                        {step: number.Int(-1), threshold: 8},
		"each reader adds 4":                         {step: number.Int(-1), readers: 3, threshold: 8 + 4*3},
		"with a peer it is 100 takes":                {step: number.Int(-1), peer: true, threshold: 100},
		"with a peer each reader adds 8":             {step: number.Int(-1), peer: true, readers: 3, threshold: 100 + 8*3},
		"a take is one step":                         {step: number.Int(-2), readers: 1, threshold: 2 * (8 + 4)},
		"without step it is the largest recent sale": {lastSale: number.Int(-5), readers: 1, threshold: 5 * (8 + 4)},
	} {
		t.Run(name, func(t *testing.T) {
			inShop(t, rules.Auto, 1000, func(t *testing.T, s *shop) {
				s.rule.Step = test.step
				if test.peer {
					s.startProxy(t)
				}
				s.Committed(s.row(), turns.Take{}, test.lastSale)
				for range test.readers {
					s.buyer().read()
				}
				labelAt := func(left int64) audit.Room {
					s.left.Store(left)
					time.Sleep(roundTrip)
					s.Learn(s.row(), time.Now())
					return s.Label(s.row())
				}
				if above, at := labelAt(test.threshold+1), labelAt(test.threshold); above != audit.Ample || at != audit.Scarce {
					t.Errorf("it is %q above %d and %q at that, want ample and scarce", above, test.threshold, at)
				}
			})
		})
	}
}
