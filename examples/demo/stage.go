package main

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"os"
	"slices"
	"time"

	"stockgate/examples/sale"
	"stockgate/internal/common/audit"
	"stockgate/internal/testbed"
)

var flavorNames = map[testbed.Flavor]string{testbed.MySQL: "MySQL", testbed.MariaDB: "MariaDB"}

// stage is everything that the demo starts, so that clear can undo it at any point.
type stage struct {
	server *testbed.Database
	db     *sql.DB
	binary string
	undo   []func() error
}

// books is a sale as its buyers saw it, and the stock that the database then held.
type books struct {
	sale.Result
	left int
}

func (s *stage) setUp(ctx context.Context) error {
	flavors := testbed.Installed()
	if len(flavors) == 0 {
		return errors.New("found neither MySQL 8.4 nor MariaDB: `make demo` installs one")
	}
	if err := s.build(ctx); err != nil {
		return err
	}
	if slices.Contains(flavors, testbed.MariaDB) { // it starts sooner
		return s.startDatabase(ctx, testbed.MariaDB)
	}
	return s.startDatabase(ctx, flavors[0])
}

func (s *stage) build(ctx context.Context) error {
	fmt.Println("Building stockgate ...")
	dir, err := os.MkdirTemp("", "stockgate-demo-")
	if err != nil {
		return err
	}
	s.undo = append(s.undo, func() error { return os.RemoveAll(dir) })
	s.binary, err = testbed.BuildProxy(ctx, dir)
	return err
}

func (s *stage) startDatabase(ctx context.Context, flavor testbed.Flavor) (err error) {
	fmt.Printf("Starting %s in a throwaway folder ...\n", flavorNames[flavor])
	if s.server, err = testbed.StartDatabase(ctx, flavor); err != nil {
		return err
	}
	s.undo = append(s.undo, s.server.Stop)
	fmt.Printf("%s listens on %s.\n", flavorNames[flavor], s.server.Addr)

	admin, err := s.open("")
	if err != nil {
		return err
	}
	if _, err := admin.ExecContext(ctx, "CREATE DATABASE "+sale.Database); err != nil {
		return err
	}
	s.db, err = s.open(sale.Database)
	return err
}

func (s *stage) open(database string) (*sql.DB, error) {
	db, err := sql.Open("mysql", s.server.DSN(s.server.Addr, database, ""))
	if err == nil {
		s.undo = append(s.undo, db.Close)
	}
	return db, err
}

func (s *stage) directAddrs() []string { return slices.Repeat([]string{s.server.Addr}, instances) }

// sell restocks the shop and holds a sale with one app instance for each address.
func (s *stage) sell(ctx context.Context, addrs []string) (books, error) {
	if err := app.Install(ctx, s.db, stock); err != nil {
		return books{}, err
	}
	flash := sale.Sale{App: app, Buyers: buyers, Pool: poolSize, Attempts: attempts, Watch: progress()}
	for _, addr := range addrs {
		flash.DSNs = append(flash.DSNs, s.server.DSN(addr, sale.Database, ""))
	}
	result, err := flash.Run(ctx)
	if err != nil {
		return books{}, err
	}
	fmt.Printf("  %6d sold in %.1f s\n", result.Sold, result.Elapsed.Seconds())
	if result.SoldOut == 0 {
		fmt.Printf("  Stopped after %d orders, with the app still selling.\n", attempts)
	}
	after, err := app.Books(ctx, s.db)
	return books{result, after.Left}, err
}

// progress returns a Watch that prints the count so far, once a second.
func progress() func(sale.Attempt) {
	sold, printed := 0, time.Now()
	return func(attempt sale.Attempt) {
		if attempt.Outcome() == sale.Sold {
			sold += attempt.Units
		}
		if time.Since(printed) >= time.Second {
			fmt.Printf("  %6d sold ...\n", sold)
			printed = time.Now()
		}
	}
}

// sellThroughProxies also returns the proxies' audit records, oldest first.
func (s *stage) sellThroughProxies(ctx context.Context, rules string) (books, []audit.Record, error) {
	config := testbed.ProxyConfig{Database: s.server, LockTable: sale.Database + ".locks", Protect: rules}
	var proxies []*testbed.Proxy
	var addrs []string
	for range instances {
		proxy, err := testbed.StartProxy(ctx, s.binary, config)
		if err != nil {
			return books{}, nil, err
		}
		s.undo = append(s.undo, proxy.Remove)
		proxies, addrs = append(proxies, proxy), append(addrs, proxy.Addr)
	}
	result, err := s.sell(ctx, addrs)
	if err != nil {
		return books{}, nil, err
	}
	records, err := testbed.FinalAudit(proxies...)
	slices.SortStableFunc(records, func(a, b audit.Record) int { return a.Time.Compare(b.Time) })
	return result, records, err
}

// clear stops the processes and removes their folders, newest first.
func (s *stage) clear() error {
	var err error
	for _, undo := range slices.Backward(s.undo) {
		err = errors.Join(err, undo())
	}
	if err == nil && len(s.undo) > 0 {
		fmt.Println("\nEverything that the demo started is stopped, and its files are removed.")
	}
	return err
}
