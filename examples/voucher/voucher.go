// Package voucher is a racy app that sells a voucher, one to a customer, in a
// transaction. Both of its checks are plain reads, so buyers who pass them together
// drive the stock below zero, and a customer who clicks twice gets two.
package voucher

import (
	"context"
	"database/sql"
	_ "embed"

	"stockgate/examples/sale"
)

var (
	//go:embed schema.sql
	schema string
	//go:embed stockgate.yaml
	config string
)

const voucherID = 1

// App sells one voucher.
var App = sale.App{
	Name:     "voucher",
	Schema:   schema,
	Config:   config,
	MaxUnits: 1,
	Buy:      buy,
	ResetSQL: []string{
		"DELETE FROM voucher_orders",
		"DELETE FROM vouchers",
		"INSERT INTO vouchers (id, title, stock) VALUES (1, 'Dinner at half price', ?)",
	},
	LeftSQL:    "SELECT stock FROM vouchers WHERE id = 1",
	OrderedSQL: "SELECT COUNT(*) FROM voucher_orders",
}

func buy(ctx context.Context, db sale.Conn, order sale.Order) error {
	tx, err := db.BeginTx(ctx, nil)
	if err != nil {
		return err
	}
	defer func() { _ = tx.Rollback() }()

	if err := check(ctx, tx, order.Customer); err != nil {
		return err
	}
	if err := order.Pay(ctx); err != nil {
		return err
	}
	// The app's third fault: it places the order whatever became of the decrement.
	_, _ = tx.ExecContext(ctx, "UPDATE vouchers SET stock = stock - 1 WHERE id = ?", voucherID)

	_, err = tx.ExecContext(ctx, "INSERT INTO voucher_orders (user_id, voucher_id) VALUES (?, ?)", order.Customer, voucherID)
	if err != nil {
		return err
	}
	return tx.Commit()
}

// check returns nil if a voucher is left and the customer has none yet.
func check(ctx context.Context, tx *sql.Tx, customer int) error {
	var (
		id, stock int
		title     string
	)
	err := tx.QueryRowContext(ctx, "SELECT id, title, stock FROM vouchers WHERE id = ?", voucherID).Scan(&id, &title, &stock)
	if err != nil {
		return err
	}
	if stock < 1 {
		return sale.ErrSoldOut
	}

	var bought int
	err = tx.QueryRowContext(ctx, "SELECT COUNT(*) FROM voucher_orders WHERE user_id = ? AND voucher_id = ?", customer, id).
		Scan(&bought)
	if err != nil {
		return err
	}
	if bought > 0 {
		return sale.ErrAlreadyBought
	}
	return nil
}
