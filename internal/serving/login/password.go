package login

import (
	"bytes"
	"crypto/rsa"
	"crypto/sha1" //nolint:gosec // The protocol fixes the hash in its OAEP padding.
	"crypto/x509"
	"encoding/pem"
	"errors"
	"unicode/utf8"

	"github.com/go-mysql-org/go-mysql/mysql"
)

// caching_sha2_password on a first login, and sha256_password on each, need
// the password itself. On a leg that it takes for private, a peer sends or
// expects it in clear. On any other it is sealed with the server's RSA key,
// which the client may ask for. The two legs need not agree:
//
//	client sends     server expects clear        server expects sealed
//	clear            relayed                     sealed by the proxy
//	key request      opened with our own key     relayed
//	sealed           cannot be opened            relayed

// relayPassword passes on prompt, and the password that the client answers it with.
func (x *exchange) relayPassword(prompt []byte) error {
	x.awaited = awaitsPassword
	answer, err := x.ask(prompt)
	switch {
	case err != nil:
		return err
	case len(answer) == 0 || bytes.Equal(answer, []byte{0}):
		return x.toServer(answer) // an empty password is never sealed
	case bytes.Equal(answer, x.keyRequest()):
		return x.serveKey()
	case x.clientPrivate() && !looksSealed(answer):
		return x.sendPassword(bytes.TrimSuffix(answer, []byte{0}))
	case x.serverExpectsClear():
		return errForeignKey
	}
	return x.toServer(answer)
}

var errForeignKey = unsupported("the password must be sealed with a key that the client asks the proxy for; " +
	"remove the server's public key from the client's settings and let it retrieve one, or use TLS")

// ask sends the client a packet that it must answer.
func (x *exchange) ask(packet []byte) ([]byte, error) {
	if err := x.toClient(packet); err != nil {
		return nil, err
	}
	return x.fromClient()
}

func (x *exchange) keyRequest() []byte {
	if x.plugin == pluginSHA256 {
		return []byte{1}
	}
	return []byte{2}
}

// serverExpectsClear follows the server: sha256_password does not trust a Unix socket.
func (x *exchange) serverExpectsClear() bool {
	return x.gate.relayTLS != nil || x.gate.backendOnSocket() && x.plugin == pluginCachingSHA2
}

// looksSealed tells RSA's output from a password, as drivers differ on whether a Unix socket is private.
func looksSealed(answer []byte) bool {
	return len(answer)%128 == 0 && !utf8.Valid(answer)
}

// serveKey answers a request for the server's key, and relays the password sealed with it.
func (x *exchange) serveKey() error {
	if x.serverExpectsClear() {
		return x.serveOwnKey()
	}
	key, err := x.serverKey()
	if err != nil {
		return err
	}
	sealed, err := x.ask(key)
	if err != nil {
		return err
	}
	return x.toServer(sealed)
}

func (x *exchange) serveOwnKey() error {
	key, err := x.gate.key()
	if err != nil {
		return err
	}
	public, err := x509.MarshalPKIXPublicKey(&key.PublicKey)
	if err != nil {
		return err
	}
	block := pem.EncodeToMemory(&pem.Block{Type: "PUBLIC KEY", Bytes: public})
	sealed, err := x.ask(append([]byte{mysql.MORE_DATE_HEADER}, block...))
	if err != nil {
		return err
	}
	password, err := rsa.DecryptOAEP(sha1.New(), nil, key, sealed, nil) //nolint:gosec // See the import.
	if err != nil {
		return errForeignKey
	}
	for i := range password {
		password[i] ^= x.nonce[i%len(x.nonce)]
	}
	return x.toServer(password)
}

// sendPassword gives the server a password in the form that it expects.
func (x *exchange) sendPassword(password []byte) error {
	if x.serverExpectsClear() {
		return x.toServer(appendText(nil, password))
	}
	packet, err := x.serverKey()
	if err != nil {
		return err
	}
	key, err := parsePublicKey(packet)
	if err != nil {
		return backendDown("the database server has no RSA key to seal the password with; set backend.tls", err)
	}
	sealed, err := mysql.EncryptPassword(string(password), x.nonce, key)
	if err != nil {
		return unsupported("the password is too long for the database server's RSA key; set backend.tls")
	}
	return x.toServer(sealed)
}

// serverKey returns the server's packet with its public key.
func (x *exchange) serverKey() ([]byte, error) {
	if err := x.toServer(x.keyRequest()); err != nil {
		return nil, err
	}
	packet, err := readServer(x.Backend)
	if err == nil {
		x.awaited = awaitsProof
	}
	return packet, err
}

func parsePublicKey(packet []byte) (*rsa.PublicKey, error) {
	block, _ := pem.Decode(bytes.TrimPrefix(packet, []byte{mysql.MORE_DATE_HEADER}))
	if block == nil {
		return nil, errors.New("the public key is not PEM")
	}
	key, err := x509.ParsePKIXPublicKey(block.Bytes)
	if err != nil {
		return nil, err
	}
	public, ok := key.(*rsa.PublicKey)
	if !ok {
		return nil, errors.New("the public key is not RSA")
	}
	return public, nil
}
