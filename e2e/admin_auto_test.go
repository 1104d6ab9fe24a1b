package e2e

import (
	"fmt"
	"strings"
	"testing"

	"github.com/go-mysql-org/go-mysql/client"

	"stockgate/internal/commands/auditquery"
	"stockgate/internal/testbed"
)

const adminOrder = "INSERT INTO orders (customer) VALUES (1)"

// adminAutoShop protects the stock alone, in the default mode, with more keys. Item a is ample, and b scarce.
func adminAutoShop(t *testing.T, db *testbed.Database, keys string) *opsShop {
	t.Helper()
	s := openOpsShop(t, "auto", testbed.ProxyConfig{Database: db})
	s.reload(strings.ReplaceAll("- {table: shop.stock, column: qty, "+keys+"}", "shop.", s.schema+"."))
	_, err := s.direct.Exec("UPDATE stock SET qty = IF(sku = 'a', 1000, 5)")
	must(t, err)
	return s
}

func (s *opsShop) wantOnPage(section string, texts ...string) {
	s.t.Helper()
	_, page := adminGet(s.t, s.Proxy, "/")
	wantText(s.t, opsSection(page, section), texts...)
}

func TestAdminShowsRoomAndClaims(t *testing.T) {
	t.Parallel()
	testbed.Each(t, func(t *testing.T, db *testbed.Database) {
		s := adminAutoShop(t, db, "connections: dedicated, orders: shop.orders")
		buyer := s.connect()
		buyer.wantRead("a", 1000)
		buyer.do(adminOrder)
		buyer.do(opsSet, 999, "a")
		buyer.wantRead("b", 5)
		buyer.do(adminOrder)
		buyer.do(opsSet, 4, "b")

		s.wantMetric(2, `claims_total{result="granted",rule=%q}`, s.stock)
		s.wantMetric(1, `writes_by_room_total{room="ample",rule=%q}`, s.stock)
		s.wantMetric(1, `writes_by_room_total{room="scarce",rule=%q}`, s.stock)
		s.wantMetric(2, `writes_total{outcome="committed",rule=%q}`, s.stock)
		s.wantOnPage("rows", " a ample 1 0 1000", " b scarce 1 0 5")
		s.wantOnPage("latest", " a ample committed", " b scarce committed", " claim ")

		must(t, s.Stop())
		wantText(t, runStockgate(t, "audit", s.AuditPath), "room=ample claim="+s.schema+".orders", "room=scarce claim="+s.schema+".orders")
		wantText(t, runStockgate(t, "audit", "summary", "--config", s.ConfigPath), "SOLD OUT AMPLE SCARCE CLAIMS GRANTED CLAIMS REFUSED",
			"(all rows) 2 0 0 -2 0 1 1 2 0 ")
	})
}

func TestAdminCountsARefusedClaimOnce(t *testing.T) {
	t.Parallel()
	testbed.Each(t, func(t *testing.T, db *testbed.Database) {
		s := adminAutoShop(t, db, "connections: dedicated, orders: shop.orders")
		s.wantMetric(1, `orders_table_info{rule=%q,source="declared",table="%s.orders"}`, s.stock, s.schema)
		s.wantAnswer("/", 200, "orders in <bdi>"+s.schema+".orders</bdi>")
		late := s.connect()
		late.wantRead("b", 5)
		_, err := s.direct.Exec(opsSet, 0, "b")
		must(t, err)
		wantRefusal(t, late.try(adminOrder), opsBounds)

		s.wantMetric(1, `claims_total{result="refused",rule=%q}`, s.stock)
		s.wantMetric(1, `sections_total{outcome="no_write",rule=%q}`, s.stock)
		s.wantMetric(0, `claims_total{result="granted",rule=%q}`, s.stock)
		s.wantOnPage("refusals", " b scarce refused bounds claim ")
		must(t, s.Stop())
		wantText(t, runStockgate(t, "audit", "refusals", s.AuditPath), " b bounds ", "claim="+s.schema+".orders")
		total := decodeJSON[auditquery.Summary](t, runStockgate(t, "audit", "summary", "--json", s.AuditPath)).Rules[0].Total
		if total.ClaimsGranted != 0 || total.ClaimsRefused != 1 || total.Writes != 0 {
			t.Errorf("got %+v, want one refused claim and no write", total)
		}
	})
}

func TestAdminShowsALateRefusalAndAnOversell(t *testing.T) {
	t.Parallel()
	testbed.Each(t, func(t *testing.T, db *testbed.Database) {
		s := adminAutoShop(t, db, "connections: dedicated")
		s.wantMetric(0, `late_refusals_total{rule=%q}`, s.stock)
		buyer := s.connect()
		buyer.wantRead("b", 5)
		buyer.do(adminOrder)
		wantRefusal(t, buyer.try(opsSet, -1, "b"), opsBounds)
		s.wantMetric(1, `late_refusals_total{rule=%q}`, s.stock)
		s.wantOnPage("late", s.stock+" b ", "had saved rows in orders")
		wantText(t, s.Log(), "a refusal came too late", `"tables":["orders"]`)

		s.reload("- {table: " + s.schema + ".stock, column: qty, connections: dedicated, on_oversell: allow}")
		buyer.wantRead("b", 5)
		buyer.do(adminOrder)
		buyer.do(opsSet, -1, "b")
		s.wantMetric(1, `oversold_total{rule=%q}`, s.stock)
		s.wantMetric(1, `late_refusals_total{rule=%q}`, s.stock)
		s.wantOnPage("latest", "committed oversold")

		must(t, s.Stop())
		wantText(t, runStockgate(t, "audit", "refusals", s.AuditPath), " b bounds ", " b late/saved_before ", "tables=orders")
		wantText(t, runStockgate(t, "audit", "summary", s.AuditPath), "has 1 late refusal", "has 1 write past its bound")
	})
}

func TestAdminShowsEveryHolderOfARow(t *testing.T) {
	t.Parallel()
	s := adminAutoShop(t, testbed.Databases(t)[0], "connections: dedicated, step: -1, lock_reads: always")
	var holders []string
	for range 2 {
		reader, id := s.connect(), 0
		must(t, reader.QueryRowContext(t.Context(), "SELECT CONNECTION_ID()").Scan(&id))
		reader.wantRead("b", 5)
		holders = append(holders, fmt.Sprintf("connection %d", id))
	}
	s.wantMetric(2, `open_sections{rule=%q}`, s.stock)
	s.wantOnPage("rows", holders...)
}

func TestAdminShowsAPoolThatWasFound(t *testing.T) {
	t.Parallel()
	db := testbed.Databases(t)[0]
	s := adminAutoShop(t, db, "connections: auto")
	var pool [3]*client.Conn
	for i := range pool {
		conn, err := client.Connect(s.Addr, db.User, db.Password, s.schema, func(c *client.Conn) error {
			c.SetAttributes(map[string]string{"_client_name": "pymysql"})
			return nil
		})
		must(t, err)
		t.Cleanup(func() { _ = conn.Close() })
		pool[i] = conn
	}
	buy := func(reader, writer *client.Conn, left int) error {
		_, err := reader.Execute(opsRead, "a")
		must(t, err)
		_, err = writer.Execute(opsSet, left, "a")
		return err
	}
	must(t, buy(pool[0], pool[0], 999))
	must(t, buy(pool[0], pool[1], 998)) // it passes, since the row still holds what was read
	s.wantMetric(0, `pools_found_total{rule=%q}`, s.stock)
	must(t, buy(pool[0], pool[2], 997)) // one such write may be an edit, and a second shows the pool

	s.wantMetric(1, `pools_found_total{rule=%q}`, s.stock)
	s.wantAnswer("/", 200, "Pool found: <bdi>"+db.User+"</bdi> from 127.0.0.1, at ")
	must(t, s.Stop())
	wantText(t, runStockgate(t, "audit", "summary", s.AuditPath), "learnt: "+db.User+"@127.0.0.1 has a pool")
	if rule := decodeJSON[auditquery.Summary](t, runStockgate(t, "audit", "summary", "--json", s.AuditPath)).Rules[0]; rule.Total.Writes != 3 || len(rule.Rows) != 1 {
		t.Errorf("got %+v in %d rows, want the three writes, and no row for what was learnt", rule.Total, len(rule.Rows))
	}
}

func TestAdminShowsWhetherThereArePeers(t *testing.T) {
	t.Parallel()
	s := openOpsShop(t, "auto", testbed.ProxyConfig{Database: testbed.Databases(t)[0]})
	s.wantMetric(0, "has_peers")
	s.wantAnswer("/", 200, "Other proxies</span> none")
	other := testbed.ProxyFor(t, s.config)
	s.wantMetric(1, "has_peers")
	s.wantAnswer("/", 200, "Other proxies</span> sharing the store")
	must(t, other.Stop())
	s.wantMetric(0, "has_peers")
}
