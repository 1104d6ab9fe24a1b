// Package schema has the definitions of the protected tables, and binds the rules to them.
package schema

import (
	"cmp"
	"math"
	"strconv"
	"strings"

	"stockgate/internal/common/collect"
	"stockgate/internal/common/number"
	"stockgate/internal/sqlsyntax"
	"stockgate/rules"
)

// Server is what planning needs to know of the database server.
type Server struct {
	MariaDB bool
	// Version is spelled as in executable comments: 80403, 101111.
	Version int
	// FoldNames is set when lower_case_table_names is not 0.
	FoldNames bool
	// Cluster is the UUID of the Galera cluster that the server is a node of, or empty.
	Cluster string
}

// Kind groups the column types that behave alike.
type Kind uint8

// The kinds of column.
const (
	Other   Kind = iota // dates, JSON, ENUM, BIT and the rest
	Integer             // TINYINT to BIGINT
	Decimal             // DECIMAL
	Float               // FLOAT and DOUBLE
	Text                // CHAR, VARCHAR and TEXT
	Binary              // BINARY, VARBINARY and BLOB
)

// Column is one column of a protected table.
type Column struct {
	Name string
	Kind Kind
	// Type is the bare type name in lower case, such as varchar or date.
	Type string
	// Length is the most characters that a Text or Binary column holds.
	Length int64
	// Scale is the count of digits after a Decimal's point or a time's seconds.
	Scale              int
	Charset, Collation string
	// Default is an SQL expression that reads the same in every sql_mode and
	// character set; empty when the column has no default.
	Default string
	// Members has an ENUM's values, in order.
	Members       []string
	Unsigned      bool
	Nullable      bool
	AutoIncrement bool
	Generated     bool
	Invisible     bool
	// AutoUpdated is set by ON UPDATE CURRENT_TIMESTAMP.
	AutoUpdated bool
}

// HoldsText is true of character and binary strings.
func (c *Column) HoldsText() bool { return c.Kind == Text || c.Kind == Binary }

// HoldsNumbers is true of the numeric kinds.
func (c *Column) HoldsNumbers() bool {
	return c.Kind == Integer || c.Kind == Decimal || c.Kind == Float
}

// HoldsTimes is true of dates and times.
func (c *Column) HoldsTimes() bool {
	return timeTypes[c.Type]
}

var timeTypes = sqlsyntax.WordSet("date datetime timestamp time")

var integerBits = map[string]uint{"tinyint": 8, "smallint": 16, "mediumint": 24, "int": 32}

// Range has the least and the greatest value of an Integer.
func (c *Column) Range() rules.Limits {
	unused := 64 - cmp.Or(integerBits[c.Type], 64)
	if c.Unsigned {
		most, _ := number.Parse(strconv.FormatUint(math.MaxUint64>>unused, 10))
		return rules.Limits{Min: number.Zero, Max: most}
	}
	return rules.Limits{Min: number.Int(math.MinInt64 >> unused), Max: number.Int(math.MaxInt64 >> unused)}
}

// CountsTrailingSpaces is true of text in a NO PAD collation, such as MySQL 8's default.
func (c *Column) CountsTrailingSpaces() bool {
	return c.Kind == Text && (strings.Contains(c.Collation, "_0900_") || strings.Contains(c.Collation, "_nopad_"))
}

// Index is an index on plain columns.
type Index struct {
	Columns []string
	Unique  bool
}

// LooseKey is a unique index with a prefix, a generated column or an expression.
// Two rows collide on it if they agree on Columns and Inputs, and none of Computed is NULL.
type LooseKey struct {
	Columns []string
	// Computed has SQL for each computed part, and Inputs the columns that those use.
	Computed, Inputs []string
}

// Table is the definition of a protected table.
type Table struct {
	Name    rules.TableName
	Columns []Column
	// Key lists the columns of the primary key.
	Key []string
	// Indexes includes the primary key.
	Indexes   []Index
	LooseKeys []LooseKey
	// Transactional is false for engines that cannot roll back, such as MyISAM.
	Transactional bool
	// NoTriggers is set when the table is known to have no trigger. An account
	// that may not see triggers cannot know.
	NoTriggers bool
}

// Column finds a column by name, in any letter case. It returns nil if there is none.
func (t *Table) Column(name string) *Column {
	for i := range t.Columns {
		if strings.EqualFold(t.Columns[i].Name, name) {
			return &t.Columns[i]
		}
	}
	return nil
}

// Named is Column for each of some names.
func (t *Table) Named(names []string) []*Column { return collect.Map(names, t.Column) }

// Visible lists the columns that * stands for.
func (t *Table) Visible() (columns []*Column) {
	for i := range t.Columns {
		if !t.Columns[i].Invisible {
			columns = append(columns, &t.Columns[i])
		}
	}
	return columns
}

// Stored is a view or a routine.
type Stored struct {
	Name rules.TableName
	// SQL is a view's SELECT, or the statement that creates a routine, in UTF-8. It is empty if the account may not read it.
	SQL string
	// Mode is the sql_mode that a routine was written in.
	Mode string
	// Columns names a view's columns, if its SQL is empty.
	Columns []string
}

// Catalog is the server's definition of the protected tables at one moment.
type Catalog struct {
	Server Server
	// Tables is keyed by the names that the rules use, and lacks tables that do not exist.
	Tables map[rules.TableName]*Table
	// Renamed has, for a table that no longer exists, those that have the columns that it had.
	Renamed map[rules.TableName][]*Table
	// Views and Routines have those that may reach a protected table, by themselves or through each other.
	Views, Routines []Stored
}

// Fold gives the same name for names that are the same to the server.
func (s Server) Fold(name rules.TableName) rules.TableName {
	if s.FoldNames {
		return rules.TableName{Schema: strings.ToLower(name.Schema), Name: strings.ToLower(name.Name)}
	}
	return name
}
