package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"

	"stockgate/examples/sale"
	"stockgate/examples/tickets"
	"stockgate/internal/testbed"
)

// keyApp serves one request of an app that keeps its stock in Redis.
type keyApp struct {
	serve func(context.Context, *redis.Client) error
	takes int
}

var errRetry = errors.New("another buyer came first")

func keyPairs() []pair {
	hot := side{label: "hot key, `GET` then `SET`", proxies: 1, keyApp: keyApp{takes: 1, serve: func(ctx context.Context, c *redis.Client) error { return tickets.Buy(ctx, c) }}}
	relay := func(id, label string, depth int) pair {
		app := keyApp{serve: func(ctx context.Context, c *redis.Client) error {
			if depth == 1 {
				return c.Get(ctx, "page").Err()
			}
			pipeline := c.Pipeline()
			for range depth {
				pipeline.Get(ctx, "page")
			}
			_, err := pipeline.Exec(ctx)
			return err
		}}
		return pair{id: id, onKeys: true, target: 0.8, buyers: 16, ours: side{label: label, proxies: 1, keyApp: app},
			theirs: side{label: "the same through HAProxy", haproxy: true, keyApp: app}}
	}
	return []pair{
		{id: "key-watch", onKeys: true, target: 2, ours: hot, theirs: side{label: "its own `WATCH` retries", keyApp: keyApp{buyWatching, 1}}},
		{id: "key-lock", onKeys: true, target: 2, ours: hot, theirs: side{label: "its own `SET NX` lock", keyApp: keyApp{buyLocking, 1}}},
		relay("key-relay", "`GET` of an unprotected key", 1),
		relay("key-pipeline", "pipelines of 50 such", 50),
	}
}

func buyWatching(ctx context.Context, client *redis.Client) error {
	err := client.Watch(ctx, func(tx *redis.Tx) error {
		left, err := tx.Get(ctx, tickets.Key).Int()
		if err == nil {
			_, err = tx.TxPipelined(ctx, func(queued redis.Pipeliner) error { return queued.Set(ctx, tickets.Key, left-1, 0).Err() })
		}
		return err
	}, tickets.Key)
	if errors.Is(err, redis.TxFailedErr) {
		return errRetry
	}
	return err
}

// buyLocking pauses between tries, without which its waiters would slow the holder down.
func buyLocking(ctx context.Context, client *redis.Client) error {
	const pause = 10 * time.Millisecond
	if taken, err := client.SetNX(ctx, "lock", 1, 10*time.Second).Result(); err != nil || !taken {
		time.Sleep(pause)
		return cmp.Or(err, errRetry)
	}
	return errors.Join(tickets.Buy(ctx, client), client.Del(ctx, "lock").Err())
}

func (l *lab) measureKeys(ctx context.Context, p pair, s side, length time.Duration) (_ sample, err error) {
	r, addr, buyers := &route{}, l.redis.Addr, cmp.Or(p.buyers, 100)
	defer func() { err = errors.Join(err, r.close()) }()
	if s.haproxy {
		if err := r.startHAProxy(ctx, l.dir, addr); err != nil {
			return sample{}, err
		}
		addr = r.addrs[0]
	} else if s.proxies > 0 {
		proxy, err := testbed.StartProxy(ctx, l.binary, testbed.ProxyConfig{Redis: addr, Protect: "- {key: 'tickets:*', step: -1}"})
		if err != nil {
			return sample{}, err
		}
		r.proxies, addr = append(r.proxies, proxy), proxy.RedisAddr
	}
	direct, client := redis.NewClient(&redis.Options{Addr: l.redis.Addr}), redis.NewClient(&redis.Options{Addr: addr, PoolSize: buyers})
	defer direct.Close()
	defer client.Close()
	if err := direct.MSet(ctx, tickets.Key, ampleStock, "page", "Article").Err(); err != nil {
		return sample{}, err
	}
	from := time.Now().Add(warmUp)
	until := from.Add(length)
	tallies, failures := make([]tally, buyers), make([]error, buyers)
	var running sync.WaitGroup
	for i := range buyers {
		running.Go(func() {
			for start := time.Now(); failures[i] == nil && ctx.Err() == nil && time.Now().Before(until); {
				if err := s.keyApp.serve(context.Background(), client); !errors.Is(err, errRetry) {
					end := time.Now()
					tallies[i].requests, failures[i], start = append(tallies[i].requests, sale.Attempt{Start: start, End: end}), err, end
				}
			}
		})
	}
	running.Wait()
	result, served := summarise(tallies, from, until)
	left, err := direct.Get(ctx, tickets.Key).Int()
	if err = cmp.Or(cmp.Or(failures...), err); err == nil && ampleStock-left != served*s.keyApp.takes {
		err = fmt.Errorf("the books are wrong: %d requests were served, and %d units taken", served, ampleStock-left)
	}
	return result, err
}
