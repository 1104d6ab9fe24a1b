package redis_test

import (
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	goredis "github.com/redis/go-redis/v9"

	"stockgate/internal/common/number"
	"stockgate/internal/testbed"
	"stockgate/lockmgr"
	"stockgate/lockmgr/internal/locktest"
)

type node struct {
	*testbed.Redis
	admin   *goredis.Client
	busPort string
}

// startCluster returns three primaries, and a replica of the first.
func startCluster(t *testing.T) []node {
	ctx, nodes := t.Context(), make([]node, 4)
	for i := range nodes {
		bus := freePort(t)
		server := testbed.RedisFor(t, "--cluster-enabled", "yes", "--cluster-port", bus, "--cluster-node-timeout", "1000",
			"--cluster-replica-validity-factor", "0", "--repl-diskless-sync-delay", "0",
			"--requirepass", "secret", "--masterauth", "secret")
		nodes[i] = node{server, connect(t, server.Addr, "secret"), bus}
		rules := "on >pass ~stockgate:* &stockgate:* " + commands + " +cluster|slots +command +asking"
		check(t, nodes[i].admin.ACLSetUser(ctx, "shop", strings.Fields(rules)...).Err())
		check(t, nodes[i].admin.Do(ctx, "CLUSTER", "SET-CONFIG-EPOCH", i+1).Err())
		if i < 3 {
			check(t, nodes[i].admin.ClusterAddSlotsRange(ctx, i*16384/3, (i+1)*16384/3-1).Err())
		}
		for _, peer := range nodes[:i] {
			check(t, nodes[i].admin.Do(ctx, "CLUSTER", "MEET", "127.0.0.1", portOf(peer.Addr), peer.busPort).Err())
		}
	}
	replica, primaryID := nodes[3].admin, nodes[0].admin.ClusterMyID(ctx).Val()
	locktest.Eventually(t, "the replica knows its primary", func() bool { return replica.ClusterReplicate(ctx, primaryID).Err() == nil })
	awaitReplication(t, replica)
	for _, n := range nodes {
		locktest.Eventually(t, "the cluster is whole", func() bool {
			return strings.Contains(n.admin.ClusterInfo(ctx).Val(), "cluster_state:ok") &&
				strings.Contains(n.admin.ClusterNodes(ctx).Val(), "slave")
		})
	}
	return nodes
}

func awaitReplication(t *testing.T, replica *goredis.Client) {
	locktest.Eventually(t, "the replica is in step", func() bool {
		return strings.Contains(replica.Info(t.Context(), "replication").Val(), "master_link_status:up")
	})
}

// expectMarks uses enough keys to reach every primary.
func expectMarks(t *testing.T, url string) {
	store, keys, want := open(t, url), []lockmgr.Key{lockmgr.KeyOf("unmarked")}, []number.Number{{}}
	var marks []lockmgr.Mark
	for i := range int64(50) {
		mark := lockmgr.Mark{Key: lockmgr.KeyOf(strconv.FormatInt(i, 10)), Value: number.Int(i), Life: time.Hour}
		marks, keys, want = append(marks, mark), append(keys, mark.Key), append(want, mark.Value)
	}
	check(t, store.Raise(t.Context(), marks))
	if got, err := store.Marks(t.Context(), keys); err != nil || !slices.Equal(got, want) {
		t.Errorf("got the marks %v and error %v", got, err)
	}
}

func TestCluster(t *testing.T) {
	t.Parallel()
	nodes := startCluster(t)
	url := "redis+cluster://shop:pass@" + nodes[0].Addr + "?addr=" + nodes[1].Addr
	check(t, open(t, url).Check(t.Context()))
	expectMarks(t, url)
	a, b := manager(t, url), manager(t, url)
	const rows = 8
	for i := range rows {
		expectWakeUps(t, url, "woken "+strconv.Itoa(i))
		takeTurns(t, a, b, strconv.Itoa(i))
	}
	for i, n := range nodes[:3] {
		if !strings.Contains(n.admin.Info(t.Context(), "commandstats").Val(), "cmdstat_del") {
			t.Errorf("no lock lived on primary %d", i)
		}
	}

	check(t, nodes[0].Crash())
	for _, n := range nodes[1:] {
		locktest.Eventually(t, "the replica takes over", func() bool {
			return !strings.Contains(n.admin.ClusterNodes(t.Context()).Val(), "slave") &&
				strings.Contains(n.admin.ClusterInfo(t.Context()).Val(), "cluster_state:ok")
		})
	}
	for i := range rows {
		takeTurns(t, a, b, "after "+strconv.Itoa(i))
	}
}
