package engine

import (
	"slices"
	"time"

	"github.com/hashicorp/golang-lru/v2/simplelru"

	"stockgate/internal/common/audit"
	"stockgate/internal/engine/internal/bases"
	"stockgate/internal/engine/internal/browsing"
	"stockgate/rules"
)

const (
	// rereads is how often one request is taken to read a row before it writes. More is browsing.
	rereads     = 16
	visitedRows = 64
	// knownClients bounds the clients that are remembered.
	knownClients = 50_000
)

// request is what a connection has read and not yet written. The wire does not show where one
// of the app's requests ends, so this may hold the page views that came before it too.
type request struct {
	visits map[rowID]*visit
	// reads counts the session's reads.
	reads uint64
	// tables has those that it has inserted into since the first of the visits, in order.
	// The first committed of them are no longer in an open transaction.
	tables    []insertion
	committed int
	// claims has those of the INSERT that is under way.
	claims []*section
}

type visit struct {
	// read is the latest, at is its time, and among its number if it returned several rows.
	read  rules.RowRead
	at    time.Time
	among uint64
	// shapes and reads are for telling browsing from buying.
	shapes []browsing.Shape
	reads  int
	// stale is set once the session has finished a purchase of something else, which ends a request.
	stale bool
	// refusedAt is the count of the session's reads when an order was refused for the row. It is refused until the next.
	refusedAt uint64
}

// client is what the connections of one account, host and driver have shown. Engine.mu guards it.
type client struct {
	// writesValues says, for each column that the client has written, whether it has ever
	// sent a value of its own outside a transaction.
	writesValues map[string]bool
	habits       map[string]habit
	// lends is set once a take has come on a connection that had not read the row. An order may then come on any, too.
	lends bool
	// scarce has the latest reads of scarce rows, on any connection, that found some room.
	scarce map[rowID]visit
	// latest is the row that it read last, and mixedAt when it last read two different rows in a row.
	latest  rowID
	mixedAt time.Time
	// connections counts those that are open, and waiting those of them that are in a queue.
	connections, waiting int
	// ordersWithTake is set while its purchases save the order and take the stock in one transaction.
	ordersWithTake bool
}

type clientTable struct {
	lru *simplelru.LRU[bases.Client, *client]
}

func newClientTable() clientTable {
	lru, _ := simplelru.NewLRU[bases.Client, *client](knownClients, nil) // fails only for a size below 1
	return clientTable{lru}
}

func (t clientTable) get(key bases.Client) *client {
	c, found := t.lru.Get(key)
	if !found {
		c = &client{writesValues: map[string]bool{}, habits: map[string]habit{}, scarce: map[rowID]visit{}}
		t.lru.Add(key, c)
	}
	return c
}

// visit notes the rows that a read has returned, in their sections and in the request.
func (r *Read) visit(rows []rules.RowRead) {
	if len(rows) == 0 {
		return
	}
	s, e, now := r.session, r.session.engine, time.Now()
	var among uint64
	if len(rows) > 1 {
		among = s.request.reads
	}
	e.mu.Lock()
	defer e.unlock()
	for _, read := range rows {
		id := idOf(read)
		if !read.Rule.TakesTurns() {
			if read.Rule.Enforced() {
				*s.visitTo(id) = visit{read: read, at: now, stale: true}
			}
			continue
		}
		for _, held := range slices.Clone(s.own()) {
			if held.row.rowID != id || held.byValue && !slices.Contains(r.opened, held) {
				continue
			}
			if held.value, held.hasValue, held.among = read.Value, true, among; read.Spent && !held.claimed {
				e.endUnlessPinned(held, endedSoldOut)
			}
		}
		if c := s.client; c.latest != id && c.latest.Counter == id.Counter {
			c.mixedAt = now
		}
		if s.client.latest = id; read.Spent {
			delete(s.request.visits, id)
			continue
		}
		v := s.visitTo(id)
		v.read, v.at, v.among, v.stale, v.refusedAt = read, now, among, false, 0
		v.read.Others = nil
		if read.Rule.Policy().Turns == rules.ScarceRows && s.bases.Pooled(read.Rule) && !e.ample(e.rows.get(read)) {
			s.client.noteScarce(id, *v)
		}
		first := !slices.Contains(v.shapes, r.score)
		if v.reads++; first && len(v.shapes) < rereads {
			v.shapes = append(v.shapes, r.score)
		}
		// A section counts when it ends.
		if v.reads > rereads || first && s.sectionOn(id) == nil {
			e.scores.Looked(r.score, read.Row)
		}
	}
}

func (s *Session) visitTo(id rowID) *visit {
	q := &s.request
	if v := q.visits[id]; v != nil {
		return v
	}
	if q.visits == nil {
		q.visits = map[rowID]*visit{}
	}
	if len(q.visits) == visitedRows {
		dropOldest(q.visits, func(v *visit) time.Time { return v.at })
	}
	q.visits[id] = &visit{}
	return q.visits[id]
}

func (c *client) noteScarce(id rowID, v visit) {
	if _, found := c.scarce[id]; !found && len(c.scarce) == visitedRows {
		dropOldest(c.scarce, func(v visit) time.Time { return v.at })
	}
	c.scarce[id] = visit{read: v.read, at: v.at}
}

func dropOldest[V visit | *visit](visits map[rowID]V, at func(V) time.Time) {
	var oldest rowID
	var oldestAt time.Time
	for id, v := range visits {
		if oldestAt.IsZero() || at(v).Before(oldestAt) {
			oldest, oldestAt = id, at(v)
		}
	}
	delete(visits, oldest)
}

// bought notes a write that moves a row, and returns the number of the read that showed it among others. It needs mu held.
func (s *Session) bought(w *pendingWrite, held *section) (among uint64) {
	e, q, rule, row, id := s.engine, &s.request, w.rule, w.row, rowID{Row: w.row}
	v, pooled := q.visits[id], s.bases.Pooled(rule)
	switch {
	case v != nil:
		e.scores.Bought(v.shapes, row)
		among = v.among
	case pooled:
		e.scores.Bought(nil, row)
		_, elsewhere := s.client.scarce[id]
		s.client.lends = s.client.lends || elsewhere && !s.conn.Txn().Open
	}
	if held != nil && !held.pinned && held.hasValue {
		e.counter(row.Counter).measure(time.Since(held.start))
	} else if v != nil {
		e.counter(row.Counter).measure(time.Since(v.at))
	}
	delete(q.visits, id)
	for id, other := range q.visits {
		switch other.stale = true; {
		case id.Counter != row.Counter:
		case other.read.Total:
			e.scores.Bought(other.shapes, id.Row)
			v = other
			delete(q.visits, id)
		case among != 0 && other.among == among:
			e.scores.Bought(other.shapes, id.Row)
			other.shapes, other.reads = nil, 0
		}
	}
	for i, inserted := range q.tables {
		if yes, _ := s.holdsOrders(rule, inserted.table); yes {
			s.client.ordersWithTake = i >= q.committed
		}
	}
	// An app with its own check deals with its order by itself. A pool's transaction that has inserted rows
	// holds its own order, and what the connection committed before it was another request's.
	if w.checksItself || pooled && len(q.tables) > q.committed {
		q.committed = 0
	}
	if v != nil {
		s.learnOrders(rule, true)
	}
	q.tables, q.committed = q.tables[:0], 0
	return among
}

func (q *request) endTxn(outcome audit.Outcome) {
	if outcome == audit.Committed {
		q.committed = len(q.tables)
	}
	q.tables = q.tables[:q.committed]
}
