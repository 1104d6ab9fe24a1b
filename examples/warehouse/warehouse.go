// Package warehouse is a racy app with no transaction: it reads a stock row by its
// product code and saves the whole row by its id, as a simple ORM does. Buyers who
// read the same count write the same count, and all but one of their sales are lost.
package warehouse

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

const productCode = "KETTLE-1"

// App sells kettles, one to an order, and keeps no orders.
var App = sale.App{
	Name:     "warehouse",
	Schema:   schema,
	Config:   config,
	MaxUnits: 1,
	Buy:      buy,
	ResetSQL: []string{
		"DELETE FROM db_stock",
		"INSERT INTO db_stock (id, product_code, warehouse, count) VALUES (1, '" + productCode + "', 'north', ?)",
	},
	LeftSQL: "SELECT count FROM db_stock WHERE id = 1",
}

type stockRow struct {
	id          int64
	productCode string
	warehouse   string
	count       int
}

func buy(ctx context.Context, db sale.Conn, order sale.Order) error {
	var row stockRow
	err := db.QueryRowContext(ctx, "SELECT id,product_code,warehouse,count FROM db_stock WHERE product_code=?", productCode).
		Scan(&row.id, &row.productCode, &row.warehouse, &row.count)
	if err != nil {
		return err
	}
	if row.count <= 0 {
		return sale.ErrSoldOut
	}
	if err := order.Pay(ctx); err != nil {
		return err
	}
	row.count--
	_, err = db.ExecContext(ctx, "UPDATE db_stock SET product_code=?,warehouse=?,count=? WHERE id=?",
		row.productCode, row.warehouse, row.count, row.id)
	return err
}
