//go:build clients

package clients

import (
	"database/sql"
	"net"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"stockgate/internal/common/audit"
	"stockgate/internal/testbed"
)

// site is a schema of its own, and the address at which clients reach it.
type site struct {
	db     *testbed.Database
	schema string
	addr   string
	truth  *sql.DB        // always direct
	proxy  *testbed.Proxy // nil until protect
}

func newSite(t *testing.T, db *testbed.Database, ddl ...string) *site {
	schema, truth := db.Schema(t, ddl...)
	return &site{db: db, schema: schema, addr: db.Addr, truth: truth}
}

func newShop(t *testing.T, db *testbed.Database) *site {
	return newSite(t, db, strings.Split(strings.TrimSuffix(appFile(t, "schema.sql"), ";\n"), ";\n")...)
}

func appFile(t *testing.T, name string) string {
	text, err := os.ReadFile("apps/" + name)
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

// protect sends later clients through a proxy. The rules call the schema shop.
// No timer runs out on a slow machine, unless a rule sets its own hold.
func (s *site) protect(t *testing.T, rules string) *site {
	s.proxy = testbed.ProxyFor(t, testbed.ProxyConfig{
		Database: s.db, Locks: "hold: 5m\nwait: 5m", Protect: strings.ReplaceAll(rules, "shop.", s.schema+"."),
	})
	s.addr = s.proxy.Addr
	return s
}

func (s *site) port() string {
	_, port, _ := net.SplitHostPort(s.addr)
	return port
}

// tool is a command-line client of either maker, logged in to the site.
func (s *site) tool(t *testing.T, program string, args ...string) *exec.Cmd {
	login := []string{"--no-defaults", "--protocol=tcp", "--host=127.0.0.1", "--port=" + s.port(),
		"--user=" + s.db.User, "--default-character-set=utf8mb4"}
	cmd := exec.CommandContext(t.Context(), program, slices.Concat(login, args, []string{s.schema})...)
	cmd.Env = append(os.Environ(), "MYSQL_PWD="+s.db.Password)
	return cmd
}

// value asks the server directly.
func (s *site) value(t *testing.T, query string, args ...any) string {
	t.Helper()
	var value sql.NullString
	if err := s.truth.QueryRow(query, args...).Scan(&value); err != nil {
		t.Fatalf("%s: %v", query, err)
	}
	return value.String
}

// contents returns the rows of tables as text, asking the server directly.
func (s *site) contents(t *testing.T, tables ...string) string {
	t.Helper()
	var text strings.Builder
	for _, table := range tables {
		columns := s.value(t, `SELECT GROUP_CONCAT(CONCAT('QUOTE(HEX(CONCAT(', column_name, ')))') ORDER BY ordinal_position)
			FROM information_schema.columns WHERE table_schema = DATABASE() AND table_name = ?`, table)
		text.WriteString(table + ": " + s.value(t, "SELECT GROUP_CONCAT(CRC32(CONCAT_WS(',', "+columns+")) ORDER BY id) FROM "+table) + "\n")
	}
	return text.String()
}

// audited stops the proxy, and counts the committed changes in its log.
func (s *site) audited(t *testing.T) (changes int) {
	t.Helper()
	if err := s.proxy.Stop(); err != nil {
		t.Fatal(err)
	}
	records, err := s.proxy.Audit()
	if err != nil {
		t.Fatal(err)
	}
	for _, record := range records {
		if record.Outcome == audit.Committed {
			changes++
		}
	}
	return changes
}

func expect[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s: got %v, want %v", what, got, want)
	}
}

// expectSame reports the first difference.
func expectSame(t *testing.T, what, proxied, direct string) {
	t.Helper()
	got, want := strings.Split(proxied+"\n(end)", "\n"), strings.Split(direct+"\n(end)", "\n")
	for i := range min(len(got), len(want)) {
		if got[i] != want[i] {
			same := 0
			for same < min(len(got[i]), len(want[i])) && got[i][same] == want[i][same] {
				same++
			}
			from := max(same-80, 0)
			t.Errorf("%s, line %d:\nproxied: %.300q\n direct: %.300q", what, i+1, got[i][from:], want[i][from:])
			return
		}
	}
}
