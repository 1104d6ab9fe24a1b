package e2e

import (
	"os"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"stockgate/internal/common/audit"
	"stockgate/internal/testbed"
)

func faultAwaitRecords(t *testing.T, path string, want int) {
	t.Helper()
	eventually(t, patience, "the records are written", func() bool {
		records, err := testbed.ReadAudit(path)
		return err == nil && len(records) == want
	})
}

func TestFaultFullDisk(t *testing.T) {
	t.Parallel()
	// The first sales make the audit log longer than the process log, which so stays writable.
	const before, during, after = 50, 20, 5
	shop := newFaultShop(t, testbed.Databases(t)[0], "lock")
	proxy := shop.proxy()
	alice := shop.buyer(proxy)
	alice.buy(before)
	faultAwaitRecords(t, proxy.AuditPath, before)

	// A limit on the size of its files fails the proxy's writes as a full disk does.
	info, err := os.Stat(proxy.AuditPath)
	must(t, err)
	var roomy unix.Rlimit
	must(t, unix.Prlimit(proxy.PID(), unix.RLIMIT_FSIZE, nil, &roomy))
	must(t, unix.Prlimit(proxy.PID(), unix.RLIMIT_FSIZE, &unix.Rlimit{Cur: uint64(info.Size()), Max: roomy.Max}, nil))
	alice.buy(during)
	faultAwaitLog(t, proxy, "the audit log is losing records")
	eventually(t, patience, "the loss is exported", func() bool { return faultMetric(t, proxy, "audit_records_lost_total") == during })
	must(t, unix.Prlimit(proxy.PID(), unix.RLIMIT_FSIZE, &roomy, nil))
	faultAwaitLog(t, proxy, "the audit log is written again")
	alice.buy(after)

	const sold = before + during + after
	gaps := faultRecords(t, proxy, func(r audit.Record) bool { return r.Kind == audit.Gap })
	written := len(faultRecords(t, proxy, faultOutcome(audit.Committed)))
	if len(gaps) != 1 || gaps[0].Lost != during || written+int(gaps[0].Lost) != sold || shop.taken() != sold {
		t.Errorf("sold %d and took %d, with %d records and the gaps %+v", sold, shop.taken(), written, gaps)
	}
	if n := strings.Count(proxy.Log(), "is losing records"); n != 1 {
		t.Errorf("the loss was logged %d times", n)
	}
}

func TestFaultHangupReopensTheAuditLog(t *testing.T) {
	t.Parallel()
	shop := newFaultShop(t, testbed.Databases(t)[0], "lock")
	proxy := shop.proxy()
	alice, moved := shop.buyer(proxy), proxy.AuditPath+".1"
	alice.buy(2)
	faultAwaitRecords(t, proxy.AuditPath, 2)

	must(t, os.Rename(proxy.AuditPath, moved))
	must(t, proxy.Signal(syscall.SIGHUP))
	faultAwaitRecords(t, proxy.AuditPath, 0) // with no record to prompt it, only the signal makes a new file
	alice.buy(3)

	fresh := faultRecords(t, proxy, faultOutcome(audit.Committed))
	old, err := testbed.ReadAudit(moved)
	must(t, err)
	info, err := os.Stat(proxy.AuditPath)
	must(t, err)
	if len(old) != 2 || len(fresh) != 3 || info.Mode().Perm() != 0o600 {
		t.Errorf("%d old and %d new records, mode %v; want 2, 3 and 0600", len(old), len(fresh), info.Mode())
	}
}
