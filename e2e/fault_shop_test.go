package e2e

import (
	"context"
	"database/sql"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"stockgate/internal/common/audit"
	"stockgate/internal/testbed"
)

const (
	faultStock = 100_000
	faultRead  = "SELECT qty FROM stock WHERE id = 1"
	faultTake  = "UPDATE stock SET qty = qty - 1 WHERE id = 1"
)

// faultShop is one row of stock. No timer ends a section or a wait in its proxies.
type faultShop struct {
	t      *testing.T
	schema string
	direct *sql.DB
	config testbed.ProxyConfig
}

func newFaultShop(t *testing.T, db *testbed.Database, mode string) *faultShop {
	schema, direct := db.Schema(t, "CREATE TABLE stock (id INT PRIMARY KEY, qty INT NOT NULL)")
	faultExec(t, direct, "INSERT INTO stock VALUES (1, ?)", faultStock)
	return &faultShop{t, schema, direct, testbed.ProxyConfig{
		Database: db, Admin: true, Locks: "hold: 5m\nwait: 5m\nlease: 3s",
		Protect: "- {table: " + schema + ".stock, column: qty, connections: dedicated, lock_reads: always, mode: " + mode + "}",
	}}
}

func faultEachMode(t *testing.T, modes []string, test func(t *testing.T, mode string)) {
	t.Parallel()
	for _, mode := range modes {
		t.Run(mode, func(t *testing.T) { test(t, mode) })
	}
}

func (s *faultShop) proxy() *testbed.Proxy { return testbed.ProxyFor(s.t, s.config) }

func (s *faultShop) taken() int {
	s.t.Helper()
	var qty int
	must(s.t, s.direct.QueryRow(faultRead).Scan(&qty))
	return faultStock - qty
}

// faultBuyer is one connection, which never sends a statement twice.
type faultBuyer struct {
	t    *testing.T
	ctx  context.Context
	conn *sql.Conn
}

func (s *faultShop) buyer(proxy *testbed.Proxy) *faultBuyer { return s.buyerAt(proxy.Addr) }

// buyerAt has patience for all that it does.
func (s *faultShop) buyerAt(addr string) *faultBuyer {
	s.t.Helper()
	ctx, cancel := context.WithTimeout(s.t.Context(), patience)
	s.t.Cleanup(cancel)
	conn, err := testbed.Open(s.t, s.config.Database.DSN(addr, s.schema, "interpolateParams=true")).Conn(ctx)
	must(s.t, err)
	s.t.Cleanup(func() { _ = conn.Close() })
	return &faultBuyer{s.t, ctx, conn}
}

func (b *faultBuyer) exec(statement string, args ...any) error {
	_, err := b.conn.ExecContext(b.ctx, statement, args...)
	return err
}

func (b *faultBuyer) tryRead() (qty int, err error) {
	err = b.conn.QueryRowContext(b.ctx, faultRead).Scan(&qty)
	return qty, err
}

func (b *faultBuyer) read() int {
	b.t.Helper()
	qty, err := b.tryRead()
	must(b.t, err)
	return qty
}

func (b *faultBuyer) write(qty int) error {
	return b.exec("UPDATE stock SET qty = ? WHERE id = 1", qty)
}

func (b *faultBuyer) buy(times int) {
	b.t.Helper()
	for range times {
		must(b.t, b.write(b.read()-1))
	}
}

// faultWantTurns has both buy at once, and requires the second to wait for the first.
func faultWantTurns(t *testing.T, first, second *faultBuyer) {
	t.Helper()
	qty, late := first.read(), make(chan int, 1)
	go func() {
		qty, err := second.tryRead()
		if err != nil {
			qty = -1
		}
		late <- qty
	}()
	select {
	case got := <-late:
		t.Fatalf("the second buyer read %d without waiting", got)
	case <-time.After(200 * time.Millisecond):
	}
	must(t, first.write(qty-1))
	if got := <-late; got != qty-1 {
		t.Fatalf("the second buyer read %d, want %d", got, qty-1)
	}
	must(t, second.write(qty-2))
}

func faultWantConflict(t *testing.T, err error) {
	t.Helper()
	faultWantError(t, err, 1213)
}

func faultWantError(t *testing.T, err error, code uint16) {
	t.Helper()
	if errorCode(err) != code {
		t.Fatalf("got %v, want error %d", err, code)
	}
}

func faultExec(t *testing.T, db *sql.DB, statement string, args ...any) {
	t.Helper()
	_, err := db.Exec(statement, args...)
	must(t, err)
}

func faultAwaitLog(t *testing.T, proxy *testbed.Proxy, message string) {
	t.Helper()
	eventually(t, patience, "the log says "+message, func() bool { return strings.Contains(proxy.Log(), message) })
}

// faultMetric returns the first series whose name and labels start with prefix.
func faultMetric(t *testing.T, proxy *testbed.Proxy, prefix string) int {
	t.Helper()
	_, page := adminGet(t, proxy, "/metrics")
	_, rest, found := strings.Cut(page, "\nstockgate_"+prefix)
	if !found {
		t.Fatalf("no metric starts with stockgate_%s", prefix)
	}
	line, _, _ := strings.Cut(rest, "\n")
	value, err := strconv.Atoi(line[strings.LastIndexByte(line, ' ')+1:])
	must(t, err)
	return value
}

// faultRecords stops the proxy, and returns the records that it wants.
func faultRecords(t *testing.T, proxy *testbed.Proxy, wants func(audit.Record) bool) []audit.Record {
	t.Helper()
	return slices.DeleteFunc(finalAudit(t, proxy), func(r audit.Record) bool { return !wants(r) })
}

func faultOutcome(outcome audit.Outcome) func(audit.Record) bool {
	return func(r audit.Record) bool { return r.Outcome == outcome }
}
