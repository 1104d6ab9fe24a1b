package mysql

import (
	"context"
	"fmt"
	"strings"

	gomysql "github.com/go-mysql-org/go-mysql/mysql"

	"stockgate/internal/common/database"
	"stockgate/lockmgr"
)

// Check tests the account, its grants and the table's columns with statements
// that match no row. If the table is missing, it tests the right to create it.
func (s *Store) Check(ctx context.Context) error {
	if err := s.check(ctx); err != nil {
		return fmt.Errorf("lock table %s: %w", s.name, err)
	}
	return nil
}

func (s *Store) check(ctx context.Context) error {
	const columns = "lock_key, owner, host, expires_at, waiting, asks"
	absent := false
	// The server looks at the grants before it looks for the table.
	for _, template := range []string{
		"SELECT " + columns + " FROM $table WHERE FALSE",
		"INSERT INTO $table (" + columns + ") SELECT '', '', '', UTC_TIMESTAMP(), '', 0 FROM DUAL WHERE FALSE",
		"UPDATE $table SET asks = 0 WHERE FALSE",
		"DELETE FROM $table WHERE FALSE",
	} {
		_, err := database.Exec(ctx, s.pool, s.render(template, "", lockmgr.Owner{}))
		if missing(err) {
			absent = true
		} else if err != nil {
			return err
		}
	}
	if !absent {
		return nil
	}
	if err := s.checkCreate(ctx); err != nil {
		return fmt.Errorf("it is missing and cannot be created: %w", err)
	}
	return nil
}

// checkCreate prepares a CREATE TABLE, which tests the grant and runs nothing.
func (s *Store) checkCreate(ctx context.Context) error {
	found, err := database.Query(ctx, s.pool,
		"SELECT 1 FROM information_schema.SCHEMATA WHERE SCHEMA_NAME = "+database.Text(s.name.Schema))
	if err != nil {
		return err
	}
	table := s.table
	if len(found) == 0 {
		// Creating the database takes a grant on all of it, which any other name tests.
		table = database.Ident(s.name.Schema, "any_table")
	}
	create := strings.NewReplacer(`\`, `\\`, `'`, `''`).Replace("CREATE TABLE " + table + definition)
	_, err = database.Exec(ctx, s.pool, "PREPARE stockgate_check FROM '"+create+"'")
	if database.Code(err) == gomysql.ER_BAD_DB_ERROR {
		return nil
	}
	return err
}
