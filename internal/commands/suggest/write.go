package suggest

import (
	"slices"
	"strings"

	"github.com/pingcap/tidb/pkg/parser/ast"
	"github.com/pingcap/tidb/pkg/parser/opcode"

	"stockgate/internal/common/number"
)

// write is what an UPDATE, INSERT or REPLACE does to one table. Like a source, it serves every statement of one shape.
type write struct {
	*source
	// inserted has the first new row's literals.
	inserted    []pinned
	assignments []assignment
	// clocked has the columns that get the server's time.
	clocked []column
	// plainInsert is set if nothing hints at a unique index, as IGNORE does.
	plainInsert bool
	// head, list and tail are the statement before its assignments, these, and after them.
	head, list, tail span
}

type form uint8

const (
	opaque   form = iota // NULL, NOW(), another column
	textual              // a literal that is no quantity
	absolute             // qty = 5
	relative             // qty = qty - 1
)

type assignment struct {
	column column
	whole  span
	form   form
	// terms add up to the new value or the change. There are none if that is not made of literals.
	terms []literal
	// perRow is set for a CASE with a value for each row, as in an ORM's bulk update. Terms has the first.
	perRow bool
	// value is the sum of the terms in one statement, or NULL.
	value number.Number
	// sign is the direction of a relative assignment.
	sign int
}

func (s statement) update(tree *ast.UpdateStmt) (writes []*write) {
	set := s.Find(s.All(), "set")
	if set == 0 { // SET STATEMENT
		set = s.Find(between(1, s.All().To), "set")
	}
	list := between(set+1, s.Find(between(set, s.All().To), "where", "order", "limit", "returning"))
	sc := newScope(tree.TableRefs, tree.Where)
	for _, src := range sc {
		w := &write{source: src, head: between(0, set+1), list: list, tail: between(list.To, s.All().To)}
		if w.addAssignments(sc, tree.List, s.List(list)); len(w.assignments) > 0 {
			writes = append(writes, w)
		}
	}
	return writes
}

func (s statement) insert(tree *ast.InsertStmt) []*write {
	sc := newScope(tree.Table, nil)
	if len(sc) == 0 {
		return nil
	}
	w := &write{source: sc[0], head: s.All()}
	for i := 0; len(tree.Lists) > 0 && i < min(len(tree.Columns), len(tree.Lists[0]), maxColumns); i++ {
		c, named := columnOf(tree.Columns[i])
		if value, constant := literalOf(tree.Lists[0][i]); named && constant {
			w.inserted = append(w.inserted, pinned{c, []literal{value}})
		} else if named && isClock(tree.Lists[0][i]) {
			w.clocked = append(w.clocked, c)
		}
	}
	switch {
	case len(tree.OnDuplicate) > 0:
		update := min(s.Find(s.All(), "update")+1, s.All().To)
		w.head, w.list = between(0, update), between(update, s.All().To)
		w.addAssignments(sc, tree.OnDuplicate, s.List(w.list))
	case tree.IsReplace:
		for _, field := range w.inserted[min(1, len(w.inserted)):] {
			w.assignments = append(w.assignments, assignment{column: field.column, form: absolute, terms: field.values})
		}
	default:
		w.plainInsert = !tree.IgnoreErr
	}
	// What such a write does not assign names its row.
	for _, field := range w.inserted {
		if len(w.assignments) > 0 && !w.assigns(field.column.name) {
			w.pins = appendUpTo(w.pins, maxPins, field)
		}
	}
	return []*write{w}
}

func (w *write) assigns(name string) bool {
	return slices.ContainsFunc(w.assignments, func(a assignment) bool { return a.column.name == name })
}

// addAssignments takes those of list that are to w's table. Spans has their tokens.
func (w *write) addAssignments(sc scope, list []*ast.Assignment, spans []span) {
	for i, item := range list[:min(len(list), len(spans), maxColumns)] {
		// Only the catalog knows whose a bare name in a join is; mostly it is the first table's.
		if c, ok := columnOf(item.Column); ok && slices.Index(sc.owners(c), w.source) == 0 {
			a := w.assignment(sc, c, item.Expr)
			a.column, a.whole = c, spans[i]
			if w.assignments = append(w.assignments, a); isClock(item.Expr) {
				w.clocked = append(w.clocked, c)
			}
		}
	}
}

func isClock(expr ast.ExprNode) bool {
	call, ok := bare(expr).(*ast.FuncCallExpr)
	return ok && slices.Contains([]string{"now", "current_timestamp", "localtime", "localtimestamp", "sysdate"}, call.FnName.L)
}

func (w *write) assignment(sc scope, c column, expr ast.ExprNode) assignment {
	if terms := w.terms(expr); terms != nil {
		return assignment{form: absolute, terms: terms}
	}
	own := func(e ast.ExprNode) bool { return slices.Contains(sc.namesIn(w.source, columns(e)), c.name) }
	if sign, amount := change(expr, own); sign != 0 {
		return assignment{form: relative, sign: sign, terms: w.terms(amount)}
	}
	if choice, ok := bare(expr).(*ast.CaseExpr); ok {
		if first, ok := literalOf(choice.WhenClauses[0].Result); ok {
			return assignment{form: absolute, terms: []literal{first}, perRow: true}
		}
	}
	return assignment{}
}

// terms reads a literal, an upsert's VALUES(qty) or new.qty, or a sum such as "10 - 1",
// which an app that builds its SQL from text may send. It returns nil for anything else.
func (w *write) terms(expr ast.ExprNode) []literal {
	if value, ok := literalOf(expr); ok {
		return []literal{value}
	}
	inserted := ""
	switch e := bare(expr).(type) {
	case *ast.ValuesExpr:
		inserted = e.Column.Name.Name.L
	case *ast.ColumnNameExpr:
		if e.Name.Table.O != "" && !strings.EqualFold(e.Name.Table.O, w.alias) {
			inserted = e.Name.Name.L
		}
	case *ast.BinaryOperationExpr:
		left, leftOK := literalOf(e.L)
		if right, ok := literalOf(e.R); ok && leftOK && (e.Op == opcode.Plus || e.Op == opcode.Minus) {
			return []literal{left, {right.token, right.negated != (e.Op == opcode.Minus)}}
		}
	}
	if i := slices.IndexFunc(w.inserted, func(field pinned) bool { return field.column.name == inserted }); i >= 0 {
		return w.inserted[i].values
	}
	return nil
}

// change finds "column ± amount" anywhere in expr, also inside CASE or a clamp. Own says
// whether an expression mentions the column. The amount is nil if there are several.
func change(expr ast.ExprNode, own func(ast.ExprNode) bool) (sign int, amount ast.ExprNode) {
	walk(expr, func(n ast.Node) bool {
		e, ok := n.(*ast.BinaryOperationExpr)
		switch {
		case sign != 0:
		case !ok || e.Op != opcode.Plus && e.Op != opcode.Minus:
			return true
		case own(e.L):
			sign, amount = 1, e.R
			for ; e != nil && (e.Op == opcode.Plus || e.Op == opcode.Minus); e, _ = bare(e.L).(*ast.BinaryOperationExpr) {
				if sign = 1 - 2*oneIf(e.Op == opcode.Minus); e.R != amount {
					amount = nil
				}
			}
		case e.Op == opcode.Plus && own(e.R):
			sign, amount = 1, e.L
		}
		return false
	})
	return sign, amount
}

// evaluate returns a write's assignments with the values that they have in this statement.
func (s statement) evaluate(w *write) []assignment {
	all := slices.Clone(w.assignments)
	for i := range all {
		a := &all[i]
		for _, term := range a.terms {
			value := quantity(s.text(literal{token: term.token}))
			if value.IsNull() {
				a.value = value
				break
			}
			if term.negated != (a.sign < 0) {
				value = value.Neg()
			}
			if !a.value.IsNull() {
				value = value.Add(a.value)
			}
			a.value = value
		}
		switch {
		case a.form == relative && a.value.Sign() != 0:
			a.sign = a.value.Sign()
		case a.form == absolute && a.value.IsNull() && len(a.terms) == 1 && !a.perRow:
			a.form = textual
		case a.form == absolute && a.value.IsNull():
			a.form = opaque
		case a.form == relative, a.perRow:
			a.value = number.Number{}
		}
	}
	return all
}

// quantity returns NULL for what is no number, or is a code such as 007 or a Unix time.
func quantity(text string) number.Number {
	whole, _, _ := strings.Cut(strings.TrimPrefix(text, "-"), ".")
	if len(text) > 40 || len(whole) > 9 || len(whole) > 1 && whole[0] == '0' || strings.Trim(text, "-.0123456789") != "" {
		return number.Number{}
	}
	n, _ := number.Parse(text)
	return n
}

// writeShape prints a write with only one of its assignments.
func (s statement) writeShape(w *write, a assignment) string {
	if a.whole.Len() == 0 {
		return s.shape(w.head, 200)
	}
	parts := []string{s.shape(w.head, 120)}
	if a.whole.From > w.list.From {
		parts = append(parts, "…,")
	}
	parts = append(parts, s.shape(a.whole, 100))
	if a.whole.To < w.list.To {
		parts[len(parts)-1] += ", …"
	}
	return strings.TrimSpace(strings.Join(append(parts, s.shape(w.tail, 100)), " "))
}
