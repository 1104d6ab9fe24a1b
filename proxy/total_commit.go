package proxy

import (
	"slices"

	"stockgate/internal/sqlsyntax"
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
func (c *conn) rollBackTotals(st *statement) (reply, error) {
	if failed, err := st.learnSettings(); err != nil || failed.Err != nil {
		return failed, err
	}
	end, err := st.forward()
	if err != nil || end.Err != nil {
		return end, err
	}
	j, end := c.groupJudge(st), end.Clone()
	for _, groups := range byRule(c.txn.moves.rollBackTo(st.lastName())) {
		o, blocked := outcome{}, c.txn.moves.blocked[groups[0].Rule]
		if !blocked {
			o, blocked = j.confirm(groups...)
		}
		if o.refusal != nil {
			o.refusal = &rules.Refusal{Rule: o.refusal.Rule, Reason: rules.Conflict, Change: o.refusal.Change,
				Cause: "the rows that the savepoint would bring back no longer fit; retry the transaction"}
		}
		if o.stops() {
			return c.abandon(&j, o, "ROLLBACK TO SAVEPOINT")
		}
		if blocked {
			c.txn.moves.oweAll()
		}
	}
	return end, nil
}

// abandon rolls back a transaction that has written what does not fit, or could not be checked.
func (c *conn) abandon(j *groupJudge, o outcome, shape string) (reply, error) {
	if o.err != nil {
		return reply{}, o.err
	}
	if o.refusal != nil {
		c.engine.Refuse(o.refusal, shape)
	}
	var err error
	switch {
	case o.refusal == nil:
		o.end.Own, err = true, c.txn.rollBack()
	case j.st.verb == sqlsyntax.RollbackTo:
		o.end, err = c.txn.fail(o.refusal)
	default:
		o.end, err = c.txn.rollBackAndFail(o.refusal)
	}
	return j.release(replied(o.end, err)).reply()
}

// commitTotals runs a statement that may commit, once the groups that the transaction still owes a check have passed it.
func (c *conn) commitTotals(st *statement) (reply, error) {
	if failed, err := st.learnSettings(); err != nil || failed.Err != nil {
		return failed, err
	}
	j := c.groupJudge(st)
	if o := j.keepNode(); o.stops() {
		return c.abandon(&j, o, "COMMIT")
	}
	groups := c.txn.moves.owed(isPlainCommit(st))
	unchecked := slices.IndexFunc(groups, func(g *rewrite.Group) bool { return g.Rule.CheckAtCommit })
	if unchecked >= 0 && xaWord.Matches(st.sql()) && (st.verb == sqlsyntax.PrepareCommit || st.verb == sqlsyntax.Commit) { // others would not count the prepared rows
		refusal := groups[unchecked].Rule.Unsupported("check_at: commit cannot check an XA transaction")
		return c.abandon(&j, outcome{refusal: refusal}, "COMMIT")
	}
	o := j.beforeCommit(groups)
	if o.stops() {
		return c.abandon(&j, o, "COMMIT")
	}
	c.txn.moves.noteCrossed(groups)
	if st.verb == sqlsyntax.Call { // which may wait for row locks, and seldom commits
		if err := j.unlock(j.locks...); err != nil {
			return reply{}, err
		}
	}
	if len(j.locks) > 0 && (st.verb == sqlsyntax.Define || st.verb == sqlsyntax.LockTables) { // which commit first, and may then wait long
		c.txn.SetCommitting(true)
		if o = j.release(replied(c.backend.Exec(commitSQL))); o.stops() {
			return o.reply()
		}
	}
	return j.release(replied(c.runAdmitted(st))).reply()
}

// beforeCommit judges written groups. The caller then commits or rolls back, and releases the locks.
func (j *groupJudge) beforeCommit(groups []*rewrite.Group) outcome {
	if j.txn.LockedTables() && len(groups) > 0 {
		if problem := each(groups, j.judgeUnderLockedTables); problem != nil {
			return j.failed(groups[0].Rule, problem)
		}
		return refused(groups...)
	}
	o, blocked := j.confirmAtCommit(groups...)
	j.looker.stares = blocked != nil // all that is left after that is to wait for rivals' rows
	for i := 0; !o.stops() && i < len(blocked); i++ {
		o = j.confirmPastDDL(blocked[i])
	}
	return o
}

// confirmAtCommit is confirm, with the locks that are to cover the COMMIT taken first. It returns the groups that DDL kept it from.
func (j *groupJudge) confirmAtCommit(groups ...*rewrite.Group) (_ outcome, blocked []*rewrite.Group) {
	kept := slices.DeleteFunc(slices.Clone(groups), func(g *rewrite.Group) bool { return !g.Rule.LocksCommit() })
	if problem := j.lock(kept...); problem != nil {
		return j.failed(kept[0].Rule, problem), nil
	}
	for _, same := range byRule(groups) {
		o, isBlocked := j.confirm(same...)
		if o.stops() {
			return o, nil
		}
		if isBlocked {
			blocked = append(blocked, same...)
		}
	}
	return outcome{}, blocked
}
