package login

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"time"

	"github.com/go-mysql-org/go-mysql/mysql"

	"stockgate/internal/serving/wire"
)

// exchange is one attempt to log in, at the start of a connection or by COM_CHANGE_USER.
type exchange struct {
	*Session
	ctx      context.Context
	deadline time.Time
	// release stops ctx from closing the backend leg, and reports whether it was in time.
	release func() bool
	// stateExpected is set once the client can decode an error with an SQLSTATE.
	stateExpected bool
	// compresses is set if the client turns to the compressed protocol after its OK.
	compresses bool

	greeting *greeting
	// awaited is what the server is waiting for.
	awaited awaited
	// plugin is the client-side plugin whose turn it is.
	plugin string
}

type awaited int

const (
	awaitsNothing  awaited = iota
	awaitsResponse         // to its greeting
	awaitsProof            // for plugin
	awaitsPassword         // clear or sealed, or a request for its key
	awaitsCommand
	refused // the server has said no
)

func (s *Session) newExchange(ctx context.Context) *exchange {
	// The last tenth is for retire, which has to reach the server before its
	// connect_timeout does. That has the same default as our limit.
	limit := s.gate.cfg.Limits.Handshake
	x := &exchange{Session: s, ctx: ctx, deadline: time.Now().Add(limit - limit/10)}
	x.release = func() bool { return true }
	s.setDeadline(x.deadline)
	return x
}

func (x *exchange) admit() error {
	if !x.gate.cfg.Allows(x.peer) {
		return refusal(mysql.ER_HOST_NOT_PRIVILEGED, "HY000", "Host '%s' is not in a network that allow lists", x.Host)
	}
	if err := x.greet(); err != nil {
		return err
	}
	q, err := x.readResponse()
	if err != nil {
		return err
	}
	account, err := x.account(unquote(q.user), q.collation)
	if err != nil {
		return err
	}
	x.chooseFirstPlugin(q)
	x.Capabilities, x.awaited = q.capabilities, awaitsNothing
	if x.Backend, err = x.gate.respond(x.ctx, x.Backend, x.greeting, q); err != nil {
		return err
	}
	if err := x.finish(q, account); err != nil {
		return err
	}
	if x.compresses {
		x.Client = wire.NewConn(&enveloped{Conn: x.Client})
	}
	return nil
}

func (x *exchange) changeUser(packet []byte) error {
	x.stateExpected = true
	if len(packet) > maxPacket {
		return x.clientFailed(wire.ErrTooLarge)
	}
	q, err := parseChangeUser(packet, x.Capabilities)
	if err != nil {
		return badHandshake("COM_CHANGE_USER is cut short")
	}
	if q.collation == 0 {
		q.collation = x.Collation
	}
	account, err := x.account(q.user, q.collation)
	if err != nil {
		return err
	}
	x.chooseFirstPlugin(q)
	x.Backend.Seq = 0
	if err := x.toServer(q.changeUser()); err != nil {
		return err
	}
	return x.finish(q, account)
}

// finish relays authentication. The server's OK is held back until the login has been vetted.
func (x *exchange) finish(q *request, account string) error {
	ok, err := x.authenticate()
	if err != nil {
		if serverCode(err) != 0 {
			x.awaited = refused
		}
		return x.vetFailure(q, err)
	}
	x.awaited = awaitsCommand
	status, err := parseStatus(ok)
	if err != nil {
		return err
	}
	if err := x.vet(q); err != nil {
		return err
	}
	x.Account, x.Schema, x.Collation, x.Status = account, string(q.schema), q.collation, status
	if driver := q.driver(); driver != "" {
		x.Driver = driver
	}
	return x.toClient(ok)
}

// greet dials the server and passes its greeting on.
func (x *exchange) greet() error {
	conn, err := x.gate.dial(x.ctx, x.deadline)
	if err != nil {
		return backendDown("the database server is unavailable: cannot connect to it", err)
	}
	x.Backend = wire.NewConn(conn)
	x.release = context.AfterFunc(x.ctx, func() { _ = conn.Close() })
	if x.greeting, err = readGreeting(x.Backend); err != nil {
		return err
	}
	x.ID, x.Version, x.nonce, x.awaited = x.greeting.id, x.greeting.version, x.greeting.nonce, awaitsResponse
	offer := x.greeting.capabilities & relayed
	if x.gate.cfg.TLS != nil {
		offer |= mysql.CLIENT_SSL
	}
	return x.toClient(x.greeting.offering(offer))
}

func readGreeting(backend *wire.Conn) (*greeting, error) {
	packet, err := readServer(backend)
	if err != nil {
		return nil, err
	}
	g, err := parseGreeting(packet)
	if err != nil {
		return nil, backendDown("the backend does not speak version 4.1 of the MySQL protocol", err)
	}
	return g, nil
}

// readResponse returns the client's handshake response with the capabilities that are agreed.
func (x *exchange) readResponse() (*request, error) {
	packet, err := x.readFirstPacket()
	if err != nil {
		return nil, err
	}
	q, err := parseResponse(packet)
	switch {
	case err != nil:
		return nil, badHandshake("the response to the greeting is cut short")
	case !q.has(mysql.CLIENT_SECURE_CONNECTION | mysql.CLIENT_PLUGIN_AUTH):
		return nil, unsupported("passwords from before MySQL 4.1 are not supported")
	case q.has(mysql.CLIENT_ZSTD_COMPRESSION_ALGORITHM) && !q.has(mysql.CLIENT_COMPRESS):
		// Such a client compresses whatever we agree, and would hang after the OK.
		return nil, unsupported("zstd compression is not offered; turn it off in the client")
	case x.gate.cfg.RequireTLS && !x.clientPrivate():
		return nil, refusal(erSecureTransportRequired, "HY000", "connections without TLS are refused (tls.require)")
	}
	x.compresses = q.has(mysql.CLIENT_COMPRESS)
	// Bit 0 is no offer: by clearing it each side says that it is MariaDB.
	q.capabilities &= x.greeting.capabilities&relayed | mysql.CLIENT_LONG_PASSWORD
	q.capabilities |= mysql.CLIENT_SECURE_CONNECTION
	return q, nil
}

// readFirstPacket reads the answer to the greeting, through TLS if the client asks for that.
func (x *exchange) readFirstPacket() ([]byte, error) {
	packet, err := x.fromClient()
	if err != nil {
		return nil, err
	}
	r := wire.NewReader(packet)
	flags := uint32(r.Uint(2))
	if flags&mysql.CLIENT_PROTOCOL_41 == 0 {
		return nil, unsupported("the client must speak version 4.1 of the MySQL protocol")
	}
	x.stateExpected = true
	switch {
	case flags&mysql.CLIENT_SSL == 0:
		return packet, nil
	case x.gate.cfg.TLS == nil:
		return nil, badHandshake("the client asks for TLS, and tls.cert is not set")
	}
	// The old Conn stays underneath, for it may have buffered the ClientHello.
	secured := tls.Server(x.Client, x.gate.cfg.TLS)
	if err := secured.HandshakeContext(x.ctx); err != nil {
		return nil, fmt.Errorf("TLS with the client: %w", err)
	}
	x.Client, x.clientTLS = carryOn(x.Client, secured), true
	return x.fromClient()
}

// respond answers a greeting with q, through TLS if that is configured.
// It returns the connection to go on with, also after an error.
func (g *Gate) respond(ctx context.Context, backend *wire.Conn, greeted *greeting, q *request) (*wire.Conn, error) {
	secure := g.relayTLS != nil
	if secure {
		if greeted.capabilities&mysql.CLIENT_SSL == 0 {
			return backend, backendDown("the database server does not offer TLS (backend.tls)", errors.ErrUnsupported)
		}
		if err := backend.Send(q.head(true)); err != nil {
			return backend, backendLost(err)
		}
		secured := tls.Client(backend, g.relayTLS)
		if err := secured.HandshakeContext(ctx); err != nil {
			return backend, backendDown("TLS with the database server failed; the proxy's log says why", err)
		}
		backend = carryOn(backend, secured)
	}
	if err := backend.Send(q.response(secure)); err != nil {
		return backend, backendLost(err)
	}
	return backend, nil
}

// carryOn continues plain's packet numbers inside TLS.
func carryOn(plain *wire.Conn, secured *tls.Conn) *wire.Conn {
	conn := wire.NewConn(secured)
	conn.Seq = plain.Seq
	return conn
}

// fromClient insists on the next packet number, so that a command which the
// client has sent ahead is never taken for a part of the login.
func (x *exchange) fromClient() ([]byte, error) {
	expected := x.Client.Seq
	packet, err := x.Client.ReadPacket(nil, maxPacket)
	if err != nil {
		return nil, x.clientFailed(err)
	}
	if x.Client.Seq != expected+1 {
		return nil, badHandshake("packets are out of order")
	}
	return packet, nil
}

func (x *exchange) toClient(packet []byte) error {
	if err := x.Client.Send(packet); err != nil {
		return x.clientFailed(err)
	}
	return nil
}

func (x *exchange) toServer(packet []byte) error {
	x.awaited = awaitsNothing
	if err := x.Backend.Send(packet); err != nil {
		return backendLost(err)
	}
	return nil
}
