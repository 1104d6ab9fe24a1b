package engine

import (
	"fmt"
	"slices"
	"time"

	"stockgate/internal/common/collect"
	"stockgate/internal/engine/internal/claims"
	"stockgate/rules"
)

func (s *Session) claimsPool(of rules.RowRead) *claims.Pool {
	if !of.Rule.Claims() {
		return nil
	} else if c, pool := s.client(of); pool {
		return &c.claims
	}
	return nil
}

// basket lists, in the order of their turns, the reads that an order under some rules comes from.
func (s *Session) basket(claiming []*rules.Rule) (reads []rules.RowRead) {
	for _, rule := range claiming {
		pool := s.claimsPool(rule.Target())
		if pool != nil && !s.inTransaction() {
			reads = append(reads, pool.Basket(rule)...)
		} else {
			reads = append(reads, s.log.Basket(rule.Counter(), pool != nil)...)
		}
	}
	slices.SortFunc(reads, rules.RowRead.Compare)
	return reads
}

// Order is called before an INSERT into the table that some rules name under orders. The INSERT claims the rows that its
// request has read, all or none. The refusal, which is recorded, says that one is gone. The error is the cause if a wait was cut short.
func (s *Session) Order(claiming []*rules.Rule, shape func() string) (_ *rules.Refusal, cause error) {
	began, basket := time.Now(), s.basket(claiming)
	if read, found := collect.First(basket, forbidsOrder); found {
		return s.refuseOrder(read, "its request read that nothing was left", shape()), nil
	}
	for _, read := range basket {
		if read.Spent || !read.Rule.Claims() || slices.Contains(s.ordered, read.Row) {
			continue
		}
		var why string
		s.ordered = append(s.ordered, read.Row)
		if cause = s.turns.Claim(read, began); cause == nil {
			why, cause = s.claims.Stake(claims.Order{RowRead: read, Pool: s.claimsPool(read), InTransaction: s.inTransaction()}, began)
		}
		if cause != nil {
			s.Inserted("", 0, false)
			return nil, cause
		} else if why != "" {
			return s.refuseOrder(read, why, shape()), nil
		}
	}
	return nil, nil
}

func forbidsOrder(read rules.RowRead) bool {
	return read.Spent && read.ByKey && read.Rule.RefuseZeroRows && read.Rule.Claims()
}

// refuseOrder lets an order in a transaction through for now if the row is sold out. If its take comes in the same
// transaction, that is checked, and the two stand or fall together. So it is refused only if it commits without.
func (s *Session) refuseOrder(read rules.RowRead, why, shape string) *rules.Refusal {
	s.Inserted("", 0, false)
	s.log.OrderRefused(read.Row)
	change := &rules.Change{Rule: read.Rule, Row: read.Row, Verdict: rules.Verdict{Base: read.Value}}
	refusal := change.Refusal(rules.Bounds, fmt.Sprintf("%s, so the order was not saved in %s", why, read.Rule.Orders))
	record := s.refusalRecord(refusal, shape)
	record.Orders = read.Rule.Orders.String()
	if s.inTransaction() && why == claims.SoldOut && !read.Rule.AllowOversell {
		s.txn.add(&entry{RowRead: read, record: record, unfit: refusal})
		return nil
	}
	s.refuse(read, record)
	return refusal
}

// Committing is called before a statement that may commit. If there is a refusal, which is recorded, the transaction must not.
func (s *Session) Committing() *rules.Refusal {
	for i, order := range s.txn.writes {
		if order.unfit != nil && !slices.ContainsFunc(s.txn.writes[i:], func(e *entry) bool { return e.moves && e.Row == order.Row }) {
			s.refuse(order.RowRead, new(*order.record)) // the app may try to commit again
			return order.unfit
		}
	}
	return nil
}

// Inserted is called after an INSERT into any table. If the server has accepted it, done is set, and id is the one that it gave the row, or 0.
// Table is empty if it has saved no row.
func (s *Session) Inserted(table string, id uint64, done bool) {
	if done {
		s.log.Inserted(s.ordered != nil)
		s.events.Inserted(table, id)
		if table != "" {
			s.late.Inserted(table, s.ordered != nil, s.inTransaction(), s.moment())
		}
	} else {
		s.turns.Refused(s.ordered...)
	}
	s.claims.Inserted(done)
	s.ordered = nil
}
