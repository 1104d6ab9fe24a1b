// Command flashsale stocks one of the example apps, runs a flash sale on it and
// prints the books.
package main

import (
	"context"
	"fmt"
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"

	"stockgate/examples/checkout"
	"stockgate/examples/sale"
	"stockgate/examples/voucher"
	"stockgate/examples/warehouse"
)

var apps = map[string]sale.App{
	warehouse.App.Name: warehouse.App,
	voucher.App.Name:   voucher.App,
	checkout.App.Name:  checkout.App,
}

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := newCommand().ExecuteContext(ctx)
	stop()
	if err != nil {
		os.Exit(1)
	}
}

func newCommand() *cobra.Command {
	var f flashSale
	command := &cobra.Command{
		Use:   "flashsale warehouse|voucher|checkout",
		Short: "Stock an example app, run a flash sale on it and print the books",
		Long: "flashsale creates the app's tables in the database " + sale.Database + ", deletes their rows,\n" +
			"stocks them and lets the buyers in. It touches no other database.",
		Example: "  flashsale warehouse --dsn 'app:secret@tcp(127.0.0.1:3306)/'\n" +
			"  flashsale warehouse --dsn 'app:secret@tcp(127.0.0.1:3306)/' --via 127.0.0.1:3307",
		Args:         cobra.ExactArgs(1),
		SilenceUsage: true,
		RunE: func(command *cobra.Command, args []string) error {
			app, ok := apps[args[0]]
			if !ok {
				return fmt.Errorf("no app is called %q: choose warehouse, voucher or checkout", args[0])
			}
			f.sale.App = app
			return f.run(command.Context(), command.OutOrStdout())
		},
	}
	flags := command.Flags()
	flags.StringVar(&f.dsn, "dsn", "", "the database server, as `user:password@tcp(host:port)/` (required)")
	flags.StringSliceVar(&f.via, "via", nil, "the `host:port` that buyers connect to instead, one for each app instance")
	flags.IntVar(&f.stock, "stock", 200, "units on sale")
	flags.IntVar(&f.sale.Buyers, "buyers", 100, "buyers who order at the same time")
	flags.IntVar(&f.sale.Pool, "pool", 10, "connections of each app instance; 0 gives every buyer its own")
	flags.IntVar(&f.sale.Attempts, "attempts", 50000, "stop after this many orders, sold out or not")
	flags.IntVar(&f.sale.Customer, "customer", 0, "place every order as the customer with this `id`")
	flags.BoolVar(&f.sale.Prepared, "prepared", false, "send prepared statements instead of text")
	flags.BoolVar(&f.sale.Varying, "varying", false, "take 1 to 3 units an order (checkout only)")
	return command
}
