// Chaos sells through three stockgate processes while it breaks them, their
// connections, the lock store and the database, or switches to a replica, and
// then checks the books. It starts every server itself, on loopback.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"log"
	"math/rand/v2"
	"os"
	"os/signal"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/go-sql-driver/mysql"
	"github.com/redis/go-redis/v9/logging"

	"stockgate/internal/testbed"
)

// setting is the servers of one stage.
type setting struct {
	flavor testbed.Flavor
	store  string
}

func (s setting) String() string { return string(s.flavor) + "/" + s.store }

type options struct {
	seed          uint64
	faults, sales int
	settings      []setting
	unchecked     bool
	keep          string
}

func main() {
	var o options
	flag.Uint64Var(&o.seed, "seed", 1, "chooses the faults, their order and their victims")
	flag.IntVar(&o.faults, "faults", 210, "the least number of faults, over all stages")
	flag.IntVar(&o.sales, "sales", 100_000, "the least number of acknowledged purchases, over all stages")
	flag.BoolVar(&o.unchecked, "unchecked", false, "use a scratch build with no write check, and succeed only if it is caught overselling")
	flag.StringVar(&o.keep, "keep", "", "copy each proxy's process log and audit log into this `folder`")
	stages := flag.String("stages", "mariadb/mysql,mariadb/redis,mariadb/sentinel,mysql/mysql,mysql/redis,mysql/sentinel", "database/store pairs")
	limit := flag.Duration("timeout", 30*time.Minute, "when to give up")
	flag.Parse()

	// Both drivers would report each connection that is broken on purpose.
	_ = mysql.SetLogger(log.New(io.Discard, "", 0)) // fails only for nil
	logging.Disable()

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	ctx, cancel := context.WithTimeout(ctx, *limit)
	var err error
	if o.settings, err = parseStages(*stages); err == nil {
		err = run(ctx, o)
	}
	cancel()
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "chaos:", err)
		os.Exit(1)
	}
}

func parseStages(list string) (settings []setting, err error) {
	for pair := range strings.SplitSeq(list, ",") {
		flavor, store, _ := strings.Cut(pair, "/")
		if !slices.Contains(testbed.Flavors, testbed.Flavor(flavor)) || storeFaults[store] == nil {
			return nil, fmt.Errorf("stage %q: want mysql or mariadb, a slash, and mysql, redis or sentinel", pair)
		}
		settings = append(settings, setting{testbed.Flavor(flavor), store})
	}
	return settings, nil
}

func run(ctx context.Context, o options) (err error) {
	began := time.Now()
	dir, err := os.MkdirTemp("", "stockgate-chaos-")
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(dir)) }()
	build := testbed.BuildProxy
	if o.unchecked {
		build = buildUnchecked
	}
	binary, err := build(ctx, dir)
	if err != nil {
		return err
	}

	databases := map[testbed.Flavor]*testbed.Pair{}
	dealer := &dealer{random: rand.New(rand.NewPCG(o.seed, 0))}
	var results []result
	for i, setting := range o.settings {
		// What a stage does beyond its share is taken off the later ones.
		stagesLeft := len(o.settings) - i
		share := func(total int) int { return (total + stagesLeft - 1) / stagesLeft }
		pair := databases[setting.flavor]
		if pair == nil {
			if pair, err = testbed.StartPair(ctx, setting.flavor, databaseArgs(setting.flavor)...); err != nil {
				return err
			}
			defer func() { err = errors.Join(err, pair.Stop()) }()
			databases[setting.flavor] = pair
		}
		s := &stage{setting: setting, pair: pair, binary: binary, seed: o.seed, keep: o.keep}
		evidence, err := s.play(ctx, dealer.deal(setting.store, share(o.faults)), share(o.sales))
		if err != nil {
			return fmt.Errorf("%s: %w", setting, err)
		}
		results = append(results, result{setting, evidence, s.shops})
		o.faults, o.sales = o.faults-len(evidence.Recoveries), o.sales-s.sold()
	}
	printFigures(results)
	fmt.Printf("\nseed %d, %v\n", o.seed, time.Since(began).Round(time.Second))
	if o.unchecked {
		return expectOversell(results)
	}
	return expectBalance(results)
}

// databaseArgs leave durability as the server's maker set it.
func databaseArgs(flavor testbed.Flavor) []string {
	args := []string{"--max-connections=500", "--max-connect-errors=1000000"}
	if flavor == testbed.MariaDB {
		args = append(args, "--plugin-load-add=metadata_lock_info") // lists the locks of GET_LOCK
	}
	return args
}
