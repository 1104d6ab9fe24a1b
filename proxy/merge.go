package proxy

import (
	"errors"
	"sync/atomic"

	"github.com/go-mysql-org/go-mysql/mysql"

	"stockgate/internal/common/collect"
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
	// end and err are the batch's reply, and warnings what SHOW WARNINGS would say of it.
	end      reply
	err      error
	warnings *backend.Warnings
	size     int
}

// run sends the write with others, or else by calling alone. Shared counts the writes whose statement has taken effect together.
func (m *merges) run(st *statement, rules *planner, write rewrite.Mergeable, alone func() error) (shared int, err error) {
	st.txn.Committing = true
	job, ended := &mergedWrite{write: write}, false
	cause := m.share(st.waits.during, st.sameEffect(write.Group), job, st.plan.Write.Rule.Hold, func(jobs []*mergedWrite, _ func()) {
		if len(jobs) == 1 {
			err, ended = alone(), true
			return
		}
		fate := mergeOutcome{err: errMergeLost} // which stands after a panic
		defer func() {
			for _, job := range jobs {
				job.mergeOutcome = fate
			}
		}()
		fate, err = m.lead(st, rules, jobs)
		ended = backend.Fatal(err) != nil || backend.FailedWith(err, mysql.ER_QUERY_INTERRUPTED)
	})
	switch {
	case cause != nil:
		st.txn.Committing = false
		return 0, cause
	case ended:
		return 0, err
	case job.err == nil && job.size == 0:
		return 0, alone()
	}
	st.end = job.end.Clone()
	st.backend.Adopt(st.end, job.warnings)
	return job.size, job.err
}

// lead runs a batch, and returns its fate. Unless the server answers, that is unknown.
func (m *merges) lead(st *statement, rules *planner, jobs []*mergedWrite) (fate mergeOutcome, err error) {
	// The table may have got a trigger while the batch queued, or be about to.
	if m.definitions.Load() > 0 || rules.latest() != rules.ruleSet {
		return fate, nil
	}
	writes := collect.Map(jobs, func(job *mergedWrite) rewrite.Mergeable { return job.write })
	err = st.runAs(writes[0].Merged(writes))
	switch _, changed := st.end.Matched(st.end.Packet); {
	case backend.InDoubt(err):
		return mergeOutcome{err: errMergeLost}, err
	case backend.FailedWith(err, mysql.ER_LOCK_WAIT_TIMEOUT): // each has sat out the timeout once, as it would have alone
		fate.err = err
	case err == nil && changed > 0:
		fate.end, fate.size = st.end.Clone(), len(jobs)
	default:
		return fate, err
	}
	fate.warnings, err = st.backend.SaveWarnings(fate.end, err)
	return fate, err
}
