package main

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/go-sql-driver/mysql"

	"stockgate/examples/sale"
)

// flashSale is what the command line asks for.
type flashSale struct {
	dsn   string
	via   []string
	stock int
	sale  sale.Sale
}

func (f flashSale) run(ctx context.Context, out io.Writer) error {
	server, err := f.server()
	if err != nil {
		return err
	}
	if err := createDatabase(ctx, server); err != nil {
		return err
	}
	server.DBName = sale.Database
	db, err := sql.Open("mysql", server.FormatDSN())
	if err != nil {
		return err
	}
	defer func() { _ = db.Close() }()
	if err := f.sale.App.Install(ctx, db, f.stock); err != nil {
		return err
	}

	f.sale.DSNs = f.instances(server)
	result, err := f.sale.Run(ctx)
	if err != nil {
		return err
	}
	books, err := f.sale.App.Books(ctx, db)
	if err != nil {
		return err
	}
	_, err = io.WriteString(out, f.report(result, books))
	return err
}

// server checks the command line and returns the server's DSN, without a database.
func (f flashSale) server() (*mysql.Config, error) {
	if f.dsn == "" {
		return nil, errors.New("--dsn is required, as user:password@tcp(host:port)/")
	}
	if f.stock < 0 {
		return nil, errors.New("--stock cannot be negative")
	}
	server, err := mysql.ParseDSN(f.dsn)
	// The driver's messages quote parts of the DSN, and in a mistyped one any part may be the password.
	if err != nil || (server.Net != "tcp" && server.Net != "unix") {
		return nil, errors.New("--dsn is not of the form user:password@tcp(host:port)/")
	}
	// A run deletes the rows of tables with names as common as orders.
	if server.DBName != "" && server.DBName != sale.Database {
		return nil, fmt.Errorf("the examples run only in the database %s: end --dsn at the slash", sale.Database)
	}
	server.DBName = ""
	return server, nil
}

func createDatabase(ctx context.Context, server *mysql.Config) error {
	db, err := sql.Open("mysql", server.FormatDSN())
	if err != nil {
		return err
	}
	defer func() { _ = db.Close() }()
	if _, err := db.ExecContext(ctx, "CREATE DATABASE IF NOT EXISTS "+sale.Database); err != nil {
		return fmt.Errorf("create the database %s: %w", sale.Database, err)
	}
	return nil
}

func (f flashSale) instances(server *mysql.Config) []string {
	if len(f.via) == 0 {
		return []string{server.FormatDSN()}
	}
	var dsns []string
	for _, address := range f.via {
		instance := server.Clone()
		instance.Net, instance.Addr = "tcp", address
		dsns = append(dsns, instance.FormatDSN())
	}
	return dsns
}

func (f flashSale) report(result sale.Result, books sale.Books) string {
	var text strings.Builder
	line := func(label string, count int) { fmt.Fprintf(&text, "%-20s %8d\n", label, count) }
	line("stock", f.stock)
	line("sold", result.Sold)
	line("left", books.Left)
	line("oversold", max(result.Sold-f.stock, 0))
	line("told sold out", result.SoldOut)
	if result.AlreadyBought > 0 {
		line("told already bought", result.AlreadyBought)
	}
	line("refused", result.Refusals())
	for _, code := range slices.Sorted(maps.Keys(result.Refused)) {
		line(fmt.Sprintf("  with error %d", code), result.Refused[code])
	}
	line("sales a second", int(result.Rate()))
	for _, p := range []float64{50, 99} {
		fmt.Fprintf(&text, "%-20s %8.1f\n", fmt.Sprintf("p%.0f, ms", p), float64(result.Percentile(p))/float64(time.Millisecond))
	}
	return text.String()
}
