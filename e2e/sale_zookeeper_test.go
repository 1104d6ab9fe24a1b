package e2e

import (
	"testing"
	"time"

	"stockgate/internal/testbed"
)

func TestSaleThroughThreeProxiesOnZooKeeper(t *testing.T) {
	t.Parallel()
	db := testbed.Databases(t)[0]
	shop := saleSetting{db: db}.open(t, "", "", stockOf("40"))
	shop.running = testbed.ProxiesFor(t, testbed.ProxyConfig{
		Database: db, Store: "zookeeper", Locks: saleHold + "\nurl: zk://shop:secret@" + testbed.ZooKeeperFor(t).Addr + "/stockgate",
		Protect: "- {table: " + shop.schema + ".stock, column: qty}",
	}, 3)
	wantText(t, runStockgateWith(t, nil, 0, "check", "--config", shop.running[0].ConfigPath), "1 rule checked, 0 errors")
	// Without the store, buyers on different proxies would meet refusals.
	refusals := shop.rush(100, repeatedly(1, saleApp{between: pause(2 * time.Millisecond)}, oneEach))
	if len(refusals) > 0 || shop.ordered() != 40 || shop.left() != 0 {
		t.Errorf("%v orders left %v of 40; refusals: %v", shop.ordered(), shop.left(), refusals)
	}
}
