// Command matrix holds flash sales in a running shop, over its own checkout, and checks the books after each.
// It adds products, orders and customers and changes settings, so it is for a staging copy only.
package main

import (
	"context"
	"database/sql"
	"errors"
	"flag"
	"fmt"
	"maps"
	"os"
	"os/signal"
	"regexp"
	"slices"
	"strings"

	_ "github.com/go-sql-driver/mysql"
)

const adminPasswordEnv = "SHOP_ADMIN_PASSWORD"

// options is the command line.
type options struct {
	site         site
	witnesses    witnesses
	shop         string
	dsn, feedDSN string
	cases        *regexp.Regexp
	repeats      int
	verbose      bool
}

func parseFlags() options {
	o := options{cases: regexp.MustCompile(""), site: site{adminPassword: os.Getenv(adminPasswordEnv)}}
	flag.StringVar(&o.shop, "shop", "", "the software: "+strings.Join(slices.Sorted(maps.Keys(shops)), ", "))
	flag.StringVar(&o.site.url, "url", "", "the shop's address")
	flag.StringVar(&o.dsn, "dsn", "", "its database, reached directly: user:password@tcp(host:port)/name")
	flag.StringVar(&o.feedDSN, "feed-dsn", "", "the same through a proxy, for restocks (default: -dsn)")
	flag.StringVar(&o.site.prefix, "prefix", "", "the prefix of its tables (default: the software's own)")
	flag.StringVar(&o.site.adminURL, "admin-url", "", "its back office's address (default: the software's own)")
	flag.StringVar(&o.site.adminUser, "admin", "admin", "an account there, whose password is in "+adminPasswordEnv)
	flag.StringVar(&o.witnesses.mailbox, "mail", "", "the file that the shop's mail is appended to")
	flag.Func("proxy", "a proxy's admin.listen, to count late refusals; may be repeated", func(address string) error {
		o.witnesses.proxies = append(o.witnesses.proxies, address)
		return nil
	})
	flag.Func("cases", "run only the cases whose names match this regular expression", func(pattern string) (err error) {
		o.cases, err = regexp.Compile(pattern)
		return err
	})
	flag.IntVar(&o.repeats, "repeats", 5, "how often to run a case that sells out")
	flag.BoolVar(&o.verbose, "v", false, "print what refused buyers saw, even if the outcome is right")
	flag.Parse()
	o.site.url = strings.TrimSuffix(o.site.url, "/")
	return o
}

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	err := runMatrix(ctx, parseFlags())
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "matrix:", err)
		os.Exit(1)
	}
}

func runMatrix(ctx context.Context, o options) (err error) {
	if shops[o.shop] == nil || o.site.url == "" || o.dsn == "" {
		return errors.New("it needs -url, -dsn and a -shop that -h lists")
	}
	if o.site.db, err = sql.Open("mysql", o.dsn); err != nil {
		return err
	}
	defer o.site.db.Close()
	if o.site.feed = o.site.db; o.feedDSN != "" {
		if o.site.feed, err = sql.Open("mysql", o.feedDSN); err != nil {
			return err
		}
		defer o.site.feed.Close()
	}

	store := shops[o.shop](o.site)
	var runs, right int
	for _, s := range sales() {
		if !o.cases.MatchString(s.name) {
			continue
		}
		for repeat := 0; ctx.Err() == nil && (repeat == 0 || s.sellsOut() && repeat < o.repeats); repeat++ {
			result, err := run(ctx, store, o.witnesses, s)
			if errors.Is(err, errNoSuchCase) {
				fmt.Printf("%-19s %v\n", s.name, err)
				break
			}
			runs++
			if report(s, result, err, o.verbose) {
				right++
			}
		}
	}
	if runs == 0 || right < runs {
		return fmt.Errorf("%d of %d sales were right", right, runs)
	}
	fmt.Printf("All %d sales were right.\n", runs)
	return ctx.Err()
}

// report prints one run, and returns whether it was right.
func report(s sale, result *outcome, err error, verbose bool) bool {
	if err != nil {
		fmt.Printf("%-19s FAILED: %v\n", s.name, err)
		return false
	}
	fmt.Printf("%-19s %v\n", s.name, result)
	right := result.wrong() == nil
	if verbose || !right {
		for _, message := range result.messages() {
			fmt.Printf("%19s %s\n", "", message)
		}
	}
	return right
}
