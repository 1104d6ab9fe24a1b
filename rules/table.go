package rules

import "strings"

// Server is what planning needs to know of the database server.
type Server struct {
	MariaDB bool
	// Version is spelled as in executable comments: 80403, 101111.
	Version int
	// FoldNames is set when lower_case_table_names is not 0.
	FoldNames bool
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
	Default       string
	Nullable      bool
	AutoIncrement bool
	Generated     bool
	Invisible     bool
}

func (c *Column) holdsText() bool { return c.Kind == Text || c.Kind == Binary }

func (c *Column) holdsNumbers() bool {
	return c.Kind == Integer || c.Kind == Decimal || c.Kind == Float
}

// countsTrailingSpaces is true of text in a NO PAD collation, such as MySQL 8's default.
func (c *Column) countsTrailingSpaces() bool {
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
	Name    TableName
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

// Catalog is the server's definition of the protected tables at one moment.
type Catalog struct {
	Server Server
	// Tables is keyed by the names that the rules use, and lacks tables that do not exist.
	Tables map[TableName]*Table
}
