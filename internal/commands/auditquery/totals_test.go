package auditquery

import (
	"strings"
	"testing"

	"stockgate/rules"
)

const ledger = `"rule":"shop.moves.SUM(n) per item","table":"shop.moves",`

func wantPrinted(t *testing.T, output string, texts ...string) {
	t.Helper()
	for _, text := range texts {
		if !strings.Contains(strings.Join(strings.Fields(output), " "), text) {
			t.Errorf("want %q in:\n%s", text, output)
		}
	}
}

func TestGroupsAreSummedLikeRows(t *testing.T) {
	q := Query{Logs: logOf(t, line(1, "7", ledger+`"read":5,"change":-2`), line(2, "8", ledger+`"read":0,"change":9`))}
	summary, err := q.Summarize([]rules.Rule{{Table: rules.TableName{Schema: "shop", Name: "moves"}, Total: "SUM(n)", Per: []string{"item"}}})
	must(t, err)
	var out strings.Builder
	must(t, summary.Print(&out, 0))
	wantPrinted(t, out.String(), "per item (a sale moves it down) KEY SOLD RETURNED", "7 2 0 0 -2", "(all groups) 2 9 0 7")
}

func TestStatesAreShownAsText(t *testing.T) {
	q := Query{Logs: logOf(t, line(1, "7", `"reason":"checked","read":"free","wrote":"held by\u001b[2J"`))}
	summary, err := q.Summarize(nil)
	must(t, err)
	var out strings.Builder
	must(t, summary.Print(&out, 0))
	for _, view := range []View{Records(), History()} {
		must(t, q.List(t.Context(), Listing{View: view, Out: &out, Warnings: &out}))
	}
	wantPrinted(t, out.String(), "(a state) KEY WRITES ROLLED BACK", `read=free wrote="held by\x1b[2J"`, `checked free "held by\x1b[2J" - - shop`)
	if strings.ContainsAny(out.String(), "?\x1b") {
		t.Errorf("a state is in doubt, or is not escaped:\n%s", &out)
	}
}

func TestObservedCountsTotalsAndOrdersThatTookNothing(t *testing.T) {
	const tookNothing = `"mode":"observe","kind":"section","outcome":"no_write","reason":"sold_out_but_wrote"`
	seen, err := Query{Logs: logOf(t, line(1, "7", tookNothing), line(2, "7", tookNothing),
		line(3, "7", ledger+`"mode":"observe","change":-1,"observed":{"crossed_bound":true,"would_refuse":{"auto":"bounds"}}`))}.Observe()
	must(t, err)
	var out strings.Builder
	must(t, seen.Print(&out))
	wantPrinted(t, out.String(), "per item: 1 write, 1 committed crossed bounds 1 auto would refuse 1 bounds",
		"shop.stock.qty: 0 writes", "The app may have oversold: 2 transactions")
}

func TestAStateOfNumbersIsNotAddedUp(t *testing.T) {
	q := Query{Logs: logOf(t, line(1, "7", `"reason":"checked","read":"0","wrote":"2"`), line(2, "7", `"reason":"blind"`),
		line(3, "7", `"mode":"observe","read":"2","wrote":"1","observed":{"lost_update":true}`))}
	summary, err := q.Summarize([]rules.Rule{{Table: rules.TableName{Schema: "shop", Name: "stock"}, Column: "qty", State: true}})
	must(t, err)
	rule := summary.Rules[0]
	if total := rule.Total; rule.Sales != "" || total.States != 3 || total.Unmeasured != 0 || total.Down.Sign() != 0 || total.Up.Sign() != 0 {
		t.Errorf("sales move it %q, and the total is %+v", rule.Sales, total)
	}
}
