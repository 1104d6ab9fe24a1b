package catalog

import (
	"context"

	"stockgate/internal/common/database"
	"stockgate/rules"
)

// BlindSpot is a kind of Object that the account may not see all of.
type BlindSpot struct {
	// Objects is routines, triggers, events or views.
	Objects string
	// Grant would show them in every database.
	Grant string
}

// BlindSpots says what Objects may leave out. It counts no privilege that comes through a role.
func BlindSpots(ctx context.Context, pool *database.Pool) ([]BlindSpot, error) {
	s := newSource(ctx, pool)
	held := func(privilege string) *grants { return s.grants(s.grantee, privilege) }
	selects := held("SELECT")
	var spots []BlindSpot
	need := func(objects, grant string, seen bool) {
		if !seen {
			spots = append(spots, BlindSpot{objects, grant})
		}
	}
	if s.server.MariaDB || s.server.Version < 80000 {
		need("routines", "SELECT ON mysql.proc", selects.cover(rules.TableName{Schema: "mysql", Name: "proc"}))
	} else {
		need("routines", "SHOW_ROUTINE ON *.*", selects.global || held("SHOW_ROUTINE").global)
	}
	need("triggers", "TRIGGER ON *.*", held("TRIGGER").global)
	need("events", "EVENT ON *.*", held("EVENT").global)
	need("views", "SELECT, SHOW VIEW ON *.*", selects.global && held("SHOW VIEW").global)
	if s.err != nil {
		return nil, s.err
	}
	return spots, nil
}

// MaySeeTriggers tells a table that has triggers from one whose triggers are hidden, when NoTriggers is not set.
func MaySeeTriggers(ctx context.Context, pool *database.Pool, table rules.TableName) (bool, error) {
	s := newSource(ctx, pool)
	visible := s.grants(s.grantee, "TRIGGER").cover(table)
	return visible, s.err
}

const insertersSQL = `SELECT grantee FROM information_schema.user_privileges WHERE privilege_type = 'INSERT'
	UNION SELECT grantee FROM information_schema.schema_privileges WHERE privilege_type = 'INSERT'
	UNION SELECT grantee FROM information_schema.table_privileges WHERE privilege_type = 'INSERT' ORDER BY 1`

// InsertOnly lists, as 'user'@'host', the accounts that hold INSERT on a table and not SELECT.
// The server shows other accounts' grants only to one with SELECT on the mysql database.
func InsertOnly(ctx context.Context, pool *database.Pool, table rules.TableName) ([]string, error) {
	s := newSource(ctx, pool)
	var accounts []string
	for _, row := range s.query(insertersSQL) {
		if account := row[0].Text; s.grants(account, "INSERT").cover(table) && !s.grants(account, "SELECT").cover(table) && s.err == nil {
			accounts = append(accounts, account)
		}
	}
	return accounts, s.err
}
