package proxy

import (
	"cmp"
	"strings"

	"github.com/go-mysql-org/go-mysql/mysql"

	"stockgate/internal/common/collect"
	"stockgate/internal/sqlsyntax"
	"stockgate/proxy/internal/backend"
	"stockgate/rules"
	"stockgate/rules/rewrite"
	"stockgate/rules/schema"
)

// freshTables has the protected tables that a connection has just created or truncated. Its new rows
// in them are not held to the bounds, so that an old oversell does not stop the restore of a dump.
type freshTables = map[rules.TableName]bool

// endsRestore reports whether a statement reads or changes existing protected rows, which no restore does.
func endsRestore(plan *rewrite.Plan) bool {
	return plan.Read != nil || plan.Removal != nil || plan.Write != nil && plan.Write.Insert == nil
}

// restores reports whether a write inserts into a fresh table.
func (c *conn) restores(write *rewrite.Write) bool {
	return write.Insert != nil && c.fresh[c.rules.catalog.Server.Fold(write.Insert.Into.Table.Name)]
}

// define runs DDL, and notes a protected table that it leaves fresh.
func (c *conn) define(st *statement) error {
	if !c.rules.MayName(st.SQL()) {
		return c.runChecked(st)
	}
	if err := st.learnSettings(); err != nil {
		return err
	}
	where := st.where()
	if c.fresh != nil {
		if parsed := sqlsyntax.Parse(st.SQL(), where.dialect); parsed.Has(parsed.All(), "rename", "exchange") { // which may put another table's rows under a name
			c.fresh = nil
		}
	}
	ddl := sqlsyntax.ParseTableDDL(st.SQL(), where.dialect)
	table, protected := c.rules.protectedTable(rules.TableName{Schema: cmp.Or(ddl.Schema, where.schema), Name: ddl.Name})
	if !protected {
		return c.runChecked(st)
	}
	fresh, err := c.rules.wouldEmpty(st, ddl, table)
	if err != nil {
		return err
	}
	if err := c.runChecked(st); err != nil || !fresh {
		return err
	}
	if ddl.IfNotExists { // another connection may have been quicker
		if existed, err := st.backend.Warned(&st.end, nil, mysql.ER_TABLE_EXISTS_ERROR); err != nil || existed {
			return err
		}
	}
	collect.Put(&c.fresh, c.rules.catalog.Server.Fold(table), true)
	return nil
}

// protectedTable returns a table's name as the rules spell it, if they name it.
func (b *ruleSet) protectedTable(name rules.TableName) (_ rules.TableName, found bool) {
	fold := b.catalog.Server.Fold
	return collect.First(schema.TablesOf(b.cfg.Rules), func(table rules.TableName) bool { return fold(table) == fold(name) })
}

// wouldEmpty reports whether the DDL, if it succeeds, creates or empties the protected table.
func (p *planner) wouldEmpty(st *statement, ddl sqlsyntax.TableDDL, table rules.TableName) (bool, error) {
	switch {
	case ddl.IfNotExists: // the server's note that it exists is not enough, since sql_notes may be off
		p.refresh()
		return p.catalog.Tables[table] == nil, nil
	case ddl.Truncates: // a temporary table may hide it
		dialect := st.backend.Dialect
		result, err := st.ask("SHOW CREATE TABLE " + dialect.Quote(table.Schema) + "." + dialect.Quote(table.Name))
		return err == nil && strings.HasPrefix(string(result.Rows[0][1]), "CREATE TABLE"), backend.Fatal(err)
	}
	return true, nil
}
