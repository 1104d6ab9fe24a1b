package plan

import (
	"slices"

	"stockgate/internal/sqlsyntax"
	"stockgate/rules/schema"
)

// Rows is how an UPDATE or a DELETE chooses its rows.
type Rows struct {
	*sqlsyntax.Query
	Joined     bool
	Conditions Conditions
	// Guard is the WHERE, to tell which columns it mentions.
	Guard Text
	// Effect is what makes the clauses unsafe to evaluate twice.
	Effect string
	// SortedByKey is the table whose key must end the ORDER BY, so that a LIMIT picks the same rows in the statement as in its probes.
	SortedByKey *Source
	// LimitAt is the token LIMIT.
	LimitAt int
}

// rows opens the statement's tables. It returns nil if none of them can be written under a rule.
func (sc *scope) rows(tree *sqlsyntax.Tree) *Rows {
	q := tree.Query
	if sc.open(q); !slices.ContainsFunc(sc.sources, func(s *Source) bool { return s.written() != nil }) {
		return nil
	}
	sc.volatile = tree.Expr().Assigned()
	sc.spellsRows = slices.ContainsFunc(slices.Concat(q.Common, q.Tables), func(t *sqlsyntax.Table) bool { return t.Rows != nil && !readsTable(t.Rows) })
	r := &Rows{Query: q, Joined: len(sc.sources) > 1, Conditions: sc.conditions(q.Where), Effect: sc.unrepeatable("its rows are chosen with", q.Expr())}
	if r.LimitAt = sc.Find(q.Tail, "limit"); q.Where != nil {
		r.Guard = sc.text(q.Where, nil)
	}
	return r
}

func (sc *scope) planUpdate(tree *sqlsyntax.Tree) {
	rows := sc.rows(tree)
	if rows == nil {
		return
	}
	if tree.Opaque {
		sc.refuseAll(unreadableCause)
	}
	w := &Write{Update: rows, Ignores: tree.Ignore, Sets: sc.assignments(tree), Ordered: !rows.Joined && !sc.Dialect.Simultaneous}
	if sc.finish(w); tree.From == 0 && tree.Returning == nil && rows.With.Len() == 0 && len(w.Sets) == len(tree.Sets) {
		w.Merge = sc.planMerge(tree, w)
	}
}

// OwnCheck reports whether the WHERE pins the column or the rule's version.
func (r *Rows) OwnCheck(t *Target, rule *schema.Rule) bool {
	_, column := r.Conditions.Pin(t.At())
	_, version := r.Conditions.Pin(Cell{t.Source, rule.VersionColumn})
	return column || version
}

// Removal is a DELETE of rows with protected columns. An app may save a row by deleting it and inserting it again.
type Removal struct {
	Rows    *Rows
	Targets []*ReadTarget
}

func (sc *scope) planDelete(tree *sqlsyntax.Tree) {
	r := &Removal{Rows: sc.rows(tree)}
	if r.Rows == nil {
		return
	}
	w := &Write{Update: r.Rows, Deletes: true, Ignores: tree.Ignore}
	for _, s := range sc.sources {
		named := func(path []string) bool { return slices.Contains(sc.candidates(path), s) }
		if s.written() == nil || tree.Deleted != nil && !slices.ContainsFunc(tree.Deleted, named) {
			continue
		}
		for _, table := range s.written() {
			for _, rule := range table.Totals {
				if s.relation == nil && !tree.Opaque {
					w.addTotal(&TotalTarget{Rule: rule, Source: s, IsParent: table == rule.Parent})
					sc.plan.Write = w
				} else if rule.HasFloor() {
					sc.refuse(rule.Rule, "it deletes rows through a view, or in a form that is not understood; delete from the table itself")
				}
			}
		}
		for i := 0; s.Table != nil && len(s.Table.Primary) > 0 && r.Rows.Effect == "" && !tree.Opaque && i < len(s.Table.Counters); i++ {
			if c := s.Table.Counters[i]; c.Strictest.Enforced() && s.NameOf(c.Column) != "" {
				r.Targets, sc.plan.Removal = append(r.Targets, &ReadTarget{Counter: c, Source: s}), r
			}
		}
	}
}

// Merge has what an UPDATE needs to be merged.
type Merge struct {
	// Threshold is the app's own condition on the column, such as qty >= ?, if it has one.
	Threshold *Condition
}

// ofSession reports whether a value differs from one connection to another.
func ofSession(e *sqlsyntax.Expr) bool {
	return e.Op == sqlsyntax.UserValue || slices.Contains([]string{"connection_id", "last_insert_id", "user", "current_user"}, e.Name)
}

func (sc *scope) planMerge(tree *sqlsyntax.Tree, w *Write) *Merge {
	u := w.Update
	if len(w.Targets) != 1 || len(w.Totals) > 0 || u.Joined || u.Effect != "" || !u.Conditions.Complete || tree.Ignore {
		return nil
	}
	t := w.Targets[0]
	usesColumn := func(r *schema.Rule) bool {
		return slices.Concat(r.Filter, r.Low, r.High).Uses(t.Column)
	}
	if table := t.Source.Table; !t.Value.Plain || t.Remote || t.Reaches || t.IsState() || t.Unsupported != "" || !table.NoTriggers || !table.Transactional || t.Source.relation != nil ||
		slices.ContainsFunc(t.Rules, usesColumn) || tree.Expr().Find(ofSession) != nil {
		return nil
	}
	for i, a := range w.Sets {
		if i != t.Own && (!sc.isConstant(a.Value) || a.Value.SideEffect(nil) != "" || t.Needs(a.Column)) {
			return nil
		}
	}
	m := &Merge{}
	for i, c := range u.Conditions.List {
		switch {
		case !c.IsConstant || c.Column.Generated:
			return nil
		case c.Cell != t.At():
		case c.Operator == "=" || m.Threshold != nil:
			return nil
		default:
			m.Threshold = &u.Conditions.List[i]
		}
	}
	return m
}
