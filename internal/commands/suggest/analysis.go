// Package suggest finds, in a general query log, the columns, keys and totals that an
// app reads and then writes, and proposes rules for them.
//
// A log has no results and no schema, so all of this is inference from the
// order and the wording of statements.
package suggest

import (
	"cmp"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/hashicorp/golang-lru/v2/simplelru"
	"github.com/pingcap/tidb/pkg/parser"

	"stockgate/internal/commands/generallog"
	"stockgate/internal/sqlsyntax"
	"stockgate/rules/schema"
)

// How much is remembered. Beyond that, what was used longest ago is forgotten.
const (
	maxConnections = 20_000
	maxShapes      = 5_000
	maxReadLists   = 20_000
	maxTables      = 10_000
	maxCandidates  = 20_000
	maxRows        = 50_000
)

// Options adjusts Analyze.
type Options struct {
	// Database is the default database of connections for which the log shows none.
	Database string
	// Top is the most rules to report; 0 reports all.
	Top int
	// Definition, if set, returns a table's definition or nil. It shows what SELECT * reads, and the defaults of columns.
	Definition func(database, table string) *schema.Table
}

// Analyze reads a log to its end, in bounded memory.
func Analyze(log io.Reader, options Options) (*Report, error) {
	a := &analysis{
		options:     options,
		parser:      parser.New(),
		connections: newCache[uint64, *connection](maxConnections),
		shapes:      newCache[uint64, *parsed](maxShapes),
		reads:       newCache[reader, *[]*read](maxReadLists),
		tables:      newCache[table, *facts](maxTables),
		counters:    newCache[counterID, *counter](maxCandidates),
		checks:      newCache[checkID, *check](maxCandidates),
		rows:        newCache[rowID, *history](maxRows),
		holders:     newCache[uint64, *[]holder](maxRows),
		states:      newCache[stateID, *stateHistory](maxRows),
	}
	if err := generallog.Read(log, a.entry); err != nil {
		return nil, err
	}
	a.rank()
	return &a.report, nil
}

type analysis struct {
	options Options
	report  Report
	parser  *parser.Parser
	// now and line are those of the entry in hand.
	now  time.Time
	line int

	connections *simplelru.LRU[uint64, *connection]
	shapes      *simplelru.LRU[uint64, *parsed]
	reads       *simplelru.LRU[reader, *[]*read]
	tables      *simplelru.LRU[table, *facts]
	counters    *simplelru.LRU[counterID, *counter]
	checks      *simplelru.LRU[checkID, *check]
	rows        *simplelru.LRU[rowID, *history]
	// holders is by the hash of an id.
	holders *simplelru.LRU[uint64, *[]holder]
	states  *simplelru.LRU[stateID, *stateHistory]
}

func newCache[K comparable, V any](size int) *simplelru.LRU[K, V] {
	cache, _ := simplelru.NewLRU[K, V](size, nil) // fails only for a size below 1
	return cache
}

// fetch returns a key's entry, which starts as the zero value.
func fetch[K comparable, V any](cache *simplelru.LRU[K, *V], key K) *V {
	value, ok := cache.Get(key)
	if !ok {
		value = new(V)
		cache.Add(key, value)
	}
	return value
}

func (a *analysis) facts(t table) *facts {
	f := fetch(a.tables, t)
	f.table = t
	return f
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
	// unsold has the counters that it wrote lately with no INSERT before.
	unsold []*counter
	// counted has the tallies that one of its writes has gone into.
	counted []*autocommitWrites
	// active is the time of its latest statement.
	active  time.Time
	request request
}

func (c *connection) inTransaction() bool { return c.begun || c.manualCommit }

// resolve fills in a table's database. It reports false for the server's own tables.
func (c *connection) resolve(t table) (table, bool) {
	t.database = cmp.Or(t.database, c.database)
	switch strings.ToLower(t.database) {
	case "mysql", "sys", "information_schema", "performance_schema":
		return t, false
	}
	return t, true
}

func (c *connection) use(database string) {
	if printableName(database) {
		c.database = database
	}
}

// anyServer runs every executable comment.
var anyServer = sqlsyntax.Dialect{Version: 999999, Charset: "utf8"}

func (a *analysis) entry(e generallog.Entry) {
	a.now, a.line = e.Time, e.Line
	c, known := a.connections.Get(e.Connection)
	if !known || e.Command == generallog.Connect {
		c = &connection{database: a.options.Database, dialect: anyServer}
		a.connections.Add(e.Connection, c)
		a.report.Connections++
	}
	switch e.Command {
	case generallog.Connect:
		c.opened = e.Time
		c.use(string(e.Argument))
	case generallog.InitDB:
		c.use(string(e.Argument))
	case generallog.Reset:
		*c = connection{database: c.database, dialect: anyServer}
	case generallog.Quit:
		a.connections.Remove(e.Connection)
	case generallog.Oversized:
		a.report.Statements++
		a.report.Skipped++
	case generallog.Statement:
		for rest := e.Argument; len(rest) > 0; {
			var text []byte
			text, rest, _ = sqlsyntax.Cut(rest, c.dialect)
			a.statement(c, text)
		}
	}
}

func (a *analysis) statement(c *connection, text []byte) {
	a.report.Statements++
	c.statements++
	c.resume(a.now)
	switch verb := sqlsyntax.Classify(text, c.dialect); verb {
	case sqlsyntax.Select, sqlsyntax.Change:
		s := statement{sqlsyntax.Parse(text, c.dialect)}
		switch {
		case !s.sound():
			a.report.Skipped++
		case verb == sqlsyntax.Select || s.Is(s.Find(s.All(), "update", "insert", "replace", "delete"), "update", "insert", "replace"):
			p := a.parse(s)
			if p.rejected {
				a.report.Unparsed++
				a.report.FirstUnparsed = cmp.Or(a.report.FirstUnparsed, a.line)
			}
			a.read(c, s, p.selections)
			a.write(c, s, p.writes)
		}
	case sqlsyntax.Begin:
		c.begun = true
		c.request.commit()
	case sqlsyntax.Commit, sqlsyntax.Define:
		c.begun = false
		c.request.commit()
	case sqlsyntax.Rollback:
		c.begun = false
		c.request.rollBack()
	case sqlsyntax.AutocommitOff, sqlsyntax.AutocommitOn, sqlsyntax.Set:
		c.set(statement{sqlsyntax.Parse(text, c.dialect)})
	}
}

// set follows USE, autocommit and sql_mode.
func (c *connection) set(s statement) {
	if s.Is(0, "use") {
		c.use(s.Name(1))
		return
	}
	for _, item := range s.List(between(1, s.All().To)) {
		equals := s.Find(item, "=", ":=")
		name := strings.ToLower(s.Name(equals - 1))
		value := strings.ToUpper(string(s.Source(between(equals+1, item.To))))
		switch {
		case s.Is(item.From, "global") || strings.HasPrefix(name, "@@global."):
		case strings.HasSuffix(name, "autocommit"):
			c.manualCommit = value == "0" || value == "OFF" || value == "FALSE"
			if !c.inTransaction() {
				c.request.commit()
			}
		case strings.HasSuffix(name, "sql_mode") && !strings.Contains(value, "REPLACE"):
			c.dialect = c.dialect.WithMode(strings.ReplaceAll(value, "ANSI", "ANSI_QUOTES"))
		}
	}
}

func (a *analysis) write(c *connection, s statement, writes []*write) {
	for _, w := range writes {
		t, ok := c.resolve(w.table)
		if !ok || w.isOfLocks() {
			continue
		}
		f := a.facts(t)
		a.follow(c, s, w, t)
		if len(w.assignments) > 0 {
			f.updates++
			a.assign(c, s, w, t)
		} else {
			f.inserts++
			c.noteOrder(t)
			a.insert(c, s, w, t)
		}
	}
}

// isOfLocks reports whether a write is a proxy's own, to its lock table. That may have any name, but its key is always the same.
func (w *write) isOfLocks() bool {
	return slices.ContainsFunc(slices.Concat(w.pins, w.inserted), func(p pinned) bool { return p.column.name == "lock_key" })
}
