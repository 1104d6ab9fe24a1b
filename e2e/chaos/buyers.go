package main

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"math/rand/v2"
	"slices"
	"sync/atomic"
	"time"

	"github.com/go-sql-driver/mysql"

	"stockgate/e2e/chaos/books"
)

const (
	// unitsEach makes a delivery small for its crowd, so that the shelf is often empty while faults strike.
	unitsEach     = 75
	deliveryRound = 50 * time.Millisecond
	// rivals is how many claims in a row are for the same customer.
	rivals = 4
	// backOff follows an attempt that did not succeed.
	backOff = 20 * time.Millisecond
)

// shop is one mode's stock and voucher.
type shop struct {
	mode string
	// crowd is the number of purchasers on each proxy.
	crowd int
	// transactions is the share of purchases that also insert an order. The others are a lone write, which can be merged.
	transactions float64

	attempts atomic.Int64
	claims   atomic.Int64
	sales    atomic.Int64
	// lastSale has, for each proxy, when an acknowledged purchase began most recently.
	lastSale [proxies]atomic.Pointer[time.Time]
}

func newShops() []*shop {
	return []*shop{
		{mode: "lock", crowd: 3, transactions: 0.75},
		{mode: "optimistic", crowd: 1, transactions: 0.75},
		{mode: "rewrite", crowd: 6, transactions: 0.05},
	}
}

// restock refills an empty shelf, directly. A delivery that fails is whole or absent.
func (s *shop) restock(ctx context.Context, db *sql.DB) error {
	var found int
	if err := db.QueryRowContext(ctx, "SELECT qty FROM stock_"+s.mode).Scan(&found); err != nil || found > 0 {
		return err
	}
	tx, err := db.BeginTx(ctx, nil)
	if err != nil {
		return err
	}
	defer func() { _ = tx.Rollback() }()
	delivery := unitsEach * s.crowd
	if err := tx.QueryRow("SELECT qty FROM stock_" + s.mode + " WHERE id = 1 FOR UPDATE").Scan(&found); err != nil {
		return err
	}
	if _, err := tx.Exec("INSERT INTO deliveries_"+s.mode+" (found, units) VALUES (?, ?)", found, delivery); err != nil {
		return err
	}
	if _, err := tx.Exec("UPDATE stock_"+s.mode+" SET qty = qty + ? WHERE id = 1", delivery); err != nil {
		return err
	}
	return tx.Commit()
}

// buyer is a racy app's worker, with one connection. It never retries an attempt.
type buyer struct {
	shop   *shop
	proxy  int
	db     *sql.DB
	random *rand.Rand
	// claimant is set if it claims the voucher instead of buying.
	claimant bool
	attempts []books.Attempt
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
		began, try := time.Now(), b.purchase
		if b.claimant {
			try = b.claim
		}
		attempt := try(ctx, conn)
		_ = conn.Close() // a broken connection is closed already
		b.attempts = append(b.attempts, attempt)
		if attempt.Outcome != books.Acknowledged || b.claimant {
			sleep(stop, backOff)
			continue
		}
		b.shop.sales.Add(1)
		b.shop.noteSale(b.proxy, began)
	}
}

func (s *shop) noteSale(proxy int, began time.Time) {
	for {
		last := s.lastSale[proxy].Load()
		if last != nil && last.After(began) || s.lastSale[proxy].CompareAndSwap(last, &began) {
			return
		}
	}
}

// purchase reads the stock, checks it and writes it back.
func (b *buyer) purchase(ctx context.Context, conn *sql.Conn) books.Attempt {
	mode := b.shop.mode
	a := books.Attempt{ID: b.shop.attempts.Add(1), Units: 1 + b.random.Int64N(3), Recorded: b.random.Float64() < b.shop.transactions}
	relative := b.random.IntN(5) == 0
	a.Outcome = checkThenWrite(ctx, conn, a.Recorded, func() (writes []statement, err error) {
		var qty int64
		if err := conn.QueryRowContext(ctx, "SELECT qty FROM stock_"+mode+" WHERE id = ?", 1).Scan(&qty); err != nil || qty <= 0 {
			return nil, err
		}
		a.Units = min(a.Units, qty)
		take := statement{"UPDATE stock_" + mode + " SET qty = ? WHERE id = 1", []any{qty - a.Units}}
		if relative {
			take = statement{"UPDATE stock_" + mode + " SET qty = qty - ? WHERE id = 1", []any{a.Units}}
		}
		if a.Recorded { // the order goes first, so a refusal has something to undo
			writes = append(writes, statement{"INSERT INTO orders_" + mode + " (attempt) VALUES (?)", []any{a.ID}})
		}
		return append(writes, take), nil
	})
	return a
}

func (b *buyer) claim(ctx context.Context, conn *sql.Conn) books.Attempt {
	a := books.Attempt{ID: b.shop.attempts.Add(1), Recorded: true}
	table, user := "redemptions_"+b.shop.mode, b.shop.claims.Add(1)/rivals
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

// hadNoEffect reports an error after which an app may take it that nothing was committed.
func hadNoEffect(err error) bool {
	const duplicate, lockWait, deadlock, signalled = 1062, 1205, 1213, 1644
	if refusal, ok := errors.AsType[*mysql.MySQLError](err); ok {
		return slices.Contains([]uint16{duplicate, lockWait, deadlock, signalled}, refusal.Number)
	}
	return errors.Is(err, driver.ErrBadConn) // the driver's word for a statement that it did not send
}
