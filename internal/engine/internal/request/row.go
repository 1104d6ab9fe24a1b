package request

import (
	"slices"
	"time"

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
	// Value is the latest read, or what the app's own writes have made of it. Before is the value from which those began.
	Value, Before number.Number
	Others        rules.Others
	// At is the time of the latest read.
	At time.Time
	// Conflicted is set from a conflict until the next read.
	Conflicted bool

	stamp stamp
	// loaded is the value of the latest read that showed other columns too, or what the app's own writes have made of it.
	loaded sighting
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
	// Earlier has the other values that the request has read, the latest last.
	Earlier []number.Number
	// Loaded is the value in the last object that the request has loaded, or NULL if it has read no other column.
	Loaded number.Number
}

// Facts returns what the connection knows of a row.
func (l *Log) Facts(id rules.Row) Facts {
	facts := Facts{Column: *l.Column(id.Counter)}
	row, found := l.rows.Peek(id)
	if !found {
		return facts
	}
	facts.Row, facts.InRequest, facts.InTransaction = *row, l.isCurrent(row.stamp), row.stamp.transaction == l.now.transaction
	if l.isCurrent(row.loaded.stamp) {
		facts.Loaded = row.loaded.value
	}
	for _, read := range row.earlier {
		if l.isCurrent(read.stamp) {
			facts.Earlier = append(facts.Earlier, read.value)
		}
	}
	return facts
}

// Read notes a value that the app is about to see. Unused is set if the connection has an earlier read of
// the row that no write has used up, and repeat if that was the same value in the same transaction.
func (l *Log) Read(read rules.RowRead, step Step, inTransaction bool, now time.Time) (unused, repeat bool) {
	row, stamp := l.row(read.Row), l.stamp(inTransaction)
	if now.Sub(row.At) > read.Rule.Remember && row.stamp != l.now {
		*row = Row{}
	}
	unused, earlier := row.Unused(), row.earlier
	repeat = unused && row.stamp.transaction == l.now.transaction && row.Value == read.Value
	if row.Conflicted {
		earlier = nil
	} else if unused && row.Value != read.Value {
		earlier = append(slices.Clip(earlier[max(len(earlier)-earlierReads+1, 0):]), sighting{row.Value, row.stamp})
	}
	*row = Row{Last: step, Value: read.Value, Others: read.Others.Over(row.Others), At: now, stamp: stamp, loaded: l.loaded(row, read), earlier: earlier}
	l.hold, l.idleSince, l.Column(read.Row.Counter).ReadAt = read.Rule.Hold, now, now
	return unused, repeat
}

// loaded follows an object through a read. One that shows other columns loads a new object, and one that shows none leaves the old.
func (l *Log) loaded(row *Row, read rules.RowRead) sighting {
	switch {
	case len(read.Others) > 0:
		return sighting{read.Value, l.stamp(false)}
	case row.Conflicted:
		return sighting{}
	}
	return row.loaded
}

// Wrote moves a row to what the app believes that it now holds. Undo, which may be nil, is for a rollback.
func (l *Log) Wrote(c *rules.Change) (undo func()) {
	row, found := l.rows.Peek(c.Row)
	if !found || row.Last == Nothing {
		return nil
	}
	was := *row
	row.Others = c.Written.Over(row.Others)
	switch {
	case c.Verdict.Action == rules.Unchanged, !c.Absolute && c.Delta.Sign() == 0 && !row.Value.IsNull():
		return nil
	case c.Verdict.Action == rules.Blind:
		*row = Row{}
	case c.Absolute:
		row.Last, row.Before, row.Value, row.earlier = Set, row.Value, c.Value, nil
	default:
		if row.Last != Move {
			row.Before = row.Value
		}
		row.Last, row.Value, row.earlier = Move, row.Value.Add(c.Delta), nil
	}
	row.loaded.value = row.Value
	return func() { *row = was }
}

// Conflict notes that a write to a row was a conflict, so that the app must read it again.
func (l *Log) Conflict(id rules.Row) {
	if row, found := l.rows.Peek(id); found {
		row.Conflicted = true
	}
}
