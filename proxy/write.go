package proxy

import (
	"context"
	"slices"
	"time"

	"github.com/go-mysql-org/go-mysql/mysql"

	"stockgate/internal/audit"
	"stockgate/internal/bases"
	"stockgate/internal/number"
	"stockgate/internal/wire"
	"stockgate/lockmgr"
	"stockgate/rules"
)

// write is a protected write whose fate is not settled yet.
type write struct {
	rule   *rules.Rule
	row    rules.Row
	record audit.Record
	// moves is false for a write that leaves the column as it is, after which its section goes on.
	moves   bool
	section *section
	ticket  *bases.Ticket
}

// writing is one execution of a statement that may change protected values.
type writing struct {
	*conn
	st     *statement
	survey *rules.Survey
	// first is the index of its first write among the transaction's.
	first int
	// wrapped is set while it runs in a transaction of the proxy's own.
	wrapped bool
	// keysLocked is set while the connection holds the locks of once_per keys.
	keysLocked []string
	turn       *lockmgr.Lock
}

// write finds the rows and their bases, and sends the statement with its checks.
func (c *conn) write(st *statement) (ending, error) {
	st.call.LockedTables = c.lockedTables
	survey := st.plan.Write.Survey(st.call)
	if survey == nil {
		return c.forward(st)
	}
	w := &writing{conn: c, st: st, survey: survey, first: len(c.txn.writes)}
	defer func() {
		if w.turn != nil {
			w.turn.Release()
		}
	}()
	end, refusal, err := w.run()
	if err == nil {
		err = w.unlockKeys(&end)
	}
	if err == nil && w.wrapped {
		end, err = w.unwrap(end, refusal == nil)
	}
	switch {
	case err != nil:
		return ending{}, err
	case refusal != nil:
		return w.refuse(refusal)
	case end.err != nil && !c.inTransaction() && !end.own && !end.undone():
		w.drop(audit.Unknown)
	case end.err != nil:
		w.drop(audit.Failed)
	default:
		w.succeed(end)
	}
	return end, nil
}

func (w *writing) run() (end ending, refusal *rules.Refusal, err error) {
	if end, err = w.findRows(); err != nil || end.err != nil {
		return end, nil, err
	}
	if end, refusal, err = w.claimKeys(); err != nil || end.err != nil || refusal != nil {
		return end, refusal, err
	}
	w.decide()
	query, changed, refusal := w.survey.Guarded()
	if refusal != nil {
		return ending{}, refusal, nil
	}
	defer w.nudgeIfBlocked()()
	w.txn.committing = !w.inTransaction() && !w.wrapped
	if merge, ok := w.mergeable(); ok {
		end, err = w.merge(merge, query, changed)
	} else {
		end, err = w.runAs(w.st, query, changed)
	}
	switch {
	case err != nil:
	case end.err != nil:
		refusal = w.survey.Alarm(end.err.Code, end.err.Message)
	case w.st.plan.Write.IsUpdate():
		if matched, _ := end.Matched(end.packet); matched == 0 {
			refusal = w.survey.NoMatch()
		}
	}
	return end, refusal, err
}

func (w *writing) findRows() (failed ending, err error) {
	observed := w.st.plan.Write.Rule().Mode == rules.Observe
	if observed && !w.inTransaction() {
		w.takeTurn()
	}
	if failed, err = w.runProbes(w.survey.Probes(w.inTransaction() || observed)); err != nil || failed.err != nil {
		return failed, err
	}
	return w.runHolds(w.survey.Holds())
}

// runHolds runs probes whose row locks must last until the write.
func (w *writing) runHolds(holds []rules.Probe) (failed ending, err error) {
	observed := w.st.plan.Write.Rule().Mode == rules.Observe
	if len(holds) > 0 && !observed && !w.wrapped && !w.inTransaction() && !w.lockedTables {
		if failed, err = w.discard(textCommand("START TRANSACTION")); err != nil || failed.err != nil {
			return failed, err
		}
		w.wrapped = true
	}
	return w.runProbes(holds)
}

func (w *writing) runProbes(probes []rules.Probe) (failed ending, err error) {
	for _, probe := range probes {
		result, err := w.probe(w.st, probe.Query)
		switch {
		case err != nil || result.end.transient():
			return result.end, err
		case result.end.failedWith(mysql.ER_BAD_FIELD_ERROR) && w.schemaChanged(): // route tries again
			return result.end, err
		case result.end.err != nil:
			probe.Fail()
		default:
			probe.Learn(result.rows)
		}
	}
	return ending{}, nil
}

func (w *writing) schemaChanged() bool {
	w.server.library.refresh(w.server.running)
	current := w.server.library.current.Load()
	return current != w.book && current.cfg == w.book.cfg
}

// unwrap ends the proxy's own transaction around the statement.
func (w *writing) unwrap(end ending, allowed bool) (ending, error) {
	sql := "ROLLBACK AND NO CHAIN NO RELEASE"
	if w.txn.committing = allowed && end.err == nil; w.txn.committing {
		sql = "COMMIT AND NO CHAIN NO RELEASE"
	}
	result, err := w.afterwards(&end, sql)
	if err != nil || result.end.err != nil {
		return result.end, err
	}
	end.SetStatus(end.packet, end.Status&^mysql.SERVER_STATUS_IN_TRANS)
	return end, nil
}

// decide gives each change its verdict, and enters it among the transaction's writes.
func (w *writing) decide() {
	for _, change := range w.survey.Changes() {
		ticket := w.bases.Base(change)
		change.Verdict = rules.Decide(change, ticket.Base, change.Rule.Mode)
		entry := w.enterWrite(change.Rule, change.Row, string(change.Verdict.Action))
		entry.ticket = ticket
		entry.record.Read, entry.record.Wrote, entry.record.Change = change.Verdict.Base, change.Value, change.Verdict.Delta
		entry.moves = change.Verdict.Action != rules.Unchanged && (change.Absolute || change.Delta.Sign() != 0 || change.Delta.IsNull())
		if change.Rule.Mode == rules.Observe {
			w.observe(change, ticket.Base, &entry.record)
		}
		if entry.moves {
			entry.section = w.sectionFor(change.Rule, change.Row)
		}
	}
	for _, rows := range w.survey.NewRows() {
		record := &w.enterWrite(rows.Rule, rows.Row, inserted).record
		if record.Wrote = rows.Value; rows.Rule.Mode == rules.Observe && rows.Crosses {
			record.Observed = &audit.Observed{CrossedBound: true, WouldRefuse: inEveryMode(rules.Bounds)}
		}
	}
	for _, refusal := range w.survey.Unchecked() {
		w.observeRefusal(w.st, refusal)
	}
}

// inserted is the reason in the record of a new row.
const inserted = "insert"

func (c *conn) enterRecord(st *statement, rule *rules.Rule, row rules.Row, reason string) *write {
	entry := &write{rule: rule, row: row, record: c.newRecord(audit.Write, rule, row, st.plan.Shape)}
	entry.record.Reason = reason
	c.txn.writes = append(c.txn.writes, entry)
	return entry
}

func (w *writing) enterWrite(rule *rules.Rule, row rules.Row, reason string) *write {
	return w.enterRecord(w.st, rule, row, reason)
}

// nudgeIfBlocked tells the holders of the rows that they are in the way, if the
// write takes long. It may be blocked by row locks that a proxy added for them.
func (w *writing) nudgeIfBlocked() (stop func()) {
	var names []string
	for _, entry := range w.txn.writes[w.first:] {
		if entry.rule.Mode == rules.Lock && entry.section == nil && entry.ticket != nil && len(names) < rules.FewRows {
			names = append(names, lockName(entry.row))
		}
	}
	if names == nil {
		return func() {}
	}
	locks := w.server.locks()
	timer := time.AfterFunc(w.book.cfg.Locks.Wait/2, func() {
		for _, name := range names {
			locks.Nudge(name)
		}
	})
	return func() { timer.Stop() }
}

// succeed records what the server says that the statement did.
func (w *writing) succeed(end ending) {
	entries := w.txn.writes[w.first:]
	matched, changed := end.Affected, end.Affected
	if w.st.plan.Write.IsUpdate() {
		matched, changed = end.Matched(end.packet)
	}
	// A write that should have moved its one row, and changed nothing, was skipped by IGNORE or met a NULL.
	skipped := changed == 0 && !end.rows && !slices.ContainsFunc(entries, func(e *write) bool { return e.record.Change.Sign() == 0 && e.record.Reason != inserted })
	if matched == 0 && w.st.plan.Write.IsUpdate() || skipped {
		w.drop(audit.NoMatch)
		return
	}
	foreseen := w.survey.Foresaw(matched)
	if len(entries) == 0 && !foreseen {
		rule := w.st.plan.Write.Rule()
		w.enterWrite(rule, rules.Row{Counter: rule.Name()}, string(rules.Relative))
	}
	for _, entry := range w.txn.writes[w.first:] {
		if entry.ticket != nil {
			entry.ticket.Done()
		}
		if entry.row.Key == "" {
			entry.record.Rows = changed
		}
		if !foreseen { // the rows changed between the probe and the write
			entry.record.Change = number.Number{}
		}
	}
}

// drop settles the statement's writes, which did not take effect or may not have.
func (w *writing) drop(outcome audit.Outcome) {
	w.settle(w.first, outcome)
	if !w.inTransaction() {
		w.finish(outcome, endedByRefusal)
	}
}

// settle records the fate of the transaction's writes from first on.
func (c *conn) settle(first int, outcome audit.Outcome) {
	entries := c.txn.writes[first:]
	for _, entry := range slices.Backward(entries) {
		if entry.ticket != nil && outcome != audit.Committed && outcome != audit.Unknown {
			entry.ticket.Undo()
		}
	}
	for _, entry := range entries {
		if entry.record.Outcome = outcome; outcome == audit.NoMatch || outcome == audit.Failed {
			entry.record.Change = number.Number{}
		}
		if s := entry.section; s == nil || !s.with(c, func() { s.absorb(&entry.record) }) {
			c.server.record(&entry.record)
		}
	}
	clear(entries)
	c.txn.writes = c.txn.writes[:first]
}

// refuse fails the statement. Its writes leave no record but the refusal's.
func (w *writing) refuse(refusal *rules.Refusal) (ending, error) {
	entries := slices.Clone(w.txn.writes[w.first:])
	w.txn.writes = w.txn.writes[:w.first]
	for _, entry := range entries {
		if s := entry.section; s != nil {
			s.with(w.conn, func() { s.excuse = endedByRefusal })
		}
	}
	end, err := w.conn.refuse(w.st, refusal)
	for _, entry := range entries {
		if entry.ticket != nil {
			entry.ticket.Refused(refusal.Reason)
		}
	}
	return end, err
}

// undone reports whether an error leaves no doubt that a statement under autocommit did not commit.
func (e ending) undone() bool {
	return e.err.State != "08S01" && !e.failedWith(mysql.ER_ERROR_DURING_COMMIT, mysql.ER_GET_ERRNO, mysql.ER_UNKNOWN_ERROR,
		mysql.ER_ERROR_ON_WRITE, mysql.ER_BINLOG_LOGGING_IMPOSSIBLE, mysql.ER_UNKNOWN_COM_ERROR, wire.MariaDBKilled, wire.MySQLHookFailed)
}

// takeTurn orders observed writes to the same rows, as the server's row lock is
// about to, so that each one's probe sees the value that it overwrites.
func (w *writing) takeTurn() {
	if rows := w.survey.Rows(); rows != "" {
		// With no turn the write goes on all the same.
		w.turn, _ = w.server.turns.Acquire(context.Background(), rows, w.st.plan.Write.Rule().Hold)
	}
}
