package rules

import (
	"slices"

	"stockgate/internal/sqlsyntax"
)

// largestValue bounds an assigned expression once the assignments before it are put into it.
const largestValue = 1 << 18

// Write is the plan of a statement that may change protected values.
type Write struct {
	targets []*target
	once    []*onceTarget

	// sets are the assignments to existing rows of protected tables: an UPDATE's or an upsert's.
	sets []assignment
	// ordered is set when an assignment sees those before it.
	ordered bool
	update  *updating
	insert  *insertion
}

type assignment struct {
	cell
	span  sqlsyntax.Span
	value expr
}

// target is a protected column that a statement, in one of its tables, may change or put out of bounds.
type target struct {
	*counter
	src *source
	// carrier is the first of sets that assigns the column or a bound's column, and
	// own is the one that assigns the column. Each is -1 if there is none.
	carrier, own int
	value        value
	// others has the assignments that could undo a change to another column.
	others []int
	// unsupported says why the assignments cannot be checked.
	unsupported string
	// refilters is set when the statement assigns a column of a rule's where,
	// and coverageUnknown when the value cannot be worked out beforehand.
	refilters, coverageUnknown bool
	// rekeys is set when the primary key is assigned ahead of the column, to a value that can be worked out.
	rekeys bool
}

func (t *target) at() cell { return cell{t.src, t.column} }

// involves reports whether assigning a column can put the counter out of bounds.
func (c *counter) involves(column *Column) bool {
	return column == c.column || slices.ContainsFunc(c.rules, func(r *compiled) bool { return r.min.uses(column) || r.max.uses(column) })
}

// needs reports whether the counter's checks read a column.
func (c *counter) needs(column *Column) bool { return c.involves(column) || c.filtersOn(column) }

func (c *counter) filtersOn(column *Column) bool {
	return slices.ContainsFunc(c.rules, func(r *compiled) bool { return r.where.uses(column) })
}

func (c *counter) strictest() (rule *Rule) {
	for _, r := range c.rules {
		rule = stricter(rule, r.Rule)
	}
	return rule
}

// Rule returns a rule that the statement falls under, an enforced one if there is any.
func (w *Write) Rule() (rule *Rule) {
	for _, t := range w.targets {
		rule = stricter(rule, t.strictest())
	}
	for _, o := range w.once {
		rule = stricter(rule, o.Rule)
	}
	return rule
}

// IsUpdate reports whether the statement is an UPDATE, whose reply counts the rows that it matched.
func (w *Write) IsUpdate() bool { return w.update != nil }

// readAssignments collects the assignments to protected tables. It reports false if the list is not one.
func (p *planner) readAssignments(list sqlsyntax.Span) (sets []assignment, ok bool) {
	items := p.List(list)
	if len(items) > mostColumns {
		return nil, false
	}
	for _, item := range items {
		if p.Is(item.From, ".") {
			item.From++
		}
		names, next := p.dotted(item.From)
		if !p.IsName(item.From) || !p.Is(next, "=", ":=") || len(names) > 1 && p.sourceNamed(names[:len(names)-1]) == nil {
			return nil, false
		}
		if at, found := p.resolve(names); found {
			span := p.unreported(sqlsyntax.Span{From: next + 1, To: item.To}, at)
			sets = append(sets, assignment{at, span, assigned(p.Statement, span, at.column, p.expr(span))})
		}
	}
	return sets, true
}

// unreported returns the argument of qty = LAST_INSERT_ID(qty - 1), with which
// an app learns the new value. The checks then go inside the call, which runs
// once. It passes on only whole numbers from 0 up, so the rules must ask for those.
func (p *planner) unreported(value sqlsyntax.Span, at cell) sqlsyntax.Span {
	call := p.Bare(value)
	if !p.Is(call.From, "last_insert_id") || p.Next(call.From+1) != call.To || call.Len() <= 3 || at.column.Kind != Integer {
		return value
	}
	negative := func(r *compiled) bool { return r.limits.min.IsNull() || r.limits.min.Sign() < 0 }
	for _, c := range at.of.table.counters {
		if c.column == at.column && !slices.ContainsFunc(c.rules, negative) {
			return p.Inside(call.From + 1)
		}
	}
	return value
}

// assigned respells the two values whose meaning would change inside an expression.
func assigned(st *sqlsyntax.Statement, span sqlsyntax.Span, column *Column, value expr) expr {
	switch span = st.Bare(span); {
	case span.Len() != 1:
	case st.Is(span.From, "default"):
		return column.defaultValue()
	case st.Kind(span.From) != sqlsyntax.Bits:
	case column.holdsNumbers():
		return sqlf("(% + 0)", value) // 0x04 is a string unless it is used as a number
	}
	return value
}

func (c *Column) defaultValue() expr {
	if c.Default == "" {
		return text("NULL")
	}
	return text(c.Default)
}

// addTargets finds what the write's assignments mean for the rules of one of its tables.
func (p *planner) addTargets(w *Write, s *source) {
	for _, c := range s.table.counters {
		t := p.target(w, s, c)
		if t.carrier >= 0 || w.insert != nil && (w.insert.replace || slices.ContainsFunc(w.insert.columns, c.involves)) {
			w.targets = append(w.targets, t)
		}
	}
	for _, rule := range s.table.once {
		o := &onceTarget{compiled: rule, src: s}
		if o.moves = w.firstSet(s, rule.keyed) >= 0; o.moves {
			o.unsupported = p.uncheckable(w, s, rule.keyed)
		}
		if o.moves || w.insert != nil {
			w.once = append(w.once, o)
		}
	}
}

func (p *planner) target(w *Write, s *source, c *counter) *target {
	t := &target{counter: c, src: s, carrier: w.firstSet(s, c.involves)}
	t.own = w.firstSet(s, func(column *Column) bool { return column == c.column })
	if t.carrier < 0 {
		return t
	}
	t.unsupported = p.uncheckable(w, s, c.needs)
	t.refilters = w.firstSet(s, c.filtersOn) >= 0
	t.coverageUnknown = t.refilters && p.uncheckable(w, s, c.filtersOn) != ""
	if t.own < 0 {
		return t
	}
	if span := w.sets[t.own].span; p.tooIntricate(span) {
		t.unsupported = "the value nests too deeply for its length"
	} else {
		t.value = p.analyse(span, t.at())
	}
	t.others = p.otherSets(w, s)
	inKey := func(column *Column) bool { return slices.Contains(s.table.primary, column) }
	first := w.firstSet(s, inKey)
	t.rekeys = first >= 0 && first < t.own && p.uncheckable(w, s, inKey) == ""
	return t
}

// firstSet returns the index of the first assignment to a wanted column of s, or -1.
func (w *Write) firstSet(s *source, wanted func(*Column) bool) int {
	return slices.IndexFunc(w.sets, func(a assignment) bool { return a.of == s && wanted(a.column) })
}

// uncheckable says why the final values of the needed columns cannot be worked
// out from the row as it is before the statement. It returns "" if they can.
func (p *planner) uncheckable(w *Write, s *source, needed func(*Column) bool) string {
	effects, sizes := map[cell]string{}, map[cell]int{}
	for _, a := range w.sets {
		effect, size := unrepeatable("the value uses", p.volatile.effect(p.Statement, a.span)), a.span.Len()
		if p.subqueryNames(a.span, sizes) {
			effect = "a subquery in the value may read a column that the statement has just assigned"
		}
		for _, part := range a.value {
			earlier, isAssigned := sizes[part.cell]
			if part.kind != columnPart || !isAssigned {
				continue
			}
			switch size = min(size+earlier, largestValue); {
			case effects[part.cell] != "":
				effect = effects[part.cell]
			case !w.ordered:
				effect = "the value depends on the order of the assignments, which this statement leaves open"
			case size == largestValue:
				effect = "the assignments build on each other too deeply"
			}
		}
		if _, again := sizes[a.cell]; again {
			effect = a.column.Name + " is assigned twice"
		}
		if effect != "" && a.of == s && needed(a.column) {
			return effect
		}
		effects[a.cell], sizes[a.cell] = effect, size
	}
	return ""
}

// subqueryNames reports whether a subquery in span names one of the columns by its table.
func (p *planner) subqueryNames(span sqlsyntax.Span, columns map[cell]int) bool {
	for i, until := span.From, 0; i < span.To; i++ {
		if p.IsSubquery(i) {
			until = max(until, p.Next(i))
		} else if i < until {
			at, next := p.columnAt(i)
			if _, found := columns[at]; found && next > i+1 {
				return true
			}
		}
	}
	return false
}

// after gives the values that columns have once sets have run, in terms of
// the row as it is before them.
func (w *Write) after(sets []assignment) view {
	return func(at cell) expr {
		for i, a := range slices.Backward(sets) {
			if a.cell == at && w.ordered {
				return a.value.with(w.after(sets[:i]))
			} else if a.cell == at {
				return a.value
			}
		}
		return nil
	}
}

func (p *planner) finishWrite(w *Write) {
	if len(w.targets)+len(w.once) > 0 && p.plan.Refusal == nil {
		p.plan.Write = w
	}
}

// refuseUnreadable refuses a write to the planner's protected tables whose form is not known.
func (p *planner) refuseUnreadable() {
	const cause = "the statement may write it, and its form is not understood"
	for _, s := range p.sources {
		if s.table == nil {
			continue
		}
		for _, c := range s.table.counters {
			p.refuse(c.strictest(), cause)
		}
		for _, rule := range s.table.once {
			p.refuse(rule.Rule, cause)
		}
	}
}
