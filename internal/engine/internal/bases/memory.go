// Package bases remembers what apps have read, to find the base of a write:
// the value that the app saw before it computed the new one.
//
// A write's base comes from its transaction's reads if there are any, else from
// its own connection's if that is dedicated, else from those of its client's
// whole pool. Memory is bounded. Whatever is forgotten early leaves a mark that
// puts later writes in doubt, so forgetting never makes a write look blind.
package bases

import (
	"math"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/golang-lru/v2/simplelru"

	"stockgate/internal/common/number"
	"stockgate/rules"
)

const (
	// RowsPerConnection bounds the rows remembered of one connection, and of its transaction.
	RowsPerConnection = 10_000
	// Once all connections together remember connectionRows, each keeps only fewestRows.
	connectionRows = 100_000
	fewestRows     = 64
	// sharedValues bounds the values remembered for all pools, and valuesPerRow those of one row.
	sharedValues = 50_000
	valuesPerRow = 2048
	// clientMarks bounds the marks of doubt: one for each client and protected column.
	clientMarks = 50_000
)

// Client is an app instance, as far as the wire tells.
type Client struct {
	Account, Host, Driver string
}

// Memory is shared by all connections.
type Memory struct {
	rows atomic.Int64 // remembered by connections

	mu      sync.Mutex
	shared  *simplelru.LRU[sharedKey, *sharedReads]
	values  int
	marks   *simplelru.LRU[markKey, mark]
	clients *simplelru.LRU[Client, *clientState]
}

type sharedKey struct {
	client Client
	row    rules.Row
}

type markKey struct {
	client  Client
	counter string
}

// mark says until when a client's reads of a column are incomplete.
type mark struct {
	unlearned time.Time // when a read could last not be learned
	// forgotten is when the values forgotten early would have expired, and unused likewise for unused reads.
	forgotten, unused time.Time
}

// gaps says what is missing from a client's reads: any value, or a read that a write may still use.
type gaps struct {
	any, unused bool
	// missing stands for the latest such read.
	missing rules.Unmatched
}

// New returns an empty Memory.
func New() *Memory {
	shared, _ := simplelru.NewLRU[sharedKey, *sharedReads](math.MaxInt, nil) // fails only for a size below 1
	marks, _ := simplelru.NewLRU[markKey, mark](clientMarks, nil)
	clients, _ := simplelru.NewLRU[Client, *clientState](clientMarks, nil)
	return &Memory{shared: shared, marks: marks, clients: clients}
}

func (m *Memory) stateOf(client Client) *clientState {
	m.mu.Lock()
	defer m.mu.Unlock()
	state, found := m.clients.Get(client)
	if !found {
		state = &clientState{purchases: map[string]purchase{}}
		m.clients.Add(client, state)
	}
	return state
}

// edit runs f on a client's sharedReads for a row, and then keeps the memory within its bound.
func (m *Memory) edit(key sharedKey, now time.Time, f func(*sharedReads)) {
	m.mu.Lock()
	defer m.mu.Unlock()
	s, found := m.shared.Get(key)
	if !found {
		s = &sharedReads{}
	}
	m.values -= len(s.values)
	s.expire(now)
	f(s)
	m.values += len(s.values)
	if len(s.values) == 0 {
		m.shared.Remove(key)
	} else if !found {
		m.shared.Add(key, s)
	}
	for {
		key, oldest, found := m.shared.GetOldest()
		if !found || m.values <= sharedValues && oldest.values[len(oldest.values)-1].until.After(now) {
			return
		}
		m.evict(key, oldest, now)
	}
}

func (m *Memory) evict(key sharedKey, s *sharedReads, now time.Time) {
	m.shared.Remove(key)
	m.values -= len(s.values)
	if s.expire(now); len(s.values) == 0 {
		return
	}
	at := markKey{key.client, key.row.Counter}
	mark, _ := m.marks.Get(at)
	for _, v := range s.values {
		if mark.forgotten = later(mark.forgotten, v.until); v.unused > 0 || s.lostUnused {
			mark.unused = later(mark.unused, v.until)
		}
	}
	m.marks.Add(at, mark)
}

func later(a, b time.Time) time.Time {
	if b.After(a) {
		return b
	}
	return a
}

func (m *Memory) note(key sharedKey, value number.Number, unused int, now time.Time, keep time.Duration) {
	m.edit(key, now, func(s *sharedReads) { s.add(value, unused, now.Add(keep)) })
}

func (m *Memory) doubt(at markKey, now time.Time) {
	m.mu.Lock()
	defer m.mu.Unlock()
	mark, _ := m.marks.Get(at)
	mark.unlearned = now
	m.marks.Add(at, mark)
}

// gaps is called with the lock held.
func (m *Memory) gaps(client Client, c *rules.Change, now time.Time) gaps {
	mark, _ := m.marks.Peek(markKey{client, c.Row.Counter})
	unused := mark.unused.After(now) || now.Sub(mark.unlearned) < c.Rule.Remember
	missing := rules.Unmatched{HiddenAt: mark.unlearned}
	if now.Sub(mark.unlearned) >= c.Rule.Remember {
		missing = rules.Unmatched{HiddenAt: now.Add(-c.Rule.Remember)}
	}
	return gaps{any: unused || mark.forgotten.After(now), unused: unused, missing: missing}
}

// hasRead reports whether a client may have read any row of a column that a write could still come from.
func (m *Memory) hasRead(client Client, c *rules.Change, now time.Time) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, key := range m.shared.Keys() {
		if key.client == client && key.row.Counter == c.Row.Counter {
			s, _ := m.shared.Peek(key)
			if s.values[len(s.values)-1].until.After(now) {
				return true
			}
		}
	}
	return m.gaps(client, c, now).any
}
