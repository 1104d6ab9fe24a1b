package rehearse

import (
	"cmp"
	"slices"
	"strings"

	"stockgate/internal/common/collect"
	"stockgate/internal/sqlsyntax"
	"stockgate/rules/schema"
)

// checkout is a purchase whose limit is known, and the parts that its writes play.
type checkout struct {
	*purchase
	*limit
	// lines has the new rows that name the product. Order is the row that they belong to, and nil if nothing of the kind stays.
	lines []*change
	order *change
	// gate is where two buyers are made to meet.
	gate  *event
	plans []plan
	// earlier is the same from an earlier purchase, or nil.
	earlier *checkout
}

// understand takes the same limit's checkout from an earlier purchase, if there is one. What has played no part
// in that plays none now, which leaves out a background job's rows and columns that are equal by chance.
func understand(p *purchase, l *limit, earlier *checkout) *checkout {
	c := &checkout{purchase: p, limit: l, earlier: earlier}
	for _, added := range p.inserts() {
		isConfirmed := earlier == nil || slices.ContainsFunc(earlier.lines, func(line *change) bool { return line.table == added.table })
		if c.mayBeLine(added) && isConfirmed && (!c.isGone(added) || c.isReserved(added)) || added == l.take {
			c.lines = append(c.lines, added)
		}
	}
	if c.order = c.findOrder(); c.order != nil && c.order.by.index < c.take.by.index {
		c.lines = slices.DeleteFunc(c.lines, func(line *change) bool {
			isCart := line.by.index < c.order.by.index && line.by.client != c.order.by.client && !c.isReserved(line)
			return isCart || c.isDeleted(line, c.order.by) // some apps write a draft anew on each page
		})
	}
	c.gate = c.findGate()
	c.plans = slices.DeleteFunc(c.makePlans(), func(p plan) bool {
		return p.isReservation() && earlier != nil && !slices.ContainsFunc(earlier.plans, p.startsLike)
	})
	return c
}

// mayBeLine reports whether a new row names the product, with the amount bought. Where a purchase uses
// up one whatever its amount, only its connection tells the row from a job's.
func (c *checkout) mayBeLine(added *change) bool {
	switch {
	case len(c.naming(added)) == 0:
		return false
	case c.used == c.units:
		return len(c.amounts(added)) > 0
	}
	return added.by.client == c.take.by.client || c.readsFirst(added)
}

// isReserved reports whether the app checks all of a product's rows in a line's table. It reads a cart only by its customer.
func (c *checkout) isReserved(line *change) bool {
	isProduct := func(column string) bool {
		return slices.ContainsFunc(c.naming(line), func(l link) bool { return l.from == column })
	}
	return slices.ContainsFunc(c.checks(line), func(f filter) bool { return f.per == nil || len(f.per) == 1 && isProduct(f.per[0]) })
}

func (c *checkout) isGone(added *change) bool { return c.isDeleted(added, c.events[len(c.events)-1]) }

// findOrder returns the row that the latest line belongs to, or else a line that stays, or else the first row that the take's connection adds.
func (c *checkout) findOrder() *change {
	var parents []*change
	for _, line := range slices.Backward(c.lines) {
		parents = append(parents, c.parentOf(line))
	}
	own := slices.DeleteFunc(c.inserts(), func(added *change) bool { return added.by.client != c.take.by.client })
	return cmp.Or(slices.DeleteFunc(slices.Concat(parents, c.lines, own), func(added *change) bool { return added == nil || c.isGone(added) })...)
}

// findGate returns the first write of the order, its lines or the take. If the app has taken a lock before that, the second
// buyer could not come as far. So it is then the statement that takes the lock, unless others look the same.
func (c *checkout) findGate() *event {
	gate := c.take.by
	for _, added := range slices.Concat(c.lines, []*change{c.order}) {
		if added != nil && added.by.index < gate.index {
			gate = added.by
		}
	}
	others := slices.Clone(c.browsing.events)
	for _, e := range c.events[:gate.index] {
		locks := e.txn == gate.txn && (e.targets() != nil || e.isLocking()) || gate.underLock && e.client == gate.client && e.label == "LOCK TABLES"
		if locks && !slices.ContainsFunc(others, func(other *event) bool { return other.label == e.label }) {
			return e
		}
		others = append(others, e)
	}
	return gate
}

// isOwn reports whether a change is surely the buyer's, and no background job's.
func (c *checkout) isOwn(added *change) bool {
	parts := slices.Concat(c.lines, []*change{c.order, c.take})
	return slices.ContainsFunc(parts, func(part *change) bool { return part != nil && part.by.client == added.by.client })
}

// writes reports whether the buyer has changed a table, which is named with its database.
func (c *checkout) writes(name string) bool {
	return slices.ContainsFunc(c.changes, func(own *change) bool { return strings.EqualFold(own.Name.String(), name) && c.isOwn(own) })
}

// link is a column of a new row that has the value of a column in another row.
type link struct{ from, to string }

// naming lists the columns with which a new row may name the limit's row or group. An index tells one from another that is equal by chance.
func (c *checkout) naming(line *change) (links []link) {
	for _, column := range c.take.Columns {
		value, known := c.take.after[column.Name]
		_, isKey := c.key[column.Name]
		if known && value != c.marker && (isKey || c.marker != "" && c.take.isIndexed(column.Name) && column.Name != c.rule.Column) {
			froms := line.holding(value)
			if indexed := collect.Where(froms, line.isIndexed); indexed != nil {
				froms = indexed
			}
			for _, from := range froms {
				links = append(links, link{from, column.Name})
			}
		}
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
	if len(id) != 1 || parent.table == line.table || parent.by.index >= line.by.index {
		return nil
	}
	if parent.serial() == "" && parent.by.client != line.by.client { // it may be a job's, and equal by chance each time
		return nil
	}
	for to, value := range id {
		for _, from := range line.holding(value) {
			if l := (link{from, to}); c.earlier == nil || c.earlier.hasReference(line.table, l, parent.table) {
				links = append(links, l)
			}
		}
	}
	return links
}

func (c *checkout) hasReference(from table, l link, to table) bool {
	return slices.ContainsFunc(c.lines, func(line *change) bool {
		return line.table == from && slices.ContainsFunc(c.inserts(), func(parent *change) bool {
			return parent.table == to && line.after[l.from] == parent.after[l.to]
		})
	})
}

// parentOf finds a line's order. Where several rows have that id, it prefers one that is finished later, and then one from the line's own connection.
func (c *checkout) parentOf(line *change) (parent *change) {
	best := 0
	for _, earlier := range c.inserts() {
		if len(c.references(line, earlier)) == 0 || c.isDeleted(earlier, line.by) {
			continue
		}
		score := 1
		for _, state := range c.finishing(earlier, line) {
			if score = max(score, 3); word.MatchString(state) { // a number may be a count
				score = 5
			}
		}
		if earlier.by.client == line.by.client {
			score++
		}
		if score > best {
			parent, best = earlier, score
		}
	}
	return parent
}

// later lists the changes to a new row that come after another change.
func (c *checkout) later(added, after *change) []*change {
	return collect.Where(c.changes, func(other *change) bool { return other.by.index > after.by.index && added.concerns(other) })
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

// isCommittedFirst reports whether a refusal of the take would leave a row behind.
func (c *checkout) isCommittedFirst(added *change) bool {
	return added != nil && added.by.index < c.take.by.index && (added.by.txn != c.take.by.txn || !added.Transactional)
}

// reads reports whether a statement is a SELECT of the limit's table, and of its column if it has one.
func (c *checkout) reads(e *event) bool {
	isLimits := func(named *sqlsyntax.Table) bool { return e.is(named, c.take.table) }
	shows := func(x *sqlsyntax.Expr) bool {
		return x.Op == sqlsyntax.Star || x.Op == sqlsyntax.Column && strings.EqualFold(x.Last(), c.rule.Column)
	}
	return e.tree.Form == sqlsyntax.Selection && slices.ContainsFunc(e.sources(), isLimits) && (c.rule.Column == "" || e.tree.Expr().Find(shows) != nil)
}

// readsFirst reports whether a write's own connection has read the limit's table before it.
func (c *checkout) readsFirst(write *change) bool {
	return slices.ContainsFunc(c.events[:write.by.index], func(e *event) bool { return e.client == write.by.client && c.reads(e) })
}
