package engine

import (
	"fmt"
	"slices"
	"time"

	"stockgate/internal/engine/internal/claims"
	"stockgate/internal/engine/internal/evidence"
	"stockgate/internal/engine/internal/turns"
	"stockgate/rules"
)

// unfitOrder is an order in an open transaction whose claim has failed. If its take comes in the same transaction,
// that is checked and the two stand or fall together. So it is refused only if it is about to commit without.
type unfitOrder struct {
	refusal *rules.Refusal
	shape   string
}

// lends reports whether the connection's own reads say nothing of its orders, since each statement may come on another.
func (s *Session) lends(rule *rules.Rule, counter string) bool {
	return rule.Connections == rules.Pooled && !s.conn.Txn().Open || s.client(counter).Style(rule, time.Now()) == evidence.Suspected
}

func (s *Session) claimsPool(rule *rules.Rule, counter string) *claims.Pool {
	if !s.isPool(rule, counter) {
		return nil
	}
	return &s.client(counter).claims
}

func (s *Session) noteForOrders(read rules.RowRead, now time.Time) {
	if pool := s.claimsPool(read.Rule, read.Row.Counter); pool != nil {
		pool.Saw(read, now)
	}
	if !s.lends(read.Rule, read.Row.Counter) {
		s.claims.Reread(read.Row)
	}
}

// basket lists, in the order of their turns, the reads that an order under some rules has yet to claim.
func (s *Session) basket(claiming []*rules.Rule) (reads []rules.RowRead) {
	now := time.Now()
	own := s.log.Basket(now)
	for _, rule := range claiming {
		counter, found := rule.Name(), false
		for _, read := range own {
			if read.Row.Counter != counter || s.lends(rule, counter) {
				continue
			}
			if found = true; !read.Spent && !s.claims.Has(read.Row) {
				reads = append(reads, read)
			}
		}
		if pool := s.claimsPool(rule, counter); pool != nil && !found && !s.conn.Txn().Open {
			if read, sole := pool.Sole(rule, now); sole {
				reads = append(reads, read)
			}
		}
	}
	slices.SortFunc(reads, turns.Order)
	return slices.CompactFunc(reads, func(a, b rules.RowRead) bool { return a.Row == b.Row })
}

// Order is called before an INSERT into the table that some rules name under orders. The INSERT claims the rows that its
// request has read, all or none. The refusal, which is recorded, says that one is gone. The error is the cause if a wait was cut short.
func (s *Session) Order(claiming []*rules.Rule, shape func() string) (_ *rules.Refusal, cause error) {
	table, began := claiming[0].Orders.String(), time.Now()
	for _, read := range s.basket(claiming) {
		if s.turns.HasLocked(read.Row) {
			continue
		}
		s.ordered = append(s.ordered, read)
		verdict := claims.Granted
		if cause = s.turns.Claim(read, table, began.Add(s.conn.LockWait())); cause == nil {
			verdict, cause = s.claims.Stake(claims.Order{Read: read, Pool: s.claimsPool(read.Rule, read.Row.Counter),
				Patience: began.Add(read.Rule.Hold), Life: s.conn.LockWait()})
		}
		if cause != nil || verdict != claims.Granted {
			s.Inserted("", 0, false)
			return s.refuseOrder(read, verdict, shape(), cause)
		}
	}
	return nil, nil
}

func (s *Session) refuseOrder(read rules.RowRead, verdict claims.Verdict, shape string, cause error) (*rules.Refusal, error) {
	if cause != nil {
		return nil, cause
	}
	why := "others have bought what was left since it was read"
	if verdict == claims.Reserved {
		why = "what is left is reserved for other orders"
	}
	refusal := &rules.Refusal{Rule: read.Rule, Reason: rules.Bounds, Cause: fmt.Sprintf("%s, so the order was not saved in %s", why, read.Rule.Orders),
		Change: &rules.Change{Rule: read.Rule, Row: read.Row, Verdict: rules.Verdict{Base: read.Value}}}
	s.log.OrderRefused(read.Row)
	if s.conn.Txn().Open {
		s.txn.unfit = &unfitOrder{refusal, shape}
		return nil, nil
	}
	s.refuse(refusal, shape, read.Rule.Orders.String())
	return refusal, nil
}

// Inserted is called after an INSERT into any table. If the server has accepted it, done is set, and id is the one that it gave the row, or 0.
func (s *Session) Inserted(table string, id uint64, done bool) {
	s.claims.Inserted(done, s.conn.Txn().Open)
	if done {
		s.log.Inserted(time.Now())
	} else {
		for _, read := range s.ordered {
			s.turns.Unclaim(read)
		}
	}
	if s.ordered = nil; id != 0 {
		s.work.Inserted(table, id)
	}
}

// Committing is called before a statement that may commit. If there is a refusal, which is recorded, the transaction must not.
func (s *Session) Committing() *rules.Refusal {
	unfit := s.txn.unfit
	if unfit == nil {
		return nil
	}
	s.txn.unfit = nil
	s.refuse(unfit.refusal, unfit.shape, unfit.refusal.Rule.Orders.String())
	return unfit.refusal
}
