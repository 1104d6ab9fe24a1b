package suggest

import (
	"slices"
	"strconv"
	"strings"

	"github.com/pingcap/tidb/pkg/parser/ast"
	"github.com/pingcap/tidb/pkg/parser/opcode"
	values "github.com/pingcap/tidb/pkg/parser/test_driver"
)

// filter is a condition on one column that may say which rows count, such as deleted = 0.
// Its operator is =, <>, IN or NOT IN, or else has no values, as IS NULL has none.
type filter struct {
	column   column
	operator string
	values   []literal
}

// addFilter notes a binding condition, if it has that form.
func (sc scope) addFilter(condition ast.ExprNode) {
	var subject ast.ExprNode
	var choices []ast.ExprNode
	var f filter
	switch e := bare(condition).(type) {
	case *ast.IsNullExpr:
		subject, f.operator = e.Expr, []string{"IS NULL", "IS NOT NULL"}[oneIf(e.Not)]
	case *ast.PatternInExpr:
		subject, choices, f.operator = e.Expr, e.List, []string{"IN", "NOT IN"}[oneIf(e.Not)]
		if e.Sel != nil || len(choices) > maxInList {
			return
		}
	case *ast.BinaryOperationExpr:
		if e.Op != opcode.EQ && e.Op != opcode.NE {
			return
		}
		subject, f.operator = e.L, []string{"=", "<>"}[oneIf(e.Op == opcode.NE)]
		if truth, ok := e.R.(*values.ValueExpr); ok && truth.Kind() == values.KindInt64 && truth.GetInt64() < firstLiteral {
			f.operator += " " + strconv.FormatInt(truth.GetInt64(), 10) // TRUE or FALSE
		} else {
			choices = []ast.ExprNode{e.R}
		}
	}
	var ok bool
	if f.column, ok = onlyColumn(subject); !ok {
		return
	}
	for _, choice := range choices {
		value, ok := literalOf(choice)
		if !ok {
			return
		}
		f.values = append(f.values, value)
	}
	if owners := sc.owners(f.column); len(owners) == 1 {
		owners[0].filters = appendUpTo(owners[0].filters, maxPins, f)
	}
}

// term is a filter as a rule would have it. Its SQL starts with the column, so an alias can go before it.
type term struct{ column, sql string }

// terms spells the filters of one statement that hold nothing private.
func (s statement) terms(src *source) (terms []term) {
	for _, f := range src.filters {
		spelled := make([]string, len(f.values))
		for i, value := range f.values {
			spelled[i] = publicValue(f.column.spelled, s.text(value))
		}
		operands := strings.Join(spelled, ", ")
		if strings.HasSuffix(f.operator, "IN") {
			operands = "(" + operands + ")"
		}
		if !slices.Contains(spelled, "") {
			terms = append(terms, term{f.column.name, strings.TrimSpace(SQLName(f.column.spelled) + " " + f.operator + " " + operands)})
		}
	}
	return terms
}

// commonTerms keeps the terms that all of some statements had.
type commonTerms struct {
	terms []term
	seen  bool
}

func (c *commonTerms) add(terms []term) {
	if !c.seen {
		c.terms, c.seen = slices.Clone(terms), true
	}
	c.terms = slices.DeleteFunc(c.terms, func(t term) bool { return !slices.Contains(terms, t) })
}

// conjunction joins terms with AND, each after a qualifier such as "s.".
func conjunction(qualifier string, terms []term) string {
	parts := make([]string, len(terms))
	for i, t := range terms {
		parts[i] = qualifier + t.sql
	}
	return strings.Join(parts, " AND ")
}

// ownConditions returns the terms of a write that leave some rows alone, as in
// WHERE id = 7 AND subtract = 1. Those that name the row, or test what is assigned, are not among them.
func (s statement) ownConditions(w *write) []term {
	terms := s.terms(w.source)
	hasKey := slices.ContainsFunc(w.pins, func(p pinned) bool {
		return !slices.ContainsFunc(terms, func(t term) bool { return t.column == p.column.name })
	})
	return slices.DeleteFunc(terms, func(t term) bool { return !hasKey || w.assigns(t.column) })
}
