package monitor

import (
	"cmp"
	"hash/maphash"
	"maps"
	"slices"
	"time"

	"stockgate/internal/common/audit"
	"stockgate/internal/common/number"
	"stockgate/rules"
)

const (
	trackedRows  = 1024
	shownRows    = 8
	shownHolders = 3
	// A row is tallied for the last minute, in periods of ten seconds.
	rowPeriods, rowPeriodSeconds = 6, 10
)

// Turn is one of a row's holders, or its queue, in this proxy and at this moment.
type Turn struct {
	Rule    string
	Key     []string
	Holder  *Holder
	Waiters int
}

// Holder is a connection that has a turn on a row.
type Holder struct {
	Account, Client string
	Connection      uint32
	Since           time.Time
}

// Row is a row with its last minute. While more than 1,024 rows are in use, the
// tally of one that is not much hotter than the rest can be too low.
type Row struct {
	Rule string
	Key  []string
	Tally
	// Read is the latest value that an app is known to have read.
	Read number.Number
	// Room is from the latest record that had one. It is empty outside auto mode.
	Room    audit.Room
	Waiters int
	// Holders has the few that have held the row longest, in that order. MoreHolders counts the rest.
	Holders     []Holder
	MoreHolders int
}

func (r *Row) addHolder(holder Holder) {
	r.Holders = append(r.Holders, holder)
	slices.SortStableFunc(r.Holders, func(a, b Holder) int { return a.Since.Compare(b.Since) })
	if len(r.Holders) > shownHolders {
		r.Holders, r.MoreHolders = r.Holders[:shownHolders], r.MoreHolders+1
	}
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
	room    audit.Room
	weight  uint64
	latest  int64
	periods [rowPeriods]slot
}

func rowPeriod(at time.Time) int64 { return at.Unix() / rowPeriodSeconds }

func (h hotRows) add(r *audit.Record, tally Tally) {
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
		row.read = clipWord(r.Read)
	}
	if r.Room != "" || rules.Mode(r.Mode).Policy().Turns != rules.ScarceRows {
		row.room = r.Room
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
		row := Row{Rule: hot.rule, Key: hot.key, Read: hot.read, Room: hot.room}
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
		row.Rule, row.Key, row.Waiters = turn.Rule, clip(turn.Key), row.Waiters+turn.Waiters
		if turn.Holder != nil {
			row.addHolder(*turn.Holder)
		}
		rows[id] = row
	}
	ranked := slices.SortedFunc(maps.Values(rows), func(a, b Row) int {
		return cmp.Or(cmp.Compare(one(b.Waiters > 0), one(a.Waiters > 0)), cmp.Compare(b.Records, a.Records),
			cmp.Compare(b.Waiters, a.Waiters), cmp.Compare(a.Rule, b.Rule), slices.Compare(a.Key, b.Key))
	})
	return ranked[:min(len(ranked), shownRows)]
}
