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

	"stockgate/internal/engine/internal/shard"
	"stockgate/rules"
)

const keptRows = 1024

// Book has one proxy's open claims. It is safe for concurrent use.
type Book struct{ rows shard.Table[rules.Row, row] }

type row struct {
	// claims is in order of age.
	claims []*claim
	// ended is closed when one of them ends.
	ended chan struct{}
}

// NewBook returns a book with no claim.
func NewBook() *Book {
	b := &Book{}
	b.rows.Size, b.rows.Forget = keptRows, func(r *row) bool { return len(r.open()) == 0 }
	return b
}

func (r *row) open() []*claim {
	r.claims = slices.DeleteFunc(r.claims, func(c *claim) bool { return !time.Now().Before(c.until) })
	return r.claims
}

// claim is one order's hold on one row. The row's mutex guards it.
type claim struct {
	read   rules.RowRead
	holder *Holder
	// pool is set while the take may come on any connection of that pool.
	pool  *Pool
	stage stage
	// until is when it ends if no take has come. Lapses is set once that has been brought forward.
	until  time.Time
	lapses bool
}

// stage is how far an order has come. Each follows from the one before.
type stage uint8

const (
	sending  stage = iota // its INSERT is on its way
	inserted              // in a transaction that is still open
	saved
	taking // its take is in a transaction that is still open
)

// fits reports whether a room has enough for the claim, after some older ones.
func (c *claim) fits(room float64, older int) bool {
	if step := math.Abs(c.read.Rule.Step.Float()); step > 0 {
		return room-float64(older)*step >= min(step, c.read.Room)
	}
	return room > float64(older)
}

// Server is how a claim looks at the stock, and waits.
type Server interface {
	// Room is how much of a row is left, as committed. It reports false if that cannot be had.
	Room(read rules.RowRead) (float64, bool)
	// Wait runs a call that blocks. It returns the cause if the statement was killed or the connection lost meanwhile.
	Wait(call func(context.Context)) error
}

// Holder is one connection's claims. It belongs to that connection's goroutine.
type Holder struct {
	Book   *Book
	Server Server
	// claims may list some that have ended, or passed to another holder.
	claims []*claim
}

// Order is one row of an order.
type Order struct {
	Read rules.RowRead
	// Pool is set if the take may come on any connection of that pool.
	Pool *Pool
	// Patience is how long it may wait for older claims to end, and Life how long its own lasts.
	Patience time.Time
	Life     time.Duration
}

// Verdict is the fate of a claim.
type Verdict uint8

// The verdicts.
const (
	Granted Verdict = iota
	SoldOut
	Reserved
)

// Stake enters a claim. Whatever the verdict, the caller must then call Inserted.
func (h *Holder) Stake(order Order) (_ Verdict, cause error) {
	c := &claim{read: order.Read, holder: h, pool: order.Pool, until: time.Now().Add(order.Life)}
	r, mu := h.Book.rows.Lock(c.read.Row)
	r.claims, h.claims = append(r.open(), c), append(h.claims, c)
	mu.Unlock()
	for cause == nil {
		// They are counted before the look, so one whose take commits in between counts twice, and never not at all.
		older, ended := h.Book.older(c)
		room, ok := h.Server.Room(c.read)
		if !ok {
			room = c.read.Room
		}
		switch {
		case !c.fits(room, 0):
			return SoldOut, nil
		case c.fits(room, older):
			return Granted, nil
		case !time.Now().Before(order.Patience):
			return Reserved, nil
		}
		cause = h.Server.Wait(func(ctx context.Context) {
			select {
			case <-ended:
			case <-time.After(time.Until(order.Patience)):
			case <-ctx.Done():
			}
		})
	}
	return Reserved, cause
}

func (b *Book) older(c *claim) (count int, ended <-chan struct{}) {
	r, mu := b.rows.Lock(c.read.Row)
	defer mu.Unlock()
	if r.ended == nil {
		r.ended = make(chan struct{})
	}
	return max(slices.Index(r.open(), c), 0), r.ended
}

// edit runs f on each of the holder's claims, and ends those for which it returns false.
func (h *Holder) edit(keep func(*claim) bool) {
	h.claims = slices.DeleteFunc(h.claims, func(c *claim) bool {
		r, mu := h.Book.rows.Lock(c.read.Row)
		defer mu.Unlock()
		i := slices.Index(r.open(), c)
		if i < 0 || c.holder != h {
			return true
		} else if keep(c) {
			return false
		}
		r.claims = slices.Delete(r.claims, i, i+1)
		if r.ended != nil {
			close(r.ended)
			r.ended = nil
		}
		return true
	})
}

// Has reports whether the holder has a claim on a row that it has not read again since.
func (h *Holder) Has(id rules.Row) (has bool) {
	h.edit(func(c *claim) bool {
		has = has || c.read.Row == id && !c.lapses
		return true
	})
	return has
}

// Inserted ends the claims of an INSERT that has saved nothing.
func (h *Holder) Inserted(done, inTransaction bool) {
	h.edit(func(c *claim) bool {
		if c.stage != sending {
			return true
		}
		c.stage = saved
		if inTransaction {
			c.stage = inserted
		}
		return done
	})
}

// Reread is for a row that the connection reads again. The order may have been declined, and this be the next request.
// Or its take is about to come, so a new order waits a little longer for the claim, and is not refused for it.
func (h *Holder) Reread(id rules.Row) {
	h.edit(func(c *claim) bool {
		if c.read.Row == id {
			c.lapse()
		}
		return true
	})
}

func (c *claim) lapse() {
	if !c.lapses && c.stage != taking {
		c.lapses, c.until = true, time.Now().Add(c.read.Rule.Hold)
	}
}

// Take ties a write to the claim on its row: the holder's own, or else the pool's oldest. The holder's
// other claims lapse, since they are further lines of the basket, or rows that the request only showed.
func (h *Holder) Take(id rules.Row, pool *Pool) {
	found := false
	h.edit(func(c *claim) bool {
		if c.read.Row == id && !found {
			c.stage, c.pool, found = taking, nil, true
		}
		c.lapse()
		return true
	})
	if found || pool == nil {
		return
	}
	r, mu := h.Book.rows.Lock(id)
	defer mu.Unlock()
	if i := slices.IndexFunc(r.open(), func(c *claim) bool { return c.pool == pool && c.stage == saved }); i >= 0 {
		c := r.claims[i]
		c.holder, c.stage, c.pool, h.claims = h, taking, nil, append(h.claims, c)
	}
}

// EndTxn ends the claims whose takes it had, and those whose orders it has undone.
func (h *Holder) EndTxn(committed bool) {
	h.edit(func(c *claim) bool {
		if c.stage == inserted && committed {
			c.stage = saved
		}
		return c.stage == saved
	})
}

// Release ends all the claims.
func (h *Holder) Release() { h.edit(func(*claim) bool { return false }) }
