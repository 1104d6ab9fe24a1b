package rules_test

import (
	"testing"

	"stockgate/internal/common/number"
	"stockgate/rules"
)

var (
	stock   = &rules.Rule{Column: "qty", Min: rules.Bound{SQL: "0"}}
	stepped = &rules.Rule{Column: "qty", Step: number.Int(-1)}
	coupon  = &rules.Rule{Column: "uses", Max: rules.Bound{SQL: "100"}}
	status  = &rules.Rule{Column: "status", State: true}
	seats   = &rules.Rule{Total: "SUM(seats)", Max: rules.Bound{SQL: "50"}}
	oncePer = &rules.Rule{Total: "COUNT(*)", Max: rules.Bound{SQL: "1"}, OncePer: true}
)

func TestWhatAWrittenValueIs(t *testing.T) {
	type is struct{ Take, Step, State bool }
	for name, test := range map[string]struct {
		rule         *rules.Rule
		read, writes string
		want         is
	}{
		"less stock is a take":                   {stock, "10", "9", is{Take: true}},
		"more stock is none":                     {stock, "10", "11", is{}},
		"the same stock is none":                 {stock, "10", "10", is{}},
		"under a max, more is a take":            {coupon, "10", "11", is{Take: true}},
		"NULL counts as 0":                       {coupon, "", "1", is{Take: true}},
		"a take of step is a step":               {stepped, "10", "9", is{Take: true, Step: true}},
		"a larger take is no step":               {stepped, "10", "8", is{Take: true}},
		"a step back is no step":                 {stepped, "10", "11", is{}},
		"any change of a state is a take":        {status, "1", "2", is{Take: true, State: true}},
		"the same state is none":                 {status, "2", "2", is{State: true}},
		"a word in a column is taken as a state": {stock, "free", "sold", is{Take: true, State: true}},
	} {
		t.Run(name, func(t *testing.T) {
			c, read := &rules.Change{Rule: test.rule, Absolute: true, Value: number.ParseOrWord(test.writes)}, number.ParseOrWord(test.read)
			if got := (is{c.TakesFrom(read), c.IsStepFrom(read), c.IsState()}); got != test.want {
				t.Errorf("got %+v, want %+v", got, test.want)
			}
		})
	}
}

func TestWhatAChangeMakesOfAReadOf10(t *testing.T) {
	nine, minusOne := number.Int(9), number.Int(-1)
	for name, test := range map[string]struct {
		change           rules.Change
		needsBase, takes bool
	}{
		"a value needs its base":           {rules.Change{Rule: stock, Absolute: true, Value: nine}, true, true},
		"a difference needs none":          {rules.Change{Rule: stock, Delta: minusOne}, false, true},
		"a compare-and-set needs none":     {rules.Change{Rule: stock, Absolute: true, Value: nine, OwnCheck: true}, false, true},
		"a restock needs none":             {rules.Change{Rule: stock, Absolute: true, Value: number.Int(50), Restock: true}, false, false},
		"a state is no column that counts": {rules.Change{Rule: status, Absolute: true, Value: nine}, true, false},
		"a total is no column that counts": {rules.Change{Rule: seats, Delta: nine}, false, false},
	} {
		t.Run(name, func(t *testing.T) {
			base := rules.Base{Certainty: rules.Known, Value: number.Int(10)}
			if needsBase, takes := test.change.NeedsBase(), test.change.Takes(base); needsBase != test.needsBase || takes != test.takes {
				t.Errorf("needs a base: %v, takes: %v; want %v, %v", needsBase, takes, test.needsBase, test.takes)
			}
		})
	}
}

func TestWhatAValueBecomesAfterAReadOf10(t *testing.T) {
	for name, test := range map[string]struct {
		rule   *rules.Rule
		mode   rules.Mode
		writes int64
		base   rules.Base
		want   rules.Action
	}{
		"auto rebases a take":                    {stock, rules.Auto, 8, rules.Base{}, rules.Rebased},
		"lock checks it":                         {stock, rules.Lock, 9, rules.Base{}, rules.Checked},
		"lock rebases one step":                  {stepped, rules.Lock, 9, rules.Base{}, rules.Rebased},
		"the value that was read is unchanged":   {stock, rules.Auto, 10, rules.Base{}, rules.Unchanged},
		"auto rebases a return":                  {stock, rules.Auto, 12, rules.Base{}, rules.Rebased},
		"after another's return, auto checks it": {stock, rules.Auto, 12, rules.Base{Refilled: true}, rules.Checked},
		"one step back is rebased even then":     {stepped, rules.Auto, 11, rules.Base{Refilled: true}, rules.Rebased},
		"rewrite rebases any return":             {stock, rules.Rewrite, 12, rules.Base{Refilled: true}, rules.Rebased},
		"a pool's uncertain base adds no stock":  {stock, rules.Rewrite, 12, rules.Base{Borrowed: true}, rules.Checked},
		"a state is never added up, in any mode": {status, rules.Rewrite, 9, rules.Base{}, rules.Checked},
	} {
		t.Run(name, func(t *testing.T) {
			test.base.Certainty, test.base.Value = rules.Known, number.Int(10)
			change := &rules.Change{Rule: test.rule, Absolute: true, Value: number.Int(test.writes)}
			if got := rules.Decide(change, test.base, test.mode).Action; got != test.want {
				t.Errorf("got %s, want %s", got, test.want)
			}
		})
	}
}

func TestATotalThatCrossesItsBound(t *testing.T) {
	for name, test := range map[string]struct {
		rule *rules.Rule
		mode rules.Mode
		room rules.RoomSource
		want rules.Reason
	}{
		"a sum is out of bounds":  {seats, rules.Auto, rules.RoomOnServer, rules.Bounds},
		"once_per is a duplicate": {oncePer, rules.Auto, rules.RoomForOne, rules.Duplicate},
		"observe refuses nothing": {seats, rules.Observe, rules.RoomOnServer, ""},
	} {
		t.Run(name, func(t *testing.T) {
			got := rules.Foresee(&rules.Change{Rule: test.rule, Delta: number.Int(1), Crosses: true}, rules.Base{}, test.mode)
			if room := test.rule.Kind().Room(); got != test.want || room != test.room {
				t.Errorf("got %q with room source %d, want %q with %d", got, room, test.want, test.room)
			}
		})
	}
}
