package e2e

import (
	"bytes"
	"os"
	"testing"

	"golang.org/x/sys/unix"

	"stockgate/internal/testbed"
)

func TestAdminCountsLostAuditRecords(t *testing.T) {
	t.Parallel()
	s := openOpsShop(t, "lock", testbed.ProxyConfig{Database: testbed.Databases(t)[0]})
	app := s.connect()
	s.wantMetric(0, "audit_records_lost_total")
	// A limit on file size fails writes as a full disk does. The process log must stay below it.
	const full = 64 << 10
	must(t, os.WriteFile(s.AuditPath, bytes.Repeat([]byte("\n"), full), 0o600))
	var roomy unix.Rlimit
	must(t, unix.Prlimit(s.PID(), unix.RLIMIT_FSIZE, nil, &roomy))
	must(t, unix.Prlimit(s.PID(), unix.RLIMIT_FSIZE, &unix.Rlimit{Cur: full, Max: roomy.Max}, nil))
	for range 3 {
		app.do(opsTake, 1, "a")
	}
	s.wantMetric(3, "audit_records_lost_total")
	s.wantAnswer("/", 200, "Audit records that could not be written: 3.")
	s.wantLeft("a", 7)
	must(t, unix.Prlimit(s.PID(), unix.RLIMIT_FSIZE, &roomy, nil))
	must(t, s.Stop())
	wantText(t, runStockgate(t, "audit", "summary", s.AuditPath), "warning: 3 records lost in 1 gap")
}
