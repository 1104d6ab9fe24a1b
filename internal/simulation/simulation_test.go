package simulation

import (
	"flag"
	"fmt"
	"runtime"
	"slices"
	"sync/atomic"
	"testing"
)

var (
	schedules   = flag.Uint64("schedules", 5000, "how many seeds to run, from 1 on")
	onlySeed    = flag.Uint64("seed", 0, "run only this seed")
	printScript = flag.Bool("script", false, "log the race script of a seed that passes too")
	listAll     = flag.Bool("all", false, "go on after a seed fails, and give each one line")
)

// TestSchedules stops at the first seed that fails. Each core takes the next seed that no other has.
func TestSchedules(t *testing.T) {
	if *onlySeed != 0 {
		runSeed(t, *onlySeed)
		return
	}
	var last atomic.Uint64
	for worker := range runtime.GOMAXPROCS(0) {
		t.Run(fmt.Sprint("worker", worker), func(t *testing.T) {
			t.Parallel()
			for seed := last.Add(1); seed <= *schedules; seed = last.Add(1) {
				if runSeed(t, seed); t.Failed() && !*listAll {
					last.Store(*schedules)
				}
			}
		})
	}
}

func runSeed(t *testing.T, seed uint64) {
	w := play(t, newScenario(seed))
	found := w.check()
	switch {
	case found != nil && *listAll:
		t.Errorf("seed %d, %s: %s: %s", seed, w.style, found.check, found.text)
	case found != nil:
		w, found = shrink(t, w, found)
		t.Errorf("seed %d fails; repeat it with -seed %d\n%s", seed, seed, w.script(found))
	case *printScript:
		t.Log("\n" + w.script(nil))
	}
}

// shrink makes a scenario simpler for as long as the same check fails.
func shrink(t *testing.T, w *world, found *fault) (*world, *fault) {
	for _, s := range w.simpler() {
		smaller := play(t, s)
		if again := smaller.check(); again != nil && again.check == found.check {
			return shrink(t, smaller, again)
		}
	}
	return w, found
}

// simpler returns the scenarios that have one thing less.
func (s scenario) simpler() (all []scenario) {
	try := func(applies bool, change func(*scenario)) {
		if applies {
			less := s
			less.requests = slices.Clone(s.requests)
			change(&less)
			all = append(all, less)
		}
	}
	try(s.outage != outage{}, func(s *scenario) { s.outage = outage{} })
	try(s.turns != byEngine, func(s *scenario) { s.turns = byEngine })
	try(s.orders, func(s *scenario) { s.orders = false })
	try(s.proxies > 1, (*scenario).useOneProxy)
	for i, r := range s.requests {
		try(true, func(s *scenario) { s.requests = slices.Delete(s.requests, i, i+1) })
		try(r.pings, func(s *scenario) { s.requests[i].pings = false })
		try(len(r.rows) > 1, func(s *scenario) { s.requests[i].rows = r.rows[:1] })
	}
	return all
}

func (s *scenario) useOneProxy() {
	s.proxies = 1
	for i := range s.requests {
		s.requests[i].proxy = 0
	}
}

// TestSeedRepeats compares two runs of a seed, to the nanosecond.
func TestSeedRepeats(t *testing.T) {
	for seed := uint64(1); seed <= *schedules/50; seed++ {
		first, second := play(t, newScenario(seed)).trace(), play(t, newScenario(seed)).trace()
		for i := range max(len(first), len(second)) {
			if i >= min(len(first), len(second)) || first[i] != second[i] {
				t.Fatalf("seed %d gives two schedules, which part at step %d:\n%q\n%q", seed, i, first[i:], second[i:])
			}
		}
	}
}

func (w *world) trace() (lines []string) {
	for _, st := range w.steps {
		lines = append(lines, fmt.Sprint(st.doneAt.Sub(w.began), " ", st.conn.name(), ": ", st.sql(), " -> ", st.result()))
	}
	return lines
}
