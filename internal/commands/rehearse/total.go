package rehearse

import (
	"slices"

	"stockgate/internal/common/collect"
	"stockgate/internal/common/number"
	"stockgate/internal/sqlsyntax"
	"stockgate/rules"
)

// checks returns the filters with which the app has read a new row's table before it added the row.
func (p *purchase) checks(c *change) (found []filter) {
	if c.before != nil {
		return nil
	}
	for _, e := range p.before(c.by) {
		if e.tree.Form == sqlsyntax.Selection || e.tree.Form == sqlsyntax.Insert {
			found = append(found, p.filters(e.statement, c.table, c.after)...)
		}
	}
	return found
}

// groups returns the ways in which a new row may count toward a total: as the app's checks pick rows, or by any one column if none shows how.
func (p *purchase) groups(c *change) (found []filter) {
	checks := collect.Where(p.checks(c), func(f filter) bool { return !f.partial && f.times == nil })
	if named := collect.Where(checks, func(f filter) bool { return f.per != nil }); named != nil {
		return named
	}
	for _, f := range checks {
		for _, column := range c.Columns {
			if f.per = []string{column.Name}; !column.AutoIncrement && c.isIndexed(column.Name) {
				found = append(found, f)
			}
		}
	}
	return found
}

// totals finds a ledger whose rows add up to what is left, and rows that are counted against a limit in another table.
func (p *purchase) totals(c *change) (found []*limit) {
	if p.stock.IsNull() && p.left.Cmp(one) <= 0 { // too much equals 0 or 1 by chance
		return nil
	}
	for _, f := range p.groups(c) {
		total := func(expression string, used number.Number) limit {
			l := limit{rule: rule{Table: c.spelled(), Total: expression, Per: f.per, Where: f.where()}, take: c, used: used, key: c.after.only(f.per...)}
			l.room = func(key row) string { return sum("IFNULL("+expression+", 0)", c.table, key, l.rule.Where) }
			return l
		}
		for _, column := range c.holding(p.units.Neg().String()) {
			found = append(found, new(total("SUM("+sqlName(column)+")", p.units)))
		}
		for _, column := range c.holding(p.units.String()) {
			if !c.isIndexed(column) && !slices.Contains(f.per, column) {
				found = append(found, p.capped(total("SUM("+sqlName(column)+")", p.units))...)
			}
		}
		found = append(found, p.capped(total("COUNT(*)", one))...)
	}
	return p.fitting(found)
}

// capped looks for a total's max in a row that its group names by a unique key, in a table that the app has read.
func (p *purchase) capped(total limit) (found []*limit) {
	wanted := total.measure(p.shop).Add(p.roomAfter(total.used))
	for _, parent := range p.tablesRead(total.take) {
		for _, index := range parent.Indexes {
			for _, per := range total.rule.Per {
				if !index.Unique || len(index.Columns) > 1 || parent.Column(index.Columns[0]).Kind != total.take.Column(per).Kind {
					continue
				}
				for _, r := range p.shop.find(parent, row{index.Columns[0]: total.key[per]}) {
					for _, bound := range parent.bounds(r, wanted) {
						found = append(found, total.cappedBy(parent, index.Columns[0], per, bound))
					}
				}
			}
		}
	}
	return found
}

func (l limit) cappedBy(parent table, id, per, bound string) *limit {
	maximum := func(value string) string { return sum("NULLIF(s."+sqlName(bound)+", 0)", parent, row{id: value}, "") }
	used := l.room
	l.rule.Max = maximum(l.take.qualified(per))
	l.room = func(key row) string { return maximum(key[per]) + " - " + used(key) }
	return &l
}

func (p *purchase) tablesRead(by *change) (tables []table) {
	var names []rules.TableName
	for _, e := range p.before(by.by) {
		for _, source := range e.sources() {
			if name := e.nameOf(source); !slices.Contains(names, name) {
				names = append(names, name)
			}
		}
	}
	for _, name := range names {
		if t, found := p.shop.table(name); found && t != by.table {
			tables = append(tables, t)
		}
	}
	return tables
}

// bookings finds a new row that no other may be like: the app has looked for rows of the same thing, perhaps at the same time.
func (p *purchase) bookings(c *change) (found []*limit) {
	if p.stock.IsNull() && p.left != number.Zero {
		return nil
	}
	for _, f := range p.checks(c) {
		l := &limit{rule: rule{Table: c.spelled(), OncePer: f.per, During: f.during(c.after), Where: f.where()},
			take: c, used: one, key: c.after.only(f.per...)}
		rivals := l.rule.Where
		if during := l.rule.During; during != nil {
			rivals = and(rivals, sqlName(during[0])+" < "+literal(c.after[during[1]]), sqlName(during[1])+" > "+literal(c.after[during[0]]))
		}
		if c.by.txn != c.by && c.Transactional { // an edit may insert the new booking before it deletes the old
			l.rule.CheckAt = "commit"
		}
		l.room = func(key row) string { return sum("1 - COUNT(*)", c.table, key, rivals) }
		if f.per != nil && !f.partial && (f.times == nil) == (l.rule.During == nil) && l.measure(p.shop) == number.Zero {
			found = append(found, l)
		}
	}
	return found
}
