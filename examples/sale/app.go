// Package sale runs a flash sale against one of the example apps and counts what
// its buyers were told. It speaks plain MySQL, so the same sale runs against a
// database or against proxies in front of it.
package sale

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"strings"
)

// The answers with which an app turns a buyer away by itself.
var (
	ErrSoldOut       = errors.New("sold out")
	ErrAlreadyBought = errors.New("this customer has already bought one")
)

// Conn is what an app needs of a pool (*sql.DB) or of one connection (*sql.Conn).
type Conn interface {
	QueryRowContext(ctx context.Context, query string, args ...any) *sql.Row
	ExecContext(ctx context.Context, query string, args ...any) (sql.Result, error)
	BeginTx(ctx context.Context, opts *sql.TxOptions) (*sql.Tx, error)
}

// Order is one request to buy.
type Order struct {
	Customer int
	// Units is at least 1 and at most the app's MaxUnits.
	Units int
	// Pay stands for whatever a shop does between its check and its write.
	// An app calls it once there, and gives up the order if it fails.
	Pay func(context.Context) error
}

// App is an example shop that sells one item.
type App struct {
	Name string
	// Schema and Config are the texts of its schema.sql and stockgate.yaml.
	Schema, Config string
	// MaxUnits is the most that one order can take.
	MaxUnits int
	// Buy returns nil if the buyer was told that the order succeeded.
	Buy func(context.Context, Conn, Order) error
	// ResetSQL empties the app's tables and stocks them. A statement with a ? gets the stock.
	ResetSQL []string
	// LeftSQL selects the stock, and OrderedSQL the units in all orders.
	// OrderedSQL is empty for an app that keeps no orders.
	LeftSQL, OrderedSQL string
}

// Books is what the database says of a sale.
type Books struct {
	Left int
	// Ordered is 0 for an app that keeps no orders.
	Ordered int
}

// Install creates the app's tables where they are absent, deletes their rows and
// puts stock units on sale.
func (a App) Install(ctx context.Context, db Conn, stock int) error {
	for statement := range strings.SplitSeq(a.Schema, ";") {
		if strings.TrimSpace(statement) == "" {
			continue
		}
		if _, err := db.ExecContext(ctx, statement); err != nil {
			return fmt.Errorf("create the %s tables: %w", a.Name, err)
		}
	}
	for _, statement := range a.ResetSQL {
		var args []any
		if strings.Contains(statement, "?") {
			args = append(args, stock)
		}
		if _, err := db.ExecContext(ctx, statement, args...); err != nil {
			return fmt.Errorf("stock the %s tables: %w", a.Name, err)
		}
	}
	return nil
}

// Books reads the stock and the orders. Give it a connection to the database
// itself, since a proxy would take it for one more buyer.
func (a App) Books(ctx context.Context, db Conn) (Books, error) {
	var books Books
	if err := db.QueryRowContext(ctx, a.LeftSQL).Scan(&books.Left); err != nil {
		return Books{}, fmt.Errorf("read the %s stock: %w", a.Name, err)
	}
	if a.OrderedSQL == "" {
		return books, nil
	}
	if err := db.QueryRowContext(ctx, a.OrderedSQL).Scan(&books.Ordered); err != nil {
		return Books{}, fmt.Errorf("read the %s orders: %w", a.Name, err)
	}
	return books, nil
}
