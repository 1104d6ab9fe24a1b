package proxy

import (
	"slices"

	"stockgate/internal/common/number"
	"stockgate/rules/rewrite"
)

// findMoves works out the groups. After the write, a row also counts where it will if another transaction rolls back.
func (w *totalsWrite) findMoves(t *total, written bool) error {
	clocks, err := w.latest(t.rule(), t.Clocks())
	if err != nil {
		return err
	}
	t.SetClocks(clocks)
	look := t.Beyond()
	if written && !w.txn.moves.blocked[t.rule()] && !w.txn.LockedTables {
		if v, err := w.looker.bothWays(w.looker.render(look), true); !w.isBlocked(t.rule(), err) {
			if t.moves = t.Moves(v.latest); err != nil {
				return err
			}
			return w.includeUncertain(t, t.moves.Further(t.Moves(v.committed)))
		}
	}
	rows, err := w.latest(t.rule(), look)
	t.moves = t.Moves(rows)
	if written && !t.IsParent && !w.txn.LockedTables { // DDL has left only the snapshot to go by
		for _, g := range t.moves.Further(t.MovesIfCounted(rows)) {
			t.moves.Include(g)
			g.Unseen = number.Zero
		}
	}
	return err
}

// includeUncertain takes each group that moves further by the committed rows, unless it is this transaction that has changed those.
func (w *totalsWrite) includeUncertain(t *total, groups []*rewrite.Group) error {
	if len(groups) > 0 && w.mayHaveWrittenBeyond(t) {
		rows, err := w.inside(t.rule(), t.Beyond(), rewrite.NoLocks)
		if err != nil {
			return err
		}
		own := t.Moves(rows)
		groups = slices.DeleteFunc(groups, func(g *rewrite.Group) bool { return own.Delta(g) == t.moves.Delta(g) })
	}
	for _, g := range groups {
		t.moves.Include(g)
	}
	return nil
}

// mayHaveWrittenBeyond reports whether the transaction may have changed the other table of a join, or one that a subquery reads.
func (w *totalsWrite) mayHaveWrittenBeyond(t *total) bool {
	switch {
	case t.FilterHasSubquery || t.AmountHasSubquery || t.Parent == nil:
		return w.txn.Wrote
	case t.IsParent:
		return w.txn.moves.wrote[t.Lines.Name]
	}
	return w.txn.moves.wrote[t.Parent.Name]
}
