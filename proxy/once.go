package proxy

import (
	"context"
	"database/sql"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"go.uber.org/zap"

	"stockgate/internal/common/database"
	"stockgate/internal/sqlsyntax"
	"stockgate/proxy/internal/backend"
	"stockgate/rules"
	"stockgate/rules/rewrite"
)

const keysPerQuery = 100

// checkKeys makes sure that no row has a once_per key which the statement is
// about to use, and that none gets one until the statement is done.
//
// The key's lock is the server's GET_LOCK on the app's own connection, so it
// holds whatever befalls the lock store, and lasts as long as the INSERT can
// still arrive. It is released after the statement, since from then on a READ
// UNCOMMITTED check sees the row. The app's own connection cannot do that
// check: a plain read misses newer rows, and a locking one deadlocks on gaps.
func (w *writing) checkKeys() (failed reply, refusal *rules.Refusal, err error) {
	for _, check := range w.execution.KeyChecks(w.txn.Open() && w.txn.Repeatable(w.backend.Settings.Repeatable)) {
		if failed, err = w.runProbes(check.Probes); err != nil || failed.Err != nil {
			return failed, nil, err
		}
		if failed, err = w.runHolds(w.execution.KeyHolds(check)); err != nil || failed.Err != nil {
			return failed, nil, err
		}
		observed := !check.Rule.Enforced()
		taken := check.Sort()
		if refusal = check.Refusal; refusal != nil && observed {
			w.engine.Observe(refusal, w.plan.Shape)
			continue
		} else if refusal != nil {
			return reply{}, refusal, nil
		}
		for chunk := range slices.Chunk(check.List, keysPerQuery) {
			if taken == nil {
				taken, failed, refusal, err = w.checkChunk(check, chunk)
			}
			if err != nil || !observed && (failed.Err != nil || refusal != nil) {
				return failed, refusal, err
			}
		}
		for i, key := range check.List {
			w.decisions.AddKey(check.Rule, key.Row, taken == &check.List[i])
		}
		if taken != nil && !observed {
			return reply{}, check.Duplicate(taken), nil
		}
	}
	return reply{}, nil, nil
}

// checkChunk locks some keys and returns one that is taken, if any is.
func (w *writing) checkChunk(check *rewrite.KeyCheck, chunk []rewrite.OnceKey) (taken *rewrite.OnceKey, failed reply, refusal *rules.Refusal, err error) {
	retry := func(cause string) *rules.Refusal {
		return &rules.Refusal{Rule: check.Rule, Reason: rules.Conflict, Cause: cause + "; retry"}
	}
	ownCheck := func(suffix string) {
		var result backend.Result
		result, err = w.ask("SELECT (" + check.Taken(chunk, w.backend.Settings.Dialect) + suffix + ") LIMIT 1")
		if failed, taken = result.Reply, nil; err == nil && failed.Err == nil {
			taken = keyAt(chunk, string(result.Rows[0][0]))
		}
	}
	// Under LOCK TABLES nobody else can write, or even look.
	if w.txn.LockedTables() {
		ownCheck("")
		return taken, failed, nil, err
	}
	if check.Rule.Enforced() {
		var locked bool
		if locked, failed, err = w.lockKeys(chunk); err != nil || failed.Err != nil {
			return nil, failed, nil, err
		} else if !locked {
			return nil, reply{}, retry("another connection holds the key's lock"), nil
		}
	}
	taken, problem := w.lookFor(w.server.uncommitted, check, chunk)
	if taken == nil && problem == nil && check.Rule.Enforced() {
		// A row that only the committed state has is being deleted, by this
		// transaction or by another that may yet roll back. A locking read tells.
		if taken, problem = w.lookFor(w.server.committed, check, chunk); taken != nil {
			ownCheck(" LOCK IN SHARE MODE")
		}
	}
	if problem != nil {
		w.server.log.Warn("a once_per key could not be checked", zap.String("rule", check.Rule.Name()), zap.Error(problem))
		return nil, reply{}, retry("the key could not be checked"), nil
	}
	return taken, failed, nil, err
}

func (w *writing) lockKeys(chunk []rewrite.OnceKey) (locked bool, failed reply, err error) {
	calls := make([]string, len(chunk))
	for i, key := range chunk {
		calls[i] = fmt.Sprintf("GET_LOCK('%s', %d)", key.Lock, max(int(w.rules.cfg.Locks.Wait.Seconds()), 1))
		w.keysLocked = append(w.keysLocked, key.Lock)
	}
	result, err := w.ask("SELECT " + strings.Join(calls, " AND ") + " LIMIT 1")
	if err != nil || result.Reply.Transient() && result.Reply.Err.State != "40001" {
		return false, result.Reply, err
	}
	return result.Reply.Err == nil && string(result.Rows[0][0]) == "1", reply{}, nil
}

func (w *writing) unlockKeys(end *reply) error {
	if w.keysLocked == nil {
		return nil
	}
	_, err := w.backend.Afterwards(end, "DO RELEASE_LOCK('"+strings.Join(w.keysLocked, "'), RELEASE_LOCK('")+"')")
	return err
}

func (w *writing) lookFor(pool *sql.DB, check *rewrite.KeyCheck, chunk []rewrite.OnceKey) (*rewrite.OnceKey, error) {
	ctx, cancel := context.WithTimeout(w.server.running, w.rules.cfg.Locks.Wait)
	defer cancel()
	found, err := database.Query(ctx, pool, check.Taken(chunk, sqlsyntax.Dialect{Charset: "utf8mb4"}))
	if err != nil || len(found) == 0 {
		return nil, err
	}
	return keyAt(chunk, found[0][0].Text), nil
}

func keyAt(chunk []rewrite.OnceKey, index string) *rewrite.OnceKey {
	if i, err := strconv.Atoi(index); err == nil && i >= 0 && i < len(chunk) {
		return &chunk[i]
	}
	return nil
}
