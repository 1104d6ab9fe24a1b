// Package audit writes and reads the audit log: one JSON object on each line.
package audit

import (
	"cmp"
	"time"

	"stockgate/internal/common/number"
)

// Version is the format version that this build writes.
const Version = 1

// Kind says what a record is about.
type Kind string

// The kinds of record.
const (
	Section Kind = "section" // a locked section, with the writes inside it
	Write   Kind = "write"   // a protected write outside a section
	Refusal Kind = "refusal" // a statement that was refused
	Late    Kind = "late"    // the connection's latest refusal came too late to stop its request
	Learnt  Kind = "learnt"  // something that the proxy has found out about the app
	Gap     Kind = "gap"     // records that could not be written
)

// Outcome says how a section or write ended.
type Outcome string

// The outcomes. Only Committed changes are in the database for certain.
const (
	Committed  Outcome = "committed"
	RolledBack Outcome = "rolled_back"
	Unknown    Outcome = "unknown"  // the server's answer to the commit never came
	NoMatch    Outcome = "no_match" // the app's own conditions matched no row
	Failed     Outcome = "failed"   // the server answered with an error of its own
	NoWrite    Outcome = "no_write" // a section ended without a write
	Refused    Outcome = "refused"
)

// Room says whether the buyers in flight could use up a row.
type Room string

// The values of Room.
const (
	Ample  Room = "ample"
	Scarce Room = "scarce"
)

// The reasons in a Learnt record.
const (
	// LearntOrders says that the rule's orders go to the table in Orders, or with none there that this no longer holds.
	LearntOrders = "orders"
	// LearntPool says that the record's account, on its client's host, has a pool.
	LearntPool = "pool"
)

// Restore is the reason of new rows that were not held to the bounds, since their connection had just created or emptied the table.
const Restore = "restore"

// Oversold is the reason of a write that was let past its bound, under on_oversell: allow.
const Oversold = "oversold"

// The reasons in a Late record.
const (
	SavedBefore = "saved_before" // the request had committed an INSERT
	WroteAfter  = "wrote_after"  // the request went on writing
)

// Record is one line of the log.
type Record struct {
	Version int       `json:"v"`
	Time    time.Time `json:"time"`
	Kind    Kind      `json:"kind"`
	// Rule is shop.stock.qty or shop.orders(user_id,voucher_id).
	Rule  string `json:"rule,omitempty"`
	Table string `json:"table,omitempty"`
	// Key has the values of the row's primary key, or of a once_per key.
	// A value that is not UTF-8 is written as 0x and its hex digits.
	Key        []string `json:"key,omitempty"`
	Mode       string   `json:"mode,omitempty"`
	Store      string   `json:"store,omitempty"`
	Account    string   `json:"account,omitempty"`
	Client     string   `json:"client,omitempty"`
	Connection uint32   `json:"connection,omitempty"`
	Outcome    Outcome  `json:"outcome,omitempty"`
	// Reason is, for a refusal: conflict, bounds, ambiguous, unsupported or duplicate.
	// For a write: relative, own_check, rebased, unchanged, checked, blind, insert, restore or oversold.
	// For a section with no write: sold_out, idle, wait, browsing, transaction_end,
	// disconnect, refused or moved.
	Reason string `json:"reason,omitempty"`
	// Read is the value that the app read, Wrote the absolute value that it sent,
	// and Change what the column moved by. Each is left out where it is not known.
	Read   number.Number `json:"read,omitzero"`
	Wrote  number.Number `json:"wrote,omitzero"`
	Change number.Number `json:"change,omitzero"`
	// Room is set in auto mode, if the proxy has seen the row's value.
	Room Room `json:"room,omitempty"`
	// Orders is the table of a claim: the INSERT that kept a section's turn, or that was refused.
	Orders string `json:"orders,omitempty"`
	// Rows counts the rows of a statement that is recorded whole, without a key.
	Rows     uint64  `json:"rows,omitempty"`
	WaitedMS float64 `json:"waited_ms"`
	HeldMS   float64 `json:"held_ms"`
	// Statement is the statement's shape, with ? for each literal.
	Statement string `json:"statement,omitempty"`
	// Merged counts the writes that shared this one's commit, itself included.
	Merged    int  `json:"merged,omitempty"`
	LeaseLost bool `json:"lease_lost,omitempty"`
	// Inserted has, on a refusal, what its request had inserted.
	Inserted []Inserted `json:"inserted,omitempty"`
	// Taken has, on a refusal, the protected writes that its request had committed already.
	Taken []Taken `json:"taken,omitempty"`
	// Tables has, on a Late record, those that the request wrote.
	Tables []string `json:"tables,omitempty"`
	// Observed is set in observe mode.
	Observed *Observed `json:"observed,omitempty"`
	// Lost counts the records that a Gap stands for.
	Lost uint64 `json:"lost,omitempty"`
}

// After returns one record for a write and the one before it in the same section, which may be nil.
// What has committed outweighs what has not.
func (r *Record) After(before *Record) *Record {
	switch {
	case before == nil:
		return r
	case before.Outcome == Committed && r.Outcome != Committed:
		return before
	case before.Outcome != r.Outcome, r.Change.IsNull(): // one change of unknown size leaves the sum unknown
	case before.Change.IsNull():
		r.Change = before.Change
	default:
		r.Change = before.Change.Add(r.Change)
	}
	if before.Outcome == r.Outcome && before.Reason == Oversold {
		r.Reason = Oversold
	}
	r.Read = cmp.Or(r.Read, before.Read)
	return r
}

// Milliseconds is a duration as a record has it.
func Milliseconds(d time.Duration) float64 { return float64(d.Microseconds()) / 1000 }

// Inserted is an auto-increment id that the server gave to a row.
type Inserted struct {
	Table string `json:"table"`
	ID    uint64 `json:"id"`
}

// Taken is a committed change to one row.
type Taken struct {
	Rule   string        `json:"rule"`
	Key    []string      `json:"key"`
	Change number.Number `json:"change"`
}

// Observed is what an unchecked write did, and what protection would have done.
type Observed struct {
	LostUpdate   bool `json:"lost_update,omitempty"`
	CrossedBound bool `json:"crossed_bound,omitempty"`
	Duplicate    bool `json:"duplicate,omitempty"`
	// WouldRefuse maps auto, lock, optimistic and rewrite to the reason that each would have given.
	WouldRefuse map[string]string `json:"would_refuse,omitempty"`
}
