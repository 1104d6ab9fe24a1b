package proxy

import (
	"stockgate/internal/common/number"
	"stockgate/rules"
	"stockgate/rules/rewrite"
)

// totalsWrite holds one statement to the totals that it moves.
//
// It writes, and then looks: the proxy's own connections add up each group with all uncommitted rows, and a write that
// does not fit is undone. That takes no lock while the write runs. Near a bound it also looks before the write, which
// spares most refusals the undo, and keeps late buyers' rows out of each other's sums. That is the only check where a write cannot be undone.
type totalsWrite struct {
	groupJudge
	execution *rewrite.Execution
	probes    *prober

	totals []*total
	// saved is set once the statement has its savepoint, and revised if its moves or their sums are known better after it than before.
	saved, revised bool
	// repeats is set if one of its new rows will meet another, so that it may add less than they do.
	repeats bool
	// unsaved is set if the transaction can have no savepoint, as after it has used an Aria table.
	unsaved bool
}

// total is what the statement does to one rule's groups.
type total struct {
	*rewrite.TotalCheck
	moves rewrite.Moves
	// owed is set if they are left for the COMMIT to check.
	owed bool
}

func (t *total) rule() *rules.Rule { return t.Rule.Rule }

// looksAfter reports whether a total is checked after the write.
func (w *totalsWrite) looksAfter(t *total) bool {
	return t.Enforced() && t.Source.Table.Transactional && (!w.txn.LockedTables || t.CheckAtCommit && w.txn.Open())
}

// mayUndo reports whether that check may have anything to refuse.
func (w *totalsWrite) mayUndo(t *total) bool {
	return w.looksAfter(t) && (t.MayOverrun() || t.Reaches() && t.Writes() || len(toCheck(t.moves.Groups)) > 0)
}

// needsUndo is mayUndo, less a write whose groups are known and only noted for the COMMIT.
func (w *totalsWrite) needsUndo(t *total) bool {
	return w.mayUndo(t) && (!t.CheckAtCommit || !w.txn.Open() || t.MayOverrun() || t.Reaches())
}

// changes has what the engine is to record.
func (w *totalsWrite) changes() (changes []*rules.Change) {
	for _, t := range w.totals {
		for _, g := range t.moves.Groups {
			if g.Crosses || g.Delta != number.Zero && (g.Delta.Sign() > 0 || !t.OncePer) {
				changes = append(changes, &g.Change)
			}
		}
	}
	return changes
}

// keep tells the transaction what a statement that has succeeded has done.
func (w *totalsWrite) keep() {
	if !w.txn.Open() || w.st.wroteNothing() {
		return
	}
	for _, t := range w.totals {
		w.txn.moves.touch(t)
		for _, g := range t.moves.Groups {
			if w.looksAfter(t) {
				w.txn.moves.list = append(w.txn.moves.list, groupMove{g, t.owed && g.NeedsCheck()})
			}
		}
	}
}
