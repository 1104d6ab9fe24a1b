package config

import (
	"bytes"
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"os"
	"slices"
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

// backendSecurity has the keys under backend.tls or redis.tls.
type backendSecurity struct {
	keyPair
	mode, ca, serverName string
}

func (b *backendSecurity) field() field {
	mode := key("mode", &b.mode, oneOf(tlsVerify, tlsUnverified, tlsOff))
	return field{name: "tls", read: mode.read, keys: []field{
		mode,
		key("ca", &b.ca, nonBlank),
		key("server_name", &b.serverName, nonBlank),
		key("cert", &b.cert, nonBlank),
		secret(key("key", &b.key, nonBlank)),
	}}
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

// serverTLS secures the connections to the server of a section, backend or redis.
func (l *loader) serverTLS(section string, b backendSecurity, address Address) *tls.Config {
	key := section + ".tls"
	// What a client encrypts does not cross the network in clear unless the file says so.
	implied := l.cfg.TLS != nil && address.Network == "tcp"
	if b.mode == tlsOff || !l.has(key) && !implied {
		return nil
	}
	c := &tls.Config{
		MinVersion:         tls.VersionTLS12,
		ServerName:         cmp.Or(b.serverName, address.host()),
		InsecureSkipVerify: b.mode == tlsUnverified, //nolint:gosec // The operator asked for it by name.
		Certificates:       l.certificates(key, b.keyPair),
	}
	if c.ServerName == "" && !c.InsecureSkipVerify {
		l.failAt(key, section+".address has no host name to verify; set "+key+".server_name")
	}
	if pem, ok := l.readPEM(key+".ca", b.ca); ok {
		c.RootCAs = x509.NewCertPool()
		if !c.RootCAs.AppendCertsFromPEM(pem) {
			l.failAt(key+".ca", "the file has no PEM certificate")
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

// sameTLS compares what the files held, so a certificate that was renewed in place differs.
func sameTLS(a, b *tls.Config) bool {
	if a == nil || b == nil {
		return a == b
	}
	return a.ServerName == b.ServerName && a.InsecureSkipVerify == b.InsecureSkipVerify && a.RootCAs.Equal(b.RootCAs) &&
		slices.EqualFunc(a.Certificates, b.Certificates, func(x, y tls.Certificate) bool {
			return slices.EqualFunc(x.Certificate, y.Certificate, bytes.Equal)
		})
}
