package auditquery

import (
	"bytes"
	"compress/gzip"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"
	"unicode"

	"stockgate/internal/audit"
	"stockgate/internal/number"
	"stockgate/rules"
)

var opening = time.Date(2026, 3, 1, 9, 0, 0, 0, time.UTC)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func at(second int) time.Time { return opening.Add(time.Duration(second) * time.Second) }

// line is a committed write of shop.stock.qty. Its connection is its second, and more replaces its fields.
func line(second int, key, more string) string {
	quoted, _ := json.Marshal(key)
	return fmt.Sprintf(`{"v":1,"time":%q,"connection":%d,"kind":"write","rule":"shop.stock.qty","table":"shop.stock","key":[%s],`+
		`"outcome":"committed","reason":"relative"%s}`+"\n", at(second).Format(time.RFC3339), second, quoted, strings.TrimSuffix(","+more, ","))
}

func save(t *testing.T, path string, lines ...string) string {
	t.Helper()
	must(t, os.WriteFile(path, []byte(strings.Join(lines, "")), 0o600))
	return path
}

func logOf(t *testing.T, lines ...string) []string {
	return []string{save(t, filepath.Join(t.TempDir(), "audit.jsonl"), lines...)}
}

func wantSeconds(t *testing.T, q Query, want ...uint32) Caveats {
	t.Helper()
	var got []uint32
	caveats, err := q.each(func(e *Entry) error { got = append(got, e.Connection); return nil })
	if must(t, err); !slices.Equal(got, want) {
		t.Errorf("%+v gives %v, want %v", q, got, want)
	}
	return caveats
}

func TestFilters(t *testing.T) {
	logs := logOf(t, line(1, "7", ""), line(2, "70", `"outcome":"refused"`),
		line(3, "", `"rule":"shop.orders(a,b)","table":"shop.orders","key":["7","1"]`), line(4, "7,1", ""),
		line(5, "", `"key":null`), line(6, "7", `"outcome":"unknown"`))
	for _, test := range []struct {
		Filter
		want []uint32
	}{
		{Filter{Since: at(2), Until: at(4)}, []uint32{2, 3}},
		{Filter{Table: "Orders"}, []uint32{3}},
		{Filter{Table: "shop.stock", Key: "7"}, []uint32{1, 6}},
		{Filter{Table: "shop.stock.qty", Key: "70"}, []uint32{2}},
		{Filter{Table: "other.stock"}, nil},
		{Filter{Key: "7,1"}, []uint32{3, 4}},
		{Filter{Key: `"7,1"`}, []uint32{4}},
		{Filter{Key: "-"}, []uint32{5}},
		{Filter{Outcomes: []string{"Refused", "unknown"}}, []uint32{2, 6}},
	} {
		wantSeconds(t, Query{logs, test.Filter}, test.want...)
	}
	caveats := wantSeconds(t, Query{logs, Filter{Key: "7", Outcomes: []string{"committed"}}}, 1)
	if caveats != (Caveats{Unknown: 1, Keyless: 1}) {
		t.Errorf("got %+v, want the unknown outcome and the record with no key", caveats)
	}
}

func TestParseTime(t *testing.T) {
	for text, want := range map[string]time.Time{
		"15m": at(-15 * 60), "7d": at(-7 * 86400), "0s": opening, "2026-03-01": at(-9 * 3600),
		"2026-03-01 09:00": opening, "2026-03-01T10:00+01:00": opening, "2026-03-01t09:00:01.000z": at(1),
	} {
		if got, err := ParseTime(text, opening); err != nil || !got.Equal(want) {
			t.Errorf("%s is %v (%v), want %v", text, got, err, want)
		}
	}
}

func TestLogsAreMergedByTimeAndReadOnce(t *testing.T) {
	first, second := logOf(t, line(6, "a", ""))[0], logOf(t, line(3, "a", ""), line(5, "a", ""))[0]
	save(t, first+".20260301T090004.000000000Z", line(4, "a", ""))
	save(t, first+".20260301T090002.000000000Z", line(2, "a", ""))
	wantSeconds(t, Query{Logs: []string{first, second}}, 2, 3, 4, 5, 6)

	var packed bytes.Buffer
	packer := gzip.NewWriter(&packed)
	fmt.Fprint(packer, line(1, "a", ""))
	must(t, packer.Close())
	save(t, first+".1.gz", packed.String())
	all, err := filepath.Glob(first + "*")
	must(t, err)
	wantSeconds(t, Query{Logs: append(all, first)}, 1, 2, 4, 6)
}

func TestDamageIsSkippedAndTold(t *testing.T) {
	gap := fmt.Sprintf(`{"v":1,"time":%q,"kind":"gap","lost":40}`+"\n", at(9).Format(time.RFC3339))
	logs := logOf(t, "\ufeff"+strings.ReplaceAll(line(1, "a", ""), "\n", "\r\n"), "\n", line(2, "a", "")[:50]+"\n",
		`{"level":"info"}`+"\n", gap, strings.TrimSpace(line(10, "a", "")))
	// The gap is marked after Until, but its records may be from before.
	caveats := wantSeconds(t, Query{logs, Filter{Table: "stock", Until: at(5)}}, 1, 0)
	if got := strings.Join(caveats.Notes(), "; "); !strings.HasPrefix(got, "40 records lost in 1 gap") ||
		!strings.Contains(got, "1 torn line skipped; 1 line of another format") {
		t.Errorf("the notes are %q", got)
	}
	if caveats := wantSeconds(t, Query{logs, Filter{Since: at(10)}}, 10); caveats.Gaps != 0 {
		t.Errorf("an earlier gap is in %+v", caveats)
	}
}

func TestSummary(t *testing.T) {
	logs := logOf(t,
		line(1, "a", `"change":-0.1,"kind":"section","waited_ms":2`), line(2, "a", `"change":-0.2,"kind":"section","waited_ms":10`),
		line(3, "a", `"change":1`), line(4, "a", `"change":50,"reason":"blind"`), line(5, "a", `"change":-9,"outcome":"rolled_back"`),
		line(6, "a", `"kind":"section","outcome":"no_write","reason":"sold_out"`), line(7, "a", `"outcome":"refused","reason":"bounds"`),
		line(8, "b", ""))
	stock := rules.Rule{Table: rules.TableName{Schema: "shop", Name: "stock"}, Column: "qty", Min: rules.Bound{SQL: "0"}}
	counter := stock
	counter.Step, _ = number.Parse("1")
	const rest = " 1 50.7 1 1 0 3 4.0ms 10.0ms 1 bounds b 0 0 0 0? "
	for want, known := range map[string][]rules.Rule{
		"SOLD RETURNED ... a 0.3 1" + rest: {stock},
		"SOLD RETURNED ... a 1 0.3" + rest: {counter},
		"DOWN UP ... a 0.3 1" + rest:       nil,
	} {
		summary, err := Query{Logs: logs}.Summarize(known)
		must(t, err)
		var out strings.Builder
		must(t, summary.Print(&out, 0))
		for part := range strings.SplitSeq(want+" ... 1 committed write of unknown size", " ... ") {
			if !strings.Contains(strings.Join(strings.Fields(out.String()), " "), part) {
				t.Errorf("want %q in:\n%s", part, &out)
			}
		}
	}
}

func TestObservedLeavesOutWritesThatTheServerTurnedDown(t *testing.T) {
	const seen = `"mode":"observe","observed":{"lost_update":true,"would_refuse":{"lock":"conflict"}},"outcome":`
	observations, err := Query{Logs: logOf(t, line(1, "a", seen+`"committed"`), line(2, "a", seen+`"rolled_back"`),
		line(3, "a", seen+`"no_match"`), line(4, "a", seen+`"failed"`), line(5, "a", `"mode":"lock"`))}.Observe()
	must(t, err)
	if got := observations.Rules[0]; got.Writes != 4 || got.LostUpdates != 1 || got.WouldRefuse["lock"]["conflict"] != 2 {
		t.Errorf("got %+v, want 4 writes, 1 lost update and 2 conflicts", got)
	}
}

func TestOtherPeoplesTextCannotActOnATerminal(t *testing.T) {
	const text = "%s\x1b[2J\u009b\u202e\t\n<b>"
	quoted, _ := json.Marshal(text)
	q := Query{Logs: logOf(t, line(1, text, fmt.Sprintf(
		`"mode":"observe","outcome":"refused","reason":%[1]s,"rule":%[1]s,"account":%[1]s,"statement":%[1]s,"inserted":[{"table":%[1]s,"id":1}]`, quoted))),
		Filter: Filter{Key: text}}
	check := func(out string, lines int) {
		t.Helper()
		if strings.ContainsFunc(out, func(r rune) bool { return r != '\n' && !unicode.IsPrint(r) }) ||
			strings.Count(out, "\n") != lines || !strings.Contains(out, "%s") {
			t.Errorf("want %d lines of plain text, got %q", lines, out)
		}
	}
	for _, test := range []struct {
		Listing
		lines int
	}{{Listing{View: Records()}, 1}, {Listing{View: History()}, 2}, {Listing{View: Refusals()}, 2}, {Listing{JSON: true}, 1}} {
		var out bytes.Buffer
		test.Out, test.Warnings = &out, &out
		must(t, q.List(t.Context(), test.Listing))
		var back audit.Record
		if check(out.String(), test.lines); test.JSON && (json.Unmarshal(out.Bytes(), &back) != nil || back.Key[0] != text) {
			t.Errorf("the key came back as %q", back.Key)
		}
	}
	var out strings.Builder
	summary, err := q.Summarize(nil)
	must(t, err)
	must(t, summary.Print(&out, 0))
	observations, err := q.Observe()
	must(t, err)
	must(t, observations.Print(&out))
	check(out.String(), 3+9)
}
