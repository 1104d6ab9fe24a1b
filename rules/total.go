package rules

import (
	"slices"

	"stockgate/internal/common/number"
)

// Line is one row's part in a total.
type Line struct {
	// ID tells the row from the table's others. It is empty for a new row.
	ID     string
	Amount number.Number
	// From and To are its time under a rule with during. To is NULL if it has no end.
	From, To number.Number
}

func (l Line) overlaps(other Line) bool {
	before := func(from, to number.Number) bool { return !from.IsNull() && (to.IsNull() || from.Cmp(to) < 0) }
	return before(l.From, l.To) && before(other.From, other.To) && before(l.From, other.To) && before(other.From, l.To)
}

// Group is the Change that a statement makes to one group of a total: a move by Delta.
type Group struct {
	Change
	Leaving, Entering []Line
}

// Tally is a group as one connection sees it: either as committed, or with all uncommitted rows.
type Tally struct {
	Sum    number.Number
	Limits Limits
	// Negative is set if any row's amount is. Print is equal for two tallies of the same rows.
	Negative bool
	Print    string
	// Lines is filled in only when it is needed.
	Lines []Line
}

// Add counts a row that the statement takes out of the group, or puts into it.
func (g *Group) Add(line Line, entering bool) {
	if entering {
		g.Entering, g.Delta = append(g.Entering, line), g.Delta.Add(line.Amount)
	} else {
		g.Leaving, g.Delta = append(g.Leaving, line), g.Delta.Sub(line.Amount)
	}
}

// NeedsCheck reports whether the group moves toward a bound.
func (g *Group) NeedsCheck() bool {
	switch r := g.Rule; {
	case r.During != nil:
		return g.Entering != nil
	case g.Delta.Sign() < 0:
		return r.HasFloor()
	}
	return g.Delta.Sign() > 0 && g.Rule.Max.SQL != ""
}

// JudgeSums fills in Current, Limits and Crosses, and reports whether the sums settle that. If not, JudgeLines does.
//
// Another transaction's uncommitted rows count when they use room, and never when they give it, since they may roll back.
// The sums cannot show that where one transaction uses what another gives.
func (g *Group) JudgeSums(committed, latest Tally) (settled bool) {
	g.Current, g.Limits, g.Probed = latest.Sum, latest.Limits, true
	positive := !committed.Negative && !latest.Negative && !slices.ContainsFunc(g.Entering, func(l Line) bool { return l.Amount.Sign() < 0 })
	crosses := func(t Tally, sum number.Number) bool {
		return t.Limits.Crossed(sum, sum.Add(g.Delta)) && (g.Delta.Sign() > 0 || !positive || t.Limits.Min.Sign() > 0)
	}
	if g.Crosses = crosses(latest, latest.Sum); g.Crosses || committed.Print == latest.Print {
		return g.Crosses || !crosses(committed, latest.Sum) // the bound may be the writer's own
	}
	// However the open transactions end, the total lies between 0 and the two sums together.
	return positive && !crosses(committed, number.Zero) && !crosses(committed, committed.Sum.Add(latest.Sum))
}

// JudgeLines takes each row at its worst. Own reports whether the writer's own transaction has changed a row,
// which then counts as it is. It returns true if the group crosses a bound only until other transactions commit.
func (g *Group) JudgeLines(committed, latest Tally, own func(id string) bool) (pending bool) {
	uncertain := slices.DeleteFunc(committed.Lines, func(l Line) bool { return own(l.ID) })
	if g.Rule.During != nil {
		certain := g.overlaps(latest.Lines) || g.overlapsItself()
		g.Crosses = certain || g.overlaps(uncertain)
		return g.Crosses && !certain
	}
	was, worst, sum := map[string]number.Number{}, number.Zero, number.Zero
	for _, line := range uncertain {
		was[line.ID] = line.Amount
	}
	worse := func(a, b number.Number) number.Number {
		if a.Cmp(b) == g.Delta.Sign() {
			return a
		}
		return b
	}
	for _, line := range latest.Lines {
		if sum = sum.Add(line.Amount); own(line.ID) {
			was[line.ID] = line.Amount
		}
		worst = worst.Add(worse(was[line.ID], line.Amount))
		delete(was, line.ID)
	}
	for _, amount := range was {
		worst = worst.Add(worse(amount, number.Zero))
	}
	certain := latest.Limits.Crossed(sum, sum.Add(g.Delta))
	g.Current, g.Crosses = worst, certain || committed.Limits.Crossed(worst, worst.Add(g.Delta))
	return g.Crosses && !certain
}

// overlaps reports whether an entering row overlaps one of others that it did not overlap before.
func (g *Group) overlaps(others []Line) bool {
	before := g.before()
	for _, other := range others {
		if _, moves := before[other.ID]; moves {
			continue
		}
		if slices.ContainsFunc(g.Entering, func(l Line) bool { return l.overlaps(other) && !before[l.ID].overlaps(other) }) {
			return true
		}
	}
	return false
}

func (g *Group) overlapsItself() bool {
	before := g.before()
	lines := slices.SortedFunc(slices.Values(g.Entering), func(a, b Line) int { return a.From.Cmp(b.From) })
	for i, line := range lines {
		for _, next := range lines[i+1:] {
			if !line.To.IsNull() && next.From.Cmp(line.To) >= 0 {
				break
			}
			if line.overlaps(next) && !before[line.ID].overlaps(before[next.ID]) {
				return true
			}
		}
	}
	return false
}

func (g *Group) before() map[string]Line {
	lines := map[string]Line{}
	for _, line := range g.Leaving {
		lines[line.ID] = line
	}
	return lines
}
