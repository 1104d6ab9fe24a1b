package request

import (
	"slices"
	"time"

	"stockgate/internal/common/collect"
	"stockgate/rules"
)

// A basket has at most basketLines, and at most basketHolds of the rule's hold lie between its first read and its last.
const basketLines, basketHolds = 64, 2

// purchase is what has happened since the connection last took from a row.
type purchase struct {
	// lines has the reads that an order may come from, the latest last.
	lines []line
	// refused is set while the one line is that for which an order was refused. A retry must meet it again.
	refused bool
	// stamp is that of the latest read or take, and savedAt the time of an INSERT after a read.
	stamp   stamp
	savedAt time.Time
	// taken has the hashes of the rows that the request takenIn has taken from last.
	taken   []uint64
	takenIn uint64
}

type line struct {
	rules.RowRead
	at    time.Time
	stamp stamp
}

// Saw notes a row that the app may go on to buy. That is any row but a listing's.
func (l *Log) Saw(read rules.RowRead) {
	p, now := &l.purchase, time.Now()
	p.lines = slices.DeleteFunc(p.lines, func(old line) bool {
		return p.refused || old.Row == read.Row || now.Sub(old.at) > basketHolds*old.Rule.Hold
	})
	// Nothing may be left because of its own take, and the order for that may be yet to come.
	read.ByKey = read.ByKey && (p.takenIn != l.current.request || !slices.Contains(p.taken, read.Row.Hash()))
	read.Others, p.refused, p.stamp = nil, false, l.stamp()
	p.lines = collect.Latest(p.lines, line{read, now, p.stamp}, basketLines)
}

// Basket returns the reads of a column that an order comes from: those of its own request or, if that has made none, of the latest
// before it. If a ping has come between, the app may ping before every statement, so pings part none of them.
// In a pool only the transaction's own count.
func (l *Log) Basket(counter string, inPool bool) []rules.RowRead {
	var own, before []rules.RowRead
	lines := l.purchase.lines
	for _, line := range lines {
		switch {
		case line.Row.Counter != counter || time.Since(line.at) > line.Rule.Remember, inPool && line.stamp.transaction != l.current.transaction:
		case l.isCurrent(line.stamp):
			own = append(own, line.RowRead)
		case line.stamp.request == lines[len(lines)-1].stamp.request:
			before = append(before, line.RowRead)
		case l.pinged:
			line.ByKey = false // it may as well be another request's
			before = append(before, line.RowRead)
		}
	}
	if own != nil {
		return own
	}
	return before
}

// OrderRefused leaves only the row for which that was.
func (l *Log) OrderRefused(id rules.Row) {
	p := &l.purchase
	p.lines, p.refused = slices.DeleteFunc(p.lines, func(line line) bool { return line.Row != id }), true
}

// Inserted notes an INSERT into any table. If that was an order, the next needs reads of its own.
func (l *Log) Inserted(order bool) {
	if p := &l.purchase; len(p.lines) > 0 {
		p.savedAt = time.Now()
	}
	if order {
		l.purchase.lines = nil
	}
}

// Took notes a write that moves a protected value. No later order comes from the reads before it.
func (l *Log) Took(id rules.Row) {
	p, hash := &l.purchase, id.Hash()
	taken := slices.DeleteFunc(p.taken, func(other uint64) bool { return other == hash || p.takenIn != l.current.request })
	*p = purchase{lines: p.lines[:0], stamp: l.stamp(), taken: collect.Latest(taken, hash, basketLines), takenIn: l.current.request}
}

// Progress reports whether the request that last used a protected row is still under way,
// and when it saved a row that its take has yet to follow.
func (l *Log) Progress() (underWay bool, savedAt time.Time) {
	return l.isCurrent(l.purchase.stamp) && !l.hasPaused(), l.purchase.savedAt
}
