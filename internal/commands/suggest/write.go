package suggest

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	"stockgate/internal/common/collect"
	"stockgate/internal/common/number"
	"stockgate/internal/sqlsyntax"
)

// write is what an UPDATE, INSERT or REPLACE does to one table.
type write struct {
	statement
	*source
	// inserted has the literals of the first new row.
	inserted []pin
}

// assignment gives a column a number, or changes it by one.
type assignment struct {
	column, example string
	// sign is the direction of a change, and 0 for a new value.
	sign int
	// value is the new value or the change. It is NULL for a change that is not made of literals.
	value number.Number
}

func (a *analysis) update(s statement, tree *sqlsyntax.Tree) {
	for i, t := range tree.Query.Tables {
		// Only the catalog knows whose a bare name in a join is; mostly it is the first table's.
		sets := collect.Where(tree.Sets, func(set sqlsyntax.Assignment) bool { return i == 0 || len(set.Path) > 1 })
		if src := a.source(s, t, tree.Query); src != nil {
			a.assign(write{s, src, nil}, sets, func(set sqlsyntax.Assignment) string {
				return fmt.Sprintf("UPDATE %s SET %s = %s%s %s", s.shape(tree.Query.From, 120), SQLName(src.column(set.Path)), s.shape(set.Value.Span, 100),
					strings.Repeat(", …", oneIf(len(tree.Sets) > 1)), s.shape(sqlsyntax.Span{From: s.Find(tree.Span, "where"), To: tree.To}, 100))
			})
		}
	}
}

func (a *analysis) insert(s statement, tree *sqlsyntax.Tree) {
	w, sets, row := write{statement: s, source: a.source(s, tree.New.Into, &sqlsyntax.Query{})}, tree.Sets, tree.New.Tuples[0]
	if w.source == nil {
		return
	}
	for i, name := range tree.New.Columns[:min(len(tree.New.Columns), len(row), maxColumns)] {
		if value, constant := s.literal(row[i]); constant && printableName(name) {
			w.inserted = append(w.inserted, pin{name, value})
		}
		if tree.New.Replace && i > 0 {
			sets = append(sets, sqlsyntax.Assignment{Path: []string{name}, Value: row[i]})
		}
	}
	w.pins = w.inserted
	switch {
	case sets != nil:
		a.assign(w, sets, func(sqlsyntax.Assignment) string { return s.shape(s.All(), 300) })
	case !w.isOfLocks():
		a.tables.at(w.table).inserts++
		s.noteInsert()
		if !tree.Ignore { // which hints at a unique index
			a.checkInsert(w)
		}
	}
}

// isOfLocks reports whether a write is a proxy's own, to its lock table. That may have any name, but its key is always the same.
func (w write) isOfLocks() bool { return pinsColumn(w.pins, "lock_key") }

// assign counts each assignment of a number. Example prints the statement around one.
func (a *analysis) assign(w write, sets []sqlsyntax.Assignment, example func(sqlsyntax.Assignment) string) {
	var assigned []string
	var numbers []assignment
	for _, set := range sets[:min(len(sets), maxColumns)] {
		name := w.column(set.Path)
		if name == "" || w.isOfLocks() {
			continue
		}
		assigned = append(assigned, name)
		if as := w.assignment(name, set.Value); (as.sign != 0 || !as.value.IsNull()) && !w.isVersion(as) {
			as.example = strings.TrimSpace(example(set))
			numbers = append(numbers, as)
		}
	}
	a.tables.at(w.table).updates += oneIf(assigned != nil)
	// A compare-and-set pins what it assigns, which is no part of the row's name.
	unassigned := func(p pin) bool { return !containsFold(assigned, p.column) }
	row, terms := collect.Where(w.pins, unassigned), collect.Where(w.terms, unassigned)
	if !slices.ContainsFunc(row, func(p pin) bool { return !pinsColumn(terms, p.column) }) {
		terms = nil // They are all that names the row.
	}
	for _, as := range numbers {
		a.count(w, as, row, terms, len(numbers) == 1)
	}
}

// assignment finds "column ± amount" anywhere in a value, also inside CASE or a clamp. If there is none, it is a new value.
func (w write) assignment(name string, value *expr) assignment {
	as := assignment{column: name}
	value.Walk(func(e *expr) bool {
		amounts := collect.Where(e.Args, func(term *expr) bool { return term.Name == "neg" || !containsFold(w.columns(term), name) })
		if as.sign == 0 && e.Applies("+") && len(amounts) > 0 && len(amounts) < len(e.Args) {
			if as.value = w.sum(amounts); as.value.Sign() != 0 {
				as.sign = as.value.Sign()
			} else {
				as.sign, as.value = 1-2*oneIf(amounts[0].Name == "neg"), number.Null
			}
		}
		return true
	})
	if as.sign == 0 || value.Find(func(e *expr) bool { return e.Applies("interval") }) != nil {
		return assignment{column: name, value: w.amount(value)}
	}
	return as
}

// amount evaluates what is made of literals, and is NULL for anything else.
func (w write) amount(e *expr) number.Number {
	text, constant := w.literal(e)
	switch {
	case constant:
		return quantity(text)
	case e.Applies("neg"):
		if positive := w.sum(e.Args); !positive.IsNull() {
			return positive.Neg()
		}
	case e.Applies("+"), e.Calls("values", "value") && len(e.Args) == 1:
		return w.sum(e.Args)
	case e.Op == sqlsyntax.Case: // An ORM's bulk update has a value for each row. Take the first.
		_, results := e.Choice()
		return w.amount(results[0])
	case e.Op == sqlsyntax.Column: // of an upsert's new row
		return quantity(valueOf(w.inserted, e.Last()))
	}
	return number.Null
}

func (w write) sum(terms []*expr) number.Number {
	total := number.Zero
	for _, term := range terms {
		amount := w.amount(term)
		if amount.IsNull() {
			return amount
		}
		total = total.Add(amount)
	}
	return total
}

// isVersion reports whether an UPDATE pins the column and raises it, as with an app's own version column or a state.
func (w write) isVersion(as assignment) bool {
	return w.inserted == nil && pinsColumn(w.pins, as.column) &&
		(as.sign > 0 || as.sign == 0 && as.value.Cmp(quantity(valueOf(w.pins, as.column))) >= 0)
}

func valueOf(pins []pin, column string) string {
	p, _ := collect.First(pins, func(p pin) bool { return strings.EqualFold(p.column, column) })
	return p.value
}

var quantityText = regexp.MustCompile(`^-?(0|[1-9]\d{0,8})(\.\d{1,30})?$`)

// quantity returns NULL for what is no number, or is a code such as 007 or a Unix time.
func quantity(text string) number.Number {
	n, _ := number.Parse(quantityText.FindString(text))
	return n
}
