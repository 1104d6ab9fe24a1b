package rules

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"stockgate/internal/number"
	"stockgate/internal/sqlsyntax"
)

// FewRows is the most protected rows that a read locks. More is a listing.
const FewRows = 32

// Read is the plan of a SELECT that returns protected values, or counts the rows of a once_per key.
//
// The proxy must learn each value with its row. Where the result does not show
// both, the plan adds columns at the end of the select list, which the proxy
// takes off again. So what is learned is what the app saw, in one round trip.
type Read struct {
	// Hidden counts the added columns.
	Hidden int
	// Repeatable is set when the statement can run twice with no harm.
	Repeatable bool
	// OwnLock marks the app's own locking read, and Impatient one that must not wait.
	OwnLock, Impatient bool
	// Into is set when the values go to variables; Variables then fetches the added ones.
	Into bool
	// Derived is set when a value comes through a derived table, which an added FOR UPDATE would not reach.
	Derived bool

	targets    []*readTarget
	once       []*onceTarget
	clauses    selecting
	conditions conditions
	joined     bool
	hidden     expr
	// start is the query's first token, which follows any SET STATEMENT … FOR.
	start int
}

type readTarget struct {
	*counter
	src *source
	// first is the position of its columns among the hidden ones; -1 if they are found by their names.
	first int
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

func (p *planner) planSelect(span sqlsyntax.Span) {
	clauses := parseSelect(p.Statement, span)
	if clauses.combined || p.Find(span, ";", "procedure") < span.To {
		p.hiddenReads(span)
		return
	}
	if clauses.toFile {
		return
	}
	p.readSources(clauses.from)
	for _, s := range p.sources {
		if s.query.Len() > 0 {
			p.seeThrough(s)
		}
	}
	p.hiddenReads(clauses.list)
	p.hiddenReads(clauses.from)
	r := &Read{clauses: clauses, conditions: p.conditions(clauses.where), joined: len(p.sources) > 1, start: span.From - p.with.Len(),
		OwnLock: clauses.locking, Impatient: clauses.impatient, Into: clauses.into.Len() > 0,
		Repeatable: sideEffect(p.Statement, p.All()) == "" && !p.feedsItself(clauses)}
	for _, s := range p.sources {
		if s.table == nil {
			continue
		}
		for _, c := range s.table.counters {
			if s.nameOf(c.column) != "" && (p.returns(clauses.list, cell{s, c.column}) || p.returnsLaterally(cell{s, c.column})) {
				p.addReadTarget(r, &readTarget{counter: c, src: s, first: -1})
			}
		}
		for _, rule := range s.table.once {
			loose := slices.ContainsFunc(rule.key, func(column *Column) bool {
				pin, _ := r.conditions.pin(cell{s, column})
				return !pin.isConstant
			})
			if !loose && rule.TakesTurns() {
				r.once = append(r.once, &onceTarget{compiled: rule, src: s})
			}
		}
	}
	if len(r.targets)+len(r.once) > 0 {
		r.Into = r.Into && r.Hidden > 0
		p.plan.Read = r
	}
}

// feedsItself reports whether SELECT … INTO overwrites a variable that it reads.
func (p *planner) feedsItself(clauses selecting) bool {
	for written := clauses.into.From; written < clauses.into.To; written++ {
		for i := range p.All().To {
			if i != written && p.Kind(i) == sqlsyntax.Variable && lowerText(p.Statement, i) == lowerText(p.Statement, written) {
				return true
			}
		}
	}
	return false
}

func (p *planner) addReadTarget(r *Read, t *readTarget) {
	primary := t.src.table.primary
	keyListed := !slices.ContainsFunc(primary, func(column *Column) bool { return !p.lists(r.clauses.list, cell{t.src, column}) })
	oneRow := !slices.ContainsFunc(primary, func(column *Column) bool {
		_, pinned := r.conditions.pin(cell{t.src, column})
		return !pinned
	})
	// A key added under DISTINCT would split rows that the app expects merged.
	if len(primary) == 0 || r.clauses.distinct && !oneRow && (!keyListed || r.clauses.grouped) {
		p.plan.doubt(t.name)
		return
	}
	r.targets = append(r.targets, t)
	if d := t.src.derived; d != nil {
		r.Derived, r.OwnLock, r.Impatient = true, d.clauses.locking, r.Impatient || d.clauses.impatient
	}
	if (keyListed || oneRow) && p.lists(r.clauses.list, cell{t.src, t.column}) && !r.joined && !r.clauses.grouped && !r.Into && !r.Derived &&
		!t.filtered() && t.rules[0].fixed && t.column.Type != "float" {
		if !keyListed { // the hot case, which needs only the key
			for _, column := range primary {
				r.hide(t.src.column(column))
			}
		}
		return
	}
	columns := append(t.hiddenColumns(), t.src.keyColumns()...)
	if r.clauses.grouped {
		for i, column := range columns {
			columns[i] = sqlf("MIN(%)", column)
		}
		for _, column := range t.src.keyColumns() {
			columns = append(columns, sqlf("MAX(%)", column))
		}
		columns = append(columns, sqlf("COUNT(%)", t.src.column(primary[0])), sqlf("SUM(%)", t.src.column(t.column)))
	}
	t.first = r.Hidden
	for _, column := range columns {
		r.hide(column)
	}
}

func (r *Read) hide(column expr) {
	r.hidden = append(r.hidden, sqlf(", % AS _sg"+strconv.Itoa(r.Hidden), column)...)
	r.Hidden++
}

func (t *readTarget) hiddenColumns() []expr {
	column := t.src.column(t.column)
	value := sqlf("CONCAT(%)", column)
	if t.filtered() {
		value = sqlf("IF((%) IS NULL, NULL, %)", t.whichRule(t.src), value)
	}
	return []expr{hiddenRule: t.whichRule(t.src), hiddenValue: value,
		hiddenMin: t.bound(func(rule *compiled) expr { return rule.min }), hiddenMax: t.bound(func(rule *compiled) expr { return rule.max })}
}

// bound selects one bound of the rule that covers the row, unless the rule's bounds are plain numbers.
func (t *readTarget) bound(side func(*compiled) expr) expr {
	var cases expr
	for _, rule := range t.rules {
		if bound := side(rule); bound != nil && !rule.fixed {
			cases = append(cases, sqlf(" WHEN % THEN %", rule.covers(t.src, asItIs), decimal(signed(bound.on(t.src))))...)
		}
	}
	if cases == nil {
		return text("NULL")
	}
	return sqlf("CASE% END", cases)
}

// Applies is false if the call's values put it outside every rule.
func (r *Read) Applies(call *Call) bool {
	return len(r.once) > 0 || slices.ContainsFunc(r.targets, func(t *readTarget) bool { return !r.conditions.exclude(t.src, t.rules, call) })
}

// Has reports whether one of the read's columns has a rule under which these rows take turns.
func (r *Read) Has(turns Turns) bool {
	return slices.ContainsFunc(r.targets, func(t *readTarget) bool {
		return slices.ContainsFunc(t.rules, func(rule *compiled) bool { return rule.Policy().Turns == turns })
	})
}

// Counters names the protected columns that the read returns.
func (r *Read) Counters() []string {
	names := make([]string, len(r.targets))
	for i, t := range r.targets {
		names[i] = t.name
	}
	return names
}

// RowRead is a protected row that a read returns, or is about to.
type RowRead struct {
	Rule  *Rule
	Row   Row
	Value number.Number
	// Room is how far purchases may move Value. It is infinite if no bound is in their way.
	Room float64
	// Spent is set when nothing is left to take.
	Spent  bool
	Others Others
	// Total marks the first or last row of a total over several. It is no base,
	// but readers of the same total take turns on it. Its Room is the total's.
	Total bool
}

// Pinned returns the rows that the read will return at most, if the statement itself tells.
func (r *Read) Pinned(call *Call) (rows []RowRead, ok bool) {
	for _, t := range r.targets {
		key, pinned := r.conditions.key(t.src, call)
		if !pinned || t.filtered() {
			return nil, false
		}
		rows = append(rows, RowRead{Rule: t.rules[0].Rule, Row: Row{t.name, key}})
	}
	return rows, true
}

// OnceKeys returns the once_per keys, of rules with turns, whose rows the read looks for.
func (r *Read) OnceKeys(call *Call) (keys []RowRead) {
	for _, o := range r.once {
		values := make([]string, len(o.key))
		for i, column := range o.key {
			pin, _ := r.conditions.pin(cell{o.src, column})
			content, _ := call.spelled(pin.constant.token)
			if values[i] = string(content); column.Kind == Integer {
				n, _ := call.number(pin.constant)
				values[i] = n.String()
			}
		}
		keys = append(keys, RowRead{Rule: o.Rule, Row: Row{o.name, onceKey(o.key, values)}, Room: 1})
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

// Query returns the statement in a form. Changed is false if that is the app's statement as it is.
func (r *Read) Query(call *Call, form Form) (query Query, changed bool) {
	var edits []edit
	if form.Explain {
		edits = append(edits, insertAt(r.start, text("EXPLAIN")))
	}
	if r.Hidden > 0 {
		edits = append(edits, insertAt(r.clauses.list.To, r.hidden))
	}
	if r.Into {
		edits = append(edits, insertAt(r.clauses.into.To, text(", "+r.variables())))
	}
	if where := r.clauses.where; form.Only != nil && where.Len() > 0 {
		edits = append(edits, insertAt(where.From, text("(")), insertAt(where.To, sqlf(") AND %", form.Only.condition(call))))
	} else if form.Only != nil {
		edits = append(edits, insertAt(where.To, sqlf("WHERE %", form.Only.condition(call))))
	}
	if form.ForUpdate {
		edits = append(edits, insertAt(r.clauses.lockAt, forUpdate(call, r.sources())))
	}
	if len(edits) == 0 {
		return Query{}, false
	}
	return call.splice(edits), true
}

// forUpdate locks the rows of sources. MariaDB cannot spare the other tables of a join.
func forUpdate(call *Call, sources []*source) expr {
	if call.Dialect.MariaDB || call.Dialect.Version < 80001 {
		return text(" FOR UPDATE")
	}
	names := make([]expr, len(sources))
	for i, s := range sources {
		names[i] = tokens(s.qualifier)
	}
	return sqlf(" FOR UPDATE OF %", join(", ", names))
}

func (r *Read) sources() (sources []*source) {
	for _, t := range r.targets {
		if !slices.Contains(sources, t.src) {
			sources = append(sources, t.src)
		}
	}
	return sources
}

func (r *Read) variables() string {
	names := make([]string, r.Hidden)
	for i := range names {
		names[i] = fmt.Sprintf("@_sg%d", i)
	}
	return strings.Join(names, ", ")
}

// Variables selects the hidden columns of a SELECT … INTO that has run.
func (r *Read) Variables() string { return "SELECT " + r.variables() + " LIMIT 1" }

// WriteTest returns a statement that touches no row, and that the server
// refuses to an account which may not write the first column that the read returns.
func (r *Read) WriteTest(call *Call) string {
	t, quote := r.targets[0], call.Dialect.Quote
	name, column := t.src.table.Name, quote(t.column.Name)
	return "EXPLAIN UPDATE " + quote(name.Schema) + "." + quote(name.Name) + " SET " + column + " = " + column + " WHERE FALSE LIMIT 0"
}

// LocksOneRow reports whether FOR UPDATE plainly locks no more than the row that is read.
func (r *Read) LocksOneRow(call *Call) bool {
	return !r.joined && r.conditions.unique(r.targets[0].src, call)
}

// Locked reports whether FOR UPDATE locks the rows of the table that EXPLAIN calls alias.
func (r *Read) Locked(call *Call, alias string) bool {
	return call.Dialect.MariaDB && !strings.HasPrefix(alias, "<") ||
		slices.ContainsFunc(r.targets, func(t *readTarget) bool { return strings.EqualFold(t.src.name, alias) })
}
