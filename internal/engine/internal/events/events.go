// Package events turns what happens on a connection into audit records. The audit log and the metrics both get each of them, so the two agree.
package events

import (
	"strings"
	"time"

	"stockgate/internal/common/audit"
	"stockgate/rules"
)

// recordedShape is the most bytes of a statement's shape in a record.
const recordedShape = 1024

// Identity says who is behind a connection.
type Identity struct {
	Account, Driver string
	// Host is an IP address, and Address has the port too.
	Host, Address string
	Connection    uint32
}

// Source makes the records of one connection. Any goroutine may use it.
type Source struct {
	Identity
	// Store names the lock store.
	Store string
	// Out gets each finished record.
	Out func(*audit.Record)
}

// New starts a record.
func (s *Source) New(kind audit.Kind, rule *rules.Rule, row rules.Row, shape string) audit.Record {
	if len(shape) > recordedShape {
		shape = strings.ToValidUTF8(shape[:recordedShape-3], "") + "..."
	}
	r := audit.Record{Kind: kind, Rule: row.Counter, Table: rule.Table.String(), Key: row.Key.Texts(), Mode: string(rule.Mode),
		Account: s.Account, Client: s.Address, Connection: s.Connection, Statement: shape}
	if rule.Policy().Turns == rules.AllRows {
		r.Store = s.Store
	}
	return r
}

// Emit sends a record on.
func (s *Source) Emit(r *audit.Record) {
	r.Time = time.Now()
	s.Out(r)
}

// Refusal starts the record of a refusal.
func (s *Source) Refusal(refusal *rules.Refusal, shape string) audit.Record {
	change := refusal.Change
	if change == nil {
		change = &rules.Change{Row: rules.Row{Counter: refusal.Rule.Name()}}
	}
	r := s.New(audit.Refusal, refusal.Rule, change.Row, shape)
	r.Outcome, r.Reason = audit.Refused, string(refusal.Reason)
	r.Read, r.Wrote, r.Change = change.Verdict.Base, change.Value, change.Verdict.Delta
	return r
}

// Absorb returns one record for a write and those before it in the same section, of which
// there may be none. What has committed outweighs what has not.
func Absorb(before *audit.Record, write audit.Record) *audit.Record {
	switch {
	case before == nil:
		return &write
	case before.Outcome == audit.Committed && write.Outcome != audit.Committed:
		return before
	case before.Outcome != write.Outcome, write.Change.IsNull(): // one change of unknown size leaves the sum unknown
	case before.Change.IsNull():
		write.Change = before.Change
	default:
		write.Change = before.Change.Add(write.Change)
	}
	if write.Read.IsNull() {
		write.Read = before.Read
	}
	return &write
}

// Milliseconds is a duration as a record has it.
func Milliseconds(d time.Duration) float64 { return float64(d.Microseconds()) / 1000 }
