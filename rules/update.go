package rules

import (
	"cmp"
	"slices"

	"stockgate/internal/sqlsyntax"
)

// updating holds the clauses of an UPDATE that choose its rows.
type updating struct {
	with, tables sqlsyntax.Span
	// where is the condition alone, and tail the ORDER BY and LIMIT.
	where, tail sqlsyntax.Span
	limited     bool
	joined      bool
	conditions  conditions
	// guarded lists the columns that the WHERE mentions.
	guarded []cell
	// effect is what makes the clauses unsafe to evaluate twice.
	effect string
	merge  *merging
}

func (p *planner) planUpdate(span sqlsyntax.Span) {
	start := span.From + 1
	for p.Is(start, "low_priority", "ignore") {
		start++
	}
	set := p.Find(sqlsyntax.Span{From: start, To: span.To}, "set")
	u := &updating{with: p.with, tables: sqlsyntax.Span{From: start, To: set}}
	p.readSources(u.tables)
	if !slices.ContainsFunc(p.sources, func(s *source) bool { return s.table != nil }) {
		return
	}
	p.volatile = assignedVariables(p.Statement, span)
	rest := sqlsyntax.Span{From: set + 1, To: p.returning(span)}
	list := sqlsyntax.Span{From: rest.From, To: p.Find(rest, "where", "order", "limit")}
	u.tail = sqlsyntax.Span{From: p.Find(rest, "order", "limit"), To: rest.To}
	u.where = sqlsyntax.Span{From: min(list.To+1, u.tail.From), To: u.tail.From}
	u.limited, u.joined = p.Find(u.tail, "limit") < u.tail.To, len(p.sources) > 1
	u.conditions = p.conditions(u.where)
	for reference := range p.references(u.where) {
		if !slices.Contains(u.guarded, reference.cell) {
			u.guarded = append(u.guarded, reference.cell)
		}
	}
	for _, clause := range []sqlsyntax.Span{u.with, u.tables, u.where, u.tail} {
		u.effect = cmp.Or(u.effect, unrepeatable("its rows are chosen with", p.volatile.effect(p.Statement, clause)))
	}

	sets, ok := p.readAssignments(list)
	// FOR PORTION OF splits rows, and a semicolon hides a second statement.
	if !ok || p.Find(span, ";") < span.To || p.Is(p.Find(u.tables, "for")+1, "portion") {
		p.refuseUnreadable()
		return
	}
	w := &Write{update: u, sets: sets, ordered: !u.joined && !p.Dialect.Simultaneous}
	for _, s := range p.sources {
		if s.table != nil {
			p.addTargets(w, s)
		}
	}
	if rest.To == span.To && span.From == 0 && len(sets) == len(p.List(list)) {
		u.merge = p.planMerge(w)
	}
	p.finishWrite(w)
}

// returning finds a statement's RETURNING clause, or its end. What that clause
// gives the app of a protected column is a read whose row is not learned.
func (p *planner) returning(span sqlsyntax.Span) int {
	for i := range p.Outer(span) {
		if p.Dialect.MariaDB && p.Is(i, "returning") {
			p.markUnlearnable(sqlsyntax.Span{From: i + 1, To: span.To})
			return i
		}
	}
	return span.To
}

// rows is the end of a SELECT of the rows that the UPDATE matches.
func (u *updating) rows(also expr) expr {
	e := sqlf(" FROM %", tokens(u.tables))
	switch {
	case u.where.Len() > 0 && also != nil:
		e = append(e, sqlf(" WHERE (%) AND %", tokens(u.where), also)...)
	case u.where.Len() > 0:
		e = append(e, sqlf(" WHERE %", tokens(u.where))...)
	case also != nil:
		e = append(e, sqlf(" WHERE %", also)...)
	}
	if e = append(e, tokens(u.tail)...); !u.limited {
		e = append(e, probeLimit...)
	}
	return e
}

// ownCheck reports whether the WHERE pins the column or the rule's version.
func (u *updating) ownCheck(t *target, rule *compiled) bool {
	_, column := u.conditions.pin(t.at())
	_, version := u.conditions.pin(cell{t.src, rule.version})
	return column || version
}
