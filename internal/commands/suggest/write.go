package suggest

import (
	"slices"
	"strings"

	"stockgate/internal/common/number"
)

// write is what an UPDATE, INSERT or REPLACE does to one table.
type write struct {
	*source
	// inserted has the first new row's literals.
	inserted    []pinned
	assignments []assignment
	// plainInsert is set if nothing hints at a unique index, as IGNORE does.
	plainInsert bool
	// head, list and tail are the statement before its assignments, these, and after them.
	head, list, tail span
}

type form uint8

const (
	opaque   form = iota // NULL, NOW(), another column
	textual              // a literal that is no quantity
	absolute             // qty = 5
	relative             // qty = qty - 1
)

type assignment struct {
	column column
	whole  span
	form   form
	// value is the new value or the change, and NULL if that is not a literal.
	value number.Number
	// sign is the direction of a relative assignment.
	sign int
}

func (s statement) writes() []*write {
	verb := s.Find(s.All(), "update", "insert", "replace", "delete")
	start := verb + 1
	for s.Is(start, "low_priority", "high_priority", "delayed", "ignore", "into") {
		start++
	}
	switch {
	case s.Is(verb, "update"):
		return s.update(start)
	case s.Is(verb, "insert", "replace"):
		return s.insert(verb, start)
	}
	return nil
}

func (s statement) update(start int) []*write {
	set := s.Find(between(start, s.All().To), "set")
	end := s.Find(between(set, s.All().To), "order", "limit", "returning")
	where := s.Find(between(set, end), "where")
	sc := s.scope(between(start, set), between(where+1, end))
	list := between(set+1, where)
	assignments := s.assignments(list, nil)
	var writes []*write
	for _, src := range sc {
		w := &write{source: src, head: between(0, set+1), list: list, tail: between(where, s.All().To)}
		for _, a := range assignments {
			// Only the catalog knows whose a bare name in a join is; mostly it is the first table's.
			if owners := sc.owners(a.column); len(owners) > 0 && owners[0] == src {
				w.assignments = append(w.assignments, a)
			}
		}
		if len(w.assignments) > 0 {
			writes = append(writes, w)
		}
	}
	return writes
}

func (s statement) insert(verb, start int) []*write {
	t, next, ok := s.tableAt(start)
	if !ok {
		return nil
	}
	all := s.All()
	upsert := s.Find(between(next, all.To), "update")
	w := &write{source: &source{table: t}, head: all}
	w.inserted = s.firstRow(between(next, s.Find(between(next, upsert), "on", "returning")))
	switch {
	case upsert < all.To:
		w.head, w.list = between(0, upsert+1), between(upsert+1, all.To)
		w.assignments = s.assignments(w.list, w.inserted)
	case s.Is(verb, "replace"):
		for _, field := range w.inserted[min(1, len(w.inserted)):] {
			w.assignments = append(w.assignments, s.assignment(field.column, field.values[0], nil))
		}
	default:
		w.plainInsert = s.Find(between(verb, start), "ignore") == start
	}
	// What such a write does not assign names its row.
	for _, field := range w.inserted {
		if len(w.assignments) > 0 && !w.assigns(field.column.name) {
			w.pins = appendUpTo(w.pins, maxPins, field)
		}
	}
	return []*write{w}
}

func (w *write) assigns(name string) bool {
	return slices.ContainsFunc(w.assignments, func(a assignment) bool { return a.column.name == name })
}

// firstRow reads "(a, b) VALUES (1, 2)" or "SET a = 1, b = 2".
func (s statement) firstRow(body span) []pinned {
	var names, values []span
	if s.Is(body.From, "set") {
		for _, item := range s.List(between(body.From+1, body.To)) {
			equals := s.Find(item, "=")
			names, values = append(names, between(item.From, equals)), append(values, between(equals+1, item.To))
		}
	} else if keyword := s.Next(body.From); s.Is(body.From, "(") && s.Is(keyword, "values", "value") {
		names, values = s.List(s.Inside(body.From)), s.List(s.Inside(keyword+1))
	}
	var row []pinned
	for i := range min(len(names), len(values), maxColumns) {
		c, named := s.onlyColumn(names[i])
		if _, constant := s.literal(values[i]); named && constant {
			row = append(row, pinned{c, values[i : i+1]})
		}
	}
	return row
}

func (s statement) assignments(list span, inserted []pinned) []assignment {
	var all []assignment
	for _, item := range s.List(list) {
		if c, next, ok := s.columnAt(item.From); ok && s.Is(next, "=", ":=") && len(all) < maxColumns {
			a := s.assignment(c, between(next+1, item.To), inserted)
			a.whole = item
			all = append(all, a)
		}
	}
	return all
}

func (s statement) assignment(c column, expr span, inserted []pinned) assignment {
	a := assignment{column: c}
	expr = s.insertedValue(expr, inserted)
	if text, ok := s.literal(expr); ok {
		if a.value, a.form = quantity(text), absolute; a.value.IsNull() {
			a.form = textual
		}
	} else if a.sign, a.value = s.change(expr, c.name, inserted); a.sign != 0 {
		a.form = relative
	} else if a.value = s.sum(expr); !a.value.IsNull() {
		a.form = absolute
	} else if s.Is(expr.From, "case") { // one value for each row, as in an ORM's bulk update
		then := s.Find(s.Inside(expr.From), "then")
		if !s.quantity(between(then+1, then+2)).IsNull() {
			a.form = absolute
		}
	}
	return a
}

// insertedValue resolves an upsert's VALUES(qty).
func (s statement) insertedValue(expr span, inserted []pinned) span {
	expr = s.Bare(expr)
	if s.Is(expr.From, "values", "value") && s.Next(expr.From+1) == expr.To {
		c, _ := s.onlyColumn(s.Inside(expr.From + 1))
		for _, field := range inserted {
			if field.column.name == c.name {
				return field.values[0]
			}
		}
	}
	return expr
}

// change finds "column ± amount" anywhere in expr, also inside CASE or a clamp.
func (s statement) change(expr span, name string, inserted []pinned) (sign int, by number.Number) {
	expr = s.Bare(expr)
	operator := s.Find(between(s.Next(expr.From), expr.To), "+", "-")
	own, amount := between(expr.From, operator), between(operator+1, expr.To)
	if s.Is(operator, "+") && !s.mentions(own, name) {
		own, amount = amount, own
	}
	if operator < expr.To && s.mentions(own, name) && !s.Is(amount.From, "interval") {
		sign, by = 1, s.quantity(s.insertedValue(amount, inserted))
		if s.Is(operator, "-") {
			sign, by = -1, by.Neg()
		}
		if by.Sign() == 0 {
			return sign, number.Number{}
		}
		return by.Sign(), by
	}
	for i := range s.Outer(expr) {
		if !s.Is(i, "(", "case") || s.IsSubquery(i) {
			continue
		}
		for _, branch := range s.Split(s.Inside(i), ",", "when", "then", "else") {
			if sign, by = s.change(branch, name, inserted); sign != 0 {
				return sign, by
			}
		}
	}
	return 0, number.Number{}
}

// sum works out "10 - 1", which an app that builds its SQL from text may send.
func (s statement) sum(expr span) number.Number {
	operator := s.Find(between(expr.From+1, expr.To), "+", "-")
	left, right := s.quantity(between(expr.From, operator)), s.quantity(between(operator+1, expr.To))
	switch {
	case left.IsNull() || right.IsNull():
		return number.Number{}
	case s.Is(operator, "-"):
		return left.Sub(right)
	}
	return left.Add(right)
}

func (s statement) quantity(expr span) number.Number {
	text, _ := s.literal(expr)
	return quantity(text)
}

// quantity returns NULL for what is no number, or is a code such as 007 or a Unix time.
func quantity(text string) number.Number {
	whole, _, _ := strings.Cut(strings.TrimPrefix(text, "-"), ".")
	if len(text) > 40 || len(whole) > 9 || len(whole) > 1 && whole[0] == '0' || strings.Trim(text, "-.0123456789") != "" {
		return number.Number{}
	}
	n, _ := number.Parse(text)
	return n
}

// writeShape prints a write with only one of its assignments.
func (s statement) writeShape(w *write, a assignment) string {
	if a.whole.Len() == 0 {
		return s.shape(w.head, 200)
	}
	parts := []string{s.shape(w.head, 120)}
	if a.whole.From > w.list.From {
		parts = append(parts, "…,")
	}
	parts = append(parts, s.shape(a.whole, 100))
	if a.whole.To < w.list.To {
		parts[len(parts)-1] += ", …"
	}
	return strings.TrimSpace(strings.Join(append(parts, s.shape(w.tail, 100)), " "))
}
