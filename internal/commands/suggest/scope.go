package suggest

import (
	"cmp"

	"github.com/pingcap/tidb/pkg/parser/ast"
	"github.com/pingcap/tidb/pkg/parser/opcode"

	"slices"
	"strings"
)

// What is kept of one statement.
const (
	maxSources = 32
	maxColumns = 256
	maxPins    = 16
	maxInList  = 32
)

// table has an empty database where neither the statement nor the log gives one.
type table struct{ database, name string }

// source is a table in a statement, and what the statement says of its columns.
// It holds positions and no values, so it serves every statement of one shape.
type source struct {
	table table
	alias string
	pins  []pinned
	// joined has the columns that must equal another column.
	joined []string
	// compared has the columns that must be above or below something.
	compared []comparison
	filters  []filter
	// conditions counts all those of the statement, of whatever kind.
	conditions int
}

// pinned is column = literal, or column IN (literals).
type pinned struct {
	column column
	values []literal
}

// comparison has a limit if the column must stay below that other column.
type comparison struct{ column, limit string }

// scope is the tables of one SELECT or UPDATE.
type scope []*source

// owners returns the sources that a column may belong to.
func (sc scope) owners(c column) scope {
	if c.qualifier == "" {
		return sc
	}
	for i, src := range sc {
		if strings.EqualFold(src.alias, c.qualifier) {
			return sc[i : i+1]
		}
	}
	return nil
}

// newScope reads a list of tables and joins, and the WHERE that goes with it. Either may be nil.
func newScope(tables *ast.TableRefsClause, where ast.ExprNode) (sc scope) {
	var conditions []ast.ExprNode
	if tables != nil {
		tables.Accept(visitor(func(n ast.Node) bool {
			switch n := n.(type) {
			case *ast.OnCondition:
				conditions = append(conditions, n.Expr)
				return false
			case *ast.TableSource:
				if name, ok := n.Source.(*ast.TableName); ok && printableName(name.Name.O) && (name.Schema.O == "" || printableName(name.Schema.O)) {
					t := table{strings.Clone(name.Schema.O), strings.Clone(name.Name.O)}
					sc = appendUpTo(sc, maxSources, &source{table: t, alias: cmp.Or(strings.Clone(n.AsName.O), t.name)})
				}
				_, nested := n.Source.(*ast.Join)
				return nested
			}
			return true
		}))
	}
	for _, condition := range append(conditions, where) {
		sc.addCondition(condition, true)
	}
	return sc
}

// addCondition takes pins only from a condition that is binding, as a branch of OR is not.
func (sc scope) addCondition(condition ast.ExprNode, binding bool) {
	if condition == nil {
		return
	}
	if e, ok := bare(condition).(*ast.BinaryOperationExpr); ok && (e.Op == opcode.LogicAnd || e.Op == opcode.LogicOr) {
		sc.addCondition(e.L, binding && e.Op == opcode.LogicAnd)
		sc.addCondition(e.R, binding && e.Op == opcode.LogicAnd)
		return
	}
	for _, src := range sc {
		src.conditions++
	}
	if binding {
		sc.addFilter(condition)
	}
	switch e := bare(condition).(type) {
	case *ast.PatternInExpr:
		if binding && !e.Not {
			sc.addEquality(e.Expr, e.List...)
		}
	case *ast.BinaryOperationExpr:
		switch e.Op {
		case opcode.LT, opcode.LE:
			sc.addComparison(e.L, e.R)
		case opcode.GT, opcode.GE:
			sc.addComparison(e.R, e.L)
		case opcode.EQ, opcode.NullEQ:
			if binding && !sc.addEquality(e.L, e.R) {
				sc.addEquality(e.R, e.L)
			}
		}
	}
}

// addEquality notes that left equals one of choices.
func (sc scope) addEquality(left ast.ExprNode, choices ...ast.ExprNode) bool {
	c, ok := onlyColumn(left)
	if !ok || len(choices) == 0 || len(choices) > maxInList {
		return false
	}
	if other, ok := onlyColumn(choices[0]); ok && len(choices) == 1 {
		for _, side := range []column{c, other} {
			for _, src := range sc.owners(side) {
				src.joined = appendUpTo(src.joined, maxPins, side.name)
			}
		}
		return true
	}
	values := make([]literal, len(choices))
	for i, choice := range choices {
		if values[i], ok = literalOf(choice); !ok && i == 0 {
			return false
		}
	}
	for _, src := range sc.owners(c) {
		src.pins = appendUpTo(src.pins, maxPins, pinned{c, values})
	}
	return true
}

// addComparison notes low < high. Both "used + 1 <= total" and "0 < total - used" give used a limit.
func (sc scope) addComparison(low, high ast.ExprNode) {
	if _, constant := literalOf(low); constant {
		if e, ok := bare(high).(*ast.BinaryOperationExpr); ok && e.Op == opcode.Minus && len(columns(e.R)) == 1 {
			low, high = e.R, e.L
		}
	}
	limit, limited := onlyColumn(high)
	for _, c := range columns(low) {
		found := comparison{column: c.name}
		if limited && limit.qualifier == c.qualifier && limit.name != c.name && (c.qualifier != "" || len(sc) == 1) {
			found.limit = limit.spelled
		}
		sc.compare(c, found)
	}
	for _, c := range columns(high) {
		sc.compare(c, comparison{column: c.name})
	}
}

func (sc scope) compare(c column, found comparison) {
	for _, src := range sc.owners(c) {
		if !slices.Contains(src.compared, found) {
			src.compared = appendUpTo(src.compared, maxPins, found)
		}
	}
}

func appendUpTo[T any](list []T, limit int, item T) []T {
	if len(list) >= limit {
		return list
	}
	return append(list, item)
}
