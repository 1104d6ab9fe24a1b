package e2e

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
)

// An app that is correct by itself gets every reply through the proxy that it gets directly.
func TestGeneratedCorrectAppsNoticeNothing(t *testing.T) {
	eachGeneratedShop(t, func(t *testing.T, random *rand.Rand, direct, proxied *generatedShop) {
		for i := range 12 * *generatedScale {
			app := &correctApp{random: random, id: 10*i + 10, qty: 1000 + random.IntN(1000)}
			want, got := direct.newCase(t, app.id, app.qty), proxied.newCase(t, app.id, app.qty)
			requests := []func(){app.guardedTake, app.lockingTake, app.compareAndSet, app.feed, app.importRows}
			for range 4 {
				app.maybeView()
				requests[random.IntN(len(requests))]()
			}
			app.add("truth", "SELECT * FROM stock WHERE id >= $id ORDER BY id")
			for _, step := range app.steps {
				reply := want.send(step.conn, step.sql)
				if scriptFailure.MatchString(reply) {
					t.Fatalf("the app fails directly:\n%s", &want.transcript)
				}
				// A pool's pages hide some of their reads, and a lower feed on it cannot be told from a purchase from one.
				proxiedReply := got.send(step.conn, step.sql)
				if step.conn == "feed" && proxied.driver != "mysqlnd" && strings.Contains(proxiedReply, "list that under exempt") {
					break
				} else if proxiedReply != reply {
					t.Errorf("seed %d: directly, the last reply is %q:\n%s", *generatedSeed, reply, &got.transcript)
					break
				}
			}
			want.close()
			got.close()
		}
	})
}

// correctApp writes the steps of requests for one item, all on one account. Qty is what they leave in its row.
type correctApp struct {
	random  *rand.Rand
	id, qty int
	steps   []generatedStep
}

func (a *correctApp) add(conn, sql string) {
	a.steps = append(a.steps, generatedStep{conn, forItem(sql, a.id)})
}

func (a *correctApp) sometimes() bool { return a.random.IntN(2) == 0 }

func (a *correctApp) maybeView() {
	if a.sometimes() {
		a.add(pickOne(a.random, "page", "page2"), spellRead(a.random))
	}
}

// maybeRival has someone else sell a unit or return one.
func (a *correctApp) maybeRival() {
	if a.sometimes() {
		change := 1 - 2*a.random.IntN(2)
		a.add("rival", fmt.Sprintf("UPDATE stock SET qty = qty + {%d} WHERE id = $id AND qty >= 1", change))
		a.qty += change
	}
}

func (a *correctApp) guardedTake() {
	units, transaction := 1+a.random.IntN(3), a.sometimes()
	if a.random.IntN(4) == 0 {
		units += a.qty
	}
	if transaction {
		a.add("buyer", "BEGIN")
	}
	a.add("buyer", spellRead(a.random))
	a.maybeRival()
	a.add("buyer", fmt.Sprintf(pickOne(a.random,
		"UPDATE stock SET qty = qty - {%[1]d} WHERE %[2]s AND qty >= {%[1]d}",
		"UPDATE stock SET qty = qty - {%[1]d} WHERE qty - {%[1]d} >= 0 AND %[2]s",
		"UPDATE stock SET qty = IF(qty >= {%[1]d}, qty - {%[1]d}, qty) WHERE %[2]s",
	), units, spellWhere(a.random, "")))
	if units <= a.qty {
		a.qty -= units
	}
	if transaction {
		a.add("buyer", "COMMIT")
	}
}

func (a *correctApp) lockingTake() {
	a.add("buyer", "BEGIN")
	if a.sometimes() {
		a.add("buyer", "SELECT qty FROM stock WHERE id = $id")
		a.maybeRival()
	}
	a.add("buyer", "SELECT "+pickOne(a.random, "qty", "*")+" FROM stock WHERE "+spellWhere(a.random, "")+" FOR UPDATE")
	a.maybeView()
	left := a.qty - 1 - a.random.IntN(3)
	a.add("buyer", fmt.Sprintf("UPDATE stock SET qty = {%d} WHERE id = $id", left))
	end := pickOne(a.random, "COMMIT", "COMMIT", "ROLLBACK")
	if a.add("buyer", end); end == "COMMIT" {
		a.qty = left
	}
}

func (a *correctApp) compareAndSet() {
	a.add("buyer", spellRead(a.random))
	read, left := a.qty, a.qty-1-a.random.IntN(3)
	a.maybeRival()
	a.maybeView()
	a.add("buyer", fmt.Sprintf(pickOne(a.random,
		"UPDATE stock SET qty = {%[1]d} WHERE id = $id AND qty = {%[2]d}",
		"UPDATE stock s SET s.qty = {%[1]d} WHERE {%[2]d} = s.qty AND s.sku = $sku",
		"UPDATE stock SET qty = IF(qty = {%[2]d}, {%[1]d}, qty) WHERE id = $id",
	), left, read))
	if read == a.qty {
		a.qty = left
	}
}

// feed sets a count from elsewhere, higher or lower, with SQL that no purchase has.
func (a *correctApp) feed() {
	a.qty = 500 + a.random.IntN(2000)
	a.add("feed", fmt.Sprintf(pickOne(a.random,
		"UPDATE stock SET qty = {%d} WHERE sku = $sku",
		"INSERT INTO stock (id, sku, qty) VALUES ($id, $sku, {%d}) ON DUPLICATE KEY UPDATE qty = VALUES(qty)",
		"REPLACE INTO stock VALUES ($id, $sku, {%d})",
	), a.qty))
}

// importRows may export the rows first, and then loads counts from the staging table.
func (a *correctApp) importRows() {
	if a.sometimes() {
		a.add("importer", "SELECT * FROM stock WHERE id >= $id ORDER BY id")
	}
	a.qty = 500 + a.random.IntN(2000)
	a.add("importer", fmt.Sprintf("REPLACE INTO staging VALUES ($id, {%d}), ({%d}, 7)", a.qty, a.id+2))
	a.add("importer", pickOne(a.random,
		"INSERT INTO stock (id, qty) SELECT id, qty FROM staging WHERE id >= $id ON DUPLICATE KEY UPDATE qty = VALUES(qty)",
		"UPDATE stock s JOIN staging g USING (id) SET s.qty = g.qty WHERE g.id >= $id",
	))
}
