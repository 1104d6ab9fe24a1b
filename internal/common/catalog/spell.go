package catalog

import (
	"cmp"
	"strings"

	"stockgate/internal/common/database"
	"stockgate/internal/sqlsyntax"
	"stockgate/rules"
	"stockgate/rules/schema"
)

// The aliases under which Spell names a rule's table and the table that it joins.
const (
	OwnAlias    = "_own"
	ParentAlias = "_parent"
)

// Bind applies one rule to its tables. The catalog must have the rule's own.
func Bind(cat *schema.Catalog, rule *rules.Rule) *schema.Rule {
	var parent *schema.Protected
	if join, _ := schema.JoinOf(rule); cat.Tables[join.Table] != nil { // a rule with a bad join does not load
		parent = schema.Protect(cat.Tables[join.Table])
	}
	return schema.Protect(cat.Tables[rule.Table]).Bind(rule, parent)
}

// Spell writes a rule's expression in parentheses, as the proxy reads it. One that is not set is NULL.
func Spell(expression schema.Template) string {
	if expression == nil {
		return "NULL"
	}
	var sql strings.Builder
	for _, piece := range expression {
		switch {
		case piece.OfParent:
			sql.WriteString(database.Ident(ParentAlias, piece.Column.Name))
		case piece.Column != nil:
			sql.WriteString(database.Ident(OwnAlias, piece.Column.Name))
		case piece.IsName:
			sql.WriteString(database.Ident(piece.Text))
		default:
			sql.WriteString(piece.Text)
		}
	}
	return "(" + sql.String() + ")"
}

// TablesIn lists the tables that an expression's subqueries read. Those that name no database are in home.
func TablesIn(expression, home string) (names []rules.TableName) {
	st := sqlsyntax.Parse([]byte(expression), sqlsyntax.Dialect{})
	st.Expr(st.All()).Find(func(e *sqlsyntax.Expr) bool {
		for i := 0; e.Query != nil && i < len(e.Query.Tables); i++ {
			if table := e.Query.Tables[i]; table.Rows == nil && !table.IsDual() {
				names = append(names, rules.TableName{Schema: cmp.Or(table.Schema, home), Name: table.Name})
			}
		}
		return false
	})
	return names
}

// TablesRead lists the tables that the proxy's account must be able to read, some more than once.
func TablesRead(all []rules.Rule) []rules.TableName {
	names := schema.TablesOf(all)
	for _, r := range all {
		for _, sql := range []string{r.Total, r.Where, r.Min.SQL, r.Max.SQL} {
			names = append(names, TablesIn(sql, r.Table.Schema)...)
		}
	}
	return names
}
