package suggest

import (
	"hash/maphash"
	"strconv"
	"strings"

	"github.com/pingcap/tidb/pkg/parser/ast"
	"github.com/pingcap/tidb/pkg/parser/opcode"
	values "github.com/pingcap/tidb/pkg/parser/test_driver" // the parser's only literal type that does not need all of TiDB

	"stockgate/internal/sqlsyntax"
)

// parsed is what the statements of one shape read or write.
type parsed struct {
	selections []*selection
	writes     []*write
	rejected   bool
}

// parse runs the parser once for each shape.
func (a *analysis) parse(s statement) *parsed {
	shape := maphash.String(seed, s.Shape(len(s.Raw)*3))
	p, ok := a.shapes.Get(shape)
	if ok {
		return p
	}
	p = &parsed{}
	a.shapes.Add(shape, p)
	text, offsets := s.template()
	tree, err := a.parser.ParseOneStmt(text, "", "")
	switch tree := tree.(type) {
	case *ast.UpdateStmt:
		p.writes = s.update(tree)
	case *ast.InsertStmt:
		p.writes = s.insert(tree)
	case *ast.SelectStmt, *ast.SetOprStmt:
		p.selections = s.selections(tree, offsets)
	}
	p.rejected = err != nil
	return p
}

// firstLiteral is added to a token's index in a template, since the parser makes 0 and 1 of FALSE and TRUE.
const firstLiteral = 2

// template is the text that the parser gets, with each token's offset in it. Every literal is replaced
// by its token's index, so that one tree serves all statements of the shape, in any sql_mode.
func (s statement) template() (text string, offsets []int) {
	var out strings.Builder
	offsets = make([]int, s.All().To)
	for i, resume := 0, 0; i < len(offsets); i++ {
		if i > 0 && len(s.Gap(i)) > 0 {
			out.WriteByte(' ')
		}
		if offsets[i] = out.Len(); i >= resume {
			resume = s.skip(i)
		}
		switch index := strconv.Itoa(i + firstLiteral); {
		case i < resume:
		case s.Kind(i) == sqlsyntax.Name:
			out.WriteString(backticked(s.Name(i)))
		case s.Is(i, "value") && s.Is(i+1, "(") && s.Is(i+3, ")") && s.Is(i-1, "=", "+", "-", "(", ","):
			out.WriteString("VALUES") // MariaDB's VALUE(qty)
		case !s.IsValue(i) || s.Kind(i) == sqlsyntax.Param:
			out.Write(s.Text(i))
		case s.Is(i-1, "escape"):
			out.WriteString("'!'")
		case s.Kind(i) == sqlsyntax.Number:
			out.WriteString(index + " ")
		default:
			out.WriteString("'" + index + "' ")
		}
	}
	return out.String(), offsets
}

// skip returns the end of what the template leaves out from token i on, or i. Those parts
// say nothing of which columns are read or written, and the parser lacks or is slow at them.
func (s statement) skip(i int) int {
	rest, end := between(i, s.All().To), i
	switch {
	case i == 0 && s.Is(0, "set") && s.Is(1, "statement"):
		return s.Find(rest, "for") + 1
	case s.Is(i, "returning") && !s.Is(0, "select") && s.Find(s.All(), "returning") == i:
		return rest.To
	case s.Is(i, "as") && s.Is(i+2, "on") && s.Is(i+3, "duplicate"): // the new row's alias
		return i + 2
	case s.Is(i, "into") && s.Kind(i+1) == sqlsyntax.Variable:
		for end = i + 2; s.Is(end, ",") && s.Kind(end+1) == sqlsyntax.Variable; {
			end += 2
		}
	case s.Kind(i+1) == sqlsyntax.String && s.introducer(i), s.Kind(i) == sqlsyntax.String && s.Kind(i-1) == sqlsyntax.String:
		return i + 1
	case s.Is(i, ",") && s.Is(i+1, "(") && s.Is(0, "insert", "replace") && s.Is(i-1, ")") && s.Next(s.Find(s.All(), "values", "value")+1) == i:
		for s.Is(end, ",") && s.Is(end+1, "(") { // the rows after the first
			end = s.Next(end + 1)
		}
	}
	return end
}

// visitor is called for each node, and reports whether to go on into its children.
type visitor func(ast.Node) bool

func (v visitor) Enter(n ast.Node) (ast.Node, bool) { return n, !v(n) }
func (v visitor) Leave(n ast.Node) (ast.Node, bool) { return n, true }

// walk visits the nodes of an expression outside its subqueries.
func walk(expr ast.ExprNode, visit visitor) {
	expr.Accept(visitor(func(n ast.Node) bool {
		_, subquery := n.(*ast.SubqueryExpr)
		return !subquery && visit(n)
	}))
}

// bare takes off parentheses.
func bare(expr ast.ExprNode) ast.ExprNode {
	for {
		inner, ok := expr.(*ast.ParenthesesExpr)
		if !ok {
			return expr
		}
		expr = inner.Expr
	}
}

// literal is the place of a string or number among a statement's tokens. The zero value is none.
type literal struct {
	token   int
	negated bool
}

func literalOf(expr ast.ExprNode) (l literal, ok bool) {
	switch e := bare(expr).(type) {
	case *ast.UnaryOperationExpr:
		if l, ok = literalOf(e.V); ok && (e.Op == opcode.Minus || e.Op == opcode.Plus) {
			return literal{l.token, l.negated != (e.Op == opcode.Minus)}, true
		}
	case *values.ValueExpr:
		index := int(e.GetInt64())
		if e.Kind() == values.KindString {
			index, _ = strconv.Atoi(e.GetString())
		}
		return literal{token: max(index-firstLiteral, 0)}, index > firstLiteral
	}
	return literal{}, false
}

// column is a mention of a column.
type column struct {
	qualifier string
	name      string // in lower case
	spelled   string
}

// columnOf copies the names, so that a cached shape does not hold on to its whole text.
func columnOf(name *ast.ColumnName) (column, bool) {
	spelled := strings.Clone(name.Name.O)
	return column{strings.Clone(name.Table.O), strings.ToLower(spelled), spelled}, printableName(spelled)
}

// onlyColumn reads an expression that is a column and nothing else.
func onlyColumn(expr ast.ExprNode) (column, bool) {
	if e, ok := bare(expr).(*ast.ColumnNameExpr); ok {
		return columnOf(e.Name)
	}
	return column{}, false
}

// columns lists those that an expression mentions outside its subqueries. An upsert's VALUES(qty) is none.
func columns(expr ast.ExprNode) (found []column) {
	walk(expr, func(n ast.Node) bool {
		if name, isColumn := n.(*ast.ColumnName); isColumn {
			if c, ok := columnOf(name); ok {
				found = appendUpTo(found, maxColumns, c)
			}
		}
		_, inserted := n.(*ast.ValuesExpr)
		return !inserted
	})
	return found
}
