package main

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"math/rand/v2"
	"slices"
	"strings"
	"time"

	"github.com/go-sql-driver/mysql"

	"stockgate/e2e/chaos/books"
)

const (
	// rivals is how many claims in a row are for the same customer.
	rivals = 4
	// backOff follows an attempt that did not succeed.
	backOff = 20 * time.Millisecond
)

// role is what a buyer does over and over.
type role int

const (
	purchaser     role = iota
	claimant           // claims the voucher
	looker             // sends the purchasers' read, on a new connection each time, and never writes
	countedLooker      // does so on a kept connection, and inserts a hit
)

// buyer is a racy app's worker, with one connection. It never retries an attempt.
type buyer struct {
	shop   *shop
	role   role
	proxy  int
	db     *sql.DB
	random *rand.Rand

	attempts            []books.Attempt
	views, refusedViews int
}

// work lets its last attempt finish after stop ends, unless ctx ends too.
func (b *buyer) work(ctx, stop context.Context) {
	for stop.Err() == nil {
		// A Conn, unlike a DB, does not send a statement again by itself.
		conn, err := b.db.Conn(ctx)
		if err != nil {
			sleep(stop, 5*backOff)
			continue
		}
		sold := b.serve(ctx, conn)
		_ = conn.Close() // a broken connection is closed already
		if !sold {
			sleep(stop, backOff)
		}
	}
}

// serve runs one request.
func (b *buyer) serve(ctx context.Context, conn *sql.Conn) (sold bool) {
	began, try := time.Now(), b.purchase
	switch {
	case b.role == looker, b.role == countedLooker:
		b.look(ctx, conn)
		return false
	case b.role == claimant:
		try = b.claim
	case b.shop.orderFirst:
		try = b.orderThenTake
	}
	attempt := try(ctx, conn)
	attempt.Proxy, attempt.Ended = b.proxy, time.Now()
	b.attempts = append(b.attempts, attempt)
	if sold = b.role == purchaser && attempt.Outcome == books.Acknowledged; sold {
		b.shop.noteSale(b.proxy, began)
	}
	return sold
}

func (b *buyer) read(ctx context.Context, conn *sql.Conn) (qty int64, err error) {
	err = conn.QueryRowContext(ctx, "SELECT qty FROM stock_"+b.shop.name+" WHERE id = ?", 1).Scan(&qty)
	return qty, err
}

func (b *buyer) order(attempt int64) statement {
	return statement{"INSERT INTO orders_" + b.shop.name + " (attempt) VALUES (?)", []any{attempt}}
}

// take mostly writes back what was read, less the units.
func (b *buyer) take(qty, units int64) statement {
	if b.random.IntN(5) == 0 {
		return statement{"UPDATE stock_" + b.shop.name + " SET qty = qty - ? WHERE id = 1", []any{units}}
	}
	return statement{"UPDATE stock_" + b.shop.name + " SET qty = ? WHERE id = 1", []any{qty - units}}
}

func (b *buyer) look(ctx context.Context, conn *sql.Conn) {
	_, err := b.read(ctx, conn)
	if err == nil && b.role == countedLooker {
		_, err = conn.ExecContext(ctx, "INSERT INTO hits_"+b.shop.name+" (page) VALUES (?)", 1)
	}
	if b.views++; isRefusal(err) {
		b.refusedViews++
	}
}

// purchase reads the stock, checks it and writes it back.
func (b *buyer) purchase(ctx context.Context, conn *sql.Conn) books.Attempt {
	a := books.Attempt{ID: b.shop.attempts.Add(1), Units: 1 + b.random.Int64N(3), Recorded: b.random.Float64() < b.shop.transactions}
	a.Outcome = checkThenWrite(ctx, conn, a.Recorded, func() (writes []statement, err error) {
		qty, err := b.read(ctx, conn)
		if err != nil || qty <= 0 {
			return nil, err
		}
		a.Units = min(a.Units, qty)
		if a.Recorded { // the order goes first, so a refusal has something to undo
			writes = append(writes, b.order(a.ID))
		}
		return append(writes, b.take(qty, a.Units)), nil
	})
	return a
}

// orderThenTake has no transaction, so its order stays whatever becomes of its take.
func (b *buyer) orderThenTake(ctx context.Context, conn *sql.Conn) books.Attempt {
	a := books.Attempt{ID: b.shop.attempts.Add(1), Units: 1}
	qty, err := b.read(ctx, conn)
	if err != nil || qty <= 0 {
		return a
	}
	order, take := b.order(a.ID), b.take(qty, a.Units)
	result, err := conn.ExecContext(ctx, order.sql, order.args...)
	if a.Order = (&books.Order{Outcome: outcomeOf(err)}); err != nil {
		return a
	}
	row, _ := result.LastInsertId() // which this driver always has
	_, err = conn.ExecContext(ctx, take.sql, take.args...)
	a.Order.Row, a.Outcome, a.Refused = uint64(row), outcomeOf(err), isRefusal(err)
	return a
}

func (b *buyer) claim(ctx context.Context, conn *sql.Conn) books.Attempt {
	a := books.Attempt{ID: b.shop.attempts.Add(1), Recorded: true}
	table, user := "redemptions_"+b.shop.name, b.shop.claims.Add(1)/rivals
	a.Outcome = checkThenWrite(ctx, conn, b.random.IntN(2) == 0, func() ([]statement, error) {
		var used int
		if err := conn.QueryRowContext(ctx, "SELECT COUNT(*) FROM "+table+" WHERE user_id = ? AND voucher_id = 1", user).Scan(&used); err != nil || used > 0 {
			return nil, err
		}
		return []statement{{"INSERT INTO " + table + " (attempt, user_id, voucher_id) VALUES (?, ?, 1)", []any{a.ID, user}}}, nil
	})
	return a
}

type statement struct {
	sql  string
	args []any
}

// checkThenWrite runs the writes that check asks for. With no transaction there must be at most one.
func checkThenWrite(ctx context.Context, conn *sql.Conn, transaction bool, check func() ([]statement, error)) (outcome books.Outcome) {
	if transaction {
		if _, err := conn.ExecContext(ctx, "BEGIN"); err != nil {
			return books.Declined
		}
		defer func() {
			if outcome != books.Acknowledged {
				_, _ = conn.ExecContext(ctx, "ROLLBACK") // a broken connection rolls back by itself
			}
		}()
	}
	writes, err := check()
	if err != nil || writes == nil {
		return books.Declined
	}
	if transaction {
		writes = append(writes, statement{sql: "COMMIT"})
	}
	for i, write := range writes {
		if _, err := conn.ExecContext(ctx, write.sql, write.args...); err != nil {
			if i < len(writes)-1 || hadNoEffect(err) {
				return books.Declined
			}
			return books.Unknown
		}
	}
	return books.Acknowledged
}

// outcomeOf is for a statement that commits by itself.
func outcomeOf(err error) books.Outcome {
	switch {
	case err == nil:
		return books.Acknowledged
	case hadNoEffect(err):
		return books.Declined
	}
	return books.Unknown
}

// isRefusal tells a proxy's refusal from the database's errors, and from a lost connection.
func isRefusal(err error) bool {
	refusal, ok := errors.AsType[*mysql.MySQLError](err)
	return ok && hadNoEffect(err) && strings.HasPrefix(refusal.Message, "stockgate:")
}

// hadNoEffect reports an error after which an app may take it that nothing was committed.
func hadNoEffect(err error) bool {
	const duplicate, lockWait, deadlock, signalled = 1062, 1205, 1213, 1644
	if refusal, ok := errors.AsType[*mysql.MySQLError](err); ok {
		return slices.Contains([]uint16{duplicate, lockWait, deadlock, signalled}, refusal.Number)
	}
	return errors.Is(err, driver.ErrBadConn) // the driver's word for a statement that it did not send
}
