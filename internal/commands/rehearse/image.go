package rehearse

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"stockgate/internal/common/database"
	"stockgate/internal/sqlsyntax"
	"stockgate/proxy"
	"stockgate/rules/schema"
)

// change is what a write has done to one row. Before is nil if it inserted the row, and after if it deleted it.
type change struct {
	table
	before, after row
	// by is the write.
	by *event
}

// lasts reports whether the change is in the database for good.
func (c *change) lasts() bool { return c.by.committed || !c.Transactional }

// concerns reports whether another change is to the row as this one left it.
func (c *change) concerns(other *change) bool {
	return other.table == c.table && other.before != nil && maps.Equal(c.identity(c.after), c.identity(other.before))
}

// image has the rows of one table that a write is about to change.
type image struct {
	table
	query querier
	// qualifier and from name the table as the write does, since LOCK TABLES allows no other name.
	qualifier, from string
	before          []row
	// conditions find the rows that an INSERT may add, and unkeyed those for which it gives no key.
	conditions, unkeyed []string
}

// takeImage reads the rows before a write.
func takeImage(query querier, s *statement, target *sqlsyntax.Table, t table) *image {
	m := &image{table: t, query: query, qualifier: t.sql(), from: t.sql()}
	if target.Alias != "" {
		m.qualifier = database.Ident(target.Alias)
		m.from += " " + m.qualifier
	}
	if q := s.tree.Query; s.tree.New == nil {
		order := sqlsyntax.Span{From: q.Tail.From, To: s.Find(q.Tail, "limit")}
		m.before = query.rows(t, m.qualifier, s.render(q.From)+" WHERE "+cmp.Or(s.render(q.Filter), "TRUE")+" "+s.render(order))
		return m
	}
	for _, given := range newRows(s, t) {
		values := row{}
		for column, e := range given {
			if sql := s.render(e.Span); e.Op == sqlsyntax.Literal && sql != "NULL" && t.Column(column).Kind != schema.Float {
				values[column] = sql
			}
		}
		keyed := len(m.conditions)
		for _, index := range t.Indexes {
			if key := values.only(index.Columns...); index.Unique && len(key) == len(index.Columns) {
				m.conditions = append(m.conditions, key.condition())
			}
		}
		if len(m.conditions) == keyed && len(values) > 0 {
			m.unkeyed = append(m.unkeyed, values.condition())
		}
	}
	m.before = m.where(m.conditions)
	return m
}

// newRows returns the expressions of each row that an INSERT gives, by column.
func newRows(s *statement, t table) (rows []map[string]*sqlsyntax.Expr) {
	insert := s.tree.New
	tuples, columns := insert.Tuples, t.Visible()
	if q := s.tree.Query; q != nil {
		tuples = make([][]*sqlsyntax.Expr, 1)
		for _, item := range q.Items {
			tuples[0] = append(tuples[0], item.Expr)
		}
	}
	if insert.Columns != nil {
		columns = t.Named(insert.Columns)
	}
	for _, tuple := range tuples[:min(len(tuples), mostRows)] {
		values := map[string]*sqlsyntax.Expr{}
		for i, e := range tuple[:min(len(tuple), len(columns))] {
			if columns[i] != nil {
				values[columns[i].Name] = e
			}
		}
		rows = append(rows, values)
	}
	return rows
}

func (m *image) where(conditions []string) []row {
	if conditions == nil {
		return nil
	}
	return m.query.rows(m.table, m.qualifier, m.from+" WHERE "+strings.Join(conditions, " OR "))
}

// changes reads the rows again after the write.
func (m *image) changes(by *event, outcome proxy.Outcome) (changes []*change) {
	conditions := m.conditions
	if insert := by.tree.New; insert != nil {
		if serial := m.serial(); serial == "" {
			conditions = append(conditions, m.unkeyed...)
		} else if outcome.InsertID > 0 { // an upsert counts a row that it updates twice
			added := min(outcome.Rows, cmp.Or(uint64(len(insert.Tuples)), outcome.Rows))
			conditions = append(conditions, fmt.Sprintf("%s BETWEEN %d AND %d", sqlName(serial), outcome.InsertID, outcome.InsertID+added-1))
		}
	}
	for _, r := range m.before {
		conditions = append(conditions, m.identity(r).literals().condition())
	}
	after := m.where(conditions)
	for _, old := range m.before {
		c := &change{table: m.table, before: old, by: by}
		if i := slices.IndexFunc(after, func(r row) bool { return maps.Equal(m.identity(r), m.identity(old)) }); i >= 0 {
			c.after = after[i]
			after = slices.Delete(after, i, i+1)
		}
		if !maps.Equal(c.before, c.after) {
			changes = append(changes, c)
		}
	}
	for _, added := range after {
		changes = append(changes, &change{table: m.table, after: added, by: by})
	}
	return changes
}
