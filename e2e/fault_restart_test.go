package e2e

import (
	"fmt"
	"strings"
	"testing"

	"stockgate/internal/testbed"
)

// A pool reconnects between a request's read and its write, and the new proxy never saw that read.
func TestFaultRestartLosesNoUpdate(t *testing.T) {
	t.Parallel()
	testbed.Each(t, func(t *testing.T, db *testbed.Database) {
		for _, settings := range []string{"connections: dedicated", "step: -1", "mode: lock, connections: dedicated"} {
			shop := newFaultShop(t, db, "lock")
			shop.config.Protect = fmt.Sprintf("- {table: %s.stock, column: qty, hold: 100ms, %s}", shop.schema, settings)
			proxy := shop.proxy()
			before := shop.buyer(proxy)
			before.buy(1)
			qty := before.read()
			must(t, proxy.Stop())
			faultExec(t, shop.direct, "UPDATE stock SET qty = qty - 5") // other instances sell meanwhile
			must(t, proxy.Restart(t.Context(), testbed.ProxyBinary(t), shop.config.For(t)))

			after := shop.buyer(proxy)
			if err := after.write(qty - 1); err == nil || !strings.Contains(err.Error(), "ambiguous") {
				t.Errorf("%s: the write from a read before the restart got %v", settings, err)
			}
			after.buy(1)
			if taken := shop.taken(); taken != 7 {
				t.Errorf("%s: 7 units were sold and %d taken", settings, taken)
			}
			must(t, shop.buyer(proxy).write(faultStock+1)) // a restock is still one
		}
	})
}
