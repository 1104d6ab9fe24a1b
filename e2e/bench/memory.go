package main

import (
	"context"
	"errors"
	"fmt"
	"os/exec"
	"strconv"
	"strings"
	"time"

	"stockgate/internal/testbed"
)

const idleConnections = 2000

func (l *lab) measureMemory(ctx context.Context, opts options) error {
	if opts.only.MatchString("idle") {
		if err := l.withProxy(ctx, idleConnections, idleConnections, measureIdle); err != nil {
			return fmt.Errorf("idle: %w", err)
		}
	}
	if !opts.only.MatchString("distinct") {
		return nil
	}
	return l.withProxy(ctx, 100, opts.purchases, func(ctx context.Context, db *database, c *crowd, proxy *testbed.Proxy) error {
		return measureDistinct(ctx, db, c, proxy, opts.purchases)
	})
}

func (l *lab) withProxy(ctx context.Context, buyers, rows int, f func(context.Context, *database, *crowd, *testbed.Proxy) error) (err error) {
	db, err := l.database(ctx, testbed.MySQL)
	if err != nil {
		return err
	}
	if err := db.stock(ctx, pair{rows: rows}); err != nil {
		return err
	}
	route, err := l.route(ctx, db, pair{}, side{proxies: 1})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, route.close()) }()
	crowd, err := l.gather(ctx, db, route, pair{}, buyers)
	defer crowd.close()
	if err != nil {
		return err
	}
	return f(ctx, db, crowd, route.proxies[0])
}

// measureIdle has each connection buy once, so that its buffers and stack are in use, and then rest.
func measureIdle(ctx context.Context, _ *database, c *crowd, proxy *testbed.Proxy) error {
	if _, err := c.shop(ctx, racy, func(b *buyer, n int) (int, bool) { return b.id, n == 0 }); err != nil {
		return err
	}
	time.Sleep(2 * time.Second)
	size, err := residentMB(ctx, proxy)
	fmt.Printf("%d idle connections: %d MB resident (target: at most 150 MB, %s)\n\n", idleConnections, size, verdict(size <= 150))
	return err
}

func measureDistinct(ctx context.Context, db *database, c *crowd, proxy *testbed.Proxy, purchases int) error {
	const stages = 5
	each := purchases / stages / len(c.buyers)
	var sizes []string
	for stage := range stages {
		_, err := c.shop(ctx, racy, func(b *buyer, n int) (int, bool) { return (stage*each+n)*len(c.buyers) + b.id, n < each })
		if err != nil {
			return err
		}
		size, err := residentMB(ctx, proxy)
		if err != nil {
			return err
		}
		sizes = append(sizes, fmt.Sprintf("%d MB after %d", size, (stage+1)*each*len(c.buyers)))
		progress("distinct: " + sizes[stage])
	}
	fmt.Printf("Purchases of distinct rows: %s\n\n", strings.Join(sizes, ", "))
	return db.checkBooks(ctx, pair{}, racy, stages*each*len(c.buyers))
}

func residentMB(ctx context.Context, proxy *testbed.Proxy) (int, error) {
	out, err := exec.CommandContext(ctx, "ps", "-o", "rss=", "-p", strconv.Itoa(proxy.PID())).Output()
	if err != nil {
		return 0, err
	}
	kibibytes, err := strconv.Atoi(strings.TrimSpace(string(out)))
	return kibibytes * 1024 / 1e6, err
}
