package rules

import (
	"maps"
	"slices"

	"stockgate/internal/number"
)

// newRow is the values of one tuple while checks are put around them.
type newRow struct {
	tuple int
	// values has those that differ from the app's; checked adds the checks.
	values, checked map[*Column]expr
	own             view
}

func (r *newRow) view(at cell) expr {
	if value := r.values[at.column]; value != nil {
		return value
	}
	return r.own(at)
}

func (r *newRow) guard(s *Execution, at cell, bad expr, refusal Refusal) {
	if bad == nil {
		return
	}
	value := r.checked[at.column]
	if value == nil {
		value = r.view(at)
	}
	r.checked[at.column] = s.guard(value, bad, refusal)
}

// guardNewRows holds the rows of an INSERT, REPLACE or LOAD DATA to the bounds.
func (s *Execution) guardNewRows() (edits []edit, refusal *Refusal) {
	n := s.w.insert
	replaced := map[*finding]map[int]*Change{}
	for _, f := range s.findings {
		replaced[f] = map[int]*Change{}
		for _, c := range f.changes {
			if n.replace && c.Probed && c.Rule.Enforced() {
				replaced[f][c.tuple] = c
			}
		}
	}
	row := newRow{values: map[*Column]expr{}, checked: map[*Column]expr{}}
	for row.tuple = range max(len(n.tuples), 1) {
		clear(row.values)
		clear(row.checked)
		row.own = n.row(s.call, row.tuple)
		for _, f := range s.findings {
			if refusal := s.replaceValue(f, &row, replaced[f][row.tuple]); refusal != nil {
				return nil, refusal
			}
		}
		maps.Copy(row.checked, row.values)
		for _, f := range s.findings {
			s.guardNewRow(f, &row, replaced[f][row.tuple])
		}
		s.guardNewKeys(&row)
		if len(row.checked) > 0 && n.wrapped && n.borrows {
			return nil, &Refusal{Rule: s.w.Rule(), Reason: Unsupported, Cause: "an upsert that uses the columns of its query must list them, with no * or UNION"}
		}
		edits = append(edits, n.edits(&row)...)
	}
	return edits, nil
}

// replaceValue carries out the verdict on a row that REPLACE overwrites. The
// statement cannot see that row, so its value comes from the probe that locked it.
func (s *Execution) replaceValue(f *finding, row *newRow, c *Change) *Refusal {
	if c == nil {
		return nil
	}
	if _, given := s.w.insert.span(row.tuple, f.column); !given && c.Value != c.Current {
		return &Refusal{c.Rule, Unsupported, "REPLACE leaves the column out, which would reset it", c}
	}
	switch action := c.Verdict.Action; {
	case action == Checked && c.Current != c.Verdict.Base, action == Rebased && c.Current.IsNull():
		return &Refusal{c.Rule, Conflict, staleCause, c}
	case action == Rebased:
		row.values[f.column] = text(c.Current.Add(c.Verdict.Delta).String())
	case action == Unchanged && c.Current != c.Value:
		row.values[f.column] = text(c.Current.String())
	}
	return nil
}

func (s *Execution) guardNewRow(f *finding, row *newRow, replaced *Change) {
	n := s.w.insert
	if !f.strictest().Enforced() || n.upsert && f.existing[row.tuple] || len(row.values) == 0 && s.plainlyWithinBounds(f, row.tuple) {
		return
	}
	// A value may name the columns before it, so the check stands at the last that matters.
	carrier := cell{of: f.src}
	for _, column := range n.columns {
		if column != nil && f.involves(column) && (n.load == nil || column == f.column) {
			carrier.column = column
		}
	}
	if carrier.column == nil {
		return
	}
	var before view
	if replaced != nil {
		before = func(at cell) expr {
			if at == f.at() {
				return text(replaced.Current.String())
			}
			return row.view(at)
		}
	}
	effect := n.effect(s.call, row.tuple, f.needs)
	for _, rule := range f.rules {
		switch {
		case !rule.Enforced() || rule.excludes(n.word(s.call, row.tuple)):
		case effect != "":
			row.guard(s, carrier, rule.covers(f.src, row.view), Refusal{Rule: rule.Rule, Reason: Unsupported, Cause: effect})
		default:
			bad := f.outOfBounds(rule, before, row.view, []expr{decimal(row.view(f.at()))})
			row.guard(s, carrier, bad, Refusal{rule.Rule, Bounds, boundsCause(rule.Rule), f.only()})
		}
	}
}

// plainlyWithinBounds spares a dump's rows their checks: it reports whether a
// tuple's own literals show that no rule can refuse it.
func (s *Execution) plainlyWithinBounds(f *finding, tuple int) bool {
	value, spelled := s.tupleNumber(tuple, f.column)
	return !slices.ContainsFunc(f.rules, func(rule *compiled) bool {
		within := spelled && rule.fixed && !rule.limits.crossed(number.Number{}, value)
		return !within && (rule.min != nil || rule.max != nil) && !rule.excludes(s.w.insert.word(s.call, tuple))
	})
}

// edits puts a row's checked values into the statement.
func (n *insertion) edits(row *newRow) (edits []edit) {
	if len(row.checked) == 0 {
		return nil
	}
	var list []expr
	for position, column := range n.columns {
		value := row.checked[column]
		if value == nil && !n.wrapped {
			continue
		}
		switch span, given := n.span(row.tuple, column); {
		case value == nil:
			list = append(list, wrappedColumn(position))
		case n.wrapped:
			list = append(list, value)
		case n.load != nil:
			list = append(list, sqlf("% = %", row.own(cell{n.into, column}), value))
		case given:
			edits = append(edits, edit{span, value})
		}
	}
	switch {
	case n.wrapped:
		return []edit{{n.query, n.wrap(join(", ", list))}}
	case n.load != nil && n.load.hasSet:
		return []edit{insertAt(n.load.end, sqlf(", %", join(", ", list)))}
	case n.load != nil:
		return []edit{insertAt(n.load.end, sqlf("SET %", join(", ", list)))}
	}
	return edits
}
