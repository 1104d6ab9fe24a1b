package turns_test

import (
	"strconv"
	"sync"
	"testing"
	"time"

	"stockgate/internal/common/audit"
	"stockgate/internal/common/number"
	"stockgate/internal/engine/internal/turns"
	"stockgate/lockmgr"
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

func TestWhichReadsCallTheStore(t *testing.T) {
	for name, test := range map[string]struct {
		left, readers int64
		// sale is what has happened to the row before, and pause how long ago.
		sale   func(*shop)
		pause  time.Duration
		leases bool
	}{
		"not on a row that nobody buys":           {left: 9, readers: 1},
		"nor two readers at once":                 {left: 20, readers: 2},
		"a third does":                            {left: 20, readers: 3, leases: true},
		"so does a reader of the last units":      {left: 8, readers: 1, leases: true},
		"and one just after a sale":               {left: 20, readers: 1, sale: sellHere, leases: true},
		"but not once that is over":               {left: 20, readers: 1, sale: sellHere, pause: hold + 1},
		"one who sees another proxy selling does": {left: 20, readers: 1, sale: sellElsewhere, leases: true},
		"unless that may have been long ago":      {left: 20, readers: 1, sale: sellElsewhere, pause: hold + 1},
	} {
		t.Run(name, func(t *testing.T) {
			inShop(t, rules.Auto, test.left, func(t *testing.T, s *shop) {
				s.startProxy(t)
				if test.sale != nil {
					test.sale(s)
				}
				time.Sleep(test.pause)
				for range test.readers {
					s.buyer().read()
				}
				if leased := s.store.leased.Load(); leased != test.leases {
					t.Errorf("leased: %v, want %v", leased, test.leases)
				}
			})
		})
	}
}

func sellHere(s *shop) { s.buyer().take()() }

func sellElsewhere(s *shop) {
	s.Learn(s.row(), time.Now())
	s.left.Add(-1)
}

func TestASaleThatBeginsOnFourProxiesAtOnceTurnsLateBuyersAway(t *testing.T) {
	const units, proxies, buyers = 30, 4, 20
	inShop(t, rules.Auto, units, func(t *testing.T, s *shop) {
		queues := []*turns.Queues{s.Queues}
		for len(queues) < proxies {
			locks := s.startProxy(t)
			queues = append(queues, turns.New(func() *lockmgr.Manager { return locks }, nil))
		}
		var all sync.WaitGroup
		for i := range proxies * buyers {
			b := s.buyer()
			b.holder.Queues = queues[i%proxies]
			all.Go(func() {
				if b.read().Saw > 0 {
					time.Sleep(time.Duration(10+i%proxies*10) * time.Millisecond)
					b.take()()
				}
			})
			s.waiting()
		}
		all.Wait()
		if left := s.left.Load(); left != 0 {
			t.Errorf("%d are left, so the buyers who saw a unit were not %d", left, units)
		}
	})
}

func TestAConnectionThatReadsRowAfterRowIsBrowsing(t *testing.T) {
	inShop(t, rules.Auto, 1, func(t *testing.T, s *shop) {
		looker := s.buyer()
		for id := range rules.FewRows + 3 {
			other := rules.RowRead{Rule: s.rule, Row: rules.Row{Counter: "qty", Key: rules.NewKey("other", strconv.Itoa(id))}, Room: 1000}
			read := looker.holder.Read(looker.query)
			read.Sending()
			_, _ = read.Queue([]rules.RowRead{other}) // an ample row has no wait to cut short
			read.End([]rules.RowRead{other})
		}
		looker.mustRead(t, outcome{Saw: 1, Unlocked: "browsing"})
	})
}
