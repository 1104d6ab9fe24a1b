package request_test

import (
	"testing"
	"testing/synctest"

	"stockgate/internal/common/number"
	"stockgate/internal/engine/internal/request"
	"stockgate/rules"
)

func set(value int64, action rules.Action) *rules.Change {
	return &rules.Change{Rule: rule, Row: row(1), Absolute: true, Value: number.Int(value), Verdict: rules.Verdict{Action: action}}
}

func TestWhatAWriteLeavesOfReadsOf12And10(t *testing.T) {
	for name, test := range map[string]struct {
		change  *rules.Change
		last    request.Step
		value   number.Number
		earlier int
	}{
		"a value is the next base, and uses up the reads": {set(9, rules.Rebased), request.Set, number.Int(9), 0},
		"a difference moves the base":                     {&rules.Change{Row: row(1), Delta: number.Int(-2)}, request.Move, number.Int(8), 0},
		"an unchanged save uses up nothing":               {set(10, rules.Unchanged), request.PlainRead, number.Int(10), 1},
		"a restock leaves no base":                        {set(50, rules.Blind), request.Nothing, number.Number{}, 0},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				c := run(read(1, 12), read(1, 10))
				undo := c.Wrote(test.change)
				if got := c.Facts(row(1), false); got.Last != test.last || got.Value != test.value || len(got.Earlier) != test.earlier {
					t.Errorf("got step %d to %v after %v, want %+v", got.Last, got.Value, got.Earlier, test)
				}
				undo()
				if got := c.Facts(row(1), false); !got.Unused() || got.Value != number.Int(10) || len(got.Earlier) != 1 {
					t.Errorf("a rollback leaves %+v, want both reads unused", got)
				}
			})
		})
	}
}

func TestAConflictLastsUntilTheNextRead(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := run(read(1, 10), func(c *conn) { c.Conflict(row(1)) }, ping)
		if !c.Facts(row(1), false).Conflicted {
			t.Error("a ping has cleared the conflict")
		}
		read(1, 9)(c)
		if c.Facts(row(1), false).Conflicted {
			t.Error("the conflict has outlasted a read")
		}
	})
}
