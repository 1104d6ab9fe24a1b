package monitor

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/prometheus/common/expfmt"

	"stockgate/internal/common/audit"
	"stockgate/internal/common/number"
	"stockgate/rules"
)

var (
	now   = time.Date(2026, 3, 1, 9, 0, 0, 0, time.UTC)
	stock = rules.Rule{Table: rules.TableName{Schema: "shop", Name: "stock"}, Column: "qty", Mode: rules.Auto}
)

type fixedSource Status

func (s fixedSource) Status() Status { return Status(s) }
func (fixedSource) Turns() []Turn    { return nil }

func monitorOf(records ...audit.Record) *Monitor {
	m := New()
	m.Declare([]rules.Rule{stock})
	for _, r := range records {
		r.Time, r.Rule, r.Mode = now, stock.Name(), string(stock.Mode)
		if r.Kind != audit.Learnt {
			r.Key = []string{"7"}
		}
		m.Record(&r)
	}
	return m
}

// nonZero lists the series with a prefix that are above 0, without the rule's label.
func nonZero(t *testing.T, m *Monitor, status Status, prefix string) string {
	t.Helper()
	families, err := m.Gatherer(fixedSource(status)).Gather()
	if err != nil {
		t.Fatal(err)
	}
	var text strings.Builder
	for _, family := range families {
		if _, err := expfmt.MetricFamilyToText(&text, family); err != nil {
			t.Fatal(err)
		}
	}
	var series []string
	shorten := strings.NewReplacer(`rule="shop.stock.qty"`, "", "stockgate_", "", `"`, "")
	for line := range strings.SplitSeq(text.String(), "\n") {
		if strings.HasPrefix(line, "stockgate_"+prefix) && !strings.HasSuffix(line, " 0") {
			series = append(series, shorten.Replace(line))
		}
	}
	return strings.Join(series, "; ")
}

func TestRoomAndClaimsAreCounted(t *testing.T) {
	const orders, byRoom, claims = "shop.sales", "stockgate_writes_by_room_total", "stockgate_claims_total"
	m := monitorOf(
		audit.Record{Kind: audit.Write, Outcome: audit.Committed, Room: audit.Ample, Change: number.Int(-1)},
		audit.Record{Kind: audit.Write, Outcome: audit.RolledBack, Room: audit.Ample},
		audit.Record{Kind: audit.Section, Outcome: audit.Committed, Room: audit.Scarce, Orders: orders, Change: number.Int(-1)},
		audit.Record{Kind: audit.Section, Outcome: audit.NoWrite, Reason: "idle", Room: audit.Scarce, Orders: orders},
		// One refused claim leaves both of these.
		audit.Record{Kind: audit.Section, Outcome: audit.NoWrite, Reason: "refused", Room: audit.Scarce},
		audit.Record{Kind: audit.Refusal, Outcome: audit.Refused, Reason: "bounds", Room: audit.Scarce, Orders: orders},
		audit.Record{Kind: audit.Refusal, Outcome: audit.Refused, Reason: "bounds"})
	for prefix, want := range map[string]string{
		"writes_by_room": "writes_by_room_total{room=ample,} 1; writes_by_room_total{room=scarce,} 1",
		"claims":         "claims_total{result=granted,} 2; claims_total{result=refused,} 1",
	} {
		if got := nonZero(t, m, Status{}, prefix); got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
	snapshot := m.Snapshot(now, nil)
	if got := snapshot.Rules[stock.Name()].Counts; got.Of(byRoom, "ample") != 1 || got.Of(byRoom) != 2 || got.Of(claims, "granted") != 2 || got.Of(claims) != 3 {
		t.Errorf("got %+v", got)
	}
	if got := snapshot.Rows[0].Room; got != audit.Scarce {
		t.Errorf("the row is %q, want its last known room", got)
	}
}

func TestARestoreIsNoSale(t *testing.T) {
	once := rules.Rule{Table: rules.TableName{Schema: "shop", Name: "uses"}, Per: []string{"customer"}, Total: "COUNT(*)", OncePer: true, Mode: rules.Auto}
	m := New()
	m.Declare([]rules.Rule{once})
	for _, reason := range []string{"insert", audit.Restore} {
		m.Record(&audit.Record{Time: now, Kind: audit.Write, Rule: once.Name(), Outcome: audit.Committed, Reason: reason})
	}
	if got := nonZero(t, m, Status{}, "units_taken"); !strings.HasSuffix(got, "} 1") {
		t.Errorf("got %q, want one unit taken", got)
	}
}

func TestLearntRecordsAreNoEventsAndAreBounded(t *testing.T) {
	var records []audit.Record
	for i := range 100 {
		records = append(records, audit.Record{Kind: audit.Learnt, Reason: audit.LearntPool, Account: "app", Client: fmt.Sprintf("10.0.0.%d:%d", i/2, i)})
	}
	m := monitorOf(records...)
	if got, want := nonZero(t, m, Status{}, ""), "last_reload_successful 1; pools_found_total{} 100"; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
	snapshot := m.Snapshot(now, nil)
	rule := snapshot.Rules[stock.Name()]
	if rule.Tally != (Tally{}) || len(snapshot.Latest)+len(snapshot.Rows) > 0 {
		t.Errorf("got %+v, %v and %v, want nothing counted", rule.Totals, snapshot.Latest, snapshot.Rows)
	}
	if pools := rule.Pools; len(pools) != shownPools || pools[shownPools-1].Host != "10.0.0.49" || pools[shownPools-2].Host != "10.0.0.48" {
		t.Errorf("got %+v, want the latest few hosts, once each", pools)
	}
}

func TestTheOrdersTableInForce(t *testing.T) {
	declared := stock
	declared.Orders = rules.TableName{Schema: "shop", Name: "orders"}
	locked := declared
	locked.Mode = rules.Lock
	for name, test := range map[string]struct {
		inForce []rules.Rule
		want    string
	}{
		"declared":     {[]rules.Rule{declared}, "orders_table_info{,source=declared,table=shop.orders} 1"},
		"none":         {[]rules.Rule{stock}, ""},
		"another mode": {[]rules.Rule{locked}, ""},
	} {
		if got := nonZero(t, monitorOf(), Status{Rules: test.inForce}, "orders"); got != test.want {
			t.Errorf("%s: got %q, want %q", name, got, test.want)
		}
	}
}

func TestARowShowsItsLongestHolders(t *testing.T) {
	turns := []Turn{{Rule: stock.Name(), Key: []string{"7"}, Waiters: 2}}
	for _, age := range []uint32{1, 5, 2, 4, 3} {
		turns = append(turns, Turn{Rule: stock.Name(), Key: []string{"7"}, Holder: &Holder{Connection: age, Since: now.Add(-time.Duration(age))}})
	}
	rows := New().Snapshot(now, turns).Rows
	if row := rows[0]; len(rows) != 1 || row.Waiters != 2 || row.MoreHolders != 2 || row.Holders[0].Connection != 5 || row.Holders[2].Connection != 3 {
		t.Errorf("got %+v", rows)
	}
}
