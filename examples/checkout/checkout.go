// Package checkout is a racy app that turns a cart into an order in a transaction.
// It reads the cart first, which fixes its snapshot, so under REPEATABLE READ the
// stock that it reads next may be old already. It then writes back an absolute value.
package checkout

import (
	"context"
	_ "embed"

	"stockgate/examples/sale"
)

var (
	//go:embed schema.sql
	schema string
	//go:embed stockgate.yaml
	config string
)

// App sells one product. There is a saved cart for each amount: cart n holds n units.
var App = sale.App{
	Name:     "checkout",
	Schema:   schema,
	Config:   config,
	MaxUnits: 3,
	Buy:      buy,
	ResetSQL: []string{
		"DELETE FROM orders",
		"DELETE FROM carts",
		"DELETE FROM products",
		"INSERT INTO products (id, name, stock) VALUES (1, 'Concert ticket', ?)",
		"INSERT INTO carts (id, product_id, quantity) VALUES (1, 1, 1), (2, 1, 2), (3, 1, 3)",
	},
	LeftSQL:    "SELECT stock FROM products WHERE id = 1",
	OrderedSQL: "SELECT COALESCE(SUM(quantity), 0) FROM orders",
}

func buy(ctx context.Context, db sale.Conn, order sale.Order) error {
	tx, err := db.BeginTx(ctx, nil)
	if err != nil {
		return err
	}
	defer func() { _ = tx.Rollback() }()

	var product, quantity, stock int
	cart := order.Units
	err = tx.QueryRowContext(ctx, "SELECT product_id, quantity FROM carts WHERE id = ?", cart).Scan(&product, &quantity)
	if err != nil {
		return err
	}
	if err := tx.QueryRowContext(ctx, "SELECT stock FROM products WHERE id = ?", product).Scan(&stock); err != nil {
		return err
	}
	if stock < quantity {
		return sale.ErrSoldOut
	}
	if err := order.Pay(ctx); err != nil {
		return err
	}
	if _, err := tx.ExecContext(ctx, "UPDATE products SET stock = ? WHERE id = ?", stock-quantity, product); err != nil {
		return err
	}
	_, err = tx.ExecContext(ctx, "INSERT INTO orders (customer_id, product_id, quantity) VALUES (?, ?, ?)",
		order.Customer, product, quantity)
	if err != nil {
		return err
	}
	return tx.Commit()
}
