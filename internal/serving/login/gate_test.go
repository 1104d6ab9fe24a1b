package login

import (
	"bytes"
	"context"
	"errors"
	"net"
	"strconv"
	"testing"
	"time"

	"github.com/go-mysql-org/go-mysql/mysql"
	driver "github.com/go-sql-driver/mysql"
	"go.uber.org/zap"

	"stockgate/internal/common/config"
	"stockgate/internal/serving/wire"
	"stockgate/internal/testbed"
)

func TestSessionDescribesTheLogin(t *testing.T) {
	eachServer(t, func(t *testing.T, db server) {
		for front, host := range map[transport]string{overTLS: "127.0.0.1", overSocket: "socket"} {
			gate, user := db.gate(t, front, overTCP), db.account(t, byPassword)
			id, err := gate.ask(user, password, "SELECT CONNECTION_ID()", func(c *driver.Config) { c.ClientFoundRows = true })
			must(t, err)
			s := (<-gate.outcomes).session
			if strconv.Itoa(int(s.ID)) != id || s.Account != user || s.Driver != "Go-MySQL-Driver" || s.Host != host ||
				s.Status != mysql.SERVER_STATUS_AUTOCOMMIT || s.Capabilities&mysql.CLIENT_FOUND_ROWS == 0 {
				t.Errorf("connection %s has the session %+v", id, s)
			}
		}
	})
}

const compression = mysql.CLIENT_COMPRESS | mysql.CLIENT_ZSTD_COMPRESSION_ALGORITHM

func TestCapabilitiesAreMaskedBothWays(t *testing.T) {
	const (
		undecoded = compression | mysql.CLIENT_OPTIONAL_RESULTSET_METADATA | mysql.CLIENT_QUERY_ATTRIBUTES | 7<<29
		kept      = mysql.CLIENT_FOUND_ROWS | mysql.CLIENT_SESSION_TRACK | mysql.CLIENT_DEPRECATE_EOF |
			mysql.CLIENT_LOCAL_FILES | mysql.CLIENT_MULTI_STATEMENTS
	)
	eachServer(t, func(t *testing.T, db server) {
		gate := db.gate(t, overTCP, overTCP)
		conn, g := gate.greeted(t)
		extended := g.packet[g.flagsAt+14:][:4]
		if g.capabilities&(undecoded|kept) != kept || !bytes.Equal(extended, []byte{extended[0] & extendedMetadata, 0, 0, 0}) {
			t.Fatalf("offered %#x and %#x", g.capabilities, extended)
		}
		q := plainRequest(db.account(t, db.with(pluginNative)))
		q.capabilities = ^(compression | mysql.CLIENT_SSL | mysql.CLIENT_LONG_PASSWORD)
		q.plugin, q.proof = pluginNative, mysql.CalcNativePassword(g.nonce, []byte(password))
		response := q.response(false)
		copy(response[headSize-4:], []byte{0xff, 0xff, 0xff, 0xff})
		reply, err := roundTrip(conn, response)
		must(t, err)
		if reply[0] == mysql.EOF_HEADER {
			_, nonce := parseSwitch(reply)
			_, err = roundTrip(conn, mysql.CalcNativePassword(nonce[:nonceSize], []byte(password)))
			must(t, err)
		}
		if agreed := (<-gate.outcomes).session.Capabilities; agreed&(undecoded|kept) != kept {
			t.Errorf("agreed %#x", agreed)
		}
		// Attributes would garble this query, and either kind of optional metadata would lengthen its column count.
		conn.Seq = 0
		if count, err := roundTrip(conn, []byte("\x03SELECT 1")); !bytes.Equal(count, []byte{1}) {
			t.Errorf("the result starts with %q, %v", count, err)
		}
	})
}

// badResponse is an answer to a greeting, and the error that it gets.
type badResponse struct {
	packet []byte
	code   uint16
	text   string
}

func badResponses(user string) []badResponse {
	with := func(flip uint32) []byte {
		q := plainRequest(user)
		q.capabilities ^= flip
		return q.response(false)
	}
	return []badResponse{
		{nil, 1251, "4.1"},
		{with(mysql.CLIENT_PROTOCOL_41), 1251, "4.1"},
		{with(mysql.CLIENT_ZSTD_COMPRESSION_ALGORITHM), 1251, "compression"},
		{with(0)[:headSize+2], 1043, "cut short"},
		{plainRequest("unlisted").response(false), 1045, "accounts"},
	}
}

func (db server) abortedConnects(t *testing.T) (count int) {
	t.Helper()
	var name string
	must(t, db.admin.QueryRow("SHOW GLOBAL STATUS LIKE 'Aborted_connects'").Scan(&name, &count))
	return count
}

// Aborted_connects takes in everything that max_connect_errors counts, and unlike that it covers loopback.
func TestClientsThatNeverLogInAreNotHeldAgainstTheProxy(t *testing.T) {
	eachServer(t, func(t *testing.T, db server) {
		for _, back := range transports {
			cfg := db.config(back)
			cfg.Accounts = []string{"listed"}
			gate := serve(t, overTCP, cfg, nil)
			before := db.abortedConnects(t)

			_ = gate.dial(t).Close()
			if err := (<-gate.outcomes).err; !errors.Is(err, ErrClientLeft) {
				t.Errorf("a health check ends with %v", err)
			}
			for _, bad := range badResponses("listed") {
				conn, _ := gate.greeted(t)
				_, err := roundTrip(conn, bad.packet)
				wantError(t, err, bad.code, bad.text)
				<-gate.outcomes
			}
			for header, code := range map[string]uint16{"\xff\xff\xff\x01": 1153, "\x00\x00\x00\x00": 1043} {
				conn, _ := gate.greeted(t)
				_, _ = conn.Write([]byte(header))
				_, err := readServer(conn)
				wantError(t, err, code, "stockgate:")
				<-gate.outcomes
			}
			conn, _ := gate.greeted(t)
			must(t, conn.Send(plainRequest("listed").head(true)))
			must(t, conn.Send([]byte("not a ClientHello")))
			<-gate.outcomes

			if after := db.abortedConnects(t); after != before {
				t.Errorf("over %s the server counted %d aborted connections", back, after-before)
			}
		}
	})
}

// A failed login here would count towards locking the proxy's own account.
func TestHealthCheckIsFinishedWithALongPassword(t *testing.T) {
	db := serverOf(t, testbed.MySQL)
	cfg := db.config(overTCP)
	cfg.Backend.Password = "a password that is longer than the nonce"
	cfg.Backend.User = db.account(t, "IDENTIFIED WITH sha256_password BY '"+cfg.Backend.Password+"'")
	gate := serve(t, overTCP, cfg, nil)
	before := db.abortedConnects(t)
	conn, _ := gate.greeted(t)
	must(t, conn.Close())
	<-gate.outcomes
	if after := db.abortedConnects(t); after != before {
		t.Errorf("the server counted %d aborted connections", after-before)
	}
}

func TestGarbledProofIsFollowedByALoginThatClearsTheCount(t *testing.T) {
	eachServer(t, func(t *testing.T, db server) {
		cfg, user := db.config(overTCP), db.account(t, db.with(pluginNative))
		sent := tap(t, cfg)
		gate := serve(t, overTCP, cfg, nil)
		conn, _ := gate.greeted(t)
		_, err := roundTrip(conn, plainRequest(user).response(false))
		must(t, err)
		_, err = roundTrip(conn, []byte("short"))
		wantError(t, err, 1043, "Bad handshake")
		<-gate.outcomes
		if all := sent(); !bytes.Contains(all, []byte(db.User)) || !bytes.HasSuffix(all, []byte{1, 0, 0, 0, mysql.COM_QUIT}) {
			t.Fatalf("the proxy did not log in and leave: %q", all)
		}
	})
}

func TestSilentClientTimesOut(t *testing.T) {
	db := serverOf(t, testbed.MariaDB)
	cfg := db.config(overTCP)
	cfg.Limits.Handshake = time.Second
	gate := serve(t, overTCP, cfg, nil)
	admitted := gate.connect(t, db.account(t, byPassword))
	silent, _ := gate.greeted(t)
	halfWay, _ := gate.greeted(t)
	_, err := roundTrip(halfWay, plainRequest(db.User).response(false))
	must(t, err)
	for _, conn := range []*wire.Conn{silent, halfWay} {
		_, err := readServer(conn)
		wantError(t, err, 1159, "limits.handshake is 1s")
	}
	must(t, admitted.Ping()) // the limit is for logging in only
}

func TestBackendDown(t *testing.T) {
	for name, test := range map[string]struct {
		serve func(net.Listener)
		code  uint16
		text  string
	}{
		"closed":    {func(l net.Listener) { _ = l.Close() }, 1429, "database server is unavailable"},
		"silent":    {func(net.Listener) {}, 1429, "database server is unavailable"},
		"not MySQL": {func(l net.Listener) { go greetWith(l, []byte("hello")) }, 1429, "does not speak"},
		"full":      {func(l net.Listener) { go greetWith(l, []byte("\xff\x10\x04Too many")) }, 1040, "Too many"},
	} {
		t.Run(name, func(t *testing.T) {
			listener, err := net.Listen("tcp", "127.0.0.1:0")
			must(t, err)
			defer listener.Close()
			cfg := &config.Config{Limits: config.Limits{Handshake: time.Minute}}
			if name == "silent" {
				cfg.Limits.Handshake = 100 * time.Millisecond
			}
			cfg.Backend.Address = config.Address{Network: "tcp", Address: listener.Addr().String()}
			gate := serve(t, overTCP, cfg, nil)
			test.serve(listener)
			gate.refuses(t, "app", password, test.code, test.text)
		})
	}
}

func greetWith(listener net.Listener, packet []byte) {
	if conn, err := listener.Accept(); err == nil {
		_ = wire.NewConn(conn).Send(packet)
		_ = conn.Close()
	}
}

func TestCancelEndsALogin(t *testing.T) {
	db := serverOf(t, testbed.MariaDB)
	near, far := net.Pipe()
	ctx, cancel := context.WithCancel(t.Context())
	go func() {
		_, _ = readGreeting(wire.NewConn(far))
		cancel()
	}()
	if _, err := NewGate(db.config(overTCP), zap.NewNop()).Admit(ctx, near); !errors.Is(err, context.Canceled) {
		t.Fatalf("got %v", err)
	}
}

func TestTurnAway(t *testing.T) {
	near, far := net.Pipe()
	go NewGate(&config.Config{Limits: config.Limits{Connections: 7}}, zap.NewNop()).TurnAway(near)
	_, err := readGreeting(wire.NewConn(far))
	wantError(t, err, 1040, "limits.connections is 7")
}
