package sqlsyntax

import "slices"

// Verb is what a statement does to a connection and its transaction.
type Verb uint8

// The verbs.
const (
	Select         Verb = iota // a query that sets FOUND_ROWS()
	Change                     // INSERT, UPDATE, DELETE, REPLACE, LOAD DATA
	Neutral                    // SHOW, DO, SET @x and others that leave all that is tracked alone
	Begin                      // BEGIN, START TRANSACTION
	Commit                     // COMMIT, XA COMMIT
	PrepareCommit              // XA PREPARE
	Rollback                   // ROLLBACK, XA ROLLBACK
	Savepoint                  // SAVEPOINT
	RollbackTo                 // ROLLBACK TO SAVEPOINT
	Release                    // RELEASE SAVEPOINT
	Set                        // changes settings: SET, USE
	SetTransaction             // SET TRANSACTION, for the next transaction only
	AutocommitOn               // SET autocommit = anything that may be on
	AutocommitOff              // SET autocommit = 0
	LockTables                 // LOCK TABLES
	UnlockTables               // UNLOCK TABLES
	Call                       // CALL, and MariaDB's compound statements
	Prepare                    // PREPARE
	Execute                    // EXECUTE
	Deallocate                 // DEALLOCATE PREPARE
	Kill                       // KILL
	Define                     // DDL and the other statements that commit implicitly
)

// cursor reads a statement's first words without keeping them.
type cursor struct {
	scanner
	token Token
}

func newCursor(text []byte, dialect Dialect) cursor {
	c := cursor{scanner: scanner{text: text, dialect: dialect}}
	c.advance()
	return c
}

func (c *cursor) advance() { c.token = c.next() }

func (c *cursor) is(words ...string) bool {
	return slices.ContainsFunc(words, func(word string) bool { return c.token.is(c.text, word) })
}

// take moves past the token if it is one of words.
func (c *cursor) take(words ...string) bool {
	found := c.is(words...)
	if found {
		c.advance()
	}
	return found
}

// done reports whether the statement has ended.
func (c *cursor) done() bool { return c.token.Kind == End || c.is(";") }

// seek moves to the first of words outside parentheses, or to the end of the statement.
func (c *cursor) seek(words ...string) {
	for depth := 0; !c.done() && (depth > 0 || !c.is(words...)); c.advance() {
		if c.is("(") {
			depth++
		} else if c.is(")") {
			depth--
		}
	}
}

// Classify returns the verb of the first statement in text. It does not allocate.
func Classify(text []byte, dialect Dialect) Verb {
	c := newCursor(text, dialect)
	return c.verb()
}

// InsertTable returns the table that an INSERT names, and its database if it names that too.
// Name is empty for any other statement.
func InsertTable(text []byte, dialect Dialect) (schema, name string) {
	return tableAfter(text, dialect, "insert", "replace")
}

// WrittenTable returns the first name in a statement that changes rows, which is nearly always its table.
func WrittenTable(text []byte, dialect Dialect) string {
	_, name := tableAfter(text, dialect, "insert", "replace", "update", "delete")
	return name
}

// UpdatedTable is WrittenTable for an UPDATE, and empty for any other statement.
func UpdatedTable(text []byte, dialect Dialect) string {
	_, name := tableAfter(text, dialect, "update")
	return name
}

// IsInsert reports whether a statement starts with that word.
func IsInsert(text []byte, dialect Dialect) bool {
	c := newCursor(text, dialect)
	return c.is("insert")
}

func tableAfter(text []byte, dialect Dialect, verbs ...string) (schema, name string) {
	c := newCursor(text, dialect)
	if c.take("set") { // MariaDB's drivers may put SET STATEMENT … FOR first
		c.seek("for")
		c.take("for")
	}
	if !c.take(verbs...) {
		return "", ""
	}
	for c.take("low_priority", "delayed", "high_priority", "ignore", "into", "from") {
		continue
	}
	return c.tableName()
}

// TableDDL is a CREATE TABLE or a TRUNCATE. Schema is empty unless the statement names it.
type TableDDL struct {
	Schema, Name           string
	Truncates, IfNotExists bool
}

// ParseTableDDL returns an empty Name for any other statement, CREATE TEMPORARY TABLE among them.
func ParseTableDDL(text []byte, dialect Dialect) (ddl TableDDL) {
	c := newCursor(text, dialect)
	switch {
	case c.take("truncate"):
		ddl.Truncates = true
		c.take("table")
	case c.take("create"):
		c.take("or")
		c.take("replace")
		if !c.take("table") {
			return TableDDL{}
		}
		ddl.IfNotExists = c.take("if") && c.take("not") && c.take("exists")
	default:
		return TableDDL{}
	}
	ddl.Schema, ddl.Name = c.tableName()
	return ddl
}

func (c *cursor) tableName() (schema, name string) {
	for c.token.Kind == Word || c.token.Kind == Name {
		schema, name = name, identifier(c.text[c.token.Start:c.token.End], &c.dialect)
		if c.advance(); !c.take(".") {
			break
		}
	}
	return schema, name
}

func (c *cursor) verb() Verb {
	for c.take("set") {
		if !c.take("statement") {
			return c.set()
		}
		c.seek("for")
		c.take("for")
	}
	if c.take("with") {
		c.seek("select", "update", "delete")
	}
	switch {
	case c.is("select", "(", "table", "values"):
		return Select
	case c.is("insert", "update", "delete", "replace"):
		return Change
	case c.take("load"):
		return pick(c.is("index"), Define, Change)
	case c.is("use"):
		return Set
	case c.is("call", "{", "if", "case", "loop", "while", "repeat", "for", "declare"):
		return Call
	case c.is("prepare"):
		return Prepare
	case c.is("execute"):
		return Execute
	case c.is("kill"):
		return Kill
	case c.done(), c.is("show", "do", "explain", "describe", "desc", "help", "handler", "get", "signal", "resignal", "checksum"):
		return Neutral
	case c.take("deallocate", "create", "drop"):
		c.take("or")
		c.take("replace")
		return pick(c.is("prepare"), Deallocate, pick(c.is("temporary"), Neutral, Define))
	}
	return c.transactionVerb()
}

func (c *cursor) transactionVerb() Verb {
	switch {
	case c.take("begin"):
		return pick(c.done() || c.is("work"), Begin, Call)
	case c.take("start"):
		return pick(c.is("transaction"), Begin, Define)
	case c.is("commit"):
		return Commit
	case c.take("rollback"):
		c.take("work")
		return pick(c.is("to"), RollbackTo, Rollback)
	case c.is("savepoint"):
		return Savepoint
	case c.is("release"):
		return Release
	case c.take("xa"):
		return pick(c.is("commit"), Commit, pick(c.is("prepare"), PrepareCommit, pick(c.is("rollback"), Rollback, Neutral)))
	case c.take("lock"):
		return pick(c.is("table", "tables"), LockTables, Define)
	case c.take("unlock"):
		return pick(c.is("table", "tables"), UnlockTables, Define)
	case c.take("analyze"):
		c.seek("table", "tables", "select", "update", "delete", "insert", "replace")
		return pick(c.is("table", "tables"), Define, pick(c.is("select"), Neutral, Change))
	}
	c.advance()
	return pick(c.is(":"), Call, Define)
}

// set classifies a SET statement by the weightiest of its assignments.
func (c *cursor) set() Verb {
	switch {
	case c.is("transaction"):
		return SetTransaction
	case c.is("password", "default"):
		return Define
	}
	verb := Neutral
	for ; !c.done(); c.take(",") {
		c.take("session", "local")
		name := c.text[c.token.Start:c.token.End]
		switch {
		case len(name) > 1 && name[0] == '@' && name[1] != '@':
		case c.namesAutocommit():
			c.take("=", ":=")
			zero := c.is("off", "false") || string(c.text[c.token.Start:c.token.End]) == "0"
			if c.advance(); !zero || !c.done() && !c.is(",") {
				return AutocommitOn
			}
			verb = pick(verb == Neutral, AutocommitOff, verb)
		default:
			verb = Set
		}
		c.seek(",")
	}
	return verb
}

// namesAutocommit moves past a variable's name, in any of its spellings.
func (c *cursor) namesAutocommit() bool {
	const want = "autocommit"
	found := false
	for ; !c.done() && !c.is("=", ":=", ","); c.advance() {
		t := c.token
		if last := c.text[t.End-1]; last == '`' || last == '"' {
			t.End--
		}
		t.Start, t.Kind = max(t.Start, t.End-int32(len(want))), Word
		found = found || t.is(c.text, want)
	}
	return found
}

func pick(condition bool, yes, no Verb) Verb {
	if condition {
		return yes
	}
	return no
}
