package main

import (
	"errors"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"stockgate/internal/commands/setup"
	"stockgate/internal/commands/suggest"
	"stockgate/internal/common/config"
)

func initCommand() *cobra.Command {
	var path, account string
	var options setup.Options
	cmd := &cobra.Command{
		Use:   "init DSN [GENERAL_LOG]",
		Short: "Write a first configuration for a database",
		Long: `Write a commented configuration, and print the GRANTs that the proxy's own
account needs.

WooCommerce, PrestaShop, OpenMage, Zen Cart, OpenCart and Vendure are known by
their tables, whatever their prefix. Their rules start in observe mode. For any
other app it writes no rule, and the next step is stockgate rehearse. It lists
candidates as comments: from a general query log that covers a purchase (- is
standard input), or else from the names of columns.

The DSN's account needs SELECT on the database, in which nothing is changed. To
keep its password off the command line, put it in $` + setup.PasswordEnv + `.
It is written nowhere, and no file is ever overwritten.`,
		Example: `  stockgate init 'dba:PASSWORD@tcp(127.0.0.1:3306)/shop'
  ` + setup.PasswordEnv + `=... stockgate init mysql://dba@db.internal/shop general.log`,
		Args: func(_ *cobra.Command, args []string) error {
			if len(args) < 1 || len(args) > 2 {
				return errors.New("give a DSN, and a general query log if there is one; see stockgate init --help")
			}
			if strings.TrimSpace(account) == "" || path == "" {
				return errors.New("--account and --output take a name")
			}
			return nil
		},
		RunE: func(cmd *cobra.Command, args []string) error {
			target, err := setup.ParseDSN(args[0], os.Getenv(setup.PasswordEnv))
			if err != nil {
				return err
			}
			if err := config.CheckNew(path, "init"); err != nil {
				return err
			}
			if len(args) == 2 {
				options.Analyze = func(how suggest.Options) (*suggest.Report, error) { return analyzeLog(args[1], how) }
			}
			draft, err := setup.Inspect(cmd.Context(), target, options)
			if err != nil {
				return err
			}
			if err := draft.Create(path, account); err != nil {
				return err
			}
			return draft.PrintSteps(cmd.OutOrStdout(), path, account)
		},
	}
	cmd.Flags().StringVarP(&path, "output", "o", "stockgate.yaml", "the `FILE` to create")
	cmd.Flags().StringVar(&account, "account", "stockgate", "the `USER` that the proxy will log in as")
	cmd.Flags().BoolVar(&options.Enforce, "enforce", false, "enforce a known shop's rules from the start")
	return cmd
}
