package main

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"github.com/spf13/cobra"

	"stockgate/internal/audit"
	"stockgate/internal/auditquery"
	"stockgate/internal/config"
	"stockgate/internal/plain"
	"stockgate/rules"
)

// auditFlags are what every audit command takes, and the query that they make.
type auditFlags struct {
	config, since, until string
	json                 bool

	query auditquery.Query
	rules []rules.Rule
}

func auditCommand() *cobra.Command {
	f := &auditFlags{}
	cmd := f.listing(auditquery.Records(), &cobra.Command{
		Use:   "audit [LOG...]",
		Short: "Search, follow and add up audit logs",
		Long: `Print the records of one or several proxies' audit logs, merged by time.

A LOG is a proxy's audit.path, and stands for its rotated files too. It may be
a .gz file, or - for standard input. With no LOG, --config names it.`,
		Example: `  stockgate audit audit.jsonl --since 15m --outcome refused,unknown
  stockgate audit web1/audit.jsonl web2/audit.jsonl --table stock --since 0s --follow
  stockgate audit summary --config config.yaml
  stockgate audit history audit.jsonl --table stock --key 7`,
	})
	flags := cmd.PersistentFlags()
	flags.StringVarP(&f.config, "config", "c", "", "a configuration `FILE`, for its audit.path and its rules")
	flags.StringVar(&f.since, "since", "", "from this `TIME`: 2026-03-01T09:00 (UTC unless it has a zone), or an age such as 15m or 7d")
	flags.StringVar(&f.until, "until", "", "up to this `TIME`")
	flags.StringVar(&f.query.Table, "table", "", "only this `TABLE` or rule: stock, shop.stock or shop.stock.qty")
	flags.StringVar(&f.query.Key, "key", "", "only the row with this `KEY`, with commas between its values")
	flags.StringSliceVar(&f.query.Outcomes, "outcome", nil, "only these `OUTCOMES`: committed, rolled_back, unknown, no_match, failed, no_write, refused")
	flags.BoolVar(&f.json, "json", false, "print JSON")
	cmd.CompletionOptions.SetDefaultShellCompDirective(cobra.ShellCompDirectiveNoFileComp)
	cobra.CheckErr(cmd.MarkPersistentFlagFilename("config", "yaml", "yml"))
	cobra.CheckErr(cmd.RegisterFlagCompletionFunc("outcome", cobra.FixedCompletions(auditquery.Outcomes, cobra.ShellCompDirectiveNoFileComp)))
	cmd.AddCommand(f.summaryCommand(), f.historyCommand(), f.refusalsCommand(), f.observedCommand())
	return cmd
}

// command gives cmd its logs as arguments, and has the query ready when run is called.
func (f *auditFlags) command(cmd *cobra.Command, run func() error) *cobra.Command {
	cmd.Args = cobra.ArbitraryArgs
	cmd.ValidArgsFunction = cobra.FixedCompletions(nil, cobra.ShellCompDirectiveDefault)
	cmd.SuggestionsMinimumDistance = 2
	cmd.RunE = func(_ *cobra.Command, logs []string) error {
		if err := f.prepare(logs); err != nil {
			return err
		}
		err := run()
		// A mistyped subcommand is taken for a log.
		if near := cmd.SuggestionsFor(f.query.Logs[0]); errors.Is(err, fs.ErrNotExist) && len(near) > 0 {
			return fmt.Errorf("%w; did you mean %s %s?", err, cmd.CommandPath(), near[0])
		}
		return err
	}
	return cmd
}

func (f *auditFlags) prepare(logs []string) (err error) {
	now := time.Now()
	if f.query.Since, err = auditquery.ParseTime(f.since, now); err != nil {
		return fmt.Errorf("--since: %w", err)
	}
	if f.query.Until, err = auditquery.ParseTime(f.until, now); err != nil {
		return fmt.Errorf("--until: %w", err)
	}
	if f.config != "" {
		cfg, err := config.LoadRules(f.config)
		if err != nil {
			return err
		}
		if f.rules = cfg.Rules; len(logs) == 0 {
			if err := checkConfiguredLog(cfg.Audit.Path); err != nil {
				return err
			}
			logs = []string{cfg.Audit.Path}
		}
	}
	if f.query.Logs = logs; len(logs) == 0 {
		return errors.New("name an audit log, or a configuration with --config; see stockgate audit --help")
	}
	return nil
}

// checkConfiguredLog explains the ways in which a path that serves a proxy does not serve a reader.
func checkConfiguredLog(path string) error {
	info, err := os.Stat(path)
	switch {
	case errors.Is(err, fs.ErrNotExist) && !filepath.IsAbs(path):
		return fmt.Errorf("audit.path is %s, which is not in this folder; run this in the proxy's working directory, or name the log", path)
	case err == nil && !info.Mode().IsRegular():
		return fmt.Errorf("audit.path is %s, which is not a file; name a saved copy of the log, or - for standard input", path)
	}
	return nil
}

func (f *auditFlags) listing(view auditquery.View, cmd *cobra.Command) *cobra.Command {
	follow := cmd.Flags().BoolP("follow", "f", false, "go on printing records as they are written")
	return f.command(cmd, func() error {
		return f.query.List(cmd.Context(), auditquery.Listing{
			View: view, JSON: f.json, Follow: *follow, Out: cmd.OutOrStdout(), Warnings: cmd.ErrOrStderr(),
		})
	})
}

func (f *auditFlags) historyCommand() *cobra.Command {
	return f.listing(auditquery.History(), &cobra.Command{
		Use:     "history --table TABLE --key KEY [LOG...]",
		Short:   "Show what happened to one item",
		Example: "  stockgate audit history audit.jsonl --table stock --key 7 --since 2026-03-01",
		PreRunE: func(*cobra.Command, []string) error {
			if f.query.Table == "" || f.query.Key == "" {
				return errors.New("name the item with --table and --key")
			}
			return nil
		},
	})
}

func (f *auditFlags) refusalsCommand() *cobra.Command {
	return f.listing(auditquery.Refusals(), &cobra.Command{
		Use:   "refusals [LOG...]",
		Short: "List refusals, with the ids that their connections had just inserted",
		Long: `List refusals, with the ids that their connections had just inserted.

Look those ids up from the last: a row that still exists may be an order with no
stock behind it. On a pooled connection the earlier ones are other requests'.
A line that ends in claim=TABLE refused the order itself, so none was saved.`,
		Example: "  stockgate audit refusals audit.jsonl --since 24h",
		PreRunE: func(*cobra.Command, []string) error {
			if len(f.query.Outcomes) > 0 {
				return errors.New("refusals takes no --outcome")
			}
			f.query.Outcomes = []string{string(audit.Refused)}
			return nil
		},
	})
}

func (f *auditFlags) summaryCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "summary [LOG...]",
		Short: "Add up each row's sales, returns, refusals and waits",
		Long: `Add up each row's sales, returns, refusals and waits. For a rule in auto mode,
also count ample and scarce writes and claims, and list what was learnt.

A sale moves stock down and a coupon's counter up. With --config the rules say
which it is. Without it, the columns are DOWN and UP.`,
		Example: "  stockgate audit summary --config config.yaml web1/audit.jsonl web2/audit.jsonl",
	}
	top := cmd.Flags().Uint16("top", 20, "print the `N` busiest rows of each rule; 0 prints all, as --json does")
	return f.command(cmd, func() error {
		summary, err := f.query.Summarize(f.rules)
		switch {
		case err != nil:
			return err
		case f.json:
			return plain.JSON(cmd.OutOrStdout(), summary)
		}
		return summary.Print(cmd.OutOrStdout(), int(*top))
	})
}

func (f *auditFlags) observedCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "observed [LOG...]",
		Short:   "Add up the harm that observe mode saw, and what each mode would have refused",
		Example: "  stockgate audit observed audit.jsonl --since 7d",
	}
	return f.command(cmd, func() error {
		observations, err := f.query.Observe()
		switch {
		case err != nil:
			return err
		case f.json:
			return plain.JSON(cmd.OutOrStdout(), observations)
		}
		return observations.Print(cmd.OutOrStdout())
	})
}
