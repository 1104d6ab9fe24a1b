package proxy

import (
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/go-mysql-org/go-mysql/mysql"

	"stockgate/internal/common/shard"
	"stockgate/internal/serving/wire"
	"stockgate/proxy/internal/backend"
	"stockgate/rules"
	"stockgate/rules/rewrite"
)

const (
	// verdictLife is how long the server's plan for a read is trusted.
	verdictLife = time.Minute
	// smallTable is the most rows that a scan may lock where the server prefers it to an index.
	smallTable = 100
)

// scanKey is a question about a read: whether a locking form of it scans a
// table, or, with settings, whether that session may write what it returns.
type scanKey struct {
	plan       *rewrite.Plan
	restricted bool
	settings   backend.Fingerprint
}

type scanVerdict struct {
	yes bool
	at  time.Time
}

// scanCache has the server's answers to those questions.
type scanCache struct {
	shard.Cache[scanKey, scanVerdict]
}

func (s scanCache) recall(key scanKey) (yes, found bool) {
	verdict, found := s.Get(key)
	return verdict.yes, found && time.Since(verdict.at) < verdictLife
}

// mayWait reports whether a read may lead to a write, and so may wait for its turn.
func (s scanCache) mayWait(st *statement) (yes bool, err error) {
	plan := st.plan.Read
	if plan.Impatient || !st.txn.MayWrite(st.backend.ReadOnly) || st.txn.LockedTables {
		return false, nil
	}
	if plan.Has(rules.AllRows) && st.txn.HasSnapshot {
		return s.mayWrite(st)
	}
	return true, nil
}

// mayWrite is false for an account that may only SELECT. Its transactions keep
// their snapshot, and MariaDB would let them take row locks that lead to nothing.
func (s scanCache) mayWrite(st *statement) (yes bool, err error) {
	key := scanKey{plan: st.plan, settings: st.backend.Fingerprint}
	if yes, found := s.recall(key); found {
		return yes, nil
	}
	if err := st.backend.SaveCounts(st.Statement); err != nil {
		return false, err
	}
	_, err = st.backend.Exec(st.plan.Read.WriteTest(st.call))
	if backend.Stops(err) { // a deadlock with waiting DDL has rolled the transaction back
		return false, err
	}
	yes = !backend.FailedWith(err, mysql.ER_TABLEACCESS_DENIED_ERROR, mysql.ER_COLUMNACCESS_DENIED_ERROR)
	s.Put(key, scanVerdict{yes, time.Now()})
	return yes, nil
}

// chooseForm decides whether a read needs FOR UPDATE to see its rows as they are
// now, and in which form that locks no more than it must. That may take a plain
// run first, the scout, to whose rows the locking one can be limited.
func (r *reading) chooseForm(rows []rules.RowRead, scout *capture) (form rewrite.Form, err error) {
	plan, settings := r.st.plan.Read, &r.st.backend.Settings
	keepsSnapshot := settings.StrictSnapshots && r.txn.Repeatable(settings.Repeatable)
	if !r.txn.Open() || !plan.Has(rules.AllRows) || plan.OwnLock || plan.Derived || keepsSnapshot || !r.turns.NeedsRowLocks(rows) {
		return form, nil
	}
	form.ForUpdate = true
	if plan.LocksOneRow(r.st.call) {
		return form, nil
	}
	scans, err := r.rules.scans.scans(r.st, form)
	switch {
	case !scans:
		return form, err
	case scout != nil && scout.decoder != nil && scout.decoder.CanRestrict():
		form.Only = scout.decoder
		if scans, err = r.rules.scans.scans(r.st, form); !scans {
			return form, err
		}
	}
	return rewrite.Form{}, err // the read stays stale, and the write's own check still holds
}

// scans asks the server whether a locking form would lock a whole table.
func (s scanCache) scans(st *statement, form rewrite.Form) (scans bool, err error) {
	key := scanKey{plan: st.plan, restricted: form.Only != nil}
	if yes, found := s.recall(key); found {
		return yes, nil
	}
	form.Explain = true
	plan, err := st.probe(st.plan.Read.SQL(st.call, form))
	if backend.Stops(err) {
		return true, err
	} else if err != nil {
		return true, nil
	}
	cell := func(row rewrite.Cells, name string) string {
		if i := slices.IndexFunc(plan.Columns, func(c wire.Column) bool { return strings.EqualFold(c.Name, name) }); i >= 0 {
			return string(row[i])
		}
		return ""
	}
	scans = len(plan.Columns) == 1 || slices.ContainsFunc(plan.Rows, func(row rewrite.Cells) bool {
		access := cell(row, "type")
		estimate, _ := strconv.Atoi(cell(row, "rows"))
		return (access == "ALL" || access == "index") && st.plan.Read.Locked(st.call, cell(row, "table")) &&
			(cell(row, "possible_keys") == "" || estimate > smallTable)
	})
	s.Put(key, scanVerdict{scans, time.Now()})
	return scans, nil
}
