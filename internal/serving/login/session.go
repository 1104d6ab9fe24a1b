package login

import (
	"context"
	"net/netip"
	"time"

	"github.com/go-mysql-org/go-mysql/mysql"

	"stockgate/internal/serving/wire"
)

// socketHost stands for the address of a client on a Unix socket.
const socketHost = "socket"

// Session is a client that has logged in, and its connection to the server.
// It belongs to one goroutine.
type Session struct {
	Client, Backend *wire.Conn
	// ID is the server's id for the connection.
	ID uint32
	// Version is the server's version as its greeting has it.
	Version string
	// Capabilities are those agreed. The legs differ only in CLIENT_SSL, which is left out.
	Capabilities uint32
	// Status has the server's flags after the latest login.
	Status uint16
	// Account is the user name as the server reads it, in UTF-8.
	Account string
	// Driver is the _client_name attribute, if the client sent one.
	Driver string
	// Schema is the default schema that the client last asked for, at a login or with COM_INIT_DB.
	Schema string
	// Collation is the id that the latest login asked for.
	Collation uint16
	// Host is the client's IP address and Address its ip:port. Both are "socket" on a Unix socket.
	Host, Address string

	gate      *Gate
	socket    *wire.Paced
	peer      netip.Addr // not valid on a Unix socket
	clientTLS bool
	// nonce is the server's latest challenge, with which passwords are sealed.
	nonce []byte
}

// ReadCommand appends a command that has begun to arrive to buf. It returns
// os.ErrDeadlineExceeded if the client falls silent for readTimeout before its end.
func (s *Session) ReadCommand(buf []byte, readTimeout time.Duration) ([]byte, error) {
	s.socket.SetReadTimeout(readTimeout)
	defer s.socket.SetReadTimeout(0)
	return s.Client.ReadPacket(buf, wire.MaxPacket)
}

// ChangeUser relays a COM_CHANGE_USER that was just read from Client, under
// the same rules as a first login, and answers the client.
//
// After an error the caller must close both legs. Otherwise the server has
// reset the connection's state, Status is current, and ok says whether the
// account changed: MariaDB keeps the old one after a wrong password.
func (s *Session) ChangeUser(packet []byte) (ok bool, err error) {
	x := s.newExchange(context.Background())
	defer s.setDeadline(time.Time{})
	err = x.changeUser(packet)
	if err == nil {
		return true, nil
	}
	x.report(err)
	if serverCode(err) == 0 || x.awaited != refused {
		return false, err // the server may have taken on an account that the client must not have
	}
	// MySQL hangs up after a denial, and only asking tells that from MariaDB.
	status, pingErr := s.ping()
	if pingErr != nil {
		return false, err
	}
	s.Status = status
	return false, nil
}

// ping returns the server's status flags.
func (s *Session) ping() (uint16, error) {
	s.Backend.Seq = 0
	if err := s.Backend.Send([]byte{mysql.COM_PING}); err != nil {
		return 0, backendLost(err)
	}
	reply, err := readServer(s.Backend)
	if err != nil {
		return 0, err
	}
	return parseStatus(reply)
}

func (s *Session) setDeadline(deadline time.Time) {
	_ = s.Client.SetDeadline(deadline)
	if s.Backend != nil {
		_ = s.Backend.SetDeadline(deadline)
	}
}

// clientPrivate reports whether nobody on a network can read the client's leg.
func (s *Session) clientPrivate() bool { return s.clientTLS || !s.peer.IsValid() }

// backendPrivate reports the same of the server's leg.
func (s *Session) backendPrivate() bool { return s.gate.relayTLS != nil || s.gate.backendOnSocket() }
