package login

import (
	"context"
	"crypto/tls"
	"database/sql"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/go-mysql-org/go-mysql/client"
	"github.com/go-mysql-org/go-mysql/mysql"
	driver "github.com/go-sql-driver/mysql"
	"go.uber.org/zap/zaptest"

	"stockgate/internal/common/config"
	"stockgate/internal/serving/wire"
	"stockgate/internal/testbed"
)

// password is shorter than a nonce, because go-mysql seals a longer one wrongly after a switch of plugin.
const password = "correct-horse"

// The tests change global settings and read global counters, so they have servers of their own.
var (
	certs       *testbed.Certs
	databases   [2]*testbed.Database
	startedOnce sync.Once
	errStart    error
)

func TestMain(m *testing.M) {
	dir, err := os.MkdirTemp("", "stockgate-certs-")
	if err == nil {
		certs, err = testbed.NewCerts(dir)
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	code := m.Run()
	for _, db := range databases {
		if db != nil {
			_ = db.Stop()
		}
	}
	_ = os.RemoveAll(dir)
	os.Exit(code)
}

func startDatabases() {
	plugins := map[testbed.Flavor]string{testbed.MySQL: "auth_socket.so", testbed.MariaDB: "auth_ed25519;auth_pam_v1"}
	var errs [2]error
	var starting sync.WaitGroup
	for i, flavor := range testbed.Flavors {
		args := slices.Concat(testbed.FastArgs(flavor), certs.DatabaseArgs(), []string{"--plugin-load-add=" + plugins[flavor]})
		starting.Go(func() { databases[i], errs[i] = testbed.StartDatabase(context.Background(), flavor, args...) })
	}
	starting.Wait()
	errStart = errors.Join(errs[:]...)
}

// server is a database with an administrator's connection.
type server struct {
	*testbed.Database
	admin *sql.DB
}

func serverOf(t *testing.T, flavor testbed.Flavor) server {
	t.Helper()
	startedOnce.Do(startDatabases)
	must(t, errStart)
	db := databases[slices.Index(testbed.Flavors, flavor)]
	return server{db, testbed.Open(t, db.DSN(db.Addr, "", ""))}
}

func eachServer(t *testing.T, test func(*testing.T, server)) {
	for _, flavor := range testbed.Flavors {
		t.Run(string(flavor), func(t *testing.T) { test(t, serverOf(t, flavor)) })
	}
}

func (db server) exec(t *testing.T, statement string) {
	t.Helper()
	_, err := db.admin.Exec(statement)
	must(t, err)
}

// account creates an account with a new name, whose password no cache holds yet.
func (db server) account(t *testing.T, definition string) string {
	t.Helper()
	return db.named(t, testbed.Name("u"), definition)
}

func (db server) named(t *testing.T, name, definition string) string {
	t.Helper()
	db.exec(t, fmt.Sprintf("CREATE USER `%s` %s", name, definition))
	t.Cleanup(func() { db.exec(t, fmt.Sprintf("DROP USER `%s`", name)) })
	return name
}

const byPassword = "IDENTIFIED BY '" + password + "'"

func (db server) with(plugin string) string {
	if db.Flavor == testbed.MariaDB {
		return fmt.Sprintf("IDENTIFIED VIA %s USING PASSWORD('%s')", plugin, password)
	}
	return fmt.Sprintf("IDENTIFIED WITH %s BY '%s'", plugin, password)
}

type transport string

const (
	overTCP    transport = "tcp"
	overTLS    transport = "tls"
	overSocket transport = "socket"
)

var transports = []transport{overTCP, overTLS, overSocket}

// endpoint is somewhere to log in: a gate or a server.
type endpoint struct {
	config.Address
	tls *tls.Config
}

func (db server) direct(via transport) endpoint {
	switch via {
	case overSocket:
		return endpoint{Address: config.Address{Network: "unix", Address: db.Socket}}
	case overTLS:
		return endpoint{config.Address{Network: "tcp", Address: db.Addr}, certs.ClientTLS()}
	}
	return endpoint{Address: config.Address{Network: "tcp", Address: db.Addr}}
}

// rig is a gate with a byte pump behind it.
type rig struct {
	endpoint
	// outcomes has one entry for each call of Admit that has returned.
	outcomes chan outcome
}

type outcome struct {
	session Session
	err     error
}

func (db server) config(back transport) *config.Config {
	backend := db.direct(back)
	return &config.Config{
		TLS:     certs.ServerTLS(),
		Backend: config.Backend{Address: backend.Address, TLS: backend.tls, User: db.User, Password: db.Password},
		Limits:  config.Limits{Connections: 7, Handshake: time.Minute},
	}
}

func (db server) gate(t *testing.T, front, back transport) rig {
	t.Helper()
	return serve(t, front, db.config(back), nil)
}

// serve runs a gate until the test ends. If from is set, clients seem to come from there.
func serve(t *testing.T, front transport, cfg *config.Config, from net.IP) rig {
	t.Helper()
	r := rig{outcomes: make(chan outcome, 1000)}
	r.Address = config.Address{Network: "tcp", Address: "127.0.0.1:0"}
	switch front {
	case overSocket:
		dir, err := os.MkdirTemp("", "gate") // t.TempDir is too long for a socket's path
		must(t, err)
		t.Cleanup(func() { _ = os.RemoveAll(dir) })
		r.Address = config.Address{Network: "unix", Address: filepath.Join(dir, "sock")}
	case overTLS:
		r.tls = certs.ClientTLS()
	}
	listener, err := net.Listen(r.Network, r.Address.Address)
	must(t, err)
	r.Address.Address = listener.Addr().String()
	gate := NewGate(cfg, zaptest.NewLogger(t))
	var running sync.WaitGroup
	running.Go(func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			if from != nil {
				conn = distant{conn, from}
			}
			running.Go(func() { r.handle(t.Context(), gate, conn) })
		}
	})
	t.Cleanup(func() {
		_ = listener.Close()
		running.Wait()
	})
	return r
}

type distant struct {
	net.Conn
	ip net.IP
}

func (c distant) RemoteAddr() net.Addr { return &net.TCPAddr{IP: c.ip, Port: 4000} }

func (r rig) handle(ctx context.Context, gate *Gate, conn net.Conn) {
	s, err := gate.Admit(ctx, conn)
	if err != nil {
		r.outcomes <- outcome{err: err}
		return
	}
	r.outcomes <- outcome{session: *s}
	defer s.Client.Close()
	defer s.Backend.Close()
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	for packet := pump(s); packet != nil; packet = pump(s) {
		if _, err := s.ChangeUser(packet); err != nil {
			return
		}
		r.outcomes <- outcome{session: *s}
	}
}

// pump relays until the client sends COM_CHANGE_USER, which it returns, or leaves.
func pump(s *Session) []byte {
	var down sync.WaitGroup
	down.Go(func() {
		buf := make([]byte, 4096)
		for n, err := s.Backend.Read(buf); err == nil; n, err = s.Backend.Read(buf) {
			_, _ = s.Client.Write(buf[:n])
		}
	})
	defer down.Wait()
	defer func() { _ = s.Backend.SetReadDeadline(time.Now()) }()
	for {
		packet, err := s.Client.ReadPacket(nil, wire.MaxFrame)
		if err != nil || packet[0] == mysql.COM_CHANGE_USER {
			return packet
		}
		s.Backend.Seq = 0
		_ = s.Backend.Send(packet)
	}
}

// ask logs in with go-sql-driver and returns the one value of query.
func (e endpoint) ask(user, secret, query string, options ...func(*driver.Config)) (string, error) {
	cfg := driver.NewConfig()
	cfg.Net, cfg.Addr, cfg.TLS, cfg.User, cfg.Passwd = e.Network, e.Address.Address, e.tls, user, secret
	cfg.Logger = &driver.NopLogger{}
	for _, option := range options {
		option(cfg)
	}
	connector, err := driver.NewConnector(cfg)
	if err != nil {
		return "", err
	}
	pool := sql.OpenDB(connector)
	defer pool.Close()
	var value string
	err = pool.QueryRow(query).Scan(&value)
	return value, err
}

const whoAmI = "SELECT SUBSTRING_INDEX(CURRENT_USER(), '@', 1)"

func (e endpoint) admits(t *testing.T, user, secret string, options ...func(*driver.Config)) {
	t.Helper()
	if got, err := e.ask(user, secret, whoAmI, options...); err != nil || got != user {
		t.Fatalf("logging in as %s: became %q, %v", user, got, err)
	}
}

func (e endpoint) refuses(t *testing.T, user, secret string, code uint16, text string, options ...func(*driver.Config)) {
	t.Helper()
	_, err := e.ask(user, secret, whoAmI, options...)
	wantError(t, err, code, text)
}

// connect logs in with go-mysql, which can change user.
func (e endpoint) connect(t *testing.T, user string) *client.Conn {
	t.Helper()
	conn, err := client.Connect(e.Address.Address, user, password, "", func(c *client.Conn) error {
		c.SetTLSConfig(e.tls)
		return nil
	})
	must(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	return conn
}

func userOf(conn *client.Conn) (string, error) {
	result, err := conn.Execute(whoAmI)
	if err != nil {
		return "", err
	}
	return result.GetString(0, 0)
}

// dial returns a connection on which nothing has been read.
func (e endpoint) dial(t *testing.T) *wire.Conn {
	t.Helper()
	conn, err := net.Dial(e.Network, e.Address.Address)
	must(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	must(t, conn.SetDeadline(time.Now().Add(time.Minute)))
	return wire.NewConn(conn)
}

// greeted returns a connection whose turn it is to answer the greeting.
func (e endpoint) greeted(t *testing.T) (*wire.Conn, *greeting) {
	t.Helper()
	conn := e.dial(t)
	g, err := readGreeting(conn)
	must(t, err)
	return conn, g
}

// plainRequest is a handshake response that makes the server name the account's plugin.
func plainRequest(user string) *request {
	return &request{
		capabilities: mysql.CLIENT_LONG_PASSWORD | mysql.CLIENT_PROTOCOL_41 | mysql.CLIENT_SECURE_CONNECTION | mysql.CLIENT_PLUGIN_AUTH,
		maxPacket:    1 << 20, collation: 45, user: []byte(user), plugin: pluginNone,
	}
}

func roundTrip(conn *wire.Conn, packet []byte) ([]byte, error) {
	if err := conn.Send(packet); err != nil {
		return nil, err
	}
	return readServer(conn)
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantError(t *testing.T, err error, code uint16, text string) {
	t.Helper()
	got := serverCode(err)
	if e, ok := errors.AsType[*driver.MySQLError](err); ok {
		got = e.Number
	} else if e, ok := errors.AsType[*mysql.MyError](err); ok {
		got = e.Code
	}
	if got != code || !strings.Contains(err.Error(), text) {
		t.Fatalf("got %v, want error %d with %q", err, code, text)
	}
}
