package mysql

import (
	"context"
	"fmt"
	"strings"

	"stockgate/internal/common/number"
	"stockgate/lockmgr"
)

// A mark is a row with its value in `owner`. It is swept out like an expired lease.
const (
	raiseSQL = `INSERT INTO %s (lock_key, owner, host, expires_at, waiting, asks) VALUES %s
ON DUPLICATE KEY UPDATE
  owner = IF(expires_at <= UTC_TIMESTAMP(6) OR CAST(VALUES(owner) AS DECIMAL(65,30)) > CAST(owner AS DECIMAL(65,30)), VALUES(owner), owner),
  expires_at = GREATEST(expires_at, VALUES(expires_at))`

	marksSQL = `SELECT lock_key, owner FROM %s WHERE lock_key IN (%s) AND expires_at > UTC_TIMESTAMP(6)`
)

// Raise implements lockmgr.Store.
func (s *Store) Raise(ctx context.Context, marks []lockmgr.Mark) error {
	var rows []string
	for _, mark := range lockmgr.Storable(marks) {
		rows = append(rows, fmt.Sprintf("('%s', '%s', '', %s, '', 0)", mark.Key, mark.Value, after(mark.Life)))
	}
	if len(rows) == 0 {
		return nil
	}
	_, err := s.change(ctx, fmt.Sprintf(raiseSQL, s.table, strings.Join(rows, ", ")))
	return err
}

// Marks implements lockmgr.Store.
func (s *Store) Marks(ctx context.Context, keys []lockmgr.Key) ([]number.Number, error) {
	if len(keys) == 0 {
		return nil, nil
	}
	stored, literals := make([]string, len(keys)), make([]string, len(keys))
	for i, key := range keys {
		stored[i] = string(lockmgr.MarkKey(key))
		literals[i] = ascii(stored[i])
	}
	rows, err := s.query(ctx, fmt.Sprintf(marksSQL, s.table, strings.Join(literals, ", ")))
	if err != nil {
		return nil, err
	}
	found := make(map[string]string, len(rows))
	for _, row := range rows {
		found[row[0].Text] = row[1].Text
	}
	values := make([]number.Number, len(keys))
	for i, key := range stored {
		values[i], _ = number.Parse(found[key]) // NULL if there is none
	}
	return values, nil
}
