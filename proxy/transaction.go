package proxy

import (
	"bytes"
	"errors"
	"slices"
	"strings"

	"github.com/go-mysql-org/go-mysql/mysql"

	"stockgate/internal/audit"
	"stockgate/internal/sqltext"
	"stockgate/rules"
)

// transaction is the proxy's view of a connection's open transaction. A
// statement under autocommit is a transaction of its own.
type transaction struct {
	// snapshot is set once a statement may have fixed what plain reads see.
	snapshot bool
	// locks is set once it may hold row locks, and wrote once it has sent a write of any kind.
	locks, wrote bool
	// frozen is set by WITH CONSISTENT SNAPSHOT.
	frozen bool
	// isolation is what SET TRANSACTION asked for; empty for the session's level.
	isolation string
	// addedLocks is a rule for which the proxy has added FOR UPDATE, and
	// strayLocks is set if it did so without holding the row's lock.
	addedLocks *rules.Rule
	strayLocks bool
	// gaveWay has the rows whose locks it did not wait out, and ownLocks those that the app's own reads have locked.
	gaveWay  []rules.Sighting
	ownLocks map[rules.Row]bool

	writes     []*write
	savepoints []savepoint
	// saved is set once it has any savepoint, tracked or not.
	saved bool
	// doom is the refusal that keeps it from committing. After a conflict it is
	// aborted as well: its work is rolled back, and it takes no more writes.
	doom    *rules.Refusal
	aborted bool
	// committing is set while the server has a statement that may commit it.
	committing bool
}

// savepoint is tracked only once there is something to undo. So a name that is
// not tracked, and that the server knows, is older than all of that.
type savepoint struct {
	name   string
	writes int
	doom   *rules.Refusal
}

// lastingFlags are the status flags that describe the session and not one reply.
const lastingFlags = mysql.SERVER_STATUS_IN_TRANS | mysql.SERVER_STATUS_AUTOCOMMIT | mysql.SERVER_STATUS_IN_TRANS_READONLY |
	mysql.SERVER_STATUS_NO_BACKSLASH_ESCAPED | mariaDBAnsiQuotes

const mariaDBAnsiQuotes = 1 << 15

func (c *conn) inTransaction() bool {
	return c.status&mysql.SERVER_STATUS_IN_TRANS != 0 || !c.autocommit()
}

func (c *conn) autocommit() bool { return c.status&mysql.SERVER_STATUS_AUTOCOMMIT != 0 }

func (st *statement) mayCommit() bool {
	switch st.verb {
	case sqltext.Commit, sqltext.PrepareCommit, sqltext.Begin, sqltext.AutocommitOn, sqltext.LockTables, sqltext.UnlockTables, sqltext.Define, sqltext.Call:
		return true
	}
	return false
}

// checkDoom fails a statement that would commit a doomed transaction, or write in an aborted one.
func (c *conn) checkDoom(st *statement) (ending, error) {
	doom := c.txn.doom
	commits := st.mayCommit() && (st.verb != sqltext.AutocommitOn || !c.autocommit()) && (st.verb != sqltext.UnlockTables || c.lockedTables)
	if doom == nil || !commits && (!c.txn.aborted || st.verb != sqltext.Change) {
		return ending{}, nil
	}
	// A routine may or may not commit, so it is refused and the transaction stays.
	if !commits || st.verb == sqltext.Call {
		return c.signal(doom, "; the transaction cannot commit, so roll it back")
	}
	startsAnother := c.txn.aborted && st.verb == sqltext.Begin
	if err := c.rollBack(endedByRefusal); err != nil || startsAnother {
		return ending{}, err
	}
	return c.signal(doom, "; the transaction was rolled back")
}

// rollBack ends the transaction. One that the server will not roll back so, as under XA, stays doomed.
func (c *conn) rollBack(why endReason) error {
	end, err := c.discard(textCommand("ROLLBACK AND NO CHAIN NO RELEASE"))
	if err == nil && end.err == nil {
		c.status = end.Status
		c.finish(audit.RolledBack, why)
	}
	return err
}

// abort rolls back after a conflict, as error 1213 promises. A new transaction
// takes its place, since some drivers send no ROLLBACK if they see none open.
func (c *conn) abort(refusal *rules.Refusal, why endReason) error {
	if err := c.rollBack(why); err != nil {
		return err
	}
	c.txn.doom, c.txn.aborted = refusal, true
	return c.keepOpen()
}

// keepOpen opens a transaction where the flags show none, unless that would drop savepoints or table locks.
func (c *conn) keepOpen() error {
	if c.status&mysql.SERVER_STATUS_IN_TRANS != 0 || c.txn.saved || c.lockedTables {
		return nil
	}
	end, err := c.discard(textCommand("START TRANSACTION"))
	if err == nil && end.err == nil {
		c.status = end.Status
	}
	return err
}

// track follows what a statement has done to the connection. The server's
// flags say whether a transaction is open, and the verb how it ended.
func (c *conn) track(st *statement, end ending) (ending, error) {
	wasOpen := c.status&mysql.SERVER_STATUS_IN_TRANS != 0
	switch {
	case end.own:
		c.txn.committing = false
		return end, nil
	case end.err == nil:
		c.status = end.Status & lastingFlags
	case c.inTransaction() || st.verb == sqltext.Call:
		// An error has no flags, and some errors end the transaction.
		end = end.clone()
		pong, err := c.discard([]byte{mysql.COM_PING})
		if err != nil { // the error may be the server's last word
			c.deliver(end)
			return ending{}, errors.Join(err, c.Client.Flush())
		}
		if c.traces.rowCount = "-1"; pong.err == nil {
			c.status = pong.Status
		}
	}
	open := c.status&mysql.SERVER_STATUS_IN_TRANS != 0
	if outcome, ended := c.outcome(st.verb, end, wasOpen && !open); ended {
		c.finish(outcome, endedByTransaction)
	}
	c.txn.committing = false
	c.noteVerb(st, end)
	if st.verb == sqltext.Define {
		c.followDefinition(st)
	}
	return end, nil
}

func (c *conn) outcome(verb sqltext.Verb, end ending, closed bool) (_ audit.Outcome, ended bool) {
	commits := verb == sqltext.Commit || verb == sqltext.Begin || verb == sqltext.LockTables
	switch {
	case end.err == nil && verb == sqltext.Rollback:
		return audit.RolledBack, true
	case end.err == nil && commits:
		return audit.Committed, true
	case !closed:
		// Under autocommit the statement was its own transaction.
		return audit.Committed, !c.inTransaction() && len(c.txn.writes) > 0
	case end.failedWith(mysql.ER_LOCK_DEADLOCK):
		return audit.RolledBack, true
	case verb == sqltext.Call, verb == sqltext.PrepareCommit, verb == sqltext.Commit:
		return audit.Unknown, true
	case end.err != nil && !c.txn.committing:
		return audit.RolledBack, true
	}
	return audit.Committed, true // DDL commits even if it then fails
}

func (c *conn) noteVerb(st *statement, end ending) {
	t, verb := &c.txn, st.verb
	if verb == sqltext.Set || verb == sqltext.Call || verb == sqltext.Define || verb == sqltext.AutocommitOn && bytes.Contains(st.text, []byte(",")) {
		c.settings.known = false
	}
	if c.inTransaction() && (verb <= sqltext.Neutral || verb == sqltext.Call || verb == sqltext.Set && readsTable.Matches(st.text)) {
		t.snapshot = true
		t.wrote = t.wrote || verb == sqltext.Change || verb == sqltext.Call
		t.locks = t.locks || t.wrote || verb == sqltext.Select && lockingWords.Matches(st.text)
	} else if !c.inTransaction() && verb <= sqltext.Change {
		t.isolation = ""
	}
	c.noteTemporaryTables(verb, st.sql())
	if end.err != nil {
		return
	}
	c.noteTableLocks(verb)
	switch verb {
	case sqltext.Change:
		c.inserts.note(st.sql(), end.InsertID)
	case sqltext.Begin:
		t.frozen = consistentWord.Matches(st.sql())
	case sqltext.SetTransaction:
		if parsed := sqltext.Parse(st.sql(), c.settings.dialect); parsed.Find(parsed.All(), "level") < parsed.All().To {
			t.isolation = strings.ToLower(parsed.Name(parsed.Find(parsed.All(), "level") + 1))
		}
	case sqltext.Deallocate:
		parsed := sqltext.Parse(st.text, c.settings.dialect)
		delete(c.statements.byName, statementName(parsed, parsed.All().To-1))
	case sqltext.Savepoint, sqltext.RollbackTo:
		c.noteSavepoint(st)
	}
}

var (
	lockingWords   = sqltext.NewWatchlist("update", "share")
	consistentWord = sqltext.NewWatchlist("consistent")
	readsTable     = sqltext.NewWatchlist("select")
	temporaryWord  = sqltext.NewWatchlist("temporary")
)

func (c *conn) noteTableLocks(verb sqltext.Verb) {
	if verb == sqltext.LockTables || verb == sqltext.UnlockTables || verb == sqltext.Begin {
		c.lockedTables = verb == sqltext.LockTables
	}
}

// noteTemporaryTables ignores the table's name, since a rename can change that.
func (c *conn) noteTemporaryTables(verb sqltext.Verb, text []byte) {
	if (verb == sqltext.Neutral || verb == sqltext.Call) && temporaryWord.Matches(text) {
		c.temporaryTables = true
	}
}

// followDefinition brings the rules up to date before the app hears that its DDL is done.
func (c *conn) followDefinition(st *statement) {
	if text := st.sql(); c.book.MayName(text) || wideDefinitions.Matches(text) {
		c.refreshBook()
	}
}

var wideDefinitions = sqltext.NewWatchlist("database", "schema", "trigger")

func (c *conn) noteSavepoint(st *statement) {
	t := &c.txn
	if t.saved = c.inTransaction(); len(t.writes) == 0 && t.doom == nil && len(t.savepoints) == 0 {
		return
	}
	parsed := sqltext.Parse(st.sql(), c.settings.dialect)
	name := statementName(parsed, parsed.All().To-1)
	i := slices.IndexFunc(t.savepoints, func(s savepoint) bool { return s.name == name })
	if st.verb == sqltext.Savepoint {
		if i >= 0 {
			t.savepoints = slices.Delete(t.savepoints, i, i+1)
		}
		t.savepoints = append(t.savepoints, savepoint{name, len(t.writes), t.doom})
		return
	}
	var to savepoint
	if i >= 0 {
		to = t.savepoints[i]
	}
	c.settle(to.writes, audit.RolledBack)
	if t.savepoints = t.savepoints[:i+1]; !t.aborted {
		t.doom = to.doom
	}
}

// finish accounts for the end of the transaction.
func (c *conn) finish(outcome audit.Outcome, why endReason) {
	c.endSections(outcome, why)
	isolation := c.txn.isolation
	if c.txn.snapshot {
		isolation = ""
	}
	c.txn = transaction{isolation: isolation, writes: c.txn.writes[:0]}
	c.bases.EndTransaction()
}
