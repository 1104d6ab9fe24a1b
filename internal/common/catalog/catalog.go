// Package catalog reads the definitions of protected tables, and of the views and
// routines that reach them, and checks a configuration's rules against them.
package catalog

import (
	"cmp"
	"context"
	"fmt"
	"slices"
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
	s := newSource(ctx, pool)
	s.server.Cluster = s.cluster()
	cat := &schema.Catalog{Server: s.server, Tables: s.load(names)}
	if s.err != nil {
		return nil, fmt.Errorf("cannot read the table definitions: %w", s.err)
	}
	return cat, nil
}

func (s *source) load(names []rules.TableName) map[rules.TableName]*schema.Table {
	found := map[rules.TableName]*schema.Table{}
	if len(names) == 0 {
		return found
	}
	grants := s.grants(s.grantee, "TRIGGER")
	bySchema := map[string][]rules.TableName{}
	for _, name := range names {
		if possible(name) {
			schema := s.fold(name.Schema)
			bySchema[schema] = append(bySchema[schema], name)
		}
	}
	for schema, wanted := range bySchema {
		tables := s.tables(schema, wanted, grants)
		for _, name := range wanted {
			// A table that is being dropped may have lost its columns already.
			if table := tables[s.fold(name.Name)]; table != nil && len(table.Columns) > 0 {
				found[name] = table
			}
		}
	}
	return found
}

// possible is false for a name that no table can have, and that the server would refuse to compare.
func possible(name rules.TableName) bool {
	return !strings.ContainsFunc(name.String(), func(r rune) bool { return r > 0xFFFF || unicode.IsControl(r) })
}

// source is a server's information_schema, for the length of one call into this package.
// After a failure it asks nothing more and finds no rows, so its user looks at err once, at the end.
type source struct {
	ctx  context.Context
	pool *database.Pool
	err  error

	server schema.Server
	// grantee is the pool's account as the privilege tables spell it.
	grantee        string
	partialRevokes bool
}

func newSource(ctx context.Context, pool *database.Pool) *source {
	s := &source{ctx: ctx, pool: pool}
	rows := s.query("SELECT VERSION(), @@lower_case_table_names, CURRENT_USER()")
	if s.err != nil {
		return s
	}
	version, account := rows[0][0].Text, rows[0][2].Text
	var major, minor, patch int
	if _, err := fmt.Sscanf(version, "%d.%d.%d", &major, &minor, &patch); err != nil {
		s.err = fmt.Errorf("the server's version %q is not three numbers", version)
	}
	s.server = schema.Server{
		MariaDB:   strings.Contains(version, "MariaDB"),
		Version:   major*10000 + minor*100 + patch,
		FoldNames: rows[0][1].Int() != 0,
	}
	if at := strings.LastIndexByte(account, '@'); at >= 0 {
		s.grantee = "'" + account[:at] + "'@'" + account[at+1:] + "'"
	}
	s.partialRevokes = !s.server.MariaDB && s.server.Version >= 80016 && s.query("SELECT 1 FROM DUAL WHERE @@partial_revokes") != nil
	return s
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

func (s *source) query(statement string) (rows [][]cell) {
	if s.err == nil {
		rows, s.err = database.Query(s.ctx, s.pool, statement)
	}
	return rows
}

// try returns the server's refusal of a statement, which does not count as a failure.
func (s *source) try(statement string) (refusal error) {
	if s.err != nil {
		return nil
	}
	if s.query(statement); database.Code(s.err) != 0 {
		refusal, s.err = s.err, nil
	}
	return refusal
}

// sortBy puts rows in the order of the number in a column.
func sortBy(rows [][]cell, column int) {
	slices.SortFunc(rows, func(a, b []cell) int { return cmp.Compare(a[column].Int(), b[column].Int()) })
}
