package catalog

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"stockgate/internal/common/database"
	"stockgate/rules"
	"stockgate/rules/schema"
)

const sameColumnsSQL = `SELECT MIN(table_name) FROM information_schema.columns WHERE table_schema = %s
	GROUP BY CAST(table_name AS BINARY) HAVING COUNT(*) = %d AND SUM(column_name IN (%s)) = %[2]d`

// AddRenamed fills in cat.Renamed for the tables that the earlier catalog had, or had lost already.
// A table that was listed stays so while it exists, even if its columns change.
//
// Finding new ones reads every table of the database, so that is done only when
// a table has gone since the earlier catalog, or if search is set.
func AddRenamed(ctx context.Context, pool *database.Pool, cat, earlier *schema.Catalog, search bool) error {
	before := map[rules.TableName][]*schema.Table{}
	maps.Copy(before, earlier.Renamed)
	for name, table := range earlier.Tables {
		before[name] = []*schema.Table{table}
	}

	for name, had := range before {
		if cat.Tables[name] != nil {
			continue
		}
		s := newSource(ctx, pool)
		found := s.renamed(had, search)
		if s.err != nil {
			return fmt.Errorf("cannot look for %s under another name: %w", name, s.err)
		}
		if len(found) == 0 {
			continue
		}
		if cat.Renamed == nil {
			cat.Renamed = map[rules.TableName][]*schema.Table{}
		}
		cat.Renamed[name] = found
	}
	return nil
}

func (s *source) renamed(had []*schema.Table, search bool) []*schema.Table {
	var names []rules.TableName
	for _, table := range had {
		names = append(names, table.Name)
	}
	found := s.load(names)
	if search || len(found) < len(had) {
		found = s.load(append(names, s.withColumnsOf(had)...))
	}
	tables := slices.SortedFunc(maps.Values(found), func(a, b *schema.Table) int { return strings.Compare(a.Name.Name, b.Name.Name) })
	return slices.Compact(tables)
}

// withColumnsOf names the tables and views that have just the column names of one of tables, in its database.
func (s *source) withColumnsOf(tables []*schema.Table) (names []rules.TableName) {
	asked := map[string]bool{}
	for _, table := range tables {
		var columns []string
		for _, column := range table.Columns {
			columns = append(columns, database.Text(column.Name))
		}
		statement := fmt.Sprintf(sameColumnsSQL, database.Text(table.Name.Schema), len(columns), strings.Join(columns, ","))
		if asked[statement] {
			continue
		}
		asked[statement] = true
		for _, row := range s.query(statement) {
			names = append(names, rules.TableName{Schema: table.Name.Schema, Name: row[0].Text})
		}
	}
	return names
}
