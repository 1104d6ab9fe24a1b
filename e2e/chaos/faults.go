package main

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"syscall"
	"time"

	"stockgate/e2e/chaos/books"
	"stockgate/internal/testbed/relay"
	"stockgate/lockmgr"
)

// fault breaks something, mends it, and says when it was back.
type fault struct {
	name   string
	inject injection
}

type injection func(ctx context.Context, s *stage, victim *node) (back time.Time, err error)

// blow is a fault with the index of the proxy that it is aimed at, if it is aimed at one.
type blow struct {
	fault
	victim int
}

// processFaults take turns at their two targets, so that a short run has a kill and a freeze at each.
func processFaults(round int) []fault {
	targets := []struct {
		name  string
		words []string
	}{{"that holds a lock", lockedRead}, {"between an order and its take", takeAfterOrder[round/2%2]}}
	kill, freeze := targets[round%2], targets[1-round%2]
	return []fault{
		{"kill -9 a proxy " + kill.name, killProxy(kill.words)},
		{"freeze a proxy " + freeze.name, freezeProxy(freeze.words)},
		{"crash the database", crashDatabase},
		{"switch over to the replica", switchOver},
	}
}

var storeFaults = map[string][]fault{
	"mysql":    {{"delete the lock table's rows", emptyStore}},
	"redis":    {{"flush Redis", emptyStore}, {"restart Redis", restartRedis}, {"hang Redis", hangRedis}},
	"sentinel": {{"fail over the Sentinel primary", failOver}},
}

// The words by which the relays know a statement.
var (
	commit      = []string{"COMMIT"}
	lockedRead  = []string{"SELECT qty", "FROM stock_lock"}
	loneWrite   = []string{"UPDATE stock_rewrite"}
	mergedWrite = []string{"UPDATE stock_rewrite", "IS NOT NULL"}
	claim       = []string{"INSERT INTO redemptions_"}
	autoWrite   = []string{"UPDATE stock_auto"}
	// These have the words for each shop that orders first.
	firstOrder     = [2][]string{{"INSERT INTO orders_declared"}, {"INSERT INTO orders_dedicated"}}
	takeAfterOrder = [2][]string{{"UPDATE stock_declared"}, {"UPDATE stock_dedicated"}}
)

func cutFaults() (faults []fault) {
	client := func(n *node) *relay.Relay { return n.front }
	backend := func(n *node) *relay.Relay { return n.back }
	for _, cut := range []struct {
		name  string
		leg   func(*node) *relay.Relay
		words []string
	}{
		{"cut a client at COMMIT", client, commit},
		{"cut a client at an autocommit write", client, loneWrite},
		{"cut a client at a voucher's INSERT", client, claim},
		{"cut a backend at a voucher's INSERT", backend, claim},
		{"cut a backend at COMMIT", backend, commit},
		{"cut a backend at an autocommit write", backend, loneWrite},
		{"cut a backend at a merged write", backend, mergedWrite},
		{"cut a backend at a write in auto mode", backend, autoWrite},
		{"cut a client at an order that comes first", client, firstOrder[0]},
		{"cut a backend at an order that comes first", backend, firstOrder[1]},
		{"cut a client at the take after an order", client, takeAfterOrder[1]},
		{"cut a backend at the take after an order", backend, takeAfterOrder[0]},
	} {
		for _, moment := range relay.Moments {
			faults = append(faults, fault{cut.name + ": " + string(moment), func(ctx context.Context, _ *stage, n *node) (time.Time, error) {
				return backNow(spring(ctx, cut.leg(n), relay.Trap{Words: cut.words, Cut: moment}))
			}})
		}
	}
	return faults
}

// dealer deals faults as from a shuffled pack, so that none repeats before all have had a turn.
type dealer struct {
	random *rand.Rand
	cuts   []fault // what is left of the pack, which all stages share
	rounds int     // counts the packs of process and store faults
}

// deal returns at least n faults, with each process and store fault among them.
func (d *dealer) deal(store string, n int) (blows []blow) {
	outages := func() []fault {
		d.rounds++
		return slices.Concat(processFaults(d.rounds), storeFaults[store])
	}
	pack := outages()
	for range max(len(pack), n/3) {
		blows = append(blows, d.draw(&pack, outages))
	}
	for len(blows) < n {
		blows = append(blows, d.draw(&d.cuts, cutFaults))
	}
	d.random.Shuffle(len(blows), func(i, j int) { blows[i], blows[j] = blows[j], blows[i] })
	return blows
}

func (d *dealer) draw(pack *[]fault, full func() []fault) blow {
	if len(*pack) == 0 {
		*pack = full()
	}
	i := d.random.IntN(len(*pack))
	drawn := (*pack)[i]
	*pack = slices.Delete(*pack, i, i+1)
	return blow{drawn, d.random.IntN(proxies)}
}

func backNow(err error) (time.Time, error) { return time.Now(), err }

func spring(ctx context.Context, r *relay.Relay, trap relay.Trap) error {
	select {
	case <-r.Set(trap):
		return nil
	case <-time.After(patience):
		return fmt.Errorf("no statement with %q came by", trap.Words)
	case <-ctx.Done():
		return ctx.Err()
	}
}

// killProxy strikes as the proxy sends on a statement for which it has the row's turn.
func killProxy(words []string) injection {
	return func(ctx context.Context, s *stage, n *node) (time.Time, error) {
		if err := spring(ctx, n.back, relay.Trap{Words: words, Do: n.proxy.Kill}); err != nil {
			return backNow(err)
		}
		s.kills = append(s.kills, books.Kill{Proxy: slices.Index(s.nodes, n), At: time.Now()})
		return backNow(s.startProxy(ctx, n))
	}
}

// freezeProxy strikes at the same point, so the proxy wakes past its lease, with stale values for its buyers.
func freezeProxy(words []string) injection {
	return func(ctx context.Context, _ *stage, n *node) (time.Time, error) {
		var frozen error
		if err := spring(ctx, n.back, relay.Trap{Words: words, Do: func() { frozen = n.proxy.Signal(syscall.SIGSTOP) }}); err != nil {
			return backNow(err)
		}
		sleep(ctx, lease+lease/4)
		return backNow(errors.Join(frozen, n.proxy.Signal(syscall.SIGCONT)))
	}
}

func crashDatabase(_ context.Context, s *stage, _ *node) (time.Time, error) {
	return backNow(s.pair.Primary().Restart())
}

// emptyStore takes the lease from under a section that has just begun.
func emptyStore(ctx context.Context, s *stage, n *node) (time.Time, error) {
	var emptied error
	if err := spring(ctx, n.back, relay.Trap{Words: lockedRead, Do: func() { emptied = s.deleteLeases(ctx) }}); err != nil {
		return backNow(err)
	}
	return backNow(emptied)
}

func restartRedis(ctx context.Context, s *stage, _ *node) (time.Time, error) {
	if err := s.redis.Crash(); err != nil {
		return backNow(err)
	}
	sleep(ctx, lease/4)
	return backNow(s.redis.Restart())
}

func hangRedis(ctx context.Context, s *stage, _ *node) (time.Time, error) {
	client := s.redisClient()
	defer client.Close()
	pid, err := strconv.Atoi(client.InfoMap(ctx, "server").Item("Server", "process_id"))
	if err != nil {
		return backNow(fmt.Errorf("find the process of Redis: %w", err))
	}
	if err := syscall.Kill(pid, syscall.SIGSTOP); err != nil {
		return backNow(err)
	}
	sleep(ctx, 2*lockmgr.StoreTimeout)
	return backNow(syscall.Kill(pid, syscall.SIGCONT))
}

func failOver(ctx context.Context, s *stage, _ *node) (time.Time, error) {
	return s.sentinel.FailOver(ctx)
}
