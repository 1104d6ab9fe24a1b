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
	leg         io.ReadWriter
	readTimeout time.Duration
	// hasDeadline is set while the socket has a deadline from readTimeout.
	hasDeadline bool
}

// NewPaced wraps a socket. It starts with no limit.
func NewPaced(c net.Conn) *Paced { return &Paced{Conn: c, leg: direct(c)} }

// SetReadTimeout makes a read fail with os.ErrDeadlineExceeded after so long a
// silence; 0 lifts that. It must not be called during a read.
func (c *Paced) SetReadTimeout(readTimeout time.Duration) {
	if c.hasDeadline {
		_ = c.SetReadDeadline(time.Time{}) // a closed socket fails the next read too
	}
	c.readTimeout, c.hasDeadline = readTimeout, false
}

func (c *Paced) Read(p []byte) (int, error) {
	if c.readTimeout > 0 {
		c.hasDeadline = true
		_ = c.SetReadDeadline(time.Now().Add(c.readTimeout))
	}
	return c.leg.Read(p)
}

func (c *Paced) Write(p []byte) (int, error) { return c.leg.Write(p) }
