package schema

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"stockgate/internal/sqlsyntax"
	"stockgate/rules"
)

func parse(sql string) (*sqlsyntax.Statement, *sqlsyntax.Expr) {
	st := sqlsyntax.Parse([]byte(sql), sqlsyntax.Dialect{})
	if st.Depth > deepestRule {
		return st, &sqlsyntax.Expr{}
	}
	return st, st.Expr(st.All())
}

const deepestRule = 1000

func hasSubquery(sql string) bool {
	_, e := parse(sql)
	return e.Queries() != nil
}

// CheckExpression reports why sql cannot be one of a rule's expressions.
func CheckExpression(sql string, maySubquery bool) error {
	st, e := parse(sql)
	has := func(matches func(*sqlsyntax.Expr) bool) bool { return e.Find(matches) != nil }
	switch {
	case st.Depth > deepestRule:
		return fmt.Errorf("it nests more than %d deep", deepestRule)
	case has(func(e *sqlsyntax.Expr) bool { return e.Op == sqlsyntax.Opaque && st.Is(e.From, "(") && e.Len() == 1 }):
		return errors.New("a parenthesis is not closed")
	case st.Has(st.All(), ","):
		return errors.New("it has a comma, so it is not one expression; write a decimal with a point, as in 0.5")
	case has(func(e *sqlsyntax.Expr) bool { return e.Op == sqlsyntax.UserValue || st.Kind(e.From) == sqlsyntax.Param }):
		return errors.New("it may use no variable or parameter")
	case !maySubquery && e.Queries() != nil:
		return errors.New("a join may have no subquery; move it to where")
	case has(func(e *sqlsyntax.Expr) bool { return e.Op == sqlsyntax.Opaque }):
		return errors.New("it is not one expression")
	case e.SideEffect(nil) != "":
		return fmt.Errorf("it uses %s, which may have side effects or change from call to call", e.SideEffect(nil))
	}
	return nil
}

// amountOf turns COUNT(*), COUNT(x) or SUM(x) into what one row adds. It returns "" for anything else.
func amountOf(total string) string {
	st, e := parse(total)
	if !e.Calls("count", "sum") || len(e.Args) != 1 || st.Is(e.From+2, "distinct") {
		return ""
	}
	switch arg := string(st.Source(e.Args[0].Span)); {
	case e.Name == "count" && e.Args[0].Op == sqlsyntax.Star:
		return "1"
	case e.Name == "count":
		return "(" + arg + ") IS NOT NULL"
	case e.Args[0].Op != sqlsyntax.Star:
		return "COALESCE(" + arg + ", 0)"
	}
	return ""
}

// CheckTotal reports why sql cannot be a rule's total.
func CheckTotal(sql string) error {
	if amountOf(sql) == "" {
		return errors.New("expected COUNT(*), COUNT(column) or SUM(expression), with no DISTINCT")
	}
	return CheckExpression(amountOf(sql), true)
}

// Join is a rule's join.
type Join struct {
	Table rules.TableName
	// Alias is the name that the rule calls the table by, and On the SQL of the condition.
	Alias, On string
}

// JoinOf reads a rule's join. It is the zero value if the rule has none.
func JoinOf(rule *rules.Rule) (Join, error) {
	if rule.Join == "" {
		return Join{}, nil
	}
	st := sqlsyntax.Parse([]byte("SELECT 1 FROM t JOIN "+rule.Join), sqlsyntax.Dialect{})
	on := st.Find(st.All(), "on")
	malformed := errors.New("expected one table and its condition, such as shop.orders o ON o.id = lines.order_id")
	if st.Depth > deepestRule || on == st.Count() {
		return Join{}, malformed
	}
	q := st.Tree().Query
	if len(q.Tables) != 2 || q.Tables[1].Rows != nil || q.Tables[1].Qualifier.To != on {
		return Join{}, malformed
	}
	table := q.Tables[1]
	join := Join{rules.TableName{Schema: cmp.Or(table.Schema, rule.Table.Schema), Name: table.Name}, cmp.Or(table.Alias, table.Name),
		string(st.Source(sqlsyntax.Span{From: on + 1, To: st.Count()}))}
	if join.Table == rule.Table {
		return Join{}, errors.New("it names the rule's own table; name the parent of its rows")
	}
	return join, CheckExpression(join.On, false)
}

// TablesOf lists the tables whose writes the rules check.
func TablesOf(all []rules.Rule) (names []rules.TableName) {
	for i := range all {
		join, _ := JoinOf(&all[i]) // a rule with a bad one does not load
		for _, name := range []rules.TableName{all[i].Table, join.Table} {
			if name.Name != "" && !slices.Contains(names, name) {
				names = append(names, name)
			}
		}
	}
	return names
}

// Qualified returns sql with a database before each table of its subqueries that names none.
func Qualified(sql, database string) string {
	st, e := parse(sql)
	bare := map[int]bool{}
	for _, q := range e.Queries() {
		for _, table := range q.Tables {
			bare[table.Reference.From] = table.Rows == nil && table.Schema == "" && !table.IsDual()
		}
	}
	var out []byte
	for i := range st.Count() {
		if out = append(out, st.Gap(i)...); bare[i] {
			out = append(out, st.Dialect.Quote(database)+"."...)
		}
		out = append(out, st.Text(i)...)
	}
	return string(out)
}
