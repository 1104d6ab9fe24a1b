package proxy

import (
	"maps"
	"slices"
	"time"

	"stockgate/internal/sqlsyntax"
	"stockgate/rules"
	"stockgate/rules/rewrite"
)

// groupMoves is what a transaction has done to the groups of totals, for the checks that its COMMIT or a savepoint calls for.
type groupMoves struct {
	list []groupMove
	// marks has the length of list at each savepoint. One that is not here is older than all of it.
	marks map[string]int
	// blocked has the rules whose tables DDL is waiting for.
	blocked map[*rules.Rule]bool
	// claimed is when it first found its node to be a cluster's writer, for a write under claimedFor.
	claimed    time.Time
	claimedFor *rules.Rule
}

type groupMove struct {
	*rewrite.Group
	// owed is set if the group must be checked before the commit.
	owed bool
}

type moveKey struct {
	rule *rules.Rule
	lock string
}

func (m groupMove) key() moveKey { return moveKey{m.Rule, m.Lock} }

// owes reports whether the group must be checked before a statement that may commit. A booking that has passed
// its check is looked at again only before a plain one, which cannot wait for anything else while it has the group's lock.
func (m groupMove) owes(plainCommit bool) bool {
	return m.owed || plainCommit && m.Rule.During != nil && m.NeedsCheck()
}

func isPlainCommit(st *statement) bool {
	return slices.Contains([]sqlsyntax.Verb{sqlsyntax.Commit, sqlsyntax.Begin, sqlsyntax.AutocommitOn}, st.verb) && !xaWord.Matches(st.sql())
}

// owe reports whether such a statement has anything to check.
func (m *groupMoves) owe(plainCommit bool) bool {
	return m.list != nil && !m.claimed.IsZero() || slices.ContainsFunc(m.list, func(move groupMove) bool { return move.owes(plainCommit) })
}

func (m *groupMoves) oweAll() {
	for i := range m.list {
		m.list[i].owed = true
	}
}

func (m *groupMoves) block(rule *rules.Rule) {
	if m.blocked == nil {
		m.blocked = map[*rules.Rule]bool{}
	}
	m.blocked[rule] = true
}

// mark notes a SAVEPOINT.
func (m *groupMoves) mark(st *statement) {
	if m.list == nil {
		return
	}
	if m.marks == nil {
		m.marks = map[string]int{}
	}
	m.marks[st.lastName()] = len(m.list)
}

// owed returns the net move of each group that must be checked before the commit.
func (m *groupMoves) owed(plainCommit bool) []*rewrite.Group {
	net, owed := map[moveKey]*rewrite.Group{}, map[moveKey]bool{}
	for _, move := range m.list {
		net[move.key()], owed[move.key()] = move.AddTo(net[move.key()], false), owed[move.key()] || move.owes(plainCommit)
		net[move.key()].AtCommit = move.Rule.LocksCommit()
	}
	maps.DeleteFunc(net, func(key moveKey, _ *rewrite.Group) bool { return !owed[key] })
	return toCheck(slices.Collect(maps.Values(net)))
}

// rollBackTo drops the moves since a savepoint, and returns the groups that this moves toward a bound.
// A row that the transaction has written and then taken out again shows in no tally, so others may have used its room by the time that it comes back.
func (m *groupMoves) rollBackTo(name string) []*rewrite.Group {
	kept := min(m.marks[name], len(m.list))
	standing, undone := map[moveKey]bool{}, map[moveKey]*rewrite.Group{}
	for i, move := range m.list {
		if i < kept {
			standing[move.key()] = true
		} else if standing[move.key()] && move.Leaving != nil && !move.Rule.CheckAtCommit {
			undone[move.key()] = move.AddTo(undone[move.key()], true)
		}
	}
	m.list = m.list[:kept]
	return toCheck(slices.Collect(maps.Values(undone)))
}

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
			o, blocked = j.confirm(groups)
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
	o = j.release(replied(o.end, err))
	return o.end, o.err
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
	if unchecked >= 0 && st.verb == sqlsyntax.PrepareCommit { // others would not count the prepared rows
		refusal := &rules.Refusal{Rule: groups[unchecked].Rule, Reason: rules.Unsupported, Cause: "check_at: commit cannot check an XA transaction"}
		return c.abandon(&j, outcome{refusal: refusal}, "COMMIT")
	}
	o := j.beforeCommit(groups)
	if o.stops() {
		return c.abandon(&j, o, "COMMIT")
	}
	if len(j.locks) > 0 && (st.verb == sqlsyntax.Define || st.verb == sqlsyntax.LockTables) { // which commit first, and may then wait long
		c.txn.SetCommitting(true)
		if o = j.release(replied(c.backend.Exec(commitSQL))); o.stops() {
			return o.end, o.err
		}
	}
	o = j.release(replied(c.runAdmitted(st)))
	return o.end, o.err
}

// beforeCommit judges written groups. The caller then commits or rolls back, and releases the locks.
func (j *groupJudge) beforeCommit(groups []*rewrite.Group) outcome {
	o, blocked := j.confirmAtCommit(groups)
	for i := 0; !o.stops() && i < len(blocked); i++ {
		o = j.confirmPastDDL(blocked[i])
	}
	return o
}

// confirmAtCommit is confirm, with the locks that are to cover the COMMIT taken first. It returns the groups that DDL kept it from.
func (j *groupJudge) confirmAtCommit(groups []*rewrite.Group) (_ outcome, blocked []*rewrite.Group) {
	kept := slices.DeleteFunc(slices.Clone(groups), func(g *rewrite.Group) bool { return !g.Rule.LocksCommit() })
	if problem := j.lock(kept...); problem != nil {
		return j.failed(kept[0].Rule, problem), nil
	}
	for _, same := range byRule(groups) {
		o, isBlocked := j.confirm(same)
		if o.stops() {
			return o, nil
		}
		if isBlocked {
			blocked = append(blocked, same...)
		}
	}
	return outcome{}, blocked
}
