package main

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"math/rand/v2"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"

	"stockgate/examples/sale"
	"stockgate/internal/common/collect"
)

var schema = []string{
	"CREATE TABLE stock (id INT PRIMARY KEY, qty INT NOT NULL, version INT NOT NULL DEFAULT 0)",
	"CREATE TABLE orders (id BIGINT AUTO_INCREMENT PRIMARY KEY, item INT NOT NULL)",
	"CREATE TABLE app_locks (name VARCHAR(40) PRIMARY KEY, owner INT NOT NULL)",
	"CREATE TABLE claims (id BIGINT AUTO_INCREMENT PRIMARY KEY, item INT NOT NULL, KEY (item))",
	"CREATE TABLE articles (id INT PRIMARY KEY, title VARCHAR(40) NOT NULL)",
}

// buyer is one request at a time on a connection of its own.
type buyer struct {
	// Its own items are as far apart as there are buyers.
	id, buyers int
	conn       sale.Conn
	// pool gives new connections.
	pool  *sql.DB
	redis *redis.Client
	// over is closed when the run ends, after which a buyer stops retrying.
	over <-chan struct{}
}

// An app serves one request for an item. The stock never runs out, so it returns nil or errGaveUp.
type app struct {
	serve func(ctx context.Context, b *buyer, item int) error
	// takes is the units that a request takes, and orders the orders that it makes.
	takes, orders, claims int
	// onState is set if what it changes is the version, as a state.
	onState bool
}

var errGaveUp = errors.New("the run ended before the buyer got through")

var (
	racy            = app{serve: readThenWrite, takes: 1}
	conditional     = app{serve: conditionalUpdate, takes: 1}
	lockTable       = app{serve: withLockTable, takes: 1}
	redisLock       = app{serve: withRedisLock, takes: 1}
	versioned       = app{serve: withVersion, takes: 1}
	racyOrder       = app{serve: purchase("", true, 0), takes: 1, orders: 1}
	lockedOrder     = app{serve: purchase(" FOR UPDATE", true, 0), takes: 1, orders: 1}
	slowOrder       = app{serve: purchase("", true, work), takes: 1, orders: 1}
	slowLockedOrder = app{serve: purchase(" FOR UPDATE", true, work), takes: 1, orders: 1}
	browsed         = app{serve: amongLookers, takes: 1}
	reconnecting    = app{serve: onNewConnection, takes: 1}
	listing         = app{serve: listAll}
	importing       = app{serve: importAll}
	counted         = app{serve: claim(false), claims: 1}
	lockedCount     = app{serve: claim(true), claims: 1}
	pointSelect     = app{serve: func(ctx context.Context, b *buyer, item int) error {
		var title string
		return b.conn.QueryRowContext(ctx, "SELECT title FROM articles WHERE id = ?", item).Scan(&title)
	}}
)

var readThenWrite = purchase("", false, 0)

// work is what a slow checkout spends between its take and its order.
const work = 5 * time.Millisecond

// purchase writes back one less than it read. If it is ordered, it inserts an order too, after a pause and in a transaction.
func purchase(lock string, ordered bool, pause time.Duration) func(context.Context, *buyer, int) error {
	return func(ctx context.Context, b *buyer, item int) error {
		return sale.CheckThenWrite(ctx, b.conn, ordered, func() ([]sale.Statement, error) {
			stock := sale.Stock{Table: "stock", Item: item}
			qty, err := stock.Read(ctx, b.conn, lock)
			take := stock.Set("?", qty-1)
			if !ordered || err != nil {
				return []sale.Statement{take}, err
			}
			_, err = b.conn.ExecContext(ctx, take.SQL, take.Args...)
			time.Sleep(pause)
			return []sale.Statement{{SQL: "INSERT INTO orders (item) VALUES (" + strconv.Itoa(item) + ")"}}, err
		})
	}
}

// amongLookers shows ten pages, which send the checkout's read for any item, before each purchase.
func amongLookers(ctx context.Context, b *buyer, item int) error {
	for range 10 {
		page := sale.Stock{Table: "stock", Item: rand.IntN(manyRows)} //nolint:gosec // no secret
		if _, err := page.Read(ctx, b.conn, ""); err != nil && !errors.Is(err, sale.ErrSoldOut) {
			return err
		}
	}
	return readThenWrite(ctx, b, item)
}

func onNewConnection(ctx context.Context, b *buyer, item int) error {
	conn, err := b.pool.Conn(ctx)
	if err != nil {
		return err
	}
	return errors.Join(readThenWrite(ctx, &buyer{conn: conn}, item), conn.Close())
}

func listAll(ctx context.Context, b *buyer, _ int) error {
	_, err := b.conn.ExecContext(ctx, "SELECT * FROM stock")
	return err
}

var importSQL = sync.OnceValue(func() string {
	tuples := make([]string, manyRows)
	for id := range tuples {
		tuples[id] = fmt.Sprintf("(%d, %d, 1)", id, ampleStock)
	}
	return "INSERT INTO stock (id, qty, version) VALUES " + strings.Join(tuples, ",") + " ON DUPLICATE KEY UPDATE qty = VALUES(qty), version = version + 1"
})

func importAll(ctx context.Context, b *buyer, _ int) error {
	_, err := b.conn.ExecContext(ctx, importSQL())
	return err
}

// claim counts an item's claims and adds one. Locked, it does so in a transaction that holds the item's row.
func claim(locked bool) func(context.Context, *buyer, int) error {
	return func(ctx context.Context, b *buyer, item int) error {
		return sale.CheckThenWrite(ctx, b.conn, locked, func() (_ []sale.Statement, err error) {
			if locked {
				_, err = sale.Stock{Table: "stock", Item: item}.Read(ctx, b.conn, " FOR UPDATE")
			}
			var count int
			if err == nil {
				err = b.conn.QueryRowContext(ctx, "SELECT COUNT(*) FROM claims WHERE item = ?", item).Scan(&count)
			}
			return []sale.Statement{{SQL: "INSERT INTO claims (item) VALUES (" + strconv.Itoa(item) + ")"}}, err
		})
	}
}

// basket lists some of the buyer's own items, from one on.
func (b *buyer) basket(first, lines int) (items []int) {
	for line := range lines {
		items = append(items, (first+line*b.buyers)%(manyRows/b.buyers*b.buyers))
	}
	return items
}

func listOf(items []int) string {
	return strings.Join(collect.Map(items, strconv.Itoa), ", ")
}

// stateChange reads the state of some rows, and sets the next.
func stateChange(rows int) app {
	return app{onState: true, serve: func(ctx context.Context, b *buyer, item int) error {
		where := " WHERE id IN (" + listOf(b.basket(item, rows)) + ")"
		if rows == 1 {
			where = " WHERE id = " + strconv.Itoa(item)
		}
		var id, state int
		err := b.conn.QueryRowContext(ctx, "SELECT id, version FROM stock"+where).Scan(&id, &state)
		if err == nil {
			_, err = b.conn.ExecContext(ctx, "UPDATE stock SET version = "+strconv.Itoa(state+1)+where)
		}
		return err
	}}
}

// orderFirst reads each line's stock, commits the order, and then takes the stock.
func orderFirst(lines int) app {
	return app{takes: lines, orders: 1, serve: func(ctx context.Context, b *buyer, first int) error {
		return sale.CheckThenWrite(ctx, b.conn, false, func() ([]sale.Statement, error) {
			writes := []sale.Statement{{SQL: "INSERT INTO orders (item) VALUES (" + strconv.Itoa(first) + ")"}}
			for _, item := range b.basket(first, lines) {
				stock := sale.Stock{Table: "stock", Item: item}
				qty, err := stock.Read(ctx, b.conn, "")
				if err != nil {
					return nil, err
				}
				writes = append(writes, stock.Set("?", qty-1))
			}
			return writes, nil
		})
	}}
}

// booking adds a claim on each of some items, in one transaction.
func booking(rows int) app {
	return app{claims: rows, serve: func(ctx context.Context, b *buyer, first int) error {
		return sale.CheckThenWrite(ctx, b.conn, true, func() ([]sale.Statement, error) {
			return collect.Map(b.basket(first, rows), func(item int) sale.Statement {
				return sale.Statement{SQL: "INSERT INTO claims (item) VALUES (" + strconv.Itoa(item) + ")"}
			}), nil
		})
	}}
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
