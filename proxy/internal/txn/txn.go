// Package txn follows a connection's transaction from the app's statements and the server's flags. It does no I/O.
package txn

import (
	"slices"

	"github.com/go-mysql-org/go-mysql/mysql"

	"stockgate/internal/common/audit"
	"stockgate/internal/sqlsyntax"
	"stockgate/rules"
)

// State is the one owner of a connection's transaction state. A statement under autocommit is a transaction of its own.
type State struct {
	// Status has the server's latest flags.
	Status uint16
	// LockedTables is set between LOCK TABLES and what ends it.
	LockedTables bool
	// HasTemporaryTables is set once the app has made one, which may hide a protected table.
	HasTemporaryTables bool
	// isolation is what SET TRANSACTION asked for; empty for the session's level.
	isolation string
	current
}

// current is what ends with the transaction.
type current struct {
	// HasSnapshot is set once a statement may have fixed what plain reads see, and HasRead once one surely has.
	HasSnapshot, HasRead bool
	// HoldsLocks is set once it may hold row locks, and Wrote once it has sent a write of any kind.
	HoldsLocks, Wrote bool
	// frozen is set by WITH CONSISTENT SNAPSHOT.
	frozen bool

	savepoints []savepoint
	// saved is set once it has any savepoint, tracked or not.
	saved bool
	// RollbackOnly is the refusal that keeps it from committing. After a conflict it
	// is Aborted as well: its work is rolled back, and it takes no more writes.
	RollbackOnly *rules.Refusal
	Aborted      bool
	// Committing is for the caller to set while the server has a statement that may commit it.
	Committing bool
}

// savepoint is tracked only once there is something to undo. So a name that is
// not tracked, and that the server knows, is older than all of that.
type savepoint struct {
	name         string
	writes       int
	rollbackOnly *rules.Refusal
}

// lastingFlags are the status flags that describe the session and not one reply.
const (
	lastingFlags = mysql.SERVER_STATUS_IN_TRANS | mysql.SERVER_STATUS_AUTOCOMMIT | mysql.SERVER_STATUS_IN_TRANS_READONLY |
		mysql.SERVER_STATUS_NO_BACKSLASH_ESCAPED | mariaDBAnsiQuotes
	mariaDBAnsiQuotes = 1 << 15
)

// SetStatus takes the flags of a reply.
func (t *State) SetStatus(status uint16) { t.Status = status & lastingFlags }

// Active reports whether the server has a transaction open.
func (t *State) Active() bool { return t.Status&mysql.SERVER_STATUS_IN_TRANS != 0 }

// Open reports whether the next statement is part of a transaction that outlasts it.
func (t *State) Open() bool { return t.Active() || !t.autocommit() }

func (t *State) autocommit() bool { return t.Status&mysql.SERVER_STATUS_AUTOCOMMIT != 0 }

// Repeatable reports whether plain reads share a snapshot, given that they do at the session's own level.
func (t *State) Repeatable(bySession bool) bool {
	return t.isolation == "repeatable" || t.isolation == "" && bySession
}

// ReadsUncommitted reports whether plain reads see other transactions' rows, given that they do at the session's own level.
func (t *State) ReadsUncommitted(bySession bool) bool {
	return t.isolation == "uncommitted" || t.isolation == "" && bySession
}

// MayWrite is false for a transaction that is read-only, was begun for a consistent view, or has been aborted.
func (t *State) MayWrite(sessionReadOnly bool) bool {
	return t.Status&mysql.SERVER_STATUS_IN_TRANS_READONLY == 0 && (!sessionReadOnly || t.Active()) && !t.frozen && !t.Aborted
}

// Empty reports whether the transaction has done nothing yet that a rollback would undo.
func (t *State) Empty() bool {
	return !t.HasSnapshot && !t.saved && !t.frozen && !t.LockedTables && t.RollbackOnly == nil
}

// Plain reports whether the next statement runs on its own, as it would on any connection with the same settings.
func (t *State) Plain() bool {
	return !t.Open() && !t.LockedTables && !t.HasTemporaryTables && t.isolation == ""
}

// NoteRead notes a SELECT that the proxy has sent, and whether it added row locks.
func (t *State) NoteRead(locks bool) { t.HasSnapshot, t.HoldsLocks = t.Open(), t.HoldsLocks || locks }

// Refuse keeps the transaction from committing.
func (t *State) Refuse(refusal *rules.Refusal) {
	if t.RollbackOnly == nil {
		t.RollbackOnly = refusal
	}
}

// Abort marks the transaction that stands in for one which the proxy has rolled back.
func (t *State) Abort(refusal *rules.Refusal) { t.RollbackOnly, t.Aborted = refusal, true }

// NeedsBegin reports whether the flags show no transaction, and beginning one would drop no savepoint or table lock.
func (t *State) NeedsBegin() bool { return !t.Active() && !t.saved && !t.LockedTables }

// MayCommit reports whether a statement of this verb may commit the transaction.
func MayCommit(verb sqlsyntax.Verb) bool {
	switch verb {
	case sqlsyntax.Commit, sqlsyntax.PrepareCommit, sqlsyntax.Begin, sqlsyntax.AutocommitOn, sqlsyntax.LockTables, sqlsyntax.UnlockTables, sqlsyntax.Define, sqlsyntax.Call:
		return true
	}
	return false
}

// Commits is MayCommit, less the statements that change nothing in the present state.
func (t *State) Commits(verb sqlsyntax.Verb) bool {
	return MayCommit(verb) && (verb != sqlsyntax.AutocommitOn || !t.autocommit()) && (verb != sqlsyntax.UnlockTables || t.LockedTables)
}

// Ended takes the flags after a statement, and says how the transaction ended, if it did. The flags tell
// whether one is open, and the verb how it closed. Code is the statement's error, or 0.
func (t *State) Ended(verb sqlsyntax.Verb, code, status uint16) (_ audit.Outcome, ended bool) {
	wasActive := t.Active()
	t.SetStatus(status)
	switch {
	case code == 0 && verb == sqlsyntax.Rollback:
		return audit.RolledBack, true
	case code == 0 && (verb == sqlsyntax.Commit || verb == sqlsyntax.Begin || verb == sqlsyntax.LockTables):
		return audit.Committed, true
	case !wasActive || t.Active():
		return audit.Committed, false
	case code == mysql.ER_LOCK_DEADLOCK:
		return audit.RolledBack, true
	case verb == sqlsyntax.Call, verb == sqlsyntax.PrepareCommit, verb == sqlsyntax.Commit:
		return audit.Unknown, true
	case code != 0 && !t.Committing:
		return audit.RolledBack, true
	}
	return audit.Committed, true // DDL commits even if it then fails
}

// End forgets the transaction.
func (t *State) End() {
	if t.HasSnapshot {
		t.isolation = ""
	}
	t.current = current{}
}

var (
	lockingWords   = sqlsyntax.NewWatchlist("update", "share")
	consistentWord = sqlsyntax.NewWatchlist("consistent")
	selectWord     = sqlsyntax.NewWatchlist("select")
	fromWord       = sqlsyntax.NewWatchlist("from")
	temporaryWord  = sqlsyntax.NewWatchlist("temporary")
)

// Note follows a statement that has run, after any End that it led to.
func (t *State) Note(verb sqlsyntax.Verb, sql []byte, dialect sqlsyntax.Dialect, failed bool) {
	t.Committing = false
	if t.Open() && (verb <= sqlsyntax.Neutral || verb == sqlsyntax.Call || verb == sqlsyntax.Set && selectWord.Matches(sql)) {
		locking := verb == sqlsyntax.Select && (!t.HoldsLocks || !t.HasRead) && lockingWords.Matches(sql)
		t.HasSnapshot, t.HasRead = true, t.HasRead || verb == sqlsyntax.Select && !locking && fromWord.Matches(sql)
		t.Wrote = t.Wrote || verb == sqlsyntax.Change || verb == sqlsyntax.Call
		t.HoldsLocks = t.HoldsLocks || t.Wrote || locking
	} else if !t.Open() && verb <= sqlsyntax.Change {
		t.isolation = ""
	}
	if failed && verb != sqlsyntax.Call {
		return
	}
	t.NoteTables(verb, sql)
	switch verb {
	case sqlsyntax.Begin:
		t.frozen = consistentWord.Matches(sql)
	case sqlsyntax.SetTransaction:
		if parsed := sqlsyntax.Parse(sql, dialect); parsed.Has(parsed.All(), "level") {
			t.isolation = parsed.Lower(parsed.Find(parsed.All(), "repeatable", "committed", "uncommitted", "serializable"))
		}
	case sqlsyntax.Savepoint, sqlsyntax.RollbackTo:
		t.saved = t.Open()
	}
}

// NoteTables follows table locks and temporary tables. It ignores a table's name, since a rename can change that.
func (t *State) NoteTables(verb sqlsyntax.Verb, sql []byte) {
	switch verb {
	case sqlsyntax.LockTables, sqlsyntax.UnlockTables, sqlsyntax.Begin:
		t.LockedTables = verb == sqlsyntax.LockTables
	case sqlsyntax.Neutral, sqlsyntax.Call:
		t.HasTemporaryTables = t.HasTemporaryTables || temporaryWord.Matches(sql)
	}
}

// TracksSavepoints reports whether there is anything that a savepoint could undo, given the count of protected writes.
func (t *State) TracksSavepoints(writes int) bool {
	return writes > 0 || t.RollbackOnly != nil || len(t.savepoints) > 0
}

// Savepoint notes a savepoint, after that many protected writes.
func (t *State) Savepoint(name string, writes int) {
	t.savepoints = slices.DeleteFunc(t.savepoints, func(s savepoint) bool { return s.name == name })
	t.savepoints = append(t.savepoints, savepoint{name, writes, t.RollbackOnly})
}

// RollbackTo goes back to a savepoint, and returns how many protected writes still stand.
func (t *State) RollbackTo(name string) (writes int) {
	var to savepoint
	i := slices.IndexFunc(t.savepoints, func(s savepoint) bool { return s.name == name })
	if i >= 0 {
		to = t.savepoints[i]
	}
	t.savepoints = t.savepoints[:i+1]
	if !t.Aborted {
		t.RollbackOnly = to.rollbackOnly
	}
	return to.writes
}
