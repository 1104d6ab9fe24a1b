package sale

import (
	"context"
	"errors"
	"fmt"
)

// ErrNotCommitted wraps an error that came before the statement that would have committed.
var ErrNotCommitted = errors.New("nothing was committed")

// Statement is SQL with its arguments.
type Statement struct {
	SQL  string
	Args []any
}

// Stock is a row of a table with the columns id and qty. The benchmark and the fault suite sell from it.
type Stock struct {
	Table string
	Item  int
}

// Read returns ErrSoldOut if nothing is left. Lock ends the SELECT: "" or " FOR UPDATE".
func (s Stock) Read(ctx context.Context, db Conn, lock string) (qty int64, err error) {
	if err = db.QueryRowContext(ctx, "SELECT qty FROM "+s.Table+" WHERE id = ?"+lock, s.Item).Scan(&qty); err == nil && qty < 1 {
		err = ErrSoldOut
	}
	return qty, err
}

// Set assigns qty an expression with one parameter, such as "?" or "qty - ?".
func (s Stock) Set(expression string, value int64) Statement {
	return Statement{"UPDATE " + s.Table + " SET qty = " + expression + " WHERE id = ?", []any{value, s.Item}}
}

// CheckThenWrite runs the writes that check returns on one connection. With no transaction there must be only one.
func CheckThenWrite(ctx context.Context, conn Conn, transaction bool, check func() ([]Statement, error)) (err error) {
	if transaction {
		if _, err := conn.ExecContext(ctx, "BEGIN"); err != nil {
			return fmt.Errorf("%w: %w", ErrNotCommitted, err)
		}
	}
	writes, err := check()
	if transaction {
		writes = append(writes, Statement{SQL: "COMMIT"})
	}
	atCommit := false
	for i := 0; err == nil && i < len(writes); i++ {
		_, err = conn.ExecContext(ctx, writes[i].SQL, writes[i].Args...)
		atCommit = i == len(writes)-1
	}
	if err != nil && transaction {
		_, _ = conn.ExecContext(ctx, "ROLLBACK") // a broken connection rolls back by itself
	}
	if err != nil && !atCommit {
		return fmt.Errorf("%w: %w", ErrNotCommitted, err)
	}
	return err
}
