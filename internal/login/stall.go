package login

import (
	"net"
	"time"

	"stockgate/internal/wire"
)

// paced is a client's socket, below TLS and buffers. While patience is set, a
// read fails after that long a silence, however long the whole packet takes.
type paced struct {
	net.Conn
	patience time.Duration
	// hurried is set while the socket has a deadline from patience.
	hurried bool
}

func (c *paced) Read(p []byte) (int, error) {
	if c.patience > 0 {
		c.hurried = true
		_ = c.SetReadDeadline(time.Now().Add(c.patience)) // a closed socket fails the read too
	}
	return c.Conn.Read(p)
}

// ReadCommand appends a command that has begun to arrive to buf. It returns
// os.ErrDeadlineExceeded if the client falls silent for patience before its end.
func (s *Session) ReadCommand(buf []byte, patience time.Duration) ([]byte, error) {
	s.socket.patience = patience
	command, err := s.Client.ReadPacket(buf, wire.MaxPacket)
	if s.socket.hurried {
		_ = s.socket.SetReadDeadline(time.Time{})
	}
	s.socket.patience, s.socket.hurried = 0, false
	return command, err
}
