package main

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"strings"
)

// shop is one piece of shop software. All but stage and books go over its HTTP interface, as a person would.
type shop interface {
	// stage makes the sale's goods, coupon and settings by SQL, with no order or reservation left that could count against them.
	// It returns errNoSuchCase if the software has no such feature.
	stage(ctx context.Context, s sale) error
	// look loads the product's page.
	look(ctx context.Context, visitor *browser) error
	// fill puts the buyer's lines and coupon in the cart, and goes as far through the checkout as it can without saving an order.
	fill(ctx context.Context, b *buyer) error
	// order takes the last steps. It returns what the buyer was told, unless that was their thanks.
	// If the sale pays later, it calls b.pause before the payment's request.
	order(ctx context.Context, b *buyer) error
	// reconsider goes on from fill as far as one can without paying, turns back, changes the cart, and leaves it as after fill.
	reconsider(ctx context.Context, b *buyer) error
	// restock adds units to the product.
	restock(ctx context.Context, units int) error
	// cancel cancels the buyer's order in the back office, so that its units go back.
	cancel(ctx context.Context, b *buyer) error
	// books reads what has been saved since stage.
	books(ctx context.Context) (books, error)
}

var errNoSuchCase = errors.New("the shop has no such feature")

// shops has the constructors by the name that -shop takes. Each shop's file adds its own.
var shops = map[string]func(site) shop{}

// site is one running shop.
type site struct {
	url string
	// db goes straight to the server. Feed goes the way that the shop does, for a restock by SQL.
	db, feed *sql.DB
	// prefix is that of the tables, or empty for the software's default.
	prefix string
	// The back office's address, which is empty for the software's default, and an account there.
	adminURL, adminUser, adminPassword string
}

// item is a thing with a stock of its own.
type item string

// The goods. Red and blue are variants of one product.
const (
	product item = "product"
	extra   item = "extra"
	red     item = "red"
	blue    item = "blue"
)

// line is one line of a basket.
type line struct {
	item  item
	units int
}

// buyer is one customer, with a browser and an address that no other sale has used.
type buyer struct {
	*browser
	email string
	lines []line
	// token is for a shop whose forms all carry the same one.
	token string
	// pause is the time at the payment provider. It returns at once unless the sale pays later.
	pause func()
}

// books is what the shop's database says after a sale.
type books struct {
	// orders has those that the shop treats as placed, or has cancelled since. Drafts and unpaid orders are left out.
	orders []order
	// left has the stock of each item of the sale that the shop keeps a count of.
	left map[item]int
	// couponUses is the shop's own count of them.
	couponUses int
	// queuedMail has the recipients of order mail that waits in the database.
	queuedMail []string
}

// order is a saved order. One that has lost its lines has no units.
type order struct {
	email                 string
	units                 map[item]int
	discounted, cancelled bool
}

// prefixed puts the tables' prefix in place of each #_ in a statement. The methods below do so too.
func (s site) prefixed(statement string) string { return strings.ReplaceAll(statement, "#_", s.prefix) }

// supply runs a restock's statement the way that the shop's own go.
func (s site) supply(ctx context.Context, statement string) error {
	_, err := s.feed.ExecContext(ctx, s.prefixed(statement))
	return err
}

// exec runs statements one after the other, on one connection so that they can share variables.
func (s site) exec(ctx context.Context, statements ...string) error {
	conn, err := s.db.Conn(ctx)
	if err != nil {
		return err
	}
	defer conn.Close()
	for _, statement := range statements {
		if _, err := conn.ExecContext(ctx, s.prefixed(statement)); err != nil {
			return fmt.Errorf("%.200s: %w", statement, err)
		}
	}
	return nil
}

// eachRow calls scan for each row of a query.
func (s site) eachRow(ctx context.Context, query string, scan func(*sql.Rows) error) error {
	rows, err := s.db.QueryContext(ctx, s.prefixed(query))
	if err != nil {
		return fmt.Errorf("%.200s: %w", query, err)
	}
	defer rows.Close()
	for rows.Next() {
		if err := scan(rows); err != nil {
			return err
		}
	}
	return rows.Err()
}

// number returns the one value of a query.
func (s site) number(ctx context.Context, query string) (n int, err error) {
	if err := s.db.QueryRowContext(ctx, s.prefixed(query)).Scan(&n); err != nil {
		return 0, fmt.Errorf("%.200s: %w", query, err)
	}
	return n, nil
}

// orders reads a query with one row for each line of an order, and one with a NULL item for an order with no lines.
// Its columns are the order's id, the buyer's address, whether it is discounted, whether it is cancelled, the item and its units.
func (s site) orders(ctx context.Context, query string) (orders []order, err error) {
	byID := map[string]order{}
	err = s.eachRow(ctx, query, func(rows *sql.Rows) error {
		var id string
		var o order
		var name sql.Null[item]
		var units sql.Null[float64]
		if err := rows.Scan(&id, &o.email, &o.discounted, &o.cancelled, &name, &units); err != nil {
			return err
		}
		if _, seen := byID[id]; !seen {
			o.units = map[item]int{}
			byID[id], orders = o, append(orders, o)
		}
		if name.Valid {
			byID[id].units[name.V] += int(units.V)
		}
		return nil
	})
	return orders, err
}

// stock reads a query whose columns are an item and its units.
func (s site) stock(ctx context.Context, query string) (map[item]int, error) {
	left := map[item]int{}
	return left, s.eachRow(ctx, query, func(rows *sql.Rows) error {
		var name item
		var units float64
		err := rows.Scan(&name, &units)
		left[name] = int(units)
		return err
	})
}
