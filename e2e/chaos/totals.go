package main

import (
	"context"
	"database/sql"
	"errors"
	"fmt"

	"stockgate/e2e/chaos/books"
	"stockgate/examples/sale"
)

// form is how a shop keeps its stock.
type form int

const (
	counter form = iota
	// ledger adds up the rows of moves.
	ledger
	// reservation has a counter that no rule protects. Its buyers take from it only what an unpaid order has reserved.
	reservation
)

// reservedFor is in seconds. It is short, since a fault may leave the last units with orders that nobody will pay.
const reservedFor = 1

// totalRule returns the rule of a ledger or a reservation shop.
func (s *shop) totalRule(schema string) string {
	if s.form == ledger {
		return fmt.Sprintf("- {table: %s.moves_%s, total: SUM(units), per: [item], mode: %s}\n", schema, s.name, s.mode)
	}
	return fmt.Sprintf(`- table: %[1]s.lines_%[2]s
  total: SUM(units)
  per: [item]
  join: baskets_%[2]s b ON b.id = lines_%[2]s.basket
  where: b.state = 'unpaid'
  max: (SELECT s.qty FROM stock_%[2]s s WHERE s.id = lines_%[2]s.item)
  mode: %[3]s
`, schema, s.name, s.mode)
}

// left reads the stock as the shop's app does, and returns sale.ErrSoldOut with a stock below 1.
func (s *shop) left(ctx context.Context, db sale.Conn, lock string) (qty int64, err error) {
	if s.form != ledger {
		return s.stock().Read(ctx, db, lock)
	}
	err = db.QueryRowContext(ctx, "SELECT COALESCE(SUM(units), 0) FROM moves_"+s.name+" WHERE item = ?", 1).Scan(&qty)
	if err == nil && qty < 1 {
		err = sale.ErrSoldOut
	}
	return qty, err
}

// add returns the write that moves the stock by some units.
func (s *shop) add(units int64) sale.Statement {
	if s.form == ledger {
		return sale.Statement{SQL: fmt.Sprintf("INSERT INTO moves_%s (item, units) VALUES (1, %d)", s.name, units)}
	}
	return s.stock().Set("qty + ?", units)
}

// expire cancels the old unpaid orders, directly. One that is being paid has its row locked, and is waited for.
func (s *shop) expire(ctx context.Context, db *sql.DB) error {
	var id sql.NullInt64
	err := db.QueryRowContext(ctx, "SELECT MIN(id) FROM baskets_"+s.name+" WHERE state = 'unpaid' AND made < NOW(6) - INTERVAL ? SECOND", reservedFor).Scan(&id)
	if err == nil && id.Valid {
		_, err = db.ExecContext(ctx, "UPDATE baskets_"+s.name+" SET state = 'expired' WHERE id = ? AND state = 'unpaid'", id)
	}
	return err
}

var errExpired = errors.New("the reservation has expired")

// reserveThenPay checks the stock and reserves it in one request. The next takes it with no check.
func (b *buyer) reserveThenPay(ctx context.Context, conn *sql.Conn) books.Attempt {
	a := books.Attempt{ID: b.shop.attempts.Add(1), Units: 1 + b.random.Int64N(3), Recorded: true}
	baskets := "baskets_" + b.shop.name
	err := b.checkThenWrite(ctx, conn, b.random.Float64() < b.shop.transactions, func() ([]sale.Statement, error) {
		qty, err := b.shop.left(ctx, conn, "")
		a.Units = min(a.Units, qty)
		line := sale.Statement{SQL: fmt.Sprintf("INSERT INTO lines_%s (basket, item, units) VALUES (%d, 1, %d)", b.shop.name, a.ID, a.Units)}
		basket := func(state string) sale.Statement {
			return sale.Statement{SQL: fmt.Sprintf("INSERT INTO %s (id, state) VALUES (%d, '%s')", baskets, a.ID, state)}
		}
		if b.random.IntN(2) == 0 { // as OpenCart does
			return []sale.Statement{basket("unpaid"), line}, err
		}
		// As Vendure does.
		return []sale.Statement{basket("open"), line, {SQL: fmt.Sprintf("UPDATE %s SET state = 'unpaid' WHERE id = %d", baskets, a.ID)}}, err
	})
	if err != nil {
		return a
	}
	a.Outcome = outcomeOf(b.checkThenWrite(ctx, conn, true, func() ([]sale.Statement, error) {
		result, err := conn.ExecContext(ctx, "UPDATE "+baskets+" SET state = 'paid' WHERE id = ? AND state = 'unpaid'", a.ID)
		if err != nil {
			return nil, err
		}
		if paid, _ := result.RowsAffected(); paid == 0 { // which this driver always has
			return nil, errExpired
		}
		return []sale.Statement{b.order(a.ID), b.shop.add(-a.Units)}, nil
	}))
	return a
}
