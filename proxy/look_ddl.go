package proxy

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/go-mysql-org/go-mysql/mysql"

	"stockgate/internal/common/database"
	"stockgate/internal/serving/wire"
	"stockgate/rules/rewrite"
)

// DDL that waits for a table makes all new readers wait behind it. It may be waiting for the very transaction that
// a look is for, and the server cannot see that cycle. So a look that is not done at a glance asks whether it can open its tables.

const (
	glance = 25 * time.Millisecond
	// quickGlance is for when DDL has just been seen, and each open transaction has to find that out in turn.
	quickGlance = 5 * time.Millisecond
	// stare is for when a mistake would cost a deadlock. A server that has lately been slow may not answer at a glance.
	stare = 200 * time.Millisecond
)

// ddlWatch has when a look last met DDL, and when one last took long without it.
type ddlWatch struct{ met, slow lately }

type lately struct{ at atomic.Pointer[time.Time] }

func (l *lately) note() { l.at.Store(new(time.Now())) }

func (l *lately) happened() bool {
	at := l.at.Load()
	return at != nil && time.Since(*at) < 2*time.Second
}

// pastDDL runs one of a look's statements. While sums are slow it asks first, so as not to start each of them twice.
func (l looker) pastDDL(ctx context.Context, pool *database.Pool, look rewrite.Look, statement string) ([][]database.Cell, error) {
	patience := glance
	if l.stares && !l.mariaDB && l.ddl.slow.happened() {
		patience = stare
	} else if l.ddl.met.happened() {
		patience = quickGlance
	}
	if !l.ddl.slow.happened() {
		if rows, err := database.Query(ctx, pool, rewrite.Limited(statement, patience, l.mariaDB)); !timedOut(database.Code(err)) {
			return rows, err
		}
	}
	if l.isBlocked(ctx, pool, look, patience) {
		if patience >= glance {
			l.ddl.met.note()
		}
		return nil, errBlocked
	}
	began := time.Now()
	rows, err := database.Query(ctx, pool, rewrite.Limited(statement, l.timeout, l.mariaDB))
	if err == nil && time.Since(began) > glance {
		l.ddl.slow.note()
	}
	return rows, err
}

// isBlocked asks twice, since a busy server may be that slow once. MariaDB can tell for certain, since it can be told not to wait at all.
func (l looker) isBlocked(ctx context.Context, pool *database.Pool, look rewrite.Look, patience time.Duration) bool {
	opening := l.render(look.Opening()).statements[0]
	second := rewrite.Limited(opening, 2*patience, false)
	if l.mariaDB {
		second = "SET STATEMENT lock_wait_timeout = 0 FOR " + opening
	}
	for _, question := range []string{rewrite.Limited(opening, patience, l.mariaDB), second} {
		if _, err := database.Query(ctx, pool, question); !timedOut(database.Code(err)) && database.Code(err) != mysql.ER_LOCK_WAIT_TIMEOUT {
			return false
		}
	}
	return true
}

func timedOut(code uint16) bool { return code == wire.MariaDBTimeout || code == wire.MySQLTimeout }
