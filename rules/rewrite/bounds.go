package rewrite

import (
	"stockgate/internal/common/number"
	"stockgate/rules"
	"stockgate/rules/schema"
)

// exact makes e compute with the column in decimal arithmetic.
func (f *finding) exact(e expr) expr {
	if f.Column.Kind == schema.Other {
		return e
	}
	return e.with(f.holding(f.exactly))
}

// holding is a view in which the column has a value, and all else is as it is.
func (f *finding) holding(value expr) view {
	return func(at cell) expr {
		if at == f.At() {
			return value
		}
		return nil
	}
}

// signed keeps the arithmetic of e from failing below zero on UNSIGNED columns.
func signed(e expr) expr {
	return e.with(func(at cell) expr {
		if at.Column.Kind == schema.Integer {
			return sqlf("CAST(% AS DECIMAL(20))", col(at.Of, at.Column))
		}
		return nil
	})
}

// newValues lists what must be within bounds: the value, and what is inside its clamps.
func (f *finding) newValues(value, inside expr) (values []expr) {
	for _, e := range []expr{value, inside} {
		switch {
		case e == nil:
		case f.Column.HoldsText(): // as the server will compute it, to which '' - 1 is -1
			values = append(values, decimal(e))
		default:
			values = append(values, decimal(f.exact(e)))
		}
	}
	return values
}

// movedOutOfBounds is the short form of outOfBounds for the hot case: one row
// that moves by a known amount between bounds that are numbers.
func (f *finding) movedOutOfBounds(rule *schema.Rule) (bad expr, simple bool) {
	if !f.certain || !rule.Fixed || rule.Filter != nil || f.Column.HoldsText() {
		return nil, false
	}
	c := f.changes[0]
	if c.Verdict.Action == rules.Rebased && c.Verdict.Base.IsNull() {
		return nil, false
	}
	// The check of the base comes first, and past it a constant is a known move too.
	checked := c.Verdict.Action == rules.Checked && !c.Computed && !c.Verdict.Delta.IsNull() && f.Value.Inside == nil && len(f.Rules) == 1
	if action := c.Verdict.Action; action != rules.Relative && action != rules.Rebased && action != rules.Unchanged && !checked {
		return nil, false
	}
	if checked && !rule.Limits.Crossed(c.Verdict.Base, c.Value) {
		return nil, true
	}
	return f.crossesBy(rule, c.Verdict.Delta), true
}

func (f *finding) crossesBy(rule *schema.Rule, delta number.Number) expr {
	current := f.current
	if f.Column.Kind != schema.Integer && f.Column.Kind != schema.Decimal {
		current = f.exactly
	}
	switch {
	case delta.Sign() < 0 && rule.Low != nil:
		return sqlf("% < %", current, amount(rule.Limits.Min.Sub(delta)))
	case delta.Sign() > 0 && rule.High != nil:
		return sqlf("% > %", current, amount(rule.Limits.Max.Sub(delta)))
	}
	return nil
}

// isWhole reports whether the column can move by delta in its own arithmetic. The bounds are checked first, so an UNSIGNED one does not go below 0.
func (f *finding) isWhole(delta number.Number) bool {
	return f.Column.Kind == schema.Integer && f.Column.Type != "bigint" && delta.Scale() == 0 && len(f.Rules) == 1 && !f.Filtered() &&
		f.Rules[0].Fixed && f.certain && !f.Rules[0].Limits.Min.IsNull() && f.Rules[0].Limits.Min.Sign() >= 0 && !f.changes[0].Verdict.Base.IsNull()
}

// outOfBounds is the condition that one of values is outside a bound, and
// further out than the row was before. Before is nil for a new row.
func (f *finding) outOfBounds(rule *schema.Rule, before, after view, values []expr) expr {
	var terms []expr
	for _, side := range []struct {
		bound    schema.Template
		operator string
	}{{rule.Low, "<"}, {rule.High, ">"}} {
		if side.bound == nil {
			continue
		}
		bound := func(v view) expr {
			if rule.Fixed {
				return on(side.bound, f.Source)
			}
			return decimal(signed(on(side.bound, f.Source).with(v)))
		}
		for _, value := range values {
			term := sqlf("% "+side.operator+" %", value, bound(after))
			if before != nil {
				old := decimal(f.current.with(before))
				term = sqlf("% AND (% - (%) "+side.operator+" % - (%)) IS NOT FALSE", term, value, bound(after), old, bound(before))
			}
			terms = append(terms, term)
		}
	}
	return join(" OR ", terms)
}

// A value that is the same for two that are this far apart is flat there. No app's own condition falls on the fraction.
const nudge, ample = "1.000123", "1000000000"

// absolute is the condition that the value sets the column and does not move it. Of a value that reads the column, the
// server is asked whether it depends on that: next to the current value, and where stock is ample. So
// IF(qty = -1, -1, 9) and LEAST(qty, 9) set it, while qty - 1 and the app's own check IF(qty = 10, 9, qty) do not.
// Sets are the statement's assignments, and incoming has the row that an upsert tried to insert.
func (f *finding) absolute(sets []assignment, incoming view) expr {
	switch {
	case f.Own < 0 || f.Value.Relative:
		return nil
	case !f.Value.Mentions || f.Column.Kind == schema.Other && !f.IsState():
		return always
	}
	value := f.sets[f.Own].value
	if f.Value.Inside != nil && !f.IsState() {
		value = appText(f.Value.Inside)
	}
	value = value.with(f.after(sets)).replace(incomingPart, incoming)
	if f.IsState() {
		return f.ignoresState(value)
	}
	at := func(format string) expr { return value.with(f.holding(sqlf(format, f.exactly))) }
	return sqlf("((%) <=> (%) OR (%) <=> (%) OR (%) <=> (%))", at("%"), at("COALESCE(%, 0) + "+nudge), at("%"), at("COALESCE(%, 0) - "+nudge),
		at("COALESCE(% * 0, 0) + "+ample), at("COALESCE(% * 0, 0) + "+ample+" + "+nudge))
}

// withLimits is a rule with one row's bounds in the place of its subqueries.
func withLimits(rule *schema.Rule, limits rules.Limits) *schema.Rule {
	own := *rule
	own.Low, own.High, own.Limits, own.Fixed = nil, nil, limits, true
	if rule.Low != nil && !limits.Min.IsNull() {
		own.Low = schema.Template{{Text: limits.Min.String()}}
	}
	if rule.High != nil && !limits.Max.IsNull() {
		own.High = schema.Template{{Text: limits.Max.String()}}
	}
	return &own
}
