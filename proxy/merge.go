package proxy

import (
	"errors"

	"github.com/go-mysql-org/go-mysql/mysql"

	"stockgate/internal/sqlsyntax"
	"stockgate/proxy/internal/backend"
	"stockgate/rules/rewrite"
)

var errMergeLost = errors.New("the outcome of a merged write is unknown")

// mergedWrite is a write that may share a statement, and so a commit, with others to its row. Their leader sends one statement
// and hands each the reply. If that does not take effect, each runs alone and gets the server's own answer, so exactly those that fit succeed.
type mergedWrite struct {
	write rewrite.Mergeable
	mergeOutcome
}

// mergeOutcome has nothing set for a write that is to run alone.
type mergeOutcome struct {
	// done is the batch's reply, and warnings what SHOW WARNINGS would say of it.
	done     *reply
	warnings *backend.Warnings
	size     int
	lost     bool
}

func (w *writing) mergeable() (rewrite.Mergeable, bool) {
	if !w.txn.Plain() || w.backend.Settings.ReadOnly {
		return rewrite.Mergeable{}, false
	}
	return w.execution.Mergeable()
}

func (w *writing) merge(write rewrite.Mergeable) (reply, error) {
	key, job := w.sameEffect(write.Group), &mergedWrite{write: write}
	led, cause := w.server.merges.enter(w.conn, key, job, w.plan.Write.Rule().Hold)
	switch {
	case cause != nil:
		w.txn.SetCommitting(false)
		return interrupted(cause)
	case led != nil && len(led.members) == 1:
		defer w.server.merges.finish(key, led)
		return w.runGuarded()
	case led != nil:
		if end, err := w.lead(key, led); err != nil || end.FailedWith(mysql.ER_QUERY_INTERRUPTED) {
			return end, err
		}
	}
	switch {
	case job.lost:
		return reply{}, errMergeLost
	case job.done == nil:
		return w.runGuarded()
	}
	w.backend.Adopt(*job.done, job.warnings)
	if job.done.Err == nil {
		w.merged = job.size
	}
	return job.done.Clone(), nil
}

// lead runs a batch and tells the others its fate. Unless the server answers, that is unknown.
func (w *writing) lead(key sameEffect, led *batch[mergedWrite]) (end reply, err error) {
	outcome := mergeOutcome{lost: true, size: len(led.members)}
	defer func() {
		w.server.merges.finish(key, led)
		for _, m := range led.members {
			m.job.mergeOutcome = outcome
		}
		led.release()
	}()
	// The table may have got a trigger while the batch queued, or be about to.
	if w.server.definitions.Load() > 0 || w.server.ruleSets.of(w.Account) != w.rules {
		outcome = mergeOutcome{}
		return reply{}, nil
	}
	writes := make([]rewrite.Mergeable, len(led.members))
	for i, m := range led.members {
		writes[i] = m.job.write
	}
	if end, err = w.runAs(writes[0].Merged(writes), true); err != nil {
		return end, err
	}
	outcome.lost = end.Err != nil && !end.Undone()
	// Each has sat out the timeout once, as it would have alone.
	if _, changed := end.Matched(end.Packet); end.Err == nil && changed > 0 || end.FailedWith(mysql.ER_LOCK_WAIT_TIMEOUT) {
		done := end.Clone()
		outcome.done = &done
		outcome.warnings, err = w.backend.SaveWarnings(done)
	}
	return end, err
}

var triggerWords = sqlsyntax.NewWatchlist("trigger", "rename")

// mayAddTrigger reports whether the statement may leave a protected table with a trigger.
func (st *statement) mayAddTrigger() bool {
	return st.verb == sqlsyntax.Define && triggerWords.Matches(st.sql()) && st.rules.MayName(st.sql())
}
