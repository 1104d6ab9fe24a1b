package rewrite

import (
	"cmp"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"stockgate/internal/common/number"
	"stockgate/rules"
	"stockgate/rules/schema"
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

// GuardErrorCode is the error by which a guard fails a statement.
const GuardErrorCode = 1690

var markerPattern = regexp.MustCompile(`1844674407370955\d{4}`)

// GuardError returns the refusal that an error of the Guarded statement stands for,
// or nil if the error is the app's own.
func (s *Execution) GuardError(code uint16, message string) *rules.Refusal {
	if code == GuardErrorCode && len(s.guards) > 0 && !strings.ContainsAny(message, "'@") {
		// The message quotes nothing (@ stands for punctuation in the filename character set), as on a
		// server without its errmsg.sys. A guard is the likeliest cause, and the last is checked first.
		return s.guards[len(s.guards)-1]
	}
	n, _ := strconv.ParseUint(markerPattern.FindString(message), 10, 64)
	if code != GuardErrorCode || n < firstMarker || n-firstMarker >= uint64(len(s.guards)) {
		return nil
	}
	return s.guards[n-firstMarker]
}

func (s *Execution) guard(value, bad expr, refusal *rules.Refusal) expr {
	if bad == nil {
		return value
	}
	i := slices.IndexFunc(s.guards, func(r *rules.Refusal) bool { return *r == *refusal })
	if i < 0 && uint64(len(s.guards)) <= lastMarker {
		i, s.guards = len(s.guards), append(s.guards, refusal)
	}
	marker := strconv.FormatUint(firstMarker+uint64(max(i, 0)), 10)
	return sqlf("IF("+marker+" + 2000 * ((%) IS TRUE), %, NULL)", bad, value)
}

// Refusal returns the one that the verdicts or the statement's form lead to, if any.
func (s *Execution) Refusal() *rules.Refusal {
	for _, f := range s.findings {
		for _, c := range f.changes {
			switch {
			case !c.Rule.Enforced():
			case c.Verdict.Refusal != nil:
				return c.Verdict.Refusal
			case !c.Verdict.UsesBase():
			case c.repeated:
				return c.Refusal(rules.Unsupported, "it lists a row twice after reading it; list each row once")
			case c.rekeyed && !f.alone():
				return c.Refusal(rules.Unsupported, "it changes the keys of several rows first; assign the key last")
			}
		}
		// Where a rule covers only some rows, the server must say if one is written.
		if rule := f.Strictest; f.unsupported != "" && rule.Enforced() && (f.Carrier < 0 || f.CoverageUnknown || !f.Filtered() && f.Unsupported != "") {
			return rule.Unsupported(f.unsupported)
		}
	}
	return nil
}

// Guarded returns the statement that checks itself.
// Only an insert can meet a refusal here that Refusal has not given.
func (s *Execution) Guarded() (query Query, refusal *rules.Refusal) {
	if refusal = s.Refusal(); refusal != nil {
		return query, refusal
	}
	s.noteCrossings()
	edits := s.guardSets()
	if s.Insert != nil {
		more, refusal := s.guardNewRows()
		if refusal != nil {
			return query, refusal
		}
		edits = append(edits, more...)
	}
	if u := s.Update; u != nil && u.SortedByKey != nil {
		edits = append(edits, edit{u.Tail, sortedTail(u)})
	}
	return s.call.splice(edits), nil
}

// decidedSets has the assignments as the verdicts leave them.
func (s *Execution) decidedSets() []assignment {
	sets := slices.Clone(s.sets)
	for _, f := range s.findings {
		if f.Own < 0 {
			continue
		}
		sets[f.Own].set(f.rebased(sets[f.Own].value))
		for _, i := range f.Others {
			sets[i].set(f.keepOther(i, sets[i].value))
		}
		f.noteWritten()
	}
	return sets
}

func (s *Execution) guardSets() (edits []edit) {
	sets := s.decidedSets()
	// The checks read the values as they are without other checks around them.
	plain := slices.Clone(sets)
	for _, f := range s.findings {
		if f.Carrier < 0 || !f.Strictest.Enforced() || f.isFeed {
			continue
		}
		for _, i := range f.Others {
			sets[i].set(f.guardOther(i, sets[i].value))
		}
		sets[f.Carrier].set(f.guardExisting(plain, sets[f.Carrier].value))
	}
	for _, f := range s.findings {
		f.noteNewStates()
	}
	for _, c := range s.totals {
		if i := s.FirstSet(c.Source, c.Uses); i >= 0 && c.Enforced() {
			// The guard knows a row by its key, so it goes ahead of any assignment to that.
			if first := s.FirstSet(c.Source, func(column *schema.Column) bool { return slices.Contains(c.Source.Table.Identity, column) }); first >= 0 {
				i = min(i, first)
			}
			sets[i].set(c.guardUnprobed(plain[i:], sets[i].value))
		}
	}
	for _, a := range sets {
		if a.edited {
			edits = append(edits, edit{a.node.Span, a.value})
		}
	}
	return edits
}

// alone reports whether the statement writes no row but that of the finding's one change.
func (f *finding) alone() bool {
	return len(f.changes) == 1 && f.matched == 1 && (f.Insert == nil || len(f.Insert.Tuples) == 1)
}

// perRow picks an expression by the row's key. Rows for which of gives nil,
// and rows that were not found, get otherwise. It is nil if all do.
func (f *finding) perRow(of func(*change) expr, otherwise expr) expr {
	var arms []arm
	for _, c := range f.changes {
		if e := of(c); c.Row.Key == "" && !f.certain {
			continue
		} else if e != nil && (f.certain || c.rekeyed && f.alone()) {
			return e
		} else if e != nil {
			arms = append(arms, arm{c, e})
		}
	}
	if arms == nil {
		return nil
	}
	slices.SortStableFunc(arms, func(a, b arm) int { return cmp.Compare(a.hash, b.hash) })
	found := f.search(arms)
	if len(arms) <= armsPerCase {
		return sqlf("CASE% ELSE % END", found, otherwise)
	}
	// Otherwise stands once, since it may be as long as the statement.
	for i := range arms {
		arms[i].value = always
	}
	return sqlf("IF(CASE% END, CASE% END, %)", f.search(arms), found, otherwise)
}

type arm struct {
	*change
	value expr
}

const armsPerCase = 16

// search is the WHEN clauses that find a row's arm. The server tries them in order, so many are halved by their hashes.
func (f *finding) search(arms []arm) (cases expr) {
	half := len(arms) / 2
	for half > 0 && arms[half-1].hash == arms[half].hash {
		half--
	}
	if len(arms) > armsPerCase && half > 0 {
		return sqlf(" WHEN % < % THEN CASE% END%", keyHash(f.Source), integer(arms[half].hash),
			f.search(arms[:half]), f.search(arms[half:]))
	}
	for _, a := range arms {
		cases = append(cases, sqlf(" WHEN % THEN %", isKey(f.Source, a.Row.Key, f.call), a.value)...)
	}
	return cases
}

// rebased returns the column's new value if some rows do not get the app's own.
func (f *finding) rebased(own expr) expr {
	return f.perRow(func(c *change) expr {
		switch v := &c.Verdict; {
		case !c.Rule.Enforced():
			return nil
		case v.Action == rules.Unchanged:
			return f.current
		case v.Action != rules.Rebased:
			return nil
		case f.Column.Unsigned && f.passes(c.Rule): // which cannot show the oversell, and must not fail for it
			return sqlf("GREATEST(COALESCE(%, 0) + %, 0)", f.exactly, amount(v.Delta))
		case f.Column.HoldsText():
			// The app's own spelling if it is right, and never thirty zeros.
			return sqlf("IF(% <=> %, CONCAT(%), %)", f.exactly, amount(v.Base), own, f.moved(v.Delta, v.Base.IsNull()))
		default:
			return f.moved(v.Delta, v.Base.IsNull())
		}
	}, own)
}

// moved is the column plus delta. With fromNull, NULL counts as 0.
func (f *finding) moved(delta number.Number, fromNull bool) expr {
	current := f.exactly
	if f.isWhole(delta) {
		current = f.current
	}
	if fromNull {
		current = sqlf("COALESCE(%, 0)", current)
	}
	sum := sqlf("% + %", current, amount(delta))
	if f.Column.HoldsText() {
		return sqlf("TRIM(TRAILING '.' FROM TRIM(TRAILING '0' FROM CAST(% AS DECIMAL(65,30))))", sum)
	}
	return sum
}

// guardExisting wraps the value of the finding's carrier. The check stands at
// the first assignment that matters, where the column and its bounds are all still old.
func (f *finding) guardExisting(sets []assignment, value expr) expr {
	if f.unsupported != "" {
		covered := f.enforced()
		if f.Refilters {
			covered = sqlf("(% OR %)", covered, covered.with(f.after(sets[f.Carrier:])))
		}
		return f.guard(value, f.forEachRow(covered), f.Strictest.Unsupported(f.unsupported))
	}
	after := f.after(sets[f.Carrier:])
	var inside expr
	if f.Value.Inside != nil {
		inside = appText(f.Value.Inside).with(f.after(sets[f.Carrier:f.Own]))
	}
	for _, rule := range slices.Backward(f.Rules) {
		if !rule.Enforced() || f.holdsStates() {
			continue
		}
		bounded := f.bounded(rule)
		bad, simple := f.movedOutOfBounds(bounded)
		if rule.Remote {
			values := f.newValues(f.current.with(after), inside)
			bad = f.perRow(func(c *change) expr {
				return under(rule, f.covers(rule, after), f.outOfBounds(withLimits(bounded, c.Limits), asItIs, after, values))
			}, never)
			unprobed := f.forEachRow(f.covers(rule, after))
			if known := f.perRow(func(c *change) expr { return never }, unprobed); known != nil {
				unprobed = known
			}
			value = f.guard(value, unprobed, rule.Conflict("it writes a row whose bounds were not looked up; retry, with fewer rows"))
		} else if !simple {
			bad = under(rule, f.covers(rule, after), f.outOfBounds(bounded, asItIs, after, f.newValues(f.current.with(after), inside)))
		}
		value = f.guard(value, bad, f.crossing(rule))
	}
	return f.guard(value, f.stale(sets), f.refusal(f.Strictest, rules.Conflict, rules.StaleCause))
}

// forEachRow keeps a condition from being a constant, which the server would evaluate even if no row matches.
func (f *finding) forEachRow(condition expr) expr {
	return sqlf("% AND CONCAT(%) <=> CONCAT(%)", condition, f.current, f.current)
}

// enforced is the condition that a rule which is not merely observed covers the row.
func (f *finding) enforced() expr {
	var terms []expr
	for _, rule := range f.Rules {
		if rule.Enforced() {
			terms = append(terms, f.covers(rule, asItIs))
		}
	}
	return sqlf("(%)", join(" OR ", terms))
}

// stale is the condition that a row is not as its verdict assumed.
func (f *finding) stale(sets []assignment) expr {
	current, states := f.exactly, f.holdsStates()
	if states {
		current = f.current
	}
	// A probe of an UPDATE may have found another row than the one it now meets, or none.
	u := f.Update
	var absolute expr
	if u != nil && f.asks && len(f.changes) <= 1 && f.Own >= 0 && !u.OwnCheck(f.Target, f.Rules[0]) {
		absolute = f.absolute(sets[f.Carrier:f.Own], asItIs)
	}
	// The statement itself may bring a row under the rule.
	strangers := absolute != nil && (!f.Refilters || f.matched <= len(f.changes))
	otherwise := never
	if strangers {
		otherwise = sqlf("% AND (%) AND % <=> %", f.enforced(), absolute, current, current)
	}
	bad := f.perRow(func(c *change) expr {
		v := &c.Verdict
		wasNumber := v.Action == rules.Rebased && !v.Base.IsNull()
		switch {
		case !c.Rule.Enforced():
		case v.Action == rules.Checked:
			return f.movedFrom(v.Base, states)
		case v.Returns:
			return f.refilled(v)
		case wasNumber && f.Column.Kind == schema.Text:
			return sqlf("% IS NULL", current)
		case wasNumber && f.Column.Nullable:
			return sqlf("% IS NULL", f.current)
		}
		if strangers && c.Absolute { // a value that moved the row when it was probed may set it by now
			return never
		}
		return nil
	}, otherwise)
	if bad == nil && strangers {
		return otherwise
	}
	return bad
}

// movedFrom is the condition that the row no longer holds a base. States says that its values are words.
func (f *finding) movedFrom(base number.Number, states bool) expr {
	switch {
	case f.IsState():
		return sqlf("NOT %", f.holds(base))
	case states:
		return sqlf("NOT (NULLIF(CONCAT(%), '') <=> %)", f.current, f.state(base))
	case f.Column.Kind == schema.Integer: // which compares exactly as it is
		return sqlf("NOT (% <=> %)", f.current, amount(base))
	}
	return sqlf("NOT (% <=> %)", f.exactly, amount(base))
}

// refilled is the condition that the row has moved from the verdict's base the same way as the verdict moves it, or has become NULL.
func (f *finding) refilled(v *rules.Verdict) expr {
	current, further := f.exactly, ">"
	if v.Delta.Sign() < 0 {
		further = "<"
	}
	if v.Base.IsNull() {
		return sqlf("% "+further+" 0", current)
	}
	return sqlf("(% "+further+" %) IS NOT FALSE", current, amount(v.Base))
}

// holdsStates reports whether the column's values are words here. They have no bounds, and a stale write is a conflict.
func (f *finding) holdsStates() bool {
	return f.IsState() || f.Column.Kind == schema.Other || slices.ContainsFunc(f.changes, func(c *change) bool {
		return c.Value.IsWord() || c.Current.IsWord() || c.Verdict.Base.IsWord()
	})
}

func (f *finding) state(value number.Number) expr {
	if value.IsNull() {
		return null
	}
	return literal(f.Column, value.String(), f.call.ResultCharset)
}
