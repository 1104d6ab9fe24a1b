package login

import (
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/go-mysql-org/go-mysql/mysql"
	"go.uber.org/zap"

	"stockgate/internal/serving/wire"
)

// lastWords bounds the sending of an error to a client that may not be reading.
const lastWords = time.Second

// erSecureTransportRequired is MySQL's error for require_secure_transport.
const erSecureTransportRequired = 3159

// serverError is the server's own refusal, which the client gets word for word.
type serverError struct{ answer *wire.Error }

func (e *serverError) Error() string { return e.answer.Error() }
func (e *serverError) Unwrap() error { return e.answer }

// refusal is an error of the proxy's own, for the client and the log.
func refusal(code uint16, state, format string, args ...any) error {
	return &wire.Error{Code: code, State: state, Message: "stockgate: " + fmt.Sprintf(format, args...)}
}

func denial(user []byte, why string) error {
	return refusal(mysql.ER_ACCESS_DENIED_ERROR, "28000", "Access denied for user %.64q: %s", user, why)
}

func unsupported(format string, args ...any) error {
	return refusal(mysql.ER_NOT_SUPPORTED_AUTH_MODE, "08004", format, args...)
}

func badHandshake(why string) error {
	return refusal(mysql.ER_HANDSHAKE_ERROR, "08S01", "Bad handshake: %s", why)
}

// backendDown keeps cause, which names addresses, for the log alone. Its code
// is a server's, because client libraries take 2003 from a server for garbage.
func backendDown(what string, cause error) error {
	return fmt.Errorf("%w: %w", refusal(mysql.ER_CONNECT_TO_FOREIGN_DATA_SOURCE, "08S01", "%s", what), cause)
}

func backendLost(cause error) error {
	return backendDown("the database server is unavailable: it did not complete the login", cause)
}

// clientFailed names the cause of a failure to read from or write to the client.
func (x *exchange) clientFailed(err error) error {
	switch {
	case errors.Is(err, os.ErrDeadlineExceeded):
		return refusal(mysql.ER_NET_READ_INTERRUPTED, "08S01",
			"the login took too long (limits.handshake is %s)", x.gate.cfg.Limits.Handshake)
	case errors.Is(err, wire.ErrTooLarge):
		return refusal(mysql.ER_NET_PACKET_TOO_LARGE, "08S01", "a login packet is over the limit of %d bytes", maxPacket)
	}
	return fmt.Errorf("%w: %w", ErrClientLeft, err)
}

// report tells the client and the log why a login failed.
func (x *exchange) report(err error) {
	level := zap.WarnLevel
	if errors.Is(err, ErrClientLeft) || x.ctx.Err() != nil {
		level = zap.DebugLevel
	} else if answer, ok := errors.AsType[*wire.Error](err); ok {
		told := *answer
		if !x.stateExpected {
			told.State = ""
		}
		_ = x.Client.SetDeadline(time.Now().Add(lastWords))
		_ = x.Client.Send(told.Packet())
	}
	x.gate.log.Log(level, "login failed", zap.String("client", x.Address), zap.Error(err))
}

// readServer returns the server's next packet, which is not empty. An ERR packet is a *serverError.
func readServer(backend *wire.Conn) ([]byte, error) {
	packet, err := backend.ReadPacket(nil, maxPacket)
	switch {
	case err != nil:
		return nil, backendLost(err)
	case len(packet) == 0:
		return nil, backendLost(wire.ErrMalformed)
	case packet[0] != mysql.ERR_HEADER:
		return packet, nil
	}
	answer, err := wire.ParseError(packet)
	if err != nil {
		return nil, backendLost(err)
	}
	return nil, &serverError{answer}
}

// serverCode returns the number of the server's refusal, or 0 if err is something else.
func serverCode(err error) uint16 {
	if e, ok := errors.AsType[*serverError](err); ok {
		return e.answer.Code
	}
	return 0
}
