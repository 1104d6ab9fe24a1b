package e2e

import (
	"fmt"
	"net"
	"strings"
	"testing"
	"time"

	"stockgate/internal/testbed"
	"stockgate/internal/testbed/relay"
)

// wantAnswer waits until a path answers with a status and a body that has text in it.
func (s *opsShop) wantAnswer(path string, status int, text string) {
	s.t.Helper()
	for deadline := time.Now().Add(patience); ; time.Sleep(20 * time.Millisecond) {
		got, body := adminGet(s.t, s.Proxy, path)
		if got == status && strings.Contains(body, text) {
			return
		} else if time.Now().After(deadline) {
			s.t.Fatalf("%s: want %d with %q, got %d:\n%s", path, status, text, got, body)
		}
	}
}

// wantMetric waits for a series, named without its prefix and with its labels in order.
func (s *opsShop) wantMetric(value float64, series string, labels ...any) {
	s.t.Helper()
	s.wantAnswer("/metrics", 200, fmt.Sprintf("\nstockgate_%s %v\n", fmt.Sprintf(series, labels...), value))
}

func TestAdminCountsASale(t *testing.T) {
	eachOpsShop(t, "lock", func(t *testing.T, s *opsShop) {
		s.wantMetric(0, `refusals_total{reason="bounds",rule=%q}`, s.stock)
		first, second := s.connect(), s.connect()
		first.wantRead("a", 10)
		served := second.queue("a")
		s.wantMetric(1, `waiting_reads{rule=%q}`, s.stock)
		s.wantMetric(1, `open_sections{rule=%q}`, s.stock)
		first.do(opsSet, 7, "a")
		served(7)
		second.do(opsSet, 6, "a")

		wantRefusal(t, first.try(opsTake, 7, "a"), opsBounds)
		first.do(opsTake, -2, "a")
		first.do("BEGIN")
		first.do(opsTake, 1, "a")
		first.do("ROLLBACK")
		second.do(opsSet, 3, "b")
		second.do("INSERT INTO orders (customer) VALUES (1)")
		wantRefusal(t, second.try("INSERT INTO orders (customer) VALUES (1)"), opsDuplicate)

		for series, want := range map[string]float64{
			`sections_total{outcome="committed",rule=%q}`: 2,
			`section_wait_seconds_count{rule=%q}`:         2,
			`section_hold_seconds_count{rule=%q}`:         2,
			`writes_total{outcome="committed",rule=%q}`:   4,
			`writes_total{outcome="rolled_back",rule=%q}`: 1,
			`units_taken_total{rule=%q}`:                  4,
			`units_returned_total{rule=%q}`:               2,
			`blind_writes_total{rule=%q}`:                 1,
			`refusals_total{reason="bounds",rule=%q}`:     1,
			`open_sections{rule=%q}`:                      0,
			`waiting_reads{rule=%q}`:                      0,
		} {
			s.wantMetric(want, series, s.stock)
		}
		s.wantMetric(1, `units_taken_total{rule=%q}`, s.orders)
		s.wantMetric(1, `refusals_total{reason="duplicate",rule=%q}`, s.orders)
		s.wantMetric(2, "connections")
	})
}

func TestAdminStaysReadyWithoutTheLockStore(t *testing.T) {
	t.Parallel()
	redis := testbed.RedisFor(t)
	s := openOpsShop(t, "lock", testbed.ProxyConfig{Database: testbed.Databases(t)[0], Store: "redis", RedisURL: redis.URL(),
		Locks: "hold: 5m\nwait: 5m\nlease: 1s"})
	holder, late := s.connect(), s.connect()
	holder.wantRead("a", 10)
	s.wantMetric(1, "store_up")

	must(t, redis.Crash())
	s.wantMetric(0, "store_up")
	late.wantRead("b", 10)
	s.wantMetric(1, `unlocked_reads_total{reason="store_down",rule=%q}`, s.stock)
	s.wantAnswer("/readyz", 200, "ready")
	s.wantAnswer("/", 200, "The lock store is down")
	if _, metrics := adminGet(s.t, s.Proxy, "/metrics"); strings.Contains(metrics, "\nstockgate_store_errors_total 0\n") {
		t.Error("no store error was counted")
	}

	must(t, redis.Restart())
	s.wantMetric(1, "store_up")
	late.wantRead("a", 10) // which proves that the holder's lease is gone
	holder.do(opsSet, 9, "a")
	s.wantMetric(1, `leases_lost_total{rule=%q}`, s.stock)
}

func TestAdminIsUnreadyWithoutTheDatabase(t *testing.T) {
	t.Parallel()
	db := testbed.Databases(t)[0]
	link := relay.For(t, db.Addr)
	s := openOpsShop(t, "lock", testbed.ProxyConfig{Database: db, Backend: link.Addr, Store: "local"})
	s.wantAnswer("/readyz", 200, "ready")

	link.SetDown(true)
	s.wantAnswer("/readyz", 503, "the database is unreachable")
	s.wantAnswer("/healthz", 200, "ok")
	s.wantMetric(0, "database_up")

	link.SetDown(false)
	s.wantAnswer("/readyz", 200, "ready")
	s.connect().do(opsTake, 1, "a")
}

func TestAdminPortInUseStopsTheStart(t *testing.T) {
	t.Parallel()
	taken, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	defer taken.Close()
	p, err := testbed.StartProxy(t.Context(), testbed.ProxyBinary(t), testbed.ProxyConfig{Database: testbed.Databases(t)[0],
		Store: "local", Protect: "[]", Extra: fmt.Sprintf("admin: {listen: %q}", taken.Addr())})
	if err == nil {
		_ = p.Remove()
	}
	if err == nil || !strings.Contains(err.Error(), "admin.listen: listen tcp "+taken.Addr().String()) {
		t.Errorf("got %v, want an error that names admin.listen and its address", err)
	}
}
