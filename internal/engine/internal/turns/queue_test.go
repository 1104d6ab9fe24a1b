package turns_test

import (
	"slices"
	"sync"
	"testing"
	"time"

	"stockgate/internal/common/number"
	"stockgate/internal/engine/internal/turns"
	"stockgate/rules"
)

func TestWhoWaitsInASale(t *testing.T) {
	const sale = 500 * time.Millisecond
	for name, test := range map[string]struct {
		mode rules.Mode
		left int64
		want []outcome
	}{
		"lock serves one at a time, in order of arrival": {rules.Lock, 100, []outcome{{100, 0, ""}, {99, sale, ""}, {98, 2 * sale, ""}, {97, 3 * sale, ""}}},
		"auto lets all in while the row is ample":        {rules.Auto, 100, []outcome{{100, 0, ""}, {100, 0, ""}, {100, 0, ""}}},
		"a scarce row lets in all but its last unit":     {rules.Auto, 3, []outcome{{3, 0, ""}, {3, 0, ""}, {1, sale, ""}}},
		"the last unit goes to a sole reader, the first": {rules.Auto, 2, []outcome{{2, 0, ""}, {1, sale, ""}, {0, 2 * sale, ""}, {0, 2 * sale, ""}}},
		"nobody waits for a row that is sold out":        {rules.Auto, 0, []outcome{{0, 0, ""}, {0, 0, ""}}},
		"rewrite takes no turns":                         {rules.Rewrite, 1, []outcome{{1, 0, ""}, {1, 0, ""}}},
	} {
		t.Run(name, func(t *testing.T) {
			inShop(t, test.mode, test.left, func(t *testing.T, s *shop) {
				if got := s.sell(len(test.want), sale); !slices.Equal(got, test.want) {
					t.Errorf("got %+v, want %+v", got, test.want)
				}
			})
		})
	}
}

func TestHowLongAReaderWaitsBehindAnOpenWrite(t *testing.T) {
	for name, test := range map[string]struct {
		mode        rules.Mode
		txn         turns.Txn
		lockingRead bool
		want        outcome
	}{
		"auto goes ahead after 0.85 × hold with no sale": {mode: rules.Auto, want: outcome{1, patience, "wait"}},
		"lock goes ahead after wait":                     {mode: rules.Lock, want: outcome{1, wait, "wait"}},
		"one that may hold row locks waits at most hold": {mode: rules.Lock, txn: turns.Txn{Open: true, HoldsLocks: true}, want: outcome{1, hold, "cycle"}},
		"a locking read does not wait":                   {mode: rules.Auto, lockingRead: true, want: outcome{Saw: 1}},
		"a read from an older snapshot does not wait":    {mode: rules.Auto, txn: turns.Txn{Open: true, Repeatable: true, HasRead: true}, want: outcome{Saw: 1}},
	} {
		t.Run(name, func(t *testing.T) {
			inShop(t, test.mode, 1, func(t *testing.T, s *shop) {
				first, next := s.buyer(), s.buyer()
				first.read()
				first.take()
				next.txn, next.query.OwnLock = test.txn, test.lockingRead
				next.mustRead(t, test.want)
			})
		})
	}
}

// Each arrival looks at the whole queue, so this is slow under the race detector. A rule with no step halves that.
func TestAReadGoesAheadOnce2000WaitForItsRow(t *testing.T) {
	inShop(t, rules.Auto, 1, func(t *testing.T, s *shop) {
		s.rule.Step = number.Number{}
		s.buyer().read()
		var all sync.WaitGroup
		for range 2000 {
			all.Go(func() { s.buyer().read() })
		}
		if got := s.waiting(); got != 2000 {
			t.Errorf("%d wait, want 2000", got)
		}
		s.buyer().mustRead(t, outcome{1, 0, "queue_full"})

		s.left.Store(100_000)
		s.Learn(s.row(), time.Now())
		if got := s.waiting(); got != 0 {
			t.Errorf("%d still wait after a restock", got)
		}
		all.Wait()
	})
}

func TestATurnWhoseLeaseIsLostHoldsNobodyUp(t *testing.T) {
	inShop(t, rules.Lock, 5, func(t *testing.T, s *shop) {
		first := s.buyer()
		first.read()
		commit := first.take()
		s.store.forgets.Store(true)
		if got := s.buyer().read(); got.Waited < lease/3 || got.Waited > lease || got.Unlocked != "" {
			t.Errorf("got %+v, want a turn between the lease's renewal and its end", got)
		}
		commit()
		if turn := <-first.ended; !turn.LeaseLost || !turn.Wrote {
			t.Errorf("the first turn ended as %+v, want a write and a lost lease", turn)
		}
	})
}

func TestAPoolsLastFreeConnectionDoesNotQueue(t *testing.T) {
	for mode, unlocked := range map[rules.Mode]string{rules.Auto: "", rules.Lock: "cycle"} {
		t.Run(string(mode), func(t *testing.T) {
			inShop(t, mode, 2, func(t *testing.T, s *shop) {
				var pool turns.Pool
				connect := func() *buyer {
					b := s.buyer()
					b.holder.Pool = func(rules.RowRead) *turns.Pool { return &pool }
					pool.Free.Add(1)
					return b
				}
				first, second := connect(), connect()
				first.mustRead(t, outcome{Saw: 2})
				second.take()() // which shows that the pool lends its connections
				first.mustRead(t, outcome{Saw: 1})

				var waiter sync.WaitGroup
				waiter.Go(func() { second.mustRead(t, outcome{Saw: 0}) })
				if got := s.waiting(); got != 1 {
					t.Errorf("%d readers wait, want 1", got)
				}
				first.mustRead(t, outcome{Saw: 1, Unlocked: unlocked})
				first.take()()
				waiter.Wait()
			})
		})
	}
}
