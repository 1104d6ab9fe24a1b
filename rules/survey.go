package rules

import (
	"slices"
	"strconv"

	"stockgate/internal/number"
)

const (
	// probedRows is the most rows of one statement that are looked at one by one.
	probedRows = 10_000
	// tuplesPerProbe keeps the UNION that looks for an upsert's rows small.
	tuplesPerProbe = 100
)

var probeLimit = text(" LIMIT " + strconv.Itoa(probedRows+1))

// Survey is one execution of a Write. The caller runs its Probes, fills in a
// Verdict for each of its Changes, and then sends the Guarded statement.
type Survey struct {
	w        *Write
	call     *Call
	findings []*finding
	claims   []*Claims
	ranges   map[*Change]limits
	// alarms maps the number in a guard's error to the refusal that it stands for.
	alarms []*Refusal
}

// finding is what is known of the rows that one target changes.
type finding struct {
	*target
	changes []*Change
	seen    map[Key]bool
	// existing has the tuples that collide with a row.
	existing map[int]bool
	// asks is set when the rows must be probed, and certain when the statement
	// itself pins the one row in changes.
	asks, certain bool
	matched       int
	// unsupported says why no covered row may be written.
	unsupported string
}

// Probe is a SELECT whose rows a survey needs. It runs on the app's connection.
type Probe struct {
	Query Query
	// Learn takes the rows. Fail is called instead if the server rejects the query.
	Learn func([]Cells)
	Fail  func()
}

// Survey starts an execution. It returns nil if the call's values put it outside every rule.
func (w *Write) Survey(call *Call) *Survey {
	s := &Survey{w: w, call: call}
	for _, t := range w.targets {
		if !w.excludes(call, t.src, t.rules) {
			s.findings = append(s.findings, s.begin(t))
		}
	}
	if len(s.findings)+len(w.once) == 0 {
		return nil
	}
	return s
}

func (w *Write) excludes(call *Call, src *source, rules []*compiled) bool {
	if w.update != nil {
		// An assignment could bring the row under a rule.
		enters := slices.ContainsFunc(w.sets, func(a assignment) bool {
			return a.of == src && slices.ContainsFunc(rules, func(r *compiled) bool { return r.where.uses(a.column) })
		})
		return !enters && w.update.conditions.exclude(src, rules, call)
	}
	for tuple := range w.insert.tuples {
		word := w.insert.word(call, tuple)
		if slices.ContainsFunc(rules, func(r *compiled) bool { return !r.excludes(word) }) {
			return false
		}
	}
	return len(w.insert.tuples) > 0 && !w.insert.upsert && !w.insert.replace
}

func (s *Survey) begin(t *target) *finding {
	f := &finding{target: t, unsupported: t.unsupported}
	u, n := s.w.update, s.w.insert
	switch {
	case f.unsupported != "":
	case n != nil && !n.upsert && !n.replace:
	case n != nil && n.listed() && len(n.tuples) <= probedRows:
		f.asks = true
	case u != nil && s.known(f):
	case u != nil && u.effect == "" && len(t.src.table.primary) > 0:
		f.asks = true
	case u != nil && t.value.absolute != nil && !u.ownCheck(t, t.rules[0]):
		if f.unsupported = u.effect; u.effect == "" {
			f.unsupported = "the table has lost its primary key"
		}
	default:
		s.unknownRows(f)
	}
	return f
}

// known fills in the one change of an UPDATE that needs no probe.
func (s *Survey) known(f *finding) bool {
	u, rule := s.w.update, f.rules[0]
	key, pinned := u.conditions.key(f.src, s.call)
	if !pinned || f.filtered() || rule.Mode == Observe {
		return false
	}
	c := &Change{Rule: rule.Rule, Row: Row{f.name, key}, Delta: number.Zero}
	if f.own >= 0 {
		if !f.value.plain {
			return false
		}
		n, ok := s.call.number(f.value.amount)
		if f.value.relative {
			c.Delta = n
		} else {
			c.Absolute, c.Value, c.OwnCheck = true, n, u.ownCheck(f.target, rule)
		}
		if ok && c.OwnCheck {
			pin, _ := u.conditions.pin(f.at())
			if ok = pin.isConstant; ok {
				c.Current, ok = s.call.number(pin.constant)
			}
		}
		if !ok {
			return false
		}
	}
	f.changes, f.certain = []*Change{c}, true
	return true
}

// unknownRows stands one change, with no key, for rows that cannot be listed.
func (s *Survey) unknownRows(f *finding) {
	f.changes, f.existing = nil, nil
	n := s.w.insert
	if f.carrier < 0 && !n.replace {
		return
	}
	absolute := f.value.absolute != nil || n != nil && n.replace
	if u := s.w.update; u != nil && u.ownCheck(f.target, f.rules[0]) {
		absolute = false
	}
	f.changes = []*Change{{Rule: f.strictest(), Row: Row{Counter: f.name}, Absolute: absolute, Restock: n == nil && f.value.uniform}}
}

// Probes returns the queries that find the statement's rows. With lock, those
// of an UPDATE take the row locks that it is about to take, and so see past a snapshot.
func (s *Survey) Probes(lock bool) (probes []Probe) {
	for _, f := range s.findings {
		switch {
		case !f.asks:
		case s.w.update != nil:
			query := sqlf("% SELECT % %", tokens(s.w.update.with), s.probeList(f, 0), s.w.update.rows(nil))
			if lock {
				query = append(query, forUpdate(s.call, []*source{f.src})...)
			}
			probes = append(probes, s.probe(f, query))
		default:
			tuples := make([]int, len(s.w.insert.tuples))
			for i := range tuples {
				tuples[i] = i
			}
			probes = append(probes, s.tupleProbes(f, tuples, "")...)
		}
	}
	return probes
}

// Holds returns the queries, to run after the Probes and inside a transaction,
// that lock the existing rows which the statement itself cannot check. Keys
// that are new are left out, since locking their gaps makes inserts deadlock.
func (s *Survey) Holds() (probes []Probe) {
	for _, f := range s.findings {
		var tuples []int
		for tuple := range f.existing {
			if f.strictest().Mode != Observe && (s.w.insert.replace || !s.plainlyWithinBounds(f, tuple)) {
				tuples = append(tuples, tuple)
			}
		}
		slices.Sort(tuples)
		f.changes = slices.DeleteFunc(f.changes, func(c *Change) bool {
			_, again := slices.BinarySearch(tuples, c.tuple)
			if again {
				delete(f.seen, c.Row.Key)
			}
			return again
		})
		for _, tuple := range tuples {
			delete(f.existing, tuple)
		}
		probes = append(probes, s.tupleProbes(f, tuples, " FOR UPDATE")...)
	}
	return probes
}

func (s *Survey) tupleProbes(f *finding, tuples []int, lock string) (probes []Probe) {
	for chunk := range slices.Chunk(tuples, tuplesPerProbe) {
		var selects []expr
		for _, tuple := range chunk {
			if collides := s.w.insert.collides(s.call, tuple); collides != nil {
				selects = append(selects, sqlf("(SELECT % FROM % WHERE %"+lock+")", s.probeList(f, tuple), tokens(f.src.reference), collides))
			}
		}
		if len(selects) > 0 {
			probes = append(probes, s.probe(f, sqlf("% %", join(" UNION ALL ", selects), unionLimit(selects))))
		}
	}
	return probes
}

// unionLimit overrides the app's sql_select_limit.
func unionLimit(selects []expr) expr {
	if len(selects) == 1 {
		return nil
	}
	return probeLimit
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
	probeKey
)

func (s *Survey) probeList(f *finding, tuple int) expr {
	sets := s.w.setsFor(s.call, tuple)
	after, current := s.w.after(sets), f.src.column(f.column)
	list := make([]expr, probeKey)
	for i := range list {
		list[i] = text("NULL")
	}
	list[probeTuple], list[probeRule], list[probeCurrent] = text(strconv.Itoa(tuple)), f.whichRule(f.src), sqlf("CONCAT(%)", current)
	list[probeValue] = sqlf("CONCAT(%)", f.exact(current.with(after)))
	if n := s.w.insert; n != nil && n.replace {
		list[probeAbsolute] = text("TRUE")
	} else if f.value.absolute != nil {
		list[probeAbsolute] = f.value.absolute.with(s.w.after(sets[:f.own]))
		if n != nil {
			list[probeAbsolute] = list[probeAbsolute].replace(incomingPart, n.row(s.call, tuple))
		}
	}
	// An observed write is not guarded, so what the guard would find is asked here.
	if i := slices.IndexFunc(f.rules, func(r *compiled) bool { return r.Mode == Observe }); i >= 0 {
		rule := f.rules[i]
		if bad := f.outOfBounds(rule, asItIs, after, f.newValues(current.with(after), nil)); bad != nil {
			list[probeCrosses] = sqlf("(%) IS TRUE", bad)
		}
		if rule.min != nil {
			list[probeMin] = rule.min.on(f.src).with(after)
		}
		if rule.max != nil {
			list[probeMax] = rule.max.on(f.src).with(after)
		}
	}
	return join(", ", append(list, f.src.keyColumns()...))
}

func (s *Survey) probe(f *finding, query expr) Probe {
	return Probe{
		Query: s.call.render(query),
		Learn: func(rows []Cells) { s.learn(f, rows) },
		// The statement itself most likely fails the same way, and the app should get that error.
		Fail: func() {
			s.unknownRows(f)
			if f.asks = false; len(f.changes) > 0 && f.changes[0].Absolute {
				f.changes, f.unsupported = nil, "the rows that it writes could not be looked up; the account needs SELECT on the table"
			}
		},
	}
}

func (s *Survey) learn(f *finding, rows []Cells) {
	if !f.asks {
		return
	}
	if f.matched += len(rows); len(rows) > probedRows {
		s.unknownRows(f)
		f.asks = false
		return
	}
	if f.seen == nil {
		f.seen, f.existing = map[Key]bool{}, map[int]bool{}
	}
	for _, row := range rows {
		key, found := f.src.table.key(row[probeKey:])
		tuple, _ := strconv.Atoi(string(row[probeTuple]))
		if found && s.w.insert != nil {
			f.existing[tuple] = true
		}
		rule := f.ruleAt(row[probeRule])
		if !found || rule == nil || f.seen[key] || f.carrier < 0 && !s.w.insert.replace {
			continue
		}
		f.seen[key] = true
		f.changes = append(f.changes, s.change(f, rule, Row{f.name, key}, tuple, row))
	}
	for _, c := range f.changes {
		c.Restock = s.w.update != nil && f.value.uniform && len(f.changes) > 1
	}
}

func (s *Survey) change(f *finding, rule *compiled, row Row, tuple int, cells Cells) *Change {
	c := &Change{Rule: rule.Rule, Row: row, tuple: tuple, Probed: true, Computed: f.value.computed,
		Absolute: string(cells[probeAbsolute]) == "1", Crosses: string(cells[probeCrosses]) == "1"}
	c.OwnCheck = c.Absolute && s.w.update != nil && s.w.update.ownCheck(f.target, rule)
	c.Current, _ = number.Parse(string(cells[probeCurrent]))
	value, isNumber := number.Parse(string(cells[probeValue]))
	switch {
	case !isNumber && f.own >= 0 || !isNumber && s.w.insert != nil:
		f.unsupported = "the value is not a number"
	case c.Absolute:
		c.Value = value
	default:
		c.Delta = value.Sub(c.Current)
	}
	if rule.Mode == Observe {
		if s.ranges == nil {
			s.ranges = map[*Change]limits{}
		}
		low, _ := number.Parse(string(cells[probeMin]))
		high, _ := number.Parse(string(cells[probeMax]))
		s.ranges[c] = limits{low, high}
	}
	return c
}

// Changes returns what the statement does to existing rows.
func (s *Survey) Changes() (changes []*Change) {
	for _, f := range s.findings {
		changes = append(changes, f.changes...)
	}
	return changes
}

// Foresaw reports whether the probes found as many rows as an UPDATE went on to
// match. If not, the Changes are not what it did.
func (s *Survey) Foresaw(matched uint64) bool {
	u := s.w.update
	return u == nil || u.joined || !slices.ContainsFunc(s.findings, func(f *finding) bool { return f.asks && uint64(f.matched) != matched })
}

// Rows identifies the rows of an UPDATE by the text that chooses them; "" for other statements.
func (s *Survey) Rows() string {
	if s.w.update == nil {
		return ""
	}
	q := s.call.render(s.w.update.rows(nil))
	for _, arg := range q.Args {
		q.Text = append(append(q.Text, 0), s.call.Args[arg.Param].Text...)
	}
	return string(q.Text)
}

// Unchecked returns a refusal for each column that the statement may write in
// a way that cannot be checked. Guarded takes care of those that are enforced.
func (s *Survey) Unchecked() (refusals []*Refusal) {
	for _, f := range s.findings {
		if f.unsupported != "" {
			refusals = append(refusals, &Refusal{Rule: f.strictest(), Reason: Unsupported, Cause: f.unsupported})
		}
	}
	return refusals
}

// NewRows is what an INSERT adds under one rule.
type NewRows struct {
	Rule *Rule
	// Row has a key, and Value is set, where the statement spells them for its one row.
	Row   Row
	Value number.Number
	// Crosses is set when a spelled value is outside a bound that is a plain number.
	Crosses bool
}

// NewRows returns an entry for each protected column that the statement may give new rows.
func (s *Survey) NewRows() (added []NewRows) {
	n := s.w.insert
	for _, f := range s.findings {
		if n == nil || n.listed() && len(f.existing) == len(n.tuples) {
			continue
		}
		rule := f.rules[0]
		if i := slices.IndexFunc(f.rules, func(r *compiled) bool { return !r.excludes(n.word(s.call, 0)) }); i > 0 {
			rule = f.rules[i]
		}
		rows := NewRows{Rule: rule.Rule, Row: Row{Counter: f.name}}
		if n.listed() && len(n.tuples) == 1 {
			rows.Value, _ = s.tupleNumber(0, f.column)
			rows.Row.Key = s.tupleKey(0)
			rows.Crosses = rule.limits.crossed(number.Number{}, rows.Value)
		}
		added = append(added, rows)
	}
	return added
}

func (s *Survey) tupleNumber(tuple int, column *Column) (number.Number, bool) {
	span, given := s.w.insert.span(tuple, column)
	if k, ok := constantAt(s.call.Statement, span); given && ok {
		return s.call.number(k)
	}
	return number.Number{}, false
}

func (s *Survey) tupleKey(tuple int) Key {
	var values []string
	for _, column := range s.w.insert.into.table.primary {
		n, ok := s.tupleNumber(tuple, column)
		if !ok || column.Kind != Integer || column.AutoIncrement && n.Sign() == 0 {
			return ""
		}
		values = append(values, n.String())
	}
	return NewKey(values...)
}

// NoMatch returns the refusal, if a rule asks for one, for a guarded take that matched no row.
func (s *Survey) NoMatch() *Refusal {
	u := s.w.update
	for _, f := range s.findings {
		i := slices.IndexFunc(f.rules, func(r *compiled) bool { return r.RefuseZeroRows && r.Mode != Observe })
		if u == nil || i < 0 || f.own < 0 || !s.mayTake(f, f.rules[i]) {
			continue
		}
		if u.ownCheck(f.target, f.rules[i]) {
			return &Refusal{f.rules[i].Rule, Conflict, "the app's own compare-and-set matched no row; read it again and retry", f.only()}
		}
		if slices.Contains(u.guarded, f.at()) {
			return &Refusal{f.rules[i].Rule, Bounds, "the app's own condition matched no row, and zero_rows is refuse", f.only()}
		}
	}
	return nil
}

// mayTake is false for a write that plainly gives stock back.
func (s *Survey) mayTake(f *finding, rule *compiled) bool {
	if !f.value.plain || !f.value.relative {
		return true
	}
	delta, ok := s.call.number(f.value.amount)
	return !ok || delta.Sign()*rule.Direction() >= 0
}

// only returns the finding's change if it has just one.
func (f *finding) only() *Change {
	if len(f.changes) == 1 {
		return f.changes[0]
	}
	return nil
}
