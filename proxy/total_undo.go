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

func (c *conn) noteMoves(check *rewrite.TotalCheck, writes int) {
	for _, g := range check.Groups {
		if c.txn.Open() && g.Rule.Enforced() {
			c.moves = append(c.moves, groupMove{g, writes})
		}
	}
}

// undoMoves runs ROLLBACK TO SAVEPOINT as a write. A row that the transaction has written and then taken out again shows
// in no tally, so others may have used its room by the time that it comes back.
func (st *statement) undoMoves() (end reply, err error) {
	point, standing, undone := st.txn.WritesAt(st.lastName()), map[string]bool{}, map[string]*rewrite.Group{}
	for _, m := range st.moves {
		g := m.group
		if m.writes < point {
			standing[g.Lock] = true
		} else if standing[g.Lock] && g.Leaving != nil {
			undone[g.Lock] = g.Reversed(undone[g.Lock])
		}
	}
	var groups []*rewrite.Group
	for _, lock := range slices.Sorted(maps.Keys(undone)) {
		if undone[lock].NeedsCheck() {
			groups = append(groups, undone[lock])
		}
	}
	w := &writing{statement: st}
	_, end, refusal, err := w.judge(groups)
	if i := slices.IndexFunc(groups, func(g *rewrite.Group) bool { return g.Crosses }); i >= 0 {
		refusal = &rules.Refusal{Rule: groups[i].Rule, Reason: rules.Conflict, Change: &groups[i].Change,
			Cause: "the rows that the savepoint would bring back no longer fit; retry the transaction"}
	}
	if err == nil && end.Err == nil && refusal == nil {
		if end, err = st.forward(); err == nil && end.Err == nil {
			st.moves = slices.DeleteFunc(st.moves, func(m groupMove) bool { return m.writes >= point })
		}
	}
	if err == nil {
		err = w.unlockGroups(&end)
	}
	if err != nil || refusal == nil {
		return end, err
	}
	st.engine.Refuse(refusal, "ROLLBACK TO SAVEPOINT")
	return st.fail(refusal)
}
