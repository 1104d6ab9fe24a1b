package rules

import (
	"slices"

	"stockgate/internal/common/number"
)

func (l Line) overlaps(other Line) bool {
	before := func(from, to number.Number) bool { return !from.IsNull() && (to.IsNull() || from.Cmp(to) < 0) }
	return before(l.From, l.To) && before(other.From, other.To) && before(l.From, other.To) && before(other.From, l.To)
}

// booking is a line under a rule with during, with the time that it had before. That is the zero value for a new one.
type booking struct {
	Line
	was Line
	// moves is set if the writer may have given it its time.
	moves bool
}

// overlaps reports whether the write makes two rows overlap that did not before. Uncertain has rows that may come back.
func (g *Group) overlaps(t Tallies, uncertain []Line) bool {
	all := g.bookings(t, uncertain)
	slices.SortFunc(all, func(a, b booking) int { return a.From.Cmp(b.From) })
	for i, a := range all {
		for _, b := range all[i+1:] {
			if !a.To.IsNull() && b.From.Cmp(a.To) >= 0 {
				break
			}
			sameRow := a.ID != "" && a.key() == b.key()
			if (a.moves || b.moves) && !sameRow && a.overlaps(b.Line) && !a.was.overlaps(b.was) {
				return true
			}
		}
	}
	return false
}

func (g *Group) bookings(t Tallies, uncertain []Line) (all []booking) {
	var leaving map[lineKey]Line
	if !g.Written || g.Unseen.Sign() != 0 {
		leaving = byKey(g.Leaving)
		for _, line := range g.Entering {
			all = append(all, booking{line, leaving[line.key()], true})
		}
	}
	committed := byKey(t.Committed.Lines)
	for i, line := range slices.Concat(t.Latest.Lines, uncertain) {
		was := committed[line.key()]
		_, left := leaving[line.key()]
		switch isLatest := i < len(t.Latest.Lines); {
		case left:
		case g.Written && isLatest && line != was && (t.Own(line) || !t.AllOwn):
			all = append(all, booking{line, was, true})
		default:
			all = append(all, booking{line, line, false})
		}
	}
	return all
}
