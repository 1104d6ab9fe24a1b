package plan

import (
	"slices"

	"stockgate/internal/common/collect"
	"stockgate/internal/sqlsyntax"
	"stockgate/rules/schema"
)

// Condition compares a column of a protected table with a value that does not depend on the row.
type Condition struct {
	Cell
	// Operator is =, <, <=, > or >=, with the column on its left.
	Operator string
	Value    sqlsyntax.Span
	// Constant is the value if that is just one literal or parameter.
	Constant   sqlsyntax.Constant
	IsConstant bool
}

// Conditions are the comparisons that every row of a WHERE must meet.
type Conditions struct {
	List []Condition
	// Complete is set when the WHERE asks nothing else.
	Complete bool
}

var mirrored = map[string]string{"=": "=", "<": ">", "<=": ">=", ">": "<", ">=": "<="}

func (sc *scope) conditions(where *sqlsyntax.Expr) Conditions {
	found := Conditions{Complete: true}
	for _, term := range where.Conjuncts() {
		if c, ok := sc.condition(term); ok {
			found.List = append(found.List, c)
		} else {
			found.Complete = false
		}
	}
	return found
}

func (sc *scope) condition(term *sqlsyntax.Expr) (c Condition, ok bool) {
	if term.Op != sqlsyntax.Operator || len(term.Args) != 2 {
		return c, false
	}
	column, value := term.Args[0], term.Args[1]
	if c.Operator = term.Name; c.Operator == "<=>" || c.Operator == "in" && value.Op != sqlsyntax.Row || c.Operator == "is" && value.Name == "null" {
		c.Operator = "="
	}
	if c.Cell, ok = sc.cell(column); !ok {
		value, c.Operator = column, mirrored[c.Operator]
		c.Cell, ok = sc.cell(term.Args[1])
	}
	c.Value = value.Span
	c.Constant, c.IsConstant = value.Constant()
	return c, ok && mirrored[c.Operator] != "" && sc.isConstant(value)
}

// Pin finds the condition that holds a column to one value.
func (cs Conditions) Pin(at Cell) (Condition, bool) {
	return collect.First(cs.List, func(c Condition) bool { return c.Cell == at && c.Operator == "=" })
}

// Pins reports whether each of the columns is held to one value, in a way that fits accepts. Fits may be nil.
func (cs Conditions) Pins(s *Source, columns []*schema.Column, fits func(Condition) bool) bool {
	return !slices.ContainsFunc(columns, func(column *schema.Column) bool {
		c, pinned := cs.Pin(Cell{s, column})
		return !pinned || fits != nil && !fits(c)
	})
}

// PinsUnique reports whether Pins holds for one of the table's unique indexes.
func (cs Conditions) PinsUnique(s *Source, fits func(Condition) bool) bool {
	return slices.ContainsFunc(s.Table.Indexes, func(index schema.Index) bool { return index.Unique && cs.Pins(s, s.Table.Named(index.Columns), fits) })
}
