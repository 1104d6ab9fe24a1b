package rules

import (
	"regexp"
	"slices"
	"strconv"

	"stockgate/internal/number"
)

// A guard wraps an assigned value: IF(marker + 2000 * (bad), value, NULL).
// Each marker is so close to the largest BIGINT UNSIGNED that adding 2000
// overflows. That fails the whole statement with error 1690, even under IGNORE
// and in any sql_mode, and the error quotes the marker. A check in the WHERE
// could not tell a refusal from a missing row.
const (
	firstMarker uint64 = 18446744073709550001
	lastMarker         = 1<<64 - 1 - firstMarker
)

var markerPattern = regexp.MustCompile(`1844674407370955\d{4}`)

// GuardError returns the refusal that an error of the Guarded statement stands for,
// or nil if the error is the app's own.
func (s *Execution) GuardError(code uint16, message string) *Refusal {
	const outOfRange = 1690
	n, _ := strconv.ParseUint(markerPattern.FindString(message), 10, 64)
	if code != outOfRange || n < firstMarker || n-firstMarker >= uint64(len(s.guards)) {
		return nil
	}
	return s.guards[n-firstMarker]
}

func (s *Execution) guard(value, bad expr, refusal Refusal) expr {
	if bad == nil {
		return value
	}
	i := slices.IndexFunc(s.guards, func(r *Refusal) bool { return *r == refusal })
	if i < 0 && uint64(len(s.guards)) <= lastMarker {
		i, s.guards = len(s.guards), append(s.guards, &refusal)
	}
	marker := strconv.FormatUint(firstMarker+uint64(max(i, 0)), 10)
	return sqlf("IF("+marker+" + 2000 * ((%) IS TRUE), %, NULL)", bad, value)
}

// Guarded returns the statement that checks itself. Changed is false if that
// is the app's statement as it is.
func (s *Execution) Guarded() (query Query, changed bool, refusal *Refusal) {
	for _, f := range s.findings {
		for _, c := range f.changes {
			if c.Verdict.Refusal != nil && c.Rule.Enforced() {
				return Query{}, false, c.Verdict.Refusal
			}
			if c.repeated && c.Verdict.usesBase() && c.Rule.Enforced() {
				return Query{}, false, &Refusal{c.Rule, Unsupported, "it lists a row twice after reading it; list each row once", c}
			}
			if c.rekeyed && !s.alone(f) && c.Verdict.usesBase() && c.Rule.Enforced() {
				return Query{}, false, &Refusal{c.Rule, Unsupported, "it changes the keys of several rows first; assign the key last", c}
			}
		}
		// Where a rule covers only some rows, the server must say if one is written.
		if rule := f.strictest(); f.unsupported != "" && rule.Enforced() && (f.carrier < 0 || f.coverageUnknown || !f.filtered() && f.target.unsupported != "") {
			return Query{}, false, &Refusal{Rule: rule, Reason: Unsupported, Cause: f.unsupported}
		}
	}
	edits := s.guardSets()
	if s.w.insert != nil {
		more, refusal := s.guardNewRows()
		if refusal != nil {
			return Query{}, false, refusal
		}
		edits = append(edits, more...)
	}
	if len(edits) == 0 {
		return Query{}, false, nil
	}
	return s.call.splice(edits), true, nil
}

func (s *Execution) guardSets() (edits []edit) {
	sets := slices.Clone(s.w.sets)
	edited := make([]bool, len(sets))
	for _, f := range s.findings {
		if f.own < 0 {
			continue
		}
		if value := s.rebased(f, sets[f.own].value); value != nil {
			sets[f.own].value, edited[f.own] = value, true
		}
		for _, i := range f.others {
			if value := s.keepOther(f, i, sets[i].value); value != nil {
				sets[i].value, edited[i] = value, true
			}
		}
		s.noteWritten(f)
	}
	// The checks read the values as they are without other checks around them.
	plain := slices.Clone(sets)
	for _, f := range s.findings {
		if f.carrier < 0 || !f.strictest().Enforced() {
			continue
		}
		wrap := func(i int, value expr) {
			if len(value) != len(sets[i].value) {
				sets[i].value, edited[i] = value, true
			}
		}
		for _, i := range f.others {
			wrap(i, s.guardOther(f, i, sets[i].value))
		}
		wrap(f.carrier, s.guardExisting(f, plain, sets[f.carrier].value))
	}
	for _, c := range s.keyChecks {
		if i := s.w.firstSet(c.target.src, c.target.keyed); i >= 0 && c.Rule.Enforced() {
			sets[i].value, edited[i] = s.guardMoved(c, plain[i:], sets[i].value), true
		}
	}
	for i, a := range sets {
		if edited[i] {
			edits = append(edits, edit{a.span, a.value})
		}
	}
	return edits
}

// alone reports whether the statement writes no row but that of the finding's one change.
func (s *Execution) alone(f *finding) bool {
	return len(f.changes) == 1 && f.matched == 1 && (s.w.insert == nil || len(s.w.insert.tuples) == 1)
}

// perRow picks an expression by the row's key. Rows for which of gives nil,
// and rows that were not found, get otherwise. It is nil if all do.
func (s *Execution) perRow(f *finding, of func(*Change) expr, otherwise expr) expr {
	var cases expr
	for _, c := range f.changes {
		if e := of(c); e != nil && (f.certain || c.rekeyed && s.alone(f)) {
			return e
		} else if e != nil {
			cases = append(cases, sqlf(" WHEN % THEN %", f.src.isKey(c.Row.Key, s.call), e)...)
		}
	}
	if cases == nil {
		return nil
	}
	return sqlf("CASE% ELSE % END", cases, otherwise)
}

// rebased returns the column's new value if some rows do not get the app's own.
func (s *Execution) rebased(f *finding, own expr) expr {
	current := f.src.column(f.column)
	return s.perRow(f, func(c *Change) expr {
		switch {
		case !c.Rule.Enforced():
			return nil
		case c.Verdict.Action == Unchanged:
			return current
		case c.Verdict.Action != Rebased:
			return nil
		case f.column.holdsText():
			// The app's own spelling if it is right, and never thirty zeros.
			return sqlf("IF(% <=> %, CONCAT(%), %)", decimal(current), amount(c.Verdict.Base), own, f.moved(c.Verdict.Delta, c.Verdict.Base.IsNull()))
		}
		return f.moved(c.Verdict.Delta, c.Verdict.Base.IsNull())
	}, own)
}

// moved is the column plus delta. With fromNull, NULL counts as 0.
func (t *target) moved(delta number.Number, fromNull bool) expr {
	current := decimal(t.src.column(t.column))
	if fromNull {
		current = sqlf("COALESCE(%, 0)", current)
	}
	sum := sqlf("% + %", current, amount(delta))
	if t.column.holdsText() {
		return sqlf("TRIM(TRAILING '.' FROM TRIM(TRAILING '0' FROM CAST(% AS DECIMAL(65,30))))", sum)
	}
	return sum
}

// guardExisting wraps the value of the finding's carrier. The check stands at
// the first assignment that matters, where the column and its bounds are all still old.
func (s *Execution) guardExisting(f *finding, sets []assignment, value expr) expr {
	current := f.src.column(f.column)
	if f.unsupported != "" {
		// Not a constant, which the server would evaluate even if no row matches.
		covered := f.enforced()
		if f.refilters {
			covered = sqlf("(% OR %)", covered, covered.with(s.w.after(sets[f.carrier:])))
		}
		bad := sqlf("% AND CONCAT(%) <=> CONCAT(%)", covered, current, current)
		return s.guard(value, bad, Refusal{Rule: f.strictest(), Reason: Unsupported, Cause: f.unsupported})
	}
	after := s.w.after(sets[f.carrier:])
	var inside expr
	if f.value.inside != nil {
		inside = f.value.inside.with(s.w.after(sets[f.carrier:f.own]))
	}
	for _, rule := range slices.Backward(f.rules) {
		if !rule.Enforced() {
			continue
		}
		bad, simple := f.movedOutOfBounds(rule)
		if !simple {
			bad = f.outOfBounds(rule, asItIs, after, f.newValues(current.with(after), inside))
		}
		value = s.guard(value, bad, Refusal{rule.Rule, Bounds, boundsCause(rule.Rule), f.only()})
	}
	return s.guard(value, s.stale(f, sets), Refusal{f.strictest(), Conflict, staleCause, f.only()})
}

// enforced is the condition that a rule which is not merely observed covers the row.
func (t *target) enforced() expr {
	var terms []expr
	for _, rule := range t.rules {
		if rule.Enforced() {
			terms = append(terms, rule.covers(t.src, asItIs))
		}
	}
	return sqlf("(%)", join(" OR ", terms))
}

// stale is the condition that a row is not as its verdict assumed.
func (s *Execution) stale(f *finding, sets []assignment) expr {
	current := decimal(f.src.column(f.column))
	// A probe of an UPDATE may have found another row than the one it now meets, or none.
	u := s.w.update
	strangers := u != nil && f.asks && len(f.changes) <= 1 && f.value.absolute != nil && !u.ownCheck(f.target, f.rules[0])
	if f.refilters && f.matched > len(f.changes) { // the statement itself may bring a row under the rule
		strangers = false
	}
	otherwise := text("FALSE")
	if strangers {
		otherwise = sqlf("% AND (%) AND % <=> %", f.enforced(), f.value.absolute.with(s.w.after(sets[f.carrier:f.own])), current, current)
	}
	bad := s.perRow(f, func(c *Change) expr {
		switch enforced := c.Rule.Enforced(); {
		case enforced && c.Verdict.Action == Checked && f.column.Kind == Integer: // which compares exactly as it is
			return sqlf("NOT (% <=> %)", f.src.column(f.column), amount(c.Verdict.Base))
		case enforced && c.Verdict.Action == Checked:
			return sqlf("NOT (% <=> %)", current, amount(c.Verdict.Base))
		case enforced && c.Verdict.Action == Rebased && !c.Verdict.Base.IsNull() && (f.column.Nullable || f.column.Kind == Text):
			return sqlf("% IS NULL", current)
		case strangers:
			return text("FALSE")
		}
		return nil
	}, otherwise)
	if bad == nil && strangers {
		return otherwise
	}
	return bad
}
