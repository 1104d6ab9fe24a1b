package rewrite

import (
	"cmp"
	"maps"
	"slices"

	"stockgate/internal/common/collect"
	"stockgate/internal/common/number"
	"stockgate/rules"
	"stockgate/rules/plan"
	"stockgate/rules/schema"
)

// newRow is the values of one tuple while checks are put around them.
type newRow struct {
	tuple int
	// values has those that differ from the app's; checked adds the checks.
	values, checked map[*schema.Column]expr
	spelled         view
}

func (r *newRow) view(at cell) expr {
	if value := r.values[at.Column]; value != nil {
		return value
	}
	return r.spelled(at)
}

func (r *newRow) guard(s *Execution, at cell, bad expr, refusal *rules.Refusal) {
	if bad == nil {
		return
	}
	value := r.checked[at.Column]
	if value == nil {
		value = r.view(at)
	}
	r.checked[at.Column] = s.guard(value, bad, refusal)
}

// guardNewRows holds the rows of an INSERT, REPLACE or LOAD DATA to the bounds.
func (s *Execution) guardNewRows() (edits []edit, refusal *rules.Refusal) {
	n := s.Insert
	s.noteReplaced()
	counting := collect.Where(s.findings, func(f *finding) bool { return !f.holdsStates() && !f.isFeed })
	row := newRow{values: map[*schema.Column]expr{}, checked: map[*schema.Column]expr{}}
	for row.tuple = range max(len(n.Tuples), 1) {
		clear(row.values)
		clear(row.checked)
		row.spelled = s.newRow(row.tuple)
		for _, f := range s.findings {
			if refusal := f.replaceValue(&row); refusal != nil {
				return nil, refusal
			}
		}
		maps.Copy(row.checked, row.values)
		for _, f := range counting {
			f.guardNewRow(&row)
		}
		for _, c := range s.totals {
			c.guardNewRow(&row)
		}
		if len(row.checked) > 0 && n.Wrapped && n.Borrows {
			return nil, s.Rule.Unsupported("an upsert that uses the columns of its query must list them in a plain SELECT")
		}
		edits = append(edits, row.edits(s.call, n)...)
	}
	return edits, nil
}

// noteReplaced is for when the probes have run.
func (s *Execution) noteReplaced() {
	for _, f := range s.findings {
		for _, c := range f.changes {
			if s.Insert != nil && s.Insert.Replace && c.Probed && c.Rule.Enforced() {
				collect.Put(&f.replaced, c.tuple, c)
			}
		}
	}
}

// decidedRow is one of the statement's tuples as the verdicts leave it.
func (s *Execution) decidedRow(tuple int) view {
	row := newRow{tuple: tuple, values: map[*schema.Column]expr{}, spelled: s.newRow(tuple)}
	for _, f := range s.findings {
		_ = f.replaceValue(&row) // Guarded gives its refusal
	}
	return row.view
}

// replaceValue carries out the verdict on a row that REPLACE overwrites. The
// statement cannot see that row, so its value comes from the probe that locked it.
func (f *finding) replaceValue(row *newRow) *rules.Refusal {
	c := f.replaced[row.tuple]
	if c == nil {
		return nil
	}
	if f.Insert.Value(row.tuple, f.Column) == nil && c.Value != c.Current {
		return c.Refusal(rules.Unsupported, "REPLACE leaves the column out, which would reset it")
	}
	switch action := c.Verdict.Action; {
	case c.Verdict.Conflicts(c.Current), action == rules.Rebased && c.Current.IsNull():
		return c.Refusal(rules.Conflict, rules.StaleCause)
	case action == rules.Rebased:
		row.values[f.Column] = text(c.Current.Add(c.Verdict.Delta).String())
	case action == rules.Unchanged && c.Current != c.Value:
		row.values[f.Column] = f.state(c.Current)
	}
	return nil
}

func (f *finding) guardNewRow(row *newRow) {
	n, replaced := f.Insert, f.replaced[row.tuple]
	restored := replaced == nil && f.call.Restoring
	if !f.Strictest.Enforced() || restored || n.Upsert && f.existing[row.tuple] || len(row.values) == 0 && f.plainlyWithinBounds(row.tuple) {
		return
	}
	// A value may name the columns before it, so the check stands at the last that matters.
	carrier := cell{Of: f.Source}
	for _, column := range n.Columns {
		if column != nil && f.Involves(column) && (!n.Load || column == f.Column) {
			carrier.Column = column
		}
	}
	if carrier.Column == nil {
		return
	}
	var before view
	if replaced != nil {
		before = func(at cell) expr {
			if at == f.At() {
				return text(replaced.Current.String())
			}
			return row.view(at)
		}
	}
	effect := newRowEffect(n, row.tuple, f.Needs)
	limits, probed := f.newLimits[row.tuple]
	for _, rule := range f.Rules {
		covered, bounded := holds(rule.Terms.Own, f.Source, row.view), f.bounded(rule)
		switch {
		case !rule.Enforced() || rule.Excludes(f.call.tupleWord(n, row.tuple)) || f.newOutside[tupleUnder{row.tuple, rule}]:
		case rule.Remote && (effect != "" || !probed):
			row.guard(f.Execution, carrier, sqlf("RAND() < 2 AND %", covered), rule.Unsupported(cmp.Or(effect, "the bounds of its rows cannot be looked up beforehand; list the rows")))
		case effect != "":
			row.guard(f.Execution, carrier, covered, rule.Unsupported(effect))
		default:
			if rule.Remote {
				bounded = withLimits(bounded, limits)
			}
			row.guard(f.Execution, carrier, under(rule, covered, f.outOfBounds(bounded, before, row.view, []expr{f.number(row.view(f.At()))})), f.crossing(rule))
		}
	}
}

// number is a new row's value as a number. In a text column it may be a state, which has no bounds.
func (f *finding) number(value expr) expr {
	if f.Column.Kind != schema.Text {
		return decimal(value)
	}
	return sqlf("IF(CONCAT(%) REGEXP '^ *[-+]?[0-9.]+([eE][-+]?[0-9]+)? *$', %, NULL)", value, decimal(value))
}

// plainlyWithinBounds spares an import's rows their checks: it reports whether a
// tuple's own literals show that no rule can refuse it.
func (f *finding) plainlyWithinBounds(tuple int) bool {
	value, spelled := f.tupleNumber(tuple, f.Column)
	return !slices.ContainsFunc(f.Rules, func(rule *schema.Rule) bool {
		within := spelled && rule.Fixed && !rule.Limits.Crossed(number.Null, value)
		return !within && (rule.Low != nil || rule.High != nil) && !rule.Excludes(f.call.tupleWord(f.Insert, tuple))
	})
}

// edits puts a row's checked values into the statement.
func (r *newRow) edits(call *Call, n *plan.Insert) (edits []edit) {
	if len(r.checked) == 0 {
		return nil
	}
	var list []expr
	for position, column := range n.Columns {
		value := r.checked[column]
		if value == nil && !n.Wrapped {
			continue
		}
		switch given := n.Value(r.tuple, column); {
		case value == nil:
			list = append(list, wrappedColumn(position))
		case n.Wrapped:
			list = append(list, value)
		case n.Load:
			list = append(list, sqlf("% = %", r.spelled(n.Into.Cell(column)), value))
		case given != nil:
			edits = append(edits, edit{given.Span, value})
		}
	}
	switch {
	case n.Wrapped:
		return []edit{{n.Source, call.wrapQuery(n, tokens(n.Source), len(n.Columns), commas(list))}}
	case n.LoadSets:
		return []edit{insertAt(n.End, sqlf(", %", commas(list)))}
	case n.Load:
		return []edit{insertAt(n.End, sqlf("SET %", commas(list)))}
	}
	return edits
}
