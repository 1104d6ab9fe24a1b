package e2e

import (
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"stockgate/internal/testbed"
)

const (
	promiseSeeds = 24
	// promiseSlack is how much longer than directly a schedule may take.
	promiseSlack = time.Second
	// promiseTries is how often a schedule must be slow, or deadlock in the server, before it fails. A busy
	// machine can cause either once: it delays a run, or changes which of two woken statements goes first.
	promiseTries = 5
)

// No new deadlock: concurrent transactions that are far from any limit, and that commit
// directly, commit through the proxy in about the same time. Each seed is one schedule.
func TestWhatCommitsDirectlyCommits(t *testing.T) {
	// The runs mostly wait, so the servers go side by side, but not beside the package's parallel tests.
	var runs sync.WaitGroup
	defer runs.Wait()
	for _, db := range testbed.Databases(t) {
		runs.Go(func() { t.Run(string(db.Flavor), func(t *testing.T) { playPromiseSeeds(t, db) }) })
	}
}

func playPromiseSeeds(t *testing.T, db *testbed.Database) {
	twins := &promiseTwins{direct: newPromiseShop(t, db), proxied: newPromiseShop(t, db)}
	twins.proxied.putBehindProxies(t)
	seeds := promiseSeeds * *generatedScale
	for i := range seeds {
		seed := *generatedSeed + uint64(i)
		t.Run(fmt.Sprint(seed), func(t *testing.T) { twins.check(t, seed) })
	}
	if twins.dropped > seeds/8 {
		t.Errorf("%d of %d schedules deadlock directly, so too few were compared", twins.dropped, seeds)
	}
}

// promiseTwins are two copies of the shop.
type promiseTwins struct {
	direct, proxied *promiseShop
	firstID         int
	// dropped counts the schedules that deadlock directly.
	dropped int
}

func (w *promiseTwins) check(t *testing.T, seed uint64) {
	schedule := drawPromiseSchedule(seed)
	for try := 1; ; try++ {
		w.firstID += promiseIDs
		direct := w.direct.play(t, schedule, w.firstID)
		if slices.ContainsFunc(direct.failures, isServerDeadlock) {
			w.dropped++
			t.Logf("seed %d deadlocks directly:\n%s", seed, direct.transcript)
			return
		}
		if len(direct.failures) > 0 {
			t.Fatalf("seed %d fails directly:\n%s", seed, direct.transcript)
		}
		proxied := w.proxied.play(t, schedule, w.firstID)
		breach, mayBeChance := promiseBreach(direct, proxied)
		if breach == "" {
			return
		}
		if !mayBeChance || try == promiseTries {
			t.Fatalf("seed %d: %s\nrepeat it with: go test ./e2e -run '%s$' -generated.seed %d\n\nthrough the proxy:\n%s\ndirectly:\n%s",
				seed, breach, t.Name(), seed, proxied.transcript, direct.transcript)
		}
		t.Logf("seed %d, try %d: %s", seed, try, breach)
	}
}

// promiseBreach says how the proxied run broke the promise, or returns "" if it did not.
func promiseBreach(direct, proxied promiseRun) (breach string, mayBeChance bool) {
	for _, failure := range proxied.failures {
		if !isServerDeadlock(failure) {
			return failure, false
		}
	}
	switch {
	case len(proxied.failures) > 0:
		return proxied.failures[0], true
	case proxied.tables != direct.tables:
		return fmt.Sprintf("the tables end as\n%sand directly as\n%s", proxied.tables, direct.tables), false
	case proxied.took > direct.took+promiseSlack:
		return fmt.Sprintf("it took %v, and %v directly", proxied.took, direct.took), true
	}
	return "", false
}

// isServerDeadlock includes a lock wait timeout, which is how a cycle of row locks and metadata locks ends.
func isServerDeadlock(reply string) bool {
	if strings.Contains(reply, "stockgate:") {
		return false
	}
	return strings.HasPrefix(reply, "error 1213 ") || strings.HasPrefix(reply, "error 1205 ")
}
