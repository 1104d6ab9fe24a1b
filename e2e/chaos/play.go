package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"time"

	"stockgate/e2e/chaos/books"
)

// patience bounds each wait for the shop. A recovery that takes less is left for the checker to judge.
const patience = 30 * time.Second

// play runs the stage from start to end, and returns what the checker needs.
func (s *stage) play(ctx context.Context, blows []blow, sales int) (e books.Evidence, err error) {
	defer func() {
		if err != nil {
			s.printLogs()
		}
		err = errors.Join(err, s.keepLogs(), s.tearDown())
	}()
	if err := s.setUp(ctx); err != nil {
		return e, err
	}
	e.Lease = lease
	closeShops := s.openShops(ctx)
	if err = s.sellInPeace(ctx); err == nil {
		e.FirstFault = time.Now()
		e.Recoveries, err = s.strike(ctx, blows, sales)
		e.Kills = s.kills
	}
	if err := errors.Join(err, closeShops()); err != nil {
		return e, err
	}
	if e.Locks, err = s.locksLeft(ctx); err != nil {
		return e, err
	}
	e.Shops, err = s.collect(ctx)
	return e, err
}

// openShops starts the buyers and the deliveries. The buyers keep their
// connections afterwards, since closing them would free whatever they hold.
func (s *stage) openShops(ctx context.Context) (closeShops func() error) {
	ctx, abandon := context.WithCancel(ctx)
	open, stop := context.WithCancel(ctx)
	var workers sync.WaitGroup
	for _, b := range s.buyers {
		workers.Go(func() { b.work(ctx, open) })
	}
	for _, shop := range s.shops {
		workers.Go(func() {
			for open.Err() == nil {
				_ = shop.restock(ctx, s.direct) // fails while the database is down
				if shop.form == reservation {
					_ = shop.expire(ctx, s.direct) // likewise
				}
				sleep(open, deliveryRound)
			}
		})
	}
	return func() error {
		defer abandon()
		stop()
		overdue := time.AfterFunc(patience, abandon)
		workers.Wait()
		if !overdue.Stop() {
			return errors.New("a buyer's statement was never answered")
		}
		return nil
	}
}

// sellInPeace lets the shops that order first sell out a few times with no fault, when every order must get its unit.
func (s *stage) sellInPeace(ctx context.Context) error {
	const sellOuts = 3
	began := time.Now()
	err := await(ctx, began, func() error {
		for _, shop := range s.shops {
			if shop.orderFirst && shop.sellOuts() < sellOuts {
				return fmt.Errorf("the %s shop has sold out only %d times", shop.name, shop.sellOuts())
			}
		}
		return s.recovered(began)
	})
	if err != nil {
		return fmt.Errorf("before any fault: %w", err)
	}
	return nil
}

// strike spreads the faults over the sales, one at a time.
func (s *stage) strike(ctx context.Context, blows []blow, sales int) (recoveries []books.Recovery, err error) {
	for i, blow := range blows {
		back, err := blow.inject(ctx, s, s.nodes[blow.victim])
		if err == nil {
			err = s.awaitRecovery(ctx, back)
		}
		if err != nil {
			return nil, fmt.Errorf("%s: %w", blow.name, err)
		}
		took := time.Since(back).Round(time.Millisecond)
		recoveries = append(recoveries, books.Recovery{Fault: blow.name, Took: took})
		fmt.Printf("%-16s %3d/%d %7d sold  resumed in %-7v %s\n", s.setting, i+1, len(blows), s.sold(), took, blow.name)
		for s.sold() < sales*(i+1)/len(blows) {
			if err := s.awaitRecovery(ctx, time.Now()); err != nil {
				return nil, fmt.Errorf("some time after %q: %w", blow.name, err)
			}
		}
	}
	return recoveries, nil
}

func (s *stage) sold() (n int) {
	for _, shop := range s.shops {
		n += int(shop.sales.Load())
	}
	return n
}

func (s *stage) awaitRecovery(ctx context.Context, since time.Time) error {
	return await(ctx, since, func() error { return s.recovered(since) })
}

func await(ctx context.Context, since time.Time, check func() error) error {
	for {
		err := check()
		if err == nil || ctx.Err() != nil || time.Since(since) > patience {
			return errors.Join(err, ctx.Err())
		}
		sleep(ctx, 10*time.Millisecond)
	}
}

// recovered requires of every proxy a whole purchase in every shop, and that it has its lock store.
func (s *stage) recovered(since time.Time) error {
	for _, shop := range s.shops {
		for i := range s.nodes {
			if last := shop.lastSale[i].Load(); last == nil || last.Before(since) {
				return fmt.Errorf("proxy %d sells nothing in the %s shop", i+1, shop.name)
			}
		}
	}
	for i, n := range s.nodes {
		if log := n.proxy.Log(); strings.LastIndex(log, "the lock store failed") > strings.LastIndex(log, "the lock store is back") {
			return fmt.Errorf("proxy %d does not lock", i+1)
		}
	}
	return nil
}

// locksLeft gives a dead proxy's lease the time to expire and be swept. One that a live proxy forgot is renewed for ever.
func (s *stage) locksLeft(ctx context.Context) ([]string, error) {
	deadline := time.Now().Add(2*lease + books.Grace)
	for {
		held, err := s.heldLocks(ctx)
		if err != nil || len(held) == 0 || time.Now().After(deadline) {
			return held, err
		}
		sleep(ctx, 200*time.Millisecond) // InnoDB refreshes its list only if it is left unread for 100 ms
	}
}

// collect stops the proxies, so that their audit logs are whole, and gathers each shop's evidence.
func (s *stage) collect(ctx context.Context) (shops []books.Shop, err error) {
	for _, proxy := range s.started {
		if err := proxy.Stop(); err != nil {
			return nil, err
		}
		if strings.Contains(proxy.Log(), "panic") {
			return nil, errors.New("a proxy logged a panic")
		}
	}
	for _, shop := range s.shops {
		evidence := books.Shop{Name: shop.name}
		for _, b := range s.buyers {
			switch {
			case b.shop != shop:
			case b.role == claimant:
				evidence.Claims = append(evidence.Claims, b.attempts...)
			case b.role == purchaser:
				evidence.Purchases = append(evidence.Purchases, b.attempts...)
			default:
				evidence.Views, evidence.RefusedViews = evidence.Views+b.views, evidence.RefusedViews+b.refusedViews
			}
		}
		err = errors.Join(err, evidence.ReadTables(ctx, s.direct))
		for _, proxy := range s.started {
			err = errors.Join(err, evidence.ReadAudit(proxy.AuditPath))
		}
		shops = append(shops, evidence)
	}
	return shops, err
}

func (s *stage) printLogs() {
	for _, proxy := range s.started {
		fmt.Printf("\nlog of the proxy at %s, process %d:\n%s", proxy.Addr, proxy.PID(), proxy.Log())
	}
}

func (s *stage) keepLogs() error {
	if s.keep == "" {
		return nil
	}
	err := os.MkdirAll(s.keep, 0o700)
	for i, proxy := range s.started {
		name := filepath.Join(s.keep, fmt.Sprintf("%s-%s-%d", s.flavor, s.store, i+1))
		records, unread := os.ReadFile(proxy.AuditPath)
		err = errors.Join(err, unread, os.WriteFile(name+".jsonl", records, 0o600), os.WriteFile(name+".log", []byte(proxy.Log()), 0o600))
	}
	return err
}

func sleep(ctx context.Context, d time.Duration) {
	select {
	case <-time.After(d):
	case <-ctx.Done():
	}
}
