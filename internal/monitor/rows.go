package monitor

import (
	"cmp"
	"hash/maphash"
	"maps"
	"slices"
	"time"

	"stockgate/internal/audit"
	"stockgate/internal/number"
)

const (
	trackedRows = 1024
	shownRows   = 8
	// A row is tallied for the last minute, in periods of ten seconds.
	rowPeriods, rowPeriodSeconds = 6, 10
)

// Turn is a row's holder or its queue, in this proxy and at this moment.
type Turn struct {
	Rule    string
	Key     []string
	Holder  *Holder
	Waiters int
}

// Holder is the connection that has a row's section.
type Holder struct {
	Account, Client string
	Connection      uint32
	Since           time.Time
}

// Row is a row with its last minute. While more than 1,024 rows are in use, the
// tally of one that is not much hotter than the rest can be too low.
type Row struct {
	Turn
	Tally
	// Read is the latest value that an app is known to have read.
	Read number.Number
}

// rowID stands for a rule and a key, of any length.
type rowID uint64

var rowSeed = maphash.MakeSeed()

func idOf(rule string, key []string) rowID {
	id := maphash.String(rowSeed, rule)
	for _, value := range key {
		id = maphash.Comparable(rowSeed, [2]uint64{id, maphash.String(rowSeed, value)})
	}
	return rowID(id)
}

// hotRows finds the frequent rows in bounded memory, by the Misra-Gries method:
// a row that finds the table full takes one from every weight, and rows with
// none left make room. Each record pays for at most one such decrement.
type hotRows map[rowID]*hotRow

type hotRow struct {
	rule    string
	key     []string
	read    number.Number
	weight  uint64
	latest  int64
	periods [rowPeriods]slot
}

func rowPeriod(at time.Time) int64 { return at.Unix() / rowPeriodSeconds }

func (h hotRows) add(r *audit.Record, tally Tally) {
	if len(r.Key) == 0 {
		return
	}
	id, period := idOf(r.Rule, r.Key), rowPeriod(r.Time)
	row := h[id]
	if row == nil {
		if len(h) == trackedRows && !h.makeRoom(period) {
			return
		}
		row = &hotRow{rule: r.Rule, key: clip(r.Key)}
		h[id] = row
	}
	row.weight, row.latest = row.weight+1, period
	if !r.Read.IsNull() {
		row.read = r.Read
	}
	addTo(row.periods[:], period, tally)
}

func (h hotRows) makeRoom(period int64) bool {
	for id, row := range h {
		if row.weight--; row.weight == 0 || row.latest <= period-rowPeriods {
			delete(h, id)
		}
	}
	return len(h) < trackedRows
}

func (h hotRows) list(now time.Time) map[rowID]Row {
	rows, period := make(map[rowID]Row, len(h)), rowPeriod(now)
	for id, hot := range h {
		row := Row{Turn: Turn{Rule: hot.rule, Key: hot.key}, Read: hot.read}
		for _, s := range hot.periods {
			if s.period > period-rowPeriods {
				row.add(s.Tally)
			}
		}
		if row.Records > 0 {
			rows[id] = row
		}
	}
	return rows
}

// hottest ranks a row with a queue above all that have none, since a stuck row makes no records.
func hottest(rows map[rowID]Row, turns []Turn) []Row {
	for _, turn := range turns {
		id := idOf(turn.Rule, turn.Key)
		row := rows[id]
		row.Turn = Turn{turn.Rule, clip(turn.Key), cmp.Or(turn.Holder, row.Holder), turn.Waiters + row.Waiters}
		rows[id] = row
	}
	ranked := slices.SortedFunc(maps.Values(rows), func(a, b Row) int {
		return cmp.Or(cmp.Compare(one(b.Waiters > 0), one(a.Waiters > 0)), cmp.Compare(b.Records, a.Records),
			cmp.Compare(b.Waiters, a.Waiters), cmp.Compare(a.Rule, b.Rule), slices.Compare(a.Key, b.Key))
	})
	return ranked[:min(len(ranked), shownRows)]
}
