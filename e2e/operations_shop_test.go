package e2e

import (
	"context"
	"database/sql"
	"encoding/json"
	"fmt"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"

	"stockgate/internal/testbed"
)

const (
	opsRead = "SELECT qty FROM stock WHERE sku = ?"
	opsSet  = "UPDATE stock SET qty = ? WHERE sku = ?"
	opsTake = "UPDATE stock SET qty = qty - ? WHERE sku = ?"

	opsBounds, opsConflict, opsDuplicate = 1644, 1213, 1062
)

// opsShop is a stockgate process with its admin listener, in front of the items a and b with 10 units each.
type opsShop struct {
	*testbed.Proxy
	t      *testing.T
	config testbed.ProxyConfig
	schema string
	// stock and orders are the names of the rules.
	stock, orders string
	direct, apps  *sql.DB
}

// openOpsShop protects the stock and the orders in one mode. Locks outlast any test unless config says otherwise.
func openOpsShop(t *testing.T, mode string, config testbed.ProxyConfig) *opsShop {
	t.Helper()
	s := &opsShop{t: t, config: config}
	s.schema, s.direct = config.Database.Schema(t,
		"CREATE TABLE stock (sku VARCHAR(200) PRIMARY KEY, qty INT NOT NULL)",
		"CREATE TABLE orders (id INT AUTO_INCREMENT PRIMARY KEY, customer INT NOT NULL, KEY (customer))",
		"INSERT INTO stock VALUES ('a', 10), ('b', 10)")
	s.stock, s.orders = s.schema+".stock.qty", s.schema+".orders(customer)"
	if config.Locks == "" {
		s.config.Locks = "hold: 5m\nwait: 5m\nlease: 5m"
	}
	s.config.Admin, s.config.Protect = true, s.rules(mode, 0)
	s.config = s.config.For(t)
	s.Proxy = testbed.ProxyFor(t, s.config)
	s.apps = testbed.Open(t, config.Database.DSN(s.Addr, s.schema, "readTimeout="+patience.String()))
	s.apps.SetMaxIdleConns(0)
	return s
}

func eachOpsShop(t *testing.T, mode string, test func(*testing.T, *opsShop)) {
	t.Helper()
	t.Parallel()
	testbed.Each(t, func(t *testing.T, db *testbed.Database) {
		test(t, openOpsShop(t, mode, testbed.ProxyConfig{Database: db}))
	})
}

func (s *opsShop) rules(mode string, least int) string {
	return fmt.Sprintf("- {table: %[1]s.stock, column: qty, mode: %[2]s, min: %[3]d, connections: dedicated, lock_reads: always}\n"+
		"- {table: %[1]s.orders, once_per: [customer], mode: %[2]s}\n", s.schema, mode, least)
}

type opsLogLine struct {
	Msg, Error string
	Keys       []string
}

func (s *opsShop) logged(messages ...string) (lines []opsLogLine) {
	for text := range strings.Lines(s.Log()) {
		var line opsLogLine
		if json.Unmarshal([]byte(text), &line) == nil && slices.Contains(messages, line.Msg) {
			lines = append(lines, line)
		}
	}
	return lines
}

// hangUp replaces the file, sends SIGHUP, and returns the reload's error from the log, or nothing.
func (s *opsShop) hangUp(file string) string {
	s.t.Helper()
	reloads := func() []opsLogLine { return s.logged("reloaded", "reload failed; the old rules stay") }
	before := len(reloads())
	must(s.t, os.WriteFile(s.ConfigPath, []byte(file), 0o600))
	must(s.t, s.Signal(syscall.SIGHUP))
	eventually(s.t, patience, "the reload", func() bool { return len(reloads()) > before })
	return reloads()[before].Error
}

func (s *opsShop) reload(protect string) {
	s.t.Helper()
	s.config.Protect = protect
	if failure := s.hangUp(s.config.YAML(s.AuditPath)); failure != "" {
		s.t.Fatalf("the reload failed: %s", failure)
	}
}

func (s *opsShop) wantLeft(sku string, want int) {
	s.t.Helper()
	var left int
	if must(s.t, s.direct.QueryRow(opsRead, sku).Scan(&left)); left != want {
		s.t.Errorf("%s has %d left, want %d", sku, left, want)
	}
}

// opsApp is one connection through the proxy. It never reconnects.
type opsApp struct {
	*sql.Conn
	t *testing.T
}

func (s *opsShop) connect() opsApp {
	s.t.Helper()
	conn, err := s.apps.Conn(s.t.Context())
	must(s.t, err)
	s.t.Cleanup(func() { _ = conn.Close() })
	return opsApp{conn, s.t}
}

func (a opsApp) try(statement string, args ...any) error {
	_, err := a.ExecContext(context.Background(), statement, args...)
	return err
}

func (a opsApp) do(statement string, args ...any) {
	a.t.Helper()
	must(a.t, a.try(statement, args...))
}

func (a opsApp) wantRead(sku string, want int) {
	a.t.Helper()
	var qty int
	if must(a.t, a.QueryRowContext(a.t.Context(), opsRead, sku).Scan(&qty)); qty != want {
		a.t.Fatalf("read %d for %s, want %d", qty, sku, want)
	}
}

// queue starts a read that may wait, and returns the call that waits for its value.
func (a opsApp) queue(sku string) (want func(int)) {
	var qty int
	done := make(chan error, 1)
	go func() { done <- a.QueryRowContext(a.t.Context(), opsRead, sku).Scan(&qty) }()
	return func(want int) {
		a.t.Helper()
		if must(a.t, <-done); qty != want {
			a.t.Fatalf("the queued read got %d for %s, want %d", qty, sku, want)
		}
	}
}
