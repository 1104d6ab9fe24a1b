package events_test

import (
	"reflect"
	"testing"

	"stockgate/internal/common/audit"
	"stockgate/internal/common/number"
	"stockgate/internal/engine/internal/events"
	"stockgate/rules"
)

func inEveryMode(reason string) map[string]string {
	return map[string]string{"auto": reason, "lock": reason, "optimistic": reason, "rewrite": reason}
}

func TestAnObservedWriteOf9AfterAReadOf10(t *testing.T) {
	known := rules.Base{Certainty: rules.Known, Value: number.Int(10)}
	guessed := rules.Base{Certainty: rules.InDoubt, Value: number.Int(10), Guessed: true}
	for name, test := range map[string]struct {
		base    rules.Base
		current int64
		want    audit.Observed
	}{
		"no mode refuses it while the row holds 10": {known, 10, audit.Observed{WouldRefuse: map[string]string{}}},
		"over another sale it is a lost update, which two modes would rebase": {known, 9,
			audit.Observed{LostUpdate: true, WouldRefuse: map[string]string{"lock": "conflict", "optimistic": "conflict"}}},
		"once the row is sold out, those two would refuse it for its bound": {known, 0,
			audit.Observed{LostUpdate: true, WouldRefuse: map[string]string{"auto": "bounds", "rewrite": "bounds", "lock": "conflict", "optimistic": "conflict"}}},
		"a pool's guessed base shows a lost update too": {guessed, 9, audit.Observed{LostUpdate: true, WouldRefuse: inEveryMode("ambiguous")}},
	} {
		t.Run(name, func(t *testing.T) {
			of := stock(rules.Observe, "tea")
			change := &rules.Change{Rule: of.Rule, Row: of.Row, Absolute: true, Value: number.Int(9),
				Current: number.Int(test.current), Probed: true, Limits: rules.Limits{Min: number.Zero}}
			change.Verdict = rules.Decide(change, test.base, rules.Observe)
			got := new(events.Source).Change(change, test.base, "")
			if !reflect.DeepEqual(got.Observed, &test.want) {
				t.Errorf("observed %+v, want %+v", got.Observed, test.want)
			}
			if moved := number.Int(9 - test.current); got.Read != number.Int(10) || got.Change != moved {
				t.Errorf("it read %v and moved the row by %v, want 10 and %v", got.Read, got.Change, moved)
			}
		})
	}
}

func TestNewRows(t *testing.T) {
	for name, test := range map[string]struct {
		mode   rules.Mode
		rows   rules.NewRows
		reason string
		want   *audit.Observed
	}{
		"every mode would refuse observed rows past a bound": {rules.Observe, rules.NewRows{Value: number.Int(-1), Crosses: true}, "insert",
			&audit.Observed{CrossedBound: true, WouldRefuse: inEveryMode("bounds")}},
		"rows within the bounds are a plain insert": {rules.Observe, rules.NewRows{Value: number.Int(5)}, "insert", nil},
		"no mode would refuse a restore":            {rules.Observe, rules.NewRows{Crosses: true, Restored: true}, "restore", nil},
		"an exempt account's rows are not observed": {rules.Exempt, rules.NewRows{Crosses: true}, "insert", nil},
	} {
		t.Run(name, func(t *testing.T) {
			got := new(events.Source).NewRows(stock(test.mode, "tea"), test.rows, "")
			if got.Reason != test.reason || got.Wrote != test.rows.Value || !reflect.DeepEqual(got.Observed, test.want) {
				t.Errorf("got %q of %v with %+v, want %q of %v with %+v", got.Reason, got.Wrote, got.Observed, test.reason, test.rows.Value, test.want)
			}
		})
	}
}
