package check

import (
	"bufio"
	"fmt"
	"io"

	"stockgate/internal/common/config"
	"stockgate/internal/common/plain"
)

// Level says how much a finding matters.
type Level string

// The levels of finding.
const (
	Error   Level = "error"   // the proxy would not start, or not work as configured
	Warning Level = "warning" // the proxy would work, with a hole or a cost
)

// Finding is one mistake or risk, at the line of the configuration that it concerns.
type Finding struct {
	Level Level `json:"level"`
	// Code names the kind of finding, for scripts. docs/commands.md lists them.
	Code string `json:"code"`
	config.Problem
}

// Report is the result of a check.
type Report struct {
	File  string `json:"file"`
	Rules int    `json:"rules"`
	// Complete is false if an error kept some warnings from being looked for.
	Complete bool      `json:"complete"`
	Errors   int       `json:"errors"`
	Warnings int       `json:"warnings"`
	Findings []Finding `json:"findings"`
}

func (r *Report) add(level Level, code string, problem config.Problem) {
	r.Findings = append(r.Findings, Finding{level, code, problem})
	if level == Error {
		r.Errors++
	} else {
		r.Warnings++
	}
}

// Print writes a line for each finding, and one with the totals.
func (r *Report) Print(w io.Writer) error {
	out := bufio.NewWriter(w)
	for _, f := range r.Findings {
		fmt.Fprintln(out, plain.Text(fmt.Sprintf("%s:%d: %s: %s [%s]", f.File, f.Line, f.Level, f.Cause, f.Code)))
	}
	totals := plain.Count(r.Errors, "error") + ", " + plain.Count(r.Warnings, "warning")
	if r.Complete {
		totals = plain.Count(r.Rules, "rule") + " checked, " + totals
	} else {
		totals += "; the check stopped early, so run it again after the fix"
	}
	fmt.Fprintf(out, "%s: %s\n", plain.Text(r.File), totals)
	return out.Flush()
}
