package proxy

import (
	"cmp"
	"slices"

	"stockgate/internal/common/collect"
	"stockgate/internal/sqlsyntax"
	"stockgate/proxy/internal/backend"
	"stockgate/rules"
	"stockgate/rules/rewrite"
)

// byRule splits groups by their rules, and keeps their order.
func byRule(groups []*rewrite.Group) (split [][]*rewrite.Group) {
	for _, g := range groups {
		i := slices.IndexFunc(split, func(same []*rewrite.Group) bool { return same[0].Rule == g.Rule })
		if i < 0 {
			i, split = len(split), append(split, nil)
		}
		split[i] = append(split[i], g)
	}
	return split
}

// rollBackTotals runs ROLLBACK TO SAVEPOINT as a write.
func (c *conn) rollBackTotals(st *statement) error {
	if err := st.learnSettings(); err != nil {
		return err
	}
	if err := st.forward(); err != nil {
		return err
	}
	j := c.groupJudge(st)
	st.end = st.end.Clone()
	for _, groups := range byRule(c.txn.moves.rollBackTo(st.lastName())) {
		var err error
		blocked := c.txn.moves.blocked[groups[0].Rule]
		if !blocked {
			blocked, err = j.confirm(groups...)
		}
		if refusal := refusalIn(err); refusal != nil {
			refusal.Reason, refusal.Cause = rules.Conflict, "the rows that the savepoint would bring back no longer fit; retry the transaction"
		}
		if err != nil {
			return j.abandon(err, "ROLLBACK TO SAVEPOINT", c.txn.fail)
		}
		if blocked {
			c.txn.moves.oweAll()
		}
	}
	return nil
}

// abandon rolls back a transaction that has written what does not fit, or could not be checked. Fail does that for a refusal.
func (j *groupJudge) abandon(err error, shape string, fail func(*rules.Refusal) error) error {
	if refusal := refusalIn(err); refusal != nil {
		j.txn.engine.Refuse(refusal, shape)
		err = fail(refusal)
	} else if failure := backend.FailureIn(err); failure != nil {
		err = cmp.Or[error](j.txn.rollBack(), backend.Fail(failure.Code, failure.State, failure.Message))
	}
	return j.release(err)
}

// commitTotals runs a statement that may commit, once the groups that the transaction still owes a check have passed it.
func (c *conn) commitTotals(st *statement) error {
	if err := st.learnSettings(); err != nil {
		return err
	}
	j := c.groupJudge(st)
	if err := j.settleDebts(); err != nil {
		return j.abandon(err, "COMMIT", c.txn.rollBackAndFail)
	}
	if st.Verb == sqlsyntax.Call { // which may wait for row locks, and seldom commits
		if err := j.unlock(j.locks...); err != nil {
			return err
		}
	}
	if len(j.locks) > 0 && (st.Verb == sqlsyntax.Define || st.Verb == sqlsyntax.LockTables) { // which commit first, and may then wait long
		c.txn.Committing = true
		_, err := c.backend.Exec(commitSQL)
		if err = j.release(err); err != nil {
			return err
		}
	}
	return j.release(c.runAdmitted(st))
}

// settleDebts makes the checks that the transaction owes.
func (j *groupJudge) settleDebts() error {
	if err := j.keepNode(); err != nil {
		return err
	}
	st := j.st
	groups := j.txn.moves.owed(isPlainCommit(st))
	unchecked := slices.IndexFunc(groups, func(g *rewrite.Group) bool { return g.Rule.CheckAtCommit })
	if unchecked >= 0 && xaWord.Matches(st.SQL()) && (st.Verb == sqlsyntax.PrepareCommit || st.Verb == sqlsyntax.Commit) { // others would not count the prepared rows
		return groups[unchecked].Rule.Unsupported("check_at: commit cannot check an XA transaction")
	}
	err := j.beforeCommit(groups)
	if err == nil {
		j.txn.moves.noteCrossed(groups)
	}
	return err
}

// beforeCommit judges written groups. The caller then commits or rolls back, and releases the locks.
func (j *groupJudge) beforeCommit(groups []*rewrite.Group) error {
	if j.txn.LockedTables && len(groups) > 0 {
		if err := each(groups, j.judgeUnderLockedTables); err != nil {
			return j.failed(groups[0].Rule, err)
		}
		return refused(groups...)
	}
	blocked, err := j.confirmAtCommit(groups...)
	if j.looker.stares = blocked != nil; err != nil { // all that is left after DDL is to wait for rivals' rows
		return err
	}
	return each(blocked, func(g *rewrite.Group) error { return j.failed(g.Rule, j.confirmPastDDL(g)) })
}

// confirmAtCommit is confirm, with the locks that are to cover the COMMIT taken first. It returns the groups that DDL kept it from.
func (j *groupJudge) confirmAtCommit(groups ...*rewrite.Group) (blocked []*rewrite.Group, err error) {
	if err := j.lock(collect.Where(groups, func(g *rewrite.Group) bool { return g.Rule.LocksCommit() })...); err != nil {
		return nil, err
	}
	for _, same := range byRule(groups) {
		if isBlocked, err := j.confirm(same...); err != nil {
			return nil, err
		} else if isBlocked {
			blocked = append(blocked, same...)
		}
	}
	return blocked, nil
}
