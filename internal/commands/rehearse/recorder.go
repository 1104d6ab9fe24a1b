package rehearse

import (
	"context"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"stockgate/internal/common/database"
	"stockgate/internal/sqlsyntax"
	"stockgate/proxy"
	"stockgate/rules"
)

// A step may send so much SQL. A checkout of the largest shops sends a few thousand statements, and under a megabyte.
const mostStatements, mostBytes = 100_000, 64 << 20

// event is a statement that the app has sent during a step.
type event struct {
	*statement
	client *client
	// index is its place in the step.
	index int
	// shape is its start, without the values.
	label, shape string
	// txn is equal for the statements of one transaction. Under autocommit each has its own.
	txn *event
	// underLock is set under LOCK TABLES.
	underLock bool

	// began is zero while it is held back, and outcome nil until it ends.
	began     time.Time
	outcome   *proxy.Outcome
	changes   []*change
	committed bool
	// waited is set if a rule has kept it waiting.
	waited bool
}

// hasSaved reports whether it has written rows for good. A procedure may have.
func (e *event) hasSaved() bool {
	return e.committed && (e.outcome.Rows > 0 && e.targets() != nil || e.label == "CALL") || slices.ContainsFunc(e.changes, (*change).lasts)
}

func (e *event) isRefused() bool {
	return e.outcome != nil && strings.HasPrefix(e.outcome.Failure, "stockgate:")
}

// recording is what came through the proxy during one step. It is kept in memory only.
type recording struct {
	began  time.Time
	events []*event
	size   int
	// barrier is set in a race.
	barrier *barrier
	// unseen has the tables that were written, and that the proxy's account cannot see.
	unseen []rules.TableName
	// Once it has stopped, these count the statements of each label and each shape that have changed rows for good.
	savedByLabel, savedByShape map[string]int
}

func (r *recording) tally() {
	r.savedByLabel, r.savedByShape = map[string]int{}, map[string]int{}
	for _, e := range r.events {
		saved := 0
		if e.hasSaved() {
			saved = 1
		}
		r.savedByLabel[e.label] += saved
		r.savedByShape[e.shape] += saved
	}
}

func (r *recording) count(label string) int { return r.savedByLabel[label] }

func (r *recording) hasShape(e *event) bool {
	_, found := r.savedByShape[e.shape]
	return found
}

func (r *recording) isFull() bool { return len(r.events) >= mostStatements || r.size >= mostBytes }

// recorder is the proxy's observer.
type recorder struct {
	shop    *shop
	clients atomic.Int32

	// mu guards the current recording and all that is in it. Nothing changes one that has been stopped.
	mu      sync.Mutex
	current *recording
}

func (r *recorder) start(b *barrier) {
	r.shop.forgetMissing()
	r.mu.Lock()
	defer r.mu.Unlock()
	r.current = &recording{began: time.Now(), barrier: b}
}

// stop gives the app a moment for the work that it does after it has answered.
func (r *recorder) stop() *recording {
	const quiet, longest = 200 * time.Millisecond, 1500 * time.Millisecond
	r.mu.Lock()
	defer r.mu.Unlock()
	stopped := r.current
	for count, since := -1, time.Now(); count < len(stopped.events) && time.Since(since) < longest; {
		count = len(stopped.events)
		r.mu.Unlock()
		time.Sleep(quiet)
		r.mu.Lock()
	}
	r.current = nil
	stopped.tally()
	return stopped
}

// edit runs f if the recording is still under way.
func (r *recorder) edit(rec *recording, f func()) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.current == rec {
		f()
	}
}

func (r *recorder) connect(driver string) proxy.Watcher {
	return &client{recorder: r, number: r.clients.Add(1), driver: driver, opened: time.Now()}
}

// client is one of the app's connections.
type client struct {
	*recorder
	number int32
	driver string
	opened time.Time
	closed atomic.Pointer[time.Time]

	// The rest belongs to the connection's goroutine. Event is nil for a statement between steps.
	rec    *recording
	seen   *proxy.Seen
	event  *event
	images []*image
	// open has the statements of its transaction, less those that a savepoint has undone.
	open []*event
}

func (c *client) Closed() { c.closed.Store(new(time.Now())) }

func (c *client) isClosedBy(t time.Time) bool {
	closed := c.closed.Load()
	return closed != nil && closed.Before(t)
}

func (c *client) Hold(ctx context.Context, seen *proxy.Seen) {
	s := parse(seen)
	e := &event{statement: s, client: c, label: s.label(), shape: s.Shape(longestValue), underLock: seen.Ask != nil}
	c.mu.Lock()
	rec := c.current
	if rec == nil || rec.isFull() {
		c.event, c.open = nil, nil
		c.mu.Unlock()
		return
	}
	if rec != c.rec || !seen.InTransaction {
		c.open = nil
	}
	c.rec, c.seen, c.event, c.images, c.open = rec, seen, e, nil, append(c.open, e)
	e.index, e.txn = len(rec.events), c.open[0]
	rec.events, rec.size = append(rec.events, e), rec.size+len(s.Raw)
	c.mu.Unlock()
	if rec.barrier != nil {
		rec.barrier.pass(ctx, c.recorder, rec, e)
	}
}

func (c *client) Before() {
	e := c.event
	if e == nil {
		return
	}
	for _, target := range e.targets() {
		if t, found := c.shop.table(e.nameOf(target)); found {
			c.images = append(c.images, takeImage(c.querier(), e.statement, target, t))
		} else {
			c.edit(c.rec, func() { c.rec.unseen = append(c.rec.unseen, e.nameOf(target)) })
		}
	}
	c.edit(c.rec, func() { e.began = time.Now() })
}

// Waiting may come while Hold is still setting the event, so it reads that under the mutex.
func (c *client) Waiting() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if e := c.event; e != nil && c.rec == c.current {
		e.waited = !e.began.IsZero()
	}
}

func (c *client) querier() querier {
	if c.seen.Ask == nil {
		return c.shop.query
	}
	return func(sql string) (rows [][]database.Cell) {
		for _, values := range c.seen.Ask(sql) {
			var cells []database.Cell
			for _, value := range values {
				cells = append(cells, database.Cell{Text: string(value), Null: value == nil})
			}
			rows = append(rows, cells)
		}
		return rows
	}
}

func (c *client) After(outcome proxy.Outcome) {
	e := c.event
	if e == nil {
		return
	}
	var changes []*change
	if outcome.Rows > 0 {
		for _, m := range c.images {
			changes = append(changes, m.changes(e, outcome)...)
		}
	}
	c.edit(c.rec, func() {
		e.outcome, e.changes = &outcome, changes
		c.followTransaction(outcome)
	})
}

func (c *client) followTransaction(outcome proxy.Outcome) {
	switch verb, e := c.seen.Verb, c.event; {
	case outcome.Failure != "" && outcome.InTransaction && verb != sqlsyntax.Commit:
	case outcome.Failure != "", verb == sqlsyntax.Rollback:
		c.open = nil
	case verb == sqlsyntax.RollbackTo:
		name := e.Name(e.All().To - 1)
		for i, earlier := range slices.Backward(c.open) {
			if earlier.label == "SAVEPOINT" && strings.EqualFold(earlier.Name(1), name) {
				c.open = c.open[:i+1]
				break
			}
		}
	case !outcome.InTransaction, verb == sqlsyntax.Commit, verb == sqlsyntax.Begin, verb == sqlsyntax.Define:
		for _, earlier := range c.open {
			earlier.committed = earlier.outcome != nil && earlier.outcome.Failure == ""
		}
		c.open = nil
	}
}
