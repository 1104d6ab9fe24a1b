package config

import (
	"strings"
	"testing"

	"stockgate/rules"
)

func ruleFile(keys string) string {
	return "protect:\n  - table: shop.t\n    " + strings.ReplaceAll(keys, "|", "\n    ") + "\n"
}

func TestTheKeysOfTotalsAreRead(t *testing.T) {
	total := mustLoad(t, ruleFile("total: SUM(n)|per: [a, b]|join: shop.p ON p.id = t.p|max: (SELECT 1)|message: Sold out.")).Rules[0]
	wantEqual(t, []string{total.Name(), total.Join, total.Max.SQL, total.Message}, []string{"shop.t.SUM(n) per a,b", "shop.p ON p.id = t.p", "(SELECT 1)", "Sold out."})
	wantEqual(t, total.Min, rules.Bound{SQL: "0", Implied: true})

	booking := mustLoad(t, ruleFile("once_per: [room]|during: [a, b]")).Rules[0]
	wantEqual(t, append(booking.During, booking.Name(), booking.Total, booking.Max.SQL), []string{"a", "b", "shop.t(room)", "COUNT(*)", "1"})
}

func TestAMistakeInARuleIsNamedOnItsLine(t *testing.T) {
	for keys, want := range map[string]string{
		"total: AVG(n)":                                               "expected COUNT(*)",
		"total: COUNT(DISTINCT n)":                                    "no DISTINCT",
		"total: SUM(n)|wait: 1s":                                      "the rule needs a max",
		"column: n|on_oversell: allow|write_at: commit":               "cannot be let past its bound",
		"column: n|total: SUM(n)":                                     "either column or total",
		"column: n|per: [a]":                                          "a column rule does not take this key",
		"total: SUM(n)|per: [a, A]":                                   "listed twice",
		"total: SUM(n)|step: -1":                                      "a total rule does not take this key",
		"total: SUM(n)|during: [a, b]":                                "a total rule does not take this key",
		"total: SUM(n)|join: shop.p":                                  "expected one table and its condition",
		"total: SUM(n)|join: shop.t x ON x.id = t.id":                 "the rule's own table",
		"column: n|state: n":                                          "either column or state",
		"state: n|min: 0":                                             "a state rule does not take this key",
		"state: n|step: 1":                                            "a state rule does not take this key",
		"state: n|write_at: commit":                                   "a state rule does not take this key",
		"state: n|version: N":                                         "the protected column itself",
		"once_per: [a]|max: 2":                                        "does not take this key",
		"once_per: [a]|during: [b]":                                   "the start and of the end",
		"once_per: [a]|during: [b, B]":                                "the start and of the end",
		`column: n|message: "a\nb"`:                                   "one line",
		"column: n|message: " + strings.Repeat("x", longestMessage+1): "at most 400 bytes",
	} {
		problems := problemsOf(t, ruleFile(keys))
		if line := 3 + strings.Count(keys, "|"); len(problems) != 1 || problems[0].Line != line || !strings.Contains(problems[0].Cause, want) {
			t.Errorf("%s: got %v, want %q on line %d", keys, problems, want, line)
		}
	}
}

func TestAStateHasNoBounds(t *testing.T) {
	state := mustLoad(t, ruleFile("state: status|connections: pooled")).Rules[0]
	if !state.State || state.Name() != "shop.t.status" || state.Min != (rules.Bound{}) {
		t.Errorf("got %+v", state)
	}
}

func TestAColumnIsAStateInAllItsRulesOrInNone(t *testing.T) {
	problems := problemsOf(t, ruleFile("state: v|where: k = 1")+"  - {table: shop.t, column: V, where: k = 2}\n")
	if len(problems) != 1 || problems[0].Line != 5 || !strings.Contains(problems[0].Cause, "both a state rule and a column rule, with the other on line 2") {
		t.Errorf("got %v", problems)
	}
}

func TestNoTwoRulesShareAName(t *testing.T) {
	long := strings.Repeat("a + ", 20)
	cfg := mustLoad(t, `protect:
  - {table: wp.meta, column: value, where: "name  =  'stock'"}
  - {table: wp.meta, column: value, where: "`+long+`1"}
  - {table: wp.meta, column: value, where: "`+long+`2"}
  - {table: wp.meta, column: value}
  - {table: wp.meta, column: other, where: id > 0}
  - {table: wp.stay, once_per: [room], during: [a, b]}
  - {table: wp.stay, once_per: [room], during: [c, d]}`)
	var names []string
	for _, rule := range cfg.Rules {
		names = append(names, rule.Name())
	}
	cut := "wp.meta.value [" + long[:60] + "]"
	wantEqual(t, names, []string{"wp.meta.value [name = 'stock']", cut, cut + " [2]", "wp.meta.value", "wp.meta.other", "wp.stay(room) [a b]", "wp.stay(room) [c d]"})
}
