package proxy

import (
	"maps"
	"slices"

	"stockgate/rules"
	"stockgate/rules/rewrite"
)

// groupMove is what a statement of the open transaction has done to a group, after so many protected writes.
type groupMove struct {
	group  *rewrite.Group
	writes int
}

// noteMoves is for a statement that has succeeded.
func (t *transaction) noteMoves(checks []*rewrite.TotalCheck, writes int) {
	for _, check := range checks {
		t.Touch(check.Name(), check.Touched)
		for _, g := range check.Groups {
			if t.Open() && g.Rule.Enforced() {
				t.moves = append(t.moves, groupMove{g, writes})
			}
		}
	}
}

// undoMoves runs ROLLBACK TO SAVEPOINT as a write. A row that the transaction has written and then taken out again shows
// in no tally, so others may have used its room by the time that it comes back.
func (t *transaction) undoMoves(st *statement, judge *groupJudge) (reply, error) {
	point := t.WritesAt(st.lastName())
	groups := reversed(t.moves, point)
	_, o := judge.judge(groups)
	if i := slices.IndexFunc(groups, func(g *rewrite.Group) bool { return g.Crosses }); i >= 0 {
		o.refusal = &rules.Refusal{Rule: groups[i].Rule, Reason: rules.Conflict, Change: &groups[i].Change,
			Cause: "the rows that the savepoint would bring back no longer fit; retry the transaction"}
	}
	if !o.stops() {
		o = replied(st.forward())
	}
	if !o.stops() {
		t.moves = slices.DeleteFunc(t.moves, func(m groupMove) bool { return m.writes >= point })
	}
	o = judge.release(o)
	if o.err != nil || o.refusal == nil {
		return o.end, o.err
	}
	t.engine.Refuse(o.refusal, "ROLLBACK TO SAVEPOINT")
	return t.fail(o.refusal)
}

// reversed returns the groups that need a check if the moves from a point on are undone.
func reversed(moves []groupMove, point int) (groups []*rewrite.Group) {
	standing, undone := map[string]bool{}, map[string]*rewrite.Group{}
	for _, m := range moves {
		g := m.group
		if m.writes < point {
			standing[g.Lock] = true
		} else if standing[g.Lock] && g.Leaving != nil {
			undone[g.Lock] = g.Reversed(undone[g.Lock])
		}
	}
	for _, lock := range slices.Sorted(maps.Keys(undone)) {
		if undone[lock].NeedsCheck() {
			groups = append(groups, undone[lock])
		}
	}
	return groups
}
