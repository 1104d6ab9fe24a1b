package config

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/agnivade/levenshtein"
)

// Problem is one mistake in a configuration file. It never quotes a password.
type Problem struct {
	File  string `json:"file"`
	Line  int    `json:"line"`
	Cause string `json:"cause"`
}

func (p Problem) String() string { return fmt.Sprintf("%s:%d: %s", p.File, p.Line, p.Cause) }

// Problems is the error for a file with mistakes. It prints one on each line.
type Problems []Problem

func (ps Problems) Error() string {
	lines := make([]string, len(ps))
	for i, p := range ps {
		lines[i] = p.String()
	}
	return strings.Join(lines, "\n")
}

// Err returns the problems in the order of their lines, or nil if there are none.
func (ps Problems) Err() error {
	if len(ps) == 0 {
		return nil
	}
	sorted := slices.Clone(ps)
	slices.SortStableFunc(sorted, func(a, b Problem) int { return cmp.Compare(a.Line, b.Line) })
	return slices.Compact(sorted)
}

// Source remembers where a file's keys stand.
type Source struct {
	File            string
	keys            lines
	rules, keyRules []lines
}

// Problem places a cause at a key such as backend.address, or at the nearest
// key above it that the file has.
func (s *Source) Problem(key, cause string) Problem {
	return Problem{s.File, s.keys.of(key), cause}
}

// RuleProblem places a cause at a key, such as column, of Config.Rules[rule],
// or at the rule's first line if it leaves that key out.
func (s *Source) RuleProblem(rule int, key, cause string) Problem {
	if rule >= len(s.rules) {
		return s.Problem("protect", cause)
	}
	return Problem{s.File, s.rules[rule].of(key), cause}
}

// KeyProblem places a cause at the pattern of Config.Keys[rule].
func (s *Source) KeyProblem(rule int, cause string) Problem {
	return Problem{s.File, s.keyRules[rule].of("key"), cause}
}

// lines maps dotted keys to their lines. The empty key is the mapping that holds them.
type lines map[string]int

func (l lines) has(key string) bool { return l[key] > 0 }

func (l lines) of(key string) int {
	for key != "" && !l.has(key) {
		key = key[:max(strings.LastIndexByte(key, '.'), 0)]
	}
	return max(l[key], 1)
}

// Hint is the end of a message about a word that is not valid: the valid word
// that it is close to, or else the closest few. It starts with a semicolon,
// and is empty if nothing is valid.
func Hint[T ~string](word string, valid []T) string {
	const shown = 16
	if len(valid) == 0 {
		return ""
	}
	distance := map[T]int{}
	for _, v := range valid {
		distance[v] = levenshtein.ComputeDistance(strings.ToLower(word), strings.ToLower(string(v)))
	}
	valid = slices.SortedStableFunc(slices.Values(valid), func(a, b T) int { return distance[a] - distance[b] })
	switch {
	case distance[valid[0]] <= max(2, len(valid[0])/3):
		return fmt.Sprintf("; did you mean %q?", valid[0])
	case len(valid) > shown:
		return fmt.Sprintf("; the nearest are %q", valid[:shown])
	}
	return fmt.Sprintf("; the choices are %q", valid)
}
