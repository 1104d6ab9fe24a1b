// Package sentinel runs a Redis primary, its replica and a Sentinel on loopback.
package sentinel

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"time"

	"github.com/redis/go-redis/v9"

	"stockgate/internal/testbed"
)

// patience outlasts the 30 s for which a Sentinel that was starved of CPU does nothing.
const patience = 90 * time.Second

// Group is the three servers.
type Group struct {
	Primary, replica *testbed.Redis

	addr    string
	dir     string
	process *exec.Cmd
	admin   *redis.SentinelClient
}

// Start returns once the Sentinel knows the replica. The Sentinel ends with ctx or at Stop.
func Start(ctx context.Context) (*Group, error) {
	g := &Group{}
	if err := g.start(ctx); err != nil {
		return nil, errors.Join(err, g.Stop())
	}
	return g, nil
}

func (g *Group) start(ctx context.Context) (err error) {
	if g.Primary, err = testbed.StartRedis(ctx, "--repl-diskless-sync-delay", "0"); err != nil {
		return err
	}
	if g.replica, err = testbed.StartRedis(ctx, "--repl-diskless-sync-delay", "0"); err != nil {
		return err
	}
	if err := g.replicate(ctx); err != nil {
		return err
	}
	if err := g.startSentinel(ctx); err != nil {
		return err
	}
	return g.awaitReplica(ctx)
}

func (g *Group) startSentinel(ctx context.Context) error {
	program, err := testbed.FindRedis()
	if err != nil {
		return err
	}
	if g.addr, err = testbed.FreeAddr(); err != nil {
		return err
	}
	if g.dir, err = os.MkdirTemp("", "stockgate-sentinel-"); err != nil {
		return err
	}
	file := filepath.Join(g.dir, "sentinel.conf")
	if err := os.WriteFile(file, fmt.Appendf(nil, `bind 127.0.0.1
port %s
dir %q
sentinel monitor shop 127.0.0.1 %s 1
sentinel down-after-milliseconds shop 1000
sentinel failover-timeout shop 3000
`, port(g.addr), g.dir, port(g.Primary.Addr)), 0o600); err != nil {
		return err
	}
	process := exec.CommandContext(ctx, program, file, "--sentinel")
	if err := process.Start(); err != nil {
		return err
	}
	g.process, g.admin = process, redis.NewSentinelClient(&redis.Options{Addr: g.addr})
	return nil
}

// URL is the group's address as locks.url takes it.
func (g *Group) URL() string { return "redis+sentinel://" + g.addr + "/0?master_name=shop" }

// FailOver crashes the primary, and returns when the Sentinel named the replica
// in its place. The old primary comes back as the new one's replica.
func (g *Group) FailOver(ctx context.Context) (promoted time.Time, err error) {
	if err := g.awaitReplica(ctx); err != nil {
		return promoted, err
	}
	if err := g.Primary.Crash(); err != nil {
		return promoted, err
	}
	g.Primary, g.replica = g.replica, g.Primary
	if err := await(ctx, "the replica's promotion", func() bool {
		named := g.admin.GetMasterAddrByName(ctx, "shop").Val()
		return len(named) == 2 && named[1] == port(g.Primary.Addr)
	}); err != nil {
		return promoted, err
	}
	promoted = time.Now()
	if err := g.replica.Restart(); err != nil {
		return promoted, err
	}
	return promoted, g.replicate(ctx)
}

func (g *Group) replicate(ctx context.Context) error {
	client := redis.NewClient(&redis.Options{Addr: g.replica.Addr})
	defer client.Close()
	if err := client.Do(ctx, "REPLICAOF", "127.0.0.1", port(g.Primary.Addr)).Err(); err != nil {
		return err
	}
	return await(ctx, "replication", func() bool {
		return client.InfoMap(ctx, "replication").Item("Replication", "master_link_status") == "up"
	})
}

func (g *Group) awaitReplica(ctx context.Context) error {
	return await(ctx, "the Sentinel to see the replica", func() bool {
		replicas := g.admin.Replicas(ctx, "shop").Val()
		return len(replicas) == 1 && replicas[0]["flags"] == "slave" && replicas[0]["master-link-status"] == "ok"
	})
}

// Stop ends the servers and removes their files.
func (g *Group) Stop() error {
	var errs []error
	if g.process != nil {
		_ = g.process.Process.Kill() // fails only when it has gone
		_ = g.process.Wait()         // reports the kill
		errs = append(errs, g.admin.Close())
	}
	for _, server := range []*testbed.Redis{g.Primary, g.replica} {
		if server != nil {
			errs = append(errs, server.Stop())
		}
	}
	return errors.Join(append(errs, os.RemoveAll(g.dir))...)
}

func await(ctx context.Context, what string, done func() bool) error {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	for !done() {
		select {
		case <-ctx.Done():
			return fmt.Errorf("waiting for %s: %w", what, ctx.Err())
		case <-time.After(20 * time.Millisecond):
		}
	}
	return nil
}

func port(addr string) string {
	_, port, _ := net.SplitHostPort(addr) // testbed's addresses are well formed
	return port
}
