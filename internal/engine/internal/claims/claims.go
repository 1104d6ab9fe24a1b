// Package claims answers one question: may this order be saved? An app that saves its order before it takes the
// stock has a claim on each row that it read, from the one to the other. An order is refused only for facts:
// the server's committed value leaves nothing, or what it leaves is claimed by orders that are saved already.
//
// An order's amount is not known. A claim stands for the rule's step, or else for one unit.
package claims

import (
	"context"
	"math"
	"slices"
	"time"

	"stockgate/internal/common/shard"
	"stockgate/rules"
)

const (
	keptRows = 1024
	// poll is how often a claim that waits counts those before it. Its turn has done most of the waiting.
	poll = 2 * time.Millisecond
)

// Why an order must not be saved.
const (
	SoldOut  = "others have bought what was left since it was read"
	Reserved = "what is left is reserved for other orders"
)

// Book has one proxy's claims on each row, in order of age. It is safe for concurrent use.
type Book = shard.Table[rules.Row, []*claim]

// NewBook returns a book with no claim.
func NewBook() *Book {
	return shard.New[rules.Row](keptRows, time.Minute, func(claims *[]*claim) bool { return !slices.ContainsFunc(*claims, (*claim).isOpen) })
}

// claim is one order's hold on one row. The row's mutex guards it.
type claim struct {
	Order
	holder *Holder
	// until is when it ends if no take has come.
	until time.Time
	// saved is set once its INSERT has run, and taking once its take is in the holder's transaction.
	saved, taking bool
}

func (c *claim) isOpen() bool { return time.Now().Before(c.until) }

func (c *claim) end() { c.until = time.Time{} }

// lapse leaves a claim that may have been given up only the rule's hold. A new order waits that long, and so is not refused for it.
func (c *claim) lapse() {
	if time.Until(c.until) > c.Rule.Hold {
		c.until = time.Now().Add(c.Rule.Hold)
	}
}

// Order is one row of an order.
type Order struct {
	rules.RowRead
	// Pool is set if the take may come on any connection of that pool.
	Pool          *Pool
	InTransaction bool
}

// fits reports whether a room has enough for the order, after some older ones.
func (o Order) fits(room float64, older int) bool {
	if step := math.Abs(o.Rule.Step.Float()); step > 0 {
		return room-float64(older)*step >= min(step, o.Room)
	}
	return room > float64(older)
}

// Conn is how a claim looks at the stock, and waits.
type Conn interface {
	// Room is how much of a row is left, as committed. It reports false if that cannot be had.
	Room(read rules.RowRead) (float64, bool)
	// Wait runs a call that blocks. It returns the cause if the statement was killed or the connection lost meanwhile.
	Wait(call func(context.Context)) error
	// LockWait is how long a claim lasts.
	LockWait() time.Duration
}

// Holder is one connection's claims. It belongs to that connection's goroutine.
type Holder struct {
	Book *Book
	Conn Conn
	// claims may list some that have ended, or passed to another holder.
	claims []*claim
	// took is set once the transaction has a take.
	took bool
}

// open runs f on a row's open claims, with their mutex held.
func (h *Holder) open(id rules.Row, f func(claims *[]*claim)) {
	claims, mu := h.Book.Lock(id)
	defer mu.Unlock()
	*claims = slices.DeleteFunc(*claims, func(c *claim) bool { return !c.isOpen() })
	f(claims)
}

// each runs f on the holder's own.
func (h *Holder) each(f func(*claim)) {
	h.claims = slices.DeleteFunc(h.claims, func(c *claim) bool {
		_, mu := h.Book.Lock(c.Row)
		defer mu.Unlock()
		own := c.holder == h && c.isOpen()
		if own {
			f(c)
		}
		return !own
	})
}

// Stake enters a claim. It returns why the order must not be saved, or "". While only older claims stand
// in its way, it waits for them, until the rule's hold has passed since the order began.
func (h *Holder) Stake(order Order, began time.Time) (why string, cause error) {
	c := &claim{Order: order, holder: h, until: time.Now().Add(h.Conn.LockWait())}
	h.claims = append(h.claims, c)
	replaces := func(old *claim) bool { return old.holder == h && c.Pool == nil }
	h.open(c.Row, func(claims *[]*claim) { *claims = append(slices.DeleteFunc(*claims, replaces), c) })
	patient := func() bool { return time.Since(began) < order.Rule.Hold }
	for cause == nil {
		// They are counted before the look, so one whose take commits in between counts twice, and never not at all.
		older := h.older(c)
		room, ok := h.Conn.Room(order.RowRead)
		switch {
		case ok && !order.fits(room, 0):
			return SoldOut, nil
		case ok && order.fits(room, older), !ok && order.fits(order.Room, older):
			return "", nil
		case !patient():
			return Reserved, nil
		}
		cause = h.Conn.Wait(func(ctx context.Context) {
			for ctx.Err() == nil && patient() && h.older(c) == older {
				time.Sleep(poll)
			}
		})
	}
	return "", cause
}

func (h *Holder) older(c *claim) (count int) {
	h.open(c.Row, func(claims *[]*claim) { count = max(slices.Index(*claims, c), 0) })
	return count
}

// Inserted is called after the INSERT for which the latest claims were staked. If that has saved nothing, they end.
func (h *Holder) Inserted(done bool) {
	h.each(func(c *claim) {
		if !c.saved && !done {
			c.end()
		}
		c.saved = true
	})
}

// Reread is for a row that the connection reads again. Its order may have been declined, and this be the next request.
// What a pool's connection does next says nothing of that.
func (h *Holder) Reread(id rules.Row) {
	h.each(func(c *claim) {
		if c.Row == id && c.Pool == nil {
			c.lapse()
		}
	})
}

// Take ties a write to a claim on its row. That is the holder's latest or, if a pool's request may have changed connections, the
// oldest. Were it always the oldest, each sale would leave its own claim in place of one that was given up, which would never end.
func (h *Holder) Take(id rules.Row, pool *Pool) (claimed bool) {
	h.open(id, func(claims *[]*claim) {
		var found *claim
		for _, c := range *claims {
			lent := pool != nil && c.Pool == pool && c.saved && !c.InTransaction && !c.taking
			if c.holder == h && (pool == nil || c.InTransaction || lent) || lent && found == nil {
				found = c
			}
		}
		if claimed = found != nil; claimed {
			found.holder, found.taking, found.until = h, true, time.Now().Add(h.Conn.LockWait())
			h.claims = append(h.claims, found)
		}
	})
	h.took = true
	return claimed
}

// EndTxn ends the claims whose takes it has committed, and those whose orders it has undone. One whose take has failed
// lapses, since the app may retry or give up. So do the others after any take, since they are further lines of the basket, or rows that the request only showed.
func (h *Holder) EndTxn(committed bool) {
	h.each(func(c *claim) {
		if committed && c.taking || !committed && c.InTransaction {
			c.end()
		} else if c.taking || h.took && c.Pool == nil {
			c.lapse()
		}
		c.InTransaction, c.taking = false, false
	})
	h.took = false
}

// Release ends all the claims.
func (h *Holder) Release() { h.each((*claim).end) }
