package e2e

import (
	"database/sql"
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	"stockgate/internal/testbed"
)

// promiseTimeout, in seconds, ends a wait that is already far too long, so that a failing seed is soon over.
const promiseTimeout = 3

// promiseShop is a schema that plays one schedule after another, directly or through proxies.
type promiseShop struct {
	db     *testbed.Database
	schema string
	server *sql.DB
	addrs  []string
}

func newPromiseShop(t *testing.T, db *testbed.Database) *promiseShop {
	var ddl []string
	for _, table := range promiseTables {
		ddl = append(ddl, "CREATE TABLE "+table.name+" (id INT PRIMARY KEY, "+table.definition+")")
	}
	schema, server := db.Schema(t, ddl...)
	return &promiseShop{db: db, schema: schema, server: server, addrs: []string{db.Addr}}
}

func (s *promiseShop) putBehindProxies(t *testing.T) {
	config := testbed.ProxyConfig{
		Database: s.db,
		Locks:    fmt.Sprintf("wait: %ds", promiseTimeout),
		Protect:  strings.ReplaceAll(promiseRules, "shop.", s.schema+"."),
	}
	s.addrs = nil
	for _, proxy := range testbed.ProxiesFor(t, config, promiseProxies) {
		s.addrs = append(s.addrs, proxy.Addr)
	}
}

// play runs a schedule on new rows, whose ids start at firstID. Rows that were deleted and
// inserted again would not do: until they are purged, the old ones change which gaps there are.
func (s *promiseShop) play(t *testing.T, schedule promiseSchedule, firstID int) promiseRun {
	for _, table := range promiseTables {
		_, err := s.server.Exec("INSERT INTO " + table.name + " (" + table.columns + ") VALUES " + withPromiseIDs(table.rows, firstID))
		must(t, err)
	}
	player := &promisePlayer{t: t, server: s.server}
	var legend strings.Builder
	for _, script := range schedule.scripts {
		conn := s.connect(t, script, schedule.driver, firstID)
		defer conn.socket.Close()
		player.conns = append(player.conns, conn)
		fmt.Fprintf(&legend, "%14s: %s, prepared=%t, driver=%s, at %s\n", script.name, script.isolation, script.prepared, schedule.driver, conn.socket.RemoteAddr())
	}
	run := player.play(schedule.turns)
	run.transcript = legend.String() + run.transcript
	run.tables = s.rows(t, firstID)
	if schedule.altered != "" {
		s.undoAlter(t, schedule.altered)
	}
	return run
}

func (s *promiseShop) connect(t *testing.T, script promiseScript, driver string, firstID int) *promiseConn {
	c := &promiseConn{name: script.name, scriptConn: s.dial(t, s.addrs[script.proxy%len(s.addrs)], driver, script.prepared)}
	c.mustSend(t, "SET SESSION TRANSACTION ISOLATION LEVEL "+script.isolation)
	c.mustSend(t, fmt.Sprint("SET innodb_lock_wait_timeout = ", 2*promiseTimeout))
	c.threadID = c.mustSend(t, "SELECT CONNECTION_ID()")
	for _, statement := range script.statements {
		c.unsent = append(c.unsent, withPromiseIDs(statement, firstID))
	}
	return c
}

func (s *promiseShop) dial(t *testing.T, addr, driver string, prepared bool) *scriptConn {
	conn, err := dialScriptConn(addr, s.db.User, s.db.Password, s.schema, scriptConnSpec{driver: driver}, prepared)
	must(t, err)
	must(t, conn.socket.SetDeadline(time.Now().Add(patience)))
	return conn
}

func (c *scriptConn) mustSend(t *testing.T, statement string) string {
	t.Helper()
	reply := c.send(statement, func() {})
	if scriptFailure.MatchString(reply) {
		t.Fatalf("%s: %s", statement, reply)
	}
	return reply
}

func (s *promiseShop) rows(t *testing.T, firstID int) string {
	conn := s.dial(t, s.db.Addr, "", false)
	defer conn.socket.Close()
	var rows strings.Builder
	for _, table := range promiseTables {
		query := fmt.Sprintf("SELECT %s FROM %s WHERE id >= %d ORDER BY id", table.columns, table.name, firstID)
		fmt.Fprintf(&rows, "%s: %s\n", table.name, conn.mustSend(t, query))
	}
	return rows.String()
}

func (s *promiseShop) undoAlter(t *testing.T, table string) {
	conn := s.dial(t, s.addrs[0], "", false)
	defer conn.socket.Close()
	if conn.mustSend(t, "SHOW COLUMNS FROM "+table+" LIKE 'extra'") != "no rows" {
		conn.mustSend(t, "ALTER TABLE "+table+" DROP COLUMN extra")
	}
}

var promiseID = regexp.MustCompile(`#\d+`)

func withPromiseIDs(statement string, firstID int) string {
	return promiseID.ReplaceAllStringFunc(statement, func(id string) string {
		offset, _ := strconv.Atoi(id[1:]) // the pattern has only digits there
		return strconv.Itoa(firstID + offset)
	})
}
