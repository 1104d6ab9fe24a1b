package rewrite

import (
	"maps"
	"slices"
	"strconv"

	"stockgate/internal/common/collect"
	"stockgate/internal/common/number"
	"stockgate/internal/sqlsyntax"
	"stockgate/rules"
	"stockgate/rules/plan"
	"stockgate/rules/schema"
)

const (
	// probedRows is the most rows of one statement that are looked at one by one.
	probedRows = 10_000
	// tuplesPerProbe keeps the UNION that looks for an upsert's rows small.
	tuplesPerProbe = 100
	// The probes of an upsert repeat its assignments for each tuple. They may
	// take probedTokens, and tokensPerTuple more for each.
	probedTokens, tokensPerTuple = 1 << 15, 32
)

// perProbe is how many SELECTs of a protected table one probe may join with UNION.
func (c *Call) perProbe() int {
	if c.LockedTables {
		return 1
	}
	return tuplesPerProbe
}

var probeLimit = text(" LIMIT " + strconv.Itoa(probedRows+1))

// Probe is a SELECT whose rows an execution needs. It runs on the app's connection.
type Probe struct {
	Query Query
	// Learn takes the rows. Fail, if it is set, is called instead if the server rejects the query.
	Learn func([]Cells)
	Fail  func()
	// Computes is set if it works out the statement's values, so that an overflow in it is the statement's own error.
	Computes bool
}

// Probes returns the queries that find the statement's rows. With lock, those
// of an UPDATE take the row locks that it is about to take, and so see past a snapshot.
func (s *Execution) Probes(lock bool) (probes []Probe) {
	for _, f := range s.findings {
		if n := s.Insert; n != nil && n.Listed() && (f.Remote || f.Reaches) && (!s.call.Restoring || n.Replace) {
			probes = append(probes, f.limitProbes()...)
		}
		switch {
		case !f.asks:
		case s.Update != nil:
			if lock && (f.Reaches || f.Remote) { // a rule's subquery starts the snapshot, which must not come before the wait for a row
				probes = append(probes, Probe{Query: s.call.render(s.call.selectLocked(s.Update, text("1"), f.Source, lock)), Learn: func([]Cells) {}})
			}
			probes = append(probes, f.probe(s.call.selectLocked(s.Update, f.probeList(text("0"), asItIs), f.Source, lock)))
		default:
			tuples := make([]int, len(s.Insert.Tuples))
			for i := range tuples {
				tuples[i] = i
			}
			probes = append(probes, f.tupleProbes(tuples, "")...)
		}
	}
	return probes
}

// limitProbes evaluate the subqueries of the rules for new rows.
func (f *finding) limitProbes() (probes []Probe) {
	f.newLimits, f.newOutside = map[int]rules.Limits{}, map[tupleUnder]bool{}
	var selects []expr
	for tuple := range f.Insert.Tuples {
		if newRowEffect(f.Insert, tuple, f.Needs) == "" && (f.Insert.Replace || !f.plainlyWithinBounds(tuple)) {
			low, high := bounds(f.Counter, f.Source, f.newRow(tuple))
			selects = append(selects, sqlf("SELECT %, %, %, %", low, high, integer(tuple), f.whichLeave(f.newRow(tuple))))
		}
	}
	for chunk := range slices.Chunk(selects, tuplesPerProbe) {
		probes = append(probes, Probe{Query: f.call.render(unionAll(chunk)), Learn: func(rows []Cells) {
			for _, row := range rows {
				tuple := row.int(2)
				f.newLimits[tuple] = row.limits(0)
				for _, rule := range f.leaving(row[3]) {
					f.newOutside[tupleUnder{tuple, rule}] = true
				}
			}
		}})
	}
	return probes
}

// CurrentProbes returns the queries that fill in Current where the Probes had no need to.
func (s *Execution) CurrentProbes(lock bool) (probes []Probe) {
	for _, f := range s.findings {
		if !f.certain {
			continue
		}
		c, query := f.changes[0], s.call.selectLocked(s.Update, sqlf("CONCAT(%)", f.current), f.Source, lock)
		probes = append(probes, Probe{Query: s.call.render(query), Learn: func(rows []Cells) {
			if c.Probed = len(rows) > 0; c.Probed {
				c.Current = number.ParseOrWord(string(rows[0][0]))
				c.Crosses = !c.Rule.Enforced() && c.Limits.Crossed(c.Current, c.result())
			}
		}})
	}
	return probes
}

// result is the value that a change with a known Current leaves, if it runs as the app wrote it.
func (c *change) result() number.Number {
	if c.Absolute {
		return c.Value
	}
	return c.Current.Add(c.Delta)
}

// Unobserved reports whether the write is not checked, and has had no probe to say what it does.
func (s *Execution) Unobserved() bool {
	return len(s.findings) == 1 && s.findings[0].certain && !s.findings[0].Strictest.Enforced()
}

// Unremarkable returns an Unobserved write with one more condition: that the row holds its base, or for a move, stays within
// its bounds. If that matches a row, the caller calls confirm. It is nil if the write has no such form.
func (s *Execution) Unremarkable(base func(change int) rules.Base) (query Query, confirm func()) {
	if !s.Unobserved() || s.Update.Limited {
		return query, nil
	}
	f := s.findings[0]
	c, found := f.changes[0], base(0)
	read := found.Value
	condition := always
	switch crosses := f.crossesBy(f.Rules[0], c.Delta); {
	case c.Absolute && (found.Certainty != rules.Known || read.IsNull() || !f.Column.HoldsNumbers() || f.Column.Kind == schema.Float):
		return query, nil
	case c.Absolute:
		condition = sqlf("% = %", f.current, amount(read))
	case crosses != nil:
		condition = sqlf("NOT (%)", crosses)
	}
	return s.call.splice(narrow(s.Update.Filter, condition)), func() {
		if c.Absolute {
			c.Current, c.Probed, c.Crosses = read, true, c.Limits.Crossed(read, c.Value)
		}
	}
}

// ColumnsProbe returns a query for the table's columns, and their names as the plan has them, if the statement goes by their order.
func (w *Write) ColumnsProbe(call *Call) (query Query, names []string) {
	if w.Insert == nil || !w.Insert.Unlisted {
		return query, nil
	}
	for _, column := range w.Insert.Columns {
		names = append(names, call.Dialect.Encode(column.Name))
	}
	return call.render(sqlf("SELECT * FROM % LIMIT 0", tokens(w.Insert.Into.Reference))), names
}

// noteRepeats makes the change of a row that several tuples write stand for all of them.
func (f *finding) noteRepeats() {
	for _, c := range f.changes {
		if absolute, repeated := f.repeated[c.Row.Key]; repeated {
			c.repeated, c.Absolute, c.Delta = true, c.Absolute || absolute, number.Null
		}
	}
}

// Holds returns the queries, to run after the Probes and inside a transaction,
// that lock the existing rows which the statement itself cannot check. Keys
// that are new are left out, since locking their gaps makes inserts deadlock.
func (s *Execution) Holds() (probes []Probe) {
	for _, f := range s.findings {
		held := map[int]bool{}
		for tuple := range f.existing {
			if f.Strictest.Enforced() && (s.Insert.Replace || !f.plainlyWithinBounds(tuple)) {
				held[tuple] = true
				delete(f.existing, tuple)
			}
		}
		f.changes = slices.DeleteFunc(f.changes, func(c *change) bool {
			if held[c.tuple] {
				delete(f.tupleOf, c.Row.Key)
			}
			return held[c.tuple]
		})
		probes = append(probes, f.tupleProbes(slices.Sorted(maps.Keys(held)), " FOR UPDATE")...)
	}
	return probes
}

func (f *finding) tupleProbes(tuples []int, lock string) (probes []Probe) {
	if len(tuples) > rules.FewRows && lock == "" && !f.call.LockedTables {
		if probes = f.joinedProbes(); probes != nil {
			return probes
		}
	}
	for chunk := range slices.Chunk(tuples, f.call.perProbe()) {
		var selects []expr
		for _, tuple := range chunk {
			if collides := f.collides(tuple); collides != nil {
				selects = append(selects, sqlf("(SELECT % FROM % WHERE %"+lock+")", f.probeList(integer(tuple), f.newRow(tuple)), tokens(f.Source.Reference), collides))
			}
		}
		if len(selects) > 0 {
			probes = append(probes, f.probe(unionOfEnclosed(selects)))
		}
	}
	return probes
}

// joinedProbes finds the rows of a long list of constants with one join for each unique key, which
// the server reads many times faster than a SELECT for each. It returns nil if a value is not a constant.
func (f *finding) joinedProbes() (probes []Probe) {
	const tuplesPerJoin = 2500
	n, wanted := f.Insert, []*schema.Column(nil)
	row := func(at cell) expr {
		if !slices.Contains(n.Columns, at.Column) {
			return byDefault(at)
		}
		if !slices.Contains(wanted, at.Column) {
			wanted = append(wanted, at.Column)
		}
		return sqlf("_sg_new.%", wrappedColumn(slices.Index(wanted, at.Column)))
	}
	if len(f.Source.Table.LooseKeys) > 0 || f.Remote {
		return nil
	}
	list, keys := f.probeList(text("_sg_new._sg_tuple"), row), f.collisions(0, row)
	selects := make([]expr, len(n.Tuples))
	for tuple := range n.Tuples {
		selects[tuple] = sqlf("SELECT % _sg_tuple", integer(tuple))
		for i, column := range wanted {
			value := n.Value(tuple, column)
			if _, constant := value.Constant(); !constant || f.call.Kind(value.From) == sqlsyntax.Bits || column.Collation != "" && !column.HoldsText() {
				return nil
			}
			selects[tuple] = append(selects[tuple], sqlf(", % %", typed(func(cell) expr { return tokens(value.Span) })(f.Source.Cell(column)), wrappedColumn(i))...)
		}
	}
	for chunk := range slices.Chunk(selects, tuplesPerJoin) {
		for _, key := range keys {
			probes = append(probes, f.probe(sqlf("SELECT % FROM (%) _sg_new STRAIGHT_JOIN % ON % %", list, join(" UNION ALL ", chunk), tokens(f.Source.Reference), key, probeLimit)))
		}
	}
	return probes
}

// unionAll joins SELECTs, and overrides the app's sql_select_limit.
func unionAll(selects []expr) expr { return sqlf("% %", join(" UNION ALL ", selects), probeLimit) }

// unionOfEnclosed is for SELECTs in parentheses, of which one alone takes no further LIMIT.
func unionOfEnclosed(selects []expr) expr {
	if len(selects) == 1 {
		return selects[0]
	}
	return unionAll(selects)
}

// The columns of a probe, before the primary key.
const (
	probeTuple = iota
	probeRule
	probeCurrent
	probeAbsolute
	probeValue
	probeCrosses
	probeMin
	probeMax
	probeRekeyed
	probeHash
	probeOutside
	probeKey
)

// probeList is for a tuple of that number, whose values are those of row.
func (f *finding) probeList(tuple expr, row view) expr {
	sets := f.setsFrom(row)
	after, current := f.after(sets), f.current
	list := slices.Repeat([]expr{null}, probeKey)
	list[probeTuple], list[probeRule], list[probeCurrent] = tuple, whichRule(f.Counter, f.Source), sqlf("CONCAT(%)", current)
	list[probeValue] = sqlf("CONCAT(%)", f.exact(current.with(after)))
	if f.IsState() {
		list[probeValue] = sqlf("CONCAT(%)", storedState(f.Column, current.with(after)))
	}
	if n := f.Insert; n != nil && n.Replace {
		list[probeAbsolute] = always
	} else if absolute := f.absolute(sets[:max(f.Own, 0)], row); absolute != nil {
		list[probeAbsolute] = absolute
	}
	list[probeHash] = keyHash(f.Source)
	if f.Reaches {
		list[probeOutside] = sqlf("CONCAT(%, %)", f.whichLeave(asItIs, after), rowID(f.Source))
	}
	if f.Rekeys {
		key := commas(keyColumns(f.Source))
		list[probeRekeyed] = sqlf("NOT ((%) <=> (%))", key, key.with(after))
	}
	// An observed write is not guarded, so what the guard would find is asked here.
	if rule, found := collect.First(f.Rules, func(r *schema.Rule) bool { return !r.Enforced() }); found {
		if bad := under(rule, covers(rule, f.Source, after), f.outOfBounds(rule, asItIs, after, f.newValues(current.with(after), nil))); bad != nil {
			list[probeCrosses] = sqlf("(%) IS TRUE", bad)
		}
	}
	if !f.Strictest.Enforced() || f.Remote || f.Strictest.AllowOversell {
		list[probeMin], list[probeMax] = bounds(f.Counter, f.Source, after)
	}
	return commas(append(list, keyColumns(f.Source)...))
}

func (f *finding) probe(query expr) Probe {
	return Probe{
		Query: f.call.render(query),
		Learn: func(rows []Cells) { f.learn(rows) },
		// The statement itself most likely fails the same way, and the app should get that error.
		Fail: func() {
			f.unknownRows()
			if f.asks = false; len(f.changes) > 0 && f.changes[0].Absolute {
				f.changes, f.unsupported = nil, "the rows that it writes could not be looked up; the account needs SELECT on the table"
			}
		},
	}
}

func (f *finding) learn(rows []Cells) {
	if !f.asks {
		return
	}
	if f.matched += len(rows); len(rows) > probedRows {
		f.unknownRows()
		f.asks = false
		return
	}
	if f.tupleOf == nil {
		f.tupleOf, f.repeated, f.existing = map[rules.Key]int{}, map[rules.Key]bool{}, map[int]bool{}
	}
	for _, row := range rows {
		key, found := keyIn(f.Source.Table, row[probeKey:])
		tuple := row.int(probeTuple)
		if found && f.Insert != nil {
			f.existing[tuple] = true
		}
		f.noteOutside(row[probeOutside])
		rule := ruleAt(f.Counter, row[probeRule])
		if !found || rule == nil || f.Carrier < 0 && !f.Insert.Replace {
			continue
		}
		if first, seen := f.tupleOf[key]; !seen {
			f.tupleOf[key] = tuple
			f.changes = append(f.changes, f.change(rule, rules.Row{Counter: f.Name, Key: key}, tuple, row))
		} else if f.Insert != nil && first != tuple { // an UPDATE writes a row once, however often it joins
			f.repeated[key] = f.repeated[key] || row.isTrue(probeAbsolute)
		}
	}
}

func (f *finding) change(rule *schema.Rule, row rules.Row, tuple int, cells Cells) *change {
	c := &change{tuple: tuple, hash: cells.int(probeHash), rekeyed: cells.isTrue(probeRekeyed), Change: rules.Change{
		Rule: rule.Rule, Row: row, Probed: true, Computed: f.Value.Computed, Limits: cells.limits(probeMin),
		Absolute: cells.isTrue(probeAbsolute), Crosses: cells.isTrue(probeCrosses)}}
	c.OwnCheck = c.Absolute && f.Update != nil && f.Update.OwnCheck(f.Target, rule)
	c.Current = valueIn(f.Counter, cells[probeCurrent])
	value := valueIn(f.Counter, cells[probeValue])
	if f.IsState() {
		c.Value = value
		if !c.Absolute && value == c.Current {
			c.Delta = number.Zero
		}
		return c
	}
	// Text may hold a state or a number, and does not change from a number to a state.
	switch counts := f.Column.HoldsNumbers() || f.Column.Kind != schema.Other && (!c.Current.IsNull() && !c.Current.IsWord() || !c.Absolute); {
	case value.IsWord() && counts && (f.Own >= 0 || f.Insert != nil):
		f.unsupported = "the value is not a number"
	case c.Absolute:
		c.Value = value
	default:
		c.Delta = value.Sub(c.Current)
	}
	return c
}

// keyHash spreads rows evenly, whatever the type and the collation of their key.
func keyHash(s *plan.Source) expr {
	return sqlf("CRC32(CONCAT(%))", commas(each("CAST(% AS BINARY)", keyColumns(s))))
}
