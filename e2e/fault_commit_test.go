package e2e

import (
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"stockgate/internal/common/audit"
	"stockgate/internal/testbed"
	"stockgate/internal/testbed/relay"
)

// faultEachCut runs test for the two cuts that look alike to the proxy. The statement ran only in the second.
func faultEachCut(t *testing.T, test func(t *testing.T, db *testbed.Database, cut relay.Moment)) {
	testbed.Each(t, func(t *testing.T, db *testbed.Database) {
		t.Parallel()
		for _, cut := range []relay.Moment{relay.Before, relay.Unanswered} {
			t.Run(string(cut), func(t *testing.T) { test(t, db, cut) })
		}
	})
}

// relayedProxy starts a proxy with a relay between it and the database.
func (s *faultShop) relayedProxy() (*testbed.Proxy, *relay.Relay) {
	backend := relay.For(s.t, s.config.Database.Addr)
	s.config.Backend = backend.Addr
	return s.proxy(), backend
}

func TestFaultUnknownCommit(t *testing.T) {
	t.Parallel()
	faultEachCut(t, func(t *testing.T, db *testbed.Database, cut relay.Moment) {
		for _, mode := range []string{"auto", "lock", "optimistic", "rewrite"} {
			shop := newFaultShop(t, db, mode)
			proxy, backend := shop.relayedProxy()

			inTransaction := shop.buyer(proxy)
			must(t, inTransaction.exec("BEGIN"))
			inTransaction.buy(1)
			backend.Set(relay.Trap{Words: []string{"COMMIT"}, Cut: cut})
			if inTransaction.exec("COMMIT") == nil {
				t.Errorf("%s: a COMMIT with no answer was reported as a success", mode)
			}
			alone := shop.buyer(proxy)
			qty := alone.read()
			backend.Set(relay.Trap{Words: []string{"UPDATE stock"}, Cut: cut})
			if alone.write(qty-1) == nil {
				t.Errorf("%s: a write with no answer was reported as a success", mode)
			}
			shop.buyer(proxy).buy(1) // neither has kept its lock

			faultWantBooks(t, shop, proxy, cut, 1, 2)
		}
	})
}

// The app cannot tell these two cuts apart, but the audit log must agree with the database.
func TestFaultClientCutAtCommit(t *testing.T) {
	faultEachMode(t, []string{"auto", "lock"}, faultClientCutAtCommit)
}

func faultClientCutAtCommit(t *testing.T, mode string) {
	testbed.Each(t, func(t *testing.T, db *testbed.Database) {
		for cut, want := range map[relay.Moment]struct {
			outcome audit.Outcome
			taken   int
		}{relay.Before: {audit.RolledBack, 0}, relay.Unanswered: {audit.Committed, 1}} {
			shop := newFaultShop(t, db, mode)
			proxy := shop.proxy()
			front := relay.For(t, proxy.Addr)
			alice := shop.buyerAt(front.Addr)
			must(t, alice.exec("BEGIN"))
			alice.buy(1)
			front.Set(relay.Trap{Words: []string{"COMMIT"}, Cut: cut})
			if alice.exec("COMMIT") == nil {
				t.Errorf("%s: the COMMIT was answered", cut)
			}
			if records := faultRecords(t, proxy, faultOutcome(want.outcome)); len(records) != 1 || shop.taken() != want.taken {
				t.Errorf("%s: took %d, and the records are %+v; want %+v", cut, shop.taken(), records, want)
			}
		}
	})
}

// faultWantBooks stops the proxy first, so that a late retry would be counted too.
func faultWantBooks(t *testing.T, shop *faultShop, proxy *testbed.Proxy, cut relay.Moment, acknowledged, unknown int) {
	t.Helper()
	for outcome, want := range map[audit.Outcome]int{audit.Committed: acknowledged, audit.Unknown: unknown} {
		if got := faultRecords(t, proxy, faultOutcome(outcome)); len(got) != want {
			t.Errorf("want %d records that are %s, got %+v", want, outcome, got)
		}
	}
	want := acknowledged
	if cut == relay.Unanswered {
		want += unknown
	}
	if taken := shop.taken(); taken != want {
		t.Errorf("took %d, want %d: %d were acknowledged and %d unknown", taken, want, acknowledged, unknown)
	}
}

func TestFaultUnknownMergedWrite(t *testing.T) {
	faultEachMode(t, []string{"auto", "rewrite"}, faultUnknownMergedWrite)
}

func faultUnknownMergedWrite(t *testing.T, mode string) {
	faultEachCut(t, func(t *testing.T, db *testbed.Database, cut relay.Moment) {
		shop := newFaultShop(t, db, mode)
		proxy, backend := shop.relayedProxy()
		buyers := make([]*faultBuyer, 9)
		for i := range buyers {
			buyers[i] = shop.buyer(proxy)
			must(t, buyers[i].exec(faultTake)) // from now on its writes need no other statement
		}

		// The first write is held in flight, so the others queue behind it as one batch.
		var failed atomic.Int64
		var buying sync.WaitGroup
		take := func(b *faultBuyer) {
			if b.exec(faultTake) != nil {
				failed.Add(1)
			}
		}
		backend.Set(relay.Trap{Words: []string{"UPDATE stock"}, Do: func() {
			for _, b := range buyers[1:] {
				buying.Go(func() { take(b) })
			}
			time.Sleep(500 * time.Millisecond) // nothing outside shows that a write has queued
			backend.Set(relay.Trap{Words: []string{"UPDATE stock"}, Cut: cut})
		}})
		must(t, buyers[0].exec(faultTake))
		buying.Wait()

		// A straggler may miss the batch. The books then tell whether each was told the truth.
		unknown := int(failed.Load())
		if unknown < 2 {
			t.Errorf("one statement was cut and %d buyers failed, want the whole batch", unknown)
		}
		faultWantBooks(t, shop, proxy, cut, 2*len(buyers)-unknown, unknown)
	})
}
