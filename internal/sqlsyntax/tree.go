package sqlsyntax

import (
	"slices"
	"strings"
)

// Op is the class of an expression.
type Op uint8

// The classes of expression.
const (
	// Opaque is text that the parser does not know. Its Args are the expressions that it could make out within.
	Opaque Op = iota
	// Literal is a value or a parameter, with any introducer such as _utf8mb4 or DATE.
	Literal
	// Keyword is NULL, TRUE, DEFAULT, CURRENT_DATE and the like.
	Keyword
	Column
	// Star is * or t.* in a select list. Its Path has the qualifiers.
	Star
	// UserValue is @name or @@name.
	UserValue
	// Operator has all the operands of a chain such as a AND b AND c, so that a long one does not make a deep tree.
	// A chain of several different operators has no Name. In a sum, - x is the operator "neg" and the Name is "+".
	Operator
	Function
	// Case has the Name "case" if it starts with a subject, and else "when". Its Args are in the order of the text.
	Case
	Row
	Subquery
)

// Expr is an expression. Its Span leaves out the parentheses around it.
type Expr struct {
	Op
	Span
	// Name is an operator, a keyword, a variable or a function's last name, in lower case.
	Name string
	// Path has the parts of a column's or a function's name, unquoted.
	Path  []string
	Args  []*Expr
	Query *Query
}

// Is reports whether e is of the class and has one of the names.
func (e *Expr) Is(op Op, names ...string) bool {
	return e != nil && e.Op == op && slices.Contains(names, e.Name)
}

// Calls reports whether e is a call of one of the functions.
func (e *Expr) Calls(names ...string) bool { return e.Is(Function, names...) }

// Applies reports whether e is one of the operators with its operands.
func (e *Expr) Applies(operators ...string) bool { return e.Is(Operator, operators...) }

// Last returns the last part of a column's or a function's name, as it is spelled.
func (e *Expr) Last() string { return e.Path[len(e.Path)-1] }

// Queries lists e's subqueries, at any depth.
func (e *Expr) Queries() (all []*Query) {
	e.Find(func(e *Expr) bool {
		if e.Query != nil {
			all = append(all, e.Query)
		}
		return false
	})
	return all
}

// Walk visits e and, while visit returns true, what is within it. It does not enter a subquery. E may be nil.
func (e *Expr) Walk(visit func(*Expr) bool) {
	if e != nil && visit(e) {
		for _, arg := range e.Args {
			arg.Walk(visit)
		}
	}
}

// Find returns the first expression in e that matches, subqueries included, or nil.
func (e *Expr) Find(matches func(*Expr) bool) (found *Expr) {
	e.Walk(func(e *Expr) bool {
		switch {
		case found != nil:
		case matches(e):
			found = e
		case e.Query != nil:
			for _, inner := range e.Query.Exprs() {
				if found == nil {
					found = inner.Find(matches)
				}
			}
		}
		return found == nil
	})
	return found
}

// Choice returns the tests and the results of a CASE, IF, IFNULL or COALESCE. For anything else there are no results.
func (e *Expr) Choice() (tests, results []*Expr) {
	switch args := e.Args; {
	case e.Calls("ifnull", "coalesce", "nvl"):
		return nil, args
	case e.Calls("if") && len(args) == 3:
		return args[:1], args[1:]
	case e.Op == Case:
		if e.Name == "case" {
			tests, args = append(tests, args[0]), args[1:]
		}
		for ; len(args) >= 2; args = args[2:] {
			tests, results = append(tests, args[0]), append(results, args[1])
		}
		return tests, append(results, args...)
	}
	return nil, nil
}

// Item is one entry of a select list.
type Item struct {
	*Expr
	// Alias is empty if it has none.
	Alias string
}

// Table is one table of a statement.
type Table struct {
	Schema, Name, Alias string
	// Qualifier is the app's own spelling of what goes before a column's name.
	Qualifier Span
	// Reference is the table's name with its partitions, without the alias.
	Reference Span
	// Rows is the Subquery of a derived or common table, or the call of a table function.
	Rows *Expr
	// Columns renames those of Rows.
	Columns []string
	Lateral bool
}

// IsDual reports whether t is DUAL, which stands for no table.
func (t *Table) IsDual() bool { return t.Schema == "" && strings.EqualFold(t.Name, "dual") }

// Query is a SELECT, or the clauses with which an UPDATE or a DELETE chooses its rows.
// The Span of a clause that is absent is empty, and where it would stand.
type Query struct {
	Span
	With   Span
	Common []*Table
	// Parts has the members of a UNION or the like. The query then has no items or tables of its own.
	Parts []*Query

	List, From, Filter, Into Span
	Items                    []Item
	Tables                   []*Table
	Where                    *Expr
	// Tail is ORDER BY and LIMIT, in an UPDATE or a DELETE.
	Tail Span
	// Others has the expressions of ON, GROUP BY, HAVING, ORDER BY and any other clause.
	Others []*Expr
	// Targets has the variables of INTO, and ToFile is set for INTO OUTFILE.
	Targets []*Expr
	ToFile  bool
	// LockAt is where FOR UPDATE would go.
	LockAt int

	Distinct bool
	// GroupBy is set by the clause, and Grouped by an aggregate too.
	GroupBy, Grouped bool
	// Having and Limited are set by HAVING and LIMIT, and Positional when a row of the result depends on those around it.
	Having, Limited, Positional bool
	// Locking is set by FOR UPDATE and the like, and Impatient by NOWAIT, SKIP LOCKED and WAIT n.
	Locking, Impatient bool
}

// Exprs lists the expressions of all the query's clauses. A query within it is a Subquery.
func (q *Query) Exprs() []*Expr {
	exprs := append(slices.Clone(q.Others), q.Where)
	for _, item := range q.Items {
		exprs = append(exprs, item.Expr)
	}
	for _, table := range slices.Concat(q.Common, q.Tables) {
		exprs = append(exprs, table.Rows)
	}
	for _, part := range q.Parts {
		exprs = append(exprs, part.Expr())
	}
	return slices.DeleteFunc(exprs, func(e *Expr) bool { return e == nil })
}

// Expr returns the query as a Subquery.
func (q *Query) Expr() *Expr { return &Expr{Op: Subquery, Span: q.Span, Query: q} }

// Form is the class of a statement.
type Form uint8

// The classes of statement.
const (
	// Other is any statement that is not taken apart: SET, CALL, DDL.
	Other Form = iota
	Selection
	Update
	Delete
	// Insert is INSERT, REPLACE and LOAD DATA.
	Insert
	// Block runs other statements: a compound statement, or ANALYZE.
	Block
)

// Assignment is column = value.
type Assignment struct {
	Path  []string
	Value *Expr
}

// Tree is one statement.
type Tree struct {
	Form
	// Span follows any SET STATEMENT … FOR.
	Span
	// Opaque is set for a write that has a part which the parser does not know.
	Opaque bool
	// Query is a Selection's, the rows of an Update or a Delete, or what gives an Insert its rows.
	Query *Query
	// Sets are the assignments of an Update or an upsert.
	Sets   []Assignment
	Ignore bool
	// Deleted has the qualified names of the tables that a Delete of several removes rows from.
	Deleted   [][]string
	New       *NewRows
	Returning []Item
	// Exprs has what could be made out in an Other or a Block, and Inner a Block's statements.
	Exprs []*Expr
	Inner []*Tree
	// Dynamic is set for a Block that runs SQL from a string.
	Dynamic bool
}

// NewRows is the part of an Insert that gives rows.
type NewRows struct {
	Into *Table
	// Columns is nil if the statement lists none.
	Columns         []string
	Tuples          [][]*Expr
	Replace, Upsert bool
	// Source spans Tree.Query with any parentheses.
	Source Span
	// Alias and Aliases are the names in VALUES (…) AS new (a, b).
	Alias   string
	Aliases []string
	// Load is set for LOAD DATA, and LoadSets if that has a SET clause.
	Load, LoadSets bool
}

// Expr returns all the statement's expressions as one, less those of Inner.
func (t *Tree) Expr() *Expr {
	all := &Expr{Op: Row, Span: t.Span, Args: slices.Clone(t.Exprs)}
	if t.Query != nil {
		all.Args = append(all.Args, t.Query.Expr())
	}
	for _, set := range t.Sets {
		all.Args = append(all.Args, set.Value)
	}
	for _, item := range t.Returning {
		all.Args = append(all.Args, item.Expr)
	}
	if t.New != nil {
		all.Args = append(all.Args, slices.Concat(t.New.Tuples...)...)
	}
	return all
}
