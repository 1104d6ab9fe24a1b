// Package mysql is the lock store that needs nothing but the shop's database:
// a table with one row for each lease.
package mysql

import (
	"context"
	"fmt"
	"os"
	"strconv"
	"strings"
	"time"

	gomysql "github.com/go-mysql-org/go-mysql/mysql"

	"stockgate/internal/common/database"
	"stockgate/lockmgr"
	"stockgate/rules"
)

// Each change is one autocommit statement on one primary key. Its assignments
// run left to right, so `owner` means the new owner once it has been assigned.
// Every entry in `waiting` is an owner and a space.
const (
	acquireSQL = `INSERT INTO $table (lock_key, owner, host, expires_at, waiting, asks)
VALUES ($key, $me, SUBSTRING_INDEX($me, '@', -1), $lease, '', 0)
ON DUPLICATE KEY UPDATE
  owner = IF(expires_at <= UTC_TIMESTAMP(6), $me, owner),
  host = SUBSTRING_INDEX(owner, '@', -1),
  expires_at = IF(owner = $me, $lease, expires_at),
  waiting = CASE
    WHEN owner = $me THEN REPLACE(waiting, $entry, '')
    WHEN LOCATE($entry, waiting) OR LENGTH(waiting) > 65000 THEN waiting
    ELSE CONCAT(waiting, $entry) END,
  asks = IF(owner = $me, 0, asks + 1)`

	renewSQL = `UPDATE $table SET expires_at = $lease
WHERE lock_key = $key AND owner = $me AND expires_at > UTC_TIMESTAMP(6)`

	inspectSQL = `SELECT owner, waiting, TIMESTAMPDIFF(MICROSECOND, UTC_TIMESTAMP(6), expires_at), asks
FROM $table WHERE lock_key = $key`

	deleteSQL = `DELETE FROM $table WHERE lock_key = $key AND owner = $me AND waiting = ''`

	// leaveSQL passes the lease to the first in line, or leaves the line.
	leaveSQL = `UPDATE $table SET
  expires_at = IF(owner = $me, $offer, expires_at),
  asks = IF(owner = $me, 0, asks),
  owner = IF(owner = $me, SUBSTRING_INDEX(waiting, ' ', 1), owner),
  host = SUBSTRING_INDEX(owner, '@', -1),
  waiting = REPLACE(REPLACE(waiting, CONCAT(owner, ' '), ''), $entry, '')
WHERE lock_key = $key AND (owner = $me AND waiting <> '' OR LOCATE($entry, waiting))`

	nudgeSQL = `UPDATE $table SET asks = asks + 1 WHERE lock_key = $key`
)

var writes = map[lockmgr.Op][]string{
	lockmgr.Acquire: {acquireSQL},
	lockmgr.Renew:   {renewSQL},
	lockmgr.Release: {deleteSQL, leaveSQL},
	lockmgr.Nudge:   {nudgeSQL},
}

// lockWait keeps statements that the proxy has abandoned from piling up in
// the server behind a backup's lock.
const lockWait = 2 * time.Second

// Store implements lockmgr.Store on a table. Expiry goes by the database's clock.
type Store struct {
	// pool and timed are the same connections. On timed, each statement has lockmgr.StoreTimeout.
	pool, timed *database.Pool
	name        rules.TableName
	table       string        // name, quoted
	creating    chan struct{} // held while this proxy creates the table
}

// New returns a store on table, which is created when it is found missing. It
// does not connect yet. The pool stays the caller's.
func New(pool *database.Pool, table rules.TableName) *Store {
	return &Store{
		pool:     pool.With(database.Session{Writes: true, LockWait: lockWait}),
		timed:    pool.With(database.Session{Writes: true, LockWait: lockWait, Timeout: lockmgr.StoreTimeout}),
		name:     table,
		table:    database.Ident(table.Schema, table.Name),
		creating: make(chan struct{}, 1),
	}
}

// Do implements lockmgr.Store.
func (s *Store) Do(ctx context.Context, op lockmgr.Op, key lockmgr.Key, owner lockmgr.Owner) (lockmgr.State, error) {
	for {
		changed, err := s.apply(ctx, op, key, owner)
		switch {
		case err != nil, op == lockmgr.Nudge, op == lockmgr.Release && changed > 0:
			return lockmgr.State{}, err
		case op == lockmgr.Acquire && changed == 1: // inserted; an update counts as 2
			return lockmgr.State{Holder: lockmgr.Me, TTL: owner.Lease}, nil
		}
		// A release goes round again only if the line changed between its statements.
		if state, err := s.inspect(ctx, key, owner); op != lockmgr.Release || state.Holder != lockmgr.Me {
			return state, err
		}
	}
}

// apply runs an operation's writes until one changes a row.
func (s *Store) apply(ctx context.Context, op lockmgr.Op, key lockmgr.Key, owner lockmgr.Owner) (int64, error) {
	for _, template := range writes[op] {
		if changed, err := s.change(ctx, s.render(template, key, owner)); err != nil || changed > 0 {
			return changed, err
		}
	}
	return 0, nil
}

func (s *Store) inspect(ctx context.Context, key lockmgr.Key, owner lockmgr.Owner) (lockmgr.State, error) {
	rows, err := s.query(ctx, s.render(inspectSQL, key, owner))
	if err != nil || len(rows) == 0 {
		return lockmgr.State{}, err
	}
	holder, line, micros, asks := rows[0][0].Text, rows[0][1].Text, rows[0][2].Int(), rows[0][3].Int()
	return owner.Sees(holder, strings.Fields(line), time.Duration(micros)*time.Microsecond, asks), nil
}

// CallTimeout implements lockmgr.SelfTimed. It leaves time for all the other calls to go first, on a single connection.
func (s *Store) CallTimeout() time.Duration { return lockmgr.StoreCalls * lockmgr.StoreTimeout }

// Close implements lockmgr.Store. The store has no connections of its own.
func (s *Store) Close() {}

// render fills in a template's $names. What it puts in is not scanned again.
func (s *Store) render(template string, key lockmgr.Key, owner lockmgr.Owner) string {
	values := map[string]string{
		"table": s.table,
		"key":   ascii(string(key)),
		"me":    ascii(owner.ID),
		"entry": ascii(owner.ID + " "),
		"lease": after(owner.Lease),
		"offer": after(owner.Offer()),
	}
	return os.Expand(template, func(name string) string { return values[name] })
}

func ascii(s string) string { return "_ascii " + database.Bytes(s) }

func after(d time.Duration) string {
	return "UTC_TIMESTAMP(6) + INTERVAL " + strconv.FormatInt(d.Microseconds(), 10) + " MICROSECOND"
}

// change runs a write and returns its count of changed rows.
func (s *Store) change(ctx context.Context, statement string) (int64, error) {
	return run(ctx, s, database.Exec, statement)
}

func (s *Store) query(ctx context.Context, statement string) ([][]database.Cell, error) {
	return run(ctx, s, database.Query, statement)
}

// run sends a statement, again if it lost a deadlock or the table had to be created first.
func run[T int64 | [][]database.Cell](ctx context.Context, s *Store, send func(context.Context, *database.Pool, string) (T, error), statement string) (T, error) {
	const attempts = 5
	for attempt := 1; ; attempt++ {
		result, err := send(ctx, s.timed, statement)
		switch {
		case err == nil:
			return result, nil
		case attempt == attempts:
		case database.Code(err) == gomysql.ER_LOCK_DEADLOCK:
			continue
		case missing(err):
			if err = s.create(ctx); err == nil {
				continue
			}
		}
		return result, fmt.Errorf("lock table %s: %w", s.name, err)
	}
}
