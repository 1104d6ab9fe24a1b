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
	s, err := newSource(ctx, pool)
	if err != nil {
		return nil, err
	}
	held := map[string]*grants{}
	for _, privilege := range []string{"SELECT", "SHOW_ROUTINE", "TRIGGER", "EVENT", "SHOW VIEW"} {
		if held[privilege], err = s.grants(ctx, s.grantee, privilege); err != nil {
			return nil, err
		}
	}
	var spots []BlindSpot
	need := func(objects, grant string, seen bool) {
		if !seen {
			spots = append(spots, BlindSpot{objects, grant})
		}
	}
	if s.server.MariaDB || s.server.Version < 80000 {
		need("routines", "SELECT ON mysql.proc", held["SELECT"].cover(rules.TableName{Schema: "mysql", Name: "proc"}))
	} else {
		need("routines", "SHOW_ROUTINE ON *.*", held["SELECT"].global || held["SHOW_ROUTINE"].global)
	}
	need("triggers", "TRIGGER ON *.*", held["TRIGGER"].global)
	need("events", "EVENT ON *.*", held["EVENT"].global)
	need("views", "SELECT, SHOW VIEW ON *.*", held["SELECT"].global && held["SHOW VIEW"].global)
	return spots, nil
}

// MaySeeTriggers tells a table that has triggers from one whose triggers are hidden, when NoTriggers is not set.
func MaySeeTriggers(ctx context.Context, pool *database.Pool, table rules.TableName) (bool, error) {
	s, err := newSource(ctx, pool)
	if err != nil {
		return false, err
	}
	held, err := s.grants(ctx, s.grantee, "TRIGGER")
	return err == nil && held.cover(table), err
}

const insertersSQL = `SELECT grantee FROM information_schema.user_privileges WHERE privilege_type = 'INSERT'
	UNION SELECT grantee FROM information_schema.schema_privileges WHERE privilege_type = 'INSERT'
	UNION SELECT grantee FROM information_schema.table_privileges WHERE privilege_type = 'INSERT' ORDER BY 1`

// InsertOnly lists, as 'user'@'host', the accounts that hold INSERT on a table and not SELECT.
// The server shows other accounts' grants only to one with SELECT on the mysql database.
func InsertOnly(ctx context.Context, pool *database.Pool, table rules.TableName) ([]string, error) {
	s, err := newSource(ctx, pool)
	if err != nil {
		return nil, err
	}
	rows, err := s.query(ctx, insertersSQL)
	if err != nil {
		return nil, err
	}
	var accounts []string
	for _, row := range rows {
		inserts, err := s.grants(ctx, row[0].Text, "INSERT")
		if err != nil {
			return nil, err
		}
		if !inserts.cover(table) {
			continue
		}
		selects, err := s.grants(ctx, row[0].Text, "SELECT")
		if err != nil {
			return nil, err
		}
		if !selects.cover(table) {
			accounts = append(accounts, row[0].Text)
		}
	}
	return accounts, nil
}
