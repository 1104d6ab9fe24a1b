package engine

import (
	"math"
	"slices"
	"time"

	"github.com/hashicorp/golang-lru/v2/simplelru"

	"stockgate/internal/common/audit"
	"stockgate/lockmgr"
	"stockgate/rules"
)

// A row is ample while its room, counted in takes, is more than a floor plus a multiple of the buyers in
// flight on this proxy. Other proxies' buyers cannot be seen, so the margins are wide when there are any.
const (
	loneFloor, loneMultiple     = 8, 4
	sharedFloor, sharedMultiple = 100, 8
	// Below those margins each proxy still lets in quietReaders without the lease, while there
	// is room for quietFloor takes. The lease's holder leaves room for those of three other proxies.
	quietReaders, quietFloor, quietReserve = 2, 12, 6
)

const (
	rememberedRows = 20_000
	// A row remembers its latest takeWindow takes. One that is more than outlier times their median is no purchase.
	takeWindow, outlier = 16, 8
	// Without step, a take is expected to be at least unknownTake until a row has seen fewTakes.
	unknownTake, fewTakes = 3, 8
)

// row is a protected row in this proxy: what is known of its room, who is in flight on it and who waits.
// Engine.mu guards it.
type row struct {
	rowID
	rule     *rules.Rule
	sections []*section
	queue    []*waiter

	// room is from the latest read, less the takes since. It counts only while known is set.
	room  float64
	known bool
	// changedAt is when a write through this proxy last moved the row, and progressAt when its room last fell.
	changedAt, progressAt time.Time
	takes                 int
	latest                [takeWindow]float64
	largest               float64

	// lease is the store's lock, which covers all this proxy's turns on the row. Leasing is set while it is asked for.
	lease    *lockmgr.Lock
	leasedAt time.Time
	leasing  bool
}

// rowID keeps a total over several rows apart from the row that it is named after.
type rowID struct {
	rules.Row
	isTotal bool
}

func idOf(read rules.RowRead) rowID {
	return rowID{read.Row, read.Total && read.Rule.Policy().Turns == rules.ScarceRows}
}

func (r *row) add(s *section) *section {
	s.row, r.sections = r, append(r.sections, s)
	return s
}

func (r *row) inUse() bool { return len(r.sections)+len(r.queue) > 0 || r.leasing || r.lease != nil }

// learn takes the room from a read that began at asOf. A read that may have missed the latest
// write, or seen one that took has yet to hear of, only lowers it by what those cannot explain.
func (r *row) learn(room float64, asOf time.Time) {
	writing := 0.0
	for _, s := range r.sections {
		if s.pinned {
			writing += r.take()
		}
	}
	switch fresh := asOf.After(r.changedAt); {
	case !r.known && (fresh || r.changedAt.IsZero()): // an old snapshot is better than nothing
		r.room, r.known = room, true
	case r.known && room < r.room-writing:
		r.room, r.progressAt = room+writing, time.Now()
	case r.known && fresh && room > r.room:
		r.room = room
	}
}

// took notes a committed write that used up some room, or with a negative amount gave some back.
func (r *row) took(amount float64) {
	r.room, r.changedAt = r.room-amount, time.Now()
	if amount <= 0 {
		return
	}
	r.latest[r.takes%takeWindow] = amount
	r.takes, r.progressAt = r.takes+1, r.changedAt
	latest := r.latest
	sorted := latest[:min(r.takes, takeWindow)]
	slices.Sort(sorted)
	for _, take := range sorted {
		if take <= outlier*sorted[(len(sorted)-1)/2] {
			r.largest = take
		}
	}
}

// forgetRoom notes a change of unknown size.
func (r *row) forgetRoom() { r.known, r.changedAt = false, time.Now() }

// take is the size of a purchase, as far as it has been seen.
func (r *row) take() float64 {
	switch {
	case !r.rule.Step.IsNull():
		return math.Abs(r.rule.Step.Float())
	case r.takes == 0:
		return 1
	}
	return r.largest
}

// covers reports whether the room is enough for some buyers and one more, with the last unit to spare.
// That is kept for a buyer who reads it as the last, since apps set "out of stock" from that.
func (r *row) covers(buyers int) bool {
	take := r.take()
	if r.rule.Step.IsNull() && r.takes < fewTakes {
		take = max(take, unknownTake)
	}
	return r.known && float64(buyers+1)*take < r.room
}

func (e *Engine) ample(r *row) bool {
	needed := loneFloor + loneMultiple*len(r.sections)
	if !e.locks.get().Alone() {
		needed = sharedFloor + sharedMultiple*len(r.sections)
	}
	return r.known && r.room > float64(needed)*r.take()
}

// quiet reports whether a row is not ample only for fear of other proxies' buyers, and has hardly any here but for own.
// An app that saves its order first, or has not shown yet that it does not, never counts:
// its order would wait for the lease while the row sold out.
func (e *Engine) quiet(r *row, own int) bool {
	orders := &e.counter(r.Counter).orders
	return r.known && len(r.sections)-own < quietReaders && len(r.queue) == 0 && r.lease == nil && !r.leasing && r.room > quietFloor*r.take() &&
		time.Since(r.progressAt) > leaseTurn && r.rule.Orders.Table.Name == "" && (!learnsOrders(r.rule) || orders.bought && orders.learnt.Name == "")
}

func (e *Engine) label(r *row) audit.Room {
	if e.ample(r) {
		return audit.Ample
	}
	return audit.Scarce
}

// roomOf labels a row for the audit log, if its rule goes by room and that is known.
func (e *Engine) roomOf(rule *rules.Rule, at rules.Row) audit.Room {
	if r := e.rows.find(rowID{Row: at}); r != nil && r.known && rule.Policy().Turns == rules.ScarceRows {
		return e.label(r)
	}
	return ""
}

// rowTable has the rows in use, and those that were used last.
type rowTable struct{ lru *simplelru.LRU[rowID, *row] }

func newRowTable() rowTable {
	lru, _ := simplelru.NewLRU[rowID, *row](math.MaxInt, nil) // fails only for a size below 1
	return rowTable{lru}
}

func (t rowTable) find(id rowID) *row {
	r, _ := t.lru.Peek(id)
	return r
}

func (t rowTable) get(read rules.RowRead) *row {
	r, found := t.lru.Get(idOf(read))
	if !found {
		t.makeRoom()
		r = &row{rowID: idOf(read)}
		t.lru.Add(r.rowID, r)
	}
	r.rule = read.Rule
	return r
}

// makeRoom looks at two rows for each new one, so the table shrinks again after a time when many were in use.
func (t rowTable) makeRoom() {
	for range 2 {
		switch id, oldest, _ := t.lru.GetOldest(); {
		case t.lru.Len() < rememberedRows:
		case oldest.inUse():
			t.lru.Get(id)
		default:
			t.lru.Remove(id)
		}
	}
}

func (t rowTable) inUse() []*row {
	return slices.DeleteFunc(t.lru.Values(), func(r *row) bool { return !r.inUse() })
}

// counter is what has been learnt of a protected column as a whole.
type counter struct {
	// slowest is the longest recent time from a read to its write; 0 until there has been one.
	slowest time.Duration
	orders  orderTables
}

func (e *Engine) counter(name string) *counter {
	c := e.counters[name]
	if c == nil {
		c = &counter{}
		e.counters[name] = c
	}
	return c
}

func (c *counter) measure(readToWrite time.Duration) {
	c.slowest = max(readToWrite, c.slowest/20*19, 1)
}

// hold is how long a reader is expected to write: a few times as long as buyers take, within the rule's hold.
func (c *counter) hold(rule *rules.Rule) time.Duration {
	if c.slowest == 0 {
		return longestStall(rule)
	}
	return min(max(4*c.slowest, rule.Hold/4), longestStall(rule))
}

// longestStall leaves time to run the read, so that a page is answered within the rule's hold.
func longestStall(rule *rules.Rule) time.Duration { return rule.Hold / 100 * 85 }
