package e2e

import (
	"net"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"stockgate/e2e/chaos/sentinel"
	"stockgate/internal/common/audit"
	"stockgate/internal/testbed"
	"stockgate/internal/testbed/relay"
)

const (
	faultStoreFailed = "the lock store failed"
	faultStoreBack   = "the lock store is back"
)

// faultOutages each give the shop a store, and return how to break and mend it.
var faultOutages = map[string]func(s *faultShop) (spoil, mend func()){
	"redis is down": func(s *faultShop) (spoil, mend func()) {
		server := testbed.RedisFor(s.t)
		s.config.Store, s.config.RedisURL = "redis", server.URL()
		return func() { must(s.t, server.Crash()) }, func() { must(s.t, server.Restart()) }
	},
	"redis hangs": func(s *faultShop) (spoil, mend func()) {
		between := relay.For(s.t, testbed.SharedRedis(s.t).Addr)
		s.config.Store, s.config.RedisURL = "redis", "redis://"+between.Addr
		var resume func()
		return func() { resume = between.Hang(); s.t.Cleanup(resume) }, func() { resume() }
	},
	"the table refuses": func(s *faultShop) (spoil, mend func()) {
		alter := "ALTER TABLE " + s.lockTable() + " RENAME COLUMN "
		return func() { faultExec(s.t, s.direct, alter+"owner TO spoilt") }, func() { faultExec(s.t, s.direct, alter+"spoilt TO owner") }
	},
	"the table hangs": func(s *faultShop) (spoil, mend func()) {
		db, table := s.config.Database, s.lockTable()
		backup := testbed.Open(s.t, db.DSN(db.Addr, "", ""))
		return func() { faultExec(s.t, backup, "LOCK TABLES "+table+" WRITE") }, func() { must(s.t, backup.Close()) }
	},
}

// lockTable has a proxy make the table, and returns its name.
func (s *faultShop) lockTable() string {
	maker := s.proxy()
	s.buyer(maker).buy(1)
	must(s.t, maker.Stop())
	return s.config.Database.LockTable(s.t)
}

func TestFaultStoreOutage(t *testing.T) {
	t.Parallel()
	for name, outage := range faultOutages {
		// The servers take one case each, since the moment and the server do not interact.
		for i, when := range []string{"at start", "later"} {
			t.Run(name+" "+when, func(t *testing.T) {
				t.Parallel()
				shop := newFaultShop(t, testbed.Databases(t)[i], "lock")
				spoil, mend := outage(shop)
				if when == "at start" {
					spoil()
				}
				proxy := shop.proxy()
				alice, bob := shop.buyer(proxy), shop.buyer(proxy)
				if when == "later" {
					faultWantTurns(t, alice, bob)
					spoil()
				}

				// With a time-out for each read, these would outlast the buyer's patience.
				alice.buy(2 * int(patience/time.Second))
				faultAwaitLog(t, proxy, faultStoreFailed)
				qty := alice.read()
				bob.buy(1)
				faultWantConflict(t, alice.write(qty-1))
				if faultMetric(t, proxy, "store_up") != 0 || faultMetric(t, proxy, "store_errors_total") == 0 ||
					faultMetric(t, proxy, `unlocked_reads_total{reason="store_down"`) < 2 {
					t.Error("the metrics do not show the outage")
				}

				mend()
				faultAwaitLog(t, proxy, faultStoreBack)
				faultWantTurns(t, bob, shop.buyer(proxy))
				if log := proxy.Log(); strings.Count(log, faultStoreFailed) != 1 || strings.Count(log, faultStoreBack) != 1 {
					t.Error("want the failure and the recovery logged once each")
				}
			})
		}
	}
}

// In auto mode a proxy without its store acts as if it were alone.
func TestFaultStoreOutageKeepsTurnsWithinAProxy(t *testing.T) {
	t.Parallel()
	for name, outage := range faultOutages {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			shop := newFaultShop(t, testbed.Databases(t)[0], "auto")
			spoil, mend := outage(shop)
			faultExec(t, shop.direct, "UPDATE stock SET qty = 5")
			first, second := shop.proxy(), shop.proxy()
			alice, amy, bob := shop.buyer(first), shop.buyer(first), shop.buyer(second)
			faultAwaitPeers(t, first, second)

			spoil()
			faultAwaitLog(t, first, faultStoreFailed)
			faultAwaitLog(t, second, faultStoreFailed)
			faultWantTurns(t, alice, amy)
			bob.buy(2)
			last := alice.read()
			bob.buy(1)
			wantRefusal(t, alice.write(last-1), 1644)

			mend()
			faultAwaitPeers(t, first, second)
			faultExec(t, shop.direct, "UPDATE stock SET qty = 2")
			faultWantTurns(t, shop.buyer(second), shop.buyer(first))
		})
	}
}

func faultAwaitPeers(t *testing.T, proxies ...*testbed.Proxy) {
	t.Helper()
	for _, proxy := range proxies {
		eventually(t, patience, "the proxy has peers", func() bool {
			_, page := adminGet(t, proxy, "/metrics")
			return strings.Contains(page, "\nstockgate_has_peers 1\n")
		})
	}
}

// faultEachStore runs test on the lock table of each server, and on a Redis of its own.
func faultEachStore(t *testing.T, mode string, test func(t *testing.T, shop *faultShop, deleteLeases func())) {
	testbed.Each(t, func(t *testing.T, db *testbed.Database) {
		t.Parallel()
		shop := newFaultShop(t, db, mode)
		test(t, shop, func() { faultExec(t, shop.direct, "DELETE FROM "+db.LockTable(t)) })
	})
	t.Run("redis", func(t *testing.T) {
		t.Parallel()
		shop, server := newFaultShop(t, testbed.Databases(t)[0], mode), testbed.RedisFor(t)
		shop.config.Store, shop.config.RedisURL = "redis", server.URL()
		test(t, shop, func() { must(t, faultRedisClient(t, server).FlushAll(t.Context()).Err()) })
	})
}

func faultRedisClient(t *testing.T, server *testbed.Redis) *redis.Client {
	client := redis.NewClient(&redis.Options{Addr: server.Addr})
	t.Cleanup(func() { _ = client.Close() })
	return client
}

func TestFaultLostLeaseIsAudited(t *testing.T) {
	t.Parallel()
	faultEachStore(t, "lock", func(t *testing.T, shop *faultShop, deleteLeases func()) {
		first, second := shop.proxy(), shop.proxy()
		alice := shop.buyer(first)
		qty := alice.read()
		deleteLeases()
		shop.buyer(second).buy(1)
		shop.buyer(first).buy(1) // waits behind alice until the proxy notices the loss
		faultWantConflict(t, alice.write(qty-1))

		if counted := faultMetric(t, first, "leases_lost_total"); counted != 1 {
			t.Errorf("counted %d lost leases, want 1", counted)
		}
		lost := faultRecords(t, first, func(r audit.Record) bool { return r.LeaseLost })
		if len(lost) != 1 || lost[0].Kind != audit.Section || lost[0].Outcome == audit.Committed || shop.taken() != 2 {
			t.Errorf("took %d, and the lost leases are %+v; want 2, and alice's section", shop.taken(), lost)
		}
	})
}

func TestFaultBusyProxiesShareTheSales(t *testing.T) {
	t.Parallel()
	const sales = 600 // some thirty turns
	faultEachStore(t, "lock", func(t *testing.T, shop *faultShop, _ func()) {
		var buyers [3][]*faultBuyer
		for i, crowd := range []int{2, 6, 18} {
			proxy := shop.proxy()
			for range crowd {
				buyers[i] = append(buyers[i], shop.buyer(proxy))
			}
		}
		var total atomic.Int64
		var shares [3]atomic.Int64
		var buying sync.WaitGroup
		for i, crowd := range buyers {
			for _, b := range crowd {
				buying.Go(func() {
					for total.Load() < sales && b.ctx.Err() == nil {
						qty, err := b.tryRead()
						time.Sleep(5 * time.Millisecond) // the app's own work
						if err == nil && b.write(qty-1) == nil && total.Add(1) <= sales {
							shares[i].Add(1)
						}
					}
				})
			}
		}
		buying.Wait()
		for i := range shares {
			if got := shares[i].Load(); got < sales/5 {
				t.Errorf("the proxy with %d buyers made %d of %d sales", len(buyers[i]), got, sales)
			}
		}
		t.Logf("shares of %d sales: %d, %d and %d", sales, shares[0].Load(), shares[1].Load(), shares[2].Load())
		if taken := shop.taken(); taken != int(total.Load()) {
			t.Errorf("sold %d, but took %d", total.Load(), taken)
		}
	})
}

func TestFaultSentinelURL(t *testing.T) {
	t.Parallel()
	group, err := sentinel.Start(t.Context())
	must(t, err)
	t.Cleanup(func() { must(t, group.Stop()) })
	shop := newFaultShop(t, testbed.Databases(t)[0], "lock")
	shop.config.Store, shop.config.RedisURL = "redis", group.URL()
	first, second := shop.proxy(), shop.proxy()
	faultWantTurns(t, shop.buyer(first), shop.buyer(second))

	_, err = group.FailOver(t.Context())
	must(t, err)
	for _, proxy := range []*testbed.Proxy{first, second} {
		shop.buyer(proxy).buy(1) // an idle proxy may not have met the failure yet
		eventually(t, patience, "the proxy has its store", func() bool {
			log := proxy.Log()
			return strings.Count(log, faultStoreFailed) == strings.Count(log, faultStoreBack)
		})
	}
	faultWantTurns(t, shop.buyer(second), shop.buyer(first))
}

func TestFaultClusterURL(t *testing.T) {
	t.Parallel()
	const shards, slots = 3, 16384
	var nodes []*redis.Client
	for i := range shards {
		bus, err := testbed.FreeAddr()
		must(t, err)
		_, busPort, _ := net.SplitHostPort(bus)
		server := testbed.RedisFor(t, "--cluster-enabled", "yes", "--cluster-port", busPort)
		host, port, _ := net.SplitHostPort(server.Addr)
		node := faultRedisClient(t, server)
		must(t, node.ClusterAddSlotsRange(t.Context(), i*slots/shards, (i+1)*slots/shards-1).Err())
		for _, peer := range nodes {
			must(t, peer.Do(t.Context(), "CLUSTER", "MEET", host, port, busPort).Err())
		}
		nodes = append(nodes, node)
	}
	for _, node := range nodes {
		eventually(t, patience, "the cluster is whole", func() bool { return strings.Contains(node.ClusterInfo(t.Context()).Val(), "cluster_state:ok") })
	}
	shop := newFaultShop(t, testbed.Databases(t)[0], "lock")
	shop.config.Store, shop.config.RedisURL = "redis", "redis+cluster://"+nodes[0].Options().Addr+"?addr="+nodes[1].Options().Addr
	faultWantTurns(t, shop.buyer(shop.proxy()), shop.buyer(shop.proxy()))
}
