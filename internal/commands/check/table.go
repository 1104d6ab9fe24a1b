package check

import (
	"context"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"stockgate/internal/common/catalog"
	"stockgate/internal/common/config"
	"stockgate/internal/common/database"
	"stockgate/internal/sqlsyntax"
	"stockgate/rules"
	"stockgate/rules/schema"
)

// subject is one rule that fits its table.
type subject struct {
	*checker
	index int
	rule  *rules.Rule
	table *schema.Table
	bound *schema.Rule
}

func (s subject) warn(key, code, cause string) {
	s.add(Warning, code, s.cfg.Source.RuleProblem(s.index, key, cause))
}

func ident(table *schema.Table) string { return database.Ident(table.Name.Schema, table.Name.Name) }

// tables has the rule's own table, and then the one that it joins.
func (s subject) tables() []*schema.Table {
	if s.bound.Parent == nil {
		return []*schema.Table{s.table}
	}
	return []*schema.Table{s.table, s.bound.Parent.Table}
}

// keyOf is the rule's key that names one of its tables.
func (s subject) keyOf(table *schema.Table) string {
	if table == s.table {
		return "table"
	}
	return "join"
}

// firstOfTable keeps what concerns a whole table from being said for each of its rules.
func (s subject) firstOfTable() bool {
	return slices.IndexFunc(s.cfg.Rules, func(r rules.Rule) bool { return s.catalog.Tables[r.Table] == s.table }) == s.index
}

// watches reports whether a change to a column of one of the rule's tables can break it.
func (s subject) watches(table *schema.Table, name string) bool {
	column := table.Column(name)
	return s.bound.Uses(column) || s.bound.Low.Uses(column) || s.bound.High.Uses(column) || column != nil && column == s.table.Column(s.rule.Column)
}

func containsFold(names []string, name string) bool {
	return slices.ContainsFunc(names, func(n string) bool { return strings.EqualFold(n, name) })
}

func (s subject) checkTable(ctx context.Context) error {
	for _, table := range s.tables() {
		if !table.Transactional && (table != s.table || s.firstOfTable()) {
			s.warn(s.keyOf(table), "engine", fmt.Sprintf("%s has an engine that cannot roll back, such as MyISAM, "+
				"so writes to it before a refusal stay; convert it to InnoDB", table.Name))
		}
		if err := s.checkForeignKeys(ctx, table); err != nil {
			return err
		}
	}
	if s.rule.IsTotal() {
		if s.rule.Max.SQL == "" && !s.rule.HasFloor() {
			s.warn("total", "unused", fmt.Sprintf("%s has no bound that a write could cross; give it a max", s.rule.Name()))
		}
		s.checkIndexes()
		return s.checkInserters(ctx)
	}
	if s.rule.State {
		return nil
	}
	if s.table.Column(s.rule.Column).Type == "enum" {
		s.warn("column", codeState, fmt.Sprintf("%s is an ENUM, which does not count; %s", s.rule.Name(), useState))
	}
	// A rule in observe mode is on its way to auto, so its orders may wait there.
	if s.rule.Orders.Name != "" && s.rule.Enforced() && s.rule.Policy().Turns != rules.ScarceRows {
		s.warn("orders", "unused", fmt.Sprintf("orders has no effect in %s mode; only auto holds an order to the stock", s.rule.Mode))
	}
	// Merging is why rewrite is chosen. In the default mode it is a bonus, which takes a grant that few accounts have.
	if s.rule.Policy().Merges && s.rule.Mode != rules.Auto && !s.table.NoTriggers {
		return s.explainNoMerge(ctx)
	}
	return nil
}

func (s subject) explainNoMerge(ctx context.Context) error {
	visible, err := catalog.MaySeeTriggers(ctx, s.pool, s.table.Name)
	if err != nil {
		return err
	}
	why := "the table has triggers, which must fire for each write"
	if !visible {
		why = fmt.Sprintf("the account %q lacks TRIGGER on the table, and so cannot prove that it has no triggers", s.cfg.Backend.User)
	}
	s.warn("mode", "no_merge", fmt.Sprintf("writes to %s will be checked but not merged: %s", s.rule.Name(), why))
	return nil
}

func (s subject) checkInserters(ctx context.Context) error {
	accounts, err := catalog.InsertOnly(ctx, s.inspector, s.table.Name)
	for _, account := range accounts {
		admitted := slices.ContainsFunc(s.cfg.Accounts, func(user string) bool { return strings.HasPrefix(account, "'"+user+"'@") })
		if admitted || len(s.cfg.Accounts) == 0 {
			s.warn(config.GroupKey(s.rule), "no_select", fmt.Sprintf("the account %s holds INSERT on %s but not SELECT, "+
				"so an INSERT fails when its key must be checked on the app's own connection", account, s.rule.Table))
		}
	}
	return err
}

const useState = "write state in place of column"

const quotedName = "`(?:[^`]|``)+`"

var (
	foreignKey     = regexp.MustCompile(fmt.Sprintf(`(?m)^ *CONSTRAINT (%[1]s) FOREIGN KEY \(((?:%[1]s|[, ])+)\) REFERENCES .*\)(.*)$`, quotedName))
	changesColumns = regexp.MustCompile(`ON UPDATE CASCADE|ON (UPDATE|DELETE) SET (NULL|DEFAULT)`)
)

// checkForeignKeys reads SHOW CREATE TABLE, which needs no privilege beyond the SELECT that a rule takes.
func (s subject) checkForeignKeys(ctx context.Context, table *schema.Table) error {
	rows, err := database.Query(ctx, s.pool, "SHOW CREATE TABLE "+ident(table))
	if err != nil {
		return err
	}
	for _, key := range foreignKey.FindAllStringSubmatch(rows[0][1].Text, -1) {
		action := changesColumns.FindString(key[3])
		columns := slices.Collect(sqlsyntax.Names([]byte(key[2]), sqlsyntax.Dialect{}))
		if strings.Contains(key[3], "ON DELETE CASCADE") && s.harmedByDeletes(table, columns) {
			s.warn(s.keyOf(table), "cascade", fmt.Sprintf("the foreign key %s is ON DELETE CASCADE, so a DELETE on its parent takes rows out of %s unchecked",
				key[1], s.rule.Name()))
		}
		if !s.rule.State && containsFold(columns, s.rule.Column) {
			s.warn("column", codeState, fmt.Sprintf("%s is in the foreign key %s, and two ids that are written at once may be added up; %s", s.rule.Name(), key[1], useState))
		}
		for _, column := range columns {
			if action != "" && s.watches(table, column) {
				s.warn(s.keyOf(table), "cascade", fmt.Sprintf("the foreign key %s is %s, so a write to its parent changes %s.%s unchecked",
					key[1], action, table.Name, column))
			}
		}
	}
	return nil
}

// harmedByDeletes reports whether a total can fall below its min when the rows that agree on some columns go.
// A total with only a max is taken to add up positive amounts, and a group that goes whole leaves nothing to protect.
func (s subject) harmedByDeletes(table *schema.Table, columns []string) bool {
	wholeGroups := table == s.table && !slices.ContainsFunc(columns, func(name string) bool { return !containsFold(s.rule.Per, name) })
	return s.rule.IsTotal() && s.rule.HasFloor() && s.rule.Direction() <= 0 && !wholeGroups
}
