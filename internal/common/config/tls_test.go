package config

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"net"
	"strings"
	"testing"
	"time"
)

// selfSigned returns a file with a certificate for db.test and its key.
func selfSigned(t *testing.T) string {
	t.Helper()
	public, private, err := ed25519.GenerateKey(nil)
	template := &x509.Certificate{DNSNames: []string{"db.test"}, NotAfter: time.Now().Add(time.Hour)}
	cert, certErr := x509.CreateCertificate(rand.Reader, template, template, public, private)
	key, keyErr := x509.MarshalPKCS8PrivateKey(private)
	if err := errors.Join(err, certErr, keyErr); err != nil {
		t.Fatal(err)
	}
	return writeFile(t, string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: cert}))+
		string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key})))
}

// connect says what happens when a backend configuration meets a server.
func connect(t *testing.T, backend, server *tls.Config) string {
	t.Helper()
	if backend == nil {
		return "plain"
	}
	listener, err := tls.Listen("tcp", "127.0.0.1:0", server)
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = listener.Close() }()
	go func() {
		if conn, err := listener.Accept(); err == nil {
			_, _ = conn.Read(make([]byte, 1))
			_ = conn.Close()
		}
	}()
	conn, err := net.Dial("tcp", listener.Addr().String())
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = conn.Close() }()
	err = tls.Client(conn, backend).Handshake()
	if _, ok := errors.AsType[*tls.CertificateVerificationError](err); ok {
		return "distrusted"
	} else if err != nil {
		t.Fatal(err)
	}
	return "encrypted"
}

func TestBackendLeg(t *testing.T) {
	const offer = "tls: {cert: PEM, key: PEM, require: true}\n"
	path := selfSigned(t)
	load := func(text string) *Config { return mustLoad(t, oneRule+strings.ReplaceAll(text, "PEM", "'"+path+"'")) }
	server := load(offer)
	wantEqual(t, server.RequireTLS, true)
	for _, c := range []struct{ text, want string }{
		{"", "plain"},
		{offer, "distrusted"},
		{offer + "backend: {tls: Off}", "plain"},
		{offer + "backend: {tls: {mode: off, ca: PEM}}", "plain"},
		{offer + "backend: {address: /run/db.sock}", "plain"},
		{"backend: {tls: unverified}", "encrypted"},
		{"backend: {tls: {ca: PEM}}", "distrusted"},
		{"backend: {tls: {server_name: db.test}}", "distrusted"},
		{"backend: {tls: {ca: PEM, server_name: db.test}}", "encrypted"},
		{"backend: {tls: {ca: PEM}, address: 'db.test:1'}", "encrypted"},
	} {
		if got := connect(t, load(c.text).Backend.TLS, server.TLS); got != c.want {
			t.Errorf("%q: got %s, want %s", c.text, got, c.want)
		}
	}
	wantEqual(t, load("backend: {tls: {cert: PEM, key: PEM}}").Backend.TLS.Certificates, server.TLS.Certificates)
}
