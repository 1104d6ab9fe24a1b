package proxy

import (
	"slices"

	"stockgate/rules"
	"stockgate/rules/rewrite"
)

// confirmPastDDL judges a written group that the proxy's own connections cannot reach. It comes just
// before the COMMIT, so that the row locks which it takes are held across no other statement.
//
// Only the transactions that began before the DDL can have rows that it does not see without waiting.
// It waits for those as a last resort, since two that wait for each other deadlock.
func (j *groupJudge) confirmPastDDL(g *rewrite.Group) outcome {
	fits, problem := j.fitsWithoutWaiting(g)
	if problem != nil {
		return j.failed(g.Rule, problem)
	}
	if fits {
		return outcome{}
	}
	if o, blocked := j.confirm(g); !blocked {
		return o
	}
	return j.confirmByWaiting(g)
}

// awaitDDL waits, on the app's connection, until a look's tables can be opened. The statement must have written nothing.
func (j *groupJudge) awaitDDL(rule *rules.Rule, look rewrite.Look) error {
	_, problem := j.inside(rule, look.Opening(), rewrite.NoLocks)
	return problem
}

// fitsWithoutWaiting goes by the transaction's snapshot, and by the latest rows that nobody has locked.
// Unless the other writers will look again under the group's lock, it wants room to spare for theirs.
func (j *groupJudge) fitsWithoutWaiting(g *rewrite.Group) (bool, error) {
	othersLookAgain := slices.Contains(j.locks, g.Lock) && rewrite.CanSkipLocked(j.st.backend.Settings.Dialect)
	for _, locking := range []rewrite.Locking{rewrite.NoLocks, rewrite.SkipLocked} {
		switch {
		case othersLookAgain:
			if problem := j.judgeInside(g, locking); problem != nil || g.Crosses {
				return false, problem
			}
		case g.Rule.OncePer:
			return false, nil
		default:
			if tally, problem := j.sumInside(g, locking); problem != nil || !g.HasRoomToSpare(tally) {
				return false, problem
			}
		}
	}
	return true, nil
}

func (j *groupJudge) confirmByWaiting(g *rewrite.Group) outcome {
	if err := j.unlock(g.Lock); err != nil {
		return outcome{err: err}
	}
	if g.Total.Remote { // the DDL may be only on a table of the bounds
		rows, problem := j.inside(g.Rule, g.Bounds(), rewrite.ShareLocks)
		if problem != nil {
			return j.failed(g.Rule, problem)
		}
		g = g.WithLimits(rewrite.LinesIn(rows).Limits)
		if o, blocked := j.confirmAtCommit(g); blocked == nil {
			return o
		}
		if err := j.unlock(g.Lock); err != nil {
			return outcome{err: err}
		}
	}
	if problem := j.judgeInside(g, rewrite.ShareLocks); problem != nil {
		return j.failed(g.Rule, problem)
	}
	return refused(g)
}
