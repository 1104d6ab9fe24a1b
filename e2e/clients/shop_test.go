//go:build clients

package clients

import (
	"fmt"
	"regexp"
	"strings"
	"testing"
	"time"

	"stockgate/internal/testbed"
	"stockgate/rules"
)

// shopRules takes more keys for the rules of the purchase and of the mixed workload.
func shopRules(purchase, mixed string) string {
	return fmt.Sprintf(`
- {table: shop.stock, column: qty, %s}
- {table: shop.things, column: qty, %s}
- {table: shop.redemptions, once_per: [user_id, code]}`, purchase, mixed)
}

// forms has the form of purchase for each product of which one unit is left.
var forms = []string{1: "transaction", 2: "autocommit"}

func TestShop(t *testing.T) {
	for _, c := range clients(t) {
		t.Run(c.name, func(t *testing.T) {
			t.Parallel()
			testbed.Each(t, c.test)
		})
	}
}

func (c client) test(t *testing.T, db *testbed.Database) {
	var direct string
	if !t.Run("direct", func(t *testing.T) {
		s := newShop(t, db)
		alice, bob := c.start(t, s), c.start(t, s)
		direct = mixedWorkload(t, s, alice)
		checkWorkloadRan(t, direct)
		c.checkDriver(t, s)
		readTogether(t, s, alice, bob, "sold", "2")
		if c.pooled {
			expect(t, "sales to a crowd", crowd(t, s, alice.(app)), crowdSize)
		}
	}) {
		return
	}
	for _, mode := range []string{"auto", "lock"} {
		t.Run(mode, func(t *testing.T) {
			s := newShop(t, db).protect(t, shopRules("mode: "+mode, "mode: "+mode+", "+c.needs))
			alice, bob := c.start(t, s), c.start(t, s)
			expectSame(t, "mixed workload", mixedWorkload(t, s, alice), direct)
			takeTurns(t, s, alice, bob)
		})
	}
	t.Run("optimistic", func(t *testing.T) {
		s := newShop(t, db).protect(t, shopRules("mode: optimistic", "mode: optimistic, "+c.needs))
		alice, bob := c.start(t, s), c.start(t, s)
		expectSame(t, "mixed workload", mixedWorkload(t, s, alice), direct)
		readTogether(t, s, alice, bob, "error 1213", "1")
	})
	if c.pooled {
		t.Run("step", func(t *testing.T) {
			// Every buyer idles at the barrier with the lock, so hold is short.
			s := newShop(t, db).protect(t, shopRules("step: -1, hold: 20ms", c.needs))
			expect(t, "sales to a crowd", crowd(t, s, c.startApp(t, s)), 10)
			expect(t, "stock left", s.value(t, "SELECT qty FROM stock WHERE id = 3"), "0")
		})
	}
}

// mixedWorkload returns all that the client saw, and what it left in the tables.
func mixedWorkload(t *testing.T, s *site, b buyer) string {
	return strings.ReplaceAll(b.mixed(), s.schema, "shop") + "\n" + s.contents(t, "stock", "things", "orders", "redemptions")
}

// checkWorkloadRan keeps two runs that fail alike from passing as the same.
func checkWorkloadRan(t *testing.T, transcript string) {
	codes := regexp.MustCompile(`(?m)^error \d+`).FindAllString(transcript, -1)
	expect(t, "errors", strings.Join(codes, ", "), "error 1062, error 1146, error 1048")
	for _, value := range []string{"Größe 茶 🍵", "18446744073709551615", "12.50"} {
		expect(t, "read back "+value, strings.Contains(transcript, value), true)
	}
}

// checkDriver checks that `connections: auto` takes the client for what it is.
func (c client) checkDriver(t *testing.T, s *site) {
	expect(t, c.driver+" counts as pooled", rules.PassesForPooled(c.driver), c.pooled)
	if s.db.Flavor == testbed.MySQL { // MariaDB starts with performance_schema off
		expect(t, "_client_name", s.value(t, `SELECT GROUP_CONCAT(DISTINCT attr_value)
			FROM performance_schema.session_connect_attrs JOIN performance_schema.processlist ON id = processlist_id
			WHERE attr_name = '_client_name' AND db = DATABASE() AND id <> CONNECTION_ID()`), c.driver)
	}
}

// readTogether has two buyers see the last unit before either writes.
func readTogether(t *testing.T, s *site, alice, bob buyer, bobsOutcome, orders string) {
	for product := 1; product < len(forms); product++ {
		form := forms[product]
		expect(t, form+": alice reads", alice.read(product, form)(), "1")
		expect(t, form+": bob reads", bob.read(product, form)(), "1")
		expect(t, form+": alice writes", alice.write(), "sold")
		expect(t, form+": bob writes", brief(bob.write()), bobsOutcome)
		expect(t, form+": orders", s.orders(t, product), orders)
	}
}

// takeTurns sends the same steps, but bob's read is answered after alice's write.
func takeTurns(t *testing.T, s *site, alice, bob buyer) {
	for product := 1; product < len(forms); product++ {
		form := forms[product]
		expect(t, form+": alice reads", alice.read(product, form)(), "1")
		bobsRead := bob.read(product, form)
		time.Sleep(100 * time.Millisecond) // a read that does not wait has time to see 1
		expect(t, form+": alice writes", alice.write(), "sold")
		expect(t, form+": bob reads", bobsRead(), "0")
		expect(t, form+": bob writes", bob.write(), "sold out")
		expect(t, form+": orders", s.orders(t, product), "1")
	}
}

const crowdSize = 24

// crowd has many buyers on one small pool see a stock of 10 before any writes, and counts the sales.
func crowd(t *testing.T, s *site, pool app) (sales int) {
	for outcome := range strings.SplitSeq(pool.ask(fmt.Sprint("crowd 3 ", crowdSize)), "\n") {
		if outcome == "sold" {
			sales++
		} else {
			expect(t, "a late buyer", brief(outcome), "error 1644")
		}
	}
	expect(t, "orders", s.orders(t, 3), fmt.Sprint(sales))
	return sales
}

// brief cuts one of the proxy's refusals down to its code.
func brief(outcome string) string {
	return regexp.MustCompile(`^(error \d+) .*stockgate: .*`).ReplaceAllString(outcome, "$1")
}

func (s *site) orders(t *testing.T, product int) string {
	return s.value(t, "SELECT COUNT(*) FROM orders WHERE stock_id = ?", product)
}
