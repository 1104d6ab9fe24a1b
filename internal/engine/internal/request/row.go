package request

import (
	"slices"
	"time"

	"stockgate/internal/common/collect"
	"stockgate/internal/common/number"
	"stockgate/rules"
)

// earlierReads bounds the different values that are kept of one row in one request.
const earlierReads = 16

// Step is the last thing that a connection did with a row.
type Step uint8

// The steps. After Nothing, the app has no value of the row in mind.
const (
	Nothing Step = iota
	PlainRead
	LockingRead
	Set  // it wrote a value
	Move // it wrote a difference
)

// Row is what a connection knows of one protected row.
type Row struct {
	Last Step
	// Value is the latest read, or what the app's own writes have made of it. Before is what it was before the latest of those.
	Value, Before number.Number
	// Left is what the request's own move has left. It is NULL once the app has set a value, or has read Others anew, as an ORM does.
	Left   number.Number
	Others rules.Others
	// At is the time of the latest read. Reads and Writes count those of its request.
	At            time.Time
	Reads, Writes int
	// Conflicted is set from a conflict until the next read.
	Conflicted bool

	stamp stamp
	// earlier has the reads before the latest, since the connection last wrote the row.
	earlier []sighting
}

type sighting struct {
	value number.Number
	stamp stamp
}

// Unused reports whether the connection has read the row and not written it since.
func (r *Row) Unused() bool { return r.Last == PlainRead || r.Last == LockingRead }

// Facts is a Row as it stands for the statement that is under way.
type Facts struct {
	Row
	Column
	// InRequest and InTransaction say that the latest read was in the current one.
	InRequest, InTransaction bool
	// Open is false under autocommit.
	Open bool
	// Earlier has the other values that the request has read, the latest last.
	Earlier []number.Number
}

// Facts returns what the connection knows of a row. In a pool, what it has read outside its transaction was for other requests.
func (l *Log) Facts(id rules.Row, inPool bool) Facts {
	facts := Facts{Column: *l.Column(id.Counter), Open: l.inTransaction()}
	if row, found := l.rows.Peek(id); found {
		facts.Row, facts.InRequest, facts.InTransaction = *row, l.isCurrent(row.stamp), row.stamp.transaction == l.current.transaction
	}
	for _, read := range facts.earlier {
		if read.stamp == l.current || !inPool && l.isCurrent(read.stamp) {
			facts.Earlier = append(facts.Earlier, read.value)
		}
	}
	return facts
}

// Read notes a value that the app is about to see. It returns how many more writes may come from that: none if it is
// the connection's unused read already. But in a pool, each read outside a transaction may be another request's.
func (l *Log) Read(read rules.RowRead, step Step, inPool bool) (writes int) {
	row, now := l.row(read.Row), time.Now()
	if row.stamp.request != l.current.request || row.Conflicted {
		row.Left, row.Reads, row.Writes, row.earlier = number.Null, 0, 0, nil
	} else if row.Unused() && row.Value != read.Value && !read.Rule.LatestBase {
		row.earlier = collect.Latest(slices.Clip(row.earlier), sighting{row.Value, row.stamp}, earlierReads)
	}
	if now.Sub(row.At) > read.Rule.Remember {
		row.Others = nil
	}
	if len(read.Others) > 0 {
		row.Left, row.Others = number.Null, read.Others.Over(row.Others)
	}
	if !row.Unused() || row.Value != read.Value || inPool && row.stamp.transaction != l.current.transaction {
		writes = 1
	}
	row.Last, row.Value, row.At, row.stamp, row.Conflicted = step, read.Value, now, l.stamp(), false
	row.Reads++
	l.hold, l.idleSince, l.Column(read.Row.Counter).ReadAt = read.Rule.Hold, row.At, row.At
	return writes
}

// Wrote moves a row to what the app believes that it now holds, and returns what undoes that. That is nil if it has no value in mind.
func (l *Log) Wrote(c *rules.Change) (undo func()) {
	row, found := l.rows.Peek(c.Row)
	if !found || row.Last == Nothing {
		return nil
	}
	was := *row
	row.Others = c.Written.Over(row.Others)
	switch {
	case c.Verdict.Action == rules.Unchanged, !c.Absolute && c.Delta.Sign() == 0 && !row.Value.IsNull():
	case c.Verdict.Action == rules.Blind:
		*row = Row{}
	case c.Absolute:
		row.become(Set, c.Value)
	default:
		row.become(Move, row.Value.Add(c.Delta))
		row.Left = row.Value
	}
	return func() { *row = was }
}

func (r *Row) become(step Step, value number.Number) {
	r.Last, r.Before, r.Value, r.Left, r.earlier = step, r.Value, value, number.Null, nil
	r.Writes++
}

// Conflict notes that a write to a row was a conflict, so that the app must read it again.
func (l *Log) Conflict(id rules.Row) {
	if row, found := l.rows.Peek(id); found {
		row.Conflicted = true
	}
}
