package proxy

import (
	"errors"
	"sync/atomic"

	"github.com/go-mysql-org/go-mysql/mysql"

	"stockgate/proxy/internal/backend"
	"stockgate/rules/rewrite"
)

var errMergeLost = errors.New("the outcome of a merged write is unknown")

// merges lets the writes that queue for a row share a statement.
type merges struct {
	batches[sameEffect, mergedWrite]
	// definitions counts the statements in flight that may add a trigger.
	definitions atomic.Int32
}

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

// run sends the write with others, or else by calling alone. Shared counts the writes whose statement has taken effect together.
func (m *merges) run(st *statement, rules *planner, write rewrite.Mergeable, alone func() outcome) (o outcome, shared int) {
	st.txn.SetCommitting(true)
	job, ended := &mergedWrite{write: write}, false
	cause := m.share(st.waits.during, st.sameEffect(write.Group), job, st.plan.Write.Rule().Hold, func(jobs []*mergedWrite, _ func()) {
		if len(jobs) == 1 {
			o, ended = alone(), true
			return
		}
		var fate mergeOutcome
		fate, o = m.lead(st, rules, jobs)
		for _, job := range jobs {
			job.mergeOutcome = fate
		}
		ended = o.err != nil || o.end.FailedWith(mysql.ER_QUERY_INTERRUPTED)
	})
	switch {
	case cause != nil:
		st.txn.SetCommitting(false)
		return replied(interrupted(cause)), 0
	case ended:
		return o, 0
	case job.lost:
		return outcome{err: errMergeLost}, 0
	case job.done == nil:
		return alone(), 0
	}
	st.backend.Adopt(*job.done, job.warnings)
	if job.done.Err == nil {
		shared = job.size
	}
	return outcome{end: job.done.Clone()}, shared
}

// lead runs a batch, and returns its fate. Unless the server answers, that is unknown.
func (m *merges) lead(st *statement, rules *planner, jobs []*mergedWrite) (fate mergeOutcome, o outcome) {
	// The table may have got a trigger while the batch queued, or be about to.
	if m.definitions.Load() > 0 || rules.latest() != rules.ruleSet {
		return fate, o
	}
	writes := make([]rewrite.Mergeable, len(jobs))
	for i, job := range jobs {
		writes[i] = job.write
	}
	end, err := st.runAs(writes[0].Merged(writes), true)
	fate.size, fate.lost = len(jobs), err != nil || end.Err != nil && !end.Undone()
	// Each has sat out the timeout once, as it would have alone.
	if _, changed := end.Matched(end.Packet); err == nil && (end.Err == nil && changed > 0 || end.FailedWith(mysql.ER_LOCK_WAIT_TIMEOUT)) {
		fate.done = new(end.Clone())
		fate.warnings, err = st.backend.SaveWarnings(*fate.done)
	}
	return fate, replied(end, err)
}
