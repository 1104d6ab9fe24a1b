package login

import (
	"bytes"
	"net"
	"slices"
	"testing"
	"time"
	"unicode/utf8"

	"github.com/go-mysql-org/go-mysql/mysql"

	"stockgate/internal/common/config"
	"stockgate/internal/serving/wire"
)

const sampleGreeting = "\x0a8.4.0\x00\x07\x00\x00\x0001234567\x00\xff\xff\xff\x02\x00\xff\xdf\x15" +
	"\x00\x00\x00\x00\x00\x00\x1d\x00\x00\x0089abcdefghij\x00caching_sha2_password\x00"

func sampleRequest() *request {
	return &request{
		capabilities: relayed, maxPacket: 1 << 24, collation: 45, user: []byte("app"), proof: []byte("proof"),
		schema: []byte("shop"), plugin: pluginNative, attributes: []byte("\x03_os\x05Linux\x0c_client_name\x07mysqlnd"),
	}
}

func addPrefixes(f *testing.F, packet []byte) {
	for n := range len(packet) + 1 {
		f.Add(packet[:n])
	}
}

func sameRequest(a, b *request) bool {
	return a.capabilities == b.capabilities && a.collation == b.collation && a.plugin == b.plugin &&
		slices.EqualFunc([][]byte{a.user, a.proof, a.schema, a.attributes}, [][]byte{b.user, b.proof, b.schema, b.attributes}, bytes.Equal)
}

func FuzzGreeting(f *testing.F) {
	addPrefixes(f, []byte(sampleGreeting))
	f.Fuzz(func(t *testing.T, packet []byte) {
		g, err := parseGreeting(packet)
		if err != nil {
			return
		}
		again, err := parseGreeting(g.offering(relayed))
		if err != nil || again.capabilities != relayed || again.id != g.id || !bytes.Equal(again.nonce, g.nonce) {
			t.Fatalf("%+v became %+v, %v", g, again, err)
		}
	})
}

func FuzzResponse(f *testing.F) {
	addPrefixes(f, sampleRequest().response(false))
	addPrefixes(f, plainRequest("app").response(false))
	f.Fuzz(func(t *testing.T, packet []byte) {
		q, err := parseResponse(packet)
		if err != nil {
			return
		}
		if again, err := parseResponse(q.response(false)); err != nil || !sameRequest(q, again) || q.driver() != again.driver() {
			t.Fatalf("%+v became %+v, %v", q, again, err)
		}
	})
}

func FuzzChangeUser(f *testing.F) {
	addPrefixes(f, sampleRequest().changeUser())
	f.Fuzz(func(t *testing.T, packet []byte) {
		q, err := parseChangeUser(packet, relayed)
		if err != nil {
			return
		}
		if again, err := parseChangeUser(q.changeUser(), relayed); err != nil || !sameRequest(q, again) {
			t.Fatalf("%+v became %+v, %v", q, again, err)
		}
		if name, _ := decodeName(unquote(q.user), q.collation); !utf8.ValidString(name) {
			t.Fatalf("the name %q is not UTF-8", name)
		}
	})
}

func FuzzServerPackets(f *testing.F) {
	addPrefixes(f, []byte("\xfemysql_native_password\x000123456789abcdefghij\x00"))
	addPrefixes(f, []byte("\x00\xfc\x01\x01\x00\x02\x00\x00\x00"))
	f.Add([]byte("\x01-----BEGIN PUBLIC KEY-----\nAAAA\n-----END PUBLIC KEY-----\n"))
	f.Fuzz(func(t *testing.T, packet []byte) {
		if plugin, data := parseSwitch(packet); len(plugin)+len(data) > len(packet) {
			t.Fatalf("%q and %q are not in the packet", plugin, data)
		}
		if _, err := parseStatus(packet); err == nil && packet[0] != mysql.OK_HEADER {
			t.Fatal("taken for an OK")
		}
		if key, err := parsePublicKey(packet); (key == nil) == (err == nil) {
			t.Fatalf("got %v and %v", key, err)
		}
	})
}

// The servers' further factors and SASL are commercial plugins, so this plays the server's part from a script.
func TestFurtherFactorAndDataThatTakesNoAnswer(t *testing.T) {
	script := []struct{ server, client string }{
		{"\x01\x03", ""},
		{"\x02authentication_ldap_sasl_client\x00SCRAM-SHA-256", "client-first"},
		{"\x01server-first", "client-final"},
		{"\x01server-final", ""},
	}
	const ok = "\x00\x00\x00\x02\x00\x00\x00"
	clientEnd, clientLeg := net.Pipe()
	serverEnd, backendLeg := net.Pipe()
	gate := &Gate{cfg: &config.Config{Limits: config.Limits{Handshake: time.Minute}}}
	s := &Session{gate: gate, Client: wire.NewConn(clientLeg), Backend: wire.NewConn(backendLeg), Capabilities: relayed}
	x := s.newExchange(t.Context())
	x.plugin = pluginCachingSHA2
	expect := func(conn *wire.Conn, want string) {
		if got, err := conn.ReadPacket(nil, maxPacket); string(got) != want {
			t.Errorf("got %q, %v; want %q", got, err, want)
		}
	}
	go func() {
		server := wire.NewConn(serverEnd)
		for _, step := range script {
			if _ = server.Send([]byte(step.server)); step.client != "" {
				expect(server, step.client)
			}
		}
		_ = server.Send([]byte(ok))
	}()
	answered := make(chan struct{})
	go func() {
		defer close(answered)
		client := wire.NewConn(clientEnd)
		for _, step := range script {
			if expect(client, step.server); step.client != "" {
				_ = client.Send([]byte(step.client))
			}
		}
	}()
	if got, err := x.authenticate(); string(got) != ok {
		t.Fatalf("got %q, %v", got, err)
	}
	<-answered
}
