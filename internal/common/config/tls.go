package config

import (
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"os"
	"strings"
)

// The values of backend.tls.mode.
const (
	tlsVerify     = "verify"
	tlsUnverified = "unverified"
	tlsOff        = "off"
)

// keyPair has the paths of a certificate and its private key.
type keyPair struct{ cert, key string }

// backendSecurity has the keys under backend.tls.
type backendSecurity struct {
	keyPair
	mode, ca, serverName string
}

func (l *loader) clientTLS() *tls.Config {
	if !l.has("tls.cert") && !l.has("tls.key") {
		if l.cfg.RequireTLS {
			l.failAt("tls.require", "TLS cannot be required without tls.cert and tls.key")
		}
		return nil
	}
	return &tls.Config{MinVersion: tls.VersionTLS12, Certificates: l.certificates("tls", l.client)}
}

func (l *loader) backendTLS() *tls.Config {
	b, address := l.backend, l.cfg.Backend.Address
	// What a client encrypts does not cross the network in clear unless the file says so.
	implied := l.cfg.TLS != nil && address.Network == "tcp"
	if b.mode == tlsOff || !l.has("backend.tls") && !implied {
		return nil
	}
	c := &tls.Config{
		MinVersion:         tls.VersionTLS12,
		ServerName:         cmp.Or(b.serverName, address.host()),
		InsecureSkipVerify: b.mode == tlsUnverified, //nolint:gosec // The operator asked for it by name.
		Certificates:       l.certificates("backend.tls", b.keyPair),
	}
	if c.ServerName == "" && !c.InsecureSkipVerify {
		l.failAt("backend.tls", "backend.address has no host name to verify; set backend.tls.server_name")
	}
	if pem, ok := l.readPEM("backend.tls.ca", b.ca); ok {
		c.RootCAs = x509.NewCertPool()
		if !c.RootCAs.AppendCertsFromPEM(pem) {
			l.failAt("backend.tls.ca", "the file has no PEM certificate")
		}
	}
	return c
}

// certificates loads the cert and key under a section, if it has them.
func (l *loader) certificates(section string, pair keyPair) []tls.Certificate {
	if l.has(section+".cert") != l.has(section+".key") {
		l.failAt(section, "cert and key go together, and one is missing")
		return nil
	}
	cert, certOK := l.readPEM(section+".cert", pair.cert)
	key, keyOK := l.readPEM(section+".key", pair.key)
	if !certOK || !keyOK {
		return nil
	}
	certificate, err := tls.X509KeyPair(cert, key)
	if err != nil {
		l.failAt(section+".cert", strings.TrimPrefix(err.Error(), "tls: "))
		return nil
	}
	return []tls.Certificate{certificate}
}

// readPEM reports false for a key that is not set, too.
func (l *loader) readPEM(key, path string) ([]byte, bool) {
	if path == "" {
		return nil, false
	}
	if strings.Contains(path, "-----BEGIN") {
		l.failAt(key, "expected the path of a PEM file, not its content")
		return nil, false
	}
	text, err := readText(path)
	if failure, ok := errors.AsType[*os.PathError](err); ok {
		err = failure.Err
	}
	if err != nil {
		l.failAt(key, "cannot read "+quote(path)+": "+err.Error())
	}
	return []byte(text), err == nil
}
