package redis_test

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	goredis "github.com/redis/go-redis/v9"

	"stockgate/internal/testbed"
	"stockgate/internal/testbed/relay"
	"stockgate/lockmgr"
	"stockgate/lockmgr/internal/locktest"
)

// runSentinel returns the address of a Sentinel that watches primary, once it answers.
func runSentinel(t *testing.T, primary, settings string) string {
	program, err := testbed.FindRedis()
	check(t, err)
	dir, port := t.TempDir(), freePort(t)
	file := filepath.Join(dir, "sentinel.conf")
	check(t, os.WriteFile(file, fmt.Appendf(nil, `bind 127.0.0.1
port %s
dir %s
requirepass watcher
sentinel monitor shop 127.0.0.1 %s 1
%s
sentinel down-after-milliseconds shop 1000
sentinel failover-timeout shop 3000
`, port, dir, portOf(primary), settings), 0o600))
	process := exec.CommandContext(t.Context(), program, file, "--sentinel")
	process.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	check(t, process.Start())
	t.Cleanup(func() { _ = process.Wait() })

	addr := "127.0.0.1:" + port
	admin := goredis.NewSentinelClient(&goredis.Options{Addr: addr, Password: "watcher"})
	defer admin.Close()
	locktest.Eventually(t, "Sentinel answers", func() bool { return admin.Ping(t.Context()).Err() == nil })
	return addr
}

// startSentinel returns the address of a Sentinel that knows primary and its replica.
func startSentinel(t *testing.T, primary *testbed.Redis) string {
	addr := runSentinel(t, primary.Addr, "sentinel auth-pass shop secret")
	admin := goredis.NewSentinelClient(&goredis.Options{Addr: addr, Password: "watcher"})
	defer admin.Close()
	locktest.Eventually(t, "Sentinel knows the replica", func() bool {
		replicas := admin.Replicas(t.Context(), "shop").Val()
		return len(replicas) == 1 && replicas[0]["master-link-status"] == "ok"
	})
	return addr
}

func TestSentinel(t *testing.T) {
	t.Parallel()
	common := []string{"--requirepass", "secret", "--masterauth", "secret", "--repl-diskless-sync-delay", "0"}
	primary := testbed.RedisFor(t, common...)
	replica := connect(t, testbed.RedisFor(t, append(common, "--replicaof", "127.0.0.1", portOf(primary.Addr))...).Addr, "secret")
	awaitReplication(t, replica)
	// The first Sentinel that the URL names is down.
	url := "redis+sentinel://:watcher@127.0.0.1:" + freePort(t) + "/0?master_name=shop&password=secret&addr=" + startSentinel(t, primary)
	check(t, open(t, url).Check(t.Context()))
	a, b := manager(t, url), manager(t, url)
	takeTurns(t, a, b, "before")

	check(t, primary.Crash())
	if _, err := a.Acquire(t.Context(), "during", time.Hour); err != nil && !errors.Is(err, lockmgr.ErrStoreDown) {
		t.Errorf("during the failover: %v", err)
	}
	takeTurns(t, a, b, "after")
	if !strings.Contains(replica.Info(t.Context(), "replication").Val(), "role:master") {
		t.Error("the replica was not promoted")
	}
	locktest.Eventually(t, "both listen on the new primary", func() bool {
		return len(replica.PubSubChannels(t.Context(), "stockgate:*").Val()) == 2
	})
}

// The Sentinels here only answer: each names a primary of its own, as they would before and after a failover.
func TestSentinelInUseHangsWithThePrimary(t *testing.T) {
	t.Parallel()
	primary := relay.For(t, testbed.RedisFor(t).Addr)
	inUse := relay.For(t, runSentinel(t, primary.Addr, ""))
	other := relay.For(t, runSentinel(t, testbed.RedisFor(t).Addr, ""))
	other.SetDown(true)
	m := manager(t, "redis+sentinel://:watcher@"+inUse.Addr+"?master_name=shop&addr="+other.Addr)
	locktest.Acquire(t, m, "before").Release()

	other.SetDown(false)
	defer inUse.Hang()()
	defer primary.Hang()()
	began := time.Now()
	locktest.Acquire(t, m, "after").Release()
	if took := time.Since(began); took > 5*time.Second {
		t.Errorf("locking was back after %v", took)
	} else {
		t.Logf("locking was back after %v", took)
	}
}

func TestHungSentinelAndCluster(t *testing.T) {
	t.Parallel()
	link := relay.For(t, testbed.RedisFor(t).Addr)
	defer link.Hang()()
	managers := []*lockmgr.Manager{
		manager(t, "redis+sentinel://"+link.Addr+"?master_name=shop"),
		manager(t, "redis+cluster://"+link.Addr),
	}
	for _, m := range managers {
		if _, err := m.Acquire(t.Context(), "row", 0); !errors.Is(err, lockmgr.ErrStoreDown) {
			t.Errorf("got %v", err)
		}
	}
	for _, m := range managers {
		m.Close(t.Context())
	}
}
