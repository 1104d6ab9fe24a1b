package engine

import (
	"slices"
	"time"

	"go.uber.org/zap"

	"stockgate/internal/common/audit"
	"stockgate/internal/common/number"
	"stockgate/internal/engine/internal/baseless"
	"stockgate/internal/engine/internal/bases"
	"stockgate/rules"
)

// inserted is the reason in the record of a new row.
const inserted = "insert"

// pendingWrite is a protected write whose fate is not settled yet.
type pendingWrite struct {
	rule   *rules.Rule
	row    rules.Row
	record audit.Record
	// moves is false for a write that leaves the column as it is, after which its section goes on.
	moves bool
	// checksItself is set when the app has its own condition on the column, and so is told if the stock is gone.
	checksItself bool
	// usesRead is set if it uses up one of the account's reads.
	usesRead bool
	section  *section
	ticket   *bases.Ticket
	// among is the number of the read that showed the row among others, and totals has the totals that it was read in.
	among  uint64
	totals []rowID
}

// Execution is what a front end has found out about a write.
type Execution interface {
	// Changes is what it does to existing rows, and NewRows what it adds.
	Changes() []*rules.Change
	NewRows() []rules.NewRows
	// Unchecked has a refusal for each column that it may write in a way that cannot be checked.
	Unchecked() []*rules.Refusal
	// Foresaw reports whether Changes holds, given how many rows the write went on to match.
	Foresaw(matched uint64) bool
}

// Write is one execution of a statement that may change protected values.
type Write struct {
	session   *Session
	execution Execution
	shape     string
	// first is the index of its first write among the transaction's.
	first int
	bases []basis
}

// BeforeWrite starts a write. The caller ends it with AfterWrite or Refused, unless the connection is lost.
func (s *Session) BeforeWrite(execution Execution, shape string) *Write {
	return &Write{session: s, execution: execution, shape: shape, first: len(s.writes)}
}

func (w *Write) entries() []*pendingWrite { return w.session.writes[w.first:] }

func (w *Write) enter(rule *rules.Rule, row rules.Row, reason string) *pendingWrite {
	entry := &pendingWrite{rule: rule, row: row, record: w.session.newRecord(audit.Write, rule, row, w.shape)}
	if entry.record.Reason = reason; rule.Mode == rules.Exempt {
		entry.record.Reason = string(rules.Unchecked)
	}
	w.session.writes = append(w.session.writes, entry)
	return entry
}

// FindBases looks for the base of each of the execution's changes, once its probes have run.
// It reports whether the caller must fill in the Current of those that have none, before Decide.
func (w *Write) FindBases() (needsCurrent bool) {
	s, changes := w.session, w.execution.Changes()
	for i, change := range changes {
		found := basis{change: change, ticket: s.bases.Base(change, w.shape)}
		base := &found.ticket.Base
		if found.ticket.FoundPool {
			s.reportPool(change.Rule)
		}
		base.Inferred = base.Inferred && !s.vouchesFor(*base, changes, i)
		// A pool's reads say little of a write in SQL that none of its purchases has had, from a connection that has not read.
		if (base.Inferred || base.Certainty == rules.InDoubt && s.request.visits[rowID{Row: change.Row}] == nil) &&
			change.Row.Key != "" && change.Rule.Enforced() && s.engine.evidence.Unfamiliar(w.of(change)) {
			*base = rules.Base{Unmatched: rules.Unmatched{AnyShape: true}}
		}
		if time.Since(s.hiddenAt) < change.Rule.Remember {
			base.Unmatched.AnyShape = true
		} else if !base.Unmatched.HiddenAt.IsZero() && s.engine.evidence.Unfamiliar(w.of(change)) {
			base.Unmatched = rules.Unmatched{AnyShape: true}
		}
		if base.Certainty == rules.Unread && change.NeedsBase() && !change.Bulk && change.Row.Key != "" && change.Rule.Mode != rules.Exempt {
			found.suspicion = s.engine.evidence.Suspect(w.of(change), base.Unmatched)
		}
		w.bases, needsCurrent = append(w.bases, found), needsCurrent || found.suspicion != nil && !change.Probed
	}
	return needsCurrent
}

// basis is what is known of where a change comes from.
type basis struct {
	change    *rules.Change
	ticket    *bases.Ticket
	suspicion *baseless.Suspicion
}

func (w *Write) of(change *rules.Change) baseless.Write {
	return baseless.Write{Account: w.session.id.Account, Shape: w.shape, Change: change, Now: time.Now()}
}

// Decide gives each change its verdict. It returns a refusal that concerns the statement as a whole, or nil.
func (w *Write) Decide() *rules.Refusal {
	s := w.session
	for _, found := range w.bases {
		change, ticket := found.change, found.ticket
		if found.suspicion != nil {
			ticket.Base = found.suspicion.Judge(change)
		}
		change.Verdict = rules.Decide(change, ticket.Base, change.Rule.Mode)
		entry := w.enter(change.Rule, change.Row, string(change.Verdict.Action))
		entry.ticket = ticket
		entry.record.Read, entry.record.Wrote, entry.record.Change = change.Verdict.Base, change.Value, change.Verdict.Delta
		entry.moves = change.Verdict.Action != rules.Unchanged && (change.Absolute || change.Delta.Sign() != 0 || change.Delta.IsNull())
		if change.Rule.IsTotal() {
			s.noteGroup(entry, change)
		}
		if ticket.Base.Certainty == rules.Assumed {
			entry.record.Reason, entry.record.Read = string(rules.Blind), number.Number{}
		}
		entry.usesRead = ticket.FollowsRead || change.Verdict.UsesBase() ||
			!change.Absolute && s.bases.Pooled(change.Rule) && s.engine.evidence.HasRead(s.id.Account, change.Row, time.Now())
		if entry.moves && change.Verdict.Delta.Sign() != 0 && !change.Bulk && !change.Rule.IsTotal() {
			s.engine.evidence.Taking(w.of(change), change.Verdict.Base, entry.usesRead && ticket.Base.Certainty != rules.Assumed)
		}
		if change.Rule.Mode == rules.Observe {
			w.observe(change, ticket.Base, &entry.record)
		}
		if entry.moves {
			entry.checksItself = change.Guarded && !change.Rule.RefuseZeroRows
			s.attach(entry, change.NeedsBase() && change.Verdict.Action != rules.Blind)
		}
	}
	for _, rows := range w.execution.NewRows() {
		if s.staleDelete != nil && s.staleDelete.Change.Row.Counter == rows.Row.Counter {
			return s.staleDelete
		}
		record := &w.enter(rows.Rule, rows.Row, map[bool]string{false: inserted, true: audit.Restore}[rows.Restored]).record
		if record.Wrote = rows.Value; rows.Rule.Mode == rules.Observe && rows.Crosses {
			record.Observed = &audit.Observed{CrossedBound: true, WouldRefuse: inEveryMode(rules.Bounds)}
		}
	}
	for _, refusal := range w.execution.Unchecked() {
		s.Observe(refusal, w.shape)
	}
	return nil
}

// vouchesFor reports whether more than the want of another read speaks for the base of a pool's write:
// this connection made the read, or the statement is a purchase, which moves another column of the row too.
func (s *Session) vouchesFor(base rules.Base, changes []*rules.Change, i int) bool {
	change := changes[i]
	if v := s.request.visits[rowID{Row: change.Row}]; v != nil && v.read.Value == base.Value {
		return true
	}
	return len(changes) <= rules.FewRows && slices.ContainsFunc(changes, func(other *rules.Change) bool {
		return other != change && other.Row.Key == change.Row.Key && other.Rule.Table == change.Rule.Table
	})
}

func (s *Session) reportPool(rule *rules.Rule) {
	r := s.newRecord(audit.Learnt, rule, rules.Row{Counter: rule.Name()}, "")
	r.Reason = audit.LearntPool
	s.engine.record(&r)
	s.engine.opts.Log.Warn("a client writes from reads on its other connections, so it counts as pooled; set connections in the rule to settle that",
		zap.String("rule", r.Rule), zap.String("account", s.id.Account), zap.String("host", s.id.Host), zap.String("driver", s.id.Driver))
}

// noteGroup learns a group's room from its check.
func (s *Session) noteGroup(entry *pendingWrite, change *rules.Change) {
	if entry.moves = true; change.Rule.OncePer {
		if entry.record.Change = (number.Number{}); change.Rule.Mode != rules.Exempt {
			entry.record.Reason = inserted
		}
		return
	}
	if entry.record.Read = change.Current; change.Probed && change.Rule.Policy().Turns == rules.ScarceRows {
		s.engine.mu.Lock()
		defer s.engine.unlock()
		row := s.engine.rows.get(rules.RowRead{Rule: change.Rule, Row: change.Row})
		row.learn(change.Limits.Room(change.Current, 1, change.Rule.Direction()), time.Now())
	}
}

// attach finds the section that a write belongs to, and pins it. FromRead is set for a value that the app has computed.
func (s *Session) attach(w *pendingWrite, fromRead bool) {
	if !w.rule.TakesTurns() {
		return
	}
	e, id, txn := s.engine, rowID{Row: w.row}, s.conn.Txn()
	e.mu.Lock()
	defer e.unlock()
	held := s.sectionOn(id)
	if held == nil || held.shared && !held.claimed { // in a pool, the oldest claim is the likeliest to be this buyer's
		if claim := s.adopt(id, func(held *section) bool { return held.claimed }); claim != nil {
			held = claim
		} else if held == nil {
			held = s.adopt(id, func(*section) bool { return true })
		}
	}
	for total := range s.request.visits {
		if total.isTotal && total.Counter == w.row.Counter {
			w.totals = append(w.totals, total)
		}
	}
	w.among, w.record.Room = s.bought(w, held), e.roomOf(w.rule, w.row)
	s.client.writesValues[w.row.Counter] = s.client.writesValues[w.row.Counter] || fromRead && !txn.Open
	if held == nil && w.record.Room == audit.Scarce { // a buyer who had no turn uses up room all the same
		held = e.rows.find(id).add(&section{rule: w.rule, owner: s, client: s.client, knownEnd: endedByMoving})
		s.sections = append(s.sections, held)
	}
	if w.section = held; held != nil {
		held.shared, held.inTransaction, held.pinned = false, true, true
		held.stopTimer()
	}
}

// adopt takes over the oldest fitting section on a row that any connection of the session's pool may write from. It needs mu held.
func (s *Session) adopt(id rowID, fits func(*section) bool) *section {
	row := s.engine.rows.find(id)
	if row == nil {
		return nil
	}
	usable := func(held *section) bool { return held.shared && held.client == s.client && held.hasValue && fits(held) }
	i := slices.IndexFunc(row.sections, func(held *section) bool { return held.owner == s && usable(held) })
	if i < 0 {
		// A connection that has read the row without a turn, and has never been seen to lend, writes from that read.
		unread := s.client.lends || s.request.visits[id] == nil
		i = slices.IndexFunc(row.sections, func(held *section) bool { return usable(held) && (unread || held.lock != nil) })
	}
	if i < 0 {
		return nil
	}
	if held := row.sections[i]; held.owner != s {
		s.sections = append(s.own(), held)
		held.owner, s.client.lends = s, true
	}
	return row.sections[i]
}

// Base returns the value that a change was computed from, once FindBases has run, or NULL if that is not known.
func (w *Write) Base(change *rules.Change) number.Number {
	for _, found := range w.bases {
		if found.change == change && found.ticket.Base.Certainty == rules.Known {
			return found.ticket.Base.Value
		}
	}
	return number.Number{}
}

// InDoubt reports whether the execution's change at an index will be refused for its base, once FindBases has run.
func (w *Write) InDoubt(change int) bool {
	certainty := w.bases[change].ticket.Base.Certainty
	return certainty == rules.InDoubt || certainty == rules.Disagreeing
}

// IsAmpleTake reports whether the write takes a little from one row that has plenty, once Decide has run.
func (w *Write) IsAmpleTake() bool {
	entries, e := w.entries(), w.session.engine
	if len(entries) != 1 || entries[0].record.Room != audit.Ample {
		return false
	}
	e.mu.Lock()
	defer e.unlock()
	row, takes := e.rows.find(rowID{Row: entries[0].row}), entries[0].rule.Takes(entries[0].record.Change)
	return row != nil && takes > 0 && takes*loneFloor < row.room
}

// Result is what the server says of a write.
type Result struct {
	// Outcome is Failed or Unknown after an error, and else empty, since the transaction will tell.
	Outcome audit.Outcome
	// Matched and Changed count rows. IsUpdate says that Matched is known, and HasRows that the reply was a result set.
	Matched, Changed  uint64
	IsUpdate, HasRows bool
	// Merged counts the writes that shared the statement.
	Merged int
	// Rule is one that the statement falls under.
	Rule *rules.Rule
}

// AfterWrite records what the statement did.
func (s *Session) AfterWrite(w *Write, result Result) {
	entries := w.entries()
	// A write that should have moved its one row, and changed nothing, was skipped by IGNORE or met a NULL.
	skipped := result.Changed == 0 && !result.HasRows &&
		!slices.ContainsFunc(entries, func(e *pendingWrite) bool { return e.record.Change.Sign() == 0 && e.record.Reason != inserted })
	if result.Outcome == "" && (result.Matched == 0 && result.IsUpdate || skipped) {
		result.Outcome = audit.NoMatch
	}
	if result.Outcome != "" {
		if s.settle(w.first, result.Outcome); !s.conn.Txn().Open {
			s.abortedBy = endedByRefusal
			s.EndTxn(result.Outcome)
		}
		return
	}
	foreseen := w.execution.Foresaw(result.Matched)
	if len(entries) == 0 && !foreseen {
		w.enter(result.Rule, rules.Row{Counter: result.Rule.Name()}, string(rules.Relative))
	}
	for _, entry := range w.entries() {
		if entry.ticket != nil {
			entry.ticket.Done()
		}
		if entry.record.Merged = result.Merged; entry.row.Key == "" {
			entry.record.Rows = result.Changed
		}
		if !foreseen { // the rows changed between the probe and the write
			entry.record.Change = number.Number{}
		}
	}
}

// Refused drops the statement's writes, which leave no record but the refusal's. Between that and
// the moving back of their bases it calls rollBack, which leaves the transaction as the refusal promises.
func (w *Write) Refused(refusal *rules.Refusal, rollBack func()) {
	s, entries := w.session, slices.Clone(w.entries())
	s.writes = s.writes[:w.first]
	s.eachSection(func(held *section) {
		if slices.ContainsFunc(entries, func(entry *pendingWrite) bool { return entry.section == held }) {
			held.knownEnd = endedByRefusal
		}
	})
	s.Refuse(refusal, w.shape)
	rollBack()
	for _, entry := range entries {
		if entry.ticket != nil {
			entry.ticket.Refused(refusal.Reason)
		}
	}
}

// settle records the fate of the transaction's writes from first on.
func (s *Session) settle(first int, outcome audit.Outcome) {
	entries, e := s.writes[first:], s.engine
	if len(entries) == 0 {
		return
	}
	stands := outcome == audit.Committed || outcome == audit.Unknown
	for _, entry := range slices.Backward(entries) {
		if entry.ticket != nil && !stands {
			entry.ticket.Undo()
		}
	}
	for _, entry := range entries {
		if entry.record.Outcome = outcome; outcome == audit.NoMatch || outcome == audit.Failed {
			entry.record.Change = number.Number{}
		}
		if stands && entry.record.Change.Sign() != 0 && !entry.rule.IsTotal() {
			s.committed.took(entry.record)
		}
		if stands && entry.moves && entry.usesRead {
			e.evidence.Used(s.id.Account, entry.row, time.Now())
		}
		absorbed := false
		if entry.rule.TakesTurns() || entry.rule.Mode == rules.Exempt {
			e.mu.Lock()
			if stands && (entry.moves || entry.record.Reason == inserted) {
				e.noteChange(entry)
			}
			if held := entry.section; held != nil && held.owner == s {
				entry.record.Orders = held.orders
				held.absorb(entry.record)
				absorbed = held.isTurn
			}
			e.unlock()
		}
		if !absorbed {
			e.record(&entry.record)
		}
	}
	clear(entries)
	s.writes = s.writes[:first]
}

// noteChange moves the room of the rows that a committed write has changed. It needs mu held.
func (e *Engine) noteChange(w *pendingWrite) {
	for _, id := range append(w.totals, rowID{Row: w.row}) {
		switch row := e.rows.find(id); {
		case row == nil:
		case w.record.Change.IsNull():
			row.forgetRoom()
		default:
			row.took(w.rule.Takes(w.record.Change))
		}
	}
}
