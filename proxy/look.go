package proxy

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/go-mysql-org/go-mysql/mysql"

	"stockgate/internal/common/collect"
	"stockgate/internal/common/database"
	"stockgate/internal/sqlsyntax"
	"stockgate/rules/rewrite"
)

// isolation is how a query of the proxy's own sees other transactions.
type isolation bool

const (
	committed   isolation = false
	uncommitted isolation = true
)

// problem keeps a look from giving rows. Whether that stops the app's statement is for the rule to say.
type problem string

func (p problem) Error() string { return string(p) }

const (
	errBlocked     problem = "the proxy's own connections cannot reach the table for now"
	errOtherServer problem = "the proxy's own connections reach another server than the app's"
	errNotLocked   problem = "LOCK TABLES must name each table of the rule, once and with no alias"
	errGaveUp      problem = "the look took too long"
)

// looker looks at rows on the proxy's own connections, which have no snapshot, on behalf of one of the app's.
type looker struct {
	pool    *database.Pool
	ddl     *ddlWatch
	running context.Context
	timeout time.Duration
	viewpoint
}

// viewpoint is equal for two of the app's connections that can share a look.
type viewpoint struct {
	mariaDB bool
	// server is the one that the app's connection reaches. timeZone is its session's, since a rule may compare the app's times with NOW().
	server, timeZone string
	// stares is set if the look must be sure that it is DDL, and no slow server, that keeps it waiting.
	stares bool
}

func (c *conn) looker() looker {
	settings := &c.backend.Settings
	return looker{c.server.pool, &c.server.ddl, c.server.drain.Running, c.rules.cfg.Locks.Wait, viewpoint{settings.Dialect.MariaDB, settings.Server, settings.TimeZone, false}}
}

// query is a look with its SQL for the proxy's own connections.
type query struct {
	rewrite.Look
	statements []string
}

func (l looker) render(look rewrite.Look) query {
	return query{look, look.Statements(rewrite.Site{Dialect: sqlsyntax.Dialect{Charset: "utf8mb4"}, Identity: database.IdentitySQL(l.mariaDB)})}
}

// views is the result of a look at the committed rows, and at the latest.
type views struct{ committed, latest []rewrite.Cells }

// bothWays looks at both. Unless atOnce is set it keeps that order, so that
// a transaction which commits between the two cannot show its old rows beside its new bounds.
func (l looker) bothWays(q query, atOnce bool) (v views, err error) {
	var first sync.WaitGroup
	var failure error
	first.Go(func() { v.committed, failure = l.fetch(committed, q) })
	if !atOnce {
		if first.Wait(); failure != nil {
			return v, failure
		}
	}
	v.latest, err = l.fetch(uncommitted, q)
	first.Wait()
	return v, cmp.Or(err, failure)
}

// look returns errBlocked rather than wait for DDL, and errOtherServer rather than rows that the app's write has no part in.
func (l looker) look(level isolation, look rewrite.Look) ([]rewrite.Cells, error) {
	return l.fetch(level, l.render(look))
}

func (l looker) fetch(level isolation, q query) ([]rewrite.Cells, error) {
	ctx, cancel := context.WithTimeout(l.running, l.timeout)
	defer cancel()
	session := database.Session{Uncommitted: level == uncommitted, TimeZone: l.timeZone, LockWait: time.Second, Bulk: true}
	rows, err := l.run(ctx, l.pool.With(session), q)
	if errors.Is(err, errOtherServer) { // as after a switchover, which a new connection follows
		session.Since = time.Now()
		rows, err = l.run(ctx, l.pool.With(session), q)
	}
	switch {
	case err == nil, errors.Is(err, errOtherServer), errors.Is(err, errBlocked):
		return rows, err
	case errors.Is(err, database.ErrBusy), database.Code(err) == mysql.ER_LOCK_WAIT_TIMEOUT:
		return nil, errBlocked
	}
	return nil, problem(err.Error())
}

func (l looker) run(ctx context.Context, pool *database.Pool, q query) (rows []rewrite.Cells, err error) {
	for _, statement := range q.statements {
		result, err := l.pastDDL(ctx, pool, q.Look, statement)
		if err != nil {
			return nil, err
		}
		if reached := result[0][0].Text; reached != l.server {
			return nil, fmt.Errorf("%w: %q, and not %q", errOtherServer, reached, l.server)
		}
		for _, row := range result[1:] {
			rows = append(rows, collect.Map(row, cellOf))
		}
	}
	return rows, nil
}

func cellOf(cell database.Cell) []byte {
	if cell.Null {
		return nil
	}
	return []byte(cell.Text)
}
