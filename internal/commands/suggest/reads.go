package suggest

import (
	"hash/maphash"
	"slices"
	"strings"
	"time"

	"stockgate/rules/schema"
)

const (
	// remember is how long a read may lead to a write, as in a rule's default.
	remember = time.Minute
	// The latest reads that are kept of a table, for one connection and for all.
	ownReads    = 12
	sharedReads = 128
)

// pin is a column's value in a statement. Only equality matters, so it is a hash.
type pin struct {
	column string
	value  uint64
}

var seed = maphash.MakeSeed()

func hashText(text string) uint64 { return maphash.String(seed, strings.ToLower(text)) }

func (s statement) pins(list []pinned) []pin {
	var pins []pin
	for _, p := range list {
		for _, value := range p.values {
			pins = appendUpTo(pins, maxColumns, pin{p.column.name, hashText(s.text(value))})
		}
	}
	return pins
}

// read is one execution of a selection.
type read struct {
	*selection
	pins       []pin
	connection *connection
	time       time.Time
	// number is that of its statement in the log. Terms has the conditions of a count or a sum.
	number int
	terms  []term
	// usedBy is the number of the statement that this read led to, or 0.
	usedBy int
	// runs has the connection's statement numbers of this read, last, and of those just like it that an INSERT came after.
	runs []int
}

// agreement counts the pinned columns that a row agrees with, and is -1 if it
// contradicts one. A read by another key, or through a join, gives 0.
func (r *read) agreement(row []pin) int {
	agreed := 0
	for _, p := range r.source.pins {
		known, equal := false, false
		for _, field := range row {
			if field.column == p.column.name {
				known, equal = true, equal || slices.Contains(r.pins, field)
			}
		}
		switch {
		case equal:
			agreed++
		case known:
			return -1
		}
	}
	return agreed
}

// reader names a list of reads. With no connection, it is those of all connections.
type reader struct {
	connection *connection
	table      table
}

func (a *analysis) read(c *connection, s statement, selections []*selection) {
	for _, sel := range selections {
		t, ok := c.resolve(sel.table)
		if !ok {
			continue
		}
		f := a.facts(t)
		f.learn(s, sel.source)
		c.request.readAt = setUpTo(c.request.readAt, requestTables, f, c.statements)
		r := &read{selection: sel, pins: s.pins(sel.pins), connection: c, time: a.now, number: a.report.Statements, runs: []int{c.statements}}
		r.pins = slices.Clone(r.pins[:min(len(r.pins), 2*maxInList)])
		if sel.aggregates() {
			r.terms = s.terms(sel.source)
		}
		for _, listed := range sel.listed {
			f.spell(listed)
		}
		a.keep(reader{c, t}, r, ownReads)
		a.keep(reader{nil, t}, r, sharedReads)
	}
}

// keep lets a read replace a connection's earlier one that is just like it,
// so that a loop does not push the others out.
func (a *analysis) keep(who reader, r *read, limit int) {
	list := fetch(a.reads, who)
	i := slices.IndexFunc(*list, func(old *read) bool {
		return old.connection == r.connection && old.selection == r.selection && slices.Equal(old.pins, r.pins)
	})
	if i >= 0 {
		if who.connection != nil {
			r.inherit((*list)[i])
		}
		*list = slices.Delete(*list, i, i+1)
	}
	if len(*list) == limit {
		if who.connection != nil {
			who.connection.keepEarly(who.table, (*list)[0])
		}
		*list = slices.Delete(*list, 0, 1)
	}
	*list = append(*list, r)
}

// inherit keeps the runs of the read that r replaces, since an app may read again between its order and its take.
func (r *read) inherit(old *read) {
	runs := old.runs
	if last := len(runs) - 1; runs[last] > r.connection.inserted {
		runs = runs[:last]
	}
	r.runs = slices.Concat(runs[max(len(runs)-orderTables, 0):], r.runs)
}

// recent returns the reads that may have returned a row, the latest first.
func (a *analysis) recent(who reader, row []pin) []*read {
	list, ok := a.reads.Get(who)
	if !ok {
		return nil
	}
	return a.fitting(*list, row)
}

func (a *analysis) fitting(reads []*read, row []pin) (found []*read) {
	for _, r := range slices.Backward(reads) {
		if a.now.Sub(r.time).Abs() <= remember && r.agreement(row) >= 0 {
			found = append(found, r)
		}
	}
	return found
}

// facts is what the whole log says of a table.
type facts struct {
	table            table
	definition       *schema.Table
	inserts, updates int
	// spelled has the columns that the app reads or saves by name, and starred is set if it reads them all.
	spelled map[string]string
	starred bool
	// amount is the inserted column that is named like a quantity. Initial and insertStamp are what else a new row gets.
	amount      string
	initial     map[string]state
	insertStamp stamp
	// keys has the columns that rows are looked up or joined by.
	keys map[string]bool
	// compared maps a column that is checked against something to its limit, if it has one.
	compared map[string]string
	// followedBy counts, for each other table, the INSERTs that came after a read of this one.
	followedBy map[table]int
}

func (f *facts) spell(c column) {
	if f.spelled == nil {
		f.spelled = map[string]string{}
	}
	if c.name == "*" {
		f.starred = true
	} else if len(f.spelled) < maxColumns {
		f.spelled[c.name] = c.spelled
	}
}

func (f *facts) learn(s statement, src *source) {
	if f.keys == nil {
		f.keys, f.compared = map[string]bool{}, map[string]string{}
	}
	if len(f.keys)+len(f.compared) > maxColumns {
		return
	}
	for _, name := range src.joined {
		f.keys[name] = true
	}
	for _, p := range src.pins {
		// A list of what has sold out looks rows up by their stock.
		if s.text(p.values[0]) != "0" {
			f.keys[p.column.name] = true
		}
	}
	for _, c := range src.compared {
		if f.compared[c.column] == "" {
			f.compared[c.column] = c.limit
		}
	}
}
