package e2e

import (
	"fmt"
	"math/rand/v2"
	"strconv"
	"strings"
	"testing"
)

// Two buyers read one quantity, and then each writes back what it read less its own units.
// However that is spelled, the stock goes down by the units of the buyers who were not refused.
func TestGeneratedPurchasesLoseNoSale(t *testing.T) {
	eachGeneratedShop(t, func(t *testing.T, random *rand.Rand, direct, proxied *generatedShop) {
		cases, sales := 30**generatedScale, 0
		for i := range cases {
			race := newSpelledRace(random, 10*i+10, proxied.pooled())
			if sold, taken, transcript := race.run(t, direct); sold != race.units[0]+race.units[1] || taken >= sold {
				t.Fatalf("directly, the race must lose a sale, but %d were sold and %d taken:\n%s", sold, taken, transcript)
			}
			sold, taken, transcript := race.run(t, proxied)
			if sold != taken {
				t.Errorf("seed %d: %d units were sold and %d taken:\n%s", *generatedSeed, sold, taken, transcript)
			}
			if sold > 0 {
				sales++
			}
		}
		if sales < cases*3/4 { // refusing everyone would balance the books too
			t.Errorf("only %d of %d races sold anything", sales, cases)
		}
	})
}

type spelledRace struct {
	id, stock int
	units     [2]int
	// before ends with the read. After has $new for the value that the buyer has computed.
	before, after []string
	// writer ends the name of the connection that writes, which on a pool need not be the one that read.
	writer string
}

func newSpelledRace(random *rand.Rand, id int, pooled bool) spelledRace {
	r := spelledRace{id: id, stock: 1000 + random.IntN(1000), units: [2]int{1 + random.IntN(3), 1 + random.IntN(3)}}
	if random.IntN(15) == 0 { // scarce, so the second reader waits for a turn until it gives up
		r.stock = 6
	}
	r.before, r.after = []string{spellRead(random)}, spellWrite(random)
	switch kind := random.IntN(4); {
	case kind == 0:
		r.before, r.after = []string{"BEGIN", r.before[0]}, append(r.after, "COMMIT")
	case kind == 1 || len(r.after) > 1:
		r.after = append(append([]string{"BEGIN"}, r.after...), "COMMIT")
	case kind == 2 && pooled:
		r.writer = "2"
	}
	return r
}

// spellWrite returns statements that leave $new in the item's row.
func spellWrite(random *rand.Rand) []string {
	plain := pickOne(random, "$new", "$new", "($new)", "$new + 0", "CAST($new AS SIGNED)", "(SELECT $new)", "GREATEST($new, 0)")
	value := func(column string) string {
		return strings.NewReplacer("@", column, "#", plain).Replace(pickOne(random, "#", "#", "#", "IF(@ IS NULL, NULL, #)", "IF(@ = -1, -1, #)",
			"CASE @ WHEN -1 THEN -1 ELSE # END", "CASE WHEN @ > 0 THEN # ELSE @ END", "LEAST(@, #)", "# + 0 * @", "COALESCE(#, @)"))
	}
	where, aliased := spellWhere(random, ""), spellWhere(random, "s.")
	return strings.Split(pickOne(random,
		"UPDATE stock SET qty = "+value("qty")+" WHERE "+where,
		"UPDATE `stock` SET sku = $sku, `qty` = "+value("stock.qty")+" WHERE "+where+" LIMIT 1",
		"UPDATE stock AS s SET s.qty = "+value("s.qty")+" WHERE "+aliased+" AND s.qty > 0",
		"UPDATE stock s JOIN staging j ON j.id = s.id SET s.qty = "+value("s.qty")+" WHERE "+aliased,
		"UPDATE stock s JOIN (SELECT $id AS id, $new AS n) d ON d.id = s.id SET s.qty = d.n",
		"UPDATE stock SET qty = CASE id WHEN $id THEN "+plain+" ELSE qty END WHERE id IN ($id, $next)",
		"UPDATE items SET n = "+value("n")+" WHERE item = $id",
		"INSERT INTO stock (id, sku, qty) VALUES ($id, $sku, $new) ON DUPLICATE KEY UPDATE qty = VALUES(qty)",
		"INSERT INTO stock VALUES ($id, $sku, 0) ON DUPLICATE KEY UPDATE qty = "+value("qty"),
		"INSERT INTO stock (id, sku, qty) SELECT $id, $sku, $new ON DUPLICATE KEY UPDATE qty = VALUES(qty)",
		"REPLACE INTO stock VALUES ($id, $sku, "+plain+")",
		"REPLACE stock SET id = $id, sku = $sku, qty = "+plain,
		"DELETE FROM stock WHERE "+where+"; INSERT INTO stock VALUES ($id, $sku, $new)",
	), "; ")
}

// run returns the units that the buyers were told they had bought, and those that left the stock.
func (r spelledRace) run(t *testing.T, shop *generatedShop) (sold, taken int, transcript string) {
	c, buyers := shop.newCase(t, r.id, r.stock), []string{"alice", "bob"}
	defer c.close()
	for _, buyer := range buyers {
		var reply string
		for _, sql := range r.before {
			reply = c.send(buyer, forItem(sql, r.id))
		}
		if scriptFailure.MatchString(reply) || !strings.Contains(reply, strconv.Itoa(r.stock)) {
			t.Fatalf("the read does not show %d:\n%s", r.stock, &c.transcript)
		}
	}
	for i, buyer := range buyers {
		if r.buy(c, buyer+r.writer, r.stock-r.units[i]) {
			sold += r.units[i]
		}
	}
	left, err := strconv.Atoi(c.send("truth", forItem("SELECT qty FROM stock WHERE id = $id", r.id)))
	if err != nil {
		t.Fatalf("the row is gone:\n%s", &c.transcript)
	}
	return sold, r.stock - left, c.transcript.String()
}

func (r spelledRace) buy(c *generatedCase, conn string, value int) bool {
	for _, sql := range r.after {
		reply := c.send(conn, forItem(strings.ReplaceAll(sql, "$new", fmt.Sprintf("{%d}", value)), r.id))
		if !scriptFailure.MatchString(reply) {
			continue
		}
		if !strings.Contains(reply, ") stockgate: ") {
			c.t.Errorf("an error that is no refusal:\n%s", &c.transcript)
		}
		c.send(conn, "ROLLBACK")
		return false
	}
	return true
}
