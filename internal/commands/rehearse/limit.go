package rehearse

import (
	"fmt"
	"reflect"
	"slices"
	"strings"

	"stockgate/internal/common/collect"
	"stockgate/internal/common/number"
	"stockgate/internal/sqlsyntax"
	"stockgate/rules"
	"stockgate/rules/schema"
)

// limit is something that a purchase has used up, with the rule that would protect it.
type limit struct {
	rule rule
	take *change
	// used is how much of it the purchase took.
	used number.Number
	// key has the values that pick its row or group.
	key row
	// marker is its name in a key-value table.
	marker string
	// room writes the SQL for how much is left, given that for the values of a key. It is nil if only the file's rule knows.
	room func(key row) string
}

func (l *limit) measure(s *shop) (room number.Number) {
	if l.room != nil {
		room = s.number(l.room(l.key.literals()))
	}
	return room
}

func (l *limit) String() string {
	return strings.TrimSpace(l.take.Name.String() + " " + l.key.join("%s=%s", " ", strings.TrimSpace))
}

// isCounter reports whether an assignment is to the limit's column.
func (l *limit) isCounter(set sqlsyntax.Assignment) bool {
	return strings.EqualFold(set.Path[len(set.Path)-1], l.rule.Column)
}

// limits returns what the purchase may have used up. Each has moved by the amount bought, or by one, and has
// as much left as the operator says. Names play no part. The plainest kind that fits is taken.
func (p *purchase) limits(inFile []rules.Rule) (found []*limit) {
	for _, find := range []func(*change) []*limit{p.falling, p.rising, p.totals, p.bookings} {
		for _, c := range p.changes {
			for _, l := range find(c) {
				if !slices.ContainsFunc(found, l.isLike) {
					found = append(found, l)
				}
			}
		}
		if slices.ContainsFunc(found, hasTimes) { // a look at all of a room's bookings is no check
			return collect.Where(found, hasTimes)
		} else if found != nil {
			return found
		}
	}
	for _, c := range slices.Backward(p.changes) {
		if slices.ContainsFunc(inFile, func(r rules.Rule) bool {
			return r.Table == c.Name && (r.IsTotal() || c.before[r.Column] != c.after[r.Column])
		}) {
			return []*limit{{take: c}}
		}
	}
	return nil
}

func hasTimes(l *limit) bool { return l.rule.During != nil }

func (l *limit) isLike(other *limit) bool { return reflect.DeepEqual(l.rule, other.rule) }

// fitting keeps the limits that have as much left as they should.
func (p *purchase) fitting(limits []*limit) []*limit {
	return slices.DeleteFunc(limits, func(l *limit) bool { return l.measure(p.shop) != p.roomAfter(l.used) })
}

// sum writes the SQL that adds up an expression over the rows with a key.
func sum(expression string, t table, key row, where string) string {
	return fmt.Sprintf("(SELECT %s FROM %s s WHERE %s)", expression, t.sql(), and(key.join("s.%s = %s", " AND ", sqlName), where))
}

// counters lists the columns of a row that have moved in one direction by a purchase's amount, with no room yet.
func (p *purchase) counters(c *change, sign int) (found []limit) {
	if c.before == nil || c.after == nil {
		return nil
	}
	for _, column := range c.Columns {
		used := c.after.number(column.Name).Sub(c.before.number(column.Name))
		if sign < 0 {
			used = used.Neg()
		}
		if !p.isAmount(used) || column.Generated {
			continue
		}
		l := limit{rule: rule{Table: c.spelled(), Column: column.Name}, take: c, used: used, key: c.identity(c.after)}
		if used != p.units {
			l.rule.Step = sign
		}
		l.rule.Where, l.marker = p.scope(c, &column)
		found = append(found, l)
	}
	return found
}

// scope returns the condition for the rows in which a column is a counter: those of one name in a key-value table,
// or those that the app's own write is limited to, such as tracked products.
func (p *purchase) scope(c *change, counter *schema.Column) (where, marker string) {
	var conditions []string
	for _, f := range p.filters(c.by.statement, c.table, c.before) {
		conditions = collect.Where(f.states, func(state string) bool { return !strings.HasPrefix(state, sqlName(counter.Name)+" ") })
	}
	for _, column := range c.Columns {
		value := c.after[column.Name]
		condition := sqlName(column.Name) + " = " + literal(value)
		switch {
		case !column.HoldsText() || column.Name == counter.Name || value == "":
		case slices.Contains(conditions, condition):
			marker = value
		case marker == "" && counter.HoldsText() && p.isOneNameOfMany(c.table, counter, condition):
			conditions, marker = append(conditions, condition), value
		}
	}
	return and(conditions...), marker
}

// isOneNameOfMany reports whether a column of text holds other things than numbers: mostly, or at all if many rows have the name.
func (p *purchase) isOneNameOfMany(t table, column *schema.Column, name string) bool {
	return p.shop.number(fmt.Sprintf("AVG(%s REGEXP '[^0-9. -]') >= IF(SUM(%s) > 1, 0.0001, 0.5) FROM %s", sqlName(column.Name), name, t.sql())) == one
}

// holding lists the columns of a new row that have a value, apart from one that the server has numbered.
func (c *change) holding(value string) (columns []string) {
	for _, column := range c.Columns {
		if held, known := c.after[column.Name]; known && !column.AutoIncrement && same(held, value) {
			columns = append(columns, column.Name)
		}
	}
	return columns
}

// falling finds a counter that goes down to 0.
func (p *purchase) falling(c *change) (found []*limit) {
	for _, l := range p.counters(c, -1) {
		l.room = func(key row) string { return sum("SUM(s."+sqlName(l.rule.Column)+")", c.table, key, l.rule.Where) }
		found = append(found, &l)
	}
	return p.fitting(found)
}

// rising finds a counter that goes up to another column of its row.
func (p *purchase) rising(c *change) (found []*limit) {
	for _, counter := range p.counters(c, 1) {
		for _, bound := range c.bounds(c.after, c.after.number(counter.rule.Column).Add(p.roomAfter(counter.used))) {
			l := counter
			// A limit of 0 often means none. Where it means nothing to sell, the app's own check cannot race.
			l.rule.Max = "NULLIF(" + sqlName(bound) + ", 0)"
			l.room = func(key row) string {
				return sum(fmt.Sprintf("SUM(NULLIF(s.%s, 0) - IFNULL(s.%s, 0))", sqlName(bound), sqlName(l.rule.Column)), c.table, key, l.rule.Where)
			}
			if bound != l.rule.Column && c.before[bound] == c.after[bound] {
				found = append(found, &l)
			}
		}
	}
	return p.fitting(found)
}

// bounds lists the columns of a row that hold a number, and are no key.
func (t table) bounds(r row, n number.Number) (columns []string) {
	for _, column := range t.Columns {
		if r.number(column.Name) == n && !n.IsNull() && !slices.Contains(t.Key, column.Name) {
			columns = append(columns, column.Name)
		}
	}
	return columns
}
