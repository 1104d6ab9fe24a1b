package rewrite

import (
	"maps"
	"slices"

	"stockgate/rules"
)

// A statement may write other rows than its probes saw, as when those read an older snapshot. These guards stop it then.

const outdatedCause = "the rows that it writes changed while they were checked; retry"

func (c *TotalCheck) outdated() *rules.Refusal {
	return c.Conflict(outdatedCause)
}

// Outdated reports whether a refusal says only that the probes of totals were stale, so that the statement may pass with new ones.
func (s *Execution) Outdated(refusal *rules.Refusal) bool {
	return refusal != nil && refusal.Cause == outdatedCause
}

// MayRepeat is false for a REPLACE of a protected column, which once undone has lost the lock on the row that it overwrites.
func (s *Execution) MayRepeat() bool {
	return s.Insert == nil || !s.Insert.Replace || s.findings == nil
}

// guardUnprobed stops the assignments from moving a row that the probes did not see, or otherwise than they saw. It wraps the value of the first of sets.
func (c *TotalCheck) guardUnprobed(sets []assignment, value expr) expr {
	after, row, seen := c.updated(sets), rowID(c.Source), []expr{text("'-'")}
	signed := c.signs()
	if signed {
		row = sqlf("CONCAT(%, %)", row, c.signature(asItIs, after))
	}
	for _, id := range slices.Sorted(maps.Keys(c.probed)) {
		if signed {
			id += c.probed[id]
		}
		seen = append(seen, quotedID(id))
	}
	bad := sqlf("% NOT IN (%) AND %", row, commas(seen), c.changes(after))
	if c.how.PastSnapshot && c.Insert != nil && !c.IsParent && c.Interval == nil {
		bad = sqlf("% AND NOT %", bad, c.addsToOwnRow(after))
	}
	return c.s.guard(value, bad, c.outdated())
}

// addsToOwnRow is for an upsert whose probes have locked every row that it can meet. Any other is one that it
// has just inserted. The look after the write covers that if it stays in its group, and on its side of 0.
func (c *TotalCheck) addsToOwnRow(after view) expr {
	was, is := c.image(asItIs), c.image(after)
	same := []expr{sqlf("SIGN(%) = SIGN(%)", was[imageAmount], is[imageAmount])}
	for i := range was {
		if i < imageAmount || i >= c.outwardAt() {
			same = append(same, sqlf("% <=> %", was[i], is[i]))
		}
	}
	return sqlf("(%)", join(" AND ", same))
}

// signs reports whether the values that the statement writes come from rows that can change after the probes.
func (c *TotalCheck) signs() bool { return c.Reads != nil || c.unlocked && !c.Deletes }

// signature is equal for two writes of a row that do the same to the total. It leaves out new times, since NOW() moves on.
func (c *TotalCheck) signature(before, after view) expr {
	image := c.image(after)
	parts := append(c.image(before), image[imageCounts])
	if !c.IsParent {
		parts = append(parts, image[imageDigest], image[imageAmount])
	}
	for i, column := range c.outward {
		if !column.HoldsTimes() {
			parts = append(parts, image[c.outwardAt()+i])
		}
	}
	return sqlf("SHA2(CAST(CONCAT_WS(',', %) AS BINARY), 224)", commas(parts))
}

// guardNewRow stops an INSERT … SELECT whose query gives other rows than it gave the probe.
func (c *TotalCheck) guardNewRow(row *newRow) {
	n := c.Insert
	i := slices.IndexFunc(n.Columns, c.Uses)
	if n.Listed() || !c.Enforced() || c.IsParent || i < 0 {
		return
	}
	// RAND() keeps the server from evaluating constants for a query that gives no row.
	bad := sqlf("RAND() < 2 AND % AND % NOT IN (%)", c.image(row.view)[imageCounts], c.signature(nil, row.view), commas(append(c.signatures, text("'-'"))))
	row.guard(c.s, c.Source.Cell(n.Columns[i]), bad, c.outdated())
}

// MayOverrun reports whether the statement has no place for a guard against each row that the probes missed.
func (c *TotalCheck) MayOverrun() bool {
	if n := c.Insert; n != nil {
		return c.Enforced() && (!n.Listed() || n.Replace && c.HasFloor() || c.unlocked)
	}
	return c.Enforced() && c.Deletes && c.HasFloor() && len(c.Update.Tables) == 1 && !c.bulk
}

// Overran returns a refusal if such a statement has written more rows than its probes saw.
func (s *Execution) Overran(affected uint64) *rules.Refusal {
	for _, c := range s.totals {
		most := uint64(c.rows)  //nolint:gosec // a count
		switch n := s.Insert; { // a row that is overwritten counts twice
		case n != nil && n.Overwrites && c.how.PastSnapshot:
			most *= 2
		case n != nil && n.Upsert:
			most += uint64(len(c.probed))
		}
		// An upsert that has inserted its one row did not find the row that the probes met.
		missed := c.unlocked && s.Insert != nil && len(c.probed) > 0 && affected == 1
		if c.MayOverrun() && (affected > most || missed) {
			return c.outdated()
		}
	}
	return nil
}
