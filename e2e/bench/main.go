// Command bench measures stockgate against the same apps fixed by hand, on
// servers of its own on loopback. Every figure is a ratio within one run.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"regexp"
	"slices"
	"syscall"
	"time"
)

type options struct {
	rounds    int
	length    time.Duration
	only      *regexp.Regexp
	chart     string
	purchases int
}

func main() {
	var opts options
	only := flag.String("only", "", "run only the measurements whose id matches this regular expression")
	flag.IntVar(&opts.rounds, "rounds", 5, "how often each pair runs")
	flag.DurationVar(&opts.length, "length", 2*time.Second, "how long each run is measured")
	flag.StringVar(&opts.chart, "chart", "", "write a chart of the main pairs to this SVG file")
	flag.IntVar(&opts.purchases, "purchases", 1_000_000, "how many distinct rows the memory measurement buys")
	flag.Parse()

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	var err error
	if opts.only, err = regexp.Compile(*only); err == nil {
		err = run(ctx, opts)
	}
	if stop(); err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, opts options) (err error) {
	lab, err := openLab(ctx)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, lab.close()) }()

	var headline []comparison
	for _, group := range groups() {
		var results []comparison
		for _, p := range group.pairs {
			if !opts.only.MatchString(p.id) {
				continue
			}
			result, err := lab.compare(ctx, p, opts)
			if err != nil {
				return fmt.Errorf("%s: %w", p.id, err)
			}
			results = append(results, result)
			if slices.Contains(charted, p.id) {
				headline = append(headline, result)
			}
		}
		printTable(group.title, results)
	}
	if err := lab.measureMemory(ctx, opts); err != nil {
		return err
	}
	if opts.chart == "" || len(headline) == 0 {
		return nil
	}
	return os.WriteFile(opts.chart, chart(headline), 0o644)
}

func progress(line string) { fmt.Fprintln(os.Stderr, line) }
