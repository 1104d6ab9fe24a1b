// Package suggest finds, in a general query log, the columns, keys and totals that an
// app reads and then writes, and lists them as candidates for rules.
//
// A log has no results and no schema, so all of this is inference from the
// order and the wording of statements.
package suggest

import (
	"cmp"
	"io"
	"regexp"
	"strings"
	"time"

	"github.com/hashicorp/golang-lru/v2/simplelru"

	"stockgate/internal/commands/generallog"
	"stockgate/internal/sqlsyntax"
)

// Options adjusts Analyze.
type Options struct {
	// Database is the default database of connections for which the log shows none.
	Database string
	// Top is the most rules to report; 0 reports all.
	Top int
}

// Analyze reads a log to its end, in bounded memory.
func Analyze(log io.Reader, options Options) (*Report, error) {
	a := &analysis{Options: options, forms: map[string]*form{}}
	if err := generallog.Read(log, a.entry); err != nil {
		return nil, err
	}
	a.rank()
	return &a.report, nil
}

type analysis struct {
	Options
	report Report
	// now and line are those of the entry in hand.
	now  time.Time
	line int

	// forms has those of the shapes seen lately, whose lengths add up to formBytes.
	forms     map[string]*form
	formBytes int

	connections memory[uint64, connection]
	reads       memory[reader, []*read]
	tables      memory[table, tableUse]
	columns     memory[counterID, columnUse]
	counters    memory[counterID, counter]
	checks      memory[checkID, check]
	rows        memory[rowID, history]
}

// memory is a map of 20,000 entries at most, which forgets what was used longest ago.
type memory[K comparable, V any] struct{ entries *simplelru.LRU[K, *V] }

func (m *memory[K, V]) cache() *simplelru.LRU[K, *V] {
	if m.entries == nil {
		m.entries, _ = simplelru.NewLRU[K, *V](20_000, nil) // fails only for a size below 1
	}
	return m.entries
}

// at returns a key's entry, which starts as the zero value.
func (m *memory[K, V]) at(key K) *V {
	value, ok := m.cache().Get(key)
	if !ok {
		value = new(V)
		m.entries.Add(key, value)
	}
	return value
}

// connection is one login. An id that the server gives out again gets a new one.
type connection struct {
	database string
	dialect  sqlsyntax.Dialect
	// opened is zero for a connection that is older than the log.
	opened              time.Time
	begun, manualCommit bool
	// statements counts its own, and the next two say at which it last did that.
	statements, inserted, wrote int
	// unsold has the counters that it wrote lately with no INSERT before, and written the latest that it wrote at all.
	unsold, written []*counter
}

func (c *connection) inTransaction() bool { return c.begun || c.manualCommit }

func (c *connection) use(database string) {
	if printableName(database) {
		c.database = database
	}
}

// anyServer runs every executable comment, and knows RETURNING.
var anyServer = sqlsyntax.Dialect{MariaDB: true, Version: 999999, Charset: "utf8"}

func (a *analysis) entry(e generallog.Entry) {
	a.now, a.line = e.Time, e.Line
	if e.Command == generallog.Connect || !a.connections.cache().Contains(e.Connection) {
		a.connections.cache().Add(e.Connection, &connection{database: a.Database, dialect: anyServer})
		a.report.Connections++
	}
	switch c := a.connections.at(e.Connection); e.Command {
	case generallog.Connect:
		c.opened = e.Time
		fallthrough
	case generallog.InitDB:
		c.use(string(e.Argument))
	case generallog.Reset:
		*c = connection{database: c.database, dialect: anyServer}
	case generallog.Quit:
		a.connections.cache().Remove(e.Connection)
	case generallog.Oversized:
		a.report.Statements++
		a.report.Skipped++
	case generallog.Statement:
		for rest := e.Argument; len(rest) > 0; {
			var text []byte
			text, rest, _ = sqlsyntax.Cut(rest, c.dialect)
			a.statement(statement{sqlsyntax.Parse(text, c.dialect), c})
		}
	}
}

var (
	setsMode       = regexp.MustCompile(`^SET (SESSION |@@|@@SESSION\.|.*, ?)?SQL_MODE ?= ?(['"]|CONCAT)`)
	setsAutocommit = regexp.MustCompile(`^SET .*AUTOCOMMIT ?= ?(0|OFF|FALSE)?`)
)

func (a *analysis) statement(s statement) {
	a.report.Statements++
	s.statements++
	switch sqlsyntax.Classify(s.Raw, s.Dialect) {
	case sqlsyntax.Select, sqlsyntax.Change:
		a.readOrWrite(s)
	case sqlsyntax.Begin:
		s.begun = true
	case sqlsyntax.Commit, sqlsyntax.Rollback, sqlsyntax.Define:
		s.begun = false
	case sqlsyntax.AutocommitOff, sqlsyntax.AutocommitOn, sqlsyntax.Set:
		text := strings.ToUpper(string(s.Source(s.All())))
		if match := setsAutocommit.FindStringSubmatch(text); match != nil {
			s.manualCommit = match[1] != ""
		}
		if setsMode.MatchString(text) {
			s.dialect = s.dialect.WithMode(strings.ReplaceAll(text, "ANSI", "ANSI_QUOTES"))
		}
		if s.Is(0, "use") {
			s.use(s.Name(1))
		}
	}
}

func (a *analysis) readOrWrite(s statement) {
	if !s.sound() {
		a.report.Skipped++
		return
	}
	switch f := a.formOf(s); {
	case f.Opaque:
		a.report.Unparsed++
		a.report.FirstUnparsed = cmp.Or(a.report.FirstUnparsed, a.line)
	case f.Form == sqlsyntax.Selection:
		for _, q := range f.selections {
			a.read(s, q)
		}
	case f.Form == sqlsyntax.Update:
		a.update(s, f.Tree)
	case f.Form == sqlsyntax.Insert && len(f.New.Tuples) > 0:
		a.insert(s, f.Tree)
	}
}

func oneIf(condition bool) int {
	if condition {
		return 1
	}
	return 0
}
