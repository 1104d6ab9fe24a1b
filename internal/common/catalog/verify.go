package catalog

import (
	"context"
	"errors"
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
	src := &source{pool: pool, server: cat.Server}
	for i := range cfg.Rules {
		check := ruleCheck{source: src, rule: &cfg.Rules[i], table: cat.Tables[cfg.Rules[i].Table]}
		join, _ := schema.JoinOf(check.rule)
		if check.parent = cat.Tables[join.Table]; check.table != nil {
			check.bound = Bind(cat, check.rule)
		}
		check.report = func(key, cause string) {
			problems = append(problems, cfg.Source.RuleProblem(i, key, key+": "+cause))
		}
		if err := check.run(ctx, cfg.Backend.User); err != nil {
			return fmt.Errorf("cannot check the rule for %s: %w", check.rule.Name(), err)
		}
	}
	return problems.Err()
}

// ruleCheck is the check of one rule. Its table is nil if the catalog lacks it.
type ruleCheck struct {
	*source
	rule          *rules.Rule
	table, parent *schema.Table
	bound         *schema.Rule
	report        func(key, cause string)
}

func (c ruleCheck) run(ctx context.Context, account string) error {
	if c.table == nil {
		return c.checkExists(ctx, "table", c.rule.Table, account)
	}
	// With grants on only some columns, the catalog would lack the others.
	_, err := c.query(ctx, "SELECT * FROM "+c.from()+" LIMIT 0")
	if code := database.Code(err); code == mysql.ER_TABLEACCESS_DENIED_ERROR || code == mysql.ER_COLUMNACCESS_DENIED_ERROR {
		c.report("table", fmt.Sprintf("the account %q may not read all of %q; grant it SELECT on the table", account, c.rule.Table))
		return nil
	} else if err != nil {
		return err
	}
	if len(c.table.Key) == 0 && !c.rule.IsTotal() {
		c.report("table", fmt.Sprintf("%q has no primary key, and stockgate tells rows apart by it", c.rule.Table))
	}
	c.checkColumns()
	join, _ := schema.JoinOf(c.rule) // a rule with a bad one does not load
	if c.rule.Join != "" && c.parent == nil {
		return c.checkExists(ctx, "join", join.Table, account)
	}
	if c.rule.IsTotal() {
		c.checkTotal()
	}
	return errors.Join(
		c.checkExists(ctx, "orders", c.rule.Orders, account),
		c.checkExpression(ctx, "join", join.On, c.bound.On),
		c.checkExpression(ctx, "total", c.rule.Total, c.bound.Amount),
		c.checkExpression(ctx, "min", c.rule.Min.SQL, c.bound.Low),
		c.checkExpression(ctx, "max", c.rule.Max.SQL, c.bound.High),
		c.checkExpression(ctx, "where", c.rule.Where, c.bound.Filter))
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
func (c ruleCheck) checkExists(ctx context.Context, key string, name rules.TableName, account string) error {
	if name.Name == "" {
		return nil
	}
	schemas, err := c.query(ctx, "SELECT schema_name FROM information_schema.schemata")
	if err != nil {
		return err
	}
	schemas = slices.DeleteFunc(schemas, func(row []cell) bool {
		return slices.Contains([]string{"information_schema", "performance_schema", "mysql", "sys"}, row[0].Text)
	})
	const missing = "the %s %q does not exist, or the account %q has no grant on it%s"
	if c.find(schemas, name.Schema) == nil {
		c.report(key, fmt.Sprintf(missing, "database", name.Schema, account, hint(name.Schema, schemas)))
		return nil
	}
	tables, err := c.query(ctx, "SELECT table_name, table_type FROM information_schema.tables WHERE table_schema = "+
		database.Text(c.fold(name.Schema)))
	if err != nil {
		return err
	}
	switch row := c.find(tables, name.Name); {
	case row != nil && key == "orders":
	case row != nil && row[1].Text == "VIEW":
		c.report(key, fmt.Sprintf("%q is a view; name the table that it reads", name))
	default:
		c.report(key, fmt.Sprintf(missing, "table", name, account, hint(name.Name, tables)))
	}
	return nil
}

// find returns the row that starts with name.
func (s *source) find(rows [][]cell, name string) []cell {
	for _, row := range rows {
		if s.fold(row[0].Text) == s.fold(name) {
			return row
		}
	}
	return nil
}

func hint(name string, rows [][]cell) string {
	names := make([]string, len(rows))
	for i, row := range rows {
		names[i] = row[0].Text
	}
	slices.Sort(names)
	return config.Hint(name, names)
}

func (c ruleCheck) checkColumns() {
	if column := c.column(c.rule.ColumnKey(), c.rule.Column); column != nil {
		c.checkProtected(column)
	}
	c.column("version", c.rule.Version)
	key := "per"
	if c.rule.OncePer {
		key = "once_per"
	}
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
