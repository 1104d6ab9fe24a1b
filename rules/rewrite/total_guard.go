package rewrite

import (
	"maps"
	"slices"

	"stockgate/rules"
)

// A statement may write other rows than its probes saw, as when those read an older snapshot. These guards stop it then.

const outdatedCause = "the rows that it writes changed while they were checked; retry"

func (c *TotalCheck) outdated() rules.Refusal {
	return rules.Refusal{Rule: c.Rule.Rule, Reason: rules.Conflict, Cause: outdatedCause}
}

// Outdated reports whether a refusal says only that the probes of totals were stale, so that the statement may pass with new ones.
// REPLACE would lose the lock on a protected column that it overwrites.
func (s *Execution) Outdated(refusal *rules.Refusal) bool {
	return refusal != nil && refusal.Cause == outdatedCause && (s.w.Insert == nil || !s.w.Insert.Replace || s.findings == nil)
}

// guardUnprobed stops the assignments from moving a row that the probes did not see. It wraps the value of the first of sets.
func (c *TotalCheck) guardUnprobed(sets []assignment, value expr) expr {
	ids := []expr{text("'-'")}
	for _, id := range slices.Sorted(maps.Keys(c.probed)) {
		ids = append(ids, quotedID(id))
	}
	return c.s.guard(value, sqlf("% NOT IN (%) AND %", rowID(c.Source), join(", ", ids), c.changes(c.updated(sets))), c.outdated())
}

// signature is equal for two new rows with the same part in the total, whatever their times.
func (c *TotalCheck) signature(row view) expr {
	image := c.image(row)
	parts := image[c.outwardAt():]
	if !c.IsParent {
		parts = append(parts, image[imageDigest], image[imageAmount])
	}
	return sqlf("SHA2(CAST(CONCAT_WS(',', %, %) AS BINARY), 224)", image[imageCounts], join(", ", parts))
}

// guardNewRow stops an INSERT … SELECT whose query gives other rows than it gave the probe.
func (c *TotalCheck) guardNewRow(row *newRow) {
	n := c.s.w.Insert
	i := slices.IndexFunc(n.Columns, c.Uses)
	if n.Listed() || !c.Enforced() || c.IsParent || i < 0 {
		return
	}
	// RAND() keeps the server from evaluating constants for a query that gives no row.
	bad := sqlf("RAND() < 2 AND % AND % NOT IN (%)", c.image(row.view)[imageCounts], c.signature(row.view), join(", ", append(c.signatures, text("'-'"))))
	row.guard(c.s, c.Source.Cell(n.Columns[i]), bad, c.outdated())
}

// MayOverrun reports whether the statement has no place for a guard against each row that the probes missed.
func (c *TotalCheck) MayOverrun() bool {
	w := c.s.w
	if n := w.Insert; n != nil {
		return c.Enforced() && (!n.Listed() || n.Replace && c.HasFloor())
	}
	return c.Enforced() && w.Deletes && c.HasFloor() && len(w.Update.Tables) == 1 && !c.bulk
}

// Overran returns a refusal if such a statement has written more rows than its probes saw.
func (s *Execution) Overran(affected uint64) *rules.Refusal {
	for _, c := range s.totals {
		most := uint64(c.rows) //nolint:gosec // a count
		if s.w.Insert != nil && s.w.Insert.Upsert {
			most += uint64(len(c.probed)) // a row that is updated counts twice
		}
		if c.MayOverrun() && affected > most {
			refusal := c.outdated()
			return &refusal
		}
	}
	return nil
}
