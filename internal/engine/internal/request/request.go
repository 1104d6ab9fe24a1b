// Package request keeps the facts of one connection: what it has read and written, and which of that belongs to the
// request that is under way. It does no I/O, and never guesses.
//
// The wire does not mark where one of the app's requests ends, so this is the one definition: at a ping, a reset, a change
// of user, or a pause longer than the rule's hold. A read inside a transaction also ends with that. Some apps ping before
// every statement, and some pause to take a payment, so the latest read of a row outlasts all of these.
package request

import (
	"math"
	"sync/atomic"
	"time"

	"github.com/hashicorp/golang-lru/v2/simplelru"

	"stockgate/rules"
)

const (
	// MostRows bounds the rows that one connection remembers.
	MostRows = 10_000
	// Once all connections together remember allRows, each keeps only fewestRows.
	allRows, fewestRows = 100_000, 64
)

// Log is one connection's facts. It belongs to that connection's goroutine.
type Log struct {
	// remembered counts the rows of all connections.
	remembered    *atomic.Int64
	inTransaction func() bool
	rows          *simplelru.LRU[rules.Row, *Row]
	columns       map[string]*Column

	// current numbers the request and the transaction that are under way.
	current stamp
	// hold is that of the latest read's rule, and idleSince the end of the latest command.
	hold      time.Duration
	idleSince time.Time

	// pinged is false if it was a pause that ended the latest request.
	pinged   bool
	purchase purchase
}

// stamp says when something happened. Its transaction is 0 under autocommit.
type stamp struct{ request, transaction uint64 }

// Column is what a connection has read of a protected column as a whole.
type Column struct {
	// ReadAt is the time of its latest read of any row, and HiddenAt that of the latest whose row is not known, or is no longer.
	// SummedAt counts sums and the like too.
	ReadAt, HiddenAt, SummedAt time.Time
}

// New returns the log of a new connection, whose requests end at a pause of hold until it has read a row. The caller must Clear it at the end.
func New(remembered *atomic.Int64, hold time.Duration, inTransaction func() bool) *Log {
	rows, _ := simplelru.NewLRU[rules.Row, *Row](math.MaxInt, nil) // fails only for a size below 1
	return &Log{remembered: remembered, inTransaction: inTransaction, rows: rows, columns: map[string]*Column{}, current: stamp{1, 1}, hold: hold}
}

// Clear forgets all rows, and gives up the connection's share of the memory.
func (l *Log) Clear() {
	l.remembered.Add(-int64(l.rows.Len()))
	l.rows.Purge()
}

// BeginCommand ends the request if the command does so, or the connection has paused.
func (l *Log) BeginCommand(endsRequest bool) {
	if endsRequest || l.hasPaused() {
		l.current.request++
		l.pinged = endsRequest
	}
}

func (l *Log) hasPaused() bool { return l.hold > 0 && time.Since(l.idleSince) > l.hold }

// Request numbers the one that is under way.
func (l *Log) Request() uint64 { return l.current.request }

// EndCommand starts a pause.
func (l *Log) EndCommand() { l.idleSince = time.Now() }

// EndTransaction puts what has happened inside the transaction in an earlier request.
func (l *Log) EndTransaction() { l.current.transaction++ }

func (l *Log) stamp() stamp {
	if l.inTransaction() {
		return l.current
	}
	return stamp{request: l.current.request}
}

func (l *Log) isCurrent(s stamp) bool {
	return s == l.current || s == stamp{request: l.current.request}
}

// Column returns the facts of a column, by the name of its rules.
func (l *Log) Column(counter string) *Column {
	column := l.columns[counter]
	if column == nil {
		column = &Column{}
		l.columns[counter] = column
	}
	return column
}

// Hide notes a read whose rows are not known. Likely is set if it has probably shown a row's own value.
func (l *Log) Hide(counter string, likely bool) {
	column := l.Column(counter)
	column.SummedAt = time.Now()
	if likely {
		column.HiddenAt = column.SummedAt
	}
}

// row returns a row's facts, and makes room for them if they are new. What is forgotten counts as a hidden read.
func (l *Log) row(id rules.Row) *Row {
	if row, found := l.rows.Get(id); found {
		return row
	}
	for l.rows.Len() >= MostRows || l.rows.Len() >= fewestRows && l.remembered.Load() >= allRows {
		old, row, _ := l.rows.RemoveOldest()
		l.remembered.Add(-1)
		if column := l.Column(old.Counter); row.At.After(column.HiddenAt) {
			column.HiddenAt = row.At
		}
	}
	row := &Row{}
	l.rows.Add(id, row)
	l.remembered.Add(1)
	return row
}
