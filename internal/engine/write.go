package engine

import (
	"slices"
	"time"

	"go.uber.org/zap"

	"stockgate/internal/common/audit"
	"stockgate/internal/common/number"
	"stockgate/internal/engine/internal/bases"
	"stockgate/internal/engine/internal/events"
	"stockgate/internal/engine/internal/evidence"
	"stockgate/rules"
)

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
	// first is the index of its first entry among the transaction's.
	first int
	bases []*basis
}

// basis is what is known of where a change comes from.
type basis struct {
	change *rules.Change
	bases.Answer
	// clues is set if the write is unmatched, and may be a purchase.
	clues *evidence.Clues
	// followsRead is set if its connection has an unused read of the row.
	followsRead bool
}

// Write starts a write. The caller ends it with Done or Refused, unless the connection is lost.
func (s *Session) Write(execution Execution, shape string) *Write {
	return &Write{session: s, execution: execution, shape: shape, first: len(s.txn.writes)}
}

func (w *Write) entries() []*entry { return w.session.txn.writes[w.first:] }

// FindBases looks for the base of each of the execution's changes, once its probes have run.
// It reports whether the caller must fill in the Current of those that have none, before Decide.
func (w *Write) FindBases() (needsCurrent bool) {
	for _, change := range w.execution.Changes() {
		b := &basis{change: change}
		if !change.Rule.IsTotal() && change.Rule.Mode != rules.Exempt {
			w.findBase(b)
		}
		w.bases, needsCurrent = append(w.bases, b), needsCurrent || b.clues != nil && !change.Probed
	}
	return needsCurrent
}

func (w *Write) findBase(b *basis) {
	s, change, now := w.session, b.change, time.Now()
	witness, own := s.witness(change.Row.Counter), s.log.Facts(change.Row)
	witness.Examine(change, w.shape, now, func(view evidence.View) evidence.Use {
		b.Answer = bases.Find(bases.Write{Change: change, Own: own, View: view, Now: now})
		return b.Use
	})
	b.followsRead = own.Unused()
	if b.Sign && witness.Sign(now) {
		s.reportPool(change)
	}
	if b.Unmatched == nil {
		return
	}
	if clues, found := witness.Clues(change, now); found || b.Unmatched.IsOwn() {
		b.clues = &clues
	}
}

func (s *Session) reportPool(change *rules.Change) {
	r := s.events.New(audit.Learnt, change.Rule, rules.Row{Counter: change.Row.Counter}, "")
	r.Reason = audit.LearntPool
	s.events.Emit(&r)
	s.engine.opts.Log.Warn("a client writes from reads on its other connections, so it counts as pooled while that goes on; set connections in the rule to settle that",
		zap.String("rule", r.Rule), zap.String("account", r.Account), zap.String("host", s.events.Host), zap.String("driver", s.events.Driver))
}

// Base returns what FindBases has found for a change.
func (w *Write) Base(change *rules.Change) rules.Base {
	return w.bases[slices.IndexFunc(w.bases, func(b *basis) bool { return b.change == change })].Base
}

// HasRead reports whether the connection, and whether its account, has a read of the change's row that no write has used up.
func (w *Write) HasRead(change *rules.Change) (connection, account bool) {
	own := w.session.log.Facts(change.Row)
	_, at := w.session.witness(change.Row.Counter).Unused(change.Row, time.Now())
	return own.Unused(), !at.IsZero()
}

// takes reports whether the change is known to be a take from a column that counts.
func (b *basis) takes() bool {
	c := b.change
	from, to := number.Zero, c.Delta
	if c.Absolute {
		from, to = b.Value, c.Value
	}
	return c.Rule.Column != "" && !c.Rule.State && (!c.Absolute || b.Certainty == rules.Known) && c.Rule.Kind().IsTake(from, to)
}

// Decide gives each change its verdict. It returns a refusal that concerns the statement as a whole, or nil.
func (w *Write) Decide() *rules.Refusal {
	s := w.session
	var taken []string
	for _, b := range w.bases {
		if b.takes() && !slices.Contains(taken, b.change.Row.Counter) {
			taken = append(taken, b.change.Row.Counter)
		}
	}
	for _, b := range w.bases {
		b.change.Transfers = slices.ContainsFunc(taken, func(counter string) bool { return counter != b.change.Row.Counter })
		w.decide(b)
	}
	for _, rows := range w.execution.NewRows() {
		if stale := s.txn.staleDelete; stale != nil && stale.Change.Row.Counter == rows.Row.Counter {
			return stale
		}
		e := s.enter(rows.Rule, rows.Row, w.shape)
		e.isNew = true
		events.DescribeNew(&e.record, rows)
	}
	for _, refusal := range w.execution.Unchecked() {
		if !refusal.Rule.Enforced() {
			s.Refuse(refusal, w.shape)
		}
	}
	return nil
}

func (w *Write) decide(b *basis) {
	s, change := w.session, b.change
	if b.clues != nil {
		b.Base = b.Unmatched.Judge(change, *b.clues, time.Now())
	} else if b.Inferred && !change.Transfers {
		b.Certainty = rules.Likely
	}
	change.Verdict = rules.Decide(change, b.Base, change.Rule.Mode)
	e := s.enter(change.Rule, change.Row, w.shape)
	e.basis = b
	events.Describe(&e.record, change, b.Base)
	if change.Rule.Kind().Room() == rules.RoomOnServer && change.Probed {
		s.engine.queues.Learn(rules.RowRead{Rule: change.Rule, Row: change.Row, Room: change.Limits.Room(change.Current, 1, change.Rule.Direction())}, time.Now())
	}
	if unfit := s.txn.unfit; unfit != nil && unfit.refusal.Change.Row.Counter == change.Row.Counter {
		s.txn.unfit = nil
	}
	if change.Verdict.Action != rules.Unchanged && (change.Absolute || change.Delta != number.Zero || change.Rule.IsTotal()) {
		w.move(e)
	}
}

// move tells the other parts of a change that moves its row.
func (w *Write) move(e *entry) {
	s, b, change := w.session, e.basis, e.basis.change
	counter, action := change.Row.Counter, change.Verdict.Action
	e.moves, s.txn.soldOut = true, nil
	if !change.Rule.IsTotal() && !change.Bulk && action != rules.Refuse {
		e.usesRead = b.followsRead || change.Verdict.UsesBase()
		if !e.usesRead && !change.Absolute && s.isPool(change.Rule, counter) {
			_, e.usesRead = w.HasRead(change)
		}
		s.witness(counter).Writing(change, w.shape, e.usesRead && b.Certainty != rules.Assumed, time.Now())
	}
	if change.Rule.Claims() {
		s.claims.Take(change.Row, s.claimsPool(change.Rule, counter))
	}
	e.take = s.turns.Write(change, change.NeedsBase() && action != rules.Blind)
	e.record.Room, e.record.Orders = e.take.Room, e.take.Orders
}

// IsSmallTake reports whether the write takes a little from one row that has plenty, once Decide has run.
func (w *Write) IsSmallTake() bool { return len(w.entries()) == 1 && w.entries()[0].take.IsSmall }

// NudgeIfBlocked tells the holders of the write's rows that they are in the way, if the write takes long.
func (w *Write) NudgeIfBlocked() (stop func() bool) {
	var rows []rules.Row
	for _, e := range w.entries() {
		if e.basis != nil && e.rule.Policy().Turns == rules.AllRows && !e.take.InSection && len(rows) < rules.FewRows {
			rows = append(rows, e.row)
		}
	}
	if rows == nil {
		return func() bool { return true }
	}
	return w.session.turns.NudgeLater(rows)
}
