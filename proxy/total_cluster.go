package proxy

import (
	"context"
	"time"

	"go.uber.org/zap"

	"stockgate/lockmgr"
	"stockgate/rules"
)

// cluster keeps the writes to totals on one node of a Galera cluster, since no node sees another's uncommitted rows.
type cluster struct {
	writer *lockmgr.Writer
	// name is empty for a server that is in none.
	name string
}

// claimNode makes sure that the app's node is the one that writes, before a sum or a commit.
func (j *groupJudge) claimNode(rule *rules.Rule) (err error) {
	if j.cluster.name == "" {
		return nil
	}
	cause := j.st.waits.during(func(ctx context.Context) { err = j.cluster.writer.Claim(ctx, j.cluster.name, j.looker.server) })
	switch {
	case cause != nil:
		return cause
	case err != nil:
		j.log.Warn("a total could not be checked", zap.String("rule", rule.Name()), zap.Error(err))
		return rule.Conflict(err.Error())
	case j.txn.Open() && j.txn.moves.claimed.IsZero():
		j.txn.moves.claimed, j.txn.moves.claimedFor = time.Now(), rule
	}
	return nil
}

// keepNode comes before a commit. If another node has written since the transaction's sums, they must all be made again.
func (j *groupJudge) keepNode() error {
	moves := &j.txn.moves
	if moves.claimed.IsZero() {
		return nil
	}
	if err := j.claimNode(moves.claimedFor); err != nil {
		return err
	}
	if !j.cluster.writer.Covers(j.cluster.name, j.looker.server, moves.claimed) {
		moves.oweAll()
	}
	return nil
}
