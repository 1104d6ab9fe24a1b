package rules

import (
	"slices"

	"stockgate/internal/sqlsyntax"
)

// value is the analysis of what is assigned to a protected column.
type value struct {
	// absolute is the condition, on the row, that the branch taken ignores the
	// column's current value. It is nil when no branch does.
	absolute expr
	// computed is set when an absolute branch depends on other columns, or is chosen by this one.
	computed bool
	// uniform is set when every row gets the same value.
	uniform bool
	// inside is the value without its clamps; nil if it has none.
	inside expr
	// plain is set for a constant, or with relative for the column plus or minus one.
	plain    bool
	relative bool
	amount   constant
}

// tooIntricate keeps analyse, which reads a token once for each level that it
// is nested in, to a time in step with the value's length.
func (p *planner) tooIntricate(span sqlsyntax.Span) bool {
	const allowance, levelsPerToken = 1 << 18, 8
	work := 0
	for i := span.From; i < span.To; i++ {
		if !p.Is(i, "(") || p.Kind(i-1) == sqlsyntax.Word { // bare parentheses are not read again
			work += p.Next(i) - i - 1
		}
	}
	return work > allowance+levelsPerToken*span.Len()
}

func (p *planner) analyse(span sqlsyntax.Span, at cell) value {
	v := value{uniform: p.isConstant(span)}
	if absolute, some := p.absolute(span, at, &v); some {
		v.absolute = absolute
	}
	if inside, clamped := p.unclamp(span, at); clamped {
		v.inside = inside
	}
	if v.amount, v.plain = constantAt(p.Statement, span); v.plain {
		return v
	}
	span = p.Bare(span)
	operator := p.Find(span, "+", "-")
	if column, ok := p.isColumn(sqlsyntax.Span{From: span.From, To: operator}); ok && column == at && operator < span.To {
		v.amount, v.plain = constantAt(p.Statement, sqlsyntax.Span{From: operator + 1, To: span.To})
		v.amount.negated = v.amount.negated != p.Is(operator, "-")
		v.relative = true
	}
	return v
}

// choice is a CASE, IF, IFNULL or COALESCE.
type choice struct {
	// subject is what a simple CASE compares. A COALESCE has no tests.
	subject  sqlsyntax.Span
	tests    []sqlsyntax.Span
	branches []sqlsyntax.Span
}

// choiceAt recognises a choice that starts at i, and returns the index after it.
func (p *planner) choiceAt(i int) (c choice, next int) {
	switch {
	case p.Is(i, "if", "ifnull", "coalesce", "nvl") && p.Is(i+1, "("):
		c.branches = p.List(p.Inside(i + 1))
		if p.Is(i, "if") && len(c.branches) > 0 {
			c.tests, c.branches = c.branches[:1], c.branches[1:]
		}
		next = p.Next(i + 1)
	case p.Is(i, "case"):
		rest := p.Inside(i)
		upTo := func(words ...string) sqlsyntax.Span {
			taken := sqlsyntax.Span{From: rest.From, To: p.Find(rest, words...)}
			rest.From = taken.To + 1
			return taken
		}
		for c.subject = upTo("when"); rest.From < rest.To; {
			if p.Is(rest.From-1, "when") {
				c.tests = append(c.tests, upTo("then"))
			}
			c.branches = append(c.branches, upTo("when", "else"))
		}
		next = p.Next(i)
	}
	if len(c.branches) == 0 || len(c.branches) < len(c.tests) {
		return choice{}, i
	}
	return c, next
}

// pick is the expression that takes results[i] where the choice takes branch i.
func (p *planner) pick(c choice, results []expr, otherwise expr) expr {
	e := sqlf("CASE %", p.expr(c.subject))
	for i, result := range results {
		switch {
		case i < len(c.tests):
			e = append(e, sqlf(" WHEN % THEN %", p.expr(c.tests[i]), result)...)
		case i < len(results)-1 || i == 0:
			e = append(e, sqlf(" WHEN (%) IS NOT NULL THEN %", p.expr(c.branches[i]), result)...)
		default:
			otherwise = result
		}
	}
	return append(e, sqlf(" ELSE % END", otherwise)...)
}

// testsColumn reports whether the column's current value decides which branch is taken.
func (p *planner) testsColumn(c choice, at cell) bool {
	mentions := func(span sqlsyntax.Span) bool { return p.mentions(span, at) }
	return mentions(c.subject) || slices.ContainsFunc(c.tests, mentions)
}

// checksItself reports whether a choice that tests the column is safe from a
// stale read: it moves the column, or it is a compare-and-set.
func (p *planner) checksItself(c choice, at cell) bool {
	moves := func(branch sqlsyntax.Span) bool { return p.mentions(branch, at) && !p.isBare(branch, at) }
	loose := func(test sqlsyntax.Span) bool {
		_, pinned := p.conditions(test).pin(at)
		return !pinned
	}
	return p.isBare(c.subject, at) || slices.ContainsFunc(c.branches, moves) || !slices.ContainsFunc(c.tests, loose)
}

func (p *planner) absolute(span sqlsyntax.Span, at cell, v *value) (condition expr, some bool) {
	span = p.Bare(span)
	c, next := p.choiceAt(span.From)
	if next != span.To || next == span.From {
		if p.mentions(span, at) {
			return p.absoluteWithin(span, at, v)
		}
		v.computed = v.computed || !p.isConstant(span)
		return text("TRUE"), true
	}
	if p.testsColumn(c, at) {
		if p.checksItself(c, at) {
			return text("FALSE"), false
		}
		v.computed = true // IF(qty > 0, 9, qty) means 9 only while the row holds the base
	}
	results := make([]expr, len(c.branches))
	for i, branch := range c.branches {
		var absolute bool
		results[i], absolute = p.absolute(branch, at, v)
		some = some || absolute
	}
	noElse := len(c.tests) == len(c.branches) // which assigns NULL
	return p.pick(c, results, text("TRUE")), some || noElse
}

// absoluteWithin judges an expression around choices, such as GREATEST(CASE id
// WHEN 1 THEN 9 ELSE qty END, 0). It ignores the column where all of them do.
func (p *planner) absoluteWithin(span sqlsyntax.Span, at cell, v *value) (condition expr, some bool) {
	var conditions []expr
	from := span.From
	for i := from; i < span.To; i++ {
		if p.IsSubquery(i) {
			i = p.Next(i) - 1
			continue
		}
		c, next := p.choiceAt(i)
		if next == i || !p.mentions(sqlsyntax.Span{From: i, To: next}, at) {
			i = max(i, next-1)
			continue
		}
		defaults := len(c.tests) == 0 && p.mentions(c.branches[0], at) // COALESCE(qty, 0)
		if defaults || p.testsColumn(c, at) || p.mentions(sqlsyntax.Span{From: from, To: i}, at) {
			return text("FALSE"), false
		}
		if condition, some = p.absolute(sqlsyntax.Span{From: i, To: next}, at, v); !some {
			return condition, false
		}
		conditions, from, i = append(conditions, condition), next, next-1
	}
	if conditions == nil || p.mentions(sqlsyntax.Span{From: from, To: span.To}, at) {
		return text("FALSE"), false
	}
	v.computed = true
	return sqlf("(%)", join(" AND ", conditions)), true
}

// unclamp returns span as it would be without the clamps around the column.
func (p *planner) unclamp(span sqlsyntax.Span, at cell) (e expr, clamped bool) {
	from := span.From
	for i := from; i < span.To; {
		inside, next := p.clampAt(i, at)
		switch {
		case inside != nil:
			e = append(append(e, p.expr(sqlsyntax.Span{From: from, To: i})...), sqlf(" (%) ", inside)...)
			from, i, clamped = next, next, true
		case p.IsSubquery(i):
			i = p.Next(i)
		default:
			i++
		}
	}
	return append(e, p.expr(sqlsyntax.Span{From: from, To: span.To})...), clamped
}

// clampAt recognises a clamp on the result, such as GREATEST(qty - 1, 0) and
// IF(qty > 0, qty - 1, 0), on the amount, as in qty - LEAST(qty, 1), or on the
// column, as in GREATEST(qty, 1) - 1. Inside is what it gives while stock is ample.
func (p *planner) clampAt(i int, at cell) (inside expr, next int) {
	options, next := p.clampOptions(i, at)
	fixed := slices.IndexFunc(options, func(span sqlsyntax.Span) bool { return !p.mentions(span, at) })
	moving := slices.DeleteFunc(slices.Clone(options), func(span sqlsyntax.Span) bool { return !p.mentions(span, at) })
	computed := slices.IndexFunc(moving, func(span sqlsyntax.Span) bool { return !p.isBare(span, at) })
	extreme := p.Is(i, "greatest", "least")
	var chosen sqlsyntax.Span
	switch {
	case fixed < 0 || len(moving) == 0 || extreme && len(moving) > 1:
		return nil, i
	case len(options) == 2 && p.Is(i-1, "-", "+") && p.endsOperand(i-2, at):
		chosen = options[fixed]
	case computed >= 0:
		chosen = moving[computed]
	case extreme || p.Is(next, "-", "+"):
		chosen = moving[0]
	default:
		return nil, i
	}
	inside, _ = p.unclamp(chosen, at)
	return inside, next
}

// clampOptions returns what a call or CASE at i chooses among by the column's value.
func (p *planner) clampOptions(i int, at cell) (options []sqlsyntax.Span, next int) {
	if p.Is(i, "greatest", "least") && p.Is(i+1, "(") {
		return p.List(p.Inside(i + 1)), p.Next(i + 1)
	}
	if c, next := p.choiceAt(i); p.testsColumn(c, at) {
		return c.branches, next
	}
	return nil, i
}

func (p *planner) isBare(span sqlsyntax.Span, at cell) bool {
	column, ok := p.isColumn(span)
	return ok && column == at
}

// endsOperand reports whether the column, or a short call on it such as
// COALESCE(qty, 0), ends at token last.
func (p *planner) endsOperand(last int, at cell) bool {
	const longest = 16
	for from := last; from >= 0 && from > last-longest; from-- {
		span := sqlsyntax.Span{From: from, To: last + 1}
		if p.isBare(span, at) || p.Is(from, "(") && p.Next(from) == span.To && p.mentions(span, at) {
			return true
		}
	}
	return false
}
