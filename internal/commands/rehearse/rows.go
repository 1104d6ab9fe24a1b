package rehearse

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"

	"stockgate/internal/common/catalog"
	"stockgate/internal/common/database"
	"stockgate/internal/common/number"
	"stockgate/rules"
	"stockgate/rules/schema"
)

// Only so many rows of one write are read, and so many characters of a value.
const mostRows, longestValue = 50, 255

// row has a value for each column that is not NULL.
type row map[string]string

// number returns NULL for a value that is no number.
func (r row) number(column string) number.Number {
	n, _ := number.Parse(r[column])
	return n
}

// only returns the values of some columns.
func (r row) only(columns ...string) row {
	some := maps.Clone(r)
	maps.DeleteFunc(some, func(column, _ string) bool { return !slices.Contains(columns, column) })
	return some
}

// literals turns the values into SQL.
func (r row) literals() row {
	sql := row{}
	for column, value := range r {
		sql[column] = literal(value)
	}
	return sql
}

// join writes each column and its value in a format, in the order of the names.
func (r row) join(format, separator string, spell func(column string) string) string {
	var parts []string
	for _, column := range slices.Sorted(maps.Keys(r)) {
		parts = append(parts, fmt.Sprintf(format, spell(column), r[column]))
	}
	return strings.Join(parts, separator)
}

// condition is true of the rows that have these values, which are SQL.
func (r row) condition() string { return r.join("%s = %s", " AND ", sqlName) }

// same compares numbers by their value, so that 3.0000 is 3.
func same(a, b string) bool {
	return number.ParseOrWord(a) == number.ParseOrWord(b)
}

// table is the definition of one of the app's tables. There is one for each, so they can be compared.
type table struct{ *schema.Table }

func (t table) sql() string { return sqlName(t.Name.Schema) + "." + sqlName(t.Name.Name) }

// qualified is how a rule on the table names one of its columns in a subquery or a join.
func (t table) qualified(column string) string { return sqlName(t.Name.Name) + "." + sqlName(column) }

// serial returns the column that the server numbers, or "".
func (t table) serial() string {
	for _, column := range t.Columns {
		if column.AutoIncrement {
			return column.Name
		}
	}
	return ""
}

// identity has the values that tell a row from the others. A serial number comes first, since some primary keys take in the status too.
func (t table) identity(r row) row {
	switch serial := t.serial(); {
	case serial != "":
		return r.only(serial)
	case t.Key != nil:
		return r.only(t.Key...)
	}
	return r
}

func (t table) isIndexed(column string) bool {
	return slices.ContainsFunc(t.Indexes, func(index schema.Index) bool { return slices.Contains(index.Columns, column) })
}

// shop reads the staging database as the proxy's own account. It sees uncommitted rows and locks none, so it changes no race.
type shop struct {
	ctx  context.Context
	pool *database.Pool

	mu     sync.Mutex
	tables map[rules.TableName]table
}

// table reports false for a view, a temporary table, and one that the account may not see.
func (s *shop) table(name rules.TableName) (table, bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	t, known := s.tables[name]
	if known {
		return t, t.Table != nil
	}
	if cat, err := catalog.Load(s.ctx, s.pool, []rules.TableName{name}); err == nil {
		if t.Table = cat.Tables[name]; t.Table != nil && s.tables[t.Name].Table != nil { // the app has spelled it in another letter case before
			t = s.tables[t.Name]
		} else if t.Table != nil {
			s.tables[t.Name] = t
		}
		s.tables[name] = t
	}
	return t, t.Table != nil
}

// forgetMissing lets a new GRANT take effect.
func (s *shop) forgetMissing() {
	s.mu.Lock()
	defer s.mu.Unlock()
	maps.DeleteFunc(s.tables, func(_ rules.TableName, t table) bool { return t.Table == nil })
}

// querier returns the rows of a SELECT, and none if it fails.
type querier func(sql string) [][]database.Cell

func (s *shop) query(sql string) [][]database.Cell {
	cells, _ := database.Query(s.ctx, s.pool, sql)
	return cells
}

// number returns the value of an expression, or NULL.
func (s *shop) number(expression string) (n number.Number) {
	for _, cells := range s.query("SELECT " + expression) {
		n, _ = number.Parse(cells[0].Text)
	}
	return n
}

// find returns the rows that have these values.
func (s *shop) find(t table, values row) []row {
	return querier(s.query).rows(t, t.sql(), t.sql()+" WHERE "+values.literals().condition())
}

// rows selects a table's rows. Qualifier is its name within from, which is the text after FROM.
func (q querier) rows(t table, qualifier, from string) (found []row) {
	var list []string
	for _, column := range t.Columns {
		item := qualifier + "." + database.Ident(column.Name)
		if column.HoldsText() && !slices.Contains(t.Key, column.Name) {
			item = fmt.Sprintf("LEFT(%s, %d)", item, longestValue)
		}
		list = append(list, item)
	}
	for _, cells := range q(fmt.Sprintf("SELECT %s FROM %s LIMIT %d", strings.Join(list, ", "), from, mostRows)) {
		r := row{}
		for i, cell := range cells {
			if !cell.Null {
				r[t.Columns[i].Name] = cell.Text
			}
		}
		found = append(found, r)
	}
	return found
}
