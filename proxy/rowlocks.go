package proxy

import (
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/go-mysql-org/go-mysql/mysql"

	"stockgate/internal/wire"
	"stockgate/rules"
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
	plan       *rules.Plan
	restricted bool
	settings   string
}

type scanVerdict struct {
	yes bool
	at  time.Time
}

// mayWrite is false for an account that may only SELECT. Its transactions keep
// their snapshot, and MariaDB would let them take row locks that lead to nothing.
func (c *conn) mayWrite(st *statement) (yes bool, failed ending, err error) {
	key := scanKey{plan: st.plan, settings: c.settings.fingerprint}
	if verdict, found := c.book.scans.Get(key); found && time.Since(verdict.at) < verdictLife {
		return verdict.yes, ending{}, nil
	}
	if err := c.saveTraces(st); err != nil {
		return false, ending{}, err
	}
	end, err := c.discard(textCommand(st.plan.Read.WriteTest(st.call)))
	if err != nil || end.transient() { // a deadlock with waiting DDL has rolled the transaction back
		return false, end, err
	}
	yes = !end.failedWith(mysql.ER_TABLEACCESS_DENIED_ERROR, mysql.ER_COLUMNACCESS_DENIED_ERROR)
	c.book.scans.Add(key, scanVerdict{yes, time.Now()})
	return yes, ending{}, nil
}

// chooseForm decides whether a read needs FOR UPDATE to see its rows as they are
// now, and in which form that locks no more than it must. ScoutFirst asks for a
// plain run, whose rows the locking one can be limited to.
func (c *conn) chooseForm(st *statement, rows []rules.Sighting, e *entry, scout *capture) (form rules.Form, scoutFirst bool, failed ending, err error) {
	r := st.plan.Read
	if !c.needsRowLocks(r, rows, e) {
		return form, false, failed, nil
	}
	form.ForUpdate = true
	if r.LocksOneRow(st.call) {
		return form, false, failed, nil
	}
	scans, failed, err := c.scans(st, form)
	switch {
	case !scans:
		return form, false, failed, err
	case scout == nil:
		return rules.Form{}, true, failed, err
	case scout.decoder != nil && scout.decoder.CanRestrict():
		form.Only = scout.decoder
		if scans, failed, err = c.scans(st, form); !scans {
			return form, false, failed, err
		}
	}
	return rules.Form{}, false, failed, err // the read stays stale, and the write's own check still holds
}

func (c *conn) needsRowLocks(r *rules.Read, rows []rules.Sighting, e *entry) bool {
	if !c.inTransaction() || r.OwnLock || r.Derived || c.settings.strictSnapshots && c.snapshots() {
		return false
	}
	stale := false
	if c.snapshots() {
		c.eachSection(func(s *section) {
			stale = stale || !s.fresh && slices.ContainsFunc(rows, func(seen rules.Sighting) bool { return seen.Row == s.row })
		})
	}
	return stale || e.gaveWay != nil
}

func (c *conn) snapshots() bool {
	return c.txn.isolation == "repeatable" || c.txn.isolation == "" && c.settings.snapshots
}

// scans asks the server whether a locking form would lock a whole table.
func (c *conn) scans(st *statement, form rules.Form) (scans bool, failed ending, err error) {
	key := scanKey{plan: st.plan, restricted: form.Only != nil}
	if verdict, found := c.book.scans.Get(key); found && time.Since(verdict.at) < verdictLife {
		return verdict.yes, ending{}, nil
	}
	form.Explain = true
	query, _ := st.plan.Read.Query(st.call, form)
	plan, err := c.probe(st, query)
	if err != nil || plan.end.transient() {
		return true, plan.end, err
	} else if plan.end.err != nil {
		return true, ending{}, nil
	}
	cell := func(row rules.Cells, name string) string {
		if i := slices.IndexFunc(plan.columns, func(c wire.Column) bool { return strings.EqualFold(c.Name, name) }); i >= 0 {
			return string(row[i])
		}
		return ""
	}
	scans = len(plan.columns) == 1 || slices.ContainsFunc(plan.rows, func(row rules.Cells) bool {
		access := cell(row, "type")
		estimate, _ := strconv.Atoi(cell(row, "rows"))
		return (access == "ALL" || access == "index") && st.plan.Read.Locked(st.call, cell(row, "table")) &&
			(cell(row, "possible_keys") == "" || estimate > smallTable)
	})
	c.book.scans.Add(key, scanVerdict{scans, time.Now()})
	return scans, ending{}, nil
}

// pinRowLocks ties the read's sections to the transaction, which now holds their rows.
func (c *conn) pinRowLocks(e *entry) {
	c.eachSection(func(s *section) {
		if slices.Contains(e.tried, s.row) {
			s.pinned, c.txn.addedLocks = true, s.rule
		}
	})
	if e.gaveWay != nil {
		c.txn.addedLocks, c.txn.strayLocks = e.gaveWay, true
	}
}
