package stores_test

import (
	"context"
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/go-zookeeper/zk"

	"stockgate/internal/common/config"
	"stockgate/internal/testbed"
	"stockgate/internal/testbed/relay"
	"stockgate/lockmgr"
	"stockgate/lockmgr/internal/locktest"
	"stockgate/lockmgr/stores"
)

func zooKeeperAdmin(t testing.TB, server *testbed.ZooKeeper) *zk.Conn {
	admin, _, err := zk.Connect([]string{server.Addr}, time.Minute, zk.WithLogInfo(false))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(admin.Close)
	return admin
}

func openZooKeeper(t testing.TB, url string) lockmgr.Store {
	return must[lockmgr.Store](t)(stores.Open(config.Locks{Store: "zookeeper", URL: url}, nil))
}

func zooKeeperSite(t testing.TB) site {
	server, root := testbed.SharedZooKeeper(t), "/shops/"+testbed.Name("t")
	admin := zooKeeperAdmin(t, server)
	children := func(path string) []string {
		names, _, err := admin.Children(path)
		if err != nil && !errors.Is(err, zk.ErrNoNode) {
			t.Fatal(err)
		}
		return names
	}
	var deletions func(path string) []any
	deletions = func(path string) (steps []any) {
		for _, name := range children(path) {
			steps = append(steps, deletions(path+"/"+name)...)
		}
		return append(steps, &zk.DeleteRequest{Path: path, Version: -1})
	}
	return site{
		addr:  server.Addr,
		open:  func(addr string) lockmgr.Store { return openZooKeeper(t, "zk://"+addr+root) },
		count: func() int64 { return int64(len(children(root + "/leases"))) },
		wipe: func() {
			locktest.Eventually(t, "the nodes are deleted", func() bool {
				_, err := admin.Multi(deletions(root)...)
				return err == nil
			})
		},
	}
}

// zooKeeperParty has a session of its own.
func zooKeeperParty(t *testing.T, url string) party {
	store := openZooKeeper(t, url)
	t.Cleanup(store.Close)
	return party{t, store, lockmgr.KeyOf("row"), lockmgr.NewOwner("web", time.Hour)}
}

func (p party) awaitStore() {
	p.t.Helper()
	locktest.Eventually(p.t, "the store answers", func() bool { return p.store.Check(p.t.Context()) == nil })
}

func TestZooKeeperSessionExpires(t *testing.T) {
	t.Parallel()
	server := testbed.ZooKeeperFor(t, "tickTime=100", "maxSessionTimeout=2000")
	link := relay.For(t, server.Addr)
	a, b := zooKeeperParty(t, "zk://shop:secret@"+link.Addr), zooKeeperParty(t, "zk://shop:secret@"+server.Addr)
	a.acquire(mine)
	a.raise("7", time.Hour)
	b.acquire(waiting)
	link.SetDown(true)
	b.awaitExpiry()
	b.acquire(mine)

	link.SetDown(false)
	a.awaitStore()
	a.renew(taken)
	a.hasMark("7")
	a.acquire(waiting)
	b.release()
	b.store.Close() // the offer must outlive the session that made it
	a.renew(mine)
}

func TestZooKeeperRestarts(t *testing.T) {
	t.Parallel()
	server := testbed.ZooKeeperFor(t)
	a := zooKeeperParty(t, "zk://"+server.Addr)
	a.acquire(mine)
	a.raise("7", time.Hour)
	if err := server.Restart(); err != nil {
		t.Fatal(err)
	}
	a.awaitStore()
	a.hasMark("7")
	a.acquire(mine)
	zooKeeperParty(t, "zk://"+server.Addr).sees(taken)

	if err := server.RestartEmpty(); err != nil {
		t.Fatal(err)
	}
	a.awaitStore()
	a.renew(free)
	a.hasMark("")
	a.acquire(mine)
}

func TestZooKeeperLeaseLapsesWhileItsSessionLives(t *testing.T) {
	t.Parallel()
	url := "zk://" + testbed.SharedZooKeeper(t).Addr + "/" + testbed.Name("t")
	const lease = 300 * time.Millisecond
	a, b := zooKeeperParty(t, url).withLease(lease), zooKeeperParty(t, url)
	began := time.Now()
	a.acquire(mine)
	b.awaitExpiry()
	if took := time.Since(began); took < lease || took > 4*time.Second {
		t.Errorf("a lease of %v lapsed after %v", lease, took)
	}
	b.acquire(mine)
	a.renew(taken)
	a.store.Close()
	b.renew(mine)
}

func TestZooKeeperWakesTheHolder(t *testing.T) {
	t.Parallel()
	url := "zk://" + testbed.SharedZooKeeper(t).Addr + "/" + testbed.Name("t")
	a, b := zooKeeperParty(t, url), zooKeeperParty(t, url)
	woken := make(chan lockmgr.Key, 100)
	go b.store.Run(t.Context(), b.owner, func(key lockmgr.Key) { woken <- key })
	awaitWake := func(when string) {
		select {
		case <-woken:
		case <-time.After(locktest.WaitTimeout):
			t.Fatalf("no wake-up came when %s", when)
		}
	}
	a.acquire(mine)
	locktest.Eventually(t, "the lease is watched", func() bool { return b.acquire(waiting).Wakes })
	a.release()
	awaitWake("the lease was passed on")
	b.renew(mine)
	a.nudge()
	awaitWake("the holder was asked")
}

func TestZooKeeperCheck(t *testing.T) {
	t.Parallel()
	server, root := testbed.SharedZooKeeper(t), "/"+testbed.Name("t")
	admin, place := zooKeeperAdmin(t, server), server.Addr+root
	check := func(url string) error {
		ctx, cancel := context.WithTimeout(t.Context(), locktest.WaitTimeout)
		defer cancel()
		return stores.Check(ctx, config.Locks{Store: "zookeeper", URL: url}, config.Backend{})
	}
	if err := check("zk://" + must[string](t)(testbed.FreeAddr()) + "," + place); err != nil {
		t.Errorf("with one server of two down: %v", err)
	}
	if exists, _, err := admin.Exists(root); exists || err != nil {
		t.Errorf("the check made its path: %t, %v", exists, err)
	}
	zooKeeperParty(t, "zk://shop:secret@"+place).acquire(mine)
	must[string](t)(admin.Create(root+"_readonly", nil, 0, zk.WorldACL(zk.PermRead)))
	for url, want := range map[string]string{
		"zk://shop:hunter2@" + place:          "check the user and password",
		"zk://" + place:                       "read " + root,
		"zk://" + place + "_readonly/shop":    "write in " + root + "_readonly",
		"zk://" + testbed.SharedRedis(t).Addr: "not ZooKeeper's client port",
	} {
		if err := check(url); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%s: got %v, want %q", url, err, want)
		}
	}
}
