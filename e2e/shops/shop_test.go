//go:build shops

package shops

import (
	"bytes"
	"database/sql"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"stockgate/internal/testbed"
)

// replyTimeout is long because making the tables is slow on a busy machine.
const replyTimeout = 2 * time.Minute

// store is a populated schema of one version of Vendure. Its sales run one after another.
type store struct {
	db      *testbed.Database
	version string
	schema  string
	truth   *sql.DB // always direct
}

func newStore(t *testing.T, db *testbed.Database, version string) *store {
	schema, truth := db.Schema(t)
	s := &store{db: db, version: version, schema: schema, truth: truth}
	s.start(t, "populate", db.Addr).stop()
	return s
}

// proxies starts some stockgates with the rules that init writes.
func (s *store) proxies(t *testing.T, count int) []*testbed.Proxy {
	path := filepath.Join(t.TempDir(), "stockgate.yaml")
	must(t, exec.Command(testbed.ProxyBinary(t), "init", "--enforce", "-o", path, s.db.DSN(s.db.Addr, s.schema, "")).Run())
	file, err := os.ReadFile(path)
	must(t, err)
	_, rules, _ := strings.Cut(string(file), "\nprotect:\n")
	return testbed.ProxiesFor(t, testbed.ProxyConfig{Database: s.db, Protect: rules, Admin: true}, count)
}

// count asks the server directly.
func (s *store) count(t *testing.T, query string) (n int) {
	t.Helper()
	if err := s.truth.QueryRowContext(t.Context(), query).Scan(&n); err != nil {
		t.Fatalf("%s: %v", query, err)
	}
	return n
}

// shop is a running vendure/shop.cjs.
type shop struct {
	*store
	url      string
	process  *os.Process
	commands io.Writer
	replies  *json.Decoder
	// stop kills the process, and may be called more than once.
	stop func()
}

// reply is a line that shop.cjs prints.
type reply struct {
	Version string
	Port    int
	Pool    []string
}

// serve starts Vendure until the test ends. Its connections to the database go to each of the addresses in turn.
func (s *store) serve(t *testing.T, addresses ...string) *shop {
	return s.start(t, "serve", addresses...)
}

func (s *store) start(t *testing.T, command string, addresses ...string) *shop {
	t.Helper()
	script, err := filepath.Abs("vendure/shop.cjs")
	must(t, err)

	var log bytes.Buffer
	cmd := exec.Command("node", script, command)
	cmd.Dir, cmd.Stderr = installed(t, s.version), &log
	cmd.Env = append(os.Environ(), "TZ=America/Los_Angeles", "DB_TYPE="+string(s.db.Flavor),
		"DB_ADDRESSES="+strings.Join(addresses, " "), "DB_NAME="+s.schema, "DB_USER="+s.db.User, "DB_PASSWORD="+s.db.Password)
	stdin, err := cmd.StdinPipe()
	must(t, err)
	stdout, err := cmd.StdoutPipe()
	must(t, err)
	must(t, cmd.Start())

	running := &shop{store: s, process: cmd.Process, commands: stdin, replies: json.NewDecoder(stdout)}
	running.stop = sync.OnceFunc(func() {
		_ = cmd.Process.Kill() // fails only when it has already gone
		_ = cmd.Wait()         // reports the kill
	})
	t.Cleanup(func() {
		running.stop()
		if t.Failed() && log.Len() > 0 {
			t.Logf("start of the log of Vendure's %s:\n%.4000s", command, log.String())
		}
	})

	ready := running.read(t)
	expect(t, "Vendure's version", ready.Version, s.version)
	running.url = fmt.Sprintf("http://127.0.0.1:%d", ready.Port)
	return running
}

// installed returns the folder where scripts/install.sh puts a version of Vendure.
func installed(t *testing.T, version string) string {
	t.Helper()
	cache, err := os.UserCacheDir()
	must(t, err)
	dir := filepath.Join(cache, "stockgate", "vendure", version)
	if _, err := os.Stat(filepath.Join(dir, "installed.json")); err != nil {
		t.Fatalf("Vendure %s is not installed; `make test-shops` installs it: %v", version, err)
	}
	return dir
}

func (s *shop) read(t *testing.T) (r reply) {
	t.Helper()
	timer := time.AfterFunc(replyTimeout, func() { _ = s.process.Kill() })
	defer timer.Stop()
	if err := s.replies.Decode(&r); err != nil {
		t.Fatalf("Vendure exited, or did not reply in %v: %v", replyTimeout, err)
	}
	return r
}

// expectIdlePool checks that Vendure can borrow and use every connection of its pool, and that
// the server has no transaction open on one.
func (s *shop) expectIdlePool(t *testing.T) {
	t.Helper()
	_, err := fmt.Fprintln(s.commands, "pool")
	must(t, err)
	pool := s.read(t).Pool
	if len(pool) == 0 {
		t.Error("no connection of the pool was checked")
	}
	for i, state := range pool {
		expect(t, fmt.Sprintf("connection %d of %d", i+1, len(pool)), state, "ok")
	}

	// The server refreshes innodb_trx only after nobody has read it for 100 ms.
	var open int
	for range 10 {
		if open = s.count(t, `SELECT COUNT(*) FROM information_schema.innodb_trx
			JOIN information_schema.processlist ON id = trx_mysql_thread_id
			WHERE db = DATABASE() AND id <> CONNECTION_ID()`); open == 0 {
			return
		}
		time.Sleep(250 * time.Millisecond)
	}
	t.Errorf("%d transactions are still open on the server", open)
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func expect[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s: got %v, want %v", what, got, want)
	}
}
