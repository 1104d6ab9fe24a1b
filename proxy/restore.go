package proxy

import (
	"cmp"
	"slices"
	"strings"

	"github.com/go-mysql-org/go-mysql/mysql"

	"stockgate/internal/sqlsyntax"
	"stockgate/rules"
	"stockgate/rules/rewrite"
	"stockgate/rules/schema"
)

// freshTables has the protected tables that a connection has just created or truncated. Its new rows
// in them are not held to the bounds, so that an old oversell does not stop the restore of a dump.
type freshTables map[rules.TableName]bool

// endRestore is called for each planned statement. A read or a change of existing protected rows is no part of a restore.
func (f *freshTables) endRestore(plan *rewrite.Plan) {
	if plan.Read != nil || plan.Removal != nil || plan.Write != nil && plan.Write.Insert == nil {
		*f = nil
	}
}

// restores reports whether a write inserts into a fresh table.
func (c *conn) restores(write *rewrite.Write) bool {
	return write.Insert != nil && c.fresh[c.rules.catalog.Server.Fold(write.Insert.Into.Table.Name)]
}

// movesRows reports whether DDL may put another table's rows under a name.
func movesRows(ddl *sqlsyntax.Statement) bool {
	return ddl.Find(ddl.All(), "rename", "exchange") < ddl.All().To
}

// define runs DDL, and notes a protected table that it leaves fresh.
func (c *conn) define(st *statement) (reply, error) {
	if !c.rules.MayName(st.sql()) {
		return c.runChecked(st)
	}
	if failed, err := st.learnSettings(); err != nil || failed.Err != nil {
		return failed, err
	}
	where := st.where()
	if c.fresh != nil && movesRows(sqlsyntax.Parse(st.sql(), where.dialect)) {
		c.fresh = nil
	}
	ddl := sqlsyntax.ParseTableDDL(st.sql(), where.dialect)
	table, protected := c.rules.protectedTable(rules.TableName{Schema: cmp.Or(ddl.Schema, where.schema), Name: ddl.Name})
	if !protected {
		return c.runChecked(st)
	}
	fresh, err := c.rules.wouldEmpty(st, ddl, table)
	if err != nil {
		return reply{}, err
	}
	end, err := c.runChecked(st)
	if err != nil || end.Err != nil || !fresh {
		return end, err
	}
	if ddl.IfNotExists { // another connection may have been quicker
		if existed, err := st.backend.Warned(&end, mysql.ER_TABLE_EXISTS_ERROR); err != nil || existed {
			return end, err
		}
	}
	if c.fresh == nil {
		c.fresh = freshTables{}
	}
	c.fresh[c.rules.catalog.Server.Fold(table)] = true
	return end, nil
}

// protectedTable returns a table's name as the rules spell it, if they name it.
func (b *ruleSet) protectedTable(name rules.TableName) (_ rules.TableName, found bool) {
	server, tables := b.catalog.Server, schema.TablesOf(b.cfg.Rules)
	i := slices.IndexFunc(tables, func(table rules.TableName) bool { return server.Fold(table) == server.Fold(name) })
	if i < 0 {
		return rules.TableName{}, false
	}
	return tables[i], true
}

// wouldEmpty reports whether the DDL, if it succeeds, creates or empties the protected table.
func (p *planner) wouldEmpty(st *statement, ddl sqlsyntax.TableDDL, table rules.TableName) (bool, error) {
	switch {
	case ddl.IfNotExists: // the server's note that it exists is not enough, since sql_notes may be off
		p.refresh()
		return p.catalog.Tables[table] == nil, nil
	case ddl.Truncates: // a temporary table may hide it
		dialect := st.backend.Settings.Dialect
		result, err := st.ask("SHOW CREATE TABLE " + dialect.Quote(table.Schema) + "." + dialect.Quote(table.Name))
		if err != nil || result.Reply.Err != nil {
			return false, err
		}
		return strings.HasPrefix(string(result.Rows[0][1]), "CREATE TABLE"), nil
	}
	return true, nil
}
