package login

import (
	"bytes"
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"os/exec"
	"strings"
	"sync"
	"testing"

	"github.com/go-mysql-org/go-mysql/mysql"
	driver "github.com/go-sql-driver/mysql"

	"stockgate/internal/common/config"
	"stockgate/internal/testbed"
)

var passwordPlugins = map[testbed.Flavor][]string{
	testbed.MySQL:   {pluginCachingSHA2, pluginSHA256, pluginNative},
	testbed.MariaDB: {pluginNative, "ed25519"},
}

func eachPair(t *testing.T, test func(t *testing.T, front, back transport)) {
	for _, front := range transports {
		for _, back := range transports {
			t.Run(fmt.Sprintf("%s to %s", front, back), func(t *testing.T) { test(t, front, back) })
		}
	}
}

func TestEveryPluginOnEveryPairOfLegs(t *testing.T) {
	eachServer(t, func(t *testing.T, db server) {
		eachPair(t, func(t *testing.T, front, back transport) {
			gate := db.gate(t, front, back)
			for _, plugin := range passwordPlugins[db.Flavor] {
				user := db.account(t, db.with(plugin))
				gate.refuses(t, user, "wrong", 1045, "using password: YES")
				gate.admits(t, user, password)
				gate.admits(t, user, password) // from the cache, where there is one
			}
			for _, secret := range []string{"", strings.Repeat("longer than a nonce", 5)} {
				gate.admits(t, db.account(t, "IDENTIFIED BY '"+secret+"'"), secret)
			}
		})
	})
}

func TestChangeUserOnEveryPairOfLegs(t *testing.T) {
	eachServer(t, func(t *testing.T, db server) {
		eachPair(t, func(t *testing.T, front, back transport) {
			gate := db.gate(t, front, back)
			conn := gate.connect(t, db.account(t, byPassword))
			<-gate.outcomes
			for _, plugin := range passwordPlugins[db.Flavor] {
				user := db.account(t, db.with(plugin))
				must(t, conn.ChangeUser(user, password, "information_schema"))
				s := (<-gate.outcomes).session
				if got, err := userOf(conn); got != user || s.Account != user || s.Schema != "information_schema" {
					t.Fatalf("%s: the server says %q (%v), the session %q in %q", plugin, got, err, s.Account, s.Schema)
				}
			}
		})
	})
}

func TestMariaDBCommandLineOnEveryPairOfLegs(t *testing.T) {
	eachServer(t, func(t *testing.T, db server) {
		eachPair(t, func(t *testing.T, front, back transport) {
			gate, user := db.gate(t, front, back), db.account(t, byPassword)
			args := []string{"--no-defaults", "-u" + user, "-p" + password, "--compress", "-Nse", whoAmI}
			host, port, _ := net.SplitHostPort(gate.Address.Address)
			args = append(args, map[transport][]string{
				overTCP:    {"-h" + host, "-P" + port, "--skip-ssl"},
				overTLS:    {"-h" + host, "-P" + port, "--ssl-ca=" + certs.CA, "--ssl-verify-server-cert"},
				overSocket: {"-S" + gate.Address.Address, "--skip-ssl"},
			}[front]...)
			out, err := exec.CommandContext(t.Context(), "mariadb", args...).CombinedOutput()
			if err != nil || !strings.HasSuffix(string(out), user+"\n") {
				t.Fatalf("%v: %s", err, out)
			}
		})
	})
}

func TestClientThatHoldsTheServersKey(t *testing.T) {
	db := serverOf(t, testbed.MySQL)
	for plugin, variable := range map[string]string{
		pluginCachingSHA2: "Caching_sha2_password_rsa_public_key", pluginSHA256: "Rsa_public_key",
	} {
		var name string
		var text []byte
		must(t, db.admin.QueryRow("SHOW STATUS LIKE '"+variable+"'").Scan(&name, &text))
		key, err := parsePublicKey(text)
		must(t, err)
		driver.RegisterServerPubKey(plugin, key)
		pinned := func(c *driver.Config) { c.ServerPubKey = plugin }
		for _, back := range transports {
			gate, user := db.gate(t, overTCP, back), db.account(t, db.with(plugin))
			if back == overTCP || back == overSocket && plugin == pluginSHA256 {
				gate.admits(t, user, password, pinned)
			} else {
				gate.refuses(t, user, password, 1251, "remove the server's public key", pinned)
			}
		}
	}
}

// tap puts a recorder on the backend leg. The result waits for connections
// to end, and returns what was sent to the server.
func tap(t *testing.T, cfg *config.Config) func() []byte {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	target := cfg.Backend.Address.Address
	cfg.Backend.Address.Address = listener.Addr().String()
	var sent bytes.Buffer
	var running sync.WaitGroup
	running.Go(func() {
		for near, err := listener.Accept(); err == nil; near, err = listener.Accept() {
			if far, err := net.Dial("tcp", target); err == nil {
				running.Go(func() { _, _ = io.Copy(near, far) })
				_, _ = io.Copy(far, io.TeeReader(near, &sent))
				_ = far.Close()
			}
			_ = near.Close()
		}
	})
	return func() []byte {
		_ = listener.Close()
		running.Wait()
		return sent.Bytes()
	}
}

func wantSealed(t *testing.T, sent []byte, user string) {
	t.Helper()
	if !bytes.Contains(sent, []byte(user)) || bytes.Contains(sent, []byte(password)) {
		t.Fatalf("want the user and not the password in %q", sent)
	}
}

func TestPrivatePasswordIsSealedForPlainTCP(t *testing.T) {
	db := serverOf(t, testbed.MySQL)
	for _, front := range []transport{overTLS, overSocket} {
		for _, plugin := range []string{pluginCachingSHA2, pluginSHA256} {
			cfg, user := db.config(overTCP), db.account(t, db.with(plugin))
			sent := tap(t, cfg)
			serve(t, front, cfg, nil).admits(t, user, password)
			wantSealed(t, sent(), user)
		}
	}
}

func TestClearPasswordSentUpFrontIsDropped(t *testing.T) {
	eachServer(t, func(t *testing.T, db server) {
		for _, plugin := range []string{mysql.AUTH_CLEAR_PASSWORD, pluginSHA256, "dialog"} {
			cfg, user := db.config(overTCP), db.account(t, db.with(pluginNative))
			sent := tap(t, cfg)
			conn, _ := serve(t, overSocket, cfg, nil).greeted(t)
			q := plainRequest(user)
			q.plugin, q.proof = plugin, []byte(password+"\x00")
			challenge, err := roundTrip(conn, q.response(false))
			must(t, err)
			_, nonce := parseSwitch(challenge)
			_, err = roundTrip(conn, mysql.CalcNativePassword(nonce[:nonceSize], []byte(password)))
			must(t, err)
			_ = conn.Close()
			wantSealed(t, sent(), user)
		}
	})
}

func TestClearTextPluginNeedsAPrivateBackendLeg(t *testing.T) {
	db := serverOf(t, testbed.MariaDB)
	user := db.account(t, "IDENTIFIED VIA pam USING 'stockgate-test'")
	for _, back := range transports {
		conn, _ := db.gate(t, overSocket, back).greeted(t)
		q := plainRequest(user)
		if back == overTCP {
			_, err := roundTrip(conn, q.response(false))
			wantError(t, err, 1251, "in clear")
			continue
		}
		challenge, err := roundTrip(conn, q.response(false))
		must(t, err)
		if plugin, _ := parseSwitch(challenge); plugin != "dialog" {
			t.Fatalf("over %s the client is asked for %q", back, plugin)
		}
	}
}

func TestBackendCertificateIsVerified(t *testing.T) {
	eachServer(t, func(t *testing.T, db server) {
		stranger, err := testbed.NewCerts(t.TempDir())
		must(t, err)
		cfg := db.config(overTLS)
		cfg.Backend.TLS = stranger.ClientTLS()
		serve(t, overTLS, cfg, nil).refuses(t, db.User, db.Password, 1429, "TLS with the database server failed")
	})
}

func TestClientTLSIsOfferedAndRequiredAsConfigured(t *testing.T) {
	db := serverOf(t, testbed.MySQL)
	user, cfg := db.account(t, byPassword), db.config(overTCP)
	cfg.RequireTLS = true
	serve(t, overTCP, cfg, nil).refuses(t, user, password, 3159, "tls.require")
	serve(t, overTLS, cfg, nil).admits(t, user, password)
	serve(t, overSocket, cfg, nil).admits(t, user, password)

	cfg = db.config(overTLS)
	cfg.TLS = nil
	conn, g := serve(t, overTCP, cfg, nil).greeted(t)
	if g.capabilities&mysql.CLIENT_SSL != 0 {
		t.Error("TLS is offered without a certificate")
	}
	_, err := roundTrip(conn, plainRequest(user).head(true))
	wantError(t, err, 1043, "asks for TLS")
}

// together holds a packet back until the next write, so that both arrive in one segment.
type together struct {
	net.Conn
	held []byte
}

func (c *together) Write(p []byte) (int, error) {
	_, err := c.Conn.Write(append(c.held, p...))
	c.held = nil
	return len(p), err
}

func TestClientHelloThatArrivesWithTheSSLRequest(t *testing.T) {
	db := serverOf(t, testbed.MariaDB)
	conn, _ := db.gate(t, overTLS, overTCP).greeted(t)
	frame := append([]byte{headSize, 0, 0, 1}, plainRequest("").head(true)...)
	must(t, tls.Client(&together{conn, frame}, certs.ClientTLS()).Handshake())
}
