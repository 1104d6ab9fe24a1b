package e2e

import (
	"strings"
	"testing"
	"time"
)

// These tests show that the runner fails a script that is wrong. They use direct
// connections, with InnoDB's own locks.

const runnerPreamble = `setup:
  CREATE TABLE stock (id INT PRIMARY KEY, qty INT)
  INSERT INTO stock VALUES (1, 10)
connections:
  alice, bob: direct
steps:
`

func TestRunnerFailsWrongTranscripts(t *testing.T) {
	const held = "  alice: BEGIN\n  alice: UPDATE stock SET qty = 9\n"
	for name, c := range map[string]struct{ steps, want string }{
		"value":       {"  alice: SELECT qty FROM stock\n    -> 1", "x.race:7: alice: SELECT qty FROM stock\n  want: 1\n  got:  10\n"},
		"error":       {"  alice: SELECT nothing FROM stock", "want: success\n  got:  error 1054"},
		"no wait":     {"  bob: DO 0\n    -> waits\n  sleep 1s\n  alice: DO 0\n  bob resumes", "x.race:7: bob: DO 0\n"},
		"early":       {held + "  bob: DELETE FROM stock\n    -> waits\n  alice: COMMIT\n  truth: SELECT 1 FROM stock FOR UPDATE\n  sleep 1s\n  truth: DO 0\n  bob resumes", "want: still waiting when line"},
		"stuck":       {held + "  bob: DELETE FROM stock", "got:  still waits"},
		"wrong audit": {"  alice: DO 0\naudit:\n  write committed", "x.race:8: the audit log differs\n  missing:    write committed"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			script, err := parseRaceScript("x.race", runnerPreamble+c.steps)
			must(t, err)
			patience := *scriptPatience
			if name == "stuck" {
				patience = 500 * time.Millisecond
			}
			if err := playScript(t, script, script.variants()[0], patience); err == nil || !strings.Contains(err.Error(), c.want) {
				t.Errorf("got %v, want an error with %q", err, c.want)
			}
		})
	}
}

func TestRunnerRefusesMalformedScripts(t *testing.T) {
	for steps, want := range map[string]string{
		"":                                       "x.race:1: the script runs no step",
		"  carol: DO 0":                          "x.race:7: no connection named carol",
		"  bob waits":                            "x.race:7: want NAME: SQL",
		"  bob resumes":                          "x.race:7: bob does not wait",
		"  bob: DO 0\n    -> waits":              "x.race:7: bob never resumes",
		"  bob: DO 0\n    -> waits\n  bob: DO 1": "x.race:9: bob still waits at line 7",
		"  bob: DO 0\n    -> [oracle] ok":        `x.race:8: unknown tag "oracle"`,
		"  bob: DO 0\n    -> 1\n    -> 2":        "x.race:9: a second result",
		"  bob disconnects\n    -> ok":           "x.race:8: this step has no result",
		"  bob: DO 0\naudits:":                   `x.race:8: unknown section "audits"`,
		"  bob: DO 0\nonly: mysql mariadb":       "x.race:1: the script runs no step",
	} {
		text := "\ufeff" + strings.ReplaceAll(runnerPreamble+steps, "\n", "\r\n")
		if _, err := parseRaceScript("x.race", text); err == nil || !strings.HasPrefix(err.Error(), want) {
			t.Errorf("%q: got %v, want %s", steps, err, want)
		}
	}
}

func TestRunnerComparesResults(t *testing.T) {
	const refusal = "error 1644 (45000) stockgate: shop.stock.qty is out of bounds"
	for _, c := range []struct {
		want, got string
		matches   bool
	}{
		{"ok", "ok 3", true},
		{"ok 1", "ok 1 id 7", true},
		{"ok 1", "ok 10", false},
		{"ok", "no rows", false},
		{"1", "1; 1", false},
		{"error 1644", refusal, true},
		{"error 164", refusal, false},
		{"error 1644 (45000) ... qty ... bounds", refusal, true},
		{"error 1644 conflict", refusal, false},
		{"ok 1 then error 1644", "ok 1 then " + refusal, true},
		{"ok 1", "ok 1 then " + refusal, false},
		{"", "ok 1 then " + refusal, false},
		{"", "disconnected (EOF)", false},
		{"disconnected", "disconnected (EOF)", true},
	} {
		if scriptResultMatches(c.want, c.got) != c.matches {
			t.Errorf("want %q, got %q: matches should be %t", c.want, c.got, c.matches)
		}
	}
}

func TestRunnerComparesAuditRecords(t *testing.T) {
	got := []scriptRecord{
		{strings.Fields("write committed relative 1 -1"), `{"read":10,"observed":{"lost_update":true}}`},
		{strings.Fields("write committed blind 1 -"), `{}`},
	}
	for wants, diff := range map[string]string{
		"write committed * 1;write committed relative 1 -1": "",
		"write read=10 observed.lost_update=true;...":       "",
		"write read=-":                "  unexpected: write committed relative 1 -1\n",
		"write * blind;* * blind;...": "  missing:    * * blind\n",
	} {
		if actual := diffScriptAudit(strings.Split(wants, ";"), got); actual != diff {
			t.Errorf("%s: got %q, want %q", wants, actual, diff)
		}
	}
}
