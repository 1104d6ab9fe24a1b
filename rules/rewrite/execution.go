package rewrite

import (
	"slices"

	"stockgate/internal/common/number"
	"stockgate/internal/sqlsyntax"
	"stockgate/rules"
	"stockgate/rules/plan"
	"stockgate/rules/schema"
)

// Write is a statement that may change protected values.
type Write struct {
	*plan.Write
	sets []assignment
}

type assignment struct {
	plan.Cell
	// node is nil for a column that REPLACE overwrites.
	node  *sqlsyntax.Expr
	value expr
}

func newWrite(p *plan.Write) *Write {
	if p == nil {
		return nil
	}
	w := &Write{Write: p}
	for _, a := range p.Sets {
		w.sets = append(w.sets, assignment{a.Cell, a.Value, appText(a.Text)})
	}
	return w
}

// after gives the values that columns have once sets have run, in terms of
// the row as it is before them.
func (w *Write) after(sets []assignment) view {
	return func(at cell) expr {
		for i, a := range slices.Backward(sets) {
			if a.Cell == at && w.Ordered {
				return a.value.with(w.after(sets[:i]))
			} else if a.Cell == at {
				return a.value
			}
		}
		return nil
	}
}

// Execution is one execution of a Write. The caller runs its Probes, fills in a
// Verdict for each of its Changes, and then sends the Guarded statement.
type Execution struct {
	w        *Write
	call     *Call
	findings []*finding
	totals   []*TotalCheck
	// guards maps the number in a guard's error to the refusal that it stands for.
	guards []*rules.Refusal
	// waived has the rules whose bounds it has failed, and is let past.
	waived []*rules.Rule
}

// change is a Change with its place in the statement.
type change struct {
	rules.Change
	tuple int
	// hash is the server's for the row's key, if it was probed.
	hash int
	// rekeyed is set when the statement gives the row another primary key before it assigns the column.
	rekeyed bool
	// repeated is set when several tuples write the row, so that no one verdict fits.
	repeated bool
}

// finding is what is known of the rows that one target changes.
type finding struct {
	*plan.Target
	// current is the column as the row has it, and exactly that as a decimal.
	current, exactly expr
	changes          []*change
	// repeated has the rows that more than one tuple writes: true if a later one sets a value.
	repeated map[rules.Key]bool
	// tupleOf has the first tuple that meets each row.
	tupleOf map[rules.Key]int
	// existing has the tuples that collide with a row.
	existing map[int]bool
	// asks is set when the rows must be probed, and certain when the statement
	// itself pins the one row in changes.
	asks, certain bool
	matched       int
	// newLimits has the bounds of each tuple, where they are remote.
	newLimits map[int]rules.Limits
	// outside has the IDs of the rows that the subqueries of a rule's where leave out, and newOutside the tuples.
	outside    map[*schema.Rule][]expr
	newOutside map[tupleUnder]bool
	// unsupported says why no covered row may be written.
	unsupported string
}

// Execute starts an execution. It returns nil if the call's values put it outside every rule.
func (w *Write) Execute(call *Call) *Execution {
	s := &Execution{w: w, call: call}
	for _, t := range w.Targets {
		if !w.excludes(call, t.Source, t.Rules) {
			s.findings = append(s.findings, s.begin(t))
		}
	}
	if len(s.findings)+len(w.Totals) == 0 {
		return nil
	}
	return s
}

func (w *Write) excludes(call *Call, src *plan.Source, all []*schema.Rule) bool {
	if w.Update != nil {
		// An assignment could bring the row under a rule.
		enters := slices.ContainsFunc(w.sets, func(a assignment) bool {
			return a.Of == src && slices.ContainsFunc(all, func(r *schema.Rule) bool { return r.Filter.Uses(a.Column) })
		})
		return !enters && call.excludes(w.Update.Conditions, src, all)
	}
	for tuple := range w.Insert.Tuples {
		word := call.tupleWord(w.Insert, tuple)
		if slices.ContainsFunc(all, func(r *schema.Rule) bool { return !r.Excludes(word) }) {
			return false
		}
	}
	return len(w.Insert.Tuples) > 0 && !w.Insert.Upsert && !w.Insert.Replace
}

func (s *Execution) begin(t *plan.Target) *finding {
	current := col(t.Source, t.Column)
	f := &finding{Target: t, current: current, exactly: slices.Clip(decimal(current)), unsupported: t.Unsupported}
	u, n := s.w.Update, s.w.Insert
	switch {
	case f.unsupported != "":
	case n != nil && !n.Upsert && !n.Replace:
	case n != nil && n.Listed() && len(n.Tuples) <= probedRows && s.w.probesFit(t.Needs):
		f.unsupported = s.incomingEffect(t)
		f.asks = f.unsupported == ""
	case u != nil && s.known(f):
	case u != nil && u.Effect == "" && len(t.Source.Table.Primary) > 0:
		f.asks = true
	case u != nil && f.Value.MaySet && !u.OwnCheck(t, t.Rules[0]):
		if f.unsupported = u.Effect; u.Effect == "" {
			f.unsupported = "the table has lost its primary key"
		}
	default:
		s.unknownRows(f)
	}
	return f
}

// probesFit reports whether an upsert's assignments to the needed columns may be repeated for each tuple.
func (w *Write) probesFit(needed func(*schema.Column) bool) bool {
	tokens := 0
	for _, a := range w.sets {
		if needed(a.Column) {
			tokens += a.node.Len() * len(w.Insert.Tuples)
		}
	}
	return tokens <= probedTokens+tokensPerTuple*len(w.Insert.Tuples)
}

// incomingEffect says why a probe must not evaluate what the tuples write over existing rows, or is "".
func (s *Execution) incomingEffect(t *plan.Target) string {
	n := s.w.Insert
	used := map[*schema.Column]bool{}
	for _, a := range s.w.sets {
		for _, p := range a.value {
			used[p.Column] = used[p.Column] || p.kind == incomingPart && t.Needs(a.Column)
		}
	}
	for tuple := range n.Tuples {
		effect := newRowEffect(n, tuple, func(column *schema.Column) bool { return used[column] || n.Replace && t.Needs(column) })
		if effect != "" && slices.ContainsFunc(t.Rules, func(r *schema.Rule) bool { return !r.Excludes(s.call.tupleWord(n, tuple)) }) {
			return effect
		}
	}
	return ""
}

// known fills in the one change of an UPDATE that needs no probe.
func (s *Execution) known(f *finding) bool {
	u, rule := s.w.Update, f.Rules[0]
	key, pinned := s.call.key(u.Conditions, f.Source)
	if !pinned || f.Filtered() || f.remote() || f.reaches() || f.holdsStates() || !rule.Enforced() && (!rule.Fixed || len(s.w.Targets)+len(s.w.Totals) > 1 || f.Own < 0) {
		return false
	}
	c := &change{Change: rules.Change{Rule: rule.Rule, Row: rules.Row{Counter: f.Name, Key: key}, Delta: number.Zero, Limits: rule.Limits}}
	if f.Own >= 0 {
		if !f.Value.Plain {
			return false
		}
		n, ok := s.call.number(f.Value.Amount)
		if f.Value.Relative {
			c.Delta = n
		} else {
			c.Absolute, c.Value, c.OwnCheck = true, n, u.OwnCheck(f.Target, rule)
		}
		if ok && c.OwnCheck {
			pin, _ := u.Conditions.Pin(f.At())
			if ok = pin.IsConstant; ok {
				c.Current, ok = s.call.number(pin.Constant)
			}
		}
		if !ok {
			return false
		}
	}
	f.changes, f.certain = []*change{c}, true
	return true
}

// unknownRows stands one change, with no key, for rows that cannot be listed.
func (s *Execution) unknownRows(f *finding) {
	f.changes, f.existing = nil, nil
	n := s.w.Insert
	if f.Carrier < 0 && !n.Replace {
		return
	}
	c := rules.Change{Rule: f.Strictest(), Row: rules.Row{Counter: f.Name}, Absolute: f.Value.MaySet || n != nil && n.Replace, Bulk: f.matched > rules.FewRows}
	if u := s.w.Update; u != nil {
		c.Absolute, c.Restock = c.Absolute && !u.OwnCheck(f.Target, f.Rules[0]), f.Value.Uniform
	} else {
		c.Bulk = s.imports(f)
	}
	f.changes = []*change{{Change: c}}
}

// remote reports whether a bound has a subquery. The probe then evaluates it, since in the write
// it would lock the rows that it reads, and on MySQL could not read the written table.
func (f *finding) remote() bool {
	return slices.ContainsFunc(f.Rules, func(r *schema.Rule) bool { return r.Remote })
}

// imports reports whether an insert's values for the column are many, or come from a file or another table.
func (s *Execution) imports(f *finding) bool {
	n := s.w.Insert
	_, spelled := n.Value(0, f.Column).Constant()
	return n.Load || len(n.Tuples) > rules.FewRows || n.FromTable && !spelled && !f.Value.Plain
}
