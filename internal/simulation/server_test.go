package simulation

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"stockgate/internal/common/number"
	"stockgate/rules"
)

// server models InnoDB under REPEATABLE READ, for statements that name one row by its key. It takes no time.
type server struct {
	mu     sync.Mutex
	values map[rowID]int
	// locks has each row's holder, and then those who wait for it.
	locks map[rowID][]*transaction
	// history has the committed writes in order, and orders the INSERTs that have committed.
	history []change
	orders  []*step
}

// change is a write that has matched its row.
type change struct {
	*step
	committedAt time.Time
}

// transaction is a connection's state in the server. Under autocommit each statement is one.
type transaction struct {
	open     bool
	snapshot map[rowID]int
	changes  []change
	orders   []*step
	// wants is the row that it waits for, until granted is closed.
	wants   *rowID
	granted chan struct{}
}

func newServer(values map[rowID]int) *server {
	return &server{values: maps.Clone(values), locks: map[rowID][]*transaction{}}
}

func (s *server) committed(row rowID) int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.values[row]
}

// lock waits for a row's lock. If that would close a cycle, the transaction is rolled back.
func (s *server) lock(ctx context.Context, t *transaction, row rowID) rules.Reason {
	granted, err := s.enqueue(t, row)
	if granted == nil {
		return err
	}
	select {
	case <-granted:
		return ""
	case <-ctx.Done():
		return killed
	}
}

func (s *server) enqueue(t *transaction, row rowID) (granted chan struct{}, err rules.Reason) {
	s.mu.Lock()
	defer s.mu.Unlock()
	queue := s.locks[row]
	switch {
	case len(queue) == 0:
		s.locks[row] = []*transaction{t}
	case queue[0] == t:
	case s.waitsFor(queue[0], t):
		s.end(t, false)
		return nil, deadlock
	default:
		s.locks[row], t.wants, t.granted = append(queue, t), &row, make(chan struct{})
		return t.granted, ""
	}
	return nil, ""
}

func (s *server) waitsFor(t, other *transaction) bool {
	for t != other && t.wants != nil {
		t = s.locks[*t.wants][0]
	}
	return t == other
}

// run carries out a statement that has its row lock. A verdict stands for the guard that the proxy has put into a write.
func (s *server) run(t *transaction, st *step, as verb, verdict *rules.Verdict) (r reply) {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch as {
	case read:
		if t.snapshot == nil {
			t.snapshot = maps.Clone(s.values)
		}
		r.value = t.sees(st.row, t.snapshot)
	case lockingRead:
		r.value = t.sees(st.row, s.values)
	case set, checkedSet, move, guardedMove:
		r = s.write(t, st, verdict)
	case insertOrder:
		t.orders, r.value = append(t.orders, st), 1
	case begin:
		s.end(t, true)
		t.open = true
	case commit, rollback, reset, disconnect:
		s.end(t, as == commit)
	}
	if !t.open {
		s.end(t, true)
	}
	return r
}

// sees returns a row's value with the transaction's own changes.
func (t *transaction) sees(row rowID, values map[rowID]int) int {
	for _, c := range slices.Backward(t.changes) {
		if c.row == row && c.left != c.met {
			return c.left
		}
	}
	return values[row]
}

func (s *server) write(t *transaction, st *step, verdict *rules.Verdict) reply {
	before, after := t.sees(st.row, s.values), st.value
	if st.verb.isMove() {
		after += before
	}
	st.met, st.left = before, before
	if st.verb == guardedMove && after < 0 || st.verb == checkedSet && before != st.base {
		return reply{}
	}
	if verdict != nil {
		var err rules.Reason
		if after, err = guard(*verdict, before, after); err != "" {
			return reply{err: err}
		}
	}
	st.left, t.changes = after, append(t.changes, change{step: st})
	if after == before {
		return reply{}
	}
	return reply{value: 1}
}

var stockLimits = rules.Limits{Min: number.Zero}

// guard does what the rewritten SQL does with a locked row. A seat's holder is never below 0, so the stock's bounds serve for both.
func guard(verdict rules.Verdict, before, asked int) (after int, err rules.Reason) {
	switch after = asked; verdict.Action {
	case rules.Unchanged:
		after = before
	case rules.Rebased:
		after = before + toInt(verdict.Delta)
	}
	switch {
	case verdict.Conflicts(toNumber(before)):
		return before, rules.Conflict
	case stockLimits.Crossed(toNumber(before), toNumber(after)):
		return before, rules.Bounds
	}
	return after, ""
}

func (s *server) end(t *transaction, commits bool) {
	if commits {
		for _, c := range t.changes {
			c.committedAt = time.Now()
			s.values[c.row], s.history = c.left, append(s.history, c)
		}
		s.orders = append(s.orders, t.orders...)
	}
	for row, queue := range s.locks {
		if len(queue) == 0 || queue[0] != t {
			continue
		}
		if s.locks[row] = queue[1:]; len(queue) > 1 {
			queue[1].wants = nil
			close(queue[1].granted)
		}
	}
	*t = transaction{}
}

func toNumber(n int) number.Number { return number.Int(int64(n)) }

func toInt(n number.Number) int { return int(n.Float()) }
