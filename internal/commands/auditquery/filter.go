package auditquery

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"stockgate/internal/common/audit"
	"stockgate/internal/common/config"
	"stockgate/rules"
)

// Outcomes lists the values that Filter.Outcomes takes.
var Outcomes = []string{
	string(audit.Committed), string(audit.RolledBack), string(audit.Unknown), string(audit.NoMatch),
	string(audit.Failed), string(audit.NoWrite), string(audit.Refused),
}

// Filter picks records. A field that is not set picks all.
type Filter struct {
	// Since is inclusive and Until is not.
	Since, Until time.Time
	// Table is a table with or without its database, or a rule's name, in any letter case.
	Table string
	// Key is a key's values with commas between them, or the key as it is printed.
	Key      string
	Outcomes []string
}

func (f *Filter) validate() error {
	for _, outcome := range f.Outcomes {
		if !slices.Contains(Outcomes, strings.ToLower(outcome)) {
			return fmt.Errorf("%q is not an outcome%s", outcome, config.Hint(outcome, Outcomes))
		}
	}
	if !f.Until.IsZero() && !f.Since.Before(f.Until) {
		return errors.New("--since must be earlier than --until")
	}
	return nil
}

// admits reports whether r is wanted, and notes it in caveats if it casts doubt on the answer.
// A gap may hide any record since the previous one, so only time can rule it out.
func (f *Filter) admits(r *audit.Record, previous time.Time, caveats *Caveats) bool {
	if r.Kind == audit.Gap {
		if r.Time.Before(f.Since) || f.past(previous) {
			return false
		}
		caveats.Gaps++
		caveats.Lost += r.Lost
		return true
	}
	if r.Time.Before(f.Since) || f.past(r.Time) || !f.hasTable(r) {
		return false
	}
	outcome := r.Outcome
	if r.Kind == audit.Late { // it goes with its refusal
		outcome = audit.Refused
	}
	wanted := len(f.Outcomes) == 0 || slices.ContainsFunc(f.Outcomes, func(o string) bool { return strings.EqualFold(o, string(outcome)) })
	if f.Key != "" && f.Key != strings.Join(r.Key, ",") && f.Key != keyText(r.Key) {
		if len(r.Key) == 0 && r.Kind != audit.Learnt && (wanted || r.Outcome == audit.Unknown) {
			caveats.Keyless++
		}
		return false
	}
	if r.Outcome == audit.Unknown {
		caveats.Unknown++
	}
	return wanted
}

func (f *Filter) past(t time.Time) bool { return !f.Until.IsZero() && !t.Before(f.Until) }

func (f *Filter) hasTable(r *audit.Record) bool {
	_, bare, _ := strings.Cut(r.Table, ".")
	return slices.ContainsFunc([]string{"", r.Table, bare, r.Rule, rules.CounterIn(r.Rule)}, func(name string) bool { return strings.EqualFold(f.Table, name) })
}

// keyText prints a key so that no two look alike. A record with no key has "-".
func keyText(key []string) string {
	if len(key) == 0 {
		return "-"
	}
	parts := slices.Clone(key)
	for i, part := range parts {
		if quoted := strconv.Quote(part); part == "" || part == "-" || strings.ContainsAny(part, ", ") || quoted != `"`+part+`"` {
			parts[i] = quoted
		}
	}
	return strings.Join(parts, ",")
}

// ParseTime reads a time, in UTC unless it has a zone, or an age such as 15m or 7d. Empty text is the zero time.
func ParseTime(text string, now time.Time) (time.Time, error) {
	if text == "" {
		return time.Time{}, nil
	}
	if age, err := time.ParseDuration(text); err == nil && age >= 0 {
		return now.Add(-age), nil
	}
	if count, isDays := strings.CutSuffix(text, "d"); isDays {
		if days, err := strconv.ParseUint(count, 10, 16); err == nil {
			return now.UTC().AddDate(0, 0, -int(days)), nil
		}
	}
	for _, layout := range []string{time.RFC3339, "2006-01-02T15:04:05", "2006-01-02T15:04Z07:00", "2006-01-02T15:04", time.DateOnly} {
		if t, err := time.Parse(layout, strings.Replace(strings.ToUpper(text), " ", "T", 1)); err == nil {
			return t, nil
		}
	}
	return time.Time{}, fmt.Errorf("%q is not a time such as 2026-03-01, 2026-03-01T09:00 or 2026-03-01T09:00:00+01:00, nor an age such as 15m, 48h or 7d", text)
}
