package monitor

import (
	"slices"
	"strings"
	"time"

	"stockgate/internal/common/audit"
	"stockgate/internal/common/number"
)

const (
	// HistorySeconds is how far back a rule's history goes.
	HistorySeconds = 120
	recentRecords  = 10
	// shownRefusals keeps the refusals from pushing the sections off the screen.
	shownRefusals = 4
	// keptKey is the most bytes that are kept of a state, and of each value in a key.
	keptKey = 200
)

// Tally counts the records of a rule or a row over some time.
type Tally struct {
	Records uint64
	// Sales counts the committed writes that took units, or used a once_per key.
	Sales   uint64
	Refused uint64
	// Harmed counts the observed writes that lost an update, crossed a bound or made a duplicate.
	Harmed uint64
}

func tallyOf(r *audit.Record, taken float64) Tally {
	harm := r.Harm()
	return Tally{Records: 1, Sales: one(taken > 0), Refused: one(r.Kind == audit.Refusal),
		Harmed: one(harm.LostUpdate || harm.CrossedBound || harm.Duplicate)}
}

func (t *Tally) add(more Tally) {
	t.Records += more.Records
	t.Sales += more.Sales
	t.Refused += more.Refused
	t.Harmed += more.Harmed
}

func one(yes bool) uint64 {
	if yes {
		return 1
	}
	return 0
}

// slot is the tally of one period in a ring, which a later period takes over.
type slot struct {
	period int64
	Tally
}

func addTo(ring []slot, period int64, tally Tally) {
	s := &ring[uint64(period)%uint64(len(ring))]
	if s.period != period {
		*s = slot{period: period}
	}
	s.add(tally)
}

// history has a slot for each second, and one for the second that is under way.
type history [HistorySeconds + 1]slot

func (h *history) before(now time.Time) (seconds [HistorySeconds]Tally) {
	first := now.Unix() - HistorySeconds
	for _, s := range h {
		if i := s.period - first; i >= 0 && i < HistorySeconds {
			seconds[i] = s.Tally
		}
	}
	return seconds
}

// recent keeps the latest records.
type recent struct {
	ring  [recentRecords]audit.Record
	count uint64
}

func (q *recent) add(r *audit.Record) {
	kept := &q.ring[q.count%recentRecords]
	*kept = *r
	kept.Key, kept.Read, kept.Wrote = clip(r.Key), clipWord(r.Read), clipWord(r.Wrote)
	q.count++
}

func (q *recent) list(most uint64) []audit.Record {
	records := make([]audit.Record, min(q.count, most))
	for i := range records {
		records[i] = q.ring[(q.count-1-uint64(i))%recentRecords]
	}
	return records
}

func clipWord(n number.Number) number.Number {
	if n.IsWord() {
		return number.Word(clip([]string{n.String()})[0])
	}
	return n
}

// clip shortens a key's long values in a copy, so that the originals can be freed.
func clip(key []string) []string {
	if !slices.ContainsFunc(key, func(value string) bool { return len(value) > keptKey }) {
		return key
	}
	key = slices.Clone(key)
	for i, value := range key {
		if len(value) > keptKey {
			key[i] = strings.ToValidUTF8(value[:keptKey], "") + "…"
		}
	}
	return key
}
