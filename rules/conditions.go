package rules

import (
	"slices"

	"stockgate/internal/sqlsyntax"
)

// condition compares a column of a protected table with a value that does not depend on the row.
type condition struct {
	cell
	// operator is =, <, <=, > or >=, with the column on its left.
	operator string
	value    sqlsyntax.Span
	// constant is the value if that is just one literal or parameter.
	constant   constant
	isConstant bool
}

// conditions are the comparisons that every row of a WHERE must meet.
type conditions struct {
	list []condition
	// complete is set when the WHERE asks nothing else.
	complete bool
}

var mirrored = map[string]string{"=": "=", "<": ">", "<=": ">=", ">": "<", ">=": "<="}

func (p *planner) conditions(where sqlsyntax.Span) conditions {
	found := conditions{complete: true}
	for _, term := range p.conjuncts(where) {
		if c, ok := p.condition(term); ok {
			c.constant, c.isConstant = constantAt(p.Statement, c.value)
			found.list = append(found.list, c)
		} else {
			found.complete = false
		}
	}
	return found
}

func (p *planner) conjuncts(span sqlsyntax.Span) []sqlsyntax.Span {
	if span = p.Bare(span); span.Len() <= 0 {
		return nil
	}
	if p.Find(span, "or", "xor", "||", ":=") < span.To {
		return []sqlsyntax.Span{span}
	}
	var terms []sqlsyntax.Span
	from, betweens := span.From, 0
	for i := range p.Outer(span) {
		switch {
		case p.Is(i, "between"):
			betweens++
		case p.Is(i, "and") && betweens > 0:
			betweens--
		case p.Is(i, "and", "&&"):
			terms, from = append(terms, p.conjuncts(sqlsyntax.Span{From: from, To: i})...), i+1
		}
	}
	if from == span.From {
		return []sqlsyntax.Span{span}
	}
	return append(terms, p.conjuncts(sqlsyntax.Span{From: from, To: span.To})...)
}

var comparisons = []string{"=", "<=>", "<", "<=", ">", ">=", "in", "is", "<>", "!=", "not", "like", "between"}

func (p *planner) condition(term sqlsyntax.Span) (condition, bool) {
	at := p.Find(term, comparisons...)
	left, right := sqlsyntax.Span{From: term.From, To: at}, sqlsyntax.Span{From: at + 1, To: term.To}
	operator := lowerText(p.Statement, at)
	switch {
	case right.Len() <= 0 || p.Find(right, comparisons...) < right.To:
		return condition{}, false
	case operator == "in" && p.Next(right.From) == right.To && len(p.List(p.Inside(right.From))) == 1,
		operator == "is" && p.Is(right.From, "null"), operator == "<=>":
		operator = "="
	case mirrored[operator] == "":
		return condition{}, false
	}
	if column, ok := p.isColumn(left); ok && p.isConstant(right) {
		return condition{cell: column, operator: operator, value: right}, true
	}
	column, ok := p.isColumn(right)
	return condition{cell: column, operator: mirrored[operator], value: left}, ok && p.isConstant(left)
}

// pin finds the condition that holds a column to one value.
func (cs conditions) pin(at cell) (condition, bool) {
	i := slices.IndexFunc(cs.list, func(c condition) bool { return c.cell == at && c.operator == "=" })
	if i < 0 {
		return condition{}, false
	}
	return cs.list[i], true
}

// word returns the text that the condition holds a text column to, in the form of Call.word.
func (c condition) word(call *Call) (string, bool) {
	if c.operator != "=" || !c.isConstant || c.column.Kind != Text {
		return "", false
	}
	return call.word(c.constant)
}

// exclude reports whether the conditions keep every row of s outside all the rules.
func (cs conditions) exclude(s *source, rules []*compiled, call *Call) bool {
	word := func(column *Column) (string, bool) {
		c, _ := cs.pin(cell{s, column})
		return c.word(call)
	}
	return !slices.ContainsFunc(rules, func(rule *compiled) bool { return !rule.excludes(word) })
}

// key returns the primary key that the conditions pin, if it can be known
// without the database. That is so for integers only: text has many spellings.
func (cs conditions) key(s *source, call *Call) (Key, bool) {
	values := make([]string, len(s.table.primary))
	for i, column := range s.table.primary {
		c, pinned := cs.pin(cell{s, column})
		if !pinned || !c.isConstant || column.Kind != Integer {
			return "", false
		}
		n, ok := call.number(c.constant)
		if !ok || n.Scale() > 0 {
			return "", false
		}
		values[i] = n.String()
	}
	return NewKey(values...), len(values) > 0
}

// unique reports whether the conditions pin a unique index of s in a way that
// lets the server use it, and so leave at most one row.
func (cs conditions) unique(s *source, call *Call) bool {
	loose := func(name string) bool {
		column := s.table.Column(name)
		c, pinned := cs.pin(cell{s, column})
		if !pinned || !c.isConstant {
			return true
		}
		content, isString := call.spelled(c.constant.token)
		return content == nil || column.Kind == Text && !isString // '1' and '01' both equal 1
	}
	return slices.ContainsFunc(s.table.Indexes, func(index Index) bool {
		return index.Unique && !slices.ContainsFunc(index.Columns, loose)
	})
}
