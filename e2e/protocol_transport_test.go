package e2e

import (
	"bufio"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	driver "github.com/go-sql-driver/mysql"

	"stockgate/internal/testbed"
)

// rawTransports has the proxy and an app make a first login on each pair of legs. On MySQL their
// account has caching_sha2_password, and a password that is longer than the nonce which seals it.
func rawTransports(t *testing.T, shop *rawShop, certs *testbed.Certs) {
	db, name := shop.db, rand.Text()
	if len(db.Password) <= 20 {
		t.Fatal("the password is too short to tell")
	}
	must(t, driver.RegisterTLSConfig(name, certs.ClientTLS()))
	dir, err := os.MkdirTemp("", "stockgate-") // short enough for a socket
	must(t, err)
	defer os.RemoveAll(dir)
	for _, client := range []string{"tcp", "tls", "unix"} {
		for _, backend := range []string{"tcp", "tls", "unix"} {
			t.Run(client+" to "+backend, func(t *testing.T) {
				var spec testbed.ProxyConfig
				network, params := "tcp", ""
				switch client {
				case "tls":
					spec.Extra, params = fmt.Sprintf("tls: {cert: %q, key: %q, require: true}", certs.Cert, certs.Key), "?tls="+name
				case "unix":
					spec.Listen, network = filepath.Join(dir, backend), "unix"
				}
				backendTLS := "off"
				switch backend {
				case "tls":
					backendTLS = fmt.Sprintf("{ca: %q}", certs.CA)
				case "unix":
					spec.Backend = db.Socket
				}
				rawForgetPasswords(t, shop)
				addr := shop.spawn(t, spec, "tls: "+backendTLS)
				rawForgetPasswords(t, shop)
				dsn := fmt.Sprintf("%s:%s@%s(%s)/%s%s", db.User, db.Password, network, addr, shop.name, params)
				rawBuysOut(t, shop, dsn)
				var variable, cipher string
				if err := testbed.Open(t, dsn).QueryRow("SHOW STATUS LIKE 'Ssl_cipher'").Scan(&variable, &cipher); err != nil || (cipher != "") != (backend == "tls") {
					t.Errorf("the backend leg has the cipher %q; %v", cipher, err)
				}
			})
		}
	}
}

// rawForgetPasswords empties the server's cache, so that the next login must send the password itself.
func rawForgetPasswords(t *testing.T, shop *rawShop) {
	if _, err := shop.direct.Exec("FLUSH PRIVILEGES"); err != nil {
		t.Fatal(err)
	}
}

// spawn is serve with the real program. It returns the proxy's address.
func (s *rawShop) spawn(t *testing.T, spec testbed.ProxyConfig, backend ...string) string {
	cmd := exec.CommandContext(t.Context(), testbed.ProxyBinary(t), "serve", "--config", s.configure(t, spec, backend))
	output, err := cmd.StderrPipe()
	if err == nil {
		err = cmd.Start()
	}
	must(t, err)
	lines, log := bufio.NewReader(output), ""
	t.Cleanup(func() {
		rest, _ := io.ReadAll(lines) // until the end of the test's context has killed it
		_ = cmd.Wait()
		if log += string(rest); t.Failed() || strings.Contains(log, "DATA RACE") || strings.Contains(log, s.db.Password) {
			t.Errorf("the proxy's log:\n%s", log)
		}
	})
	for {
		line, err := lines.ReadString('\n')
		if log += line; err != nil {
			t.Fatal("the proxy did not start")
		}
		var entry struct{ Msg, Address string }
		if json.Unmarshal([]byte(line), &entry) == nil && entry.Msg == "listening" {
			return entry.Address
		}
	}
}
