package mysql

import (
	"context"
	"fmt"
	"strings"
	"time"

	gomysql "github.com/go-mysql-org/go-mysql/mysql"

	"stockgate/internal/common/database"
	"stockgate/lockmgr"
)

// definition is a stored format: proxies of different releases share the table.
const definition = ` (
  lock_key   CHAR(32)     NOT NULL PRIMARY KEY,
  owner      VARCHAR(100) NOT NULL,
  host       VARCHAR(100) NOT NULL,
  expires_at DATETIME(6)  NOT NULL,
  waiting    TEXT         NOT NULL,
  asks       BIGINT       NOT NULL
) ENGINE = InnoDB DEFAULT CHARSET = ascii COLLATE = ascii_bin COMMENT = 'stockgate locks, format 1'`

const sweepBatch = 500

func missing(err error) bool {
	code := database.Code(err)
	return code == gomysql.ER_NO_SUCH_TABLE || code == gomysql.ER_BAD_DB_ERROR
}

// create makes the table, and its database only if that is missing too, so
// that grants on the table alone are enough when the database exists.
func (s *Store) create(ctx context.Context) error {
	select {
	case s.creating <- struct{}{}:
		defer func() { <-s.creating }()
	case <-ctx.Done():
		return context.Cause(ctx)
	}
	createTable := "CREATE TABLE IF NOT EXISTS " + s.table + definition
	_, err := database.Exec(ctx, s.pool, createTable)
	if database.Code(err) == gomysql.ER_BAD_DB_ERROR {
		if _, err = database.Exec(ctx, s.pool, "CREATE DATABASE IF NOT EXISTS "+database.Ident(s.name.Schema)); err == nil {
			_, err = database.Exec(ctx, s.pool, createTable)
		}
	}
	if err != nil {
		return fmt.Errorf("it is missing and cannot be created: %w", err)
	}
	return nil
}

// Run sweeps out the rows of dead proxies, once in each lease. A table cannot wake anyone.
func (s *Store) Run(ctx context.Context, owner lockmgr.Owner, _ func(lockmgr.Key)) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-time.After(owner.Lease):
		}
		for s.sweep(ctx) == sweepBatch {
			continue
		}
	}
}

// sweep deletes a batch of expired rows and returns how many. It finds them
// with a plain read, since a DELETE that scans would lock the live rows too.
// Failure is left for the manager's own calls to report.
func (s *Store) sweep(ctx context.Context) int64 {
	ctx, cancel := context.WithTimeout(ctx, lockmgr.StoreTimeout)
	defer cancel()
	expired := " FROM " + s.table + " WHERE expires_at <= UTC_TIMESTAMP(6)"
	found, err := database.Query(ctx, s.pool, fmt.Sprintf("SELECT lock_key%s LIMIT %d", expired, sweepBatch))
	if err != nil || len(found) == 0 {
		return 0
	}
	keys := make([]string, len(found))
	for i, row := range found {
		keys[i] = ascii(row[0].Text)
	}
	deleted, _ := s.change(ctx, "DELETE"+expired+" AND lock_key IN ("+strings.Join(keys, ", ")+")")
	return deleted
}
