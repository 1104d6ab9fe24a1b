package check

import (
	"context"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"stockgate/internal/common/catalog"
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
}

func (s subject) warn(key, code, cause string) {
	s.add(Warning, code, s.cfg.Source.RuleProblem(s.index, key, cause))
}

func (s subject) from() string { return database.Ident(s.table.Name.Schema, s.table.Name.Name) }

// firstOfTable keeps what concerns a whole table from being said for each of its rules.
func (s subject) firstOfTable() bool {
	return slices.IndexFunc(s.cfg.Rules, func(r rules.Rule) bool { return s.catalog.Tables[r.Table] == s.table }) == s.index
}

// watches reports whether a change to the column can break the rule.
func (s subject) watches(column string) bool {
	names := append([]string{s.rule.Column}, s.rule.Per...)
	for _, sql := range []string{s.rule.Min.SQL, s.rule.Max.SQL, s.rule.Where} {
		names = slices.AppendSeq(names, sqlsyntax.Names([]byte(sql), sqlsyntax.Dialect{}))
	}
	return containsFold(names, column)
}

func containsFold(names []string, name string) bool {
	return slices.ContainsFunc(names, func(n string) bool { return strings.EqualFold(n, name) })
}

func (s subject) checkTable(ctx context.Context) error {
	if !s.table.Transactional && s.firstOfTable() {
		s.warn("table", "engine", fmt.Sprintf("%s has an engine that cannot roll back, such as MyISAM, "+
			"so writes to it before a refusal stay; convert it to InnoDB", s.rule.Table))
	}
	if err := s.checkCascades(ctx); err != nil {
		return err
	}
	if s.rule.OncePer {
		s.checkIndex()
		return s.checkInserters(ctx)
	}
	// A rule in observe mode is on its way to auto, so its orders may wait there.
	if s.rule.Orders.Table.Name != "" && s.rule.Enforced() && s.rule.Policy().Turns != rules.ScarceRows {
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

func (s subject) checkIndex() {
	cost := "scans the table"
	for _, index := range s.table.Indexes {
		pinned := 0
		for pinned < len(index.Columns) && containsFold(s.rule.Per, index.Columns[pinned]) {
			pinned++
		}
		if pinned == len(s.rule.Per) || index.Unique && pinned == len(index.Columns) {
			return
		}
		if pinned > 0 {
			cost = "reads every row with the same " + strings.Join(index.Columns[:pinned], " and ")
		}
	}
	s.warn("once_per", "no_index", fmt.Sprintf("%s has no index that starts with (%s), so the check of each INSERT %s",
		s.rule.Table, strings.Join(s.rule.Per, ", "), cost))
}

func (s subject) checkInserters(ctx context.Context) error {
	accounts, err := catalog.InsertOnly(ctx, s.inspector, s.table.Name)
	for _, account := range accounts {
		admitted := slices.ContainsFunc(s.cfg.Accounts, func(user string) bool { return strings.HasPrefix(account, "'"+user+"'@") })
		if admitted || len(s.cfg.Accounts) == 0 {
			s.warn("once_per", "no_select", fmt.Sprintf("the account %s holds INSERT on %s but not SELECT, "+
				"so an INSERT fails when its key must be checked on the app's own connection", account, s.rule.Table))
		}
	}
	return err
}

const quotedName = "`(?:[^`]|``)+`"

var (
	foreignKey = regexp.MustCompile(fmt.Sprintf(`(?m)^ *CONSTRAINT (%[1]s) FOREIGN KEY \(((?:%[1]s|[, ])+)\) REFERENCES .*\)(.*)$`, quotedName))
	// ON DELETE CASCADE removes whole rows, which breaks no rule.
	changesColumns = regexp.MustCompile(`ON UPDATE CASCADE|ON (UPDATE|DELETE) SET (NULL|DEFAULT)`)
)

// checkCascades reads SHOW CREATE TABLE, which needs no privilege beyond the SELECT that a rule takes.
func (s subject) checkCascades(ctx context.Context) error {
	rows, err := database.Query(ctx, s.pool, "SHOW CREATE TABLE "+s.from())
	if err != nil {
		return err
	}
	for _, key := range foreignKey.FindAllStringSubmatch(rows[0][1].Text, -1) {
		action := changesColumns.FindString(key[3])
		for column := range sqlsyntax.Names([]byte(key[2]), sqlsyntax.Dialect{}) {
			if action != "" && s.watches(column) {
				s.warn("table", "cascade", fmt.Sprintf("the foreign key %s is %s, so a write to its parent changes %s.%s unchecked",
					key[1], action, s.rule.Table, column))
			}
		}
	}
	return nil
}
