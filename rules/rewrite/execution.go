package rewrite

import (
	"slices"

	"stockgate/internal/common/collect"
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
	// edited is set once the value is not the app's own.
	edited bool
}

// set takes a value that wraps the one before, or nil for none.
func (a *assignment) set(value expr) {
	if value != nil && !slices.Equal(value, a.value) {
		a.value, a.edited = value, true
	}
}

func newWrite(p *plan.Write) *Write {
	if p == nil {
		return nil
	}
	return &Write{p, collect.Map(p.Sets, func(a plan.Assignment) assignment { return assignment{a.Cell, a.Value, appText(a.Text), false} })}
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
	*Write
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
	*Execution
	*plan.Target
	// current is the column as the row has it, and exactly that as a decimal.
	current, exactly expr
	changes          []*change
	// repeated has the rows that more than one tuple writes: true if a later one sets a value.
	repeated map[rules.Key]bool
	// tupleOf has the first tuple that meets each row.
	tupleOf map[rules.Key]int
	// replaced has the change that each tuple of a REPLACE makes to a row under an enforced rule.
	replaced map[int]*change
	// existing has the tuples that collide with a row.
	existing map[int]bool
	// asks is set when the rows must be probed, and certain when the statement
	// itself pins the one row in changes.
	asks, certain bool
	matched       int
	// isFeed is set for an upsert that needs neither probes nor checks.
	isFeed bool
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
	s := &Execution{Write: w, call: call}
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
		if schema.Covering(all, call.tupleWord(w.Insert, tuple)) != nil {
			return false
		}
	}
	return len(w.Insert.Tuples) > 0 && !w.Insert.Overwrites
}

func (s *Execution) begin(t *plan.Target) *finding {
	current := col(t.Source, t.Column)
	f := &finding{Execution: s, Target: t, current: current, exactly: slices.Clip(decimal(current)), unsupported: t.Unsupported}
	u, n := s.Update, s.Insert
	switch {
	case f.unsupported != "":
	case n != nil && !n.Overwrites:
	case n != nil && f.setsManyBlindly():
		f.isFeed = true
		f.unknownRows()
	case n != nil && n.Listed() && len(n.Tuples) <= probedRows && s.probesFit(t.Needs):
		f.unsupported = f.incomingEffect()
		f.asks = f.unsupported == ""
	case u != nil && f.known():
	case u != nil && u.Effect == "" && len(t.Source.Table.Primary) > 0:
		f.asks = true
	case u != nil && f.Value.MaySet && !u.OwnCheck(t, t.Rules[0]):
		if f.unsupported = u.Effect; u.Effect == "" {
			f.unsupported = "the table has lost its primary key"
		}
	default:
		f.unknownRows()
	}
	return f
}

// recordedRows is the most rows of a feed that are looked up only for the audit log.
const recordedRows = 100

// setsManyBlindly reports whether an upsert sets the column of many rows to whole numbers within its bounds, which come from no read.
func (f *finding) setsManyBlindly() bool {
	n, rule := f.Insert, f.Rules[0]
	if !n.Upsert || !n.Listed() || len(n.Tuples) <= recordedRows || f.call.Unread == nil || !f.call.Unread(f.Name) {
		return false
	}
	if f.Totals != nil || f.Filtered() || !rule.Fixed || !rule.Enforced() || f.IsState() || !f.Column.HoldsNumbers() || !f.takesIncoming() {
		return false
	}
	for tuple := range n.Tuples {
		if value, ok := f.tupleNumber(tuple, f.Column); !ok || value.Scale() > 0 || rule.Limits.Crossed(number.Null, value) {
			return false
		}
	}
	return true
}

// takesIncoming reports whether all that an upsert does to the column is qty = VALUES(qty).
func (f *finding) takesIncoming() bool {
	own := collect.Where(f.sets, func(a assignment) bool { return a.Cell == f.At() })
	return len(own) == 1 && len(own[0].value) == 1 && own[0].value[0].kind == incomingPart && own[0].value[0].Column == f.Column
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
func (f *finding) incomingEffect() string {
	n := f.Insert
	used := map[*schema.Column]bool{}
	for _, a := range f.sets {
		for _, p := range a.value {
			used[p.Column] = used[p.Column] || p.kind == incomingPart && f.Needs(a.Column)
		}
	}
	for tuple := range n.Tuples {
		effect := newRowEffect(n, tuple, func(column *schema.Column) bool { return used[column] || n.Replace && f.Needs(column) })
		if effect != "" && schema.Covering(f.Rules, f.call.tupleWord(n, tuple)) != nil {
			return effect
		}
	}
	return ""
}

// known fills in the one change of an UPDATE that needs no probe.
func (f *finding) known() bool {
	u, rule := f.Update, f.Rules[0]
	key, pinned := f.call.key(u.Conditions, f.Source)
	if !pinned || f.Filtered() || f.Remote || f.Reaches || f.holdsStates() || !rule.Enforced() && (!rule.Fixed || len(f.Targets)+len(f.Totals) > 1 || f.Own < 0) {
		return false
	}
	c := &change{Change: rules.Change{Rule: rule.Rule, Row: rules.Row{Counter: f.Name, Key: key}, Delta: number.Zero, Limits: rule.Limits}}
	if f.Own >= 0 {
		if !f.Value.Plain {
			return false
		}
		n, ok := f.call.number(f.Value.Amount)
		if f.Value.Relative {
			c.Delta = n
		} else {
			c.Absolute, c.Value, c.OwnCheck = true, n, u.OwnCheck(f.Target, rule)
		}
		if ok && c.OwnCheck {
			pin, _ := u.Conditions.Pin(f.At())
			if ok = pin.IsConstant; ok {
				c.Current, ok = f.call.number(pin.Constant)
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
func (f *finding) unknownRows() {
	f.changes, f.existing = nil, nil
	n := f.Insert
	if f.Carrier < 0 && !n.Replace {
		return
	}
	c := rules.Change{Rule: f.Strictest, Row: rules.Row{Counter: f.Name}, Absolute: f.Value.MaySet || n != nil && n.Replace, Bulk: f.matched > rules.FewRows}
	if u := f.Update; u != nil {
		c.Absolute, c.Restock = c.Absolute && !u.OwnCheck(f.Target, f.Rules[0]), f.Value.Uniform
	} else {
		c.Bulk = f.imports()
	}
	f.changes = []*change{{Change: c}}
}

// imports reports whether an insert's values for the column are many, or come from a file or another table.
func (f *finding) imports() bool {
	n := f.Insert
	_, spelled := n.Value(0, f.Column).Constant()
	return n.Load || len(n.Tuples) > rules.FewRows || n.FromTable && !spelled && !f.Value.Plain
}
