package dbpool

import (
	"bytes"
	"io"
	"net"

	"github.com/go-mysql-org/go-mysql/mysql"
)

const (
	headerSize = 4
	nonceSize  = 20
)

// nonceTrimmer is a plain connection that drops the zero after the nonce in a
// request to switch plugins. go-mysql takes it for a part of the nonce, and so
// seals a password wrongly from its 21st byte on.
type nonceTrimmer struct {
	net.Conn
	// packets counts those read. The request can only follow the greeting.
	packets int
	pending []byte
}

func (c *nonceTrimmer) Read(p []byte) (n int, err error) {
	if len(c.pending) == 0 {
		if c.packets == 2 {
			return c.Conn.Read(p)
		}
		if c.pending, err = c.readPacket(); err != nil {
			return 0, err
		}
		c.packets++
	}
	n = copy(p, c.pending)
	c.pending = c.pending[n:]
	return n, nil
}

func (c *nonceTrimmer) readPacket() ([]byte, error) {
	header := make([]byte, headerSize)
	if _, err := io.ReadFull(c.Conn, header); err != nil {
		return nil, err
	}
	body := make([]byte, mysql.FixedLengthInt(header[:3]))
	if _, err := io.ReadFull(c.Conn, body); err != nil {
		return nil, err
	}
	if _, nonce, _ := bytes.Cut(body, []byte{0}); len(nonce) == nonceSize+1 && body[0] == mysql.EOF_HEADER {
		body = body[:len(body)-1]
	}
	return append([]byte{byte(len(body)), byte(len(body) >> 8), byte(len(body) >> 16), header[3]}, body...), nil
}
