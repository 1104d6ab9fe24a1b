package suggest

import (
	"slices"
	"strings"
	"time"

	"stockgate/internal/common/collect"
	"stockgate/internal/sqlsyntax"
)

const (
	// remember is how long a read may lead to a write, as in a rule's default.
	remember = time.Minute
	// The latest reads that are kept of a table, for one connection and for all.
	ownReads    = 12
	sharedReads = 128
	// narrow is the most columns that a read may return and still be about each of them.
	narrow = 3
)

// read is what one SELECT takes from one table.
type read struct {
	*source
	connection *connection
	time       time.Time
	shape      string
	// number is that of its statement in the log, and usedBy that of the statement that it led to, or 0.
	number, usedBy  int
	returns, summed []string
	// starred is set if it returns all columns, focused if few, and alone if it has no other table.
	starred, focused, alone, locks bool
	// counts is set if it asks only whether, or how many, rows exist, and tallies if it asks how many.
	counts, tallies bool
}

func (r *read) reads(name string) bool {
	return !r.counts && (r.starred || containsFold(r.returns, name)) || containsFold(r.compared, name)
}

// singlesOut reports whether the read is about this column in particular.
func (r *read) singlesOut(name string) bool {
	return r.focused && containsFold(r.returns, name) || containsFold(r.summed, name)
}

// aggregates reports whether the read counts rows or adds up one column.
func (r *read) aggregates() bool { return r.counts || len(r.summed) == 1 }

// key returns the fields of a row that the read asked for.
func (r *read) key(row []pin) []pin {
	return collect.Where(row, func(field pin) bool { return slices.ContainsFunc(r.pins, field.equals) })
}

// reader names a list of reads. With no connection, it is those of all connections.
type reader struct {
	connection *connection
	table      table
}

// read notes what a query takes from each of its tables.
func (a *analysis) read(s statement, q selection) {
	for _, t := range q.Tables {
		r := &read{source: a.source(s, t, q.Query), connection: s.connection, time: a.now, shape: q.shape, number: a.report.Statements,
			focused: len(q.Items) <= narrow, alone: len(q.Tables) == 1, locks: q.Locking}
		if r.source == nil {
			continue
		}
		for _, item := range q.Items[:min(len(q.Items), maxColumns)] {
			r.addItem(item.Expr)
		}
		r.counts = q.inExists || len(q.Items) == 1 && r.summed == nil && (r.tallies || q.Items[0].Op == sqlsyntax.Literal)
		a.keep(reader{s.connection, r.table}, r, ownReads)
		a.keep(reader{nil, r.table}, r, sharedReads)
	}
}

func (r *read) addItem(item *expr) {
	r.starred = r.starred || item.Op == sqlsyntax.Star && (len(item.Path) == 0 || strings.EqualFold(item.Last(), r.alias))
	r.returns = append(r.returns, r.columns(item)...)
	item.Walk(func(e *expr) bool {
		r.tallies = r.tallies || e.Calls("count")
		if e.Calls("sum") {
			r.summed = append(r.summed, r.columns(e)...)
		}
		return true
	})
}

// keep lets a read replace a connection's earlier one that is just like it,
// so that a loop does not push the others out.
func (a *analysis) keep(who reader, r *read, limit int) {
	list := a.reads.at(who)
	*list = collect.Latest(slices.DeleteFunc(*list, func(old *read) bool {
		return old.connection == r.connection && old.shape == r.shape && slices.Equal(old.pins, r.pins)
	}), r, limit)
}

// recent returns the reads that pass a test and may have returned a row, the latest first.
func (a *analysis) recent(who reader, row []pin, test func(*read) bool) []*read {
	found := collect.Where(*a.reads.at(who), func(r *read) bool {
		contradicts := func(field pin) bool { return pinsColumn(r.pins, field.column) && !pinsColumn(r.key(row), field.column) }
		return a.now.Sub(r.time).Abs() <= remember && test(r) && !slices.ContainsFunc(row, contradicts)
	})
	slices.Reverse(found)
	return found
}
