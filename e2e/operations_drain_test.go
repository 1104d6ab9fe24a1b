package e2e

import (
	"net"
	"net/http"
	"slices"
	"strings"
	"syscall"
	"testing"

	"stockgate/internal/common/audit"
	"stockgate/internal/testbed"
)

func (s *opsShop) beginDrain() {
	s.t.Helper()
	must(s.t, s.Signal(syscall.SIGTERM))
	s.wantAnswer("/readyz", 503, "draining")
}

// wantExit waits for a clean exit, and checks the outcomes in the audit log that it left.
func (s *opsShop) wantExit(cutShort bool, want ...audit.Outcome) {
	s.t.Helper()
	must(s.t, s.Wait())
	if (s.logged("the drain was cut short") != nil) != cutShort || s.logged("stopped") == nil {
		s.t.Errorf("want a stop with cut short = %t in:\n%s", cutShort, s.Log())
	}
	records, err := s.Audit()
	must(s.t, err)
	var got []audit.Outcome
	for _, r := range records {
		got = append(got, r.Outcome)
	}
	if !slices.Equal(got, want) {
		s.t.Errorf("the audit log has %v, want %v", got, want)
	}
}

func (s *opsShop) leases() (live int) {
	s.t.Helper()
	must(s.t, s.direct.QueryRow("SELECT COUNT(*) FROM "+s.config.LockTable+" WHERE host <> '' AND expires_at > UTC_TIMESTAMP(6)").Scan(&live)) // a mark has no host
	return live
}

func TestDrainLetsOpenWorkFinish(t *testing.T) {
	eachOpsShop(t, "lock", func(t *testing.T, s *opsShop) {
		idle, buyer, queued := s.connect(), s.connect(), s.connect()
		buyer.do("BEGIN")
		buyer.wantRead("a", 10)
		served := queued.queue("a")
		s.wantMetric(1, `waiting_reads{rule=%q}`, s.stock)

		s.beginDrain()
		s.wantAnswer("/healthz", 200, "ok")
		s.wantMetric(1, "draining")
		s.wantMetric(2, "connections")
		if idle.try("DO 1") == nil {
			t.Error("an idle connection outlived the start of the drain")
		}
		if s.apps.PingContext(t.Context()) == nil {
			t.Error("a new connection got in")
		}

		buyer.do(opsSet, 9, "a")
		buyer.do("COMMIT")
		served(9)
		if s.leases() == 0 {
			t.Error("the open section has no lease")
		}
		queued.do(opsSet, 8, "a")
		s.wantExit(false, audit.Committed, audit.Committed)
		s.wantLeft("a", 8)
		if live := s.leases(); live != 0 {
			t.Errorf("%d leases outlived the proxy", live)
		}
	})
}

// A lone proxy in auto mode has one lease, by which others would find it.
func TestDrainLetsAScarceRowsQueueFinish(t *testing.T) {
	eachOpsShop(t, "auto", func(t *testing.T, s *opsShop) {
		_, err := s.direct.Exec(opsSet, 2, "a")
		must(t, err)
		buyer, queued := s.connect(), s.connect()
		buyer.wantRead("a", 2)
		served := queued.queue("a")
		s.wantMetric(1, `waiting_reads{rule=%q}`, s.stock)
		if live := s.leases(); live != 1 {
			t.Errorf("the proxy has %d leases, want its heartbeat alone", live)
		}

		s.beginDrain()
		buyer.do(opsSet, 1, "a")
		served(1)
		queued.do(opsSet, 0, "a")
		s.wantExit(false, audit.Committed, audit.Committed)
		s.wantLeft("a", 0)
		if live := s.leases(); live != 0 {
			t.Errorf("%d leases outlived the proxy", live)
		}
	})
}

// The row is ample, so the buyer has no turn, and under autocommit it has no transaction.
func TestDrainLetsAPurchaseFinish(t *testing.T) {
	eachOpsShop(t, "auto", func(t *testing.T, s *opsShop) {
		s.reload("- {table: " + s.schema + ".stock, column: qty, connections: dedicated}")
		_, err := s.direct.Exec(opsSet, 1000, "a")
		must(t, err)
		buyer, page := s.connect(), s.connect()
		page.wantRead("a", 1000)
		buyer.wantRead("a", 1000)
		buyer.do(adminOrder)

		s.beginDrain()
		s.wantMetric(1, "connections") // the page's is closed after a second
		buyer.do(opsSet, 999, "a")
		s.wantExit(false, audit.Committed)
		s.wantLeft("a", 999)
	})
}

func TestDrainCutsWhatOutlastsIt(t *testing.T) {
	t.Parallel()
	testbed.Each(t, func(t *testing.T, db *testbed.Database) {
		for _, end := range []struct {
			name, limit  string
			secondSignal bool
		}{{"limit", "200ms", false}, {"second signal", "1h", true}} {
			t.Run(end.name, func(t *testing.T) {
				s := openOpsShop(t, "lock", testbed.ProxyConfig{Database: db, Extra: "limits: {drain: " + end.limit + "}"})
				buyer := s.connect()
				buyer.do("BEGIN")
				buyer.wantRead("a", 10)
				buyer.do(opsSet, 9, "a")
				if s.leases() == 0 {
					t.Error("the open section has no lease")
				}
				if end.secondSignal {
					s.beginDrain()
				}
				must(t, s.Signal(syscall.SIGTERM))

				s.wantExit(true, audit.RolledBack)
				if buyer.try("COMMIT") == nil {
					t.Error("the commit worked after the proxy had gone")
				}
				if live := s.leases(); live != 0 {
					t.Errorf("%d leases outlived the proxy", live)
				}
				_, err := s.direct.Exec(opsTake, 3, "a") // which needs the row's lock
				must(t, err)
				s.wantLeft("a", 7)
			})
		}
	})
}

func TestSuccessorTakesADrainingProxysPorts(t *testing.T) {
	t.Parallel()
	s := openOpsShop(t, "lock", testbed.ProxyConfig{Database: testbed.Databases(t)[0]})
	buyer := s.connect()
	buyer.do("BEGIN")
	buyer.wantRead("a", 10)
	_, port, err := net.SplitHostPort(s.AdminAddr)
	must(t, err)
	next := s.config
	next.Admin, next.Extra = false, "admin: {listen: 'localhost:"+port+"'}"
	rival, err := testbed.StartProxy(t.Context(), testbed.ProxyBinary(t), next)
	if err == nil {
		_ = rival.Remove()
	}
	if err == nil || !strings.Contains(err.Error(), "admin.listen: listen tcp "+s.AdminAddr) {
		t.Fatalf("beside a proxy that serves: got %v, want an error that names admin.listen", err)
	}

	s.beginDrain()
	fromPage, err := http.Post("http://"+s.AdminAddr+"/handover", "text/plain", nil)
	must(t, err)
	must(t, fromPage.Body.Close())
	if fromPage.StatusCode != http.StatusForbidden {
		t.Errorf("a plain POST got %s", fromPage.Status)
	}
	next.Listen = s.Addr
	testbed.ProxyFor(t, next)
	s.wantAnswer("/readyz", 200, "ready")
	buyer.do(opsSet, 9, "a")
	buyer.do("COMMIT")
	s.wantExit(false, audit.Committed)
	s.connect().wantRead("a", 9)
}
