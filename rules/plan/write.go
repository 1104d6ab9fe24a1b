package plan

import (
	"cmp"
	"slices"
	"strings"

	"stockgate/internal/sqlsyntax"
	"stockgate/rules"
	"stockgate/rules/schema"
)

// largestValue bounds an assigned expression once the assignments before it are put into it.
const largestValue = 1 << 18

// Write is the plan of a statement that may change protected values.
type Write struct {
	// Rule is one that the statement falls under, an enforced one if there is any.
	Rule    *rules.Rule
	Targets []*Target
	Totals  []*TotalTarget
	// Sets are the assignments to existing rows of protected tables: an UPDATE's or an upsert's.
	Sets []Assignment
	// Ordered is set when an assignment sees those before it.
	Ordered bool
	// One of Update and Insert is set. With Deletes, Update has the rows of a DELETE. Ignores is set by IGNORE.
	Deletes, Ignores bool
	Update           *Rows
	Insert           *Insert
	// Returns is set by RETURNING.
	Returns bool
	// Reads has the statement's expressions if what it writes may depend on other rows: by a subquery, a join or a query.
	Reads *sqlsyntax.Expr
	// Merge is set for an UPDATE of which n executions equal one that moves the column n times as far.
	Merge *Merge
}

// Assignment gives a column of a protected table a value.
type Assignment struct {
	Cell
	Value *sqlsyntax.Expr
	Text  Text
}

// Target is a protected column that a statement, in one of its tables, may change or put out of bounds.
type Target struct {
	*schema.Counter
	Source *Source
	// Carrier is the first of Sets that assigns the column or a bound's column, and
	// Own is the one that assigns the column. Each is -1 if there is none.
	Carrier, Own int
	Value        Value
	// Others has the assignments that could undo a change to another column.
	Others []int
	// Unsupported says why the assignments cannot be checked.
	Unsupported string
	// Refilters is set when the statement assigns a column of a rule's where,
	// and CoverageUnknown when the value cannot be worked out beforehand.
	Refilters, CoverageUnknown bool
	// Rekeys is set when the primary key is assigned ahead of the column, to a value that can be worked out.
	Rekeys bool
}

// At is the target's column in its table.
func (t *Target) At() Cell { return Cell{t.Source, t.Column} }

// TotalTarget is a total that one of a statement's tables has a part in.
type TotalTarget struct {
	*schema.Rule
	Source *Source
	// IsParent is set if that is the table which the total joins.
	IsParent bool
	// Unsupported says why what assignments give to existing rows cannot be worked out.
	Unsupported string
}

const (
	unreadableCause = "the statement may write it, and its form is not understood"
	unfitCause      = "the rule no longer fits the table, since a column or the table has been renamed or dropped; correct the rule and reload"
)

// refuseAll refuses a write to any of the scope's tables.
func (sc *scope) refuseAll(cause string) {
	for _, s := range sc.sources {
		for _, table := range s.written() {
			sc.refuse(table.RuleOn(nil), cause)
		}
	}
}

// written lists the protected tables that a write to the source can reach.
func (s *Source) written() []*schema.Protected {
	switch {
	case s.relation != nil && s.relation.isView:
		return s.relation.tables
	case s.relation == nil && s.Table != nil:
		return []*schema.Protected{s.Table}
	}
	return nil
}

// assignments collects those that go to protected tables, and refuses those that go there unseen.
func (sc *scope) assignments(tree *sqlsyntax.Tree) (sets []Assignment) {
	for _, set := range tree.Sets {
		last := len(set.Path) - 1
		candidates := sc.candidates(set.Path[:last])
		if candidates == nil {
			sc.refuseAll(unreadableCause)
		}
		for _, s := range candidates {
			sc.refuseUnseen(s, set.Path[last])
		}
		if at, found := sc.resolve(set.Path); found {
			value := unreported(set.Value, at)
			sets = append(sets, Assignment{at, value, Assigned(sc.Statement, value, at.Column, sc.text(value, nil))})
		} else if len(candidates) == 1 && candidates[0].Table != nil { // a protected column may have just got this name
			sc.plan.NeedsSchema = true
		}
	}
	return sets
}

// refuseUnseen refuses a write of a column to a table that no longer fits its rule, or through a view that hides the row.
func (sc *scope) refuseUnseen(s *Source, name string) {
	for _, table := range s.written() {
		column := table.Column(name)
		if s.relation != nil {
			column = s.relation.outputs[strings.ToLower(name)].column
		}
		checked := s.relation == nil || s.Table != nil && !s.relation.joined && len(table.Totals) == 0 && sc.insert == nil &&
			!slices.ContainsFunc(table.Counters, func(c *schema.Counter) bool { return c.Involves(column) && s.NameOf(c.Column) == "" })
		switch {
		case column == nil && name != "":
		case table.Unfit != nil:
			sc.refuse(table.Unfit, unfitCause)
		case !checked && (column == nil || table.Column(column.Name) == column):
			sc.refuse(table.RuleOn(column), "it is written through the view "+s.Name+", where that cannot be checked; write to the table itself")
		}
	}
}

// unreported returns the argument of qty = LAST_INSERT_ID(qty - 1), with which
// an app learns the new value. The checks then go inside the call, which runs
// once. It passes on only whole numbers from 0 up, so the rules must ask for those.
func unreported(value *sqlsyntax.Expr, at Cell) *sqlsyntax.Expr {
	negative := func(r *schema.Rule) bool { return r.Limits.Min.IsNull() || r.Limits.Min.Sign() < 0 }
	if c := at.Of.Table.Counter(at.Column); c != nil && value.Calls("last_insert_id") && len(value.Args) == 1 &&
		at.Column.Kind == schema.Integer && !slices.ContainsFunc(c.Rules, negative) {
		return value.Args[0]
	}
	return value
}

// Assigned respells the two values of a column whose meaning would change inside an expression.
func Assigned(st *sqlsyntax.Statement, e *sqlsyntax.Expr, column *schema.Column, text Text) Text {
	switch {
	case e.Is(sqlsyntax.Keyword, "default"):
		return Default(column)
	case e.Len() == 1 && st.Kind(e.From) == sqlsyntax.Bits && column.HoldsNumbers():
		return Text{{SQL: "("}, text[0], {SQL: " + 0)"}} // 0x04 is a string unless it is used as a number
	}
	return text
}

// Default is the value of a column that a new row leaves out.
func Default(column *schema.Column) Text { return Text{{SQL: cmp.Or(column.Default, "NULL")}} }

// finish finds what the write's assignments mean for the rules of its tables.
func (sc *scope) finish(w *Write) {
	for _, s := range sc.sources {
		if s.Table == nil || s.written() == nil {
			continue
		}
		for _, c := range s.Table.Counters {
			if t := sc.target(w, s, c); t.Carrier >= 0 || w.Insert != nil && (w.Insert.Replace || slices.ContainsFunc(w.Insert.Columns, c.Involves)) {
				w.Targets, w.Rule = append(w.Targets, t), rules.Stricter(w.Rule, c.Strictest)
			}
		}
		for _, rule := range s.Table.Totals {
			stamped := slices.ContainsFunc(s.Table.Visible(), func(column *schema.Column) bool { return column.AutoUpdated && rule.Uses(column) })
			if w.Insert == nil && w.FirstSet(s, func(column *schema.Column) bool { return stamped || rule.Uses(column) }) < 0 {
				continue
			}
			w.addTotal(&TotalTarget{rule, s, s.Table == rule.Parent, sc.uncheckable(w, s, rule.Uses)})
		}
	}
	if w.Rule != nil {
		sc.plan.Write = w
	}
}

func (w *Write) addTotal(t *TotalTarget) {
	if slices.ContainsFunc(w.Totals, func(other *TotalTarget) bool { return other.Rule == t.Rule }) {
		t.Unsupported = "it writes two of the total's tables at once; write one at a time"
	}
	if u := w.Update; u != nil && u.Limited && !u.Joined && t.Enforced() && (!w.Deletes || t.HasFloor()) && !u.Conditions.PinsUnique(t.Source, nil) {
		u.SortedByKey = t.Source
	}
	w.Totals, w.Rule = append(w.Totals, t), rules.Stricter(w.Rule, t.Rule.Rule)
}

func (sc *scope) target(w *Write, s *Source, c *schema.Counter) *Target {
	t := &Target{Counter: c, Source: s, Carrier: w.FirstSet(s, c.Involves)}
	t.Own = w.FirstSet(s, func(column *schema.Column) bool { return column == c.Column })
	if t.Carrier < 0 {
		return t
	}
	t.Unsupported = sc.uncheckable(w, s, c.Needs)
	t.Refilters = w.FirstSet(s, c.FiltersOn) >= 0
	t.CoverageUnknown = t.Refilters && sc.uncheckable(w, s, c.FiltersOn) != ""
	if t.Own < 0 {
		return t
	}
	t.Value = sc.analyse(w.Sets[t.Own])
	inKey := func(column *schema.Column) bool { return slices.Contains(s.Table.Primary, column) }
	// A value that the server computes from the row, such as sold = sold + 1, undoes nothing.
	fromRow := func(p Piece) bool { return p.Column != nil && !p.Incoming && !inKey(p.Column) }
	for i, a := range w.Sets {
		if a.Of == s && s.Table.IsOther(a.Column) && !slices.ContainsFunc(a.Text, fromRow) && a.Value.SideEffect(nil) == "" &&
			a.Value.Op != sqlsyntax.Subquery && a.Value.Name != "default" {
			t.Others = append(t.Others, i)
		}
	}
	first := w.FirstSet(s, inKey)
	t.Rekeys = first >= 0 && first < t.Own && sc.uncheckable(w, s, inKey) == ""
	return t
}

// FirstSet returns the index of the first assignment to a wanted column of s, or -1.
func (w *Write) FirstSet(s *Source, wanted func(*schema.Column) bool) int {
	return slices.IndexFunc(w.Sets, func(a Assignment) bool { return a.Of == s && wanted(a.Column) })
}

// uncheckable says why the final values of the needed columns cannot be worked
// out from the row as it is before the statement. It returns "" if they can.
func (sc *scope) uncheckable(w *Write, s *Source, needed func(*schema.Column) bool) string {
	effects, sizes := map[Cell]string{}, map[Cell]int{}
	readsAssigned := func(e *sqlsyntax.Expr) bool {
		at, _ := sc.cell(e)
		return len(e.Path) > 1 && sizes[at] > 0
	}
	for _, a := range w.Sets {
		effect, size := sc.unrepeatable("the value uses", a.Value), max(a.Value.Len(), 1)
		a.Value.Walk(func(e *sqlsyntax.Expr) bool {
			if e.Op == sqlsyntax.Subquery && e.Find(readsAssigned) != nil {
				effect = "a subquery in the value may read a column that the statement has just assigned"
			}
			return true
		})
		for _, piece := range a.Text {
			if sizes[piece.Cell] == 0 || piece.Incoming {
				continue
			}
			switch size = min(size+sizes[piece.Cell], largestValue); {
			case effects[piece.Cell] != "":
				effect = effects[piece.Cell]
			case !w.Ordered:
				effect = "the value depends on the order of the assignments, which this statement leaves open"
			case size == largestValue:
				effect = "the assignments build on each other too deeply"
			}
		}
		if sizes[a.Cell] > 0 {
			effect = a.Column.Name + " is assigned twice"
		}
		if effect != "" && a.Of == s && needed(a.Column) {
			return effect
		}
		effects[a.Cell], sizes[a.Cell] = effect, size
	}
	return ""
}
