package main

import (
	"errors"
	"os/signal"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"stockgate/internal/commands/rehearse"
)

func rehearseCommand() *cobra.Command {
	// A buyer is let go before InnoDB's 50 seconds for a lock, and a web server's usual 60 for a page.
	options := rehearse.Options{Patience: 40 * time.Second}
	cmd := &cobra.Command{
		Use:   "rehearse --config FILE",
		Short: "Find the rule on a staging shop, and watch two buyers race under it",
		Long: `Serve a staging shop, and walk through three steps: look at a product, buy it,
and race two buyers for the last unit, with the rules off and on. The file may
have "protect: []". If the race is safe, the completed configuration is written.

You do each step in a browser, unless its flag gives a shell command for it.
Commands get their number in $` + rehearse.UnitsEnv + `. The purchases are real, so
never rehearse on a live shop.`,
		Example: `  stockgate rehearse --config stockgate.yaml
  stockgate rehearse --config stockgate.yaml --look ./look --buy ./buy --restock ./restock`,
		RunE: func(cmd *cobra.Command, _ []string) error {
			ctx, stop := signal.NotifyContext(cmd.Context(), syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP)
			defer stop()
			options.In, options.Out = cmd.InOrStdin(), cmd.OutOrStdout()
			err := rehearse.Run(ctx, options)
			if errors.Is(err, rehearse.ErrNotSafe) {
				return errReported
			}
			return err
		},
	}
	needConfig(cmd, &options.Config)
	cmd.Flags().StringVar(&options.Look, "look", "", "a `COMMAND` that opens the product and fills a cart")
	cmd.Flags().StringVar(&options.Buy, "buy", "", "a `COMMAND` that fills a new customer's cart and checks out")
	cmd.Flags().StringVar(&options.Restock, "restock", "", "a `COMMAND` that sets the stock")
	cmd.Flags().StringVarP(&options.Output, "output", "o", "stockgate.rehearsed.yaml", "the `FILE` to create")
	return cmd
}
