package evidence

import (
	"slices"
	"sync"
	"time"

	"stockgate/internal/common/collect"
	"stockgate/internal/common/number"
	"stockgate/rules"
)

// keptReads bounds those of one row. A read joins an equal one among the last joinedReads.
const keptReads, joinedReads = 2048, 8

// Read is a value that a client has seen of a row.
type Read struct {
	Client *Client
	// Conn is nil unless the client is Trusted or Suspected.
	Conn   *Conn
	Value  number.Number
	Others rules.Others
	// Count is how many writes may still come from it. It is 0 for a value that a pool has written.
	Count int
	At    time.Time
}

// Open is false once the read's connection is known to have closed.
func (r *Read) Open() bool { return r.Conn == nil || !r.Conn.Closed.Load() }

// row is what all connections have lately done with one protected row.
type row struct {
	rules.RowRead
	// reads is in order of age.
	reads []Read
	// changedAt is when a write last moved the row, and refilledAt when one that was no take did.
	changedAt, refilledAt time.Time
	refilledBy, usedBy    *Conn
	// takenFrom is the value that purchases have lately moved it furthest from.
	takenFrom Read
	// told is the period for which the store has the value that the row was taken from.
	told int64
}

// forget turns the row's reads into hidden ones, so that a pool's write from them does not look blind.
func (r *row) forget() bool {
	for _, read := range r.reads {
		if read.Count > 0 && read.At.After(read.Client.hiddenAt.get()) {
			read.Client.hiddenAt.set(read.At)
		}
	}
	return true
}

// lock returns a row with its mutex held.
func (c *Client) lock(of rules.RowRead) (*row, *sync.Mutex) {
	r, mu := c.evidence.rows.Lock(of.Row)
	r.Rule, r.Row = of.Rule, of.Row
	return r, mu
}

// Saw notes a value that the app is about to see, with the count of writes that may come from it.
func (w Witness) Saw(seen rules.RowRead, count int) {
	read := Read{Client: w.Client, Value: seen.Value, Count: count, At: time.Now()}
	style := w.Style(seen.Rule)
	if style == Trusted || style == Suspected {
		read.Conn = w.Conn
	}
	if style.IsPool() {
		read.Others = seen.Others
		w.readAt.set(read.At)
	}
	r, mu := w.lock(seen)
	r.usedBy = w.Conn
	r.add(read)
	mu.Unlock()
	w.announce(seen.Rule)
}

func (r *row) add(read Read) {
	for i := max(len(r.reads)-joinedReads, 0); i < len(r.reads); i++ {
		old := &r.reads[i]
		renews := read.Count == 0 && old.Count > 0 // a written value must not make an old read look fresh
		if old.Client == read.Client && old.Value == read.Value && (old.Conn == read.Conn || !old.Open()) && !renews {
			read.Count, read.Others = read.Count+old.Count, read.Others.Over(old.Others)
			r.reads = slices.Delete(r.reads, i, i+1)
			break
		}
	}
	if len(r.reads) > 0 && len(r.reads) == cap(r.reads) || len(r.reads) == keptReads {
		r.prune()
	}
	r.reads = append(r.reads, read)
}

// prune drops the reads that are old, and thins out the older half if there are too many. The oldest
// stays for the Horizon, since a write that is no take from that is a take from none of them.
func (r *row) prune() {
	i, crowded, now := -1, len(r.reads) == keptReads, time.Now()
	r.reads = slices.DeleteFunc(r.reads, func(read Read) bool {
		i++
		if i == 0 && read.Count > 0 {
			return now.Sub(read.At) > Horizon
		}
		return now.Sub(read.At) > lifeOf(r.Rule) || crowded && i < keptReads/2 && (i%2 == 1 || read.Count == 0)
	})
}

// lifeOf is how long a value that a row has held is kept in mind.
func lifeOf(rule *rules.Rule) time.Duration { return max(rule.Remember, time.Minute) }

// View is a row as one connection finds it. It is valid only during Examine.
type View struct {
	Witness
	Style Style
	// Reads has those of all clients, the oldest first.
	Reads []Read
	// TakenFrom is the value that purchases have lately moved the row furthest from, and ChangedAt when a write last moved it.
	TakenFrom Read
	ChangedAt time.Time
	// Alone is set if no other connection has used the row since this one last did.
	Alone bool
	// Unfamiliar is set if the account's purchases are known, and none has had the write's SQL.
	Unfamiliar bool
	// RefilledAt is when another connection last gave units back, or set the value without a read.
	RefilledAt time.Time
	// ReadAt and HiddenAt are the times of the client's latest read of the column, and of its latest hidden one.
	ReadAt, HiddenAt time.Time
}

// Unused returns the account's reads that no write has used up.
func (v *View) Unused() []Read {
	return collect.Where(v.Reads, func(read Read) bool {
		return read.Client.account == v.account && read.Count != 0 && time.Since(read.At) <= Horizon
	})
}

// Use is what a write does to its client's reads.
type Use struct {
	// Values has one for each read that it uses up.
	Values []number.Number
	// Deletes is set if it removes the row, perhaps to insert it again.
	Deletes bool
}

// Examine shows judge a row, and uses up the reads that it names before any other write can.
func (w Witness) Examine(of rules.RowRead, shape string, judge func(*View) Use) {
	shapes := *w.account.shapes.Load()
	r, mu := w.lock(of)
	defer mu.Unlock()
	view := &View{Witness: w, Style: w.Style(of.Rule), Reads: r.reads, TakenFrom: r.takenFrom, ChangedAt: r.changedAt, Alone: r.usedBy == w.Conn,
		Unfamiliar: shapes != nil && lacks(shapes, shape), ReadAt: w.readAt.get(), HiddenAt: w.hiddenAt.get()}
	if r.refilledBy != w.Conn {
		view.RefilledAt = r.refilledAt
	}
	use := judge(view)
	for _, value := range use.Values {
		r.use(w, value)
	}
	if use.Deletes {
		r.changedAt = time.Now()
	}
}

// Use uses up one of the client's reads of a value, if there is one.
func (w Witness) Use(of rules.RowRead, value number.Number) {
	r, mu := w.lock(of)
	defer mu.Unlock()
	r.use(w, value)
}

// use prefers a read by the connection itself.
func (r *row) use(w Witness, value number.Number) {
	used := -1
	for i := range slices.Backward(r.reads) {
		if read := &r.reads[i]; read.Value == value && read.Client == w.Client && read.Count > 0 && read.Open() {
			used = i
			if read.Conn == nil || read.Conn == w.Conn {
				break
			}
		}
	}
	if used < 0 {
		return
	}
	r.reads[used].Count--
	if r.reads[used].Count == 0 {
		r.reads = slices.Delete(r.reads, used, used+1)
	}
}
