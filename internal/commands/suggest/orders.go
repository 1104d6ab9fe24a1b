package suggest

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"stockgate/internal/common/plain"
)

const (
	// requestTables bounds the tables that are remembered as read by one connection, and
	// orderTables those that are remembered as inserted into, by a connection or after a table's reads.
	requestTables, orderTables = 256, 64
	// earlyTables bounds the tables in request.early.
	earlyTables = 8
	// pause is the silence that ends a request on a connection that serves many.
	pause = 2 * time.Second
	// lookerPenalty is how many buyers' INSERTs one looker's outweighs, as in the proxy.
	lookerPenalty = 2
)

// request is what a connection has done lately that may tie an INSERT to a read before it and a take after it.
// Each int is a number among the connection's statements.
type request struct {
	// readAt has the latest read of each table, and takenAt the latest write of each counter.
	readAt  map[*facts]int
	takenAt map[*counter]int
	// inserts has one entry for each table, oldest first.
	inserts []insertion
	// early has reads that an INSERT came after, and that later reads of their table have pushed out of its list.
	early map[table][]*read
	unit  *unit
}

type insertion struct {
	table     table
	at        int
	committed bool
}

// orderEvidence counts the takes that came after a committed INSERT into one table, which came after their read.
type orderEvidence struct {
	table table
	takes int
	// ahead sums, over those takes, the other tables that were inserted into first.
	ahead int
}

// resume notes a statement's time. A connection that was opened just now may serve one request, however slow.
func (c *connection) resume(now time.Time) {
	if now.Sub(c.active) >= pause && now.Sub(c.opened) > requestTime && !c.begun {
		c.request = request{}
	}
	c.active = now
}

func (q *request) commit() {
	q.unit = nil
	for i := range q.inserts {
		q.inserts[i].committed = true
	}
}

func (q *request) rollBack() {
	q.unit = nil
	q.inserts = slices.DeleteFunc(q.inserts, func(in insertion) bool { return !in.committed })
}

// keepEarly keeps the first reads of a table, since saving an order may read it many times more.
func (c *connection) keepEarly(t table, r *read) {
	q := &c.request
	if len(q.inserts) == 0 || r.runs[0] > q.inserts[len(q.inserts)-1].at || len(q.early) == earlyTables && q.early[t] == nil {
		return
	}
	if q.early == nil {
		q.early = map[table][]*read{}
	}
	current := slices.DeleteFunc(q.early[t], func(old *read) bool { return c.active.Sub(old.time) > remember })
	q.early[t] = appendUpTo(current, ownReads, r)
}

// setUpTo sets a key, unless it is new and the map is full.
func setUpTo[K comparable](m map[K]int, limit int, key K, value int) map[K]int {
	if m == nil {
		m = map[K]int{}
	}
	if _, found := m[key]; found || len(m) < limit {
		m[key] = value
	}
	return m
}

// noteOrder counts an INSERT as following each table that was read since the connection last inserted there.
// Those that no take follows in turn are the lookers'.
func (c *connection) noteOrder(t table) {
	q, since := &c.request, 0
	i := slices.IndexFunc(q.inserts, func(in insertion) bool { return in.table == t })
	if i >= 0 {
		since = q.inserts[i].at
	}
	followsRead := false
	for read, at := range q.readAt {
		if at > since {
			read.followedBy, followsRead = setUpTo(read.followedBy, orderTables, t, read.followedBy[t]+1), true
		}
	}
	if !followsRead {
		return
	}
	if i >= 0 || len(q.inserts) == orderTables {
		q.inserts = slices.Delete(q.inserts, max(i, 0), max(i, 0)+1)
	}
	q.inserts = append(q.inserts, insertion{t, c.statements, !c.inTransaction()})
}

// countOrders credits the tables that the connection has committed rows to between its read of a row and this write.
func (n *counter) countOrders(e event, name string) {
	q, readAt := &e.connection.request, e.connection.statements
	for _, r := range slices.Concat(e.own, e.early) {
		if i, _ := slices.BinarySearch(r.runs, q.takenAt[n]); i < len(r.runs) && r.reads(name) {
			readAt = min(readAt, r.runs[i])
		}
	}
	q.takenAt = setUpTo(q.takenAt, requestTables, n, e.connection.statements)
	ahead := 0
	for _, in := range q.inserts {
		if !in.committed || in.at < readAt {
			continue
		}
		if !slices.ContainsFunc(n.orders, func(o orderEvidence) bool { return o.table == in.table }) {
			n.orders = appendUpTo(n.orders, orderTables, orderEvidence{table: in.table})
		}
		if i := slices.IndexFunc(n.orders, func(o orderEvidence) bool { return o.table == in.table }); i >= 0 {
			n.orders[i].takes++
			n.orders[i].ahead += ahead
		}
		ahead++
	}
}

// offerOrders names the first table that buyers commit an INSERT into between their read and their take, and that lookers do not.
func (n *counter) offerOrders(r *Rule, f *facts) {
	likely := slices.DeleteFunc(slices.Clone(n.orders), func(o orderEvidence) bool {
		lookers := f.followedBy[o.table] - o.takes
		return o.table.name == r.Table || lookers < 0 || lookers*lookerPenalty >= o.takes || o.takes*10 < n.ownRead
	})
	if len(likely) == 0 {
		return
	}
	first := slices.MinFunc(likely, func(a, b orderEvidence) int { return cmp.Compare(a.ahead*b.takes, b.ahead*a.takes) })
	r.orders = first.table
	r.weigh(true, 0, fmt.Sprintf("orders: before %s, an INSERT into %s had committed since the read.", plain.Count(first.takes, "write"), first.table.name))
	r.Advice = append(r.Advice, "Keep orders only if an INSERT there means a purchase, not a cart. The proxy's account needs a grant on that table.")
}
