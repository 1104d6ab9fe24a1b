package suggest

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"stockgate/internal/common/collect"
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
	// key is set in a key-value table. Its value is SQL, and empty if it may be private.
	key pin
}

// counter is the evidence on a column that the app assigns numbers to.
// Each int counts writes.
type counter struct {
	spelled string
	example Example
	terms   []pin

	writes, relative int
	// ownRead and otherRead followed a read on the same connection, or only on others.
	ownRead, otherRead int
	// singledOut and locked followed such a read, and alone assigned no other number.
	singledOut, locked, alone int
	// sold had an INSERT nearby, and shared followed another connection's write to the row.
	sold, shared int
	// flags wrote 0 or 1, fractions wrote no integer, and unchanged repeated the row's last value.
	flags, fractions, unchanged int
	down, up                    steps

	// unguarded wrote a new value outside a transaction, after a read. Only for those do step and connections matter.
	unguarded int
	// Of those, own had an unused read on their connection, and fresh had a connection of their own too.
	// Moved had none, on a connection that does read the column, while another had one.
	own, fresh, moved int
}

// steps counts the changes in one direction. Size is NULL unless all had the same.
type steps struct {
	count int
	size  number.Number
}

// rowID names a row of a counter, or a key of a check.
type rowID struct {
	counter *counter
	check   *check
	key     string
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

func (a *analysis) count(w write, as assignment, key, terms []pin, alone bool) {
	id := counterID{table: w.table, column: strings.ToLower(as.column)}
	for _, p := range key {
		if isKeyOf(p.column, as.column) {
			id.key = pin{p.column, publicCode(p.value, isID(p.column))}
		}
	}
	n, c := a.counters.at(id), w.connection
	row := a.rows.at(rowID{counter: n, key: fmt.Sprint(key)})
	readsIt := func(r *read) bool { return r.reads(as.column) }
	own, all := a.recent(reader{c, w.table}, key, readsIt), a.recent(reader{nil, w.table}, key, readsIt)
	reads := own
	if own == nil {
		reads = all
	}
	singling := collect.Where(reads, func(r *read) bool { return r.singlesOut(as.column) })
	// The example is the first write that followed a read of its own connection, if any did.
	if n.writes == 0 || n.ownRead == 0 && own != nil {
		n.spelled, n.example = as.column, Example{Write: as.example, Line: a.line}
		if reads != nil {
			n.example.Read = slices.Concat(singling, reads)[0].shape
		}
	}
	if resaved := row.writer == c && row.last == as.value; reads != nil && as.sign == 0 && !c.inTransaction() && !resaved {
		a.countUnguarded(n, c, own, all)
	}
	n.terms = narrowed(n.terms, terms, n.writes)
	n.writes++
	n.ownRead += oneIf(own != nil)
	n.otherRead += oneIf(own == nil && all != nil)
	n.singledOut += oneIf(singling != nil)
	n.locked += oneIf(slices.ContainsFunc(own, func(r *read) bool { return r.locks }))
	n.alone += oneIf(alone)
	n.shared += oneIf(row.writer != nil && row.writer != c)
	n.countValue(as, row)
	row.writer = c
	c.noteWrite(n)
}

func (a *analysis) countUnguarded(n *counter, c *connection, own, all []*read) {
	now := a.report.Statements
	unused := func(r *read) bool { return r.usedBy == 0 || r.usedBy == now }
	n.unguarded++
	if own != nil && unused(own[0]) {
		own[0].usedBy = now
		n.own++
		n.fresh += oneIf(a.now.Sub(c.opened) <= requestTime && !slices.Contains(c.written, n))
	} else if own != nil && slices.ContainsFunc(all, func(r *read) bool { return r.connection != c && unused(r) }) {
		n.moved++
	}
}

func (n *counter) countValue(as assignment, row *history) {
	n.fractions += oneIf(as.value.Scale() > 0)
	if as.sign != 0 {
		n.relative++
		n.step(as.sign, as.value)
		*row = history{}
		return
	}
	n.flags += oneIf(as.value == number.Zero || as.value == number.Int(1))
	n.unchanged += oneIf(as.value == row.last)
	row.last = as.value
	// Racing buyers repeat values and go back to older ones, so only a new value shows a step.
	if slices.Contains(row.values, as.value) {
		return
	}
	if row.values != nil {
		change := as.value.Sub(row.values[len(row.values)-1])
		if usual, _ := n.lead(); slices.Contains(row.values, as.value.Sub(usual.size)) {
			change = usual.size
		}
		n.step(change.Sign(), change)
	}
	row.values = collect.Latest(row.values, as.value, valuesKept)
}

func (n *counter) step(sign int, size number.Number) {
	st := &n.up
	if sign < 0 {
		st = &n.down
	}
	if st.count > 0 && size != st.size {
		size = number.Null
	}
	*st = steps{st.count + 1, size}
}

// lead returns the changes in the usual direction, and the others.
func (n *counter) lead() (usual, others steps) {
	if n.down.count > n.up.count {
		return n.down, n.up
	}
	return n.up, n.down
}

// noteWrite and noteInsert pair a write with an INSERT before or after it.
func (c *connection) noteWrite(n *counter) {
	if c.statements-c.wrote > nearby {
		c.unsold = nil
	}
	c.wrote, c.written = c.statements, collect.Latest(c.written, n, nearby)
	if c.inserted > 0 && c.statements-c.inserted <= nearby {
		n.sold++
	} else {
		c.unsold = collect.Latest(c.unsold, n, nearby)
	}
}

func (c *connection) noteInsert() {
	for _, n := range c.unsold {
		n.sold += oneIf(c.statements-c.wrote <= nearby)
	}
	c.inserted, c.unsold = c.statements, nil
}
