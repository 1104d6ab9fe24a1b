package rehearse

import (
	"cmp"
	"slices"
	"strings"

	"stockgate/internal/sqlsyntax"
	"stockgate/rules/schema"
)

// checkout is a purchase whose limit is known, and the parts that its writes play.
type checkout struct {
	*purchase
	*limit
	// lines has the new rows that name the product, and order the one that the first belongs to. Order is nil if the take is all that is saved.
	lines []*change
	order *change
	plans []plan
}

func understand(p *purchase, l *limit) *checkout {
	c := &checkout{purchase: p, limit: l}
	for _, added := range p.inserts() {
		if len(c.naming(added)) > 0 && (c.used != c.units || len(c.amounts(added)) > 0) || added == l.take {
			c.lines = append(c.lines, added)
		}
	}
	// A row that is deleted again may be a cart's, and belong to the customer. So those that stay come first.
	end := p.events[len(p.events)-1]
	lines := slices.DeleteFunc(slices.Clone(c.lines), func(line *change) bool { return c.isDeleted(line, end) })
	if len(lines) == 0 {
		lines = c.lines
	}
	for _, line := range lines {
		c.order = cmp.Or(c.order, c.parentOf(line))
	}
	for _, added := range slices.Concat(lines, p.inserts()) {
		if len(lines) > 0 || added.by.client == l.take.by.client {
			c.order = cmp.Or(c.order, added)
		}
	}
	c.lines = slices.DeleteFunc(c.lines, func(line *change) bool {
		isEarlier := line.by.index < c.order.by.index && line.by.client != c.order.by.client
		return isEarlier || c.isDeleted(line, c.order.by) // some apps write a draft anew on each page
	})
	c.plans = c.makePlans()
	return c
}

// link is a column of a new row that has the value of a column in another row.
type link struct{ from, to string }

// naming lists the columns with which a new row may name the limit's row or group. An index tells one from another that is equal by chance.
func (c *checkout) naming(line *change) (links []link) {
	for _, column := range c.take.Columns {
		value, known := c.take.after[column.Name]
		_, isKey := c.key[column.Name]
		if known && value != c.marker && (isKey || c.marker != "" && c.take.isIndexed(column.Name) && column.Name != c.rule.Column) {
			for _, from := range line.holding(value) {
				links = append(links, link{from, column.Name})
			}
		}
	}
	if indexed := slices.DeleteFunc(slices.Clone(links), func(l link) bool { return !line.isIndexed(l.from) }); len(indexed) > 0 {
		return indexed
	}
	return links
}

// amounts lists the columns of a new row that may hold how many were bought.
func (c *checkout) amounts(line *change) []string {
	return slices.DeleteFunc(line.holding(c.units.String()), func(column string) bool {
		return line.isIndexed(column) || !line.Column(column).HoldsNumbers()
	})
}

// references lists the columns of a line that hold the key of an earlier row.
func (c *checkout) references(line, parent *change) (links []link) {
	id := parent.identity(parent.after)
	if len(id) != 1 || parent.table == line.table || parent.by.index >= line.by.index || c.isDeleted(parent, line.by) {
		return nil
	}
	for to, value := range id {
		for _, from := range line.holding(value) {
			links = append(links, link{from, to})
		}
	}
	return links
}

// parentOf finds a line's order. Where several rows have that id, it prefers one that is finished later, and then one from the line's own connection.
func (c *checkout) parentOf(line *change) (parent *change) {
	best := 0
	for _, earlier := range c.inserts() {
		score := 1
		for _, state := range c.finishing(earlier, line) {
			if score = max(score, 3); word.MatchString(state) { // a number may be a count
				score = 5
			}
		}
		if earlier.by.client == line.by.client {
			score++
		}
		if score > best && len(c.references(line, earlier)) > 0 {
			parent, best = earlier, score
		}
	}
	return parent
}

// later lists the changes to a new row that come after another change.
func (c *checkout) later(added, after *change) []*change {
	return slices.DeleteFunc(slices.Clone(c.changes), func(other *change) bool { return other.by.index <= after.by.index || !added.concerns(other) })
}

// isDeleted reports whether a new row is gone again once a statement has run.
func (c *checkout) isDeleted(added *change, by *event) bool {
	return slices.ContainsFunc(c.later(added, added), func(later *change) bool { return later.after == nil && later.by.index <= by.index })
}

// isState reports whether a value may be a row's state. Other values, such as a customer's words, never go into a rule.
func isState(column *schema.Column, value string) bool {
	return column.Kind == schema.Integer && len(value) <= 2 || column.Type == "enum" || column.HoldsText() && word.MatchString(value)
}

// newStates returns the states in which a row differs from how it was.
func (t table) newStates(before, after row) row {
	states := row{}
	for _, column := range t.Columns {
		if value, known := after[column.Name]; known && value != before[column.Name] && isState(&column, value) {
			states[column.Name] = value
		}
	}
	return states
}

// finishing returns the states that a new row gets after another change. They tell a finished order from a draft.
func (c *checkout) finishing(added, after *change) row {
	updates := c.later(added, after)
	if len(updates) == 0 {
		return nil
	}
	return added.newStates(updates[0].before, updates[len(updates)-1].after)
}

// gate is the first write of the order itself.
func (c *checkout) gate() *change {
	if c.order != nil && c.order.by.index < c.take.by.index {
		return c.order
	}
	return c.take
}

// isCommittedFirst reports whether a refusal of the take would leave a row behind.
func (c *checkout) isCommittedFirst(added *change) bool {
	return added != nil && added.by.index < c.take.by.index && (added.by.txn != c.take.by.txn || !added.Transactional)
}

// reads reports whether a statement is a SELECT of the limit's table, and of its column if it has one.
func (c *checkout) reads(e *event) bool {
	shows := func(x *sqlsyntax.Expr) bool {
		return x.Op == sqlsyntax.Star || x.Op == sqlsyntax.Column && strings.EqualFold(x.Path[len(x.Path)-1], c.rule.Column)
	}
	return e.tree.Form == sqlsyntax.Selection && len(filters(e.statement, c.take.table, nil)) > 0 && (c.rule.Column == "" || e.tree.Expr().Find(shows) != nil)
}

// readsFirst reports whether a write's own connection has read the limit's table before it.
func (c *checkout) readsFirst(write *change) bool {
	return slices.ContainsFunc(c.events[:write.by.index], func(e *event) bool { return e.client == write.by.client && c.reads(e) })
}
