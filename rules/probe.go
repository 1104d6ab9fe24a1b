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
	// Learn takes the rows. Fail is called instead if the server rejects the query.
	Learn func([]Cells)
	Fail  func()
}

// Probes returns the queries that find the statement's rows. With lock, those
// of an UPDATE take the row locks that it is about to take, and so see past a snapshot.
func (s *Execution) Probes(lock bool) (probes []Probe) {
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

// noteRepeats makes the change of a row that several tuples write stand for all of them.
func (f *finding) noteRepeats() {
	for _, c := range f.changes {
		if absolute, repeated := f.repeated[c.Row.Key]; repeated {
			c.repeated, c.Absolute, c.Delta = true, c.Absolute || absolute, number.Number{}
		}
	}
}

// Holds returns the queries, to run after the Probes and inside a transaction,
// that lock the existing rows which the statement itself cannot check. Keys
// that are new are left out, since locking their gaps makes inserts deadlock.
func (s *Execution) Holds() (probes []Probe) {
	for _, f := range s.findings {
		var tuples []int
		for tuple := range f.existing {
			if f.strictest().Enforced() && (s.w.insert.replace || !s.plainlyWithinBounds(f, tuple)) {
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

func (s *Execution) tupleProbes(f *finding, tuples []int, lock string) (probes []Probe) {
	for chunk := range slices.Chunk(tuples, s.call.perProbe()) {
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
	probeRekeyed
	probeKey
)

func (s *Execution) probeList(f *finding, tuple int) expr {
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
	if f.rekeys {
		key := join(", ", f.src.keyColumns())
		list[probeRekeyed] = sqlf("NOT ((%) <=> (%))", key, key.with(after))
	}
	// An observed write is not guarded, so what the guard would find is asked here.
	if i := slices.IndexFunc(f.rules, func(r *compiled) bool { return !r.Enforced() }); i >= 0 {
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

func (s *Execution) probe(f *finding, query expr) Probe {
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

func (s *Execution) learn(f *finding, rows []Cells) {
	if !f.asks {
		return
	}
	if f.matched += len(rows); len(rows) > probedRows {
		s.unknownRows(f)
		f.asks = false
		return
	}
	if f.seen == nil {
		f.seen, f.repeated, f.existing = map[Key]bool{}, map[Key]bool{}, map[int]bool{}
	}
	for _, row := range rows {
		key, found := f.src.table.key(row[probeKey:])
		tuple, _ := strconv.Atoi(string(row[probeTuple]))
		if found && s.w.insert != nil {
			f.existing[tuple] = true
		}
		rule := f.ruleAt(row[probeRule])
		if !found || rule == nil || f.carrier < 0 && !s.w.insert.replace {
			continue
		}
		if !f.seen[key] {
			f.seen[key] = true
			f.changes = append(f.changes, s.change(f, rule, Row{f.name, key}, tuple, row))
		} else if s.w.insert != nil { // an UPDATE writes a row once, however often it joins
			f.repeated[key] = f.repeated[key] || string(row[probeAbsolute]) == "1"
		}
	}
	if s.w.update != nil && f.value.uniform && len(f.changes) > 1 {
		for _, c := range f.changes {
			c.Restock = true
		}
	}
}

func (s *Execution) change(f *finding, rule *compiled, row Row, tuple int, cells Cells) *Change {
	c := &Change{Rule: rule.Rule, Row: row, tuple: tuple, Probed: true, Computed: f.value.computed,
		Absolute: string(cells[probeAbsolute]) == "1", Crosses: string(cells[probeCrosses]) == "1",
		rekeyed: string(cells[probeRekeyed]) == "1"}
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
	if !rule.Enforced() {
		if s.ranges == nil {
			s.ranges = map[*Change]limits{}
		}
		low, _ := number.Parse(string(cells[probeMin]))
		high, _ := number.Parse(string(cells[probeMax]))
		s.ranges[c] = limits{low, high}
	}
	return c
}
