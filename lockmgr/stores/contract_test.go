package stores_test

import (
	"cmp"
	"math/rand/v2"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"stockgate/internal/common/number"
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
	return p.expect(want)(p.store.Do(p.t.Context(), lockmgr.Acquire, p.key, p.owner))
}

func (p party) renew(want standing) lockmgr.State {
	p.t.Helper()
	return p.expect(want)(p.store.Do(p.t.Context(), lockmgr.Renew, p.key, p.owner))
}

func (p party) sees(want standing) lockmgr.State {
	p.t.Helper()
	return p.expect(want)(p.store.Do(p.t.Context(), lockmgr.Inspect, p.key, p.owner))
}

func (p party) release() {
	p.t.Helper()
	if _, err := p.store.Do(p.t.Context(), lockmgr.Release, p.key, p.owner); err != nil {
		p.t.Fatal(err)
	}
}

func (p party) nudge() {
	p.t.Helper()
	if _, err := p.store.Do(p.t.Context(), lockmgr.Nudge, p.key, p.owner); err != nil {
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
		return must[lockmgr.State](p.t)(p.store.Do(p.t.Context(), lockmgr.Inspect, p.key, p.owner)).Holder == lockmgr.Nobody
	})
}

func (p party) raise(text string, life time.Duration) {
	p.t.Helper()
	value, _ := number.Parse(text)
	if err := p.store.Raise(p.t.Context(), []lockmgr.Mark{{Key: p.key, Value: value, Life: life}}); err != nil {
		p.t.Fatal(err)
	}
}

func (p party) mark() number.Number {
	p.t.Helper()
	return must[[]number.Number](p.t)(p.store.Marks(p.t.Context(), []lockmgr.Key{p.key}))[0]
}

// hasMark takes "" for none.
func (p party) hasMark(want string) {
	p.t.Helper()
	if got := p.mark().String(); got != cmp.Or(want, "NULL") {
		p.t.Fatalf("the mark is %s, want %q", got, want)
	}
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
		must[lockmgr.State](a.t)(a.store.Do(a.t.Context(), lockmgr.Renew, a.key, a.withLease(20*time.Millisecond).owner))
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
					state, err := a.store.Do(t.Context(), lockmgr.Acquire, a.key, owner)
					if err == nil && state.Holder == lockmgr.Me {
						if inside.Add(1) != 1 {
							t.Error("two owners hold the lease")
						}
						_, err = a.store.Do(t.Context(), lockmgr.Renew, a.key, owner)
						inside.Add(-1)
					}
					if err == nil {
						_, err = a.store.Do(t.Context(), lockmgr.Release, a.key, owner)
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
	"a mark only rises": func(_ *testing.T, a, _, _ party) {
		a.hasMark("")
		const huge = "99999999999999999999999999999999999.99999999999999999999999999999"
		rising := []string{"-" + huge, "-10", "-9.5", "-9.25", "-0.1", "0", "0.000000000000000000000000000001", "9", "9.25", "9.5", "10",
			"9007199254740992", "9007199254740993", huge + "8", huge + "9"}
		for i, value := range rising {
			a.raise(value, time.Hour)
			a.hasMark(value)
			a.raise(rising[max(i-1, 0)], time.Hour)
			a.raise("", time.Hour)
			a.hasMark(value)
		}
	},
	"a mark lasts for its longest life": func(t *testing.T, a, b, c party) {
		b.key, c.key = lockmgr.KeyOf("extended"), lockmgr.KeyOf("brief")
		a.raise("1", time.Hour)
		a.raise("2", time.Microsecond)
		b.raise("5", time.Second)
		b.raise("4", time.Hour)
		c.raise("9", time.Second)
		locktest.Eventually(t, "the mark expires", func() bool { return c.mark().IsNull() })
		a.hasMark("2")
		b.hasMark("5")
		c.raise("-3", time.Hour)
		c.hasMark("-3")
	},
	"a mark and a lease share a key": func(_ *testing.T, a, _, _ party) {
		a.raise("7", time.Hour)
		a.acquire(mine)
		a.raise("8", time.Hour)
		a.sees(mine)
		a.release()
		a.hasMark("8")
	},
	"batches of marks race": func(t *testing.T, a, _, _ party) {
		const racers, rounds = 4, 3
		keys := make([]lockmgr.Key, lockmgr.MarkBatch)
		for i := range keys {
			keys[i] = lockmgr.KeyOf(strconv.Itoa(i))
		}
		keys[1] = keys[2]
		var running sync.WaitGroup
		for racer := range racers {
			running.Go(func() {
				for round := range rounds {
					var batch []lockmgr.Mark
					for _, i := range rand.Perm(len(keys) - 1) {
						batch = append(batch, lockmgr.Mark{Key: keys[i+1], Value: number.Int(int64((i+1)*100 + racer*rounds + round)), Life: time.Hour})
					}
					if err := a.store.Raise(t.Context(), batch); err != nil {
						t.Error(err)
					}
				}
			})
		}
		running.Wait()
		want := make([]number.Number, len(keys)) // the first has no mark
		for i := 1; i < len(keys); i++ {
			want[i] = number.Int(int64(max(i, 2)*100 + racers*rounds - 1))
		}
		if got, err := a.store.Marks(t.Context(), keys); err != nil || !slices.Equal(got, want) {
			t.Errorf("got %v and error %v", got, err)
		}
		if got, err := a.store.Marks(t.Context(), nil); len(got) > 0 || err != nil || a.store.Raise(t.Context(), nil) != nil {
			t.Errorf("an empty batch gave %v and error %v", got, err)
		}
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
