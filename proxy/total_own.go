package proxy

import (
	"errors"
	"slices"

	"stockgate/internal/common/collect"
	"stockgate/rules"
	"stockgate/rules/rewrite"
)

// Room that a transaction has given is its own to use, but no tally says whose an uncommitted change is.
// When a write would else be refused, the app's connection shows that, since it sees its own changes and no others.

// learnOwnWork finds the rows of a group that the transaction has inserted or removed. If it has moved the bounds, it puts those in the place of the committed ones.
func (j *groupJudge) learnOwnWork(g *rewrite.Group, old int64, t *rules.Tallies) error {
	if j.txn.ReadsUncommitted(j.st.backend.ReadsUncommitted) {
		j.matchOwnInserts(g, t)
		return nil
	}
	rows, err := j.inside(g.Rule, g.Lines(old), rewrite.NoLocks)
	if err != nil {
		return err
	}
	own := rewrite.LinesIn(rows)
	t.AddOwn(rules.Without(own.Lines, t.Committed.Lines))
	if g.Total.AmountHasSubquery { // an uncommitted amount that it sees is its own doing
		latest := map[rules.Line]bool{}
		for _, line := range t.Latest.Lines {
			latest[line] = true
		}
		t.AddOwn(collect.Where(own.Lines, func(line rules.Line) bool { return latest[line] }))
	}
	// It may not see its own line in the total if the parent is newer than its snapshot, nor tell it from an identical one. And a row may expire before its renewal commits.
	t.AllOwn = !g.Total.Reaches() && g.Total.Lines.Primary != nil && !g.Total.Expires()
	if err := j.learnOwnRemovals(g, old, t, own.Lines); err != nil {
		return err
	}
	if own.Limits != t.Latest.Limits || own.Limits == t.Committed.Limits {
		return nil
	}
	if rows, err = j.looker.look(committed, g.Bounds()); err == nil && rewrite.LinesIn(rows).Limits == own.Limits {
		t.Committed.Limits = own.Limits // a rival has committed between the looks
		return nil
	}
	// An old snapshot may agree with another transaction's bounds by chance.
	rows, err = j.inside(g.Rule, g.Bounds(), rewrite.ShareLocks)
	t.Committed.Limits = rewrite.LinesIn(rows).Limits
	return err
}

// learnOwnRemovals is for rows that have left with no write to the total's tables, as by a cascading delete.
// The transaction's snapshot may only be too old to have them, so a locking read must agree, without waiting.
// That locks rivals' rows, so it is only for a transaction that can have done such a thing.
func (j *groupJudge) learnOwnRemovals(g *rewrite.Group, old int64, t *rules.Tallies, seen []rules.Line) error {
	gone := slices.DeleteFunc(rules.Without(t.Committed.Lines, slices.Concat(t.Latest.Lines, seen)), t.Own)
	if len(gone) == 0 || !j.txn.moves.alteredBeyond(g.Total) && (!g.Total.FilterHasSubquery || !j.txn.Wrote) {
		return nil
	}
	rows, err := j.insideFor(2*glance, g.Lines(old), rewrite.ShareLocks)
	if errors.Is(err, errGaveUp) {
		return nil
	}
	if err == nil {
		t.AddOwn(rules.Without(gone, rewrite.LinesIn(rows).Lines))
	}
	return err
}

// matchOwnInserts is for a connection that sees everybody's changes. Any uncommitted row of the same amount will do for one that it has inserted.
func (j *groupJudge) matchOwnInserts(g *rewrite.Group, t *rules.Tallies) {
	var inserted []rules.Line
	if g.Written {
		inserted = slices.Clone(g.Entering)
	}
	for _, move := range j.txn.moves.list {
		if move.Rule == g.Rule && move.Lock == g.Lock && !g.AtCommit {
			inserted = append(inserted, move.Entering...)
		}
	}
	unmatched := map[rules.Line]int{}
	for _, line := range inserted {
		unmatched[line]++
	}
	t.AddOwn(slices.DeleteFunc(rules.Without(t.Latest.Lines, t.Committed.Lines), func(l rules.Line) bool {
		l.ID, l.Copy = "", 0
		unmatched[l]--
		return unmatched[l] < 0
	}))
}
