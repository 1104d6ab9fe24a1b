package e2e

import (
	"cmp"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"stockgate/internal/common/audit"
	"stockgate/internal/testbed"
)

// checkAudit stops the proxies, which completes their logs, and compares those
// with the script's audit section.
func (s *scriptStage) checkAudit() error {
	var records []audit.Record
	for _, proxy := range s.proxies {
		if err := proxy.stop(); err != nil {
			return fmt.Errorf("stop a proxy: %w", err)
		}
		logged, err := testbed.ReadAudit(proxy.auditPath)
		if err != nil {
			return err
		}
		records = append(records, logged...)
	}
	if s.script.auditHead == nil || s.variant.has(tagUnprotected) {
		return nil
	}
	var wants, logged []string
	var got []scriptRecord
	for _, line := range s.script.audit {
		if line.when.hold(s.variant) {
			wants = append(wants, strings.Join(strings.Fields(s.fill(line.text)), " "))
		}
	}
	for _, record := range records {
		text, err := json.Marshal(record)
		if err != nil {
			return err
		}
		line := s.inScriptWords(string(text))
		got = append(got, scriptRecord{summarizeScriptRecord(record), line})
		logged = append(logged, line)
	}
	if diff := diffScriptAudit(wants, got); diff != "" {
		return s.script.auditHead.errorf("the audit log differs\n%sthe whole log:\n  %s", diff, strings.Join(logged, "\n  "))
	}
	return nil
}

// scriptRecord is an audit record in the two forms that a script can speak of.
type scriptRecord struct {
	summary []string // kind, outcome, reason, key and change
	json    string
}

func summarizeScriptRecord(r audit.Record) []string {
	summary := []string{string(r.Kind), string(r.Outcome), r.Reason, strings.Join(r.Key, ","), ""}
	if !r.Change.IsNull() {
		summary[4] = r.Change.String()
	}
	for i := range summary {
		summary[i] = cmp.Or(summary[i], "-")
	}
	return summary
}

func (r scriptRecord) matches(want string) bool {
	for i, word := range strings.Fields(want) {
		if path, value, ok := strings.Cut(word, "="); ok {
			if r.field(path) != value {
				return false
			}
		} else if i >= len(r.summary) || word != "*" && word != r.summary[i] {
			return false
		}
	}
	return true
}

// field returns the value at a dotted path, or - if the record has none.
func (r scriptRecord) field(path string) string {
	value := json.RawMessage(r.json)
	for key := range strings.SplitSeq(path, ".") {
		var object map[string]json.RawMessage
		if json.Unmarshal(value, &object) != nil || object[key] == nil {
			return "-"
		}
		value = object[key]
	}
	return strings.Trim(string(value), `"`)
}

// diffScriptAudit gives each wanted line a record of its own, in any order, since
// two connections' records may reach the log either way round. It lists what is
// left over; a line of ... lets records be.
func diffScriptAudit(wants []string, got []scriptRecord) string {
	owner := map[int]string{}
	// A line takes a record from another line that can find a different one.
	var place func(want string, tried map[int]bool) bool
	place = func(want string, tried map[int]bool) bool {
		for i, record := range got {
			if tried[i] || !record.matches(want) {
				continue
			}
			tried[i] = true
			if other, taken := owner[i]; !taken || place(other, tried) {
				owner[i] = want
				return true
			}
		}
		return false
	}
	var diff strings.Builder
	for _, want := range wants {
		if want != "..." && !place(want, map[int]bool{}) {
			fmt.Fprintf(&diff, "  missing:    %s\n", want)
		}
	}
	for i, record := range got {
		if _, taken := owner[i]; !taken && !slices.Contains(wants, "...") {
			fmt.Fprintf(&diff, "  unexpected: %s\n", strings.Join(record.summary, " "))
		}
	}
	return diff.String()
}
