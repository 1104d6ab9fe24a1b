// Package catalog reads the definitions of protected tables, and of the views and
// routines that reach them, and checks a configuration's rules against them.
package catalog

import (
	"context"
	"fmt"
	"strings"
	"unicode"

	"stockgate/internal/common/database"
	"stockgate/rules"
	"stockgate/rules/schema"
)

// Load returns the server's present definition of the named tables. It leaves
// out views, and tables that do not exist or that the account may not see.
// Catalogs of the same definitions are equal under reflect.DeepEqual.
//
// It reads only information_schema, so it does not wait for an app's locks, and
// it takes four statements for each database however many tables that has.
//
// A connection keeps the global privileges that it logged in with. NoTriggers
// can therefore be wrong on one that is older than a GRANT TRIGGER ON *.*, and a
// caller that polls should set its session's Since. Narrower grants apply at once.
func Load(ctx context.Context, pool *database.Pool, names []rules.TableName) (*schema.Catalog, error) {
	cat, err := load(ctx, pool, names)
	if err != nil {
		return nil, fmt.Errorf("cannot read the table definitions: %w", err)
	}
	return cat, nil
}

func load(ctx context.Context, pool *database.Pool, names []rules.TableName) (*schema.Catalog, error) {
	src, err := newSource(ctx, pool)
	if err != nil {
		return nil, err
	}
	if src.server.Cluster, err = src.cluster(ctx); err != nil {
		return nil, err
	}
	cat := &schema.Catalog{Server: src.server, Tables: map[rules.TableName]*schema.Table{}}
	if len(names) == 0 {
		return cat, nil
	}
	grants, err := src.grants(ctx, src.grantee, "TRIGGER")
	if err != nil {
		return nil, err
	}
	bySchema := map[string][]rules.TableName{}
	for _, name := range names {
		if possible(name) {
			schema := src.fold(name.Schema)
			bySchema[schema] = append(bySchema[schema], name)
		}
	}
	for schema, wanted := range bySchema {
		tables, err := src.tables(ctx, schema, wanted, grants)
		if err != nil {
			return nil, err
		}
		for _, name := range wanted {
			// A table that is being dropped may have lost its columns already.
			if table := tables[src.fold(name.Name)]; table != nil && len(table.Columns) > 0 {
				cat.Tables[name] = table
			}
		}
	}
	return cat, nil
}

// possible is false for a name that no table can have, and that the server would refuse to compare.
func possible(name rules.TableName) bool {
	return !strings.ContainsFunc(name.String(), func(r rune) bool { return r > 0xFFFF || unicode.IsControl(r) })
}

// source is a server's information_schema.
type source struct {
	pool   *database.Pool
	server schema.Server
	// grantee is the pool's account as the privilege tables spell it.
	grantee        string
	partialRevokes bool
}

func newSource(ctx context.Context, pool *database.Pool) (*source, error) {
	s := &source{pool: pool}
	rows, err := s.query(ctx, "SELECT VERSION(), @@lower_case_table_names, CURRENT_USER()")
	if err != nil {
		return nil, err
	}
	version, account := rows[0][0].Text, rows[0][2].Text
	var major, minor, patch int
	if _, err := fmt.Sscanf(version, "%d.%d.%d", &major, &minor, &patch); err != nil {
		return nil, fmt.Errorf("the server's version %q is not three numbers", version)
	}
	s.server = schema.Server{
		MariaDB:   strings.Contains(version, "MariaDB"),
		Version:   major*10000 + minor*100 + patch,
		FoldNames: rows[0][1].Int() != 0,
	}
	if at := strings.LastIndexByte(account, '@'); at >= 0 {
		s.grantee = "'" + account[:at] + "'@'" + account[at+1:] + "'"
	}
	if !s.server.MariaDB && s.server.Version >= 80016 {
		if rows, err = s.query(ctx, "SELECT @@partial_revokes"); err != nil {
			return nil, err
		}
		s.partialRevokes = rows[0][0].Int() != 0
	}
	return s, nil
}

// fold gives the same text for names that are the same to the server.
// information_schema itself may ignore case and accents where the server does not.
func (s *source) fold(name string) string {
	if s.server.FoldNames {
		return strings.ToLower(name)
	}
	return name
}

type cell = database.Cell

func (s *source) query(ctx context.Context, statement string) ([][]cell, error) {
	return database.Query(ctx, s.pool, statement)
}
