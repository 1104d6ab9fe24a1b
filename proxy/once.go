package proxy

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"go.uber.org/zap"

	"stockgate/internal/audit"
	"stockgate/internal/dbpool"
	"stockgate/internal/sqltext"
	"stockgate/rules"
)

const claimsPerQuery = 100

// claimKeys makes sure that no row has a once_per key which the statement is
// about to use, and that none gets one until the statement is done.
//
// The key's lock is the server's GET_LOCK on the app's own connection, so it
// holds whatever befalls the lock store, and lasts as long as the INSERT can
// still arrive. It is released after the statement, since from then on a READ
// UNCOMMITTED check sees the row. The app's own connection cannot do that
// check: a plain read misses newer rows, and a locking one deadlocks on gaps.
func (w *writing) claimKeys() (failed ending, refusal *rules.Refusal, err error) {
	for _, claims := range w.survey.Claims(w.inTransaction() && w.snapshots()) {
		if failed, err = w.runProbes(claims.Probes); err != nil || failed.err != nil {
			return failed, nil, err
		}
		if failed, err = w.runHolds(w.survey.ClaimHolds(claims)); err != nil || failed.err != nil {
			return failed, nil, err
		}
		observed := claims.Rule.Mode == rules.Observe
		taken := claims.Sort()
		if refusal = claims.Refusal; refusal != nil && observed {
			w.observeRefusal(w.st, refusal)
			continue
		} else if refusal != nil {
			return ending{}, refusal, nil
		}
		for chunk := range slices.Chunk(claims.List, claimsPerQuery) {
			if taken == nil {
				taken, failed, refusal, err = w.claim(claims, chunk)
			}
			if err != nil || !observed && (failed.err != nil || refusal != nil) {
				return failed, refusal, err
			}
		}
		w.enterClaims(claims, taken)
		if taken != nil && !observed {
			return ending{}, claims.Duplicate(taken), nil
		}
	}
	return ending{}, nil, nil
}

func (w *writing) enterClaims(claims *rules.Claims, taken *rules.Claim) {
	for i, claim := range claims.List {
		entry := w.enterWrite(claims.Rule, claim.Row, inserted)
		entry.section = w.sectionFor(claims.Rule, claim.Row)
		if claims.Rule.Mode == rules.Observe && taken == &claims.List[i] {
			entry.record.Observed = &audit.Observed{Duplicate: true, WouldRefuse: inEveryMode(rules.Duplicate)}
		}
	}
}

// claim locks some keys and returns one that is taken, if any is.
func (w *writing) claim(claims *rules.Claims, chunk []rules.Claim) (taken *rules.Claim, failed ending, refusal *rules.Refusal, err error) {
	retry := func(cause string) *rules.Refusal {
		return &rules.Refusal{Rule: claims.Rule, Reason: rules.Conflict, Cause: cause + "; retry"}
	}
	ownCheck := func(suffix string) {
		var result result
		result, err = w.ask(w.st, "SELECT ("+claims.Taken(chunk, w.settings.dialect)+suffix+") LIMIT 1")
		if failed, taken = result.end, nil; err == nil && failed.err == nil {
			taken = claimAt(chunk, string(result.rows[0][0]))
		}
	}
	// Under LOCK TABLES nobody else can write, or even look.
	if w.lockedTables {
		ownCheck("")
		return taken, failed, nil, err
	}
	if claims.Rule.Mode != rules.Observe {
		var locked bool
		if locked, failed, err = w.lockKeys(chunk); err != nil || failed.err != nil {
			return nil, failed, nil, err
		} else if !locked {
			return nil, ending{}, retry("another connection holds the key's lock"), nil
		}
	}
	taken, problem := w.lookFor(w.server.uncommitted, claims, chunk)
	if taken == nil && problem == nil && claims.Rule.Mode != rules.Observe {
		// A row that only the committed state has is being deleted, by this
		// transaction or by another that may yet roll back. A locking read tells.
		if taken, problem = w.lookFor(w.server.committed, claims, chunk); taken != nil {
			ownCheck(" LOCK IN SHARE MODE")
		}
	}
	if problem != nil {
		w.server.log.Warn("a once_per key could not be checked", zap.String("rule", claims.Rule.Name()), zap.Error(problem))
		return nil, ending{}, retry("the key could not be checked"), nil
	}
	return taken, failed, nil, err
}

func (w *writing) lockKeys(chunk []rules.Claim) (locked bool, failed ending, err error) {
	calls := make([]string, len(chunk))
	for i, claim := range chunk {
		calls[i] = fmt.Sprintf("GET_LOCK('%s', %d)", claim.Lock, max(int(w.book.cfg.Locks.Wait.Seconds()), 1))
		w.keysLocked = append(w.keysLocked, claim.Lock)
	}
	result, err := w.ask(w.st, "SELECT "+strings.Join(calls, " AND ")+" LIMIT 1")
	if err != nil || result.end.transient() && result.end.err.State != "40001" {
		return false, result.end, err
	}
	return result.end.err == nil && string(result.rows[0][0]) == "1", ending{}, nil
}

func (w *writing) unlockKeys(end *ending) error {
	if w.keysLocked == nil {
		return nil
	}
	_, err := w.afterwards(end, "DO RELEASE_LOCK('"+strings.Join(w.keysLocked, "'), RELEASE_LOCK('")+"')")
	return err
}

func (w *writing) lookFor(pool *dbpool.Pool, claims *rules.Claims, chunk []rules.Claim) (*rules.Claim, error) {
	ctx, cancel := context.WithTimeout(w.server.running, w.book.cfg.Locks.Wait)
	defer cancel()
	found, err := pool.Query(ctx, claims.Taken(chunk, sqltext.Dialect{Charset: "utf8mb4"}))
	if err != nil || found.RowNumber() == 0 {
		return nil, err
	}
	index, err := found.GetInt(0, 0)
	return claimAt(chunk, strconv.FormatInt(index, 10)), err
}

func claimAt(chunk []rules.Claim, index string) *rules.Claim {
	if i, err := strconv.Atoi(index); err == nil && i >= 0 && i < len(chunk) {
		return &chunk[i]
	}
	return nil
}
