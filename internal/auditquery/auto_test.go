package auditquery

import (
	"strings"
	"testing"
)

func wantParts(t *testing.T, out string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(strings.Join(strings.Fields(out), " "), part) {
			t.Errorf("want %q in:\n%s", part, out)
		}
	}
}

func listed(t *testing.T, q Query, view View) string {
	t.Helper()
	var out strings.Builder
	must(t, q.List(t.Context(), Listing{View: view, Out: &out, Warnings: &out}))
	return out.String()
}

func TestRoomClaimsAndWhatWasLearnt(t *testing.T) {
	const learnt = `"kind":"learnt","key":null,"outcome":"","mode":"observe","account":"app",`
	const claim = `"room":"scarce","orders":"shop.sales",`
	q := Query{Logs: logOf(t,
		line(1, "a", `"change":-1,"room":"ample"`),
		line(2, "", learnt+`"reason":"orders","orders":"shop.\u001bviews"`), line(3, "", learnt+`"reason":"orders"`),
		line(4, "", learnt+`"reason":"pool","client":"10.0.0.1:4"`), line(5, "", learnt+`"reason":"pool","client":"10.0.0.1:5"`),
		line(6, "a", claim+`"kind":"section","change":-2`),
		line(7, "a", `"kind":"section","outcome":"no_write","reason":"refused"`),
		line(8, "a", claim+`"kind":"refusal","outcome":"refused","reason":"bounds"`))}
	wantParts(t, listed(t, q, Records()), "#1 room=ample", "- learnt/orders client=app@#3 orders=-", "- learnt/pool client=app@10.0.0.1:4",
		"#6 room=scarce claim=shop.sales")
	wantParts(t, listed(t, Query{q.Logs, Filter{Outcomes: []string{"refused"}}}, Refusals()), "#8 - claim=shop.sales")
	if caveats := wantSeconds(t, Query{q.Logs, Filter{Key: "a"}}, 1, 6, 7, 8); caveats != (Caveats{}) {
		t.Errorf("got %+v, though a learnt record concerns no row", caveats)
	}

	summary, err := q.Summarize(nil)
	must(t, err)
	if rule := summary.Rules[0]; len(rule.Rows) != 1 || rule.Total.Records != 4 || rule.Total.Writes != 2 {
		t.Errorf("got %d rows and %+v, want the learnt records in no tally", len(rule.Rows), rule.Total)
	}
	var out strings.Builder
	must(t, summary.Print(&out, 0))
	wantParts(t, out.String(), "SOLD OUT AMPLE SCARCE CLAIMS GRANTED CLAIMS REFUSED ROLLED BACK", "a 3 0 0 -3 0 1 1 1 1 0 ",
		`learnt: orders are saved in shop.\x1bviews (1 time,`, "learnt: the table learnt before does not hold the orders",
		"learnt: app@10.0.0.1 has a pool (2 times, last at 2026-03-01T09:00:05.000Z)")

	observations, err := q.Observe()
	if must(t, err); len(observations.Rules) > 0 {
		t.Errorf("got %+v, want no observed write", observations.Rules[0])
	}
}

// The log was written by a build that had no auto mode.
func TestALogFromBeforeAutoOpensWhole(t *testing.T) {
	q := Query{Logs: []string{"testdata/before-auto.jsonl"}}
	records := listed(t, q, Records())
	if strings.Count(records, "\n") != 7 || strings.Contains(records, "warning") {
		t.Errorf("want 7 records and no warning in:\n%s", records)
	}
	var out strings.Builder
	summary, err := q.Summarize(nil)
	must(t, err)
	must(t, summary.Print(&out, 0))
	observations, err := q.Observe()
	must(t, err)
	must(t, observations.Print(&out))
	wantParts(t, out.String(), "SOLD OUT ROLLED BACK", "(all rows) 3 0 0 -3 1 ", "1 bounds", "1 duplicate", "lost updates 1",
		"auto would refuse 0 lock would refuse 1 conflict")
}

func TestAnOldObservationCountsForAutoAsForRewrite(t *testing.T) {
	const observed = `"mode":"observe","observed":{"would_refuse":`
	q := Query{Logs: logOf(t, line(1, "a", observed+`{"rewrite":"bounds"}}`), line(2, "a", observed+`{"auto":"bounds","rewrite":"bounds"}}`))}
	observations, err := q.Observe()
	must(t, err)
	if got := observations.Rules[0].WouldRefuse; got["auto"]["bounds"] != 2 || got["rewrite"]["bounds"] != 2 {
		t.Errorf("got %v, want 2 for each mode", got)
	}
}
