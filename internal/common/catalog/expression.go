package catalog

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	"stockgate/internal/common/database"
	"stockgate/rules/schema"
)

var unknownColumn = regexp.MustCompile(`^Unknown column '(.*)' in `)

// checkExpression has the server parse the SQL under one of a rule's keys. Pieces is the proxy's reading of it.
func (c ruleCheck) checkExpression(key, sql string, pieces schema.Template) {
	if sql == "" {
		return
	}
	if err := schema.CheckExpression(sql, key != "join"); err != nil {
		c.report(key, err.Error())
		return
	}
	// A check sees a write's new values only in the columns that the write names.
	for _, piece := range pieces {
		if piece.Column != nil && piece.Column.Generated {
			c.report(key, fmt.Sprintf("%q is a generated column; write out its expression instead", piece.Column.Name))
			return
		}
	}
	// The parent stays out unless it is used, so that SUM(n) is not ambiguous when it has an n too.
	from := c.from()
	if slices.ContainsFunc(pieces, func(p schema.Piece) bool { return p.OfParent }) {
		from += " JOIN " + database.Ident(c.join.Table.Schema, c.join.Table.Name) + " " + database.Ident(c.join.Alias)
	}
	// A subquery's tables are in the rule's database unless they name another.
	test := "(" + schema.Qualified(sql, c.rule.Table.Schema) + ") IS NULL"
	// In a WHERE the server rejects an aggregate, which only a total may be.
	query := "SELECT 1 FROM " + from + " WHERE " + test
	if key == "total" {
		query = "SELECT " + test + " FROM " + from
	}
	if refusal := c.try(query + " LIMIT 0"); refusal != nil {
		c.report(key, c.explain(key, sql, refusal))
	} else if len(TablesIn(sql, c.rule.Table.Schema)) > 0 {
		c.checkCorrelation(key, pieces)
	}
}

// checkCorrelation finds a subquery that names a column of the rule's table without the table. The
// server accepts that, but the proxy could not put the value of a row that is not stored yet in its place.
func (c ruleCheck) checkCorrelation(key string, pieces schema.Template) {
	pieces = slices.Clone(pieces)
	for i, piece := range pieces {
		if piece.Column != nil {
			pieces[i] = schema.Piece{Text: "NULL"}
		}
	}
	err := c.try("SELECT " + Spell(pieces) + " IS NULL LIMIT 0")
	if unknown := unknownColumn.FindStringSubmatch(database.Message(err)); unknown != nil {
		c.report(key, fmt.Sprintf("a subquery must name the table of the rule's own columns; write %s.%s", c.rule.Table.Name, unknown[1]))
	}
}

// explain words the server's refusal of an expression, with the nearest name if a column is unknown.
func (c ruleCheck) explain(key, sql string, err error) string {
	rejected := fmt.Sprintf("the server rejects %q as an expression on %q: %s", sql, c.rule.Table, strings.Join(strings.Fields(database.Message(err)), " "))
	unknown := unknownColumn.FindStringSubmatch(database.Message(err))
	if unknown == nil {
		if mayNotRead(err) {
			rejected += "; if that table exists, grant the account SELECT on it"
		}
		return rejected
	}

	switch qualifier, name, qualified := strings.Cut(unknown[1], "."); {
	case qualified && qualifier == c.rule.Table.Name:
		return c.noColumn(name)
	case qualified && c.parent != nil && qualifier == c.join.Alias:
		return noColumn(c.join.Table, c.parent, name)
	case qualified || len(TablesIn(sql, c.rule.Table.Schema)) > 0:
		return rejected
	case key != "where" && unknown[1] == sql:
		return noColumn(c.rule.Table, c.table, sql, "none")
	}
	return c.noColumn(unknown[1])
}
