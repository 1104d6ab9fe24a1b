package e2e

import (
	"encoding/json"
	"os"
	"reflect"
	"slices"
	"strings"
	"testing"

	"stockgate/internal/commands/auditquery"
	"stockgate/internal/testbed"
)

func TestAuditAddsUpASaleOnTwoProxies(t *testing.T) {
	t.Parallel()
	testbed.Each(t, func(t *testing.T, db *testbed.Database) {
		s := openOpsShop(t, "lock", testbed.ProxyConfig{Database: db})
		other := testbed.ProxyFor(t, s.config)
		conn, err := testbed.Open(t, db.DSN(other.Addr, s.schema, "")).Conn(t.Context())
		must(t, err)
		defer conn.Close()
		alice, bob := s.connect(), opsApp{conn, t}

		alice.wantRead("a", 10)
		alice.do(opsSet, 7, "a")
		for range 6 {
			bob.do(opsTake, 1, "a")
		}
		bob.do(opsTake, -2, "a")
		alice.do("BEGIN")
		alice.do(opsTake, 1, "a")
		alice.do("ROLLBACK")
		bob.do("INSERT INTO orders (id, customer) VALUES (40, 1)")
		alice.do("INSERT INTO orders (customer) VALUES (2)")
		wantRefusal(t, alice.try(opsTake, 4, "a"), opsBounds)
		bob.do(opsTake, 5, "b")
		s.wantLeft("a", 3)
		must(t, s.Stop())
		must(t, other.Stop())

		ask := func(args ...string) string {
			return runStockgate(t, append(append([]string{"audit"}, args...), s.AuditPath, other.AuditPath)...)
		}
		wantText(t, ask("summary", "--config", s.ConfigPath), "KEY SOLD RETURNED SET NET SOLD OUT ROLLED BACK UNKNOWN SECTIONS",
			"a 9 2 0 -7 0 1 0 1 ", "ms 1 bounds b 5 0 0 -5 ", "(all rows) 14 2 0 -12 ")
		summary := decodeJSON[auditquery.Summary](t, ask("summary", "--json", "--table", "stock", "--key", "a"))
		if row := summary.Rules[0].Rows[0]; len(summary.Rules) != 1 || row.Net.String() != "-7" || row.Refused["bounds"] != 1 {
			t.Errorf("got %+v in %+v", row, summary)
		}
		wantText(t, ask("history", "--table", "stock", "--key", "a"), "committed/checked 10 7 -3 -3 ",
			"committed/relative - - -1 -9 ", "committed/relative - - 2 -7 ", "rolled_back/relative - - -1 -7 ", "refused/bounds ")
		refusals := ask("refusals")
		if wantText(t, refusals, s.stock+" a bounds ", " orders:41"); strings.Count(refusals, "\n") != 2 {
			t.Errorf("want a header and one refusal in:\n%s", refusals)
		}
		wantText(t, runStockgate(t, "audit", "--config", s.ConfigPath, "--outcome", "rolled_back"), "a rolled_back/relative change=-1")
	})
}

func TestAuditCountsWhatObserveSaw(t *testing.T) {
	eachOpsShop(t, "observe", func(t *testing.T, s *opsShop) {
		alice, bob := s.connect(), s.connect()
		alice.wantRead("a", 10)
		bob.wantRead("a", 10)
		alice.do(opsSet, 7, "a")
		bob.do(opsSet, 9, "a")
		bob.do(opsTake, 11, "b")
		bob.do("BEGIN")
		bob.do(opsTake, 1, "b")
		bob.do("ROLLBACK")
		alice.do("INSERT INTO orders (customer) VALUES (1)")
		bob.do("INSERT INTO orders (customer) VALUES (1)")
		s.wantLeft("a", 9)
		s.wantLeft("b", -1)
		// Bob's sale raised the stock from 7 to 9, and is a sale all the same.
		s.wantMetric(3+1+11, "units_taken_total{rule=%q}", s.stock)
		must(t, s.Stop())

		wantText(t, runStockgate(t, "audit", "observed", s.AuditPath),
			s.orders+": 2 writes, 2 committed duplicates 1 auto would refuse 1 duplicate lock would refuse 1 duplicate",
			s.stock+": 4 writes, 3 committed lost updates 1 drift from them 3 crossed bounds 1 blind writes 0 "+
				"auto would refuse 2 bounds lock would refuse 2 bounds, 1 conflict optimistic would refuse 2 bounds, 1 conflict rewrite would refuse 2 bounds")
		wantText(t, runStockgate(t, "audit", "summary", "--config", s.ConfigPath), " a 4 0 0 -1 ")
		var tables int
		schema, _, _ := strings.Cut(s.config.LockTable, ".")
		must(t, s.direct.QueryRow("SELECT COUNT(*) FROM information_schema.tables WHERE table_schema = ?", schema).Scan(&tables))
		if tables != 0 {
			t.Error("observe mode made the lock table")
		}
	})
}

// The log was written by a build that learnt the orders table. It has every kind of record, and every field.
func TestAuditOpensAnOlderBuildsLogWhole(t *testing.T) {
	t.Parallel()
	const path, schema = "testdata/audit-learnt.jsonl", "t_3sajiwx7s547"
	const warning = "warning: 1 record lost in 1 gap, when a proxy could not write its log\n"
	ask := func(args ...string) []string {
		output := runStockgate(t, append(append([]string{"audit"}, args...), path)...)
		output = strings.ReplaceAll(strings.Replace(output, warning, "", 1), schema, "shop")
		return slices.Collect(strings.Lines(output))
	}
	text, err := os.ReadFile(path)
	must(t, err)
	written := slices.Collect(strings.Lines(strings.ReplaceAll(string(text), schema, "shop")))

	listed, asJSON := ask(), ask("--json")
	if len(listed) != len(written) || len(asJSON) != len(written) {
		t.Fatalf("want a line for each of %d records in:\n%s\n%s", len(written), listed, asJSON)
	}
	for i, line := range written {
		got := decodeJSON[map[string]json.RawMessage](t, asJSON[i])
		delete(got, "log")
		if !reflect.DeepEqual(got, decodeJSON[map[string]json.RawMessage](t, line)) {
			t.Errorf("got %swant %s", asJSON[i], line)
		}
	}
	wantText(t, strings.Join(listed, ""), "shop.stock.qty - learnt/orders ", " orders=shop.sales", "shop.pooled.qty - learnt/pool ",
		"room=ample claim=shop.sales", "rows=2", "merged=2", "lease_lost", "lost_update", "crossed_bound", "GAP: 1 record")
	wantText(t, strings.Join(ask("summary"), ""), "(all rows) 7 0 1 -7? 0 4 1 3 1 1 0 3 16.8ms 50.4ms 2 bounds",
		"learnt: orders are saved in shop.sales (1 time,", "learnt: testbed@127.0.0.1 has a pool (1 time,")
	wantText(t, strings.Join(ask("refusals"), ""), "shop.stock.qty 2 bounds testbed@127.0.0.1:56772#63154 - claim=shop.sales",
		"shop.stock.qty 2 bounds testbed@127.0.0.1:56802#63157 sales:5")
}
