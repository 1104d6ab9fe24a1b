package admin

import (
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus/promhttp"

	"stockgate/internal/common/audit"
	"stockgate/internal/common/number"
	"stockgate/internal/serving/monitor"
	"stockgate/rules"
)

type inForce []rules.Rule

func (r inForce) Status() monitor.Status { return monitor.Status{Rules: r} }
func (inForce) Turns() []monitor.Turn    { return nil }

func TestGroupsAndStatesReachThePageAndTheMetrics(t *testing.T) {
	table := rules.TableName{Schema: "s", Name: "t"}
	all := inForce{
		{Table: table, Total: "SUM(n)", Join: "p ON p.id = t.p", Max: rules.Bound{SQL: "9"}, Mode: rules.Observe},
		{Table: table, Column: "state", Mode: rules.Auto},
		{Table: table, Total: "COUNT(*)", OncePer: true, Per: []string{"room"}, During: []string{"a", "b"}, Mode: rules.Auto},
		{Table: table, Column: "status", State: true, Mode: rules.Observe},
	}
	counts := monitor.New()
	counts.Declare(all)
	for _, r := range []audit.Record{
		{Rule: all[0].Name(), Kind: audit.Write, Outcome: audit.Committed, Read: number.Int(4), Change: number.Int(3)},
		{Rule: all[0].Name(), Kind: audit.Section, Outcome: audit.NoWrite, Reason: "sold_out_but_wrote"},
		{Rule: all[1].Name(), Kind: audit.Write, Outcome: audit.Committed, Key: []string{"1"},
			Read: number.Word("<i>\u202e"), Wrote: number.Word(strings.Repeat("x", 5000))},
		{Rule: all[3].Name(), Kind: audit.Write, Outcome: audit.Committed, Read: number.Word("2"), Wrote: number.Word("1"), Observed: &audit.Observed{LostUpdate: true}},
		{Rule: all[3].Name(), Kind: audit.Write, Outcome: audit.Committed},
	} {
		r.Time = time.Now()
		counts.Record(&r)
	}
	answer := httptest.NewRecorder()
	livePage{counts, all}.ServeHTTP(answer, nil)
	_, hottest, _ := strings.Cut(answer.Body.String(), `id="rows"`)
	if hottest, _, _ = strings.Cut(hottest, "</section>"); !strings.Contains(hottest, "SUM(n) per table") {
		t.Errorf("the table's one group is not among the rows:\n%s", hottest)
	}
	promhttp.HandlerFor(counts.Gatherer(all), promhttp.HandlerOpts{}).ServeHTTP(answer, httptest.NewRequest("GET", "/metrics", nil))
	for _, want := range []string{"join p ON p.id = t.p", "overlap from a to b", " a state", `possible oversells<dd class="warn">1<`,
		"state writes<dd>2<", `stockgate_units_taken_total{rule="s.t.status"} 0`,
		`<bdi>&lt;i&gt;\u202e</bdi>`, "→ <bdi>" + strings.Repeat("x", 200) + "…</bdi>",
		`stockgate_units_taken_total{rule="s.t.SUM(n) per table"} 3`, `stockgate_observed_sold_out_but_wrote_total{rule="s.t.SUM(n) per table"} 1`} {
		if !strings.Contains(answer.Body.String(), want) {
			t.Errorf("want %q in:\n%s", want, answer.Body)
		}
	}
}
