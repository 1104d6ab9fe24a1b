package rehearse_test

import (
	"bufio"
	"context"
	"database/sql"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"go.uber.org/zap"

	"stockgate/internal/commands/rehearse"
	"stockgate/internal/common/config"
	proxy "stockgate/internal/serving/server"
	"stockgate/internal/testbed"
)

// stage is a staging shop, with a folder for the operator's files.
type stage struct {
	*testing.T
	*server
	db             *testbed.Database
	direct         *sql.DB
	schema, listen string
	dir            string
	options        rehearse.Options
	screen         screen
	// beforeBuying, if set, starts each --buy.
	beforeBuying func()
}

// screen is what the rehearsal has printed.
type screen struct {
	mu   sync.Mutex
	text strings.Builder
}

func (s *screen) Write(p []byte) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.text.Write(p)
}

func (s *screen) String() string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.text.String()
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// dsn leaves the driver's name as it is for a pool. The others pass for PHP.
func dsn(db *testbed.Database, addr, schema string, s style) string {
	if s.connections == pooled {
		return db.DSN(addr, schema, "multiStatements=true")
	}
	return db.DSN(addr, schema, "multiStatements=true&connectionAttributes=_client_name:mysqlnd")
}

// newStage takes what follows "protect:" in the configuration, in which the database is called shop.
func newStage(t *testing.T, db *testbed.Database, a app, s style, protect string) *stage {
	st := &stage{T: t, db: db, dir: t.TempDir()}
	st.schema, st.direct = db.Schema(t, slices.Concat(a.tables, jobTables)...)
	addr, err := testbed.FreeAddr()
	must(t, err)
	st.listen = addr
	st.server = newServer(t, a, s, dsn(db, addr, st.schema, s), new(atomic.Int64), 4)
	st.options = rehearse.Options{Config: filepath.Join(st.dir, "stockgate.yaml"), Output: filepath.Join(st.dir, "rehearsed.yaml"),
		In: strings.NewReader(""), Out: &st.screen, Patience: time.Minute}
	must(t, os.WriteFile(st.options.Config, fmt.Appendf(nil, `# The staging shop.
listen: %s
backend: {address: %q, user: %s, password: %q}
locks: {store: local}
audit: {path: %q}
protect:%s
`, addr, db.Addr, db.User, db.Password, filepath.Join(st.dir, "audit.jsonl"), strings.ReplaceAll(protect, "shop.", st.schema+".")), 0o600))
	st.serveCommands()
	ctx, stop := context.WithCancel(t.Context())
	var job sync.WaitGroup
	jobs := testbed.Open(t, db.DSN(addr, st.schema, ""))
	job.Go(func() { runJob(ctx, jobs) })
	t.Cleanup(func() { stop(); job.Wait() })
	return st
}

// serveCommands makes shell commands that pass each step to the app, through named pipes.
func (st *stage) serveCommands() {
	path := filepath.Join(st.TempDir(), "steps")
	must(st.T, syscall.Mkfifo(path, 0o600))
	steps, err := os.OpenFile(path, os.O_RDWR, 0)
	must(st.T, err)
	var serving sync.WaitGroup
	st.Cleanup(func() { _, _ = steps.WriteString("end\n"); serving.Wait(); _ = steps.Close() })
	serving.Go(func() {
		for lines := bufio.NewScanner(steps); lines.Scan() && lines.Text() != "end"; {
			var step, answers string
			var units int
			_, _ = fmt.Sscan(lines.Text(), &step, &units, &answers)
			serving.Go(func() {
				said := fmt.Sprintln(st.step(step, units))
				if pipe, err := os.OpenFile(answers, os.O_RDWR, 0); err == nil {
					_, _ = pipe.WriteString(said)
					st.Cleanup(func() { _ = pipe.Close() })
				}
			})
		}
	})
	command := func(step string) string {
		return fmt.Sprintf(`a=%[1]s.$$; mkfifo $a; echo %[2]s $STOCKGATE_UNITS $a >%[1]s; read -r said <$a; echo "$said"; test "$said" = '<nil>'`, path, step)
	}
	st.options.Look, st.options.Buy, st.options.Restock = command("look"), command("buy"), command("restock")
}

func (st *stage) step(name string, units int) error {
	switch name {
	case "look":
		return st.serve(st.look, units)
	case "buy":
		if st.beforeBuying != nil {
			st.beforeBuying()
		}
		return st.checkOut(units)
	}
	for statement := range strings.SplitSeq(strings.ReplaceAll(st.restock, "{units}", fmt.Sprint(units)), ";") {
		if _, err := st.direct.Exec(statement); err != nil {
			return err
		}
	}
	return nil
}

func (st *stage) rehearse() error { return rehearse.Run(st.Context(), st.options) }

// shown is the screen, with the database called shop.
func (st *stage) shown() string { return strings.ReplaceAll(st.screen.String(), st.schema, "shop") }

func (st *stage) wantShown(parts ...string) {
	st.Helper()
	for _, part := range parts {
		if !strings.Contains(st.shown(), part) {
			st.Fatalf("the rehearsal did not say %q:\n%s", part, st.shown())
		}
	}
}

// written returns the configuration that came out, from its rules on, without comments.
func (st *stage) written() string {
	text, err := os.ReadFile(st.options.Output)
	must(st.T, err)
	_, protect, _ := strings.Cut(strings.ReplaceAll(string(text), st.schema, "shop"), "protect:\n")
	lines := slices.DeleteFunc(slices.Collect(strings.Lines(protect)), func(line string) bool { return strings.HasPrefix(line, "  #") })
	return "\n" + strings.TrimRight(strings.Join(lines, ""), "\n")
}

// wantFiles checks that there are no others beside the configuration, and that none has a customer's data.
func (st *stage) wantFiles(names ...string) {
	st.Helper()
	entries, err := os.ReadDir(st.dir)
	must(st.T, err)
	for _, entry := range entries {
		text, err := os.ReadFile(filepath.Join(st.dir, entry.Name()))
		must(st.T, err)
		if entry.Name() != "stockgate.yaml" && !slices.Contains(names, entry.Name()) || strings.Contains(string(text), "private") {
			st.Errorf("the rehearsal left %s:\n%s", entry.Name(), text)
		}
	}
}

// sale has 20 buyers order from a stock under the rules that came out, and returns how many were thanked and how many orders were saved.
func (st *stage) sale(stock int) (thanked, saved int) {
	const buyers = 20
	cfg, err := config.Load(st.options.Output)
	must(st.T, err)
	cfg.Listen.Address = "127.0.0.1:0"
	running, err := proxy.Start(st.Context(), cfg, zap.NewNop())
	must(st.T, err)
	defer func() { must(st.T, running.Shutdown(context.Background())) }()
	must(st.T, st.step("restock", stock))
	var before int
	must(st.T, st.direct.QueryRow(st.orders).Scan(&before))
	shop := newServer(st.T, st.app, st.style, dsn(st.db, running.Addr(), st.schema, st.style), st.buyers, buyers)
	var served atomic.Int64
	var all sync.WaitGroup
	for range buyers {
		all.Go(func() {
			if shop.checkOut(1) == nil {
				served.Add(1)
			}
		})
	}
	all.Wait()
	must(st.T, st.direct.QueryRow(st.orders).Scan(&saved))
	return int(served.Load()), saved - before
}
