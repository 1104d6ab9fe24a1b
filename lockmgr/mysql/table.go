package mysql

import (
	"context"
	"fmt"
	"strings"
	"time"

	gomysql "github.com/go-mysql-org/go-mysql/mysql"

	"stockgate/internal/common/dbpool"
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
	code := dbpool.Code(err)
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
	_, err := s.pool.Query(ctx, createTable)
	if dbpool.Code(err) == gomysql.ER_BAD_DB_ERROR {
		if _, err = s.pool.Query(ctx, "CREATE DATABASE IF NOT EXISTS "+dbpool.Ident(s.name.Schema)); err == nil {
			_, err = s.pool.Query(ctx, createTable)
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
func (s *Store) sweep(ctx context.Context) uint64 {
	ctx, cancel := context.WithTimeout(ctx, lockmgr.StoreTimeout)
	defer cancel()
	expired := " FROM " + s.table + " WHERE expires_at <= UTC_TIMESTAMP(6)"
	found, err := s.pool.Query(ctx, fmt.Sprintf("SELECT lock_key%s LIMIT %d", expired, sweepBatch))
	if err != nil || found.RowNumber() == 0 {
		return 0
	}
	keys := make([]string, found.RowNumber())
	for i, row := range found.Values {
		keys[i] = ascii(string(row[0].AsString()))
	}
	deleted, _ := s.change(ctx, "DELETE"+expired+" AND lock_key IN ("+strings.Join(keys, ", ")+")")
	return deleted
}
