package suggest

import (
	"hash/maphash"
	"slices"
	"time"

	"stockgate/internal/common/number"
)

const (
	// nearby is how many statements apart a write and an INSERT of one request may be.
	nearby = 50
	// requestTime is the age up to which a connection may have been opened for one request.
	requestTime = 30 * time.Second
	// valuesKept is how many of a row's values are known again when a stale write repeats them.
	valuesKept = 32
)

type counterID struct {
	table  table
	column string
	// In a key-value table, keyColumn is set, and where too if the key may be printed.
	keyColumn, where string
}

// counter is the evidence on a column that the app assigns numbers to.
// Each int counts writes.
type counter struct {
	spelled string
	example Example
	// exampleScore says how well example shows a read that led to a write.
	exampleScore int

	absolute, relative, textual int
	// ownRead and otherRead followed a read on the same connection, or only on others.
	ownRead, otherRead int
	singledOut, locked int
	// alone assigned no other number.
	alone int
	// sold had an INSERT nearby, and shared followed another connection's write to the row.
	sold, shared int
	// flags wrote 0 or 1, fractions wrote no integer, and unchanged repeated the row's last value.
	flags, fractions, unchanged int
	down, up                    steps
	autocommit                  autocommitWrites
	// ceilings has the columns that came with this one every time, and were never below it.
	ceilings    []string
	hasCeilings bool
	orders      []orderEvidence
	// conditions has the app's own, by how many writes had them. Reservations counts the writes that speak for each.
	conditions   map[term]int
	reservations map[reservation]int
}

// steps counts the changes in one direction.
type steps struct {
	count  int
	size   number.Number
	varied bool
}

func (st *steps) add(size number.Number) {
	st.varied = st.varied || size.IsNull() || st.count > 0 && size != st.size
	st.count, st.size = st.count+1, size
}

// autocommitWrites counts the absolute writes outside transactions that followed a read.
// Only for those do step and connections matter.
type autocommitWrites struct {
	writes int
	// own had an unused read on their connection, and fresh had a connection of their own too.
	own, fresh int
	// moved had none, on a connection that does read the column, while another had one.
	moved int
}

// rowID names a row of a counter, or a key of a check.
type rowID struct {
	counter *counter
	check   *check
	hash    uint64
}

// history is the latest writes to a row.
type history struct {
	writer *connection
	// writtenBy is the number of the latest insert of a key.
	writtenBy int
	last      number.Number
	// values has the distinct ones, in the order of their first writes.
	values []number.Number
}

func hashPins(pins []pin) (hash uint64) {
	for _, p := range pins {
		hash += maphash.Comparable(seed, p)
	}
	return hash
}

// event is a write in its setting.
type event struct {
	*write
	connection *connection
	key        uint64
	// own and all are the reads that may have returned the row, on this connection and on any.
	own, all []*read
	// early has older ones on this connection, which only the search for an orders table needs.
	early   []*read
	numbers int
}

func (a *analysis) assign(c *connection, s statement, shape *write, t table) {
	w := new(*shape)
	w.assignments = s.evaluate(shape)
	// A compare-and-set pins what it assigns, which is no part of the row's name.
	lookup := *w.source
	lookup.pins = slices.DeleteFunc(slices.Clone(w.pins), func(p pinned) bool { return w.assigns(p.column.name) })
	if w.inserted == nil {
		a.facts(t).learn(s, &lookup)
	}
	row := s.pins(lookup.pins)
	e := event{write: w, connection: c, key: hashPins(row)}
	e.own, e.all = a.recent(reader{c, t}, row), a.recent(reader{nil, t}, row)
	e.early = a.fitting(c.request.early[t], row)
	for _, as := range w.assignments {
		if as.form >= absolute {
			e.numbers++
			a.facts(t).spell(as.column)
		}
	}
	for _, as := range w.assignments {
		id := counterFor(s, w, t, as.column)
		switch {
		case as.form == textual:
			if n, ok := a.counters.Peek(id); ok {
				n.textual++
			}
		case as.form != opaque && !isVersion(s, w, as):
			n := fetch(a.counters, id)
			a.count(n, s, e, as)
			a.followTake(n, s, e, as, t)
		}
	}
}

func counterFor(s statement, w *write, t table, value column) counterID {
	id := counterID{table: t, column: value.name}
	if !isValueColumn(value.spelled) {
		return id
	}
	for _, p := range w.pins {
		if len(p.values) == 1 && isKeyColumn(p.column.spelled, value.spelled) {
			id.keyColumn, id.where = p.column.name, keyCondition(p.column.spelled, s.text(p.values[0]))
		}
	}
	return id
}

// isVersion reports whether the WHERE pins the column and the write raises it, as
// with an app's own version column or a state.
func isVersion(s statement, w *write, as assignment) bool {
	return slices.ContainsFunc(w.pins, func(p pinned) bool {
		return p.column.name == as.column.name && (as.sign > 0 || as.form == absolute && as.value.Cmp(quantity(s.text(p.values[0]))) >= 0)
	})
}

func (a *analysis) count(n *counter, s statement, e event, as assignment) {
	row := fetch(a.rows, rowID{counter: n, hash: e.key})
	n.spelled = as.column.spelled
	base := a.countReads(n, e, as, row)
	if score := base.exampleScore(e.connection, as.column.name); score > n.exampleScore {
		n.example, n.exampleScore = Example{Write: s.writeShape(e.write, as), Line: a.line}, score
		if base != nil {
			n.example.Read = base.shape
		}
	}
	for _, condition := range s.ownConditions(e.write) {
		n.conditions = setUpTo(n.conditions, maxPins, condition, n.conditions[condition]+1)
	}
	n.countValue(as, row)
	n.countOrders(e, as.column.name)
	n.narrowCeilings(e, as, base)
	n.alone += oneIf(e.numbers == 1)
	n.shared += oneIf(row.writer != nil && row.writer != e.connection)
	row.writer = e.connection
	e.connection.noteWrite(n)
}

func (r *read) exampleScore(writer *connection, name string) int {
	if r == nil {
		return 1
	}
	return 2 + oneIf(r.singlesOut(name)) + 2*oneIf(r.connection == writer)
}

// countReads returns the read that most likely led to the write, if any.
func (a *analysis) countReads(n *counter, e event, as assignment, row *history) *read {
	name, c := as.column.name, e.connection
	irrelevant := func(r *read) bool { return !r.reads(name) }
	own, all := slices.DeleteFunc(slices.Clone(e.own), irrelevant), slices.DeleteFunc(slices.Clone(e.all), irrelevant)
	reads := own
	if len(own) == 0 {
		reads = all
	}
	if len(reads) == 0 {
		return nil
	}
	n.ownRead += oneIf(len(own) > 0)
	n.otherRead += oneIf(len(own) == 0)
	n.locked += oneIf(slices.ContainsFunc(own, func(r *read) bool { return r.locks }))
	if resaved := row.writer == c && row.last == as.value; as.form == absolute && !c.inTransaction() && !resaved {
		a.countAutocommit(&n.autocommit, c, own, all)
	}
	if i := slices.IndexFunc(reads, func(r *read) bool { return r.singlesOut(name) }); i >= 0 {
		n.singledOut++
		return reads[i]
	}
	return reads[0]
}

func (a *analysis) countAutocommit(h *autocommitWrites, c *connection, own, all []*read) {
	now := a.report.Statements
	unused := func(r *read) bool { return r.usedBy == 0 || r.usedBy == now }
	h.writes++
	if len(own) > 0 && unused(own[0]) {
		own[0].usedBy = now
		h.own++
		h.fresh += oneIf(a.now.Sub(c.opened) <= requestTime && !slices.Contains(c.counted, h))
		c.counted = appendUpTo(c.counted, nearby, h)
		return
	}
	h.moved += oneIf(len(own) > 0 && slices.ContainsFunc(all, func(r *read) bool { return r.connection != c && unused(r) }))
}

func (n *counter) countValue(as assignment, row *history) {
	n.fractions += oneIf(as.value.Scale() > 0)
	if as.form == relative {
		n.relative++
		n.step(as.sign, as.value)
		row.last, row.values = number.Number{}, nil
		return
	}
	n.absolute++
	if as.value.IsNull() {
		return
	}
	n.flags += oneIf(as.value == number.Zero || as.value == number.Int(1))
	n.unchanged += oneIf(as.value == row.last)
	row.last = as.value
	// Racing buyers repeat values and go back to older ones, so only a new value shows a step.
	if slices.Contains(row.values, as.value) {
		return
	}
	if len(row.values) > 0 {
		change := as.value.Sub(row.values[len(row.values)-1])
		if usual, _ := n.lead(); !usual.varied && !usual.size.IsNull() && slices.Contains(row.values, as.value.Sub(usual.size)) {
			change = usual.size
		}
		n.step(change.Sign(), change)
	}
	if len(row.values) == valuesKept {
		row.values = slices.Delete(row.values, 0, 1)
	}
	row.values = append(row.values, as.value)
}

func (n *counter) step(sign int, size number.Number) {
	if sign < 0 {
		n.down.add(size)
	} else {
		n.up.add(size)
	}
}

// narrowCeilings looks at the numbers saved with this one, or else at the few columns read with it.
func (n *counter) narrowCeilings(e event, as assignment, base *read) {
	var found []string
	switch {
	case as.form == absolute && e.numbers > 1:
		for _, other := range e.assignments {
			above := other.value.Cmp(as.value) > 0 || n.hasCeilings && other.value == as.value
			if other.form == absolute && other.value.Scale() == 0 && above {
				found = append(found, other.column.name)
			}
		}
	case base != nil && base.singlesOut(as.column.name):
		found = slices.Clone(base.returns)
	default:
		return
	}
	n.ceilings = slices.DeleteFunc(found, func(name string) bool {
		return name == as.column.name || name == "*" || n.hasCeilings && !slices.Contains(n.ceilings, name)
	})
	n.hasCeilings = true
}

// noteWrite and noteInsert pair a write with an INSERT before or after it.
func (c *connection) noteWrite(n *counter) {
	if c.statements-c.wrote > nearby {
		c.unsold = nil
	}
	c.wrote = c.statements
	if c.inserted > 0 && c.statements-c.inserted <= nearby {
		n.sold++
	} else {
		c.unsold = appendUpTo(c.unsold, nearby, n)
	}
}

func (c *connection) noteInsert() {
	for _, n := range c.unsold {
		n.sold += oneIf(c.statements-c.wrote <= nearby)
	}
	c.inserted, c.unsold = c.statements, nil
}

func oneIf(condition bool) int {
	if condition {
		return 1
	}
	return 0
}
