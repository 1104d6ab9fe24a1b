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
func (j *groupJudge) confirmPastDDL(g *rewrite.Group) error {
	if fits, err := j.fitsWithoutWaiting(g); fits || err != nil {
		return err
	}
	if blocked, err := j.confirm(g); !blocked {
		return err
	}
	return j.confirmByWaiting(g)
}

// awaitDDL waits, on the app's connection, until a look's tables can be opened. The statement must have written nothing.
func (j *groupJudge) awaitDDL(rule *rules.Rule, look rewrite.Look) error {
	_, err := j.inside(rule, look.Opening(), rewrite.NoLocks)
	return err
}

// fitsWithoutWaiting goes by the transaction's snapshot, and by the latest rows that nobody has locked.
// Unless the other writers will look again under the group's lock, it wants room to spare for theirs.
func (j *groupJudge) fitsWithoutWaiting(g *rewrite.Group) (bool, error) {
	othersLookAgain := slices.Contains(j.locks, g.Lock) && rewrite.CanSkipLocked(j.st.backend.Dialect)
	for _, locking := range []rewrite.Locking{rewrite.NoLocks, rewrite.SkipLocked} {
		switch {
		case othersLookAgain:
			if err := j.judgeInside(g, locking); err != nil || g.Crosses {
				return false, err
			}
		case g.Rule.OncePer:
			return false, nil
		default:
			if tally, err := j.sumInside(g, locking); err != nil || !g.HasRoomToSpare(tally) {
				return false, err
			}
		}
	}
	return true, nil
}

func (j *groupJudge) confirmByWaiting(g *rewrite.Group) error {
	if err := j.unlock(g.Lock); err != nil {
		return err
	}
	if g.Total.Remote { // the DDL may be only on a table of the bounds
		rows, err := j.inside(g.Rule, g.Bounds(), rewrite.ShareLocks)
		if err != nil {
			return err
		}
		g = g.WithLimits(rewrite.LinesIn(rows).Limits)
		if blocked, err := j.confirmAtCommit(g); blocked == nil {
			return err
		}
		if err := j.unlock(g.Lock); err != nil {
			return err
		}
	}
	if err := j.judgeInside(g, rewrite.ShareLocks); err != nil {
		return err
	}
	return refused(g)
}
