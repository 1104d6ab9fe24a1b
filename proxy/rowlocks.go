package proxy

import (
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/go-mysql-org/go-mysql/mysql"

	"stockgate/internal/serving/wire"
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
	settings   string
}

type scanVerdict struct {
	yes bool
	at  time.Time
}

// mayWrite is false for an account that may only SELECT. Its transactions keep
// their snapshot, and MariaDB would let them take row locks that lead to nothing.
func (st *statement) mayWrite() (yes bool, failed reply, err error) {
	key := scanKey{plan: st.plan, settings: st.backend.Settings.Fingerprint}
	if verdict, found := st.rules.scans.Get(key); found && time.Since(verdict.at) < verdictLife {
		return verdict.yes, reply{}, nil
	}
	if err := st.backend.SaveCounts(st.forBackend()); err != nil {
		return false, reply{}, err
	}
	end, err := st.backend.Exec(st.plan.Read.WriteTest(st.call))
	if err != nil || end.Transient() { // a deadlock with waiting DDL has rolled the transaction back
		return false, end, err
	}
	yes = !end.FailedWith(mysql.ER_TABLEACCESS_DENIED_ERROR, mysql.ER_COLUMNACCESS_DENIED_ERROR)
	st.rules.scans.Add(key, scanVerdict{yes, time.Now()})
	return yes, reply{}, nil
}

// chooseForm decides whether a read needs FOR UPDATE to see its rows as they are
// now, and in which form that locks no more than it must. That may take a plain
// run first, the scout, to whose rows the locking one can be limited.
func (r *reading) chooseForm(rows []rules.RowRead, scout *capture) (form rewrite.Form, failed reply, err error) {
	plan, settings := r.plan.Read, &r.backend.Settings
	keepsSnapshot := settings.StrictSnapshots && r.txn.Repeatable(settings.Repeatable)
	if !r.txn.Open() || !plan.Has(rules.AllRows) || plan.OwnLock || plan.Derived || keepsSnapshot || !r.turns.NeedsRowLocks(rows) {
		return form, failed, nil
	}
	form.ForUpdate = true
	if plan.LocksOneRow(r.call) {
		return form, failed, nil
	}
	scans, failed, err := r.scans(form)
	switch {
	case !scans:
		return form, failed, err
	case scout != nil && scout.decoder != nil && scout.decoder.CanRestrict():
		form.Only = scout.decoder
		if scans, failed, err = r.scans(form); !scans {
			return form, failed, err
		}
	}
	return rewrite.Form{}, failed, err // the read stays stale, and the write's own check still holds
}

// scans asks the server whether a locking form would lock a whole table.
func (st *statement) scans(form rewrite.Form) (scans bool, failed reply, err error) {
	key := scanKey{plan: st.plan, restricted: form.Only != nil}
	if verdict, found := st.rules.scans.Get(key); found && time.Since(verdict.at) < verdictLife {
		return verdict.yes, reply{}, nil
	}
	form.Explain = true
	query, _ := st.plan.Read.SQL(st.call, form)
	plan, err := st.probe(query)
	if err != nil || plan.Reply.Transient() {
		return true, plan.Reply, err
	} else if plan.Reply.Err != nil {
		return true, reply{}, nil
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
	st.rules.scans.Add(key, scanVerdict{scans, time.Now()})
	return scans, reply{}, nil
}
