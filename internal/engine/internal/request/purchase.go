package request

import (
	"slices"
	"time"

	"stockgate/rules"
)

const (
	basketLines = 64
	// basketHolds is how many of the rule's holds may lie between the first and the last read of one basket.
	basketHolds = 2
)

// basket has the reads that an order may come from, the latest last.
type basket struct {
	lines []line
	// refused is set while the one line is that for which an order was refused. A retry must meet it again.
	refused bool
}

type line struct {
	read  rules.RowRead
	at    time.Time
	stamp stamp
}

// progress is how far the connection has come with a purchase.
type progress struct {
	// stamp is that of the latest protected read or take.
	stamp stamp
	// unbought is set from a read until the next take, and savedAt is the time of an INSERT between them.
	unbought bool
	savedAt  time.Time
}

// Saw notes a row that the app may go on to buy. That is any row but a listing's.
func (l *Log) Saw(read rules.RowRead, inTransaction bool, now time.Time) {
	stamp, b := l.stamp(inTransaction), &l.basket
	l.progress.stamp, l.progress.unbought = stamp, true
	if !read.Rule.Claims() {
		return
	}
	b.lines = slices.DeleteFunc(b.lines, func(old line) bool {
		return b.refused || old.read.Row == read.Row || now.Sub(old.at) > basketHolds*old.read.Rule.Hold
	})
	read.Others, b.refused = nil, false
	b.lines = append(b.lines[max(len(b.lines)-basketLines+1, 0):], line{read, now, stamp})
}

// Basket returns the reads that an order comes from: those of its own request or, if that has made none, the latest before it.
func (l *Log) Basket(now time.Time) (reads []rules.RowRead) {
	ownRequest := slices.ContainsFunc(l.basket.lines, func(line line) bool { return l.isCurrent(line.stamp) })
	for _, line := range l.basket.lines {
		if l.isCurrent(line.stamp) == ownRequest && now.Sub(line.at) <= line.read.Rule.Remember {
			reads = append(reads, line.read)
		}
	}
	return reads
}

// OrderRefused leaves only the row for which that was.
func (l *Log) OrderRefused(id rules.Row) {
	l.basket = basket{slices.DeleteFunc(l.basket.lines, func(line line) bool { return line.read.Row != id }), true}
}

// Inserted notes an INSERT into any table.
func (l *Log) Inserted(now time.Time) {
	if l.progress.unbought {
		l.progress.savedAt = now
	}
}

// Took notes a write that moves a protected value. No later order comes from the reads before it.
func (l *Log) Took(inTransaction bool) {
	l.basket, l.progress = basket{lines: l.basket.lines[:0]}, progress{stamp: l.stamp(inTransaction)}
}

// Progress reports whether the request that last used a protected row is still under way,
// and when it saved a row that its take has yet to follow.
func (l *Log) Progress(now time.Time) (underWay bool, savedAt time.Time) {
	return l.isCurrent(l.progress.stamp) && now.Sub(l.idleSince) <= l.hold, l.progress.savedAt
}
