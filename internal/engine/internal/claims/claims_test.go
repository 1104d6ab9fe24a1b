package claims_test

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"stockgate/internal/common/number"
	"stockgate/internal/engine/internal/claims"
	"stockgate/rules"
)

const hold, wait = time.Second, 10 * time.Second

var tea, jam = rules.Row{Counter: "qty", Key: rules.NewKey("tea")}, rules.Row{Counter: "qty", Key: rules.NewKey("jam")}

// shop has a book of claims on tea. It stands in for the server, and for each buyer's connection.
type shop struct {
	book *claims.Book
	// order is what each buyer has read, and left what the server has now.
	order     claims.Order
	left      atomic.Int64
	statement context.Context
}

func newShop(left int64) *shop {
	s := &shop{book: claims.NewBook(), statement: context.Background()}
	s.order.RowRead = rules.RowRead{Rule: &rules.Rule{Hold: hold}, Row: tea, Room: 10}
	s.left.Store(left)
	return s
}

func (s *shop) Room(rules.RowRead) (float64, bool) { return float64(s.left.Load()), true }
func (*shop) LockWait() time.Duration              { return wait }

func (s *shop) Wait(call func(context.Context)) error {
	call(s.statement)
	return context.Cause(s.statement)
}

func (s *shop) buyer() *claims.Holder { return &claims.Holder{Book: s.book, Conn: s} }

// outcome is why an order was refused, or "", and how long it took to say.
type outcome struct {
	Why    string
	Waited time.Duration
}

var accepted, reserved = outcome{}, outcome{claims.Reserved, hold}

func (s *shop) mustOrder(t *testing.T, h *claims.Holder, want outcome) {
	t.Helper()
	began := time.Now()
	why, cause := h.Stake(s.order, began)
	h.Inserted(why == "")
	if got := (outcome{why, time.Since(began).Truncate(10 * time.Millisecond)}); got != want || cause != nil {
		t.Errorf("got %+v and error %v, want %+v", got, cause, want)
	}
}

func TestWhichOrdersFit(t *testing.T) {
	for name, test := range map[string]struct {
		left int64
		step number.Number
		want []outcome
	}{
		"an order for stock that is gone is refused at once": {0, number.Number{}, []outcome{{Why: claims.SoldOut}}},
		"a claim stands for one unit":                        {2, number.Number{}, []outcome{accepted, accepted, reserved}},
		"with step it stands for that":                       {5, number.Int(-2), []outcome{accepted, accepted, reserved}},
		"less than a step is sold out":                       {1, number.Int(-2), []outcome{{Why: claims.SoldOut}}},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				s := newShop(test.left)
				s.order.Rule.Step = test.step
				for _, want := range test.want {
					s.mustOrder(t, s.buyer(), want)
				}
			})
		})
	}
}

func TestAnOrderThatWaitsForTheLastUnit(t *testing.T) {
	const soon = hold / 4
	takes := func(s *shop, first *claims.Holder) {
		first.Take(tea, nil)
		s.left.Add(-1)
		first.EndTxn(true)
	}
	for name, test := range map[string]struct {
		first func(*shop, *claims.Holder)
		want  outcome
	}{
		"it is sold out once the first takes it":  {takes, outcome{claims.SoldOut, soon}},
		"it gets it if the first rolls back":      {func(_ *shop, h *claims.Holder) { h.EndTxn(false) }, outcome{Waited: soon}},
		"it gets it if the first disconnects":     {func(_ *shop, h *claims.Holder) { h.Release() }, outcome{Waited: soon}},
		"it is refused if the first only commits": {func(_ *shop, h *claims.Holder) { h.EndTxn(true) }, reserved},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				s := newShop(1)
				s.order.InTransaction = true
				first := s.buyer()
				s.mustOrder(t, first, accepted)
				time.AfterFunc(soon+time.Millisecond, func() { test.first(s, first) })
				s.mustOrder(t, s.buyer(), test.want)
			})
		})
	}
}

func TestACancelledWaitRefusesNothingAndLeavesNoClaim(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, killed := newShop(1), errors.New("killed")
		first, second := s.buyer(), s.buyer()
		s.mustOrder(t, first, accepted)

		statement, cancel := context.WithTimeoutCause(t.Context(), hold/4, killed)
		defer cancel()
		s.statement = statement
		began := time.Now()
		why, cause := second.Stake(s.order, began)
		if waited := time.Since(began).Truncate(10 * time.Millisecond); why != "" || !errors.Is(cause, killed) || waited != hold/4 {
			t.Errorf("got %q and error %v after %v, want only %v after %v", why, cause, waited, killed, hold/4)
		}

		second.Inserted(false)
		first.Release()
		s.mustOrder(t, s.buyer(), accepted)
	})
}

func TestHowLongAClaimLastsWithNoTake(t *testing.T) {
	takesJam := func(commits bool) func(*claims.Holder) {
		return func(h *claims.Holder) {
			h.Take(jam, nil)
			h.EndTxn(commits)
		}
	}
	for name, test := range map[string]struct {
		pool *claims.Pool
		next func(*claims.Holder)
		want time.Duration
	}{
		"it lasts for wait":                          {nil, func(h *claims.Holder) { h.EndTxn(true) }, wait},
		"it lapses to hold if its row is read again": {nil, func(h *claims.Holder) { h.Reread(tea) }, hold},
		"it lapses to hold after another row's take": {nil, takesJam(true), hold},
		"and after one that fails":                   {nil, takesJam(false), hold},
		"a read of another row leaves it":            {nil, func(h *claims.Holder) { h.Reread(jam) }, wait},
		"a pool's does not lapse":                    {&claims.Pool{}, func(h *claims.Holder) { h.Reread(tea) }, wait},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				s := newShop(1)
				s.order.Pool = test.pool
				first := s.buyer()
				s.mustOrder(t, first, accepted)
				test.next(first)
				time.Sleep(test.want - hold/2)
				s.mustOrder(t, s.buyer(), outcome{Waited: hold / 2})
			})
		})
	}
}

func TestOtherSalesDoNotProlongAPoolsGivenUpOrder(t *testing.T) {
	for name, test := range map[string]struct {
		sameConnection bool
		end            func(quitter *claims.Holder)
	}{
		"it ends with its connection":            {false, (*claims.Holder).Release},
		"it ends after wait":                     {false, func(*claims.Holder) { time.Sleep(wait / 2) }},
		"so it does if its connection buys more": {true, func(*claims.Holder) { time.Sleep(wait / 2) }},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				s := newShop(2)
				s.order.Pool = &claims.Pool{}
				quitter, buyer := s.buyer(), s.buyer()
				if test.sameConnection {
					buyer = quitter
				}
				s.mustOrder(t, quitter, accepted)
				time.Sleep(wait / 2)

				s.mustOrder(t, buyer, accepted)
				buyer.Take(tea, s.order.Pool)
				s.left.Add(-1)
				buyer.EndTxn(true)

				test.end(quitter)
				s.mustOrder(t, s.buyer(), accepted)
			})
		})
	}
}

func TestAPoolsTakeOnAnotherConnectionEndsTheClaim(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newShop(2)
		s.order.Pool = &claims.Pool{}
		s.mustOrder(t, s.buyer(), accepted)

		other := s.buyer()
		other.Take(tea, s.order.Pool)
		s.left.Add(-1)
		other.EndTxn(true)

		s.mustOrder(t, s.buyer(), accepted)
	})
}
