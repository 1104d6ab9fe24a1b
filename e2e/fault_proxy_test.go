package e2e

import (
	"syscall"
	"testing"

	"stockgate/internal/common/audit"
	"stockgate/internal/testbed"
)

// Nothing but the lease's expiry lets bob in, since his wait outlasts the test.
func TestFaultFrozenProxyLosesNoUpdate(t *testing.T) {
	t.Parallel()
	faultEachStore(t, func(t *testing.T, shop *faultShop, _ func()) {
		frozen := shop.proxy()
		alice, bob := shop.buyer(frozen), shop.buyer(shop.proxy())
		qty := alice.read()
		must(t, frozen.Signal(syscall.SIGSTOP))
		bob.buy(1)
		must(t, frozen.Signal(syscall.SIGCONT))
		faultWantConflict(t, alice.write(qty-1))
		alice.buy(1)

		if lost := faultRecords(t, frozen, func(r audit.Record) bool { return r.LeaseLost }); len(lost) != 1 || shop.taken() != 2 {
			t.Errorf("took %d, and the lost leases are %+v; want 2, and alice's section", shop.taken(), lost)
		}
	})
}

// A lease frees the proxy's lock, and not the row lock of a transaction that the server still has open.
func TestFaultFrozenTransactionBlocksUntilKilled(t *testing.T) {
	t.Parallel()
	shop := newFaultShop(t, testbed.Databases(t)[0], "lock")
	frozen := shop.proxy()
	alice, bob := shop.buyer(frozen), shop.buyer(shop.proxy())
	var id int
	must(t, alice.conn.QueryRowContext(alice.ctx, "SELECT CONNECTION_ID()").Scan(&id))
	must(t, alice.exec("BEGIN"))
	alice.buy(1)
	must(t, frozen.Signal(syscall.SIGSTOP))
	must(t, bob.exec("SET innodb_lock_wait_timeout = 1"))
	faultWantError(t, bob.write(bob.read()-1), 1205)

	faultExec(t, shop.direct, "KILL ?", id)
	must(t, bob.exec("SET innodb_lock_wait_timeout = DEFAULT"))
	bob.buy(1)
	must(t, frozen.Signal(syscall.SIGCONT))
	if err := alice.exec("COMMIT"); err == nil || shop.taken() != 1 {
		t.Errorf("alice's COMMIT got %v, and %d were taken; want a failure and bob's 1", err, shop.taken())
	}
}

func TestFaultKilledProxyLeavesItsPurchaseUndone(t *testing.T) {
	t.Parallel()
	faultEachStore(t, func(t *testing.T, shop *faultShop, _ func()) {
		killed := shop.proxy()
		alice, bob := shop.buyer(killed), shop.buyer(shop.proxy())
		must(t, alice.exec("BEGIN"))
		alice.buy(1)
		killed.Kill()
		bob.buy(1)
		if err := alice.exec("COMMIT"); err == nil || shop.taken() != 1 {
			t.Errorf("alice's COMMIT got %v, and %d were taken; want a failure and bob's 1", err, shop.taken())
		}
	})
}
