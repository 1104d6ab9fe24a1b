package e2e

import (
	"flag"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"stockgate/internal/testbed"
)

var (
	scriptPatience = flag.Duration("patience", 30*time.Second, "how long a step of a race script may take")
	scriptWorkers  = flag.Int("scripts", 8, "how many runs of race scripts go at once")
)

// The tags that every script may use, beside the servers and its own repeat values.
const (
	tagText        = "text"
	tagPrepared    = "prepared"
	tagUnprotected = "unprotected"
)

// TestRaces plays every script in races. README.md describes their format.
func TestRaces(t *testing.T) {
	paths, err := filepath.Glob(filepath.Join("races", "*.race"))
	if err != nil || len(paths) == 0 {
		t.Fatalf("no scripts in races: %v", err)
	}
	// Scripts mostly wait, so more of them run at once than t.Parallel would allow.
	slots := make(chan struct{}, *scriptWorkers)
	var runs sync.WaitGroup
	defer runs.Wait()
	for _, path := range paths {
		name := strings.TrimSuffix(filepath.Base(path), ".race")
		script, err := readRaceScript(path)
		if err != nil {
			t.Run(name, func(t *testing.T) { t.Fatal(err) })
			continue
		}
		for _, variant := range script.variants() {
			slots <- struct{}{}
			runs.Go(func() {
				defer func() { <-slots }()
				t.Run(name+"/"+strings.Join(variant.tags, "-"), func(t *testing.T) {
					if err := playScript(t, script, variant, *scriptPatience); err != nil {
						t.Error(err)
					}
				})
			})
		}
	}
}

func readRaceScript(path string) (*raceScript, error) {
	text, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	return parseRaceScript(path, string(text))
}

// scriptVariant is one run of a script.
type scriptVariant struct {
	tags   []string          // the server, the protocol, then the repeat values or unprotected
	values map[string]string // of the repeat variables
}

// has also knows the version of MySQL, as in mysql5.7, and takes !tag for the lack of a tag.
func (v scriptVariant) has(tag string) bool {
	if lacked, ok := strings.CutPrefix(tag, "!"); ok {
		return !v.has(lacked)
	}
	return slices.Contains(v.tags, tag) || tag == versionTag(testbed.MySQLVersion()) && v.has(string(testbed.MySQL))
}

func versionTag(version string) string { return string(testbed.MySQL) + version }

func (s *raceScript) variants() []scriptVariant {
	var all []scriptVariant
	for _, flavor := range testbed.Flavors {
		for _, protocol := range []string{tagText, tagPrepared} {
			base := scriptVariant{tags: []string{string(flavor), protocol}, values: map[string]string{}}
			if !s.only.hold(base) {
				continue
			}
			repeated := s.repeated(base)
			all = append(all, repeated...)
			if s.unprotected {
				all = append(all, scriptVariant{append(base.tags, tagUnprotected), repeated[0].values})
			}
		}
	}
	return all
}

// repeated returns base with each combination of the repeat values.
func (s *raceScript) repeated(base scriptVariant) []scriptVariant {
	variants := []scriptVariant{base}
	for _, repeat := range s.repeats {
		var next []scriptVariant
		for _, v := range variants {
			for _, value := range repeat.values {
				values := maps.Clone(v.values)
				values[repeat.name] = value
				next = append(next, scriptVariant{slices.Concat(v.tags, []string{value}), values})
			}
		}
		variants = next
	}
	return variants
}

// scriptTags is a condition such as [mysql lock|optimistic]: a run must have one
// tag of each group. Without groups it always holds.
type scriptTags [][]string

func (groups scriptTags) hold(v scriptVariant) bool {
	for _, group := range groups {
		if !slices.ContainsFunc(group, v.has) {
			return false
		}
	}
	return true
}

// scriptLine is a line of a script, with its place for messages.
type scriptLine struct {
	path   string
	number int
	text   string
	when   scriptTags
}

func (l scriptLine) errorf(format string, args ...any) error {
	return fmt.Errorf("%s:%d: %w", l.path, l.number, fmt.Errorf(format, args...))
}
