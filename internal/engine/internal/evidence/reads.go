package evidence

import (
	"slices"
	"time"

	"stockgate/internal/common/number"
	"stockgate/rules"
)

const (
	// keptReads bounds those of one client and row. A read joins an equal one among the last joinedReads.
	keptReads, joinedReads = 2048, 8
)

// Read is a value that a client has seen of a row.
type Read struct {
	// Conn is nil in a pool that is known to be one.
	Conn   *Conn
	Value  number.Number
	Others rules.Others
	// Count is how many writes may still come from it. It is 0 for a value that the client has written.
	Count int
	At    time.Time
}

// Open is false once the read's connection has closed.
func (r *Read) Open() bool { return r.Conn == nil || !r.Conn.closed.Load() }

// reads is what one client has lately seen of one row, the oldest first.
type reads struct {
	client *Client
	list   []Read
	// refused counts the writes that were refused without using up a read, since it is not known which.
	refused int
}

func (w Witness) owner(style Style) *Conn {
	if style == Pooled {
		return nil
	}
	return w.Conn
}

// reads returns the client's, less those that are too old.
func (r *row) reads(w Witness, rule *rules.Rule, now time.Time) *reads {
	life := rule.Remember
	if w.Style(rule, now) != Pooled {
		life = min(life, Suspicion)
	}
	i := slices.IndexFunc(r.pools, func(s *reads) bool { return s.client == w.Client })
	if i < 0 {
		r.pools = slices.DeleteFunc(r.pools, func(s *reads) bool { return len(s.list) == 0 || now.Sub(s.list[len(s.list)-1].At) > rule.Remember })
		i, r.pools = len(r.pools), append(r.pools, &reads{client: w.Client})
	}
	s := r.pools[i]
	for len(s.list) > 0 && now.Sub(s.list[0].At) > life {
		s.refused, s.list = max(s.refused-s.list[0].Count, 0), s.list[1:]
	}
	return s
}

func (s *reads) add(read Read) {
	for i := max(len(s.list)-joinedReads, 0); i < len(s.list); i++ {
		if old := s.list[i]; old.Value == read.Value && old.Conn == read.Conn {
			read.Count, read.Others = read.Count+old.Count, read.Others.Over(old.Others)
			s.list = slices.Delete(s.list, i, i+1)
			break
		}
	}
	if len(s.list) == keptReads { // the older half goes, but for its latest unused reads
		unused := slices.DeleteFunc(slices.Clone(s.list[:keptReads/2]), func(r Read) bool { return r.Count == 0 })
		s.list = append(unused[max(len(unused)-keptReads/4, 0):], s.list[keptReads/2:]...)
	}
	s.list = append(s.list, read)
}

// View is a row as one connection finds it. It is valid only during Examine.
type View struct {
	Style Style
	Conn  *Conn
	// Reads has its client's, the oldest first.
	Reads []Read
	// Alone is set if no other connection has used the row since this one last did.
	Alone bool
	// Unfamiliar is set if the account's purchases are known, and none has had the write's SQL.
	Unfamiliar bool
	// RefilledAt is when another connection last gave units back, or set the value without a read.
	RefilledAt time.Time
	// ReadAt and HiddenAt are the times of the client's latest read of the column, and of its latest hidden one.
	ReadAt, HiddenAt time.Time
}

// Use is what a write does to its client's reads.
type Use struct {
	// Values has one for each read that it uses up.
	Values []number.Number
	// Unknown is set for a refused write that comes from one of the reads.
	Unknown bool
}

// Examine shows judge a row, and uses up the reads that it names, before any other write can.
func (w Witness) Examine(c *rules.Change, shape string, now time.Time, judge func(View) Use) {
	view := View{Style: w.Style(c.Rule, now), Conn: w.Conn, Unfamiliar: w.account.isUnfamiliar(shape), ReadAt: w.readAt.get(), HiddenAt: w.hiddenAt.get()}
	r, mu := w.evidence.rows.Lock(c.Row)
	defer mu.Unlock()
	s := r.reads(w, c.Rule, now)
	view.Reads, view.Alone = s.list, r.usedBy == w.Conn
	if r.refilledBy != w.Conn {
		view.RefilledAt = r.refilledAt
	}
	use := judge(view)
	for _, value := range use.Values {
		s.use(value, w.Conn)
	}
	if use.Unknown {
		s.refuseOne()
	}
}

// use prefers a read by the connection itself.
func (s *reads) use(value number.Number, conn *Conn) {
	var used *Read
	for i := range slices.Backward(s.list) {
		read := &s.list[i]
		if read.Value != value || read.Count == 0 || !read.Open() {
			continue
		}
		if used = read; read.Conn == nil || read.Conn == conn {
			break
		}
	}
	if used != nil {
		used.Count--
	}
}

// refuseOne uses up all the reads once there has been a refusal for each.
func (s *reads) refuseOne() {
	s.refused++
	unused := 0
	for _, read := range s.list {
		if read.Open() {
			unused += read.Count
		}
	}
	if s.refused < unused {
		return
	}
	s.refused = 0
	for i := range s.list {
		s.list[i].Count = 0
	}
}

// Add notes a value that a pool has written, or gives back a read whose write has not stood.
func (w Witness) Add(c *rules.Change, read Read) {
	r, mu := w.evidence.rows.Lock(c.Row)
	defer mu.Unlock()
	read.Conn = w.owner(w.Style(c.Rule, read.At))
	r.reads(w, c.Rule, read.At).add(read)
}
