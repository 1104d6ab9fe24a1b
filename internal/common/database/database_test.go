package database_test

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"stockgate/internal/common/config"
	"stockgate/internal/common/database"
	"stockgate/internal/serving/wire"
	"stockgate/internal/testbed"
)

func TestMain(m *testing.M) { testbed.Main(m) }

func backend(db *testbed.Database) config.Backend {
	return config.Backend{Address: config.Address{Network: "tcp", Address: db.Addr}, User: db.User, Password: db.Password}
}

func open(t *testing.T, b config.Backend, size int) *database.Pool {
	pool := database.Open(b, size)
	t.Cleanup(pool.Close)
	return pool
}

// value returns the one value that a statement selects.
func value(t *testing.T, pool *database.Pool, statement string) string {
	t.Helper()
	rows, err := database.Query(t.Context(), pool, statement)
	if err != nil {
		t.Error(err)
		return ""
	}
	return rows[0][0].Text
}

func TestSessionAndQuoting(t *testing.T) {
	testbed.Each(t, func(t *testing.T, db *testbed.Database) {
		b := backend(db)
		b.Address = config.Address{Network: "unix", Address: db.Socket}
		pool := open(t, b, 1)
		const awkward = "it's a \\ `name` \"é\""
		for query, want := range map[string]string{
			"SELECT CONCAT_WS(' ', @@autocommit + 0, @@character_set_client)": "1 utf8mb4",

			"SELECT " + database.Text(awkward+"\x00🛒"): awkward + "\x00🛒",
			"SELECT " + database.Text("a\xff"):         "a\uFFFD",
			"SELECT " + database.Text(""):              "",
			"SELECT " + database.Bytes("\xff'"):        "\xff'",

			"SELECT " + database.Ident("t", awkward) + " FROM (SELECT 'x' AS " + database.Ident(awkward) + ") t": "x",
		} {
			if got := value(t, pool, query); got != want {
				t.Errorf("%s: got %q, want %q", query, got, want)
			}
		}
	})
}

func TestConnectionsAreBoundedAndKept(t *testing.T) {
	testbed.Each(t, func(t *testing.T, db *testbed.Database) {
		pool := open(t, backend(db), 2)
		ids := make([]string, 20)
		var callers sync.WaitGroup
		for i := range ids {
			callers.Go(func() {
				if _, err := database.Exec(t.Context(), pool, "SELECT nothing"); database.Code(err) != 1054 {
					t.Errorf("got %v, want error 1054", err)
				}
				ids[i] = value(t, pool, "SELECT CONNECTION_ID()")
			})
		}
		callers.Wait()
		distinct := map[string]bool{}
		for _, id := range ids {
			distinct[id] = true
		}
		if len(distinct) > 2 {
			t.Errorf("a pool of 2 used the connections %v", distinct)
		}
		pool.Close()
		if _, err := database.Exec(t.Context(), pool, "DO 0"); err == nil {
			t.Errorf("after Close: %v", err)
		}
	})
}

func TestDeadIdleConnectionIsReplaced(t *testing.T) {
	testbed.Each(t, func(t *testing.T, db *testbed.Database) {
		pool := open(t, backend(db), 1)
		id := value(t, pool, "SELECT CONNECTION_ID()")
		if _, err := database.Exec(t.Context(), open(t, backend(db), 1), "KILL "+id); err != nil {
			t.Fatal(err)
		}
		if value(t, pool, "SELECT CONNECTION_ID()") == id {
			t.Error("the killed connection answered")
		}
	})
}

// A firewall that has forgotten a connection says so only when the next statement arrives.
func TestSilentlyDroppedConnectionIsReplaced(t *testing.T) {
	testbed.Each(t, func(t *testing.T, db *testbed.Database) {
		listener, err := net.Listen("tcp", "127.0.0.1:0")
		if err != nil {
			t.Fatal(err)
		}
		defer listener.Close()
		var forgotten atomic.Bool
		forward := func(client net.Conn) {
			defer client.Close()
			server, err := net.Dial("tcp", db.Addr)
			if err != nil {
				return
			}
			defer server.Close()
			go func() { _, _ = io.Copy(client, server) }()
			for buffer := make([]byte, 4096); ; {
				n, err := client.Read(buffer)
				if err != nil || forgotten.Swap(false) {
					return
				}
				_, _ = server.Write(buffer[:n])
			}
		}
		go func() {
			for client, err := listener.Accept(); err == nil; client, err = listener.Accept() {
				go forward(client)
			}
		}()
		b := backend(db)
		b.Address.Address = listener.Addr().String()
		pool := open(t, b, 1)
		id := value(t, pool, "SELECT CONNECTION_ID()")
		if forgotten.Store(true); value(t, pool, "SELECT CONNECTION_ID()") == id {
			t.Error("the dropped connection answered")
		}
	})
}

func TestDeadlines(t *testing.T) {
	timesOut := func(t *testing.T, pool *database.Pool) {
		late := errors.New("too late")
		ctx, cancel := context.WithTimeoutCause(t.Context(), 100*time.Millisecond, late)
		defer cancel()
		if _, err := database.Query(ctx, pool, "SELECT SLEEP(10)"); !errors.Is(err, late) {
			t.Errorf("got %v", err)
		}
	}
	testbed.Each(t, func(t *testing.T, db *testbed.Database) {
		pool := open(t, backend(db), 1)
		timesOut(t, pool)
		if got := value(t, pool, "SELECT 'next'"); got != "next" {
			t.Errorf("the next statement got %q", got)
		}
	})
	silent, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer silent.Close()
	timesOut(t, open(t, config.Backend{Address: config.Address{Network: "tcp", Address: silent.Addr().String()}}, 1))
}

func TestWrongPasswordIsNotQuoted(t *testing.T) {
	testbed.Each(t, func(t *testing.T, db *testbed.Database) {
		b := backend(db)
		b.Password = "wrong-secret"
		_, err := database.Exec(t.Context(), open(t, b, 1), "DO 0")
		if database.Code(err) != 1045 || strings.Contains(err.Error(), b.Password) {
			t.Errorf("got %v", err)
		}
	})
}

func TestLongPasswordAfterAPluginSwitch(t *testing.T) {
	db := testbed.Databases(t)[0]
	admin := open(t, backend(db), 1)
	for _, plugin := range []string{"sha256_password", "caching_sha2_password"} {
		t.Run(plugin, func(t *testing.T) {
			b := backend(db)
			b.User, b.Password = testbed.Name("long"), "a password that is longer than the nonce"
			if _, err := database.Exec(t.Context(), admin, "CREATE USER "+b.User+" IDENTIFIED WITH "+plugin+" BY '"+b.Password+"'"); err != nil {
				t.Fatal(err)
			}
			defer func() { _, _ = database.Exec(t.Context(), admin, "DROP USER "+b.User) }()
			for _, login := range []string{"first", "cached"} {
				b.Address.Address = greetNatively(t, db.Addr)
				if got := value(t, open(t, b, 1), "SELECT CURRENT_USER()"); got != b.User+"@%" {
					t.Errorf("the %s login was as %q", login, got)
				}
			}
		})
	}
}

// greetNatively relays one connection, with a greeting that names mysql_native_password
// as MySQL 8.0 can. The server then switches the client to the account's plugin.
func greetNatively(t *testing.T, addr string) string {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = listener.Close() })
	socket, err := net.Dial("tcp", addr)
	if err != nil {
		t.Fatal(err)
	}
	server := wire.NewConn(socket)
	t.Cleanup(func() { _ = server.Close() })
	greeting, err := server.ReadPacket(nil, wire.MaxFrame)
	if err != nil {
		t.Fatal(err)
	}
	go func() {
		client, err := listener.Accept()
		if err != nil {
			return
		}
		defer client.Close()
		_ = wire.NewConn(client).Send(bytes.Replace(greeting, []byte("caching_sha2_password"), []byte("mysql_native_password"), 1))
		go func() { _, _ = io.Copy(socket, client) }()
		_, _ = io.Copy(client, server)
	}()
	return listener.Addr().String()
}

func TestTLSAndRestart(t *testing.T) {
	certs, err := testbed.NewCerts(t.TempDir())
	if err != nil {
		t.Fatal(err)
	}
	db, err := testbed.StartDatabase(t.Context(), testbed.MariaDB, certs.DatabaseArgs()...)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = db.Stop() })
	b := backend(db)
	b.TLS = certs.ClientTLS()
	pool := open(t, b, 1)
	const cipher = "SELECT VARIABLE_VALUE FROM information_schema.SESSION_STATUS WHERE VARIABLE_NAME = 'Ssl_cipher'"
	before := value(t, pool, cipher)
	if err := db.Restart(); err != nil {
		t.Fatal(err)
	}
	if after := value(t, pool, cipher); before == "" || after == "" {
		t.Errorf("the cipher was %q before the restart and %q after", before, after)
	}
}
