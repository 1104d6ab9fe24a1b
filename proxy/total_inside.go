package proxy

import (
	"errors"
	"time"

	"github.com/go-mysql-org/go-mysql/mysql"

	"stockgate/internal/common/collect"
	"stockgate/internal/serving/wire"
	"stockgate/proxy/internal/backend"
	"stockgate/rules"
	"stockgate/rules/rewrite"
)

// The app's own connection is a poor place to look from: a plain read misses newer rows, and a locking one adds locks.
// It is used for what only it can see: its own work, tables under its LOCK TABLES, and those that DDL keeps others from.

// inside runs a look on the app's connection. If others may be waiting for a lock of ours, it waits only for hold.
func (j *groupJudge) inside(rule *rules.Rule, look rewrite.Look, locking rewrite.Locking) ([]rewrite.Cells, error) {
	if j.mayYield {
		if _, err := j.insideFor(2*glance, look.Opening(), rewrite.NoLocks); errors.Is(err, errGaveUp) {
			j.yieldedTo = look
			return nil, rule.Conflict(uncheckedCause)
		}
	}
	if len(j.locks) > 0 {
		return j.insideFor(min(j.looker.timeout, rule.Hold), look, locking)
	}
	return j.insideFor(j.looker.timeout, look, locking)
}

func (j *groupJudge) insideFor(limit time.Duration, look rewrite.Look, locking rewrite.Locking) (rows []rewrite.Cells, err error) {
	site := rewrite.Site{Dialect: j.st.backend.Dialect, LockedTables: j.txn.LockedTables, Locking: locking, Identity: "NULL"}
	j.txn.NoteRead(locking != rewrite.NoLocks && j.txn.Open())
	for _, statement := range look.Statements(site) {
		result, err := j.st.ask(rewrite.Limited(statement, limit, site.Dialect.MariaDB))
		switch {
		case backend.FailedWith(err, mysql.ER_TABLE_NOT_LOCKED):
			return nil, errNotLocked
		case backend.FailedWith(err, wire.MariaDBTimeout, wire.MySQLTimeout):
			return nil, errGaveUp
		case backend.Stops(err):
			return nil, err
		case err != nil:
			return nil, problem(err.Error())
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
	if j.txn.LockedTables {
		return j.besideLockedTables(rule, look)
	}
	if !j.txn.moves.blocked[rule] {
		if rows, err := j.looker.look(uncommitted, look); !j.isBlocked(rule, err) {
			return rows, err
		}
	}
	return j.inside(rule, look, rewrite.NoLocks)
}

// isBlocked reports whether DDL is in the way, which then lasts at least as long as the transaction.
func (j *groupJudge) isBlocked(rule *rules.Rule, err error) bool {
	blocked := errors.Is(err, errBlocked)
	if blocked && j.txn.Open() {
		collect.Put(&j.txn.moves.blocked, rule, true)
	}
	return blocked
}

// besideLockedTables is for LOCK TABLES, under which the app's connection can read only the tables that it has locked.
func (j *groupJudge) besideLockedTables(rule *rules.Rule, look rewrite.Look) ([]rewrite.Cells, error) {
	rows, err := j.inside(rule, look, rewrite.NoLocks)
	if errors.Is(err, errNotLocked) {
		if rows, err = j.looker.look(committed, look); errors.Is(err, errBlocked) {
			return nil, errNotLocked
		}
	}
	return rows, err
}

// judgeUnderLockedTables needs no other view, since nobody else can write the group, or even look at it.
func (j *groupJudge) judgeUnderLockedTables(g *rewrite.Group) error {
	fixed := g
	if g.Total.Remote {
		rows, err := j.besideLockedTables(g.Rule, g.Bounds())
		if err != nil {
			return err
		}
		fixed = g.WithLimits(rewrite.LinesIn(rows).Limits)
	}
	err := j.judgeInside(fixed, rewrite.NoLocks)
	g.Group = fixed.Group
	return err
}

// judgeInside takes the rows as the app's connection sees them.
func (j *groupJudge) judgeInside(g *rewrite.Group, locking rewrite.Locking) error {
	if g.Rule.During != nil {
		rows, err := j.inside(g.Rule, g.Lines(0), locking)
		g.JudgeLines(rules.Tallies{Latest: rewrite.LinesIn(rows), Own: func(rules.Line) bool { return true }})
		return err
	}
	tally, err := j.sumInside(g, locking)
	if err == nil {
		g.JudgeSums(tally, tally)
	}
	return err
}

func (j *groupJudge) sumInside(g *rewrite.Group, locking rewrite.Locking) (rules.Tally, error) {
	rows, err := j.inside(g.Rule, rewrite.Sums(g), locking)
	if err != nil {
		return rules.Tally{}, err
	}
	return rewrite.SumsIn(rows)[0], nil
}
