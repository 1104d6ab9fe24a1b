package login

import (
	"bytes"
	"context"
	"crypto/rand"
	"io"
	"net"
	"time"

	"github.com/go-mysql-org/go-mysql/mysql"
	"go.uber.org/zap"

	"stockgate/internal/common/database"
	"stockgate/internal/serving/wire"
)

// retireLimit bounds the time spent on a backend leg whose client is gone.
const retireLimit = 5 * time.Second

// retire closes the backend leg of a failed login. The server counts every
// handshake that is cut off against the proxy's host, and blocks that host at
// max_connect_errors, so this brings the handshake to a proper end first.
func (x *exchange) retire() {
	if x.Backend == nil {
		return
	}
	defer func() { _ = x.Backend.Close() }()
	_ = x.Backend.SetDeadline(time.Now().Add(retireLimit))
	var err error
	switch x.awaited {
	case awaitsResponse:
		err = x.takeOver()
	case awaitsProof, awaitsPassword:
		x.failProperly()
	case awaitsCommand:
		quit(x.Backend)
	case refused:
		_ = x.Backend.Close()
		err = x.clearCount()
	case awaitsNothing:
	}
	if err != nil && x.ctx.Err() == nil {
		x.gate.log.Warn("cannot log in with the proxy's own account to stay under max_connect_errors", zap.Error(err))
	}
}

// takeOver answers a greeting that the client did not.
func (x *exchange) takeOver() error {
	size := len(x.greeting.packet)
	frame := append([]byte{byte(size), byte(size >> 8), byte(size >> 16), 0}, x.greeting.packet...)
	return x.logInAsProxy(replay{x.Backend, io.MultiReader(bytes.NewReader(frame), x.Backend)})
}

// clearCount follows a refusal with a login, which resets the server's count.
// A garbled proof is counted, and its error can be that of a wrong password.
func (x *exchange) clearCount() error {
	if x.gate.backendOnSocket() {
		return nil
	}
	conn, err := x.gate.dial(x.ctx, time.Now().Add(retireLimit))
	if err != nil {
		return err
	}
	defer func() { _ = conn.Close() }()
	defer context.AfterFunc(x.ctx, func() { _ = conn.Close() })()
	return x.logInAsProxy(conn)
}

// logInAsProxy logs in on conn, which is about to greet, and leaves.
func (x *exchange) logInAsProxy(conn net.Conn) error {
	return database.LogInAndQuit(x.ctx, conn, x.gate.cfg.Backend)
}

// replay is a connection with some bytes put back.
type replay struct {
	net.Conn
	r io.Reader
}

func (c replay) Read(p []byte) (int, error) { return c.r.Read(p) }

// failProperly answers with wrong proofs of the right form until the server denies access.
func (x *exchange) failProperly() {
	for range maxRounds {
		if x.toServer(x.wrongProof()) != nil {
			return
		}
		packet, err := readServer(x.Backend)
		switch {
		case err != nil:
			return
		case packet[0] == mysql.OK_HEADER:
			quit(x.Backend)
			return
		case packet[0] == mysql.EOF_HEADER:
			x.plugin, _ = parseSwitch(packet)
		default:
			x.awaited = awaitsPassword
		}
	}
}

func (x *exchange) wrongProof() []byte {
	switch {
	case x.awaited == awaitsPassword:
	case x.plugin == pluginNative:
		return noise(20)
	case x.plugin == pluginCachingSHA2:
		return noise(32)
	case x.plugin == pluginEd25519:
		return noise(64)
	}
	return append(noise(20), 0)
}

// noise returns n random letters and digits.
func noise(n int) []byte {
	var text []byte
	for len(text) < n {
		text = append(text, rand.Text()...)
	}
	return text[:n]
}

// quit says goodbye, so that the server does not log an aborted connection.
func quit(backend *wire.Conn) {
	backend.Seq = 0
	_ = backend.Send([]byte{mysql.COM_QUIT})
}
