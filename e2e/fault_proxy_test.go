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
	faultEachStore(t, "lock", func(t *testing.T, shop *faultShop, _ func()) {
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

// In auto mode the stale write is rebased, unless the last unit went while its proxy was frozen.
func TestFaultFrozenProxyRebasesWhatFits(t *testing.T) {
	t.Parallel()
	faultEachStore(t, "auto", func(t *testing.T, shop *faultShop, _ func()) {
		faultExec(t, shop.direct, "UPDATE stock SET qty = 3")
		frozen := shop.proxy()
		alice, bob := shop.buyer(frozen), shop.buyer(shop.proxy())
		overtaken := func() error {
			qty := alice.read()
			must(t, frozen.Signal(syscall.SIGSTOP))
			bob.buy(1)
			must(t, frozen.Signal(syscall.SIGCONT))
			return alice.write(qty - 1)
		}
		must(t, overtaken())
		wantRefusal(t, overtaken(), 1644)
		if left := faultStock - shop.taken(); left != 0 {
			t.Errorf("3 of 3 units were sold, and %d are left", left)
		}
	})
}

// A lease frees the proxy's lock, and not the row lock of a transaction that the server still has open.
func TestFaultFrozenTransactionBlocksUntilKilled(t *testing.T) {
	faultEachMode(t, []string{"auto", "lock"}, faultFrozenTransaction)
}

func faultFrozenTransaction(t *testing.T, mode string) {
	shop := newFaultShop(t, testbed.Databases(t)[0], mode)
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
	faultEachMode(t, []string{"auto", "lock"}, faultKilledProxy)
}

func faultKilledProxy(t *testing.T, mode string) {
	faultEachStore(t, mode, func(t *testing.T, shop *faultShop, _ func()) {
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
