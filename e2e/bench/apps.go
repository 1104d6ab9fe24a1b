package main

import (
	"context"
	"database/sql"
	"errors"
	"strconv"
	"time"

	"github.com/redis/go-redis/v9"

	"stockgate/examples/sale"
)

var schema = []string{
	"CREATE TABLE stock (id INT PRIMARY KEY, qty INT NOT NULL, version INT NOT NULL DEFAULT 0)",
	"CREATE TABLE orders (id BIGINT AUTO_INCREMENT PRIMARY KEY, item INT NOT NULL)",
	"CREATE TABLE app_locks (name VARCHAR(40) PRIMARY KEY, owner INT NOT NULL)",
	"CREATE TABLE articles (id INT PRIMARY KEY, title VARCHAR(40) NOT NULL)",
}

// buyer is one request at a time on a connection of its own.
type buyer struct {
	id    int
	conn  *sql.Conn
	redis *redis.Client
	// over is closed when the run ends, after which a buyer stops retrying.
	over <-chan struct{}
}

// An app serves one request for an item. The stock never runs out, so it returns nil or errGaveUp.
type app struct {
	serve func(ctx context.Context, b *buyer, item int) error
	// takes is the units that a request takes, and orders the orders that it makes.
	takes, orders int
}

var errGaveUp = errors.New("the run ended before the buyer got through")

var (
	racy        = app{serve: readThenWrite, takes: 1}
	conditional = app{serve: conditionalUpdate, takes: 1}
	lockTable   = app{serve: withLockTable, takes: 1}
	redisLock   = app{serve: withRedisLock, takes: 1}
	versioned   = app{serve: withVersion, takes: 1}
	racyOrder   = app{serve: purchase("", true), takes: 1, orders: 1}
	lockedOrder = app{serve: purchase(" FOR UPDATE", true), takes: 1, orders: 1}
	pointSelect = app{serve: func(ctx context.Context, b *buyer, item int) error {
		var title string
		return b.conn.QueryRowContext(ctx, "SELECT title FROM articles WHERE id = ?", item).Scan(&title)
	}}
)

var readThenWrite = purchase("", false)

// purchase writes back one less than it read. If it is ordered, it inserts an order too, in a transaction.
func purchase(lock string, ordered bool) func(context.Context, *buyer, int) error {
	return func(ctx context.Context, b *buyer, item int) error {
		return sale.CheckThenWrite(ctx, b.conn, ordered, func() ([]sale.Statement, error) {
			stock := sale.Stock{Table: "stock", Item: item}
			qty, err := stock.Read(ctx, b.conn, lock)
			if ordered {
				return []sale.Statement{stock.Set("?", qty-1), {SQL: "INSERT INTO orders (item) VALUES (" + strconv.Itoa(item) + ")"}}, err
			}
			return []sale.Statement{stock.Set("?", qty-1)}, err
		})
	}
}

func conditionalUpdate(ctx context.Context, b *buyer, item int) error {
	took, err := changed(b.conn.ExecContext(ctx, "UPDATE stock SET qty = qty - 1 WHERE id = ? AND qty >= 1", item))
	if err == nil && !took {
		return sale.ErrSoldOut
	}
	return err
}

func changed(result sql.Result, err error) (bool, error) {
	if err != nil {
		return false, err
	}
	rows, err := result.RowsAffected()
	return rows == 1, err
}

// retry calls try, with a pause after each failure, until it succeeds or the run is over.
func (b *buyer) retry(pause time.Duration, try func() (bool, error)) error {
	for {
		if done, err := try(); done || err != nil {
			return err
		}
		select {
		case <-b.over:
			return errGaveUp
		case <-time.After(pause):
		}
	}
}

func withLockTable(ctx context.Context, b *buyer, item int) error {
	name := "stock:" + strconv.Itoa(item)
	err := b.retry(50*time.Millisecond, func() (bool, error) {
		_, err := b.conn.ExecContext(ctx, "INSERT INTO app_locks (name, owner) VALUES (?, ?)", name, b.id)
		if code := sale.Code(err); code == sale.CodeDuplicate || code == sale.CodeConflict {
			return false, nil
		}
		return true, err
	})
	if err != nil {
		return err
	}
	err = readThenWrite(ctx, b, item)
	_, failure := b.conn.ExecContext(ctx, "DELETE FROM app_locks WHERE name = ? AND owner = ?", name, b.id)
	return errors.Join(err, failure)
}

var release = redis.NewScript(`if redis.call("GET", KEYS[1]) == ARGV[1] then return redis.call("DEL", KEYS[1]) end return 0`)

func withRedisLock(ctx context.Context, b *buyer, item int) error {
	name := "app:stock:" + strconv.Itoa(item)
	err := b.retry(20*time.Millisecond, func() (bool, error) { return b.redis.SetNX(ctx, name, b.id, 10*time.Second).Result() })
	if err != nil {
		return err
	}
	err = readThenWrite(ctx, b, item)
	return errors.Join(err, release.Run(ctx, b.redis, []string{name}, b.id).Err())
}

func withVersion(ctx context.Context, b *buyer, item int) error {
	return b.retry(0, func() (bool, error) {
		var qty, version int
		if err := b.conn.QueryRowContext(ctx, "SELECT qty, version FROM stock WHERE id = ?", item).Scan(&qty, &version); err != nil {
			return false, err
		}
		return changed(b.conn.ExecContext(ctx, "UPDATE stock SET qty = ?, version = version + 1 WHERE id = ? AND version = ?", qty-1, item, version))
	})
}
