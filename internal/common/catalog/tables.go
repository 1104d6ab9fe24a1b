package catalog

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"stockgate/internal/common/database"
	"stockgate/rules"
	"stockgate/rules/schema"
)

// Each statement returns a table's database and name first. None sorts or joins
// tables by name, since MariaDB would then open every table on the server.
const (
	tablesSQL = `SELECT table_schema, table_name,
		engine IN (SELECT engine FROM information_schema.engines WHERE transactions = 'YES')
		FROM information_schema.tables
		WHERE table_schema = %s AND table_name IN (%s) AND table_type IN ('BASE TABLE', 'SYSTEM VERSIONED')`
	columnsSQL = `SELECT table_schema, table_name, ordinal_position, column_name, data_type,
		character_maximum_length, COALESCE(numeric_scale, datetime_precision), character_set_name, collation_name,
		column_default, is_nullable, extra, generation_expression, column_type
		FROM information_schema.columns WHERE table_schema = %s AND table_name IN (%s)`
	indexesSQL = `SELECT table_schema, table_name, index_name, seq_in_index, column_name, sub_part, non_unique, %s, %s
		FROM information_schema.statistics
		WHERE table_schema = %%s AND table_name IN (%%s) AND index_type NOT IN ('FULLTEXT', 'SPATIAL', 'VECTOR')`
	triggersSQL = `SELECT event_object_schema, event_object_table
		FROM information_schema.triggers WHERE event_object_schema = %s AND event_object_table IN (%s)`
)

// tables returns the wanted tables of one database, by their folded names.
func (s *source) tables(schemaName string, wanted []rules.TableName, grants *grants) map[string]*schema.Table {
	literals := make([]string, len(wanted))
	for i, name := range wanted {
		literals[i] = database.Text(s.fold(name.Name))
	}
	byTable := func(format string) map[string][][]cell {
		groups := map[string][][]cell{}
		for _, row := range s.query(fmt.Sprintf(format, database.Text(schemaName), strings.Join(literals, ","))) {
			if key := s.fold(row[1].Text); s.fold(row[0].Text) == schemaName {
				groups[key] = append(groups[key], row)
			}
		}
		return groups
	}
	found, columns := byTable(tablesSQL), byTable(columnsSQL)
	indexes, triggers := byTable(fmt.Sprintf(indexesSQL, s.hiddenIndex(), s.indexExpression())), byTable(triggersSQL)
	tables := map[string]*schema.Table{}
	for key, rows := range found {
		t := &schema.Table{
			Name:          rules.TableName{Schema: rows[0][0].Text, Name: rows[0][1].Text},
			Transactional: rows[0][2].Int() == 1,
		}
		t.NoTriggers = len(triggers[key]) == 0 && grants.cover(t.Name)
		rowEnd := s.addColumns(t, columns[key])
		addIndexes(t, indexes[key], columns[key], rowEnd)
		tables[key] = t
	}
	return tables
}

// hiddenIndex is the condition for an index that the optimizer may not use.
func (s *source) hiddenIndex() string {
	switch {
	case s.server.MariaDB && s.server.Version >= 100600:
		return "ignored = 'YES'"
	case !s.server.MariaDB && s.server.Version >= 80000:
		return "is_visible = 'NO'"
	}
	return "FALSE"
}

// indexExpression selects the SQL of a functional key part.
func (s *source) indexExpression() string {
	if s.server.MariaDB || s.server.Version < 80013 {
		return "NULL"
	}
	return "expression"
}

var kinds = map[string]schema.Kind{
	"tinyint": schema.Integer, "smallint": schema.Integer, "mediumint": schema.Integer, "int": schema.Integer, "bigint": schema.Integer,
	"decimal": schema.Decimal, "float": schema.Float, "double": schema.Float,
	"char": schema.Text, "varchar": schema.Text,
	"tinytext": schema.Text, "text": schema.Text, "mediumtext": schema.Text, "longtext": schema.Text,
	"binary": schema.Binary, "varbinary": schema.Binary,
	"tinyblob": schema.Binary, "blob": schema.Binary, "mediumblob": schema.Binary, "longblob": schema.Binary,
}

// addColumns returns the name of the column that ends a system-versioned row's life, if there is one.
func (s *source) addColumns(t *schema.Table, rows [][]cell) (rowEnd string) {
	sortBy(rows, 2)
	for _, row := range rows {
		kind, extra, generation := strings.ToLower(row[4].Text), strings.ToUpper(row[11].Text), row[12].Text
		c := schema.Column{
			Name:          row[3].Text,
			Type:          kind,
			Kind:          kinds[kind],
			Length:        row[5].Int(),
			Scale:         int(row[6].Int()),
			Charset:       row[7].Text,
			Collation:     row[8].Text,
			Unsigned:      strings.Contains(row[13].Text, " unsigned") && kinds[kind] == schema.Integer,
			Nullable:      row[10].Text == "YES",
			AutoIncrement: strings.Contains(extra, "AUTO_INCREMENT"),
			Generated:     generation != "",
			AutoUpdated:   strings.Contains(extra, "ON UPDATE"),
			Invisible:     strings.Contains(extra, "INVISIBLE"),
		}

		c.Default = columnDefault(&c, row[9], s.server.MariaDB, strings.Contains(extra, "DEFAULT_GENERATED"))
		if c.Type == "enum" {
			addMembers(&c, row[13].Text)
		}
		if s.server.MariaDB && generation == "ROW END" {
			rowEnd = c.Name
		}
		t.Columns = append(t.Columns, c)
	}
	return rowEnd
}

// addIndexes leaves out rowEnd, which MariaDB adds to unique keys and which is the same in all current rows.
func addIndexes(t *schema.Table, rows, columns [][]cell, rowEnd string) {
	sortBy(rows, 3)
	byName := map[string][][]cell{}
	for _, row := range rows {
		if row[4].Null || row[4].Text != rowEnd {
			byName[row[2].Text] = append(byName[row[2].Text], row)
		}
	}
	// Whole values tell rows apart even when the primary key holds only their prefixes.
	for _, part := range byName["PRIMARY"] {
		t.Key = append(t.Key, part[4].Text)
	}
	for _, name := range slices.Sorted(maps.Keys(byName)) {
		if index := plainIndex(byName[name]); len(index.Columns) > 0 {
			t.Indexes = append(t.Indexes, index)
		}
		if key, ok := looseKey(byName[name], columns); ok {
			t.LooseKeys = append(t.LooseKeys, key)
		}
	}
}

// looseKey describes a unique index that is not on whole, stored columns alone.
func looseKey(parts, columns [][]cell) (key schema.LooseKey, ok bool) {
	for _, part := range parts {
		name, formula := part[4].Text, part[8].Text
		generated := slices.IndexFunc(columns, func(row []cell) bool { return row[3].Text == name && row[12].Text != "" })
		switch {
		case generated >= 0:
			formula, key.Computed = columns[generated][12].Text, append(key.Computed, database.Ident(name))
		case part[4].Null:
			key.Computed = append(key.Computed, expression(unescape.Replace(undoLatin1(formula))))
		default:
			key.Columns = append(key.Columns, name)
		}
		for _, row := range columns {
			if strings.Contains(strings.ToLower(formula), strings.ToLower(database.Ident(row[3].Text))) {
				key.Inputs = append(key.Inputs, row[3].Text)
			}
		}
		ok = ok || formula != "" || !part[5].Null
	}
	return key, ok && parts[0][6].Int() == 0
}

// plainIndex keeps the parts before the first prefix or expression. Columns
// after that would seem to find rows by themselves, which they do not.
func plainIndex(parts [][]cell) schema.Index {
	index := schema.Index{Unique: parts[0][6].Int() == 0}
	if hidden := parts[0][7].Int() == 1; hidden && !index.Unique {
		return index
	}
	for _, part := range parts {
		if column, prefix := part[4], part[5]; column.Null || !prefix.Null {
			index.Unique = false
			break
		}
		index.Columns = append(index.Columns, part[4].Text)
	}
	return index
}
