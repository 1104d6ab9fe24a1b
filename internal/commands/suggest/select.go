package suggest

import (
	"slices"
	"strings"

	"github.com/pingcap/tidb/pkg/parser/ast"
)

// narrow is the most columns that a read may return and still be about each of them.
const narrow = 3

// selection is what one SELECT takes from one table.
type selection struct {
	*source
	returns []string // * for all columns
	summed  []string
	// listed has the columns of returns as they are spelled.
	listed []column
	// focused is set if the SELECT returns few columns, and alone if it has no other table.
	focused, alone bool
	// counts is set if it asks only whether, or how many, rows exist, and tallies if it asks how many.
	counts, tallies bool
	locks           bool
	shape           string
}

func (sel *selection) reads(name string) bool {
	return slices.Contains(sel.returns, name) || slices.Contains(sel.returns, "*") ||
		slices.ContainsFunc(sel.compared, func(c comparison) bool { return c.column == name })
}

// aggregates reports whether the read counts rows or adds up one column.
func (sel *selection) aggregates() bool { return sel.counts || len(sel.summed) == 1 }

// singlesOut reports whether the read is about this column in particular.
func (sel *selection) singlesOut(name string) bool {
	return sel.focused && slices.Contains(sel.returns, name) || slices.Contains(sel.summed, name)
}

// selections covers subqueries and the arms of a UNION too. Offsets are those of the tokens in the template.
func (s statement) selections(tree ast.Node, offsets []int) (all []*selection) {
	var tested ast.Node // the query of the latest EXISTS
	blocks := 0
	tree.Accept(visitor(func(n ast.Node) bool {
		switch n := n.(type) {
		case *ast.ExistsSubqueryExpr:
			if subquery, ok := n.Sel.(*ast.SubqueryExpr); ok {
				tested = subquery.Query
			}
		case *ast.SelectStmt:
			if blocks++; n.Fields != nil && n.Kind == ast.SelectStmtKindSelect && max(blocks-1, len(all)) < maxSources {
				firstItem, _ := slices.BinarySearch(offsets, n.Fields.Fields[0].Offset)
				all = append(all, selectBlock(n, n == tested, s.selectShape(firstItem))...)
			}
		}
		return true
	}))
	return all
}

// selectShape prints the SELECT that has its first item at a token.
func (s statement) selectShape(start int) string {
	for start > 0 && !s.Is(start, "select") {
		start--
	}
	end := s.Find(between(start, s.All().To), ")", "union", "except", "intersect")
	from := s.Find(between(start, end), "from")
	return s.shape(between(start, from), 70) + " " + s.shape(between(from, end), 160)
}

func selectBlock(block *ast.SelectStmt, inExists bool, shape string) []*selection {
	sc, items := newScope(block.From, block.Where), block.Fields.Fields
	var returned, summed []column
	counts, tallies := false, false
	for _, item := range items {
		if item.WildCard != nil {
			returned = append(returned, column{qualifier: item.WildCard.Table.O, name: "*"})
			continue
		}
		returned = append(returned, columns(item.Expr)...)
		_, counts = literalOf(item.Expr)
		walk(item.Expr, func(n ast.Node) bool {
			call, ok := n.(*ast.AggregateFuncExpr)
			tallies = tallies || ok && strings.EqualFold(call.F, "count")
			if counts = counts || tallies; ok && strings.EqualFold(call.F, "sum") {
				summed = append(summed, columns(call)...)
			}
			return !ok
		})
	}
	common := selection{
		focused: len(items) <= narrow,
		alone:   len(sc) == 1,
		counts:  inExists || counts && len(items) == 1 && len(summed) == 0,
		tallies: tallies,
		locks:   block.LockInfo != nil && block.LockInfo.LockType != ast.SelectLockNone,
		shape:   shape,
	}
	selections := make([]*selection, len(sc))
	for i, src := range sc {
		sel := common
		if sel.source = src; !sel.counts {
			sel.returns, sel.summed = sc.namesIn(src, returned), sc.namesIn(src, summed)
			sel.listed = slices.DeleteFunc(slices.Clone(returned), func(c column) bool { return !slices.Contains(sc.owners(c), src) })
		}
		selections[i] = &sel
	}
	return selections
}

// namesIn keeps the columns that may belong to src.
func (sc scope) namesIn(src *source, mentioned []column) (names []string) {
	for _, c := range mentioned {
		if slices.Contains(sc.owners(c), src) {
			names = appendUpTo(names, maxColumns, c.name)
		}
	}
	return names
}
