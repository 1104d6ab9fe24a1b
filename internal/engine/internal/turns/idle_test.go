package turns_test

import (
	"testing"
	"time"

	"stockgate/internal/engine/internal/turns"
	"stockgate/rules"
)

func TestWhenATurnWithNoWriteEnds(t *testing.T) {
	const gap = 400 * time.Millisecond
	for name, test := range map[string]struct {
		mode rules.Mode
		// commands is how many the holder sends after its read, a gap apart.
		commands int
		want     time.Duration
		why      turns.Reason
	}{
		"auto ends it after 0.85 × hold":          {rules.Auto, 0, patience, turns.Idle},
		"in auto, other commands do not renew it": {rules.Auto, 2, patience, turns.Idle},
		"lock ends it once idle for hold":         {rules.Lock, 2, 2*gap + hold, turns.Idle},
		"lock ends a busy one after wait":         {rules.Lock, 24, wait, turns.Waited},
	} {
		t.Run(name, func(t *testing.T) {
			inShop(t, test.mode, 1, func(t *testing.T, s *shop) {
				b := s.buyer()
				b.read()
				for range test.commands {
					time.Sleep(gap)
					b.holder.BeginCommand()
					b.holder.EndCommand()
				}
				turn := <-b.ended
				if held := time.Since(turn.Start).Round(time.Millisecond); held != test.want || turn.Reason != test.why {
					t.Errorf("it ended after %v as %q, want %v and %q", held, turn.Reason, test.want, test.why)
				}
			})
		})
	}
}

func TestAPageThatKeepsReadingLosesItsTurn(t *testing.T) {
	inShop(t, rules.Lock, 1, func(t *testing.T, s *shop) {
		page := s.buyer()
		for range 16 {
			page.read()
		}
		if !page.holder.HasTurn() {
			t.Fatal("16 reads have ended the turn")
		}
		page.read()
		if turn := <-page.ended; turn.Reason != turns.Browsing {
			t.Errorf("the turn ended as %q, want browsing", turn.Reason)
		}
	})
}

func TestBrowsing(t *testing.T) {
	for name, test := range map[string]struct {
		views, sales int
		alwaysLock   bool
		browsing     bool
	}{
		"after two reads with no write, the statement still waits": {views: 2},
		"after three it stops waiting":                             {views: 3, browsing: true},
		"a write subtracts two":                                    {views: 4, sales: 1},
		"two writes leave the highest score too high":              {views: 50, sales: 2, browsing: true},
		"three bring the queue back, since the score stops at 8":   {views: 50, sales: 3},
		"with lock_reads: always it never stops waiting":           {views: 50, alwaysLock: true},
	} {
		t.Run(name, func(t *testing.T) {
			inShop(t, rules.Lock, 10, func(t *testing.T, s *shop) {
				s.rule.AlwaysLock = test.alwaysLock
				for range test.views {
					page := s.buyer()
					page.read()
					page.holder.Release()
				}
				for range test.sales {
					s.buyer().take()()
				}
				checkout := s.buyer()
				checkout.query.Shape = "SELECT qty, price"
				checkout.mustRead(t, outcome{Saw: s.left.Load()})

				want := outcome{Saw: s.left.Load(), Waited: hold}
				if test.browsing {
					want.Waited, want.Unlocked = 0, "browsing"
				}
				s.buyer().mustRead(t, want)
			})
		})
	}
}
