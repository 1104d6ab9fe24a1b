package main

import (
	"errors"
	"os"
	"time"

	"github.com/spf13/cobra"

	"stockgate/internal/commands/check"
	"stockgate/internal/common/plain"
)

func checkCommand() *cobra.Command {
	var path string
	var asJSON bool
	var options check.Options
	cmd := &cobra.Command{
		Use:   "check --config FILE",
		Short: "Test a configuration against the live database, changing nothing",
		Long: `Test a configuration against the live database and lock store, changing nothing.

Errors are mistakes to fix before serving, and make the exit status 1.
Warnings are what the proxy cannot see or undo, and leave it 0.`,
		Example: `  stockgate check --config config.yaml

  # Look for routines, triggers, events and views with an account that sees them all
  ` + check.InspectorPasswordEnv + `=... stockgate check --config config.yaml --inspect-as dba

  # Fail a pipeline on warnings too
  stockgate check --config config.yaml --json | jq -e '.findings == []'`,
		RunE: func(cmd *cobra.Command, _ []string) (err error) {
			if options.Timeout < time.Millisecond {
				return errors.New("--timeout must be at least 1ms")
			}
			options.InspectorPassword = os.Getenv(check.InspectorPasswordEnv)
			report := check.Run(cmd.Context(), path, options)
			if asJSON {
				err = plain.JSON(cmd.OutOrStdout(), report)
			} else {
				err = report.Print(cmd.OutOrStdout())
			}
			if err == nil && report.Errors > 0 {
				return errReported
			}
			return err
		},
	}
	needConfig(cmd, &path)
	flags := cmd.Flags()
	flags.BoolVar(&asJSON, "json", false, "print the report as one JSON object")
	flags.DurationVar(&options.Timeout, "timeout", 30*time.Second, "the limit for each step, such as the scan of one table")
	flags.BoolVar(&options.NoScan, "no-scan", false, "do not read the tables for rows that break a rule already")
	flags.StringVar(&options.Inspector, "inspect-as", "", "look for stored SQL as this `USER`, with the password in $"+check.InspectorPasswordEnv)
	return cmd
}
