// Command demo runs one flash sale straight against a throwaway database and then
// through stockgate, and shows the two sets of books side by side.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"strings"
	"syscall"

	"stockgate/examples/warehouse"
	"stockgate/internal/common/audit"
)

const (
	stock     = 300
	buyers    = 40
	instances = 3
	poolSize  = 10
	// attempts ends a sale that loses so many updates that its stock would last for minutes.
	attempts = 10000
)

var app = warehouse.App

func main() {
	// The signals stay caught to the end, so that a second Ctrl-C cannot cut the clean-up short.
	ctx, _ := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP, syscall.SIGPIPE)
	var s stage
	err := show(ctx, &s)
	if ctx.Err() != nil {
		err = errors.New("interrupted")
	}
	if err = errors.Join(err, s.clear()); err != nil {
		fmt.Fprintln(os.Stderr, "demo:", err)
		os.Exit(1)
	}
}

func show(ctx context.Context, s *stage) error {
	fmt.Printf("A shop has %d kettles, and %d buyers who keep ordering on %d app instances.\n", stock, buyers, instances)
	fmt.Print("The app reads the count, checks it and writes back one less, with no lock.\n\n")
	if err := s.setUp(ctx); err != nil {
		return err
	}

	fmt.Println("\nSale 1: the app talks straight to the database.")
	direct, err := s.sell(ctx, s.directAddrs())
	if err != nil {
		return err
	}

	_, rules, _ := strings.Cut(app.Config, "protect:\n")
	fmt.Printf("\nSale 2: the same app, with a stockgate beside each instance and this rule:\n\n%s\n", indent(rules))
	gated, records, err := s.sellThroughProxies(ctx, rules)
	if err != nil {
		return err
	}

	fmt.Printf("\nFrom stockgate's audit logs (%d records):\n\n%s", len(records), indent(auditTable(records)))
	fmt.Printf("\nThe books:\n\n%s\n", indent(booksTable(direct, gated)))
	return conclude(direct, gated, records)
}

// conclude says what the books show, and fails if those of the second sale do not balance.
func conclude(direct, gated books, records []audit.Record) error {
	if gated.Sold != stock || gated.left != 0 {
		return fmt.Errorf("through stockgate %d of %d were sold and %d are left", gated.Sold, stock, gated.left)
	}
	fmt.Printf("By itself the app sold %d kettles from a stock of %d. Through stockgate it sold exactly %d.\n",
		direct.Sold, stock, gated.Sold)
	if refused := gated.Refusals(); refused > 0 {
		fmt.Printf("The %d refused orders raced for the last kettles, and got an SQL error instead of a sale.\n", refused)
	}
	fmt.Printf("The committed changes in the audit logs add up to %s.\n", committedChange(records))
	return nil
}
