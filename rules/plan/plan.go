// Package plan says what a statement does to protected tables. It walks the statement's tree and looks at
// no literal's value, so one plan serves every statement of a shape.
package plan

import (
	"cmp"
	"slices"
	"strings"

	"stockgate/internal/sqlsyntax"
	"stockgate/rules"
	"stockgate/rules/schema"
)

// Plan has at most one of Read, Write and Refusal; none, if the statement passes as it is.
type Plan struct {
	Read    *Read
	Write   *Write
	Refusal *rules.Refusal
	// Removal is set for a DELETE of rows that have protected columns.
	Removal *Removal
	// Hidden has the protected values that the statement returns in a way that hides their rows.
	Hidden []rules.HiddenRead
	hidden exposure
	// NeedsSchema is set when the plan could be wrong, and not merely fail, if the schema has changed since the Set was made.
	NeedsSchema bool
	// OnlyProtected is set for a SELECT or an UPDATE that names no table but protected ones, whose changes the proxy follows.
	OnlyProtected bool
}

// Set is the rules as they apply to one state of the schema. It is safe for concurrent use.
type Set struct {
	Server schema.Server
	// Names maps the lower-case name of each protected table, and of each view or routine that reaches one, to a rule on it.
	Names map[string]*rules.Rule

	// tables has nil for a table that does not exist.
	tables   map[rules.TableName]*schema.Protected
	views    map[rules.TableName]func() *relation
	routines map[rules.TableName]func() *Plan
	// anyRule is an enforced rule, if there is one.
	anyRule *rules.Rule
}

// NewSet binds rules to the catalog.
func NewSet(all []rules.Rule, catalog *schema.Catalog) *Set {
	s := &Set{Server: catalog.Server, Names: map[string]*rules.Rule{}, tables: map[rules.TableName]*schema.Protected{}}
	for _, name := range schema.TablesOf(all) {
		if s.tables[s.Server.Fold(name)] = nil; catalog.Tables[name] != nil {
			s.tables[s.Server.Fold(name)] = schema.Protect(catalog.Tables[name])
		}
	}
	for i := range all {
		rule := &all[i]
		join, _ := schema.JoinOf(rule) // a rule with a bad one does not load
		if s.anyRule = rules.Stricter(s.anyRule, rule); s.Table(rule.Table) != nil {
			s.Table(rule.Table).Bind(rule, s.Table(join.Table))
		}
		for _, name := range schema.TablesOf(all[i : i+1]) {
			s.watch(name, rule)
			for _, renamed := range catalog.Renamed[name] {
				if heir := s.Server.Fold(renamed.Name); s.tables[heir] == nil {
					s.tables[heir] = &schema.Protected{Table: renamed, Unfit: rule}
					s.watch(heir, rule)
				}
			}
		}
	}
	s.addStored(catalog)
	return s
}

func (s *Set) watch(name rules.TableName, rule *rules.Rule) {
	lower := strings.ToLower(name.Name)
	s.Names[lower] = rules.Stricter(s.Names[lower], rule)
}

// Table returns a protected table, or nil.
func (s *Set) Table(name rules.TableName) *schema.Protected { return s.tables[s.Server.Fold(name)] }

// Plan says what a statement does, with database as the default one.
func (s *Set) Plan(st *sqlsyntax.Statement, tree *sqlsyntax.Tree, database string) *Plan {
	p := &planner{Statement: st, set: s, database: database, hidden: exposure{}}
	p.plan = &Plan{hidden: p.hidden}
	p.statement(tree)
	if tree.Form == sqlsyntax.Selection || tree.Form == sqlsyntax.Update {
		p.plan.OnlyProtected = tree.Expr().Find(p.namesOtherTables) == nil
	}
	for from, shown := range p.hidden {
		if read := (rules.HiddenRead{Rule: from.counter.Strictest, Likely: shown}); !slices.Contains(p.plan.Hidden, read) {
			p.plan.Hidden = append(p.plan.Hidden, read)
		}
	}
	if p.plan.Refusal != nil {
		p.plan.Read, p.plan.Write, p.plan.Removal = nil, nil, nil
	}
	return p.plan
}

// planner makes the plan for one statement.
type planner struct {
	*sqlsyntax.Statement
	set      *Set
	database string
	plan     *Plan
	hidden   exposure
	// volatile has the variables that a write assigns as it runs.
	volatile map[string]bool
}

func (p *planner) statement(tree *sqlsyntax.Tree) {
	top := &scope{planner: p}
	p.refuseWritingRoutines(tree)
	switch tree.Form {
	case sqlsyntax.Selection:
		top.planSelect(tree)
	case sqlsyntax.Update:
		top.planUpdate(tree)
	case sqlsyntax.Delete:
		top.planDelete(tree)
	case sqlsyntax.Insert:
		top.planInsert(tree)
	case sqlsyntax.Block:
		p.planBlock(tree)
	case sqlsyntax.Other:
	}
	if w := p.plan.Write; w != nil && w.Totals != nil {
		if w.Returns = tree.Returning != nil; readsOtherRows(w, tree) {
			w.Reads = tree.Expr()
		}
	}
	for _, e := range tree.Exprs {
		top.expose(e, true, p.hidden)
	}
	for _, item := range tree.Returning {
		top.expose(item.Expr, true, p.hidden)
	}
}

func readsOtherRows(w *Write, tree *sqlsyntax.Tree) bool {
	subquery := tree.Expr().Find(func(e *sqlsyntax.Expr) bool { return e.Query != nil && (e.Query != tree.Query || w.Insert != nil) })
	return subquery != nil || w.Update != nil && w.Update.Joined
}

// planBlock refuses a statement that runs others, if one of them is a protected write. All its reads are hidden.
func (p *planner) planBlock(tree *sqlsyntax.Tree) {
	cause := "the write is inside a compound statement; send it on its own"
	if p.Is(tree.From, "analyze", "explain", "describe", "desc") {
		cause = "ANALYZE runs the write and hides its result"
	}
	if tree.Dynamic && p.set.anyRule != nil {
		p.refuse(p.set.anyRule, "a compound statement runs SQL that cannot be seen; send that on its own")
	}
	for _, statement := range tree.Inner {
		inner := *p
		inner.plan = &Plan{}
		if inner.statement(statement); inner.plan.Read != nil {
			for _, t := range inner.plan.Read.Targets {
				p.hidden.add(origin{counter: t.Counter}, !statement.Query.Grouped || t.OneRow || t.Packed)
			}
		}
		if rule := inner.plan.Writes(); rule != nil {
			p.refuse(rule, cause)
		}
	}
}

// Writes returns a rule under which the statement may write, an enforced one if there is any, or nil.
func (p *Plan) Writes() *rules.Rule {
	switch {
	case p.Refusal != nil:
		return p.Refusal.Rule
	case p.Write != nil && (!p.Write.Deletes || slices.ContainsFunc(p.Write.Totals, func(t *TotalTarget) bool { return t.HasFloor() })):
		return p.Write.Rule
	}
	return nil
}

// refuse does nothing without a rule.
func (p *planner) refuse(rule *rules.Rule, cause string) {
	if was := cmp.Or(p.plan.Refusal, &rules.Refusal{}).Rule; rules.Stricter(was, rule) != was {
		p.plan.Refusal = rule.Unsupported(cause)
	}
}
