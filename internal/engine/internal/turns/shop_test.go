package turns_test

import (
	"context"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"stockgate/internal/common/number"
	"stockgate/internal/engine/internal/turns"
	"stockgate/lockmgr"
	"stockgate/lockmgr/local"
	"stockgate/rules"
)

const (
	hold, patience, wait = time.Second, 850 * time.Millisecond, 10 * time.Second
	lease                = 900 * time.Millisecond
	// roundTrip keeps events in order on the clock. Waits are measured in milliseconds, so it does not show in them.
	roundTrip = time.Microsecond
)

var theRow = rules.Row{Counter: "qty", Key: rules.NewKey("7")}

// store loses each lease at its renewal once forgets is set.
type store struct {
	*local.Store
	forgets atomic.Bool
	// leased is set once the row's lease has been asked for.
	leased atomic.Bool
}

func (s *store) Do(ctx context.Context, op lockmgr.Op, key lockmgr.Key, owner lockmgr.Owner) (lockmgr.State, error) {
	if key == lockmgr.KeyOf(theRow.String()) {
		s.leased.Store(true)
	}
	if op == lockmgr.Renew && s.forgets.Load() {
		_, _ = s.Store.Do(ctx, lockmgr.Release, key, owner) // a local store never fails
	}
	return s.Store.Do(ctx, op, key, owner)
}

// shop is one proxy's queues in front of one row, of which each purchase takes one unit.
type shop struct {
	*turns.Queues
	rule  *rules.Rule
	store *store
	locks *lockmgr.Manager
	left  atomic.Int64
}

func inShop(t *testing.T, mode rules.Mode, left int64, test func(*testing.T, *shop)) {
	synctest.Test(t, func(t *testing.T) {
		s := &shop{rule: &rules.Rule{Column: "qty", Mode: mode, Step: number.Int(-1), Hold: hold}, store: &store{Store: local.New()}}
		s.locks = s.startProxy(t)
		s.Queues = turns.New(func() *lockmgr.Manager { return s.locks }, nil)
		s.left.Store(left)
		test(t, s)
	})
}

func (s *shop) startProxy(t *testing.T) *lockmgr.Manager {
	locks := lockmgr.New(s.store, lockmgr.Options{Lease: lease})
	t.Cleanup(func() { locks.Close(context.Background()) })
	locks.Join()
	return locks
}

func (s *shop) row() rules.RowRead {
	left := s.left.Load()
	return rules.RowRead{Rule: s.rule, Row: theRow, Value: number.Int(left), Room: float64(left), Spent: left <= 0}
}

// waiting counts the queue, once everybody who can go on has done so.
func (s *shop) waiting() (count int) {
	time.Sleep(10 * roundTrip)
	synctest.Wait()
	s.Each(func(_ *turns.Summary, waits bool) {
		if waits {
			count++
		}
	})
	return count
}

// conn is a dedicated connection.
type conn struct{ txn turns.Txn }

func (c *conn) Txn() turns.Txn                   { return c.txn }
func (*conn) LockWait() time.Duration            { return wait }
func (*conn) Room(rules.RowRead) (float64, bool) { return 0, false }

func (*conn) Wait(call func(context.Context)) error {
	call(context.Background())
	return nil
}

// buyer calls a Holder as a session does.
type buyer struct {
	conn
	shop   *shop
	holder *turns.Holder
	query  turns.Query
	// unlocked is why its latest read went on without a turn, and ended gets its turns.
	unlocked string
	ended    chan turns.Summary
}

func (s *shop) buyer() *buyer {
	b := &buyer{shop: s, query: turns.Query{Shape: "SELECT qty", MayWait: true, MayRepeat: true}, ended: make(chan turns.Summary, 2)}
	b.holder = &turns.Holder{Conn: &b.conn, Queues: s.Queues, Pool: func(rules.RowRead) *turns.Pool { return nil },
		Unlocked: func(_, reason string) { b.unlocked = reason }, Ended: func(t turns.Summary) { b.ended <- t }}
	return b
}

// outcome is how a read went.
type outcome struct {
	Saw      int64
	Waited   time.Duration
	Unlocked string
}

func (b *buyer) read() outcome {
	b.unlocked = ""
	b.holder.BeginCommand()
	defer b.holder.EndCommand()
	began, read, rows := time.Now(), b.holder.Read(b.query), []rules.RowRead{b.shop.row()}
	_, _ = read.Queue(rows) // no wait is cut short here
	for again := true; again; again, _ = read.Queue(rows) {
		time.Sleep(roundTrip)
		read.Sending()
		rows[0] = b.shop.row()
	}
	read.End(rows)
	return outcome{int64(rows[0].Room), time.Since(began).Round(time.Millisecond), b.unlocked}
}

func (b *buyer) mustRead(t *testing.T, want outcome) {
	t.Helper()
	if got := b.read(); got != want {
		t.Errorf("got %+v, want %+v", got, want)
	}
}

// take writes, and returns the commit.
func (b *buyer) take() (commit func()) {
	row, delta := b.shop.row(), number.Int(-1)
	take := b.holder.Write(&rules.Change{Rule: row.Rule, Row: row.Row, Delta: delta, Verdict: rules.Verdict{Action: rules.Relative, Delta: delta}})
	return func() {
		b.shop.left.Add(-1)
		b.holder.Queues.Committed(row, take, delta)
		b.holder.EndTxn(true, turns.Transaction)
	}
}

// sell lets buyers arrive one by one. Each who sees a unit takes it some time later.
func (s *shop) sell(buyers int, thinks time.Duration) []outcome {
	var all sync.WaitGroup
	outcomes := make([]outcome, buyers)
	for i := range outcomes {
		all.Go(func() {
			b := s.buyer()
			if outcomes[i] = b.read(); outcomes[i].Saw > 0 {
				time.Sleep(thinks)
				b.take()()
			}
		})
		s.waiting()
	}
	all.Wait()
	return outcomes
}
