package rehearse

import (
	"bytes"
	"cmp"
	"regexp"
	"slices"
	"strings"
	"unicode/utf8"

	"stockgate/internal/common/collect"
	"stockgate/internal/common/database"
	"stockgate/internal/sqlsyntax"
	"stockgate/proxy"
	"stockgate/rules"
)

// A statement past these limits runs, and is not looked into.
const longestStatement, deepestStatement = 1 << 20, 100

// statement is one of the app's, with its parameters.
type statement struct {
	*sqlsyntax.Statement
	tree   *sqlsyntax.Tree
	schema string
	// params has a nil for each NULL.
	params [][]byte
	// queries has the statement's own and all those within it.
	queries []*sqlsyntax.Query
}

func parse(seen *proxy.Seen) *statement {
	s := &statement{Statement: sqlsyntax.Parse(bytes.Clone(seen.Text[:min(len(seen.Text), longestStatement)]), seen.Dialect),
		tree: &sqlsyntax.Tree{}, schema: seen.Schema}
	if len(seen.Text) > longestStatement || s.Depth > deepestStatement {
		return s
	}
	for _, param := range seen.Params {
		s.params = append(s.params, bytes.Clone(param.Text[:min(len(param.Text), longestValue*utf8.UTFMax)]))
	}
	s.tree = s.Tree()
	s.queries = s.tree.Expr().Queries()
	return s
}

func (s *statement) nameOf(t *sqlsyntax.Table) rules.TableName {
	return rules.TableName{Schema: cmp.Or(t.Schema, s.schema), Name: t.Name}
}

func (s *statement) is(named *sqlsyntax.Table, t table) bool {
	return strings.EqualFold(s.nameOf(named).String(), t.Name.String())
}

// sources lists the tables that the statement's queries name.
func (s *statement) sources() (tables []*sqlsyntax.Table) {
	for _, query := range s.queries {
		tables = append(tables, query.Tables...)
	}
	return collect.Where(tables, isStored)
}

func isStored(t *sqlsyntax.Table) bool { return t.Rows == nil && !t.IsDual() }

// targets lists the tables whose rows the statement may change.
func (s *statement) targets() []*sqlsyntax.Table {
	switch s.tree.Form {
	case sqlsyntax.Insert:
		return []*sqlsyntax.Table{s.tree.New.Into}
	case sqlsyntax.Update, sqlsyntax.Delete:
		return collect.Where(s.tree.Query.Tables, isStored)
	}
	return nil
}

// label is what the operator sees of a statement, such as INSERT INTO orders. It has none of the values.
func (s *statement) label() string {
	verb := strings.ToUpper(s.Lower(s.tree.From))
	if targets := s.targets(); len(targets) > 0 {
		return verb + map[sqlsyntax.Form]string{sqlsyntax.Insert: " INTO", sqlsyntax.Delete: " FROM"}[s.tree.Form] + " " + targets[0].Name
	}
	switch sources := s.sources(); {
	case len(sources) > 0 && s.isLocking():
		return verb + " FROM " + sources[0].Name + " with a lock"
	case len(sources) > 0:
		return verb + " FROM " + sources[0].Name
	case verb == "LOCK":
		return "LOCK TABLES"
	}
	return verb
}

func (s *statement) isLocking() bool {
	return slices.ContainsFunc(s.queries, func(q *sqlsyntax.Query) bool { return q.Locking })
}

// valueAt returns what a literal or a parameter holds. It reports false for NULL, and for any other token.
func (s *statement) valueAt(i int) (string, bool) {
	switch s.Kind(i) {
	case sqlsyntax.String:
		return s.Content(i), true
	case sqlsyntax.Number:
		return string(s.Text(i)), true
	case sqlsyntax.Param:
		if n := s.ParamIndex(i); n < len(s.params) && s.params[n] != nil {
			if !utf8.Valid(s.params[n]) && strings.HasPrefix(s.Dialect.Charset, "utf8") { // such as a UUID's 16 bytes
				return string(s.params[n]), true
			}
			return s.Dialect.Decode(string(s.params[n])), true
		}
	}
	return "", false
}

// values lists what the literals and parameters in a span hold.
func (s *statement) values(span sqlsyntax.Span) (values []string) {
	for i := span.From; i < span.To; i++ {
		if value, known := s.valueAt(i); known {
			values = append(values, value)
		}
	}
	return values
}

func (s *statement) mentions(span sqlsyntax.Span, value string) bool {
	return slices.ContainsFunc(s.values(span), func(own string) bool { return same(own, value) })
}

// unqualified writes a condition on one table for a rule on that table.
func (s *statement) unqualified(span sqlsyntax.Span) string {
	var sql strings.Builder
	for i := span.From; i < span.To; i++ {
		if i > span.From && len(s.Gap(i)) > 0 {
			sql.WriteByte(' ')
		}
		switch {
		case s.Is(i, "."), s.Is(i+1, "."):
		case s.Kind(i) == sqlsyntax.Name:
			sql.WriteString(sqlName(s.Name(i)))
		default:
			sql.WriteString(s.renderToken(i))
		}
	}
	return sql.String()
}

// render writes a part of the statement so that it means the same on any connection.
func (s *statement) render(span sqlsyntax.Span) string {
	var sql strings.Builder
	sources := s.sources()
	for i := span.From; i < span.To; i++ {
		if i > span.From && len(s.Gap(i)) > 0 {
			sql.WriteByte(' ')
		}
		if slices.ContainsFunc(sources, func(t *sqlsyntax.Table) bool { return t.Reference.From == i && t.Schema == "" }) {
			sql.WriteString(database.Ident(s.schema) + ".")
		}
		sql.WriteString(s.renderToken(i))
	}
	return sql.String()
}

func (s *statement) renderToken(i int) string {
	value, known := s.valueAt(i)
	switch kind := s.Kind(i); {
	case kind == sqlsyntax.Name:
		return database.Ident(s.Name(i))
	case kind == sqlsyntax.Param && !known:
		return "NULL"
	case kind == sqlsyntax.Param && s.Is(i-1, "limit"):
		return value
	case kind == sqlsyntax.Param, kind == sqlsyntax.String && !strings.HasPrefix(s.Lower(i-1), "_"): // an introducer says how to read the bytes
		return literal(value)
	}
	return s.Dialect.Decode(string(s.Text(i)))
}

var plainValue = regexp.MustCompile(`^[\w .:-]*$`)

// literal writes a value so that it reads the same in every sql_mode and character set, and in a configuration file.
func literal(value string) string {
	switch {
	case plainValue.MatchString(value):
		return "'" + value + "'"
	case utf8.ValidString(value):
		return database.Text(value)
	}
	return database.Bytes(value)
}
