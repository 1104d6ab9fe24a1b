package main

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/prometheus/procfs"
	"github.com/redis/go-redis/v9"

	"stockgate/examples/sale"
	"stockgate/internal/testbed"
)

const warmUp = 500 * time.Millisecond

// sample is one run of one side.
type sample struct {
	rate     float64
	p50, p99 time.Duration
	// refused counts the requests that met error 1213 and were sent again.
	refused int
	// proxy and server are the processor time that each has spent on a request.
	proxy, server time.Duration
}

// comparison is all the rounds of a pair.
type comparison struct {
	pair
	ourRuns, theirRuns []sample
}

func (l *lab) compare(ctx context.Context, p pair, opts options) (comparison, error) {
	c := comparison{pair: p}
	measure := l.measure
	if p.onKeys {
		measure = l.measureKeys
	}
	for round := range opts.rounds {
		ours, err := measure(ctx, p, p.ours, opts.length)
		if err != nil {
			return c, err
		}
		theirs, err := measure(ctx, p, p.theirs, opts.length)
		if err != nil {
			return c, err
		}
		c.ourRuns, c.theirRuns = append(c.ourRuns, ours), append(c.theirRuns, theirs)
		progress(fmt.Sprintf("%s, round %d: %v against %v", p.id, round+1, ours, theirs))
	}
	return c, nil
}

func (l *lab) measure(ctx context.Context, p pair, s side, length time.Duration) (_ sample, err error) {
	db, err := l.database(ctx, cmp.Or(p.flavor, testbed.MySQL))
	if err != nil {
		return sample{}, err
	}
	rows := cmp.Or(p.rows, 1)
	if err := db.stock(ctx, p); err != nil {
		return sample{}, err
	}
	route, err := l.route(ctx, db, p, s)
	if err != nil {
		return sample{}, err
	}
	defer func() { err = errors.Join(err, route.close()) }()
	crowd, err := l.gather(ctx, db, route, p, cmp.Or(s.buyers, p.buyers, 100))
	defer crowd.close()
	if err != nil {
		return sample{}, err
	}

	from := time.Now()
	if !p.cold {
		from = from.Add(warmUp)
	}
	until := from.Add(length)
	proxy, server := processorTime(route.pids()...), processorTime(db.PID())
	defer time.AfterFunc(time.Until(until), crowd.stop).Stop()
	// Each buyer has rows of its own, if there are enough.
	tallies, err := crowd.shop(ctx, s.app, func(b *buyer, n int) (int, bool) {
		return (b.id + n%max(rows/len(crowd.buyers), 1)*len(crowd.buyers)) % rows, true
	})
	if err != nil {
		return sample{}, err
	}
	result, served := summarise(tallies, from, until)
	requests := time.Duration(max(served, 1))
	result.proxy, result.server = (processorTime(route.pids()...)-proxy)/requests, (processorTime(db.PID())-server)/requests
	return result, db.checkBooks(ctx, p, s.app, served)
}

// processorTime is what some processes have used so far. It is 0 on a system with no /proc.
func processorTime(pids ...int) (used time.Duration) {
	for _, pid := range pids {
		process, err := procfs.NewProc(pid)
		if err != nil {
			return 0
		}
		if stat, err := process.Stat(); err == nil {
			used += time.Duration(stat.CPUTime() * float64(time.Second))
		}
	}
	return used
}

// summarise counts the sales that ended within the measured time. Its latencies
// include the buyers who were still waiting at the end, who are the unluckiest.
func summarise(tallies []tally, from, until time.Time) (s sample, served int) {
	var measured sale.Result
	for _, t := range tallies {
		s.refused += t.refused
		for _, r := range t.requests {
			if r.Err == nil {
				served++
			}
			if r.End.After(from) {
				measured.Latencies = append(measured.Latencies, r.End.Sub(r.Start))
			}
			if r.Err == nil && r.End.After(from) && r.End.Before(until) {
				s.rate += 1 / until.Sub(from).Seconds()
			}
		}
	}
	s.p50, s.p99 = measured.Percentile(50), measured.Percentile(99)
	return s, served
}

// crowd is the buyers of one run, logged in.
type crowd struct {
	buyers []*buyer
	pools  []*sql.DB
	conns  []*sql.Conn
	redis  *redis.Client
	stop   func()
}

type tally struct {
	requests []sale.Attempt
	refused  int
}

// gather connects the buyers. The caller closes the crowd, also after an error.
func (l *lab) gather(ctx context.Context, db *database, r *route, p pair, buyers int) (*crowd, error) {
	over := make(chan struct{})
	c := &crowd{stop: sync.OnceFunc(func() { close(over) }), redis: redis.NewClient(&redis.Options{Addr: l.redis.Addr, PoolSize: buyers})}
	// Each buyer keeps a connection for a request, as PHP's driver does, and says so.
	params := fmt.Sprintf("connectionAttributes=_client_name:mysqlnd&interpolateParams=%t", !p.prepared)
	if p.tls {
		params += "&tls=skip-verify"
	}
	for _, addr := range r.addrs {
		pool, err := sql.Open("mysql", db.DSN(addr, shop, params))
		if err != nil {
			return c, err
		}
		pool.SetMaxIdleConns(0)
		c.pools = append(c.pools, pool)
	}
	for id := range buyers {
		conn, err := c.pools[id%len(c.pools)].Conn(ctx)
		if err != nil {
			return c, err
		}
		c.conns = append(c.conns, conn)
		c.buyers = append(c.buyers, &buyer{id: id, buyers: buyers, conn: conn, pool: c.pools[id%len(c.pools)], redis: c.redis, over: over})
	}
	return c, nil
}

func (c *crowd) close() {
	// The run's books have been checked, so a failure to close changes nothing.
	for _, conn := range c.conns {
		_ = conn.Close()
	}
	for _, pool := range c.pools {
		_ = pool.Close()
	}
	_ = c.redis.Close()
}

// shop has every buyer send requests for the items that next gives, until there are none or the crowd stops.
func (c *crowd) shop(ctx context.Context, a app, next func(b *buyer, n int) (item int, more bool)) ([]tally, error) {
	defer context.AfterFunc(ctx, c.stop)()
	tallies, failures := make([]tally, len(c.buyers)), make([]error, len(c.buyers))
	var buyers sync.WaitGroup
	for i, b := range c.buyers {
		buyers.Go(func() {
			if failures[i] = b.shop(a, next, &tallies[i]); failures[i] != nil {
				c.stop()
			}
		})
	}
	buyers.Wait()
	return tallies, cmp.Or(ctx.Err(), cmp.Or(failures...))
}

func (b *buyer) shop(a app, next func(*buyer, int) (int, bool), t *tally) error {
	for n := 0; ; n++ {
		item, more := next(b, n)
		select {
		case <-b.over:
			more = false
		default:
		}
		if !more {
			return nil
		}
		start := time.Now()
		err := b.retry(0, func() (bool, error) {
			// A context that can end would cost the driver a goroutine switch for each statement.
			err := a.serve(context.Background(), b, item)
			if sale.Code(err) == sale.CodeConflict {
				t.refused++
				return false, nil
			}
			return true, err
		})
		if err != nil && !errors.Is(err, errGaveUp) {
			return err
		}
		t.requests = append(t.requests, sale.Attempt{Start: start, End: time.Now(), Err: err})
	}
}
