package e2e

import (
	"bytes"
	"database/sql"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/go-mysql-org/go-mysql/mysql"
	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"
	"go.uber.org/zap/zaptest"

	"stockgate/internal/common/config"
	"stockgate/internal/serving/server"
	"stockgate/internal/serving/wire"
	"stockgate/internal/testbed"
)

const (
	rawRefused = "error 1644 stockgate:"
)

// rawShop is a schema behind a proxy. Its tables stock and plain are alike, but
// only stock is protected. Another schema has an unprotected table named stock.
type rawShop struct {
	db                   *testbed.Database
	name, other, account string
	direct               *sql.DB
	// mode and min are those of the rule on stock.
	mode string
	min  int
	// addr is the proxy's.
	addr string
}

func newRawShop(t *testing.T, db *testbed.Database, ddl ...string) *rawShop {
	t.Helper()
	const columns = " (id INT PRIMARY KEY, sku VARCHAR(20) UNIQUE, qty INT NOT NULL, note LONGTEXT)"
	s := &rawShop{db: db, account: testbed.Name("raw"), mode: "lock"}
	s.other, _ = db.Schema(t, "CREATE TABLE stock"+columns)
	s.name, s.direct = db.Schema(t, append([]string{"CREATE TABLE stock" + columns, "CREATE TABLE plain" + columns,
		"CREATE TABLE orders (id INT AUTO_INCREMENT PRIMARY KEY, buyer INT, small TINYINT, KEY (buyer))"}, ddl...)...)
	s.createAccount(t, "ALL ON *.*")
	s.restock(t)
	return s
}

// eachRawMode runs test on each server, in the two modes whose reads may wait.
func eachRawMode(t *testing.T, test func(t *testing.T, shop *rawShop)) {
	testbed.Each(t, func(t *testing.T, db *testbed.Database) {
		for _, mode := range []string{"auto", "lock"} {
			t.Run(mode, func(t *testing.T) {
				shop := newRawShop(t, db, rawProcedures...)
				shop.mode = mode
				test(t, shop)
			})
		}
	})
}

func (s *rawShop) createAccount(t *testing.T, grant string) {
	t.Helper()
	identified := " IDENTIFIED BY '" + rawPassword + "'"
	if s.db.Flavor == testbed.MySQL {
		identified = " IDENTIFIED WITH mysql_native_password BY '" + rawPassword + "'"
	}
	t.Cleanup(func() { _, _ = s.direct.Exec("DROP USER " + s.account) })
	for _, statement := range []string{"CREATE USER " + s.account + identified, "GRANT " + grant + " TO " + s.account} {
		if _, err := s.direct.Exec(statement); err != nil {
			t.Fatal(err)
		}
	}
}

// configure writes a file from spec and from further keys of backend, and returns its path.
func (s *rawShop) configure(t *testing.T, spec testbed.ProxyConfig, backend []string) string {
	t.Helper()
	spec.Database, spec.Store, spec.Locks = s.db, "local", "hold: 5m\nwait: 5m"
	spec.Protect = fmt.Sprintf("- {table: %s.stock, column: qty, mode: %s, min: %d, lock_reads: always, connections: dedicated}\n"+
		"- {table: %[1]s.orders, once_per: [buyer]}", s.name, s.mode, s.min)
	path := filepath.Join(t.TempDir(), "config.yaml")
	text := strings.Replace(spec.YAML(path+".audit"), "backend:", strings.Join(append([]string{"backend:"}, backend...), "\n  "), 1)
	must(t, os.WriteFile(path, []byte(text), 0o600))
	return path
}

// serve returns the shop with a proxy in this process.
func (s *rawShop) serve(t *testing.T, spec testbed.ProxyConfig) *rawShop {
	t.Helper()
	cfg, err := config.Load(s.configure(t, spec, nil))
	must(t, err)
	// The proxy survives a panic, so only its log tells of one.
	log := zaptest.NewLogger(t, zaptest.Level(zap.InfoLevel), zaptest.WrapOptions(zap.Hooks(func(entry zapcore.Entry) error {
		if entry.Level >= zap.ErrorLevel {
			t.Error(entry.Message)
		}
		return nil
	})))
	running, err := server.Start(t.Context(), cfg, log)
	must(t, err)
	t.Cleanup(func() { _ = running.Shutdown(t.Context()) }) // which has ended, so connections are cut
	served := *s
	served.addr = running.Addr()
	return &served
}

func (s *rawShop) restock(t *testing.T) {
	t.Helper()
	tx, err := s.direct.Begin()
	for _, table := range []string{"stock", "plain", s.other + ".stock"} {
		for _, statement := range []string{"DELETE FROM " + table, "INSERT INTO " + table + " VALUES (1, 'tea', 10, NULL), (2, 'jam', 5, 'b'), (3, 'oil', 0, 'c')"} {
			if err == nil {
				_, err = tx.Exec(statement)
			}
		}
	}
	if err == nil {
		_, err = tx.Exec("DELETE FROM orders")
	}
	if err != nil || tx.Commit() != nil {
		t.Fatal("restocking failed: ", err)
	}
}

func (s *rawShop) connect(t *testing.T, addr string, capabilities uint32) *rawClient {
	t.Helper()
	c := dialRaw(t, addr)
	c.shop, c.table = s, "stock"
	if reply := c.logIn(capabilities); len(reply) == 0 || reply[0] != mysql.OK_HEADER {
		t.Fatalf("login: %q", reply)
	}
	return c
}

// client logs in through the proxy.
func (s *rawShop) client(t *testing.T) *rawClient {
	t.Helper()
	return s.connect(t, s.addr, rawCapabilities)
}

// leave makes sure that no packet is left over, and that the server has let go of everything.
func (c *rawClient) leave() {
	c.t.Helper()
	c.query("SELECT 'in step'").want("in step")
	c.do(mysql.COM_RESET_CONNECTION).want("ok")
	c.post(mysql.COM_QUIT, nil)
	_ = c.Flush()
	_ = c.Close()
}

// rawOptions are the capabilities that change the shape of replies.
var rawOptions = []uint32{0, mysql.CLIENT_DEPRECATE_EOF | mysql.CLIENT_SESSION_TRACK, mysql.CLIENT_DEPRECATE_EOF, mysql.CLIENT_SESSION_TRACK}

// compare plays commands directly and through the proxy, on a plain and on a
// protected table, and wants the same packets.
func (s *rawShop) compare(t *testing.T, options []uint32, play func(c *rawClient)) {
	for _, option := range options {
		s.compareOn(t, "plain", option, play)
		s.compareOn(t, "stock", option, play)
	}
}

func (s *rawShop) compareOn(t *testing.T, table string, option uint32, play func(c *rawClient)) {
	var replies [2][]*rawReply
	for i, addr := range []string{s.db.Addr, s.addr} {
		s.restock(t)
		c := s.connect(t, addr, rawCapabilities|option)
		c.table = table
		play(c)
		c.query("SELECT id, qty, MD5(note) FROM $shop.$t ORDER BY id LOCK IN SHARE MODE")
		c.leave()
		if replies[i] = c.replies; t.Failed() {
			t.Fatalf("on %s with capabilities %#x; through the proxy: %t", table, option, i == 1)
		}
	}
	for i, direct := range replies[0] {
		if proxied := replies[1][i]; !slices.EqualFunc(direct.comparable(), proxied.comparable(), bytes.Equal) {
			t.Errorf("%s\n direct %s\nproxied %s", direct.label, direct.show(proxied), proxied.show(direct))
		}
	}
	if t.Failed() {
		t.Fatalf("on %s with capabilities %#x", table, option)
	}
}

var rawStatementID = regexp.MustCompile(`\(\d+\)`)

// comparable returns the packets without what differs between any two connections.
func (r *rawReply) comparable() [][]byte {
	packets := slices.Clone(r.packets)
	for i, packet := range packets {
		switch r.parts[i] {
		case wire.PartPrepared:
			packets[i] = packet[5:]
		case wire.PartColumn:
			if r.command == mysql.COM_STMT_EXECUTE && r.status&mysql.SERVER_STATUS_CURSOR_EXISTS != 0 {
				packets[i] = packet[:len(packet)-5] // the server's cursor has the key flags of a temporary table
			}
		case wire.PartColumnsEnd:
			// Clients take the word on further results from the packet that ends the rows.
			packets[i] = rawWithout(packet, rawPlanFlags|mysql.SERVER_MORE_RESULTS_EXISTS)
		case wire.PartEnd:
			packets[i] = rawWithout(packet, rawPlanFlags)
		case wire.PartError:
			if strings.Contains(r.text, "error 1421") || strings.Contains(r.text, "error 1243") {
				packets[i] = rawStatementID.ReplaceAll(packet, nil)
			}
		}
	}
	return packets
}

// rawPlanFlags tell how the server found the rows, which a locking read may do by their keys.
const rawPlanFlags = mysql.SERVER_STATUS_NO_INDEX_USED | mysql.SERVER_STATUS_NO_GOOD_INDEX_USED

// rawWithout clears flags in the packet that ends columns or rows.
func rawWithout(packet []byte, flags uint16) []byte {
	if packet = slices.Clone(packet); packet[0] == mysql.EOF_HEADER {
		packet[3] &^= byte(flags)
	}
	return packet
}

// show gives the reply, and its first packet that is not as in other.
func (r *rawReply) show(other *rawReply) string {
	ours, theirs := r.comparable(), other.comparable()
	for i, packet := range ours {
		if i >= len(theirs) || !bytes.Equal(packet, theirs[i]) {
			return fmt.Sprintf("%.200q; packet %d of %d is %.120q", r.text, i+1, len(ours), packet)
		}
	}
	return fmt.Sprintf("%.200q in %d packets", r.text, len(ours))
}

// guard plays commands through the proxy, on the protected table.
func (s *rawShop) guard(t *testing.T, play func(c *rawClient)) {
	for _, option := range rawOptions[:2] {
		s.restock(t)
		c := s.connect(t, s.addr, rawCapabilities|option)
		play(c)
		c.leave()
		var least int
		if err := s.direct.QueryRow("SELECT MIN(qty) FROM stock").Scan(&least); err != nil || least < 0 || t.Failed() {
			t.Fatalf("with capabilities %#x the least stock is %d; %v", option, least, err)
		}
	}
}

// behindItsBack changes the database without the proxy.
func (c *rawClient) behindItsBack(sql string) {
	c.t.Helper()
	if _, err := c.shop.direct.Exec(c.expand(sql)); err != nil {
		c.t.Fatal(err)
	}
}

func (c *rawClient) onMariaDB() bool { return c.shop.db.Flavor == testbed.MariaDB }
