package rules

import "stockgate/internal/number"

// exact makes e compute with the column in decimal arithmetic.
func (t *target) exact(e expr) expr {
	return e.with(func(at cell) expr {
		if at == t.at() {
			return decimal(t.src.column(t.column))
		}
		return nil
	})
}

// signed keeps the arithmetic of e from failing below zero on UNSIGNED columns.
func signed(e expr) expr {
	return e.with(func(at cell) expr {
		if at.column.Kind == Integer {
			return sqlf("CAST(% AS DECIMAL(20))", at.of.column(at.column))
		}
		return nil
	})
}

// newValues lists what must be within bounds: the value, and what is inside its clamps.
func (t *target) newValues(value, inside expr) (values []expr) {
	for _, e := range []expr{value, inside} {
		switch {
		case e == nil:
		case t.column.holdsText(): // as the server will compute it, to which '' - 1 is -1
			values = append(values, decimal(e))
		default:
			values = append(values, decimal(t.exact(e)))
		}
	}
	return values
}

// movedOutOfBounds is the short form of outOfBounds for the hot case: one row
// that moves by a known amount between bounds that are numbers.
func (f *finding) movedOutOfBounds(rule *compiled) (bad expr, simple bool) {
	if !f.certain || !rule.fixed || rule.where != nil || f.column.holdsText() {
		return nil, false
	}
	c := f.changes[0]
	if c.Verdict.Action == Rebased && c.Verdict.Base.IsNull() {
		return nil, false
	}
	// The check of the base comes first, and past it a constant is a known move too.
	checked := c.Verdict.Action == Checked && !c.Computed && !c.Verdict.Delta.IsNull() && f.value.inside == nil && len(f.rules) == 1
	if action := c.Verdict.Action; action != Relative && action != Rebased && action != Unchanged && !checked {
		return nil, false
	}
	if checked && !rule.limits.crossed(c.Verdict.Base, c.Value) {
		return nil, true
	}
	return f.crossesBy(rule, c.Verdict.Delta), true
}

func (t *target) crossesBy(rule *compiled, delta number.Number) expr {
	moved := sqlf("% + %", decimal(t.src.column(t.column)), amount(delta))
	switch {
	case delta.Sign() < 0 && rule.min != nil:
		return sqlf("% < %", moved, rule.min)
	case delta.Sign() > 0 && rule.max != nil:
		return sqlf("% > %", moved, rule.max)
	}
	return nil
}

// outOfBounds is the condition that one of values is outside a bound, and
// further out than the row was before. Before is nil for a new row.
func (t *target) outOfBounds(rule *compiled, before, after view, values []expr) expr {
	var terms []expr
	for _, side := range []struct {
		bound    expr
		operator string
	}{{rule.min, "<"}, {rule.max, ">"}} {
		if side.bound == nil {
			continue
		}
		bound := func(v view) expr {
			if rule.fixed {
				return side.bound
			}
			return decimal(signed(side.bound.on(t.src).with(v)))
		}
		for _, value := range values {
			term := sqlf("% "+side.operator+" %", value, bound(after))
			if before != nil {
				old := decimal(t.src.column(t.column).with(before))
				term = sqlf("% AND (% - (%) "+side.operator+" % - (%)) IS NOT FALSE", term, value, bound(after), old, bound(before))
			}
			terms = append(terms, term)
		}
	}
	if terms == nil || rule.where == nil {
		return join(" OR ", terms)
	}
	return sqlf("IF(%, %, FALSE)", rule.covers(t.src, after), join(" OR ", terms))
}
