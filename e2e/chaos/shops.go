package main

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"stockgate/examples/sale"
	"stockgate/rules"
)

const deliveryRound = 50 * time.Millisecond

// shop is one stock and its app. Its name ends the names of its tables.
type shop struct {
	name string
	form form
	mode rules.Mode
	// keys has more keys for the stock's rule.
	keys string
	// crowd is the number of purchasers on each proxy.
	crowd int
	// deliveries has the sizes that it gets in turn. Most are small for the crowd, so that the shelf is often empty while faults strike.
	deliveries []int
	// transactions is the share of purchases that also insert an order. The others are a lone write, which can be merged.
	transactions float64
	// orderFirst shops commit an order for one unit, and then take it. They have no voucher.
	orderFirst bool
	browsed    bool

	attempts, claims, sales atomic.Int64
	delivered               atomic.Int64
	// lastSale has, for each proxy, when an acknowledged purchase began most recently.
	lastSale [proxies]atomic.Pointer[time.Time]
}

func newShops(schema string) []*shop {
	const dedicated, queued = "connections: dedicated", "connections: dedicated, lock_reads: always"
	return []*shop{
		{name: "lock", mode: rules.Lock, keys: queued, crowd: 3, deliveries: []int{225}, transactions: 0.75},
		{name: "optimistic", mode: rules.Optimistic, keys: queued, crowd: 1, deliveries: []int{75}, transactions: 0.75},
		{name: "rewrite", mode: rules.Rewrite, keys: queued, crowd: 6, deliveries: []int{450}, transactions: 0.05},
		{name: "auto", mode: rules.Auto, keys: dedicated, crowd: 3, deliveries: []int{60, 1000, 60}, transactions: 0.5, browsed: true},
		{name: "held", mode: rules.Auto, keys: dedicated + ", write_at: commit", crowd: 2, deliveries: []int{300}, transactions: 0.9},
		{name: "declared", mode: rules.Auto, keys: "step: -1, orders: " + schema + ".orders_declared", crowd: 2, deliveries: []int{30}, orderFirst: true, browsed: true},
		{name: "dedicated", mode: rules.Auto, keys: dedicated + ", orders: " + schema + ".orders_dedicated", crowd: 2, deliveries: []int{30}, orderFirst: true, browsed: true},
		{name: "ledger", form: ledger, mode: rules.Auto, crowd: 1, deliveries: []int{30}, transactions: 0.5},
		{name: "reservation", form: reservation, mode: rules.Auto, crowd: 1, deliveries: []int{30}, transactions: 0.5},
	}
}

// rules returns the shop's part of the list under protect.
func (s *shop) rules(schema string) string {
	if s.form != counter {
		return s.totalRule(schema)
	}
	yaml := fmt.Sprintf("- {table: %s.stock_%s, column: qty, mode: %s, %s}\n", schema, s.name, s.mode, s.keys)
	if s.hasVoucher() {
		yaml += fmt.Sprintf("- {table: %s.redemptions_%s, once_per: [user_id, voucher_id], mode: %s}\n", schema, s.name, s.mode)
	}
	return yaml
}

func (s *shop) hasVoucher() bool { return s.form == counter && !s.orderFirst }

// roles lists the shop's workers on each proxy.
func (s *shop) roles() (roles []role) {
	if s.hasVoucher() {
		roles = append(roles, claimant)
	}
	for range s.crowd {
		roles = append(roles, purchaser)
	}
	if s.browsed {
		roles = append(roles, looker, countedLooker)
	}
	return roles
}

func (s *shop) stock() sale.Stock { return sale.Stock{Table: "stock_" + s.name, Item: 1} }

// sellOuts counts the deliveries that have been sold to the last unit.
func (s *shop) sellOuts() int { return max(int(s.delivered.Load())-1, 0) }

// restock refills an empty shelf, directly. A delivery that fails is whole or absent.
func (s *shop) restock(ctx context.Context, db *sql.DB) error {
	if _, err := s.left(ctx, db, ""); !errors.Is(err, sale.ErrSoldOut) {
		return err
	}
	conn, err := db.Conn(ctx)
	if err != nil {
		return err
	}
	defer conn.Close()
	delivery := int64(s.deliveries[int(s.delivered.Load())%len(s.deliveries)])
	err = sale.CheckThenWrite(ctx, conn, true, func() ([]sale.Statement, error) {
		found, err := s.left(ctx, conn, " FOR UPDATE")
		if errors.Is(err, sale.ErrSoldOut) {
			err = nil
		}
		return []sale.Statement{{SQL: fmt.Sprintf("INSERT INTO deliveries_%s (found, units) VALUES (%d, %d)", s.name, found, delivery)}, s.add(delivery)}, err
	})
	if err == nil {
		s.delivered.Add(1)
	}
	return err
}

func (s *shop) noteSale(proxy int, began time.Time) {
	s.sales.Add(1)
	for {
		last := s.lastSale[proxy].Load()
		if last != nil && last.After(began) || s.lastSale[proxy].CompareAndSwap(last, &began) {
			return
		}
	}
}
