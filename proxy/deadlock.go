package proxy

import (
	"github.com/go-mysql-org/go-mysql/mysql"

	"stockgate/internal/sqlsyntax"
)

// runPastDeadlocks is runChecked, which it repeats for a write under autocommit that the server has undone to end a deadlock.
//
// A write to a total keeps its row locks until the look after it is over. So a deadlock that is rare directly is
// likelier, and its victim may be any write to the total's tables. An app that ignores errors would lose that write.
func (c *conn) runPastDeadlocks(st *statement) (reply, error) {
	if st.verb != sqlsyntax.Change || c.rules.totalTables == nil || !c.txn.Plain() {
		return c.runChecked(st)
	}
	for attempt := 1; ; attempt++ {
		again := *st
		end, err := c.runChecked(&again)
		if err != nil || !end.FailedWith(mysql.ER_LOCK_DEADLOCK) || end.Own || attempt == attempts || !c.rules.totalTables.Matches(st.sql()) {
			return end, err
		}
		if lasting, err := c.backend.Warned(&end, mysql.ER_WARNING_NOT_COMPLETE_ROLLBACK); err != nil || !st.mayRunAgain(end.Rows, lasting) {
			return end, err
		}
	}
}
