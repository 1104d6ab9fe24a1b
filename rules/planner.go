package rules

import "stockgate/internal/sqlsyntax"

// The servers take no more than this, so a longer list need not be read.
const (
	mostTables  = 64
	mostColumns = 4096
)

// planner makes the plan for one statement. It looks at no literal's value,
// since the plan serves every statement of the shape.
type planner struct {
	*sqlsyntax.Statement
	set    *Set
	schema string
	plan   *Plan

	// with is the WITH clause that the statement starts with, if any.
	with    sqlsyntax.Span
	common  []string // the names of its common tables
	sources []*source
	insert  *insertion
	// volatile has the variables that a write assigns as it runs.
	volatile variables
}

func (p *planner) statement(span sqlsyntax.Span) {
	for p.Is(span.From, "set") && p.Is(span.From+1, "statement") {
		span.From = p.Find(span, "for") + 1
	}
	whole := span
	if p.Is(span.From, "with") {
		p.with = sqlsyntax.Span{From: span.From, To: p.Find(span, "select", "update", "delete")}
		p.readCommonTables()
		span.From = p.with.To
	}
	switch first := span.From; {
	case p.Is(first, "select"):
		p.planSelect(span)
		p.hiddenReads(p.with)
	case p.Is(first, "update"):
		p.planUpdate(span)
	case p.Is(first, "insert", "replace"):
		p.planInsert(span)
	case p.Is(first, "load") && p.Is(first+1, "data", "xml"):
		p.planLoad(span)
	case p.Is(first, "(", "set", "do", "table", "values", "call", "handler") || span.Len() == 0:
		p.hiddenReads(whole)
	case p.Is(first, "analyze") || p.Is(first, "explain", "describe", "desc") && p.Is(first+1, "analyze"):
		p.refuseWritesWithin(span, "ANALYZE runs the write and hides its result")
	case sqlsyntax.Classify(p.Source(span), p.Dialect) == sqlsyntax.Call:
		p.refuseWritesWithin(span, "the write is inside a compound statement; send it on its own")
		p.hiddenReads(span)
	}
}

func (p *planner) readCommonTables() {
	list := sqlsyntax.Span{From: p.with.From + 1, To: p.with.To}
	if p.Is(list.From, "recursive") {
		list.From++
	}
	for _, item := range p.List(list) {
		p.common = append(p.common, p.Name(item.From))
	}
}

// refuseWritesWithin refuses a statement that runs others, if one of them is a protected write.
func (p *planner) refuseWritesWithin(span sqlsyntax.Span, cause string) {
	for i := span.From; i < span.To; i++ {
		if p.Is(i, "execute") {
			for r := range p.set.rules {
				p.refuse(&p.set.rules[r], "a compound statement runs SQL that cannot be seen; send that on its own")
			}
		}
		if !p.startsWrite(i) {
			continue
		}
		inner := &planner{Statement: p.Statement, set: p.set, schema: p.schema, plan: &Plan{}}
		end := p.Find(sqlsyntax.Span{From: i, To: span.To}, ";")
		inner.statement(sqlsyntax.Span{From: i, To: end})
		if inner.plan.Refusal != nil {
			p.refuse(inner.plan.Refusal.Rule, cause)
		}
		if inner.plan.Write != nil {
			p.refuse(inner.plan.Write.Rule(), cause)
		}
		i = end
	}
}

// startsWrite tells a write from the functions and clauses that share its first word.
func (p *planner) startsWrite(i int) bool {
	if p.Is(i, "set") {
		return p.Is(i+1, "statement")
	}
	return (p.Is(i, "update") || p.Is(i, "insert", "replace", "load") && !p.Is(i+1, "(")) && !p.Is(i-1, "for", "key", "on", "or")
}

func (p *planner) refuse(rule *Rule, cause string) {
	if p.plan.Refusal == nil || stricter(p.plan.Refusal.Rule, rule) != p.plan.Refusal.Rule {
		p.plan.Refusal = &Refusal{Rule: rule, Reason: Unsupported, Cause: cause}
	}
	p.plan.Write = nil
}
