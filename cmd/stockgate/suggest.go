package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"stockgate/internal/commands/generallog"
	"stockgate/internal/commands/suggest"
)

func suggestCommand() *cobra.Command {
	var options suggest.Options
	var asJSON bool
	cmd := &cobra.Command{
		Use:   "suggest GENERAL_LOG",
		Short: "List candidates for rules from a general query log",
		Long: `Suggest reads a MySQL or MariaDB general query log that covers some purchases,
and finds the counters that the app reads and then writes, and the rows that it
counts, adds up or looks for before it inserts one more. It prints them as rules
in observe mode, the likeliest first, each with its evidence. It connects to
nothing. A log proves no rule: stockgate rehearse finds one, and shows it work.

Give - to read standard input.`,
		Example: `  stockgate suggest /var/lib/mysql/general.log > rules.yaml
  zcat general.log.gz | stockgate suggest --database shop -
  stockgate suggest --json --top 0 general.log`,
		Args: func(_ *cobra.Command, args []string) error {
			if len(args) != 1 {
				return errors.New("give one general query log, or - for standard input; see stockgate suggest --help")
			}
			if options.Top < 0 {
				return errors.New("--top takes a count, or 0 for all rules")
			}
			return nil
		},
		RunE: func(cmd *cobra.Command, args []string) error {
			report, err := analyzeLog(args[0], options)
			if err != nil {
				return err
			}
			if asJSON {
				encoder := json.NewEncoder(cmd.OutOrStdout())
				encoder.SetIndent("", "  ")
				encoder.SetEscapeHTML(false)
				return encoder.Encode(report)
			}
			_, err = io.WriteString(cmd.OutOrStdout(), report.YAML())
			return err
		},
	}
	cmd.Flags().StringVar(&options.Database, "database", "", "the database `NAME` of connections for which the log shows none")
	cmd.Flags().IntVar(&options.Top, "top", 10, "print the first `N` rules; 0 prints all")
	cmd.Flags().BoolVar(&asJSON, "json", false, "print JSON instead of YAML")
	return cmd
}

func analyzeLog(path string, options suggest.Options) (*suggest.Report, error) {
	file, name := os.Stdin, "standard input"
	if path != "-" {
		opened, err := os.Open(path)
		if err != nil {
			return nil, err
		}
		defer opened.Close()
		file, name = opened, path
	}
	var log io.Reader = file
	if term.IsTerminal(int(os.Stderr.Fd())) {
		progress := &logProgress{log: file, out: os.Stderr}
		if info, err := file.Stat(); err == nil && info.Mode().IsRegular() {
			progress.size = info.Size()
		}
		defer progress.erase()
		log = progress
	}
	report, err := suggest.Analyze(log, options)
	if errors.Is(err, generallog.ErrNotALog) {
		err = fmt.Errorf("%s: %w", name, err)
	}
	return report, err
}

// logProgress keeps one line of a terminal up to date with how much has been read.
type logProgress struct {
	log io.Reader
	out io.Writer
	// size is 0 for a pipe.
	size, done int64
	shown      time.Time
}

func (p *logProgress) Read(buffer []byte) (int, error) {
	n, err := p.log.Read(buffer)
	p.done += int64(n)
	if time.Since(p.shown) >= 200*time.Millisecond {
		p.shown = time.Now()
		p.erase()
		fmt.Fprintf(p.out, "Read %.1f MB", float64(p.done)/1e6)
		if p.size > 0 {
			fmt.Fprintf(p.out, " (%d%%)", min(100, 100*p.done/p.size))
		}
	}
	return n, err
}

func (p *logProgress) erase() { fmt.Fprint(p.out, "\r\x1b[K") }
