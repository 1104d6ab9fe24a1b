package rewrite

import (
	"slices"
	"strconv"
	"strings"

	"stockgate/internal/common/collect"
	"stockgate/rules"
	"stockgate/rules/plan"
	"stockgate/rules/schema"
)

// Read is a SELECT that returns protected values, or looks at one group of a total.
//
// The proxy must learn each value with its row. Where the result does not show
// both, columns are added at the end of the select list, which the proxy
// takes off again. So what is learnt is what the app saw, in one round trip.
type Read struct {
	*plan.Read
	// Hidden counts the added columns.
	Hidden int
	// Into is set when the values go to variables; Variables then fetches the added ones.
	Into bool

	// hidden selects those columns, and variables lists those that they go to.
	hidden    expr
	variables []string
	// first has the position of each target's columns among the hidden ones; -1 if they are found by their names.
	first []int
	// onlyKeys is set if no hidden column is more than the key of the one row that is read.
	// Key then takes their place in a call that spells it out.
	onlyKeys bool
	key      rules.Key
}

// The hidden columns of a target: these, then the primary key. For a group
// they are minimums, followed by the key's maximum, the count of rows and their sum.
const (
	hiddenRule = iota
	hiddenValue
	hiddenMin
	hiddenMax
	hiddenKey
)

func newRead(p *plan.Read) *Read {
	if p == nil {
		return nil
	}
	r := &Read{Read: p, Into: p.Query.Targets != nil && p.Targets != nil}
	for _, t := range p.Targets {
		r.first = append(r.first, r.addColumns(t))
	}
	r.onlyKeys = r.Hidden > 0 && slices.Max(r.first) < 0
	return r
}

// For returns the read as a call needs it. The server gets most reads of one row by an integer key just as the app wrote them.
func (r *Read) For(call *Call) *Read {
	if !r.onlyKeys {
		return r
	}
	if key, pinned := call.key(r.Conditions, r.Targets[0].Source); pinned {
		return &Read{Read: r.Read, first: r.first, key: key}
	}
	return r
}

func (r *Read) addColumns(t *plan.ReadTarget) (first int) {
	columns := append(hiddenColumns(t), keyColumns(t.Source)...)
	switch first = r.Hidden; {
	case r.Query.Grouped:
		columns = append(each("MIN(%)", columns), each("MAX(%)", keyColumns(t.Source))...)
		sum := sqlf("SUM(%)", col(t.Source, t.Column))
		if t.IsState() {
			sum = null
		}
		columns = append(columns, sqlf("COUNT(%)", keyColumns(t.Source)[0]), sum)
	case !t.Listed || r.Joined || r.Into || r.Derived || t.Filtered() || !t.Rules[0].Fixed || t.Column.Type == "float" || t.Column.Kind == schema.Other:
	case t.KeyListed:
		return -1
	case t.OneRow: // which needs only the key
		first, columns = -1, keyColumns(t.Source)
	}
	for _, column := range columns {
		r.hidden = append(r.hidden, sqlf(", % AS %", column, wrappedColumn(r.Hidden))...)
		r.variables = append(r.variables, "@_sg"+strconv.Itoa(r.Hidden))
		r.Hidden++
	}
	return first
}

func hiddenColumns(t *plan.ReadTarget) []expr {
	which, value := whichRule(t.Counter, t.Source), sqlf("CONCAT(%)", col(t.Source, t.Column))
	if t.Filtered() {
		value = sqlf("IF((%) IS NULL, NULL, %)", which, value)
	}
	low, high := null, null
	if slices.ContainsFunc(t.Rules, func(rule *schema.Rule) bool { return !rule.Fixed }) {
		low, high = bounds(t.Counter, t.Source, asItIs)
	}
	return []expr{hiddenRule: which, hiddenValue: value, hiddenMin: low, hiddenMax: high}
}

// bounds selects those of the first rule that covers the row, as v sees it.
func bounds(c *schema.Counter, s *plan.Source, v view) (low, high expr) {
	var cases [2]expr
	for _, rule := range c.Rules {
		for i, bound := range []schema.Template{rule.Low, rule.High} {
			value := null
			if bound != nil {
				value = decimal(signed(on(bound, s)).with(v))
			}
			cases[i] = append(cases[i], sqlf(" WHEN % THEN %", covers(rule, s, v), value)...)
		}
	}
	return sqlf("CASE% END", cases[0]), sqlf("CASE% END", cases[1])
}

// limitsIn returns the bounds of a row, given its hidden columns.
func limitsIn(rule *schema.Rule, cells Cells) rules.Limits {
	if rule.Fixed {
		return rule.Limits
	}
	return cells.limits(hiddenMin)
}

// Applies is false if the call's values put it outside every rule.
func (r *Read) Applies(call *Call) bool {
	return len(r.Totals) > 0 || slices.ContainsFunc(r.Targets, func(t *plan.ReadTarget) bool { return !call.excludes(r.Conditions, t.Source, t.Rules) })
}

// Has reports whether one of the read's columns has a rule under which these rows take turns.
func (r *Read) Has(turns rules.Turns) bool {
	return slices.ContainsFunc(r.Targets, func(t *plan.ReadTarget) bool {
		return slices.ContainsFunc(t.Rules, func(rule *schema.Rule) bool { return rule.Policy().Turns == turns })
	})
}

// Unlearnt lists the protected columns that the read returns, for when its rows cannot be learnt.
func (r *Read) Unlearnt() []rules.HiddenRead {
	return collect.Map(r.Targets, func(t *plan.ReadTarget) rules.HiddenRead { return rules.HiddenRead{Rule: t.Strictest, Likely: true} })
}

// Pinned returns the rows that the read will return at most, if the statement itself tells.
func (r *Read) Pinned(call *Call) (rows []rules.RowRead, ok bool) {
	for _, t := range r.Targets {
		key, pinned := call.key(r.Conditions, t.Source)
		if !pinned || t.Filtered() {
			return nil, false
		}
		rows = append(rows, rules.RowRead{Rule: t.Rules[0].Rule, Row: rules.Row{Counter: t.Name, Key: key}})
	}
	return rows, true
}

// Groups returns the groups of totals, under rules with turns, that the read looks at.
func (r *Read) Groups(call *Call) (keys []rules.RowRead) {
	for _, o := range r.Totals {
		values := make([]string, len(o.Key))
		for i, column := range o.Key {
			pin, _ := r.Conditions.Pin(o.Source.Cell(column))
			content, _ := call.spelled(pin.Constant.Token)
			if values[i] = string(content); column.Kind == schema.Integer {
				n, _ := call.number(pin.Constant)
				values[i] = n.String()
			}
		}
		keys = append(keys, rules.RowRead{Rule: o.Rule.Rule, Row: rules.Row{Counter: o.Counter(), Key: groupKey(o.Key, values)}})
	}
	return keys
}

// Form says how a read is sent.
type Form struct {
	// ForUpdate locks the protected rows, and so reads past the transaction's snapshot.
	ForUpdate bool
	// Only limits the read to rows that a Decoder has seen, so that the server
	// finds them by their keys and locks no others.
	Only *Decoder
	// Explain asks for the server's plan instead of the rows.
	Explain bool
}

// SQL returns the statement in a form.
func (r *Read) SQL(call *Call, form Form) Query {
	var edits []edit
	if form.Explain {
		edits = append(edits, insertAt(r.Start, explain(call)))
	}
	if r.Hidden > 0 {
		edits = append(edits, insertAt(r.Query.List.To, r.hidden))
	}
	if r.Into {
		edits = append(edits, insertAt(r.Query.Into.To, text(", "+strings.Join(r.variables, ", "))))
	}
	if form.Only != nil {
		edits = append(edits, narrow(r.Query.Filter, form.Only.condition(call))...)
	}
	if form.ForUpdate {
		edits = append(edits, insertAt(r.Query.LockAt, forUpdate(call, r.sources()...)))
	}
	return call.splice(edits)
}

// explain asks for a table. MySQL has explain_format from 8.0.32 on, and in version 9 its default became a tree.
func explain(call *Call) expr {
	if call.Dialect.MariaDB || call.Dialect.Version < 80032 {
		return text("EXPLAIN")
	}
	return text("EXPLAIN FORMAT=TRADITIONAL")
}

// locksEveryTable reports a server that lacks FOR UPDATE OF, and so cannot spare the other tables of a join.
func locksEveryTable(call *Call) bool { return call.Dialect.MariaDB || call.Dialect.Version < 80001 }

// forUpdate locks the rows of sources.
func forUpdate(call *Call, sources ...*plan.Source) expr {
	if locksEveryTable(call) {
		return text(" FOR UPDATE")
	}
	return sqlf(" FOR UPDATE OF %", commas(collect.Map(sources, func(s *plan.Source) expr { return tokens(s.Qualifier) })))
}

func (r *Read) sources() (sources []*plan.Source) {
	for _, t := range r.Targets {
		if !slices.Contains(sources, t.Source) {
			sources = append(sources, t.Source)
		}
	}
	return sources
}

// Variables selects the hidden columns of a SELECT … INTO that has run.
func (r *Read) Variables() string { return "SELECT " + strings.Join(r.variables, ", ") + " LIMIT 1" }

// WriteTest returns a statement that touches no row, and that the server
// refuses to an account which may not write the first column that the read returns.
func (r *Read) WriteTest(call *Call) string {
	t := r.Targets[0]
	column := name(t.Column.Name)
	return string(call.render(sqlf("EXPLAIN UPDATE % SET % = % WHERE FALSE LIMIT 0", tableName(t.Source.Table), column, column)).Text)
}

// LocksOneRow reports whether FOR UPDATE plainly locks no more than the row that is read.
func (r *Read) LocksOneRow(call *Call) bool {
	return !r.Joined && call.unique(r.Conditions, r.Targets[0].Source)
}

// Locked reports whether FOR UPDATE locks the rows of the table that EXPLAIN calls alias.
func (r *Read) Locked(call *Call, alias string) bool {
	return locksEveryTable(call) && !strings.HasPrefix(alias, "<") ||
		slices.ContainsFunc(r.Targets, func(t *plan.ReadTarget) bool { return strings.EqualFold(t.Source.Name, alias) })
}
