package rules_test

import (
	"math/rand/v2"
	"strconv"
	"testing"

	"stockgate/internal/common/number"
	"stockgate/rules"
)

// pendingRow is one that another transaction may be changing. An amount of 0 is a row that is not there.
type pendingRow struct{ committed, latest int64 }

// crossesInSomeEnd tries every way in which the other transactions can end.
func crossesInSomeEnd(rows []pendingRow, delta int64, limits rules.Limits) bool {
	for commits := range 1 << len(rows) {
		var sum int64
		for i, row := range rows {
			sum += []int64{row.committed, row.latest}[commits>>i&1]
		}
		if limits.Crossed(number.Int(sum), number.Int(sum+delta)) {
			return true
		}
	}
	return false
}

func addLine(tally *rules.Tally, id string, amount int64) {
	if amount != 0 {
		tally.Lines = append(tally.Lines, rules.Line{ID: id, Amount: number.Int(amount)})
		tally.Sum, tally.Negative = tally.Sum.Add(number.Int(amount)), tally.Negative || amount < 0
		tally.Print += id + "=" + strconv.FormatInt(amount, 10) + " "
	}
}

func TestAGroupCrossesOnlyIfSomeEndOfTheOthersMakesIt(t *testing.T) {
	random, limits := rand.New(rand.NewPCG(1, 2)), rules.Limits{Min: number.Zero, Max: number.Int(9)}
	settledBySums := 0
	for range 5000 {
		least := -3 * random.Int64N(2)
		amount := func() int64 { return least + random.Int64N(7) }
		committed, latest := rules.Tally{Sum: number.Zero, Limits: limits}, rules.Tally{Sum: number.Zero, Limits: limits}
		rows := make([]pendingRow, random.IntN(5))
		for i := range rows {
			rows[i].committed = amount()
			rows[i].latest = []int64{rows[i].committed, amount(), 0}[random.IntN(3)]
			addLine(&committed, strconv.Itoa(i), rows[i].committed)
			addLine(&latest, strconv.Itoa(i), rows[i].latest)
		}
		delta := []int64{-2, -1, 1, 3}[random.IntN(4)]
		g := rules.Group{Change: rules.Change{Rule: seats}, Written: random.IntN(2) == 0}
		g.Add(rules.Line{Amount: number.Int(delta)}, true)
		if g.Written {
			addLine(&latest, "new", delta)
		}
		if g.JudgeSums(committed, latest) {
			settledBySums++
		} else {
			g.JudgeLines(rules.Tallies{Committed: committed, Latest: latest, Own: func(rules.Line) bool { return false }})
		}
		if want := crossesInSomeEnd(rows, delta, limits); g.Crosses != want {
			t.Fatalf("rows %v and a move of %d, written %t: crosses is %t, want %t", rows, delta, g.Written, g.Crosses, want)
		}
	}
	if settledBySums < 1000 {
		t.Errorf("the sums settled only %d cases", settledBySums)
	}
}
