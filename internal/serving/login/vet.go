package login

import (
	"bytes"
	"context"
	"errors"
	"regexp"

	"github.com/go-mysql-org/go-mysql/mysql"

	"stockgate/internal/serving/wire"
)

// The server's OK does not say what satisfied it. Where the backend leg has a
// credential that the client lacks (the proxy's user id on a Unix socket, or
// TLS), the account's definition is read before the client gets that OK. Every
// account may read its own, so this takes no grant and is never out of date.
//
// The patterns can also match inside a name or a hash, which errs towards refusing.
var (
	socketPlugin   = regexp.MustCompile(`(?i)(unix|auth)_socket`)
	tlsRequirement = regexp.MustCompile(`REQUIRE (SSL|X509|ISSUER|SUBJECT|CIPHER)`)
)

const lentIdentity = "the account accepts the proxy's own identity on the server's Unix socket"

// vet refuses a login that the server may have granted to the proxy rather than to the client.
func (x *exchange) vet(q *request) error {
	lendsTLS := x.gate.relayTLS != nil && !x.clientTLS
	if !lendsTLS && !x.gate.backendOnSocket() {
		return nil
	}
	const askDefinition, askDirect, askRequired = "SHOW CREATE USER CURRENT_USER()", "SELECT @@proxy_user IS NULL LIMIT 1", "SELECT @@require_secure_transport LIMIT 1"
	questions := []string{askDefinition}
	if lendsTLS {
		questions = append(questions, askDirect, askRequired)
	}
	answers, err := x.askUnseen(questions)
	if err != nil {
		return err
	}
	// An expired password hides the definition, and so can init_connect by changing the character set.
	definition := answers[askDefinition].value
	if !bytes.HasPrefix(definition, []byte("CREATE USER ")) {
		definition = nil
	}
	if x.gate.backendOnSocket() {
		if err := x.vetIdentity(q, definition); err != nil {
			return err
		}
	}
	if lendsTLS {
		return x.vetTransport(q, definition, answers[askDirect], answers[askRequired])
	}
	return nil
}

func (x *exchange) vetIdentity(q *request, definition []byte) error {
	switch {
	case definition != nil && !socketPlugin.Match(definition):
		return nil
	case definition != nil && !x.mariaDB():
		// MySQL needs every factor of an account. MariaDB needs any one.
		return denial(q.user, lentIdentity)
	}
	return x.probe(q)
}

func (x *exchange) vetTransport(q *request, definition []byte, direct, required answer) error {
	if tlsRequirement.Match(definition) {
		return denial(q.user, "the account requires TLS, and the client has none")
	}
	// A proxy user is shown the definition of the account that it acts as, not its own.
	if definition == nil || string(direct.value) != "1" {
		return errors.Join(denial(q.user, "cannot tell whether the account requires TLS; connect with TLS"), direct.refusal)
	}
	if !x.peer.IsValid() || x.peer.IsLoopback() {
		return nil // its bytes cross no network, which is all that the next setting asks
	}
	if string(required.value) != "0" {
		return errors.Join(refusal(erSecureTransportRequired, "HY000",
			"connections without TLS are refused (the server's require_secure_transport)"), required.refusal)
	}
	return nil
}

// vetFailure hides the errors by which a client could use the proxy's socket
// identity to learn which schemas exist. They come only after authentication.
func (x *exchange) vetFailure(q *request, err error) error {
	code := serverCode(err)
	if x.gate.backendOnSocket() && (code == mysql.ER_BAD_DB_ERROR || code == mysql.ER_DBACCESS_DENIED_ERROR) {
		if lent := x.probe(q); lent != nil {
			return lent
		}
	}
	return err
}

// probe tries q's account on a second connection with no valid proof, and
// returns nil only if the server turns that down.
func (x *exchange) probe(q *request) error {
	conn, err := x.gate.dial(x.ctx, x.deadline)
	if err != nil {
		return backendLost(err)
	}
	defer func() { _ = conn.Close() }()
	defer context.AfterFunc(x.ctx, func() { _ = conn.Close() })()
	backend := wire.NewConn(conn)
	greeted, err := readGreeting(backend)
	if err != nil {
		return err
	}
	attempt := &request{
		capabilities: q.capabilities&^mysql.CLIENT_CONNECT_WITH_DB | mysql.CLIENT_PLUGIN_AUTH,
		maxPacket:    maxPacket, collation: q.collation, user: q.user, plugin: pluginNone,
	}
	if q.collation > 0xff {
		attempt.collation = uint16(mysql.DEFAULT_COLLATION_ID) // all that do not fit and can name a user are Unicode
	}
	if backend, err = x.gate.respond(x.ctx, backend, greeted, attempt); err != nil {
		return err
	}
	if turnedDown(backend) {
		return nil
	}
	return denial(q.user, lentIdentity)
}

// turnedDown answers every challenge with a proof of an impossible length,
// which MariaDB does not count towards max_password_errors.
func turnedDown(backend *wire.Conn) bool {
	for round := range maxRounds {
		packet, err := readServer(backend)
		switch code := serverCode(err); {
		case err != nil:
			return round > 0 && (code == mysql.ER_ACCESS_DENIED_ERROR || code == mysql.ER_HANDSHAKE_ERROR ||
				code == mysql.ER_ACCESS_DENIED_NO_PASSWORD_ERROR)
		case packet[0] == mysql.OK_HEADER:
			quit(backend)
			return false
		}
		_ = backend.Send(append(noise(14), 0))
	}
	return false
}

// answer is the value that a query of one column has in its last row, or the server's error.
type answer struct {
	value   []byte
	refusal error
}

// askUnseen runs some queries in one round trip. It leaves FOUND_ROWS() and ROW_COUNT() as a new connection has them.
func (x *exchange) askUnseen(queries []string) (map[string]answer, error) {
	found := "SELECT 1 LIMIT 0"
	if x.mariaDB() {
		found = "SELECT 1 LIMIT 1"
	}
	queries = append(queries, found)
	for _, sql := range queries {
		x.Backend.Seq = 0
		x.Backend.WritePacket(append([]byte{mysql.COM_QUERY}, sql...))
	}
	x.Backend.Seq = 0
	if err := x.Backend.Send([]byte{mysql.COM_PING}); err != nil {
		return nil, backendLost(err)
	}
	answers := map[string]answer{}
	for _, sql := range queries {
		value, err := x.readValue()
		if err != nil && serverCode(err) == 0 {
			return nil, err
		}
		answers[sql] = answer{value, err}
	}
	if _, err := readServer(x.Backend); err != nil && serverCode(err) == 0 {
		return nil, err
	}
	return answers, nil
}

func (x *exchange) readValue() (value []byte, err error) {
	count, err := readServer(x.Backend)
	if err != nil {
		return nil, err
	}
	if !bytes.Equal(count, []byte{1}) {
		return nil, backendLost(wire.ErrMalformed)
	}
	preamble := 2 // the column's definition and an EOF
	if x.Capabilities&mysql.CLIENT_DEPRECATE_EOF != 0 {
		preamble = 1
	}
	for i := 0; ; i++ {
		packet, err := readServer(x.Backend)
		switch {
		case err != nil:
			return nil, err
		case i < preamble:
		case packet[0] == mysql.EOF_HEADER:
			return value, nil
		default:
			row := wire.NewReader(packet)
			value = row.VarBytes()
		}
	}
}
