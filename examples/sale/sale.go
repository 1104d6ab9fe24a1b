package sale

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/go-sql-driver/mysql"
)

// failurePause keeps buyers from spinning while a server is down.
const failurePause = 20 * time.Millisecond

// Sale describes a flash sale. Each buyer orders again and again, until the app
// has no single unit left for it or the sale has used up its Attempts.
type Sale struct {
	App App
	// DSNs has one go-sql-driver DSN for each app instance. Buyers are spread evenly over them.
	DSNs   []string
	Buyers int
	// Pool is how many connections each instance shares among its buyers.
	// With 0, every buyer has a dedicated connection.
	Pool int
	// Prepared sends server-side prepared statements instead of text.
	Prepared bool
	// Varying makes orders take from 1 to App.MaxUnits units instead of 1.
	Varying bool
	// Attempts bounds the orders of all buyers together. It is required, because
	// an app that loses updates may never see its stock run out.
	Attempts int
	// Customer, if set, places every order. Otherwise each order has a new customer.
	Customer int
	// Pay, if set, becomes every order's Pay.
	Pay func(context.Context) error
	// Watch, if set, is told of each attempt as it ends, one call at a time.
	Watch func(Attempt)
	// SurviveFailures counts an error that is no refusal and goes on, where the sale would stop.
	SurviveFailures bool
}

// Run holds the sale. If ctx ends or an order fails, it returns the cause together
// with what had been counted until then.
func (s Sale) Run(ctx context.Context) (Result, error) {
	if len(s.DSNs) == 0 || s.Buyers < 1 || s.Attempts < 1 || s.Pool < 0 {
		return Result{}, errors.New("a sale needs a DSN, at least one buyer and one attempt, and a pool of 0 or more")
	}
	if s.Pay == nil {
		s.Pay = func(context.Context) error { return nil }
	}
	pools, err := s.connect(ctx)
	defer closeAll(pools)
	if err != nil {
		return Result{}, err
	}

	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	r := &run{Sale: s}
	start := time.Now()
	var buyers sync.WaitGroup
	for buyer := range s.Buyers {
		buyers.Go(func() {
			if err := r.shop(ctx, buyer, pools[buyer%len(pools)]); err != nil {
				stop(err)
			}
		})
	}
	buyers.Wait()
	r.result.Elapsed = time.Since(start)
	return r.result, context.Cause(ctx)
}

// connect returns a pool for each instance, or a pool of one for each dedicated buyer.
// The caller closes them, also after an error.
func (s Sale) connect(ctx context.Context) ([]*sql.DB, error) {
	count, size := len(s.DSNs), s.Pool
	if s.Pool == 0 {
		count, size = s.Buyers, 1
	}
	var pools []*sql.DB
	for i := range count {
		config, err := mysql.ParseDSN(s.DSNs[i%len(s.DSNs)])
		if err != nil {
			return pools, err
		}
		config.InterpolateParams = !s.Prepared
		config.Logger = &mysql.NopLogger{} // what it would log comes back as an error too
		connector, err := mysql.NewConnector(config)
		if err != nil {
			return pools, err
		}
		pool := sql.OpenDB(connector)
		pool.SetMaxOpenConns(size)
		pool.SetMaxIdleConns(size)
		pools = append(pools, pool)
		if err := fill(ctx, pool, size); err != nil {
			return pools, fmt.Errorf("connect to %s: %w", config.Addr, err)
		}
	}
	return pools, nil
}

// fill opens a pool's connections, so that logging in is no part of the sale's figures.
func fill(ctx context.Context, pool *sql.DB, size int) error {
	for range size {
		conn, err := pool.Conn(ctx)
		if err != nil {
			return err
		}
		defer func() { _ = conn.Close() }()
	}
	return nil
}

func closeAll(pools []*sql.DB) {
	for _, pool := range pools {
		_ = pool.Close()
	}
}

// run is the state that the buyers of one sale share.
type run struct {
	Sale
	attempts atomic.Int64

	mu     sync.Mutex
	result Result
}

// shop is one buyer's part in the sale.
func (r *run) shop(ctx context.Context, buyer int, db Conn) error {
	most := 1
	if r.Varying {
		most = r.App.MaxUnits
	}
	for ctx.Err() == nil {
		n := int(r.attempts.Add(1))
		if n > r.Attempts {
			break
		}
		order := Order{Customer: n, Units: 1 + n%most, Pay: r.Pay}
		if r.Customer != 0 {
			order.Customer = r.Customer
		}
		attempt := r.try(ctx, buyer, db, order)
		switch attempt.Outcome() {
		case SoldOut:
			if order.Units == 1 {
				return nil
			}
			most = order.Units - 1 // settle for fewer, so that the last units sell too
		case Failed:
			if !r.SurviveFailures {
				return fmt.Errorf("buyer %d: %w", buyer, attempt.Err)
			}
			time.Sleep(failurePause)
		case Sold, AlreadyBought, Refused:
		}
	}
	return nil
}

func (r *run) try(ctx context.Context, buyer int, db Conn, order Order) Attempt {
	attempt := Attempt{Buyer: buyer, Customer: order.Customer, Units: order.Units, Start: time.Now()}
	attempt.Err = r.App.Buy(ctx, db, order)
	attempt.End = time.Now()

	r.mu.Lock()
	defer r.mu.Unlock()
	r.result.add(attempt)
	if r.Watch != nil {
		r.Watch(attempt)
	}
	return attempt
}
