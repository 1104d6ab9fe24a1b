package stores_test

import (
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"stockgate/internal/testbed"
	"stockgate/lockmgr"
	"stockgate/lockmgr/internal/locktest"
)

// party is one owner's hold on one key, straight on the store.
type party struct {
	t     *testing.T
	store lockmgr.Store
	key   lockmgr.Key
	owner lockmgr.Owner
}

// standing is the part of a State that the contract fixes exactly.
type standing struct {
	holder            lockmgr.Holder
	inLine, contended bool
}

var (
	free      = standing{holder: lockmgr.Nobody}
	mine      = standing{holder: lockmgr.Me}
	contended = standing{holder: lockmgr.Me, contended: true}
	taken     = standing{holder: lockmgr.Other}
	waiting   = standing{holder: lockmgr.Other, inLine: true}
	inCrowd   = standing{holder: lockmgr.Other, inLine: true, contended: true}
	bystander = standing{holder: lockmgr.Other, contended: true}
)

func (p party) expect(want standing) func(lockmgr.State, error) lockmgr.State {
	return func(state lockmgr.State, err error) lockmgr.State {
		p.t.Helper()
		if got := (standing{state.Holder, state.InLine, state.Contended}); err != nil || got != want {
			p.t.Fatalf("got %+v and error %v, want %+v", got, err, want)
		}
		return state
	}
}

func (p party) acquire(want standing) lockmgr.State {
	p.t.Helper()
	return p.expect(want)(p.store.Acquire(p.t.Context(), p.key, p.owner))
}

func (p party) renew(want standing) lockmgr.State {
	p.t.Helper()
	return p.expect(want)(p.store.Renew(p.t.Context(), p.key, p.owner))
}

func (p party) sees(want standing) lockmgr.State {
	p.t.Helper()
	return p.expect(want)(p.store.Inspect(p.t.Context(), p.key, p.owner))
}

func (p party) release() {
	p.t.Helper()
	if err := p.store.Release(p.t.Context(), p.key, p.owner); err != nil {
		p.t.Fatal(err)
	}
}

func (p party) nudge() {
	p.t.Helper()
	if err := p.store.Nudge(p.t.Context(), p.key); err != nil {
		p.t.Fatal(err)
	}
}

func (p party) withLease(lease time.Duration) party {
	p.owner.Lease = lease
	return p
}

func (p party) awaitExpiry() {
	p.t.Helper()
	locktest.Eventually(p.t, "the lease expires", func() bool {
		return must[lockmgr.State](p.t)(p.store.Inspect(p.t.Context(), p.key, p.owner)).Holder == lockmgr.Nobody
	})
}

var contract = map[string]func(t *testing.T, a, b, c party){
	"one owner at a time": func(t *testing.T, a, b, _ party) {
		a.sees(free)
		if ttl := a.acquire(mine).TTL; ttl > time.Hour || ttl < 59*time.Minute {
			t.Errorf("a lease of an hour lasts %v", ttl)
		}
		a.acquire(mine)
		b.sees(taken)
		b.key = lockmgr.KeyOf(testbed.Name("other"))
		b.acquire(mine)
		a.release()
		a.release()
		a.sees(free)
		b.sees(mine)
	},
	"only the owner renews and releases": func(t *testing.T, a, b, _ party) {
		b.renew(free)
		a.withLease(time.Minute).acquire(mine)
		b.release()
		if ttl := b.renew(taken).TTL; ttl > time.Minute {
			t.Errorf("another owner extended the lease to %v", ttl)
		}
		if ttl := a.renew(mine).TTL; ttl <= time.Minute {
			t.Errorf("the renewed lease lasts %v", ttl)
		}
	},
	"the lease passes down the line": func(t *testing.T, a, b, c party) {
		a.acquire(mine)
		b.acquire(waiting)
		c.acquire(inCrowd)
		b.acquire(inCrowd) // keeps its place
		a.sees(contended)
		a.release()
		if ttl := b.sees(contended).TTL; ttl > a.owner.Offer() {
			t.Errorf("the offer lasts %v", ttl)
		}
		b.renew(contended)
		a.acquire(inCrowd)
		b.release()
		c.acquire(contended)
		b.sees(bystander)
		c.release()
		a.sees(mine)
		a.release()
		a.sees(free)
	},
	"a waiter leaves the line": func(_ *testing.T, a, b, c party) {
		a.acquire(mine)
		b.acquire(waiting)
		c.acquire(inCrowd)
		b.release()
		c.sees(waiting)
		c.release()
		a.sees(mine)
		a.release()
		a.sees(free)
	},
	"an expired lease is taken over": func(_ *testing.T, a, b, _ party) {
		a.acquire(mine)
		b.acquire(waiting)
		must[lockmgr.State](a.t)(a.store.Renew(a.t.Context(), a.key, a.withLease(20*time.Millisecond).owner))
		b.awaitExpiry()
		a.renew(free)
		b.acquire(mine)
		a.renew(taken)
		a.release()
		b.sees(mine)
	},
	"an offer to a dead owner expires": func(_ *testing.T, a, b, c party) {
		a.acquire(mine)
		b.acquire(waiting)
		c.acquire(inCrowd)
		a.withLease(20 * time.Millisecond).release()
		c.awaitExpiry()
		c.acquire(mine)
	},
	"asks outlast the asker": func(t *testing.T, a, b, _ party) {
		b.nudge()
		b.sees(free)
		first := a.acquire(mine).Asks
		b.nudge()
		nudged := a.sees(mine).Asks
		b.acquire(waiting)
		b.release()
		asked := a.renew(mine).Asks
		if first == nudged || nudged == asked || asked != a.renew(mine).Asks {
			t.Errorf("the asks went %d, %d, %d", first, nudged, asked)
		}
	},
	"racers have one winner and leave nothing": func(t *testing.T, a, _, _ party) {
		var inside atomic.Int64
		var racers sync.WaitGroup
		for range 6 {
			owner := lockmgr.NewOwner("racer", time.Hour)
			racers.Go(func() {
				for range 25 {
					state, err := a.store.Acquire(t.Context(), a.key, owner)
					if err == nil && state.Holder == lockmgr.Me {
						if inside.Add(1) != 1 {
							t.Error("two owners hold the lease")
						}
						_, err = a.store.Renew(t.Context(), a.key, owner)
						inside.Add(-1)
					}
					if err == nil {
						err = a.store.Release(t.Context(), a.key, owner)
					}
					if err != nil {
						t.Error(err)
					}
				}
			})
		}
		racers.Wait()
		a.sees(free)
	},
	"check passes": func(t *testing.T, a, _, _ party) {
		if err := a.store.Check(t.Context()); err != nil {
			t.Error(err)
		}
	},
}

func TestContract(t *testing.T) {
	onAllStores(t, func(t *testing.T, s site) {
		store := s.open(s.addr)
		defer store.Close()
		for name, test := range contract {
			t.Run(name, func(t *testing.T) {
				next := func(host string) party {
					return party{t, store, lockmgr.KeyOf(name), lockmgr.NewOwner(host, time.Hour)}
				}
				test(t, next("web-1"), next("web-1"), next("bob's läptop @ home"))
			})
		}
	})
}
