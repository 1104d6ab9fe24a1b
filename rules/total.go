package rules

import (
	"slices"

	"stockgate/internal/common/collect"
	"stockgate/internal/common/number"
)

// Line is one row's part in a total.
type Line struct {
	// ID tells the row from the table's others. It is empty for a row that is yet to be inserted.
	ID string
	// Copy numbers the identical rows of a table with no primary key.
	Copy   int
	Amount number.Number
	// From and To are its time under a rule with during. To is NULL if it has no end.
	From, To number.Number
}

type lineKey struct {
	id   string
	copy int
}

func (l Line) key() lineKey { return lineKey{l.ID, l.Copy} }

func byKey(lines []Line) map[lineKey]Line {
	found := make(map[lineKey]Line, len(lines))
	for _, line := range lines {
		found[line.key()] = line
	}
	return found
}

// Group is the Change that a statement, or a whole transaction, makes to one group of a total: a move by Delta.
type Group struct {
	Change
	Leaving, Entering []Line
	// Written is set once the server has the write. The latest rows then show all of Delta but Unseen, which
	// another transaction hides until it ends, as when it is cancelling the order that a line was added to.
	Written bool
	Unseen  number.Number
	// AtCommit is set if it is judged under the lock that covers its COMMIT, as its rivals will be. Their uncommitted rows then need not count.
	AtCommit bool
	// Unlimited is set if it has proved to have no bound in its way.
	Unlimited bool
}

// Tally is a group as one connection sees it: either as committed, or with all uncommitted rows.
type Tally struct {
	Sum    number.Number
	Limits Limits
	// Negative is set if any row's amount is. Print is equal for two tallies of the same rows.
	Negative bool
	Print    string
	// Newest is the greatest primary key, if that is one integer.
	Newest int64
	// Lines is filled in only when it is needed.
	Lines []Line
}

// Tallies is a group row by row, with what is known of the writer's own transaction.
type Tallies struct {
	Committed, Latest Tally
	// Own reports whether that transaction has changed a row. Unless AllOwn is set, it may have changed others too.
	Own    func(Line) bool
	AllOwn bool
}

// Without returns the lines that are not among others.
func Without(lines, others []Line) []Line {
	known := byKey(others)
	return slices.DeleteFunc(slices.Clone(lines), func(l Line) bool {
		_, found := known[l.key()]
		return found
	})
}

// AddOwn takes more lines for the writer's own.
func (t *Tallies) AddOwn(lines []Line) {
	own, more := t.Own, byKey(lines)
	t.Own = func(l Line) bool {
		_, found := more[l.key()]
		return found || own(l)
	}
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

// GoesFurther reports whether it moves further toward a bound than another move of the same group.
func (g *Group) GoesFurther(than number.Number) bool {
	return g.NeedsCheck() && g.Delta.Cmp(than) == g.Delta.Sign()
}

// HasRoomToSpare reports whether a tally has room for 16 more such moves.
func (g *Group) HasRoomToSpare(t Tally) bool {
	many := Group{Change: g.Change, Entering: g.Entering}
	for range 4 {
		many.Delta = many.Delta.Add(many.Delta)
	}
	many.JudgeSums(t, t)
	return !many.Crosses
}

// unbounded reports whether the limits have no bound on the side that the group moves to.
func (g *Group) unbounded(limits Limits) bool {
	if g.Delta.Sign() < 0 {
		return limits.Min.IsNull()
	}
	return limits.Max.IsNull()
}

// before takes the write out of a sum of the latest rows.
func (g *Group) before(sum number.Number) number.Number {
	if !g.Written {
		return sum
	}
	return sum.Sub(g.Delta).Add(g.Unseen)
}

// JudgeSums fills in Current, Limits and Crosses, and reports whether the sums settle that. If not, JudgeLines does.
// A tally with no bound in the way need have no sum.
//
// Another transaction's uncommitted rows count when they use room, and never when they give it, since they may roll back.
// The sums cannot show that where one transaction uses what another gives.
func (g *Group) JudgeSums(committed, latest Tally) (settled bool) {
	g.Limits, g.Probed, g.Crosses = latest.Limits, true, false
	g.Unlimited = g.unbounded(committed.Limits) && g.unbounded(latest.Limits)
	if g.unbounded(committed.Limits) || g.unbounded(latest.Limits) {
		return g.Unlimited
	}
	positive := !committed.Negative && !latest.Negative && !slices.ContainsFunc(g.Entering, func(l Line) bool { return l.Amount.Sign() < 0 })
	crosses := func(t Tally, from number.Number) bool {
		return t.Limits.Crossed(from, from.Add(g.Delta)) && (g.Delta.Sign() > 0 || !positive || t.Limits.Min.Sign() > 0)
	}
	g.Current = g.before(latest.Sum)
	if g.Crosses = crosses(latest, g.Current); g.Crosses {
		return !g.AtCommit
	}
	if committed.Print == latest.Print && !g.Written {
		return !crosses(committed, g.Current) // the bound may be the writer's own
	}
	// However the open transactions end, the total lies between 0 and the two sums together.
	return positive && !crosses(committed, number.Zero) && !crosses(committed, committed.Sum.Add(g.Current))
}

// JudgeLines takes each row at its worst, unless it is the writer's own, which counts as it is.
// It returns true if the group crosses a bound only for want of knowing whose rows are whose, or until other transactions commit.
func (g *Group) JudgeLines(t Tallies) (pending bool) {
	if g.AtCommit && t.AllOwn {
		t.Latest.Lines = slices.Concat(t.lines(t.Committed, false), t.lines(t.Latest, true))
	}
	var certain bool
	if g.Rule.During != nil {
		certain, g.Crosses = g.overlaps(t, nil), g.overlaps(t, t.lines(t.Committed, false))
	} else {
		sum, worst := g.sums(t)
		g.Current, g.Limits, g.Probed = g.before(worst), t.Latest.Limits, true
		certain = t.Latest.Limits.Crossed(g.before(sum), g.before(sum).Add(g.Delta))
		g.Crosses = certain || t.Committed.Limits.Crossed(g.Current, g.Current.Add(g.Delta))
	}
	dependsOnOwn := g.Written && !t.AllOwn && (g.AtCommit || g.Rule.During != nil)
	return g.Crosses && (!certain || dependsOnOwn)
}

// lines returns those of a tally that are the writer's own, or those that are not.
func (t Tallies) lines(of Tally, own bool) []Line {
	return collect.Where(of.Lines, func(l Line) bool { return t.Own(l) == own })
}

// sums adds up the latest rows: as they are, and as they will be if the other transactions end in the worst way.
func (g *Group) sums(t Tallies) (sum, worst number.Number) {
	worse := func(a, b number.Number) number.Number {
		if a.Cmp(b) == g.Delta.Sign() {
			return a
		}
		return b
	}
	sum, worst = number.Zero, number.Zero
	uncertain := byKey(t.lines(t.Committed, false))
	for _, line := range t.Latest.Lines {
		amount := line.Amount
		if !t.Own(line) {
			amount = worse(uncertain[line.key()].Amount, amount)
		}
		sum, worst = sum.Add(line.Amount), worst.Add(amount)
		delete(uncertain, line.key())
	}
	for _, line := range uncertain {
		worst = worst.Add(worse(line.Amount, number.Zero))
	}
	return sum, worst
}
