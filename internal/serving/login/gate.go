// Package login relays the connection phase between a client and the server.
//
// The server alone decides whether a password is right, and the client sees
// the server's own connection id, salt, version and errors. What the package
// adds follows from the server seeing the proxy in the client's place:
//
//   - each leg has its own transport, so a password may need translating, and
//     is never sent less protected than it arrived (password.go);
//   - the proxy's host, socket identity, TLS and certificate must not open an
//     account that the client could not open itself (account.go, vet.go);
//   - clients that leave half way must not get the proxy's host blocked (retire.go).
package login

import (
	"context"
	"crypto/rand"
	"crypto/rsa"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"sync"
	"time"

	"github.com/go-mysql-org/go-mysql/mysql"
	"go.uber.org/zap"

	"stockgate/internal/common/config"
	"stockgate/internal/serving/wire"
)

// ErrClientLeft reports a client that hung up before it had logged in, as a TCP health check does.
var ErrClientLeft = errors.New("the client left before logging in")

// Gate admits clients. It is safe for concurrent use.
type Gate struct {
	cfg *config.Config
	log *zap.Logger
	// relayTLS secures a client's backend leg. It lacks the proxy's
	// certificate, which would satisfy REQUIRE X509 for every client.
	relayTLS *tls.Config
	// key receives passwords from plain clients when the server expects them unsealed.
	key func() (*rsa.PrivateKey, error)
}

// NewGate returns a gate for cfg, which must not change afterwards.
func NewGate(cfg *config.Config, log *zap.Logger) *Gate {
	g := &Gate{cfg: cfg, log: log, relayTLS: cfg.Backend.TLS.Clone()}
	if g.relayTLS != nil {
		g.relayTLS.Certificates, g.relayTLS.GetClientCertificate = nil, nil
	}
	g.key = sync.OnceValues(func() (*rsa.PrivateKey, error) { return rsa.GenerateKey(rand.Reader, 2048) })
	return g
}

// Admit connects client to the server and relays its login. On success
// neither leg has a deadline, and ctx no longer matters. On failure the client
// has been told why, both legs are closed, and the cause has been logged.
func (g *Gate) Admit(ctx context.Context, client net.Conn) (*Session, error) {
	socket := wire.NewPaced(client)
	s := &Session{gate: g, socket: socket, Client: wire.NewConn(socket), Host: socketHost, Address: socketHost}
	if peer, ok := client.RemoteAddr().(*net.TCPAddr); ok {
		s.peer = peer.AddrPort().Addr().Unmap().WithZone("")
		s.Host, s.Address = s.peer.String(), peer.String()
	}
	stop := context.AfterFunc(ctx, func() { _ = client.Close() })
	defer stop()

	x := s.newExchange(ctx)
	defer x.release()
	err := x.admit()
	if err == nil && (!stop() || !x.release()) {
		err = context.Cause(ctx)
	}
	if err != nil {
		x.report(err)
		_ = s.Client.Close()
		x.retire()
		return nil, cause(ctx, err)
	}
	s.setDeadline(time.Time{})
	return s, nil
}

// TurnAway answers client with error 1040 and closes it. The server hears nothing of it.
func (g *Gate) TurnAway(client net.Conn) {
	full := wire.Error{Code: mysql.ER_CON_COUNT_ERROR, Message: fmt.Sprintf(
		"stockgate: Too many connections (limits.connections is %d)", g.cfg.Limits.Connections)}
	_ = client.SetDeadline(time.Now().Add(lastWords))
	_ = wire.NewConn(client).Send(full.Packet())
	_ = client.Close()
}

func (g *Gate) dial(ctx context.Context, deadline time.Time) (net.Conn, error) {
	address := g.cfg.Backend.Address
	conn, err := (&net.Dialer{Deadline: deadline}).DialContext(ctx, address.Network, address.Address)
	if err != nil {
		return nil, err
	}
	_ = conn.SetDeadline(deadline)
	return conn, nil
}

func (g *Gate) backendOnSocket() bool { return g.cfg.Backend.Address.Network == "unix" }

// cause prefers the reason for a cancellation to the I/O error that it provoked.
func cause(ctx context.Context, err error) error {
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	return err
}
