package proxy

import (
	"errors"
	"time"

	"github.com/go-mysql-org/go-mysql/mysql"

	"stockgate/internal/serving/wire"
	"stockgate/rules"
	"stockgate/rules/rewrite"
)

// The app's own connection is a poor place to look from: a plain read misses newer rows, and a locking one adds locks.
// It is used for what only it can see: its own work, tables under its LOCK TABLES, and those that DDL keeps others from.

var errNotLocked = errors.New("LOCK TABLES must name each table of the rule, once and with no alias")

// inside runs a look on the app's connection. If others may be waiting for a lock of ours, it waits only for hold.
func (j *groupJudge) inside(rule *rules.Rule, look rewrite.Look, locking rewrite.Locking) ([]rewrite.Cells, error) {
	if j.mayYield {
		if _, problem := j.insideFor(2*glance, look.Opening(), rewrite.NoLocks); gaveUp(problem) {
			j.yieldedTo = look
			return nil, conflict(rule, uncheckedCause)
		}
	}
	if len(j.locks) > 0 {
		return j.insideFor(min(j.looker.timeout, rule.Hold), look, locking)
	}
	return j.insideFor(j.looker.timeout, look, locking)
}

// gaveUp reports whether insideFor has reached its limit.
func gaveUp(problem error) bool {
	failure, ok := errors.AsType[*wire.Error](problem)
	return ok && timedOut(failure.Code)
}

func (j *groupJudge) insideFor(limit time.Duration, look rewrite.Look, locking rewrite.Locking) (rows []rewrite.Cells, problem error) {
	site := rewrite.Site{Dialect: j.st.backend.Settings.Dialect, LockedTables: j.txn.LockedTables(), Locking: locking, Identity: "NULL"}
	j.txn.NoteRead(locking != rewrite.NoLocks && j.txn.Open())
	for _, statement := range look.Statements(site) {
		result, err := j.st.ask(rewrite.Limited(statement, limit, site.Dialect.MariaDB))
		switch end := result.Reply; {
		case end.FailedWith(mysql.ER_TABLE_NOT_LOCKED):
			return nil, errNotLocked
		case err != nil || end.Transient() && !timedOut(end.Err.Code):
			return nil, stopped{replied(end.Clone(), err)}
		case end.Err != nil:
			return nil, end.Err
		}
		rows = append(rows, result.Rows[1:]...)
	}
	return rows, nil
}

// latest runs a look at the latest rows on whichever connection can reach its tables.
func (j *groupJudge) latest(rule *rules.Rule, look rewrite.Look) ([]rewrite.Cells, error) {
	if look.Empty() {
		return nil, nil
	}
	if j.txn.LockedTables() {
		return j.besideLockedTables(rule, look)
	}
	if !j.txn.moves.blocked[rule] {
		if rows, problem := j.looker.look(uncommitted, look); !j.isBlocked(rule, problem) {
			return rows, problem
		}
	}
	return j.inside(rule, look, rewrite.NoLocks)
}

// isBlocked reports whether DDL is in the way, which then lasts at least as long as the transaction.
func (j *groupJudge) isBlocked(rule *rules.Rule, problem error) bool {
	blocked := errors.Is(problem, errBlocked)
	if blocked && j.txn.Open() {
		j.txn.moves.block(rule)
	}
	return blocked
}

// besideLockedTables is for LOCK TABLES, under which the app's connection can read only the tables that it has locked.
func (j *groupJudge) besideLockedTables(rule *rules.Rule, look rewrite.Look) ([]rewrite.Cells, error) {
	rows, problem := j.inside(rule, look, rewrite.NoLocks)
	if errors.Is(problem, errNotLocked) {
		if rows, problem = j.looker.look(committed, look); errors.Is(problem, errBlocked) {
			return nil, errNotLocked
		}
	}
	return rows, problem
}

// judgeUnderLockedTables needs no other view, since nobody else can write the group, or even look at it.
func (j *groupJudge) judgeUnderLockedTables(g *rewrite.Group) error {
	fixed := g
	if g.Total.Remote {
		rows, problem := j.besideLockedTables(g.Rule, g.Bounds())
		if problem != nil {
			return problem
		}
		fixed = g.WithLimits(rewrite.LinesIn(rows).Limits)
	}
	problem := j.judgeInside(fixed, rewrite.NoLocks)
	g.Group = fixed.Group
	return problem
}

// judgeInside takes the rows as the app's connection sees them.
func (j *groupJudge) judgeInside(g *rewrite.Group, locking rewrite.Locking) error {
	if g.Rule.During != nil {
		rows, problem := j.inside(g.Rule, g.Lines(0), locking)
		g.JudgeLines(rules.Tallies{Latest: rewrite.LinesIn(rows), Own: func(rules.Line) bool { return true }})
		return problem
	}
	tally, problem := j.sumInside(g, locking)
	if problem == nil {
		g.JudgeSums(tally, tally)
	}
	return problem
}

func (j *groupJudge) sumInside(g *rewrite.Group, locking rewrite.Locking) (rules.Tally, error) {
	rows, problem := j.inside(g.Rule, rewrite.Sums(g), locking)
	if problem != nil {
		return rules.Tally{}, problem
	}
	return rewrite.SumsIn(rows)[0], nil
}
