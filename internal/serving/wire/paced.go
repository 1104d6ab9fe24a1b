package wire

import (
	"io"
	"net"
	"time"
)

// Paced is a socket, below TLS and buffers, that can limit each silence of its
// peer, however long a whole packet takes.
type Paced struct {
	net.Conn
	leg      io.ReadWriter
	patience time.Duration
	// hurried is set while the socket has a deadline from patience.
	hurried bool
}

// NewPaced wraps a socket. It starts with no limit.
func NewPaced(c net.Conn) *Paced { return &Paced{Conn: c, leg: direct(c)} }

// SetPatience makes a read fail with os.ErrDeadlineExceeded after so long a
// silence; 0 lifts that. It must not be called during a read.
func (c *Paced) SetPatience(patience time.Duration) {
	if c.hurried {
		_ = c.SetReadDeadline(time.Time{}) // a closed socket fails the next read too
	}
	c.patience, c.hurried = patience, false
}

func (c *Paced) Read(p []byte) (int, error) {
	if c.patience > 0 {
		c.hurried = true
		_ = c.SetReadDeadline(time.Now().Add(c.patience))
	}
	return c.leg.Read(p)
}

func (c *Paced) Write(p []byte) (int, error) { return c.leg.Write(p) }

func (c *Paced) setEager(eager bool) { setEager(c.leg, eager) }
