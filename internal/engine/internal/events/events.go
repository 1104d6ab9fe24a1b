// Package events turns what happens on a connection into audit records. The audit log and the metrics both get each of them, so the two agree.
package events

import (
	"cmp"
	"slices"
	"time"

	"stockgate/internal/common/audit"
	"stockgate/internal/common/collect"
	"stockgate/internal/common/number"
	"stockgate/rules"
)

// Identity says who is behind a connection.
type Identity struct {
	Account, Driver string
	// Host is an IP address, and Address has the port too.
	Host, Address string
	Connection    uint32
}

// Source makes the records of one connection. It belongs to that connection's goroutine, but for a Section with no write.
type Source struct {
	Identity
	// Store names the lock store, and Emit takes a finished record.
	Store string
	Emit  func(*audit.Record)

	// sections has the transaction's settled writes to each row on which it has a turn.
	sections map[rules.Row]*audit.Record
	work     work
}

// work is what a purchase has done before a refusal, which a rollback may not undo: the ids that it has inserted, by
// which an operator finds its order, and the stock that it has taken for other lines. That must
// outlast pings and payments, so the next purchase is told by repetition. Nothing is decided by it.
type work struct {
	ids   []audit.Inserted
	takes []audit.Taken
	// rows has the hash of each take's row.
	rows []uint64
	at   time.Time
}

// A checkout inserts its order and then lines, addresses and payments.
const keptWork, workLife = 32, time.Minute

// next starts afresh if a new purchase has begun, or the last is old.
func (w *work) next(begun bool) {
	now := time.Now()
	if begun || now.Sub(w.at) > workLife {
		*w = work{rows: w.rows[:0]}
	}
	w.at = now
}

// Inserted notes a new row. After a take, one in the table that the purchase began with starts the next purchase.
func (s *Source) Inserted(table string, id uint64) {
	if w := &s.work; id != 0 {
		w.next(w.takes != nil && w.ids != nil && table == w.ids[0].Table)
		w.ids = collect.Latest(w.ids, audit.Inserted{Table: table, ID: id}, keptWork)
	}
}

// took notes a committed write. A second one to the same row starts the next purchase.
func (w *work) took(row rules.Row, r *audit.Record) {
	hash := row.Hash()
	w.next(slices.Contains(w.rows, hash))
	w.rows = collect.Latest(w.rows, hash, keptWork)
	w.takes = collect.Latest(w.takes, audit.Taken{Rule: r.Rule, Key: r.Key, Change: r.Change}, keptWork)
}

// New starts a record.
func (s *Source) New(kind audit.Kind, of rules.RowRead, shape, reason string) *audit.Record {
	r := &audit.Record{Kind: kind, Rule: of.Rule.Name(), Table: of.Rule.Table.String(), Key: of.Row.Key.Texts(), Mode: string(of.Rule.Mode),
		Account: s.Account, Client: s.Address, Connection: s.Connection, Statement: shape, Reason: reason}
	if of.Rule.Policy().Turns == rules.AllRows {
		r.Store = s.Store
	}
	return r
}

// Refusal starts the record of a refusal.
func (s *Source) Refusal(refusal *rules.Refusal, shape string) *audit.Record {
	r := s.New(audit.Refusal, refusal.Target(), shape, string(refusal.Reason))
	if change := refusal.Change; change != nil {
		r.Read, r.Wrote, r.Change = change.Verdict.Base, change.Value, change.Verdict.Delta
	}
	s.work.next(false)
	r.Outcome, r.Inserted, r.Taken = audit.Refused, slices.Clip(s.work.ids), slices.Clip(s.work.takes)
	return r
}

// Late records that the latest refusal has not stopped its request from writing some tables.
func (s *Source) Late(of rules.RowRead, reason string, tables ...string) {
	r := s.New(audit.Late, of, "", reason)
	r.Tables = tables
	s.Emit(r)
}

// Settled takes the fate of a write. One that is part of a section waits for that to end.
func (s *Source) Settled(of rules.RowRead, r *audit.Record, outcome audit.Outcome, inSection bool) {
	r.Outcome = outcome
	switch {
	case outcome == audit.NoMatch || outcome == audit.Failed:
		r.Change = number.Null
	case outcome != audit.RolledBack && r.Change.Sign() != 0 && !of.Rule.IsTotal():
		s.work.took(of.Row, r)
	}
	if of.Rule.Mode == rules.Exempt {
		r.Reason = string(rules.Unchecked)
	}
	if !inSection {
		s.Emit(r)
		return
	}
	collect.Put(&s.sections, of.Row, r.After(s.sections[of.Row]))
}

// Section starts the record of a turn. Reason is why that ended, unless it has had a write.
func (s *Source) Section(of rules.RowRead, shape, reason string, wrote bool) (r *audit.Record) {
	if wrote {
		r = s.sections[of.Row]
	}
	if r == nil {
		r = s.New(audit.Section, of, shape, reason)
		r.Outcome = audit.NoWrite
	}
	r.Kind, r.Read = audit.Section, cmp.Or(r.Read, of.Value)
	return r
}

// EndTxn is called once the transaction's sections have ended. A refusal ends its purchase too.
func (s *Source) EndTxn(refused bool) {
	s.sections = nil
	if refused {
		s.work = work{}
	}
}
