package e2e

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"sync"
	"testing"

	"stockgate/internal/testbed"
	"stockgate/rules"
)

const (
	aloneRequests = 60
	// aloneAtOnce is how many seeds play at once. They mostly wait, so it is more than t.Parallel would allow.
	aloneAtOnce = 8
	aloneItems  = 4
	// aloneHold is short, since a reader may wait that long for an idle connection. Any other wait outlasts the test's patience.
	aloneHold = "hold: 50ms\nwait: 5m"

	aloneStock = "CREATE TABLE stock (id INT PRIMARY KEY, sku VARCHAR(20) UNIQUE, qty INT NOT NULL, price INT NOT NULL DEFAULT 5)"
)

var aloneSchema = []string{
	aloneStock,
	"CREATE TABLE staging (id INT PRIMARY KEY, qty INT)",
	"CREATE TABLE orders (id INT AUTO_INCREMENT PRIMARY KEY, item INT, status INT NOT NULL DEFAULT 0)",
	"CREATE TABLE visits (id INT AUTO_INCREMENT PRIMARY KEY, item INT)",
	"INSERT INTO stock (id, sku, qty) VALUES (1, 's1', 1), (2, 's2', 3), (3, 's3', 10), (4, 's4', 500)",
	"INSERT INTO staging SELECT id, qty FROM stock",
	"INSERT INTO orders (item) SELECT id FROM stock ORDER BY id",
}

// aloneStyle is how an app uses its connections.
type aloneStyle struct {
	name string
	// kept connections serve many requests. A pool also lends one for each statement outside a transaction.
	kept, pool bool
	// declared says so in the rule, where another pool shows by its driver.
	declared bool
	// between is sent before each request.
	between []scriptAction
	// transactions puts each request in one.
	transactions bool
}

var aloneStyles = []aloneStyle{
	{name: "new"},
	{name: "pinged", kept: true, between: []scriptAction{actPing}},
	{name: "reset", kept: true, between: []scriptAction{actReset}},
	{name: "transactions", kept: true, transactions: true},
	{name: "pool-step", kept: true, pool: true},
	{name: "pool-transactions", kept: true, pool: true, transactions: true},
	{name: "declared-step", kept: true, pool: true, declared: true},
	{name: "declared-transactions", kept: true, pool: true, declared: true, transactions: true},
}

// Alone, nothing changes: requests that do not overlap, and that stay within the bounds, get what they get directly.
// Each seed is one app, and any run of 32 seeds has every server, protocol and style.
func TestAloneNothingChanges(t *testing.T) {
	databases, protocols := testbed.Databases(t), []string{tagText, tagPrepared}
	kinds := len(databases) * len(protocols) * len(aloneStyles)
	var runs sync.WaitGroup
	defer runs.Wait()
	places := make(chan struct{}, aloneAtOnce)
	for i := range kinds * *generatedScale {
		seed := *generatedSeed + uint64(i)
		kind := int(seed % uint64(kinds))
		style, kind := aloneStyles[kind%len(aloneStyles)], kind/len(aloneStyles)
		protocol, db := protocols[kind%len(protocols)], databases[kind/len(protocols)]
		places <- struct{}{}
		runs.Go(func() {
			defer func() { <-places }()
			t.Run(fmt.Sprintf("%d-%s-%s-%s", seed, db.Flavor, protocol, style.name), func(t *testing.T) {
				app := newAloneApp(t, rand.New(rand.NewPCG(seed, 0)), db, protocol, style)
				for range aloneRequests {
					app.serve(pickOne(app.random, aloneJobs...))
				}
				for _, table := range []string{"stock", "staging", "orders", "visits"} {
					app.sendOn("truth", "SELECT * FROM "+table+" ORDER BY id")
				}
			})
		})
	}
}

func newAloneApp(t *testing.T, random *rand.Rand, db *testbed.Database, protocol string, style aloneStyle) *aloneApp {
	driver := "mysqlnd"
	if style.pool && !style.declared {
		driver = "Go-MySQL-Driver"
	}
	direct, proxied := newGeneratedShop(t, db, driver, protocol, aloneSchema), newGeneratedShop(t, db, driver, protocol, aloneSchema)
	addFeedAccount(t, direct, proxied)
	app := &aloneApp{t: t, random: random, style: style, direct: direct.open(t), proxied: proxied.open(t)}
	app.shapes = map[string]bool{}
	app.hasStep = style.pool && !style.transactions || app.oneIn(4)
	app.mode = pickOne(random, append([]rules.Mode{rules.Auto, rules.Auto, rules.Auto, rules.Auto}, rules.EnforcingModes...)...)
	app.hasOrders = app.mode == rules.Auto && !app.oneIn(3)
	protect := strings.ReplaceAll(app.rules(), "shop.", proxied.schema+".")
	proxied.addr = testbed.ProxyFor(t, testbed.ProxyConfig{Database: db, Locks: aloneHold, Protect: protect}).Addr
	t.Cleanup(app.direct.close)
	t.Cleanup(app.proxied.close)
	return app
}

// addFeedAccount gives the connection named feed an account of its own.
func addFeedAccount(t *testing.T, shops ...*generatedShop) {
	db, user := shops[0].db, testbed.Name("feed")
	admin := testbed.Open(t, db.DSN(db.Addr, "", ""))
	run := func(sql string) {
		_, err := admin.Exec(sql)
		must(t, err)
	}
	run(fmt.Sprintf("CREATE USER '%s' IDENTIFIED BY '%s'", user, db.Password))
	t.Cleanup(func() { run(fmt.Sprintf("DROP USER '%s'", user)) })
	for _, shop := range shops {
		run(fmt.Sprintf("GRANT ALL ON %s.* TO '%s'", shop.schema, user))
		shop.accounts = map[string]string{feedConn: user}
	}
}
