package rewrite

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"stockgate/internal/sqlsyntax"
)

// Look is a query that has none of the app's text in it, so that any connection can run it. Its result is the rows of all its SELECTs.
type Look struct {
	columns int
	selects []expr
	// alike is set if they all read the same tables.
	alike bool
}

func (l *Look) add(format string, args ...expr) { l.selects = append(l.selects, sqlf(format, args...)) }

// Empty reports whether there is nothing to ask.
func (l Look) Empty() bool { return l.selects == nil }

// Locking is how a Look treats the rows that it reads.
type Locking uint8

// The values of Locking. A read that locks sees past a transaction's snapshot.
const (
	NoLocks    Locking = iota
	ShareLocks         // it waits for rows that others are changing
	SkipLocked         // it leaves those out; a server that cannot reads as with NoLocks
)

// Site is the connection that a Look runs on, and how.
type Site struct {
	Dialect      sqlsyntax.Dialect
	LockedTables bool
	Locking      Locking
	// Identity is the SQL for what tells the server from any other.
	Identity string
}

// Statements returns the SQL of a look. The first row of each result has only the server's identity, in its first column.
func (l Look) Statements(site Site) (statements []string) {
	call := &Call{Statement: &sqlsyntax.Statement{Dialect: site.Dialect}, LockedTables: site.LockedTables, lock: site.clause()}
	head := "SELECT " + site.Identity + strings.Repeat(", NULL", l.columns-1)
	for chunk := range slices.Chunk(l.selects, call.perProbe()) {
		out := renderer{Call: call}
		for _, member := range chunk {
			out.expr(sqlf(" UNION ALL (%%)", member, expr{{kind: lockPart}}))
		}
		statements = append(statements, head+string(out.query.Text)+" LIMIT 18446744073709551615")
	}
	return statements
}

// CanSkipLocked reports whether a server has SKIP LOCKED.
func CanSkipLocked(d sqlsyntax.Dialect) bool {
	return d.MariaDB && d.Version >= 100600 || !d.MariaDB && d.Version >= 80001
}

func (s Site) clause() string {
	switch {
	case s.Locking == NoLocks, s.Locking == SkipLocked && !CanSkipLocked(s.Dialect):
		return ""
	case s.Locking == ShareLocks:
		return " LOCK IN SHARE MODE"
	case s.Dialect.MariaDB:
		return " LOCK IN SHARE MODE SKIP LOCKED"
	}
	return " FOR SHARE SKIP LOCKED"
}

// Opening is a look that reads no row, and so can wait only for the tables themselves.
func (l Look) Opening() Look {
	if l.alike {
		l.selects = l.selects[:1]
	}
	return Look{columns: 1, selects: each("SELECT 1 FROM DUAL WHERE FALSE AND EXISTS (%)", l.selects)}
}

// Limited returns a SELECT that the server gives up after a time.
func Limited(statement string, limit time.Duration, mariaDB bool) string {
	limit = max(limit, time.Millisecond) // 0 would mean no limit
	if mariaDB {
		return fmt.Sprintf("SET STATEMENT max_statement_time = %.3f FOR %s", limit.Seconds(), statement)
	}
	return fmt.Sprintf("SELECT /*+ MAX_EXECUTION_TIME(%d) */%s", limit.Milliseconds(), strings.TrimPrefix(statement, "SELECT"))
}
