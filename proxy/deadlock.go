package proxy

import (
	"cmp"

	"github.com/go-mysql-org/go-mysql/mysql"

	"stockgate/internal/sqlsyntax"
	"stockgate/proxy/internal/backend"
)

// runPastDeadlocks is runChecked, which it repeats for a write under autocommit that the server has undone to end a deadlock.
//
// A write to a total keeps its row locks until the look after it is over. So a deadlock that is rare directly is
// likelier, and its victim may be any write to the total's tables. An app that ignores errors would lose that write.
func (c *conn) runPastDeadlocks(st *statement) error {
	if st.Verb != sqlsyntax.Change || c.rules.totalTables == nil || !c.txn.Plain() {
		return c.runChecked(st)
	}
	unplanned := *st
	for attempt := 1; ; attempt++ {
		failure := c.runChecked(st)
		if !backend.FailedWith(failure, mysql.ER_LOCK_DEADLOCK) || attempt == attempts || !c.rules.totalTables.Matches(st.SQL()) {
			return failure
		}
		if lasting, err := c.backend.Warned(&st.end, failure, mysql.ER_WARNING_NOT_COMPLETE_ROLLBACK); err != nil || !st.mayRunAgain(lasting) {
			return cmp.Or(err, failure)
		}
		*st = unplanned
	}
}
