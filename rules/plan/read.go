package plan

import (
	"slices"

	"stockgate/internal/sqlsyntax"
	"stockgate/rules/schema"
)

// Read is the plan of a SELECT that returns protected values, or looks at one group of a total.
type Read struct {
	Query *sqlsyntax.Query
	// Start is the query's first token, which follows any SET STATEMENT … FOR.
	Start      int
	Targets    []*ReadTarget
	Totals     []*TotalTarget
	Conditions Conditions
	Joined     bool
	// Repeatable is set when the statement can run twice with no harm.
	Repeatable bool
	// Shareable is set when it gives the same on any connection with the same settings, and does nothing else.
	Shareable bool
	// OwnLock marks the app's own locking read, and Impatient one that must not wait.
	OwnLock, Impatient bool
	// ByKey is set when the WHERE pins a unique key of each target's table.
	ByKey bool
	// Derived is set when a value comes through a derived table or a view, which an added FOR UPDATE may not reach.
	Derived bool
}

// ReadTarget is a protected column that the read returns from one of its tables.
type ReadTarget struct {
	*schema.Counter
	Source *Source
	// Listed is set when the select list has the column itself, and KeyListed when it has the primary key.
	Listed, KeyListed bool
	// OneRow is set when the WHERE pins the primary key.
	OneRow bool
	// Packed is set when an aggregate may show the values of several rows.
	Packed bool
}

func (sc *scope) planSelect(tree *sqlsyntax.Tree) {
	q := tree.Query
	switch {
	case q.ToFile:
		return
	case q.Parts != nil || q.Items == nil || tree.Opaque:
		sc.hidden.addAll(sc.relation(q, nil).all, true)
		return
	}
	sc.open(q)
	sc.perRow = false // the result will tell
	returned, listed := exposure{}, map[Cell]bool{}
	for _, item := range q.Items {
		sc.expose(item.Expr, true, returned)
		if at, plain := sc.cell(item.Expr); plain {
			listed[at] = true
		}
		for _, s := range sc.candidates(item.Path) {
			if item.Op == sqlsyntax.Star {
				listed[Cell{Of: s}] = true
			}
		}
	}
	q.Where.Walk(func(e *sqlsyntax.Expr) bool {
		if e.Applies(":=") {
			sc.expose(e, true, returned)
		}
		return !e.Applies(":=")
	})
	r := &Read{Query: q, Start: tree.From, Conditions: sc.conditions(q.Where), Joined: len(sc.sources) > 1, OwnLock: q.Locking, Impatient: q.Impatient}
	// SELECT … INTO may overwrite a variable that it reads.
	overwritten := map[string]bool{}
	for _, variable := range q.Targets {
		overwritten[variable.Name] = true
	}
	r.Repeatable = q.Expr().SideEffect(overwritten) == ""
	for _, s := range sc.sources {
		if s.Table != nil {
			r.addTargets(s, returned, func(column *schema.Column) bool {
				return listed[Cell{s, column}] || listed[Cell{Of: s}] && !column.Invisible
			})
		}
	}
	r.ByKey = !slices.ContainsFunc(r.Targets, func(t *ReadTarget) bool { return !t.OneRow && !r.Conditions.PinsUnique(t.Source, nil) })
	r.Shareable = r.Repeatable && !r.OwnLock && !r.Derived && q.Targets == nil && !q.Positional && tree.From == 0 &&
		q.Expr().Find(func(e *sqlsyntax.Expr) bool {
			return ofSession(e) || e.Query != nil && e.Query.Locking || sc.namesOtherTables(e)
		}) == nil
	if sc.hidden.addAll(returned, true); len(r.Targets)+len(r.Totals) > 0 {
		sc.plan.Read = r
	}
}

// namesOtherTables reports whether a query has a table that is not a protected one. That may be a view of the session's values, or a temporary table that a routine has made.
func (p *planner) namesOtherTables(e *sqlsyntax.Expr) bool {
	return e.Query != nil && slices.ContainsFunc(e.Query.Tables, func(t *sqlsyntax.Table) bool {
		name := p.nameOf(t)
		return t.Rows == nil && (p.set.tables[name] == nil || p.set.views[name] != nil)
	})
}

// addTargets takes the columns of a source out of returned, if their rows can be learnt.
func (r *Read) addTargets(s *Source, returned exposure, lists func(*schema.Column) bool) {
	primary := s.Table.Primary
	for _, c := range s.Table.Counters {
		shown, found := returned[origin{s, c}]
		t := &ReadTarget{Counter: c, Source: s, Listed: lists(c.Column), OneRow: r.Conditions.Pins(s, primary, nil), Packed: shown && r.Query.Grouped,
			KeyListed: !slices.ContainsFunc(primary, func(column *schema.Column) bool { return !lists(column) })}
		// A key added under DISTINCT would split rows that the app expects merged.
		if !found || len(primary) == 0 || r.Query.Distinct && !t.OneRow && (!t.KeyListed || r.Query.Grouped) {
			continue
		}
		delete(returned, origin{s, c})
		if r.Targets = append(r.Targets, t); s.relation != nil {
			r.Derived, r.Impatient = true, r.Impatient || s.relation.impatient
			r.OwnLock = s.relation.locking || s.relation.isView && r.OwnLock
		}
	}
	for _, rule := range s.Table.Totals {
		if rule.TakesTurns() && s.Table == rule.Lines && (rule.OncePer || r.Query.Grouped) && r.Conditions.Pins(s, rule.Key, func(c Condition) bool { return c.IsConstant }) {
			r.Totals = append(r.Totals, &TotalTarget{Rule: rule, Source: s})
		}
	}
}
