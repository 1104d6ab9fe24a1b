package catalog

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/go-mysql-org/go-mysql/mysql"

	"stockgate/internal/common/config"
	"stockgate/internal/common/database"
	"stockgate/rules"
	"stockgate/rules/schema"
)

// Verify checks the rules against a catalog of their tables, and changes
// nothing. If rules are at fault the error is a config.Problems with every
// mistake; any other error means that the server could not be asked.
func Verify(ctx context.Context, pool *database.Pool, cfg *config.Config, cat *schema.Catalog) error {
	problems := cfg.RepeatedRules(cat.Server.FoldNames)
	src := &source{ctx: ctx, pool: pool, server: cat.Server}
	for i := range cfg.Rules {
		check := ruleCheck{source: src, account: cfg.Backend.User, rule: &cfg.Rules[i], table: cat.Tables[cfg.Rules[i].Table]}
		check.join, _ = schema.JoinOf(check.rule) // a rule with a bad one does not load
		if check.parent = cat.Tables[check.join.Table]; check.table != nil {
			check.bound = Bind(cat, check.rule)
		}
		check.report = func(key, cause string) {
			problems = append(problems, cfg.Source.RuleProblem(i, key, key+": "+cause))
		}
		if check.run(); src.err != nil {
			return fmt.Errorf("cannot check the rule for %s: %w", check.rule.Name(), src.err)
		}
	}
	return problems.Err()
}

// ruleCheck is the check of one rule. Its table is nil if the catalog lacks it.
type ruleCheck struct {
	*source
	account       string
	rule          *rules.Rule
	join          schema.Join
	table, parent *schema.Table
	bound         *schema.Rule
	report        func(key, cause string)
}

func (c ruleCheck) run() {
	if c.table == nil {
		c.checkExists("table", c.rule.Table)
		return
	}
	// With grants on only some columns, the catalog would lack the others.
	if c.query("SELECT * FROM " + c.from() + " LIMIT 0"); mayNotRead(c.err) {
		c.err = nil
		c.report("table", fmt.Sprintf("the account %q may not read all of %q; grant it SELECT on the table", c.account, c.rule.Table))
		return
	}
	if len(c.table.Key) == 0 && !c.rule.IsTotal() {
		c.report("table", fmt.Sprintf("%q has no primary key, and stockgate tells rows apart by it", c.rule.Table))
	}
	c.checkColumns()
	if c.rule.Join != "" && c.parent == nil {
		c.checkExists("join", c.join.Table)
		return
	}
	if c.rule.IsTotal() {
		c.checkTotal()
	}
	c.checkExists("orders", c.rule.Orders)
	c.checkExpression("join", c.join.On, c.bound.On)
	c.checkExpression("total", c.rule.Total, c.bound.Amount)
	c.checkExpression("min", c.rule.Min.SQL, c.bound.Low)
	c.checkExpression("max", c.rule.Max.SQL, c.bound.High)
	c.checkExpression("where", c.rule.Where, c.bound.Filter)
}

func mayNotRead(err error) bool {
	code := database.Code(err)
	return code == mysql.ER_TABLEACCESS_DENIED_ERROR || code == mysql.ER_COLUMNACCESS_DENIED_ERROR
}

// checkTotal reports the columns that a total uses where it cannot.
func (c ruleCheck) checkTotal() {
	bound := c.bound
	for key, pieces := range map[string]schema.Template{"min": bound.Low, "max": bound.High, "total": bound.Amount} {
		for i, piece := range pieces {
			if slices.Index(pieces, piece) < i {
				continue
			} else if key == "total" && piece.OfParent {
				c.report(key, fmt.Sprintf("%q is a column of the joined table; a total adds up columns of %q", piece.Column.Name, c.rule.Table))
			} else if key != "total" && piece.Column != nil && !slices.Contains(bound.Key, piece.Column) {
				c.report(key, fmt.Sprintf("%q differs within a group; a total's bound may use only the columns in per", piece.Column.Name))
			}
		}
	}
	for _, name := range c.rule.During {
		if column := c.column("during", name); column != nil && !column.HoldsNumbers() && !column.HoldsTimes() {
			c.report("during", fmt.Sprintf("%q is of type %s; a start or an end is a date, a time or a number", column.Name, strings.ToUpper(column.Type)))
		}
	}
}

func (c ruleCheck) from() string { return database.Ident(c.table.Name.Schema, c.table.Name.Name) }

// checkExists says why the table that a key names cannot be found.
func (c ruleCheck) checkExists(key string, name rules.TableName) {
	if name.Name == "" {
		return
	}
	const missing = "the %s %q does not exist, or the account %q has no grant on it%s"
	found, hint := c.find(name.Schema, `SELECT schema_name FROM information_schema.schemata
		WHERE schema_name NOT IN ('information_schema', 'performance_schema', 'mysql', 'sys')`)
	if found == nil {
		c.report(key, fmt.Sprintf(missing, "database", name.Schema, c.account, hint))
		return
	}
	found, hint = c.find(name.Name, "SELECT table_name, table_type FROM information_schema.tables WHERE table_schema = "+database.Text(c.fold(name.Schema)))
	switch {
	case found != nil && key == "orders":
	case found != nil && found[1].Text == "VIEW":
		c.report(key, fmt.Sprintf("%q is a view; name the table that it reads", name))
	default:
		c.report(key, fmt.Sprintf(missing, "table", name, c.account, hint))
	}
}

// find returns the row of a query that starts with name, and a hint at the nearest names.
func (s *source) find(name, query string) (found []cell, hint string) {
	var names []string
	for _, row := range s.query(query) {
		if s.fold(row[0].Text) == s.fold(name) {
			found = row
		}
		names = append(names, row[0].Text)
	}
	slices.Sort(names)
	return found, config.Hint(name, names)
}

func (c ruleCheck) checkColumns() {
	if column := c.column(c.rule.ColumnKey(), c.rule.Column); column != nil {
		c.checkProtected(column)
	}
	c.column("version", c.rule.Version)
	key := config.GroupKey(c.rule)
	for _, name := range c.rule.Per {
		if column := c.column(key, name); column != nil && column.Generated {
			c.report(key, fmt.Sprintf("%q is a generated column; name the columns that the app inserts", name))
		}
	}
}

// column returns nil for a key that is not set, and for a missing column, which it reports.
func (c ruleCheck) column(key, name string) *schema.Column {
	column := c.table.Column(name)
	if column == nil && name != "" {
		c.report(key, c.noColumn(name))
	}
	return column
}

func (c ruleCheck) noColumn(name string) string { return noColumn(c.rule.Table, c.table, name) }

func noColumn(spelled rules.TableName, table *schema.Table, name string, otherWords ...string) string {
	var names []string
	for _, column := range table.Columns {
		names = append(names, column.Name)
	}
	return fmt.Sprintf("%q has no column %q%s", spelled, name, config.Hint(name, append(names, otherWords...)))
}

// stateTypes are those, besides numbers and strings, for which the proxy can tell what a written value will read as.
var stateTypes = []string{"enum", "date", "datetime", "timestamp", "time", "uuid", "inet4", "inet6"}

func (c ruleCheck) checkProtected(column *schema.Column) {
	exact := column.Kind == schema.Integer || column.Kind == schema.Decimal
	key, typeName := c.rule.ColumnKey(), strings.ToUpper(column.Type)
	counts := column.Kind != schema.Other && column.Type != "binary" // BINARY pads its digits with zero bytes.
	switch {
	case c.rule.State && column.Kind == schema.Other && !slices.Contains(stateTypes, column.Type):
		c.report(key, fmt.Sprintf("%q is of type %s; a state is a number, a string, an ENUM, a date or a time", column.Name, typeName))
	case c.rule.State && column.AutoUpdated:
		c.report(key, fmt.Sprintf("%q is ON UPDATE CURRENT_TIMESTAMP; protect a column that only the app writes", column.Name))
	case column.Type == "enum" && (c.rule.Max.SQL != "" || !c.rule.Min.Implied && c.rule.Min.SQL != "" || !c.rule.Step.IsNull()):
		c.report(key, fmt.Sprintf("%q is an ENUM, which holds a state and takes no min, max or step", column.Name))
	case !c.rule.State && !counts && column.Type != "enum":
		c.report(key, fmt.Sprintf("%q is of type %s; a column that counts is an integer, a DECIMAL, a DOUBLE or text; "+
			"for a status, an owner or a serial number, write state in place of column", column.Name, typeName))
	case column.Generated:
		c.report(key, fmt.Sprintf("%q is a generated column; protect the column that the app writes", column.Name))
	case slices.Contains(c.table.Key, column.Name):
		c.report(key, fmt.Sprintf("%q is part of the primary key, so each write would make it another row", column.Name))
	case exact && c.rule.Step.Scale() > column.Scale:
		c.report("step", fmt.Sprintf("%q cannot change by %s, since it keeps %d digits after the point",
			column.Name, c.rule.Step, column.Scale))
	}
}
