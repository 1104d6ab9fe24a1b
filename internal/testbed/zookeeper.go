package testbed

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"
)

const zooKeeperJar = "/usr/share/java/zookeeper.jar"

// smallJVM starts quickly, and stays small.
var smallJVM = []string{"-Xmx128m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1", "-XX:-UsePerfData", "-Dzookeeper.jmx.log4j.disable=true"}

// ZooKeeper is a running ZooKeeper server with no peers.
type ZooKeeper struct {
	Addr string // 127.0.0.1:port

	server
}

// StartZooKeeper starts an empty server that does not wait for its disk. Settings are
// more lines for its zoo.cfg. ctx bounds only the start.
func StartZooKeeper(ctx context.Context, settings ...string) (*ZooKeeper, error) {
	dir, err := os.MkdirTemp("", "stockgate-zookeeper-")
	if err != nil {
		return nil, err
	}
	z := &ZooKeeper{server: server{dir: dir, args: settings}}
	err = onFreeAddr(func(addr string) error {
		z.Addr = addr
		return z.launch(ctx)
	})
	if err != nil {
		return nil, errors.Join(err, os.RemoveAll(dir))
	}
	return z, nil
}

// ZooKeeperFor starts a ZooKeeper of the test's own, which is stopped when the test ends.
func ZooKeeperFor(t testing.TB, settings ...string) *ZooKeeper {
	t.Helper()
	server, err := StartZooKeeper(t.Context(), settings...)
	return ownedBy(t, server, err)
}

// SharedZooKeeper returns the test binary's ZooKeeper. Tests keep apart by their paths.
func SharedZooKeeper(t testing.TB) *ZooKeeper {
	t.Helper()
	return shared(t, suite.zooKeeper)
}

func sharedZooKeeper() (*ZooKeeper, error) {
	z, err := StartZooKeeper(context.Background())
	if err == nil {
		afterSuite(z.Stop)
	}
	return z, err
}

// Restart crashes the server if it still runs, and returns once it is back on the same address.
func (z *ZooKeeper) Restart() error {
	if err := z.Crash(); err != nil {
		return err
	}
	return z.launch(context.Background())
}

// RestartEmpty is Restart with the loss of all data.
func (z *ZooKeeper) RestartEmpty() error {
	if err := errors.Join(z.Crash(), os.RemoveAll(filepath.Join(z.dir, "data"))); err != nil {
		return err
	}
	return z.launch(context.Background())
}

func (z *ZooKeeper) launch(ctx context.Context) error {
	file := filepath.Join(z.dir, "zoo.cfg")
	settings := append([]string{
		"dataDir=" + filepath.Join(z.dir, "data"), "clientPortAddress=127.0.0.1", "clientPort=" + portOf(z.Addr),
		"tickTime=2000", "maxClientCnxns=0", "forceSync=no", "preAllocSize=1024", "admin.enableServer=false",
	}, z.args...)
	if err := os.WriteFile(file, []byte(strings.Join(settings, "\n")+"\n"), 0o600); err != nil {
		return err
	}
	cmd, err := zooKeeperCommand(file)
	if err != nil {
		return err
	}
	if z.process, err = spawn(cmd, filepath.Join(z.dir, "server.log")); err != nil {
		return err
	}
	return z.process.await(ctx, func(context.Context) bool { return z.serves() })
}

// zooKeeperCommand runs Debian's jar, or Homebrew's script.
func zooKeeperCommand(file string) (*exec.Cmd, error) {
	if _, err := os.Stat(zooKeeperJar); err == nil {
		return exec.Command("java", append(smallJVM, "-cp", zooKeeperJar, "org.apache.zookeeper.server.ZooKeeperServerMain", file)...), nil
	}
	if script, err := exec.LookPath("zkServer"); err == nil {
		return exec.Command(script, "start-foreground", file), nil
	}
	return nil, fmt.Errorf("ZooKeeper %w: run `make test`", errNotInstalled)
}

func (z *ZooKeeper) serves() bool {
	conn, err := net.Dial("tcp", z.Addr)
	if err != nil {
		return false
	}
	defer func() { _ = conn.Close() }()
	// Any failure leaves the answer without its last lines.
	_ = conn.SetDeadline(time.Now().Add(time.Second))
	_, _ = io.WriteString(conn, "srvr")
	answer, _ := io.ReadAll(conn)
	return strings.Contains(string(answer), "Mode: standalone")
}
