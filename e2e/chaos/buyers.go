package main

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"math/rand/v2"
	"strings"
	"time"

	"github.com/go-sql-driver/mysql"

	"stockgate/e2e/chaos/books"
	"stockgate/examples/sale"
)

const (
	// rivals is how many claims in a row are for the same customer.
	rivals = 4
	// backOff follows an attempt that did not succeed.
	backOff = 20 * time.Millisecond
	// codeReadOnly is the error for a write to a server that is no longer the primary.
	codeReadOnly = 1290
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
	// onReplica is set once its connection has got the read-only error.
	onReplica bool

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
		if b.onReplica {
			b.disconnect()
		}
		if !sold {
			sleep(stop, backOff)
		}
	}
}

// note passes on the error of a request, and remembers if it calls for a new connection.
func (b *buyer) note(err error) error {
	if sale.Code(err) == codeReadOnly {
		b.onReplica = true
	}
	return err
}

// disconnect closes the idle connection, so that the next request opens another.
func (b *buyer) disconnect() {
	b.db.SetMaxIdleConns(0)
	b.db.SetMaxIdleConns(1)
	b.onReplica = false
}

// checkThenWrite sends one request's statements.
func (b *buyer) checkThenWrite(ctx context.Context, conn *sql.Conn, transaction bool, check func() ([]sale.Statement, error)) error {
	return b.note(sale.CheckThenWrite(ctx, conn, transaction, check))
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
	case b.shop.form == reservation:
		try = b.reserveThenPay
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

func (b *buyer) order(attempt int64) sale.Statement {
	return sale.Statement{SQL: "INSERT INTO orders_" + b.shop.name + " (attempt) VALUES (?)", Args: []any{attempt}}
}

// take mostly writes back what was read, less the units.
func (b *buyer) take(qty, units int64) sale.Statement {
	if b.shop.form == ledger {
		return b.shop.add(-units)
	}
	if b.random.IntN(5) == 0 {
		return b.shop.stock().Set("qty - ?", units)
	}
	return b.shop.stock().Set("?", qty-units)
}

func (b *buyer) look(ctx context.Context, conn *sql.Conn) {
	_, err := b.shop.left(ctx, conn, "")
	if (err == nil || errors.Is(err, sale.ErrSoldOut)) && b.role == countedLooker {
		_, err = conn.ExecContext(ctx, "INSERT INTO hits_"+b.shop.name+" (page) VALUES (?)", 1)
	}
	if b.views++; isRefusal(b.note(err)) {
		b.refusedViews++
	}
}

// purchase reads the stock, checks it and writes it back.
func (b *buyer) purchase(ctx context.Context, conn *sql.Conn) books.Attempt {
	a := books.Attempt{ID: b.shop.attempts.Add(1), Units: 1 + b.random.Int64N(3), Recorded: b.random.Float64() < b.shop.transactions}
	a.Outcome = outcomeOf(b.checkThenWrite(ctx, conn, a.Recorded, func() (writes []sale.Statement, err error) {
		qty, err := b.shop.left(ctx, conn, "")
		if err != nil {
			return nil, err
		}
		a.Units = min(a.Units, qty)
		if a.Recorded { // the order goes first, so a refusal has something to undo
			writes = append(writes, b.order(a.ID))
		}
		return append(writes, b.take(qty, a.Units)), nil
	}))
	return a
}

// orderThenTake has no transaction, so its order stays whatever becomes of its take.
func (b *buyer) orderThenTake(ctx context.Context, conn *sql.Conn) books.Attempt {
	a := books.Attempt{ID: b.shop.attempts.Add(1), Units: 1}
	qty, err := b.shop.left(ctx, conn, "")
	if err != nil {
		return a
	}
	order, take := b.order(a.ID), b.take(qty, a.Units)
	result, err := conn.ExecContext(ctx, order.SQL, order.Args...)
	if a.Order = (&books.Order{Outcome: outcomeOf(b.note(err))}); err != nil {
		return a
	}
	row, _ := result.LastInsertId() // which this driver always has
	_, err = conn.ExecContext(ctx, take.SQL, take.Args...)
	a.Order.Row, a.Outcome, a.Refused = uint64(row), outcomeOf(b.note(err)), isRefusal(err)
	return a
}

func (b *buyer) claim(ctx context.Context, conn *sql.Conn) books.Attempt {
	a := books.Attempt{ID: b.shop.attempts.Add(1), Recorded: true}
	table, user := "redemptions_"+b.shop.name, b.shop.claims.Add(1)/rivals
	a.Outcome = outcomeOf(b.checkThenWrite(ctx, conn, b.random.IntN(2) == 0, func() ([]sale.Statement, error) {
		var used int
		err := conn.QueryRowContext(ctx, "SELECT COUNT(*) FROM "+table+" WHERE user_id = ? AND voucher_id = 1", user).Scan(&used)
		if used > 0 {
			return nil, sale.ErrAlreadyBought
		}
		return []sale.Statement{{SQL: "INSERT INTO " + table + " (attempt, user_id, voucher_id) VALUES (?, ?, 1)", Args: []any{a.ID, user}}}, err
	}))
	return a
}

func outcomeOf(err error) books.Outcome {
	switch {
	case err == nil:
		return books.Acknowledged
	case hadNoEffect(err), errors.Is(err, sale.ErrNotCommitted):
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
	const lockWait = 1205
	unsent := errors.Is(err, driver.ErrBadConn)
	return unsent || sale.Code(err) == lockWait || sale.Code(err) == codeReadOnly || sale.Attempt{Err: err}.Outcome() == sale.Refused
}
